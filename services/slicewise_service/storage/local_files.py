"""Temporary files and memory maps, for data that is too large for a process's memory."""

import mmap
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from slicewise_service.errors import InsufficientStorageError

# Without this flag, Linux refuses a writable map that is larger than the machine's memory.
_MAP_FLAGS = mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0)


def map_file(file: IO[bytes]) -> mmap.mmap:
    """Map a file as copy-on-write, because torch requires writable memory. It outlives `file`."""
    return mmap.mmap(file.fileno(), 0, _MAP_FLAGS)


def create_temporary_file(directory: Path) -> IO[bytes]:
    """The file has no name, so a process that is killed leaves nothing behind."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=directory)


@contextmanager
def translate_write_errors(*expected_errors: type[OSError]) -> Iterator[None]:
    """Convert any OSError other than `expected_errors` to an InsufficientStorageError."""
    try:
        yield
    except expected_errors:
        raise
    except OSError as error:
        message = f"the data directory cannot be written: {error.strerror}"
        raise InsufficientStorageError(message) from error
