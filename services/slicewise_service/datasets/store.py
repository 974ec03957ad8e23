"""Each tenant's datasets. A dataset is stored until it is deleted or its `keep_seconds` elapse."""

import secrets
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from typing import Any, Protocol

from pydantic import Field

from slicewise_service.errors import NotFoundError
from slicewise_service.readers.column_kinds import ColumnKind, classify_columns
from slicewise_service.readers.dataset import Dataset
from slicewise_service.readers.dispatch import ReadOptions
from slicewise_service.storage.blobs import BlobStore
from slicewise_service.storage.pins import add_pin, remove_pin
from slicewise_service.storage.repository import Repository, ResourceInfo
from slicewise_service.storage.serialization import BlobStream, compute_digest

#: From this size, a dataset is stored as an immutable part, which jobs map instead of copying it.
_MIN_PART_BYTES = 1 << 20

#: The stored schema of `Dataset`. The id of an idempotent upload is a hash of the stored content,
#: so it depends on these keys and on their order.
_ATTRIBUTE_BY_STORED_KEY = {
    "values": "values",
    "columns": "columns",
    "lines": "row_numbers",
    "labels": "categories",
    "codes": "category_codes",
    "arrays": "arrays",
    "indexes": "index_columns",
    "place": "row_unit",
    "column_notes": "column_notes",
}


class UploadOptions(ReadOptions):
    keep_seconds: float | None = Field(
        None,
        gt=0,
        le=1e9,
        description="Delete the dataset after this many seconds. By default it never expires.",
    )
    name: str | None = Field(
        None, max_length=255, description="A name, such as the file's, for lists and plots."
    )


class DatasetInfo(ResourceInfo):
    """The metadata of an uploaded dataset."""

    name: str | None = Field(None, description="The name that it was uploaded with.")
    shape: list[int] = Field(description="The shape of the array; (rows, columns) for a table.")
    columns: list[str] | None = Field(
        description="The names of a table's columns or of a file's arrays, if it has any."
    )
    numeric_columns: list[str] | None = Field(
        None, description="The columns of a table that are numeric and are not an index."
    )
    column_kinds: list[ColumnKind] | None = Field(
        None, description="What each column of a table appears to hold."
    )
    expires_at: datetime | None = Field(None, description="When the dataset will be deleted.")


class ExpiryScheduler(Protocol):
    """The part of the job store that datasets use."""

    def schedule_blob_expiry(self, key: str, ttl_seconds: float) -> None: ...


class DatasetRepository(Repository[DatasetInfo]):
    resource_type, info_type = "dataset", DatasetInfo

    def __init__(self, blobs: BlobStore, expiry_scheduler: ExpiryScheduler | None = None) -> None:
        """`expiry_scheduler` is required only to add a dataset with `keep_seconds`."""
        super().__init__(blobs)
        self._expiry_scheduler = expiry_scheduler

    def add_dataset(
        self,
        tenant: str,
        dataset: Dataset,
        keep_seconds: float | None,
        idempotency_key: str | None = None,
        name: str | None = None,
    ) -> DatasetInfo:
        """Store a dataset. The same content and `idempotency_key` always give the same id."""
        content = {
            key: getattr(dataset, attribute) for key, attribute in _ATTRIBUTE_BY_STORED_KEY.items()
        }
        digest = compute_digest(content) if dataset.nbytes >= _MIN_PART_BYTES else None
        dataset_id = secrets.token_hex(16)
        if idempotency_key is not None:
            dataset_id = compute_digest([idempotency_key, keep_seconds, digest or content])[:32]
        info = DatasetInfo(
            id=dataset_id,
            name=name or None,
            shape=list(dataset.values.shape),
            columns=dataset.columns,
            created_at=datetime.now(UTC),
        )
        if dataset.row_numbers is not None:
            excluded, names = dataset.get_excluded_columns(), dataset.column_names
            info.numeric_columns = [column for i, column in enumerate(names) if i not in excluded]
            info.column_kinds = classify_columns(dataset, excluded)
        key, prefix = (
            self._get_blob_key(tenant, dataset_id),
            self.get_parts_prefix(tenant, dataset_id),
        )
        with ExitStack() as stack:
            entry: dict[str, Any] = {"dataset": content}
            if digest:
                add_pin(self.blobs, prefix, pin_name := secrets.token_hex(16), None)
                stack.callback(remove_pin, self.blobs, prefix, pin_name)
                part_key, stream = f"{prefix}/content.safetensors", BlobStream(content)
                self.blobs.write_blob(part_key, stream)
                entry = {"part": {"key": part_key, "bytes": len(stream), "digest": digest}}
            if keep_seconds is not None:
                assert self._expiry_scheduler
                info.expires_at = datetime.now(UTC) + timedelta(seconds=keep_seconds)
                self._expiry_scheduler.schedule_blob_expiry(key, keep_seconds)
            self.blobs.write_blob(key, BlobStream({"info": info.model_dump(mode="json")} | entry))
        return info

    def read_entry(self, tenant: str, dataset_id: str) -> dict[str, Any]:
        """Return its "name", and a small dataset's content as "dataset" or a large one's "part"."""
        stored = self._read_blob(tenant, dataset_id, arrays="load")
        return {"name": stored.pop("info").get("name"), **stored}

    def load_dataset(self, tenant: str, dataset_id: str) -> Dataset:
        return open_dataset(self.blobs, self.read_entry(tenant, dataset_id))


def open_dataset(blobs: BlobStore, entry: dict[str, Any]) -> Dataset:
    """Attributes that an earlier version did not store get their defaults."""
    try:
        content = blobs.map_blob(entry["part"]["key"]) if "part" in entry else entry["dataset"]
    except FileNotFoundError:
        raise NotFoundError("the dataset has been deleted") from None
    return Dataset(**{_ATTRIBUTE_BY_STORED_KEY[key]: value for key, value in content.items()})
