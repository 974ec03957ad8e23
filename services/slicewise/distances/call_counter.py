"""Counts the training calls of a loss. The count selects each call's directions."""

import threading
from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor

from slicewise import compat
from slicewise.core.rng import RngPurpose, create_substream_rng

_MAX_CHECKPOINTED_CALLS = 1024  # of one loss, between their forward and their backward pass


def derive_seed(seed: int, call_index: int) -> int:
    """Return the seed of one call's directions."""
    return int(create_substream_rng(seed, RngPurpose.LOSS, call_index).integers(2**63))


class CallCounter:
    """The number of training calls. A GPU keeps its own, so that a CUDA graph advances it too."""

    def __init__(self, count: int = 0) -> None:
        self._host_count, self._device_counts = count, dict[torch.device, Tensor]()
        self._snapshots = LRUCache[int, CallCounter](_MAX_CHECKPOINTED_CALLS)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return CallCounter, (self.get_count(),)

    def get_count(self) -> int:
        return max([self._host_count, *map(int, self._device_counts.values())])

    def set_count(self, count: int) -> None:
        self._host_count = count
        for tensor in self._device_counts.values():
            tensor.fill_(count)

    def count_call(self) -> int:
        """Count a call on the host, and return its index."""
        self.set_count((count := self.get_count()) + 1)
        return count

    def get_device_count(self, like: Tensor) -> Tensor:
        if compat.is_fake_tensor(like):
            return like.new_zeros((), dtype=torch.int64)
        if like.device not in self._device_counts:
            with torch.inference_mode(False):
                count = torch.full((), self._host_count, device=like.device)
            self._device_counts[like.device] = count
        return self._device_counts[like.device]

    def _create_snapshot(self) -> "CallCounter":
        snapshot = CallCounter(self._host_count)
        snapshot._device_counts = {key: count.clone() for key, count in self._device_counts.items()}
        return snapshot

    def select_counter(self) -> "CallCounter":
        """Return this counter or, when a checkpoint recomputes a call, its state before that call.

        `torch.utils.checkpoint` restores only the random generators. So a call that may be
        recomputed samples a number, which identifies it the second time.
        """
        if not may_be_checkpointed():
            return self
        key = int(torch.randint(2**62, (), device="cpu"))
        with self._lock:
            if not compat.is_in_backward_pass():
                self._snapshots[key] = self._create_snapshot()
                return self
            if key in self._snapshots:
                return self._snapshots[key]._create_snapshot()
        raise RuntimeError(
            "SlicedWassersteinLoss cannot find the directions of the call that this backward pass "
            "recomputes; use checkpoint(…, preserve_rng_state=True)"
        )


def may_be_checkpointed() -> bool:
    """Return whether this call may be the first or the second run of a checkpointed function."""
    return (
        compat.has_saved_tensor_hooks()
        or compat.is_in_function_forward()
        or compat.is_in_backward_pass()
    )
