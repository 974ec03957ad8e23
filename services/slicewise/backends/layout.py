"""Index tables for stacked measures on a device, and reductions over each measure."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.devices import DeviceCache, copy_to_device

#: The points of a measure that one program of a CUDA transport kernel processes.
CHUNK_SIZE = 256

_REDUCTIONS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "sum": torch.sum,
    "min": torch.amin,
    "max": torch.amax,
}
_layouts = DeviceCache(256 << 20, lambda layout: 32 * layout.total + (1 << 20))


class Segments:
    """Consecutive runs of entries. Each is reduced in a fixed order, unlike with `index_add_`."""

    def __init__(self, sizes: np.ndarray, like: Tensor) -> None:
        self.count, self.max_size, self.total = len(sizes), int(sizes.max()), int(sizes.sum())
        self.has_equal_sizes = self.count * self.max_size == self.total
        self.starts = copy_to_device(np.concatenate([[0], sizes.cumsum()]), like)
        indices = torch.arange(self.total, device=like.device)
        #: For each entry, the index of its segment, and its index within that segment.
        self.segment_indices = torch.searchsorted(self.starts[1:], indices, right=True)
        self.ranks = indices - self.starts[self.segment_indices]

    def reduce(self, entries: Tensor, reduction: str = "sum") -> Tensor:
        """Return the "sum", "min" or "max" of each segment, along the first axis."""
        if not self.has_equal_sizes:
            return torch.segment_reduce(
                entries.contiguous(), reduction, offsets=self.starts, unsafe=True
            )
        grouped: Tensor = entries.unflatten(0, (self.count, self.max_size))
        return _REDUCTIONS[reduction](grouped, 1)


class Layout(Segments):
    """Stacked measures, each divided into chunks of CHUNK_SIZE points."""

    def __init__(self, sizes: np.ndarray, like: Tensor) -> None:
        super().__init__(sizes, like)
        self.chunks = Segments(-(-sizes // CHUNK_SIZE), like)
        point_counts = self.starts.diff()[self.segment_indices].double()
        #: For each point, with uniform weights: its weight, and the cumulative weight at its rank.
        self.uniform_weights = 1 / point_counts
        self.uniform_cdf = ((self.ranks + 1) / point_counts)[None]


def get_layout(starts: np.ndarray, like: Tensor) -> Layout:
    """Return the cached layout of `Measures.starts`, on the device of `like`."""
    key = starts.astype(np.int64).tobytes()
    return _layouts.get(key, like, lambda: Layout(np.diff(starts).astype(np.int64), like))
