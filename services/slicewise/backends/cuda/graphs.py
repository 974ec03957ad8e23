"""CUDA graphs, for short work that repeats and would be bound by its kernel launches."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from slicewise.compat import copy_tensors

#: By the stream that replayed them: graphs that are no longer used, with their capture streams.
_released_graphs: dict[torch.cuda.Stream, list[tuple[torch.cuda.CUDAGraph, torch.cuda.Stream]]] = {}


@contextmanager
def capture_graph(
    graph: torch.cuda.CUDAGraph, device: torch.device
) -> Iterator[Callable[[], None]]:
    """As `torch.cuda.graph`, which would also synchronize and empty the allocator's cache.

    It yields a function to call after the last replay, which lets a later capture reuse the graph's
    memory pool. The allocator itself would keep each pool until the GPU's memory runs out.
    """
    released = _released_graphs.setdefault(torch.cuda.current_stream(device), [])
    try:
        previous, stream = released.pop()  # a pool's blocks belong to the stream that made them
        pool = previous.pool()
    except IndexError:
        pool, stream = None, torch.cuda.Stream(device)
    with torch.cuda.stream(stream):
        graph.capture_begin(pool=pool, capture_error_mode="thread_local")
        try:
            yield partial(released.append, (graph, stream))
        finally:
            graph.capture_end()


class GraphedFunction:
    """A function of tensors of fixed shapes that never synchronizes. For one thread and stream.

    Capturing takes milliseconds, so the first `warmup_calls` calls, which also compile the kernels
    and fill the caches, run eagerly.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]], warmup_calls: float) -> None:
        self._function, self._warmup_calls = function, warmup_calls
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        if self._warmup_calls > 0:
            self._warmup_calls -= 1
            return self._function(*inputs)
        if self._graph is None:
            self._graph = self._capture_function(inputs)
        with torch.no_grad():
            copy_tensors(self._inputs, inputs)
        self._graph.replay()
        return [output.clone() for output in self._outputs]

    def _capture_function(self, inputs: Sequence[Tensor]) -> torch.cuda.CUDAGraph:
        # A tensor made in inference mode cannot be written to outside it.
        with torch.inference_mode(False), torch.no_grad():
            graph, self._inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
            with capture_graph(graph, inputs[0].device) as release:
                self._outputs = self._function(*self._inputs)
        weakref.finalize(self, release)
        return graph
