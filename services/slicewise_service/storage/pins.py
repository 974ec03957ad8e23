"""Pins keep the parts of a dataset or a collection after its deletion, while a job needs them.

The parts of the resource `KINDs/TENANT/ID.safetensors` are under `KIND-parts/TENANT/ID`, and each
pin is a blob under `pins/KIND-parts/TENANT/ID`. A reader adds its pin and then checks that the
resource exists. A deletion removes the resource and then checks for pins. One of them therefore
sees the other's write, and no lock is needed.
"""

import contextlib
import time
from pathlib import PurePosixPath

from slicewise_service.storage.blobs import BlobStore
from slicewise_service.storage.serialization import serialize_blob

_PINS_PREFIX = "pins"


def _get_pin_key(parts_prefix: str, name: str) -> str:
    return f"{_PINS_PREFIX}/{parts_prefix}/{name}.safetensors"


def has_resource(blobs: BlobStore, parts_prefix: str) -> bool:
    return blobs.has_blob(f"{parts_prefix.replace('-parts/', 's/', 1)}.safetensors")


def delete_resource_blob(blobs: BlobStore, key: str) -> None:
    """Delete a resource, and its parts unless they have a pin."""
    blobs.delete_blob(key)
    delete_unused_parts(blobs, key.removesuffix(".safetensors").replace("s/", "-parts/", 1))


def add_pin(blobs: BlobStore, parts_prefix: str, name: str, owner_key: str | None) -> None:
    """If the caller is killed, the pin expires once the blob `owner_key` does not exist."""
    pin = {"owner": owner_key, "time": time.time()}
    blobs.write_blob(_get_pin_key(parts_prefix, name), serialize_blob(pin))


def remove_pin(blobs: BlobStore, parts_prefix: str, name: str) -> None:
    blobs.delete_blob(_get_pin_key(parts_prefix, name))
    delete_unused_parts(blobs, parts_prefix)


def delete_unused_parts(blobs: BlobStore, parts_prefix: str) -> None:
    """Delete the parts, unless their resource exists or they have a pin."""
    pins_prefix = f"{_PINS_PREFIX}/{parts_prefix}"
    if has_resource(blobs, parts_prefix) or blobs.list_keys(pins_prefix):
        return
    # An upload writes its resource and then removes its pin, possibly between the checks above.
    if not has_resource(blobs, parts_prefix):
        blobs.delete_prefix(parts_prefix)
        blobs.delete_prefix(pins_prefix)


def remove_expired_pins(blobs: BlobStore, min_age_seconds: float) -> None:
    """Complete the uploads, submissions and deletions of processes that were killed."""
    for key in blobs.list_sizes(_PINS_PREFIX):
        with contextlib.suppress(FileNotFoundError):  # removed in the meantime
            pin, path = blobs.read_blob(key), PurePosixPath(key).relative_to(_PINS_PREFIX)
            is_old = time.time() - pin["time"] >= min_age_seconds
            if is_old and not (pin["owner"] and blobs.has_blob(pin["owner"])):
                remove_pin(blobs, str(path.parent), path.stem)
    for parts_prefix in {key.rpartition("/")[0] for key in blobs.list_sizes("dataset-parts")}:
        delete_unused_parts(blobs, parts_prefix)
