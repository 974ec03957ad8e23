"""CUDA graphs for explicit steps, whose kernel launches take much longer than the kernels."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from slicewise.backends import get_backend
from slicewise.backends.protocol import TensorFunction
from slicewise.core.progress import Progress
from slicewise.flows.particles import StepOutput

_INPUT_TYPES = Tensor, float


class StepGraph:
    """Replays `function(progress, *args)`, which must not synchronize.

    Tensors and floats are graph inputs. Each combination of the other arguments has its own graph.
    """

    def __init__(self, function: Callable[..., StepOutput], template: Tensor) -> None:
        self._function, self._template = function, template
        self._graphs: dict[tuple[Any, ...], tuple[TensorFunction, list[bool]]] = {}

    def __call__(self, progress: Progress | None, *args: Any) -> StepOutput:
        # After a failed self-test, the fallback for a kernel may synchronize.
        if not get_backend(self._template).can_capture_graphs(self._template):
            return self._function(progress, *args)
        if progress:
            progress(0)
        inputs = [
            arg if isinstance(arg, Tensor) else self._template.new_full((), arg)
            for arg in args
            if isinstance(arg, _INPUT_TYPES)
        ]
        key = tuple(... if isinstance(arg, _INPUT_TYPES) else arg for arg in args)
        if key not in self._graphs:
            self._graphs[key] = self._create_graph(key)
            # The graph reads aligned copies, and a kernel's rounding may depend on alignment.
            inputs = [tensor.clone() for tensor in inputs]
        graph, output_mask = self._graphs[key]
        outputs = iter(graph(*inputs))
        return StepOutput._make([next(outputs) if is_set else None for is_set in output_mask])

    def _create_graph(self, constants: tuple[Any, ...]) -> tuple[TensorFunction, list[bool]]:
        """Return the graph, and a list in which its first call marks the outputs that are not None.

        `constants` has `...` at the position of each graph input.
        """
        function = self._function  # capturing `self` would delay freeing the GPU memory
        output_mask: list[bool] = []

        def call_with_tensors(*inputs: Tensor) -> list[Tensor]:
            remaining = iter(inputs)
            outputs = function(None, *(next(remaining) if arg is ... else arg for arg in constants))
            output_mask[:] = [output is not None for output in outputs]
            return [output for output in outputs if isinstance(output, Tensor)]

        backend = get_backend(self._template)
        return backend.create_graphed_function(call_with_tensors, 1), output_mask
