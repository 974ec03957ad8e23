"""Blob stores for inputs, checkpoints, results and resources: a directory, or an S3 bucket."""

from collections.abc import Callable
from typing import Any, Protocol

from slicewise_service.settings import Settings
from slicewise_service.storage.blobs.filesystem import FileSystemBlobStore
from slicewise_service.storage.blobs.s3 import S3BlobStore
from slicewise_service.storage.serialization import ArrayMode, BlobStream


class BlobStore(Protocol):
    """Every write is atomic, and durable when it returns. Keys never come from a request."""

    def write_blob(self, key: str, data: bytes | BlobStream) -> None:
        """Store the output of `serialize_blob`, or a stream."""

    def read_blob(self, key: str, *, arrays: ArrayMode = "load") -> Any:
        """Return the deserialized content.

        Raises:
            FileNotFoundError: If `key` does not exist.
        """

    def map_blob(self, key: str) -> Any:
        """As `read_blob`, for an immutable blob, whose arrays are then mapped from a local file."""

    def has_blob(self, key: str) -> bool: ...

    def update_blob(self, key: str, update: Callable[[Any], bytes | None]) -> None:
        """Atomically read, modify and write a blob.

        Args:
            key: The blob's key.
            update: Maps the current content (None if absent) to the new serialized content, or to
                None to delete the blob. It may be called more than once, even on its own output.
        """

    def copy_blob(self, source_key: str, destination_key: str) -> None:
        """Copy an immutable blob. Raises FileNotFoundError if `source_key` does not exist."""

    def list_keys(self, prefix: str) -> list[str]: ...

    def list_sizes(self, prefix: str) -> dict[str, int]:
        """Return the size in bytes of each blob under `prefix`, at any depth."""

    def delete_temporary_files(self, min_age_seconds: float) -> None:
        """Delete the files of writes that were interrupted."""

    def delete_blob(self, key: str) -> None: ...

    def delete_prefix(self, prefix: str) -> None: ...


def open_blob_store(settings: Settings) -> BlobStore:
    if settings.s3_url:
        return S3BlobStore(settings.s3_url, settings.data_dir, settings.max_dataset_bytes)
    return FileSystemBlobStore(settings.data_dir)
