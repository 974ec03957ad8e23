"""Receives an upload into a temporary file, and stores it as a dataset in bounded memory."""

import asyncio
import os
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import orjson
from pydantic import BaseModel, SecretStr

from slicewise_service.datasets.store import DatasetInfo, DatasetRepository, UploadOptions
from slicewise_service.errors import LimitExceededError, to_public_error
from slicewise_service.gateway.admission import MemoryReservation, limit_body
from slicewise_service.gateway.thread_pools import ThreadPools
from slicewise_service.jobs.lifecycle import JobManager, open_job_manager
from slicewise_service.observability.logging import configure_logging
from slicewise_service.problem_details import Problem, to_error, to_problem
from slicewise_service.readers.dispatch import has_binary_arrays, read_file
from slicewise_service.readers.mapped_files import is_streamable_npy, read_open_file
from slicewise_service.settings import Settings
from slicewise_service.storage.local_files import create_temporary_file, translate_write_errors

_BUFFER_BYTES = 1 << 20  # a smaller file never touches the disk
_MAX_TEXT_BYTES = 32 << 20  # parsing text takes about ten times its size


class Upload(BaseModel):
    """Everything about an upload, except its content."""

    tenant: str
    options: UploadOptions
    idempotency_key: str | None = None


def _store_dataset(
    jobs: JobManager, upload: Upload, content: bytes | IO[bytes], max_decompressed_bytes: int
) -> DatasetInfo:
    arguments = upload.options, max_decompressed_bytes, jobs.settings.max_memory_bytes
    if isinstance(content, bytes):
        dataset = read_file(content, *arguments)
    else:
        dataset = read_open_file(content, *arguments, lazy=True)
    jobs.quota.charge_bytes(upload.tenant, dataset.nbytes)
    return DatasetRepository(jobs.blobs, jobs.store).add_dataset(
        upload.tenant,
        dataset,
        upload.options.keep_seconds,
        upload.idempotency_key,
        upload.options.name,
    )


@dataclass
class _SpoolFile:
    """A temporary file, whose size is reserved in the tenant's quota."""

    jobs: JobManager
    tenant: str
    file: IO[bytes] | None = None
    size: int = 0
    reserved_bytes: int = 0

    def reserve_bytes(self, total_bytes: int) -> None:
        if (added_bytes := total_bytes - self.reserved_bytes) > 0:
            self.jobs.quota.charge_bytes(self.tenant, added_bytes, is_reservation=True)
            self.reserved_bytes = total_bytes

    def release_reservation(self) -> None:
        self.jobs.quota.release_bytes(self.tenant, self.reserved_bytes)
        self.reserved_bytes = 0

    def append_bytes(self, data: bytearray) -> None:
        self.reserve_bytes(self.size + len(data))
        with translate_write_errors():
            self.file = self.file or create_temporary_file(self.jobs.settings.data_dir)
            self.size += self.file.write(data)
            self.file.flush()

    def close(self) -> None:
        self.release_reservation()
        if self.file:
            with suppress(OSError):  # it would flush again to a full disk
                self.file.close()


class UploadReceiver:
    def __init__(self, jobs: JobManager, threads: ThreadPools) -> None:
        self._jobs, self._threads = jobs, threads
        self._process_lock = asyncio.Lock()
        #: So that each tenant has one file at most that waits for `_process_lock`.
        self._tenant_locks = defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def receive_dataset(
        self,
        upload: Upload,
        chunks: AsyncIterable[bytes],
        declared_size: int,
        reservation: MemoryReservation,
    ) -> DatasetInfo:
        settings, buffer = self._jobs.settings, bytearray()
        store = partial(
            _store_dataset, self._jobs, upload, max_decompressed_bytes=2 * settings.max_body_bytes
        )
        async with AsyncExitStack() as stack:
            spool = _SpoolFile(self._jobs, upload.tenant)
            stack.push_async_callback(_run_to_completion, spool.close)
            if _BUFFER_BYTES < declared_size <= settings.max_dataset_bytes:
                await _run_to_completion(spool.reserve_bytes, declared_size)
            async for chunk in limit_body(chunks, declared_size, settings, "max_dataset_bytes"):
                buffer += chunk
                if len(buffer) > _BUFFER_BYTES:
                    await _run_to_completion(spool.append_bytes, buffer)
                    buffer = bytearray()
            if spool.file is None:
                return await self._threads.run_for_tenant(
                    upload.tenant, partial(store, bytes(buffer))
                )
            await _run_to_completion(spool.append_bytes, buffer)
            spool.release_reservation()
            if not await _run_to_completion(is_streamable_npy, spool.file):
                if _needs_subprocess(spool.file, spool.size, settings):
                    async with self._tenant_locks[upload.tenant], self._process_lock:
                        return await _run_to_completion(
                            _store_in_subprocess, settings, upload, spool.file
                        )
                await reservation.wait_for_reservation(spool.size)
            return await _await_completion(
                self._threads.run_for_tenant(upload.tenant, partial(store, spool.file))
            )


def _needs_subprocess(file: IO[bytes], size: int, settings: Settings) -> bool:
    is_binary = has_binary_arrays(os.pread(file.fileno(), 512, 0))
    return size > settings.max_body_bytes or (size > _MAX_TEXT_BYTES and not is_binary)


async def _run_to_completion[Result](function: Callable[..., Result], *args: Any) -> Result:
    return await _await_completion(asyncio.to_thread(function, *args))


async def _await_completion[Result](awaitable: Awaitable[Result]) -> Result:
    """Delay a cancellation, so that the file and its reservation outlive the thread using them."""
    future = asyncio.ensure_future(awaitable)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await asyncio.gather(future, return_exceptions=True)
        raise


def _store_in_subprocess(settings: Settings, upload: Upload, file: IO[bytes]) -> DatasetInfo:
    """A parser needs several times the file's size, and can hold the GIL for seconds."""
    arguments = {
        "settings": settings.model_dump(),
        "upload": upload.model_dump(),
        "file": file.fileno(),
    }
    process = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=orjson.dumps(
            arguments,
            lambda value: value.get_secret_value() if isinstance(value, SecretStr) else str(value),
        ),
        stdout=subprocess.PIPE,
        pass_fds=[file.fileno()],
    )
    if process.returncode == -signal.SIGKILL:
        reason = "needs more memory to read than the gateway's machine has; convert it to npy"
        raise LimitExceededError.for_field("body", reason)
    process.check_returncode()
    if "detail" in (reply := orjson.loads(process.stdout)):
        raise to_error(Problem(**reply))
    return DatasetInfo(**reply)


def _run_subprocess() -> None:
    arguments = orjson.loads(sys.stdin.buffer.read())
    settings, upload = Settings(**arguments["settings"]), Upload(**arguments["upload"])
    configure_logging(settings.log_level)
    reply: BaseModel
    try:
        with os.fdopen(arguments["file"], "rb") as file:
            reply = _store_dataset(
                open_job_manager(settings), upload, file, settings.max_memory_bytes // 2
            )
    except Exception as error:  # noqa: BLE001  (to_public_error logs an unexpected one)
        reply = to_problem(to_public_error(error))
    sys.stdout.write(reply.model_dump_json())


if __name__ == "__main__":
    _run_subprocess()
