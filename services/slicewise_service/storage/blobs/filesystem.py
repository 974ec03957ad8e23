"""A blob store in a directory that all processes share."""

import os
import secrets
import shutil
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from slicewise_service.errors import InternalError, StorageUnavailableError
from slicewise_service.storage.local_files import map_file, translate_write_errors
from slicewise_service.storage.serialization import (
    ArrayMode,
    BlobStream,
    deserialize_blob,
    read_from_buffer,
)

_LOCK_COUNT = 256
_LOCK_TIMEOUT_SECONDS = 30
_TEMPORARY_FILE_PATTERN = "*/**/." + "[0-9a-f]" * 32


class FileSystemBlobStore:
    def __init__(self, root: Path) -> None:
        self.root = root

    def _prepare_path(self, key: str) -> Path:
        """Create the root on the first write, so that a read-only command needs no directory."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.root / key

    @contextmanager
    def _replace_atomically(self, key: str) -> Iterator[Path]:
        """Yield a hidden temporary path, then sync its file and rename it to `key`."""
        path = self._prepare_path(key)
        new_directories = [directory for directory in path.parents if not directory.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_name(f".{secrets.token_hex(16)}")
        try:
            yield temporary_path
            _fsync_path(temporary_path)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
        for entry in (path, *new_directories):
            _fsync_path(entry.parent)

    def write_blob(self, key: str, data: bytes | BlobStream) -> None:
        with translate_write_errors(), self._replace_atomically(key) as temporary_path:
            temporary_path.touch(0o600)
            with temporary_path.open("wb") as file:
                file.writelines([data] if isinstance(data, bytes) else data)

    def read_blob(self, key: str, *, arrays: ArrayMode = "load") -> Any:
        descriptor = os.open(self.root / key, os.O_RDONLY)
        file_size = os.fstat(descriptor).st_size

        def read_range(offset: int, length: int) -> np.ndarray:
            data, position = np.empty(min(length, file_size), np.uint8), 0
            while position < length:
                if not (count := os.preadv(descriptor, [data[position:].data], offset + position)):
                    raise InternalError(f"the stored file {key} is truncated")
                position += count
            return data

        close_file = weakref.finalize(read_range, os.close, descriptor)
        try:
            return deserialize_blob(key, read_range, arrays)
        finally:
            if arrays != "lazy":  # lazy arrays keep the file open, even through its deletion
                close_file()

    def map_blob(self, key: str) -> Any:
        with (self.root / key).open("rb") as file:
            return deserialize_blob(key, read_from_buffer(map_file(file)), "load")

    def has_blob(self, key: str) -> bool:
        return (self.root / key).exists()

    def update_blob(self, key: str, update: Callable[[Any], bytes | None]) -> None:
        with translate_write_errors():
            path = self._prepare_path(key)
        # Keys hash to a fixed set of lock files, so that no lock file ever has to be deleted.
        lock_path = self.root / f"locks/{zlib.crc32(key.encode()) % _LOCK_COUNT}"
        lock = FileLock(lock_path, _LOCK_TIMEOUT_SECONDS)
        try:
            with translate_write_errors(Timeout):
                lock.acquire()
        except Timeout:
            raise StorageUnavailableError(
                f"timed out after {_LOCK_TIMEOUT_SECONDS} s waiting for another writer's lock"
            ) from None
        try:
            data = update(self.read_blob(key) if path.exists() else None)
            if data is not None:
                self.write_blob(key, data)
            elif path.exists():
                self.delete_blob(key)
                _fsync_path(path.parent)
        finally:
            lock.release()

    def copy_blob(self, source_key: str, destination_key: str) -> None:
        with (
            translate_write_errors(FileNotFoundError),
            self._replace_atomically(destination_key) as temporary_path,
        ):
            try:
                os.link(self.root / source_key, temporary_path)
            except OSError:  # some network file systems do not support hard links
                shutil.copyfile(self.root / source_key, temporary_path)

    def list_keys(self, prefix: str) -> list[str]:
        return [f"{prefix}/{path.name}" for path in (self.root / prefix).glob("[!.]*")]

    def list_sizes(self, prefix: str) -> dict[str, int]:
        sizes = {}
        for path in (self.root / prefix).rglob("*.safetensors"):
            with suppress(FileNotFoundError):  # deleted in the meantime
                sizes[path.relative_to(self.root).as_posix()] = path.stat().st_size
        return sizes

    def delete_temporary_files(self, min_age_seconds: float) -> None:
        for path in self.root.glob(_TEMPORARY_FILE_PATTERN):
            # Unlike the modification time, the change time is recent for a new hard link.
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_ctime >= min_age_seconds:
                    path.unlink()

    def delete_blob(self, key: str) -> None:
        (self.root / key).unlink(missing_ok=True)

    def delete_prefix(self, prefix: str) -> None:
        shutil.rmtree(self.root / prefix, ignore_errors=True)


def _fsync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
