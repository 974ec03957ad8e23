"""The body of an upload, which is streamed from a file or an array without a copy."""

import hashlib
import mmap
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import httpx

_CHUNK_BYTES = 1 << 20
_MIN_MAPPED_BYTES = 64 << 20


class UploadBody(httpx.SyncByteStream, httpx.AsyncByteStream):
    """Consecutive buffers of bytes. Either client can send them, any number of times."""

    def __init__(self, *buffers: bytes | memoryview) -> None:
        self._buffers = buffers

    def __len__(self) -> int:
        return sum(map(len, self._buffers))

    def __iter__(self) -> Iterator[bytes]:
        for buffer in self._buffers:
            for start in range(0, len(buffer), _CHUNK_BYTES):
                yield bytes(buffer[start : start + _CHUNK_BYTES])

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk

    def compute_digest(self) -> str:
        digest = hashlib.sha256()
        for buffer in self._buffers:
            digest.update(buffer)
        return digest.hexdigest()


def open_file_body(path: Path) -> UploadBody:
    if path.stat().st_size < _MIN_MAPPED_BYTES:
        return UploadBody(path.read_bytes())
    with path.open("rb") as file:
        return UploadBody(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
