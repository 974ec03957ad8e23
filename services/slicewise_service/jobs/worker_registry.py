"""Tracks the live workers and their devices in the job store."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import orjson
from pydantic import BaseModel, Field

from slicewise_service.jobs.stores.interface import JobStore, SortedSet

_MAX_WORKERS = 10_000


# Stored by field name in `SortedSet.GPU_WORKERS`, and public through `Crew`.
class DeviceInfo(BaseModel, frozen=True):
    device: str = Field(description="`cpu`, or `cuda:N` on the worker's own machine.")
    name: str | None = Field(None, description="The GPU's model name.")
    kernels: tuple[str, ...] = Field(
        (), description="The fused CUDA kernels that passed their self-tests."
    )


# The name is public: it is a protobuf message, an OpenAPI schema and a client type.
class Crew(DeviceInfo, frozen=True):
    """A group of workers that have the same device."""

    workers: int = Field(description="The number of live workers with this device.")


class _GpuRegistration(NamedTuple):
    member: str
    expiry_time: float
    worker_name: str
    gpu: DeviceInfo


def _list_gpu_registrations(store: JobStore) -> Iterator[_GpuRegistration]:
    members = store.list_members(SortedSet.GPU_WORKERS, math.inf, _MAX_WORKERS)
    for member, expiry_time in members.items():
        worker_name, gpu_fields = orjson.loads(member)
        yield _GpuRegistration(member, expiry_time, worker_name, DeviceInfo(**gpu_fields))


def register_worker(
    store: JobStore, worker_name: str, gpu: DeviceInfo | None, expiry_time: float
) -> None:
    if gpu:  # first, or the worker would briefly appear to have no GPU
        member = orjson.dumps([worker_name, gpu.model_dump()]).decode()
        store.add_member(SortedSet.GPU_WORKERS, member, expiry_time)
    store.add_member(SortedSet.WORKERS, worker_name, expiry_time)


def unregister_worker(store: JobStore, worker_name: str, *, is_clean_stop: bool) -> None:
    """Remove a worker. After a crash its GPU stays registered until expiry, pending a restart."""
    store.remove_member(SortedSet.WORKERS, worker_name)
    if is_clean_stop:
        for registration in _list_gpu_registrations(store):
            if registration.worker_name == worker_name:
                store.remove_member(SortedSet.GPU_WORKERS, registration.member)


def count_gpu_workers(store: JobStore) -> int:
    return store.count_members(SortedSet.GPU_WORKERS, store.get_time())


def has_only_gpu_workers(store: JobStore) -> bool:
    return store.count_members(SortedSet.WORKERS, store.get_time()) <= count_gpu_workers(store)


def list_worker_groups(store: JobStore) -> list[Crew]:
    now = store.get_time()
    expiry_times = store.list_members(SortedSet.WORKERS, math.inf, _MAX_WORKERS)
    live_workers = sorted(name for name, expiry_time in expiry_times.items() if expiry_time >= now)
    gpu_by_worker = {
        registration.worker_name: registration.gpu
        for registration in _list_gpu_registrations(store)
        if registration.expiry_time >= now
    }
    counts = Counter(gpu_by_worker.get(name, DeviceInfo(device="cpu")) for name in live_workers)
    return [Crew(**dict(device), workers=count) for device, count in counts.items()]
