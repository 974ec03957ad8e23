"""A blob store in S3. The endpoint and credentials come from the standard AWS_ variables."""

import mmap
import os
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import structlog
from cachetools import LRUCache, cached
from obstore.exceptions import (
    AlreadyExistsError,
    BaseError,
    PermissionDeniedError,
    PreconditionError,
    UnauthenticatedError,
)
from obstore.store import S3Store

from slicewise_service.errors import (
    StorageRejectedError,
    StorageUnavailableError,
    UnsupportedStorageError,
)
from slicewise_service.storage.local_files import (
    create_temporary_file,
    map_file,
    translate_write_errors,
)
from slicewise_service.storage.serialization import (
    ArrayMode,
    BlobStream,
    deserialize_blob,
    read_from_buffer,
)

if TYPE_CHECKING:
    from obstore import GetResult

_PART_BYTES, _MAX_PART_COUNT = 5 << 20, 10_000  # S3's limits on a multipart upload
_MAX_CONCURRENT_PARTS = 4  # they share the bandwidth, and each must finish within the timeout
_DOWNLOAD_BYTES = 32 << 20
_HEAD_BYTES = {"skip": 16 << 10, "lazy": 1 << 20}  # the first request, which most blobs fit in
# Any 4xx status except those of a timeout, a conflict and throttling.
_REJECTION_PATTERN = re.compile(r"status code: 4(?!08|09|29)\d\d(?!.*RequestTimeout)", re.DOTALL)
# By default, every transfer times out after 30 seconds, whatever its size.
_TIMEOUTS = {"AWS_CONNECT_TIMEOUT": "2s", "AWS_READ_TIMEOUT": "30s", "AWS_TIMEOUT": "10m"}
_MAX_UPDATE_ATTEMPTS = 60
_PROBE_KEY = "locks/probe"

log = structlog.get_logger()


class S3BlobStore:
    def __init__(self, url: str, cache_directory: Path, max_cache_bytes: int) -> None:
        """`map_blob` keeps up to `max_cache_bytes` of downloads, as files in `cache_directory`."""
        self._cache_directory = cache_directory
        cache = LRUCache[object, mmap.mmap](max_cache_bytes, len)
        memoize = cached(cache, condition=threading.Condition())
        self._get_mapped_copy = memoize(self._download_and_map)
        # Passing these as `client_options` would disable other variables, such as AWS_ALLOW_HTTP.
        for name, value in _TIMEOUTS.items():
            os.environ.setdefault(name, value)
        # By default, obstore retries for three minutes.
        self._client = S3Store.from_url(
            url, retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=2)}
        )

    @contextmanager
    def _use_client(self) -> Iterator[S3Store]:
        try:
            yield self._client
        except BaseError as error:
            # The error's message contains the endpoint's address, so it goes only to the log.
            log.warning("S3 failed", cause=str(error).partition("\n")[0])
            if _is_rejection(error):
                raise StorageRejectedError(
                    "the blob store (S3) rejected the request; check the service's credentials "
                    "and the bucket's policy, and see the server's log for details"
                ) from error
            message = f"the blob store (S3) is unavailable: {type(error).__name__}"
            raise StorageUnavailableError(message) from error

    def write_blob(self, key: str, data: bytes | BlobStream) -> None:
        """The read timeout covers a whole request, so a large blob is sent in parts."""
        stream_errors: list[Exception] = []

        def iterate_chunks() -> Iterator[bytes | memoryview]:
            try:
                yield from [data] if isinstance(data, bytes) else data
            except Exception as error:  # obstore would replace its type
                stream_errors.append(error)
                raise

        try:
            with self._use_client() as client:
                if len(data) <= _PART_BYTES:
                    client.put(key, b"".join(iterate_chunks()), use_multipart=False)
                else:
                    client.put(
                        key,
                        iterate_chunks(),
                        chunk_size=max(_PART_BYTES, -(-len(data) // _MAX_PART_COUNT)),
                        max_concurrency=_MAX_CONCURRENT_PARTS,
                    )
        except Exception as error:
            if stream_errors:
                raise stream_errors[0] from None
            if isinstance(error, FileNotFoundError):
                raise StorageRejectedError("the S3 bucket of s3_url does not exist") from None
            raise

    def read_blob(self, key: str, *, arrays: ArrayMode = "load") -> Any:
        with self._use_client() as client:
            if arrays == "load":
                return _deserialize_object(key, client.get(key), arrays)
            head_size = _HEAD_BYTES[arrays]
            head = np.array(memoryview(client.get_range(key, start=0, length=head_size)))

        def read_range(offset: int, length: int) -> np.ndarray:
            if not length or offset + length <= len(head):
                return head[offset : offset + length]
            with self._use_client() as client:
                return np.array(memoryview(client.get_range(key, start=offset, length=length)))

        return deserialize_blob(key, read_range, arrays)

    def map_blob(self, key: str) -> Any:
        return deserialize_blob(key, read_from_buffer(self._get_mapped_copy(key)), "load")

    def _download_and_map(self, key: str) -> mmap.mmap:
        with (
            translate_write_errors(FileNotFoundError),
            create_temporary_file(self._cache_directory) as file,
            self._use_client() as client,
        ):
            size = client.head(key)["size"]
            for start in range(0, size, _DOWNLOAD_BYTES):
                file.write(client.get_range(key, start=start, length=_DOWNLOAD_BYTES))
            file.flush()
            return map_file(file)

    def has_blob(self, key: str) -> bool:
        with self._use_client() as client, suppress(FileNotFoundError):
            return bool(client.head(key))
        return False

    def _put_conditionally(self, key: str, data: bytes, etag: str | None) -> bool:
        """Write only if the object has `etag` or, if `etag` is None, does not exist."""
        with self._use_client() as client:
            try:
                client.put(key, data, mode={"e_tag": etag} if etag else "create")
            except (AlreadyExistsError, PreconditionError, FileNotFoundError):
                return False
        return True

    @cached_property
    def _supports_conditional_writes(self) -> bool:
        self.write_blob(_PROBE_KEY, b"1")
        return not any(self._put_conditionally(_PROBE_KEY, b"1", etag) for etag in (None, '"0"'))

    def update_blob(self, key: str, update: Callable[[Any], bytes | None]) -> None:
        if not self._supports_conditional_writes:
            raise UnsupportedStorageError("the blob store (S3) does not support conditional writes")
        for attempt in range(_MAX_UPDATE_ATTEMPTS):
            content = etag = None
            with self._use_client() as client, suppress(FileNotFoundError):
                response = client.get(key)
                etag, content = response.meta["e_tag"], _deserialize_object(key, response, "load")
            if (data := update(content)) is None:
                self.delete_blob(key)
                return
            if self._put_conditionally(key, data, etag):
                return
            time.sleep(random.uniform(0, min(1, 0.01 * 2**attempt)))
        raise StorageUnavailableError(
            f"conditional write failed after {_MAX_UPDATE_ATTEMPTS} attempts: concurrent updates"
        )

    def copy_blob(self, source_key: str, destination_key: str) -> None:
        with self._use_client() as client:
            client.copy(source_key, destination_key)

    def list_keys(self, prefix: str) -> list[str]:
        return list(self.list_sizes(prefix))

    def list_sizes(self, prefix: str) -> dict[str, int]:
        with self._use_client() as client:
            return {entry["path"]: entry["size"] for entry in client.list(prefix).collect()}

    def delete_temporary_files(self, min_age_seconds: float) -> None:
        """Do nothing: obstore cannot list incomplete uploads, so a lifecycle rule deletes them."""

    def delete_blob(self, key: str) -> None:
        with self._use_client() as client:
            client.delete(key)

    def delete_prefix(self, prefix: str) -> None:
        if keys := self.list_keys(prefix):
            with self._use_client() as client:
                client.delete(keys)


def _is_rejection(error: BaseError) -> bool:
    """Whether S3 answered with a client error. obstore has no type for most statuses."""
    has_type = isinstance(error, PermissionDeniedError | UnauthenticatedError)
    return has_type or bool(_REJECTION_PATTERN.search(str(error)))


def _deserialize_object(key: str, response: "GetResult", arrays: ArrayMode) -> Any:
    return deserialize_blob(key, read_from_buffer(bytearray(response.bytes())), arrays)
