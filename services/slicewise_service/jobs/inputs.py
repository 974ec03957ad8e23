"""A job's stored input: its validated request or, with large datasets, references to them.

An input with references holds the request as it was sent, and the stored form of each resource
that it names. The arrays of a large dataset stay in the dataset's parts, which the job pins.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from slicewise_service.collections.manifest import CollectionInfo
from slicewise_service.datasets.store import open_dataset
from slicewise_service.operations.operation import Operation
from slicewise_service.schemas.resolver import ReferenceResolver
from slicewise_service.storage.blobs import BlobStore
from slicewise_service.storage.serialization import compute_digest

_REFERENCES_KEY = "$references"
_MAX_INPUT_FIELDS, _MAX_INPUT_NAMES = 6, 3  # they are in the job's record, which is rewritten often
_ARRAY_KEY, _BYTES_KEY = "\0array", "\0bytes"


@dataclass
class References:
    """The resources that a request names, by id. The attribute names are stored keys."""

    datasets: dict[str, Any] = field(default_factory=dict)  # from `read_entry`
    models: dict[str, Any] = field(default_factory=dict)
    collections: dict[str, Any] = field(default_factory=dict)  # the JSON of each `CollectionInfo`

    def __bool__(self) -> bool:
        return any(vars(self).values())

    @property
    def part_bytes(self) -> int:
        """The size of the datasets that a job refers to instead of copying them."""
        return sum(entry["part"]["bytes"] for entry in self.datasets.values() if "part" in entry)


def iterate_dataset_ids(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield the field and the id of each dataset in a request that has not been validated."""
    if isinstance(value, dict):
        for name, item in value.items():
            if name == "dataset" and isinstance(item, str):
                yield f"{path}.dataset".removeprefix("."), item
            if name not in ("metadata", "filter"):  # the user names their fields
                yield from iterate_dataset_ids(item, f"{path}.{name}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            if isinstance(item, dict):
                yield from iterate_dataset_ids(item, f"{path}[{index}]")


def describe_inputs(payload: Any, name_by_dataset: Mapping[str, str | None]) -> dict[str, str]:
    """Return the names of the datasets in each top-level field, abbreviated."""
    names_by_field = dict[str, dict[str, None]]()
    for path, dataset_id in iterate_dataset_ids(payload):
        if name := name_by_dataset.get(dataset_id):
            names_by_field.setdefault(re.split(r"[.\[]", path)[0], {})[name] = None
    return {
        field_name: ", ".join(islice(names, _MAX_INPUT_NAMES))
        + f" and {len(names) - _MAX_INPUT_NAMES:,} more" * (len(names) > _MAX_INPUT_NAMES)
        for field_name, names in islice(names_by_field.items(), _MAX_INPUT_FIELDS)
    }


def _encode_payload(payload: Any) -> tuple[bytes, list[np.ndarray]]:
    """Unlike a blob's own JSON, this keeps NaN, integers of any size, and bytes."""
    arrays: list[np.ndarray] = []

    def extract_array(value: np.ndarray | bytes) -> dict[str, int]:
        arrays.append(np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value)
        return {_BYTES_KEY if isinstance(value, bytes) else _ARRAY_KEY: len(arrays) - 1}

    return json.dumps(payload, default=extract_array).encode(), arrays


def _decode_payload(text: bytes, arrays: list[np.ndarray]) -> Any:
    def restore_array(fields: dict[str, Any]) -> Any:
        if _BYTES_KEY in fields:
            return arrays[fields[_BYTES_KEY]].tobytes()
        return arrays[fields[_ARRAY_KEY]] if _ARRAY_KEY in fields else fields

    return json.loads(text, object_hook=restore_array)


def digest_payload(payload: Any, references: References | None = None) -> str:
    """With `references`, two uploads of the same content give the same digest."""
    text, arrays = _encode_payload(payload)
    for dataset_id, entry in references.datasets.items() if references else ():
        digest = entry["part"]["digest"] if "part" in entry else compute_digest(entry["dataset"])
        text = text.replace(dataset_id.encode(), digest.encode())
    return compute_digest([hashlib.sha256(text).hexdigest(), arrays])


def build_referring_input(payload: Any, references: References) -> dict[str, Any]:
    text, arrays = _encode_payload(payload)
    return {_REFERENCES_KEY: vars(references), "json": np.frombuffer(text, "u1"), "arrays": arrays}


def get_references(stored: Any) -> References:
    return References(**stored.get(_REFERENCES_KEY, {}))


def restore_input(
    blobs: BlobStore, stored: Any, operation: Operation, max_memory_bytes: int
) -> tuple[Any, ReferenceResolver | None]:
    """Return the payload of a stored input, and the resolver that its validation needs."""
    if not (references := get_references(stored)):
        return stored, None
    resolver = ReferenceResolver(
        max_memory_bytes,
        lambda dataset_id: open_dataset(blobs, references.datasets[dataset_id]),
        references.models.__getitem__,
        lambda collection_id: CollectionInfo(**references.collections[collection_id]),
        is_zero_copy=operation.is_zero_copy,
    )
    return _decode_payload(stored["json"].tobytes(), stored["arrays"]), resolver
