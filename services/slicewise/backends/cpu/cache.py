"""The disk cache of compiled kernels: one file for each kernel, signature and processor.

It replaces numba's cache, which cannot read a directory that it cannot write, fails at import when
no directory is writable, and does not notice a change to a kernel's callees.
"""

import hashlib
import logging
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numba

from slicewise import compat

_PACKAGE = Path(__file__).parent
# Everything that affects a kernel's machine code: the compiler setup, constants and callees.
_SOURCE_PATHS = [
    Path(compat.__file__),
    _PACKAGE.parent / "interface.py",
    *sorted(_PACKAGE.rglob("*.py")),
]
_SOURCE_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCE_PATHS)).digest()

_logger = logging.getLogger("slicewise")


class CacheDirectories(NamedTuple):
    readable: list[Path]
    writable: Path | None


@cache
def find_cache_directories() -> CacheDirectories:
    """Return the first writable candidate, and the candidates up to it, which are all read."""
    candidates = [_PACKAGE / "__pycache__", compat.get_user_cache_directory("slicewise")]
    if numba.config.CACHE_DIR:
        candidates.insert(0, Path(numba.config.CACHE_DIR, "slicewise").absolute())
    # Without a home directory, "~" stays unexpanded and would name the working directory.
    candidates = [directory for directory in candidates if directory.is_absolute()]
    for index, directory in enumerate(candidates):
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
            return CacheDirectories(candidates[: index + 1], directory)
    return CacheDirectories(candidates, None)


class KernelCache(compat.DispatcherCache):
    """The cache of one kernel."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__name__}"
        # The function may be defined outside this package.
        source = Path(function.__code__.co_filename).read_bytes()
        self._digest = hashlib.sha256(_SOURCE_DIGEST + source).hexdigest()

    def _get_file_name(self, signature: compat.Signature) -> str:
        processor = compat.get_processor_key()
        key = (self._digest, numba.__version__, sys.implementation.cache_tag, processor, signature)
        return f"{self._name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:20]}.nbc"

    def find_file(self, signature: compat.Signature) -> Path | None:
        name = self._get_file_name(signature)
        paths = (directory / name for directory in find_cache_directories().readable)
        return next((path for path in paths if os.access(path, os.R_OK)), None)

    def read_entry(self, signature: compat.Signature) -> bytes | None:
        if path := self.find_file(signature):
            with suppress(OSError):  # another process may have deleted it
                return path.read_bytes()
        return None

    def write_entry(self, signature: compat.Signature, content: bytes) -> None:
        if (directory := find_cache_directories().writable) is None:
            return
        path = directory / self._get_file_name(signature)
        temporary_path = path.with_suffix(f".{os.urandom(8).hex()}.tmp")
        try:
            temporary_path.write_bytes(content)
            temporary_path.replace(path)
        except OSError as error:
            _logger.warning("slicewise could not cache the kernel %s: %s", self._name, error)
            with suppress(OSError):
                temporary_path.unlink()
