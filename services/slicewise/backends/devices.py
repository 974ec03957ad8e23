"""Memory, precision and transfers on an accelerator."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from slicewise.backends.interface import Problem
from slicewise.compat import is_fake_tensor
from slicewise.core.measures import Measures

BLOCK_ENTRIES = 1 << 21  # coordinates in a block, on a device of unknown memory size
_ENTRY_BYTES = 200  # twice the peak memory of one coordinate
_MAX_BLOCK_ENTRIES = 1 << 27
_MIN_BLOCK_ENTRIES = 1 << 10


@cache
def get_block_entries(device: torch.device) -> int:
    """Return the number of coordinates to process at once on `device`.

    It depends on the total memory, not the free memory, so that rounding is reproducible.
    """
    if device.type != "cuda" or not torch.cuda.is_available():
        return BLOCK_ENTRIES
    max_entries = torch.cuda.get_device_properties(device).total_memory // _ENTRY_BYTES
    return min(1 << int(max_entries).bit_length() - 1, _MAX_BLOCK_ENTRIES)


def run_with_oom_retry[Result](compute: Callable[[int], Result], device: torch.device) -> Result:
    """Call `compute(max_entries)`, and halve that block size after each out-of-memory error."""
    max_entries = get_block_entries(device)
    while max_entries > _MIN_BLOCK_ENTRIES:
        try:
            return compute(max_entries)
        except torch.OutOfMemoryError:
            max_entries //= 2
    return compute(max_entries)


def avoid_tf32(problem: Problem) -> Problem:
    """Switch to float64 if torch would multiply in TF32, which keeps three digits.

    That setting is global to the process, so it is not changed.
    """
    if problem.x.points.is_cpu or torch.backends.cuda.matmul.fp32_precision != "tf32":
        return problem

    def to_float64(measures: Measures) -> Measures:
        return replace(measures, points=measures.points.double())

    y = problem.y and to_float64(problem.y)
    return replace(problem, x=to_float64(problem.x), y=y, use_float32=False)


def is_on_host(tensor: Tensor) -> bool:
    """Return whether the values of `tensor` can be read without a synchronization."""
    return tensor.is_cpu and not is_fake_tensor(tensor)


def is_capturing(tensor: Tensor) -> bool:
    """Return whether operations on `tensor` are being recorded in a CUDA graph."""
    return (
        tensor.is_cuda and not is_fake_tensor(tensor) and torch.cuda.is_current_stream_capturing()
    )


def copy_to_device(array: np.ndarray | Tensor, like: Tensor) -> Tensor:
    """Copy host data to the device of `like` without a synchronization.

    CUDA stages pageable memory before the call returns, so the caller may reuse `array`.
    """
    tensor = array if isinstance(array, Tensor) else torch.from_numpy(array)
    if tensor.device == like.device:
        return tensor
    if is_capturing(like):
        raise RuntimeError(
            f"a CUDA graph cannot record this call's copy from the host to {like.device}; "
            "make the call once with the same shapes before the capture"
        )
    return tensor.to(like.device, non_blocking=True)


@dataclass
class _CacheEntry:
    value: Any
    ready_event: torch.cuda.Event | None  # None once every stream may read the value


class DeviceCache:
    """An LRU cache of read-only device tensors that any stream or CUDA graph may use."""

    def __init__(self, max_size: int, get_size: Callable[[Any], int] = lambda _: 1) -> None:
        self._entries = LRUCache[Hashable, _CacheEntry](
            max_size, lambda entry: get_size(entry.value)
        )
        self._captured: dict[int, Any] = {}  # a graph reads these for as long as it lives
        self._lock = threading.Lock()

    def get[Value](self, key: Hashable, like: Tensor, create: Callable[[], Value]) -> Value:
        """Return the value of `key` on the device of `like`. If it is absent, store `create()`."""
        if is_fake_tensor(like):
            return create()
        key, capturing = (key, like.device), is_capturing(like)
        with self._lock:
            entry = self._entries.get(key)
        if entry is None:
            if capturing:  # its tensors would be uninitialized until the graph is replayed
                return create()
            with torch.inference_mode(False):  # autograd could not save an inference tensor
                entry = _CacheEntry(create(), None)
            if like.is_cuda:
                entry.ready_event = torch.cuda.current_stream(like.device).record_event()
            with self._lock:
                if self._entries.getsizeof(entry) <= self._entries.maxsize:
                    self._entries[key] = entry
        elif capturing:
            self._captured[id(entry.value)] = entry.value
        elif (ready_event := entry.ready_event) is not None:
            if ready_event.query():
                entry.ready_event = None
            else:
                torch.cuda.current_stream(like.device).wait_event(ready_event)
        value: Value = entry.value
        return value
