"""The sliced distance as a training loss."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from slicewise import compat
from slicewise.core.errors import check_choice, check_integer
from slicewise.distances.call_counter import CallCounter, may_be_checkpointed
from slicewise.distances.device_loss import (
    DeviceStep,
    GraphCache,
)
from slicewise.distances.loss_function import LossFunction
from slicewise.distances.operator import call_operator, get_function, register_function
from slicewise.distances.pair_functions import (
    build_operator_inputs,
    get_result_dtype,
)
from slicewise.sliced.options import DEFAULT_P, DEFAULT_SEED, DEFAULT_SPACE
from slicewise.spaces import as_space
from slicewise.validation.measures import widen_half_precision

Reduction = Literal["mean", "sum", "none"]
#: x, y and their weights.
type _Measures = tuple[Any, ...]


class SlicedWassersteinLoss(nn.Module):
    """The sliced Wasserstein cost between point clouds, as a training loss.

        loss(x, y) = SW_p(x, y)^p, or SW_p(x, y) with `root=True`

    It takes one pair of point clouds, or a batch of pairs, which share their directions.

    In training mode, each call samples new directions, because a network could otherwise match
    the target along the fixed directions only. They are determined by `seed` and the number of
    calls, which `state_dict` stores. A resumed run therefore equals an uninterrupted one on the
    same kind of device. In evaluation mode, the directions are those of `draw_directions`.

    A non-finite input gives NaN, so that a `GradScaler` can skip the step. On a GPU so does any
    other invalid value, because a step does not synchronize with the host unless an option
    requires it, such as `standardize` or `unbalanced`.

    It works with `torch.compile`, `torch.func`, autocast and activation checkpointing.

    Args:
        seed: The random seed of the sequence of directions, at least 0.
        root: Whether to return the distance instead of its p-th power.
        reduction: For a batch: the "mean" or the "sum" over its pairs, or "none" for each pair's.
        **options: Other keyword options of `distance`, such as `space`, `p` and `n_projections`.

    Raises:
        InputError: If `seed` or `reduction` is invalid. Each call validates the other options.

    Examples:
        >>> loss = sw.SlicedWassersteinLoss(n_projections=8)
        >>> x, shift = torch.tensor([[0.0, 0.0], [1.0, 2.0]]), torch.ones(2, requires_grad=True)
        >>> value = loss(x + shift, x)
        >>> value.backward()
        >>> round(value.item(), 3), shift.grad.numpy().round(3).tolist()
        (1.0, [1.0, 1.0])
    """

    def __init__(
        self,
        *,
        seed: int = DEFAULT_SEED,
        root: bool = False,
        reduction: Reduction = "mean",
        **options: Any,
    ) -> None:
        super().__init__()
        check_integer("seed", seed, 0)
        check_choice("reduction", reduction, get_args(Reduction))
        self.root, self.reduction = root, reduction
        self._function, self._graphs = LossFunction(seed, options), GraphCache()
        self._handle, self._token = register_function(self._function), torch.zeros((), device="cpu")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._handle = register_function(self._function)  # a copy has its own function

    @property
    def seed(self) -> int:
        """The random seed of the sequence of directions."""
        return self._function.seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self._function.seed = seed

    @property
    def options(self) -> dict[str, Any]:
        """The other keyword options."""
        return self._function.options

    @property
    def call_count(self) -> int:
        """The number of calls in training mode."""
        return self._function.counter.get_count()

    def forward(
        self,
        x: Tensor | Sequence[Tensor],
        y: Tensor | Sequence[Tensor] | Literal["uniform"],
        x_weights: Tensor | Sequence[Tensor | None] | None = None,
        y_weights: Tensor | Sequence[Tensor | None] | None = None,
    ) -> Tensor:
        """Compute the loss for one pair of point clouds, or for a batch of pairs.

        Args:
            x: Points of shape (n, d). A batch has shape (B, n, d), or is a list of B point clouds
                of any sizes. SPD matrices have shape (n, d, d) or (B, n, d, d).
            y: Points of shape (m, d), a batch as in `x`, or "uniform" on the circle and the sphere.
            x_weights: Non-negative weights of shape (n,) or (B, n), or a list; uniform by default.
            y_weights: The same for `y`.

        Returns:
            A 0-d tensor, or one of shape (B,) for a batch with `reduction="none"`.

        Raises:
            InputError: If an argument or an option is invalid, as in `distance`.
        """
        space = as_space(self.options.get("space", DEFAULT_SPACE))
        is_batch = not isinstance(x, Tensor) or x.ndim == space.point_rank + 2
        measures = *(widen_half_precision(points, space) for points in (x, y)), x_weights, y_weights
        if torch.compiler.is_compiling() or compat.has_active_transform():
            value = self._call_operator(measures, space, is_batch)
        else:
            value = self._compute_eagerly(measures, is_batch)
        if not is_batch or self.reduction == "none":
            return value
        return value.mean() if self.reduction == "mean" else value.sum()

    def _call_operator(self, measures: _Measures, space: Any, is_batch: bool) -> Tensor:
        call_index = None
        if self.training and torch.compiler.is_compiling():
            call_index = _count_call(self._token, self._handle)
        elif self.training:
            call_index = torch.tensor(self._function.counter.count_call(), device="cpu")
        batches = build_operator_inputs(measures, space, self.options, is_batch=is_batch)
        distances = torch.cat([call_operator(self._handle, b, call_index) for b in batches])
        value = distances if self.root else distances ** self.options.get("p", DEFAULT_P)
        value = value.to(get_result_dtype(batches[0], self.options.get("precision")))
        return value if is_batch else value[0]

    def _compute_eagerly(self, measures: _Measures, is_batch: bool) -> Tensor:
        counter = self._function.counter.select_counter() if self.training else None
        if not self._function.is_asynchronous(measures):
            return self._function.compute_value(measures, counter, self.root, is_batch)
        graph_key = None  # explicit directions may change in place, or have a gradient
        if self.options.get("directions") is None and not may_be_checkpointed():
            graph_key = self.training, self.seed, self.root, repr(self.options)

        def create_step() -> DeviceStep:
            return DeviceStep(self._function.build_options(), self.root, counter, is_batch)

        value: Tensor = self._graphs.run(graph_key, create_step, *measures)
        return value

    def get_extra_state(self) -> Tensor:
        """Return `call_count`, for `state_dict`."""
        return torch.tensor(self.call_count)

    def set_extra_state(self, state: Tensor) -> None:
        """Restore `call_count`, for `load_state_dict`.

        Args:
            state: The 0-d tensor that `get_extra_state` returned.
        """
        self._function.counter.set_count(int(state))

    def extra_repr(self) -> str:
        """Return the constructor's arguments, for `repr`."""
        arguments = {"seed": self.seed, "root": self.root, "reduction": self.reduction}
        arguments |= self.options
        return ", ".join(f"{name}={value!r}" for name, value in arguments.items())


@torch.library.custom_op("slicewise::count_call", mutates_args=["token"])
def _count_call(token: Tensor, handle: int) -> Tensor:
    """Advance a loss's counter. As it may modify `token`, a compiler keeps every call, in order."""
    counter: CallCounter = get_function(handle).counter
    return torch.tensor(counter.select_counter().count_call(), device="cpu")


@_count_call.register_fake
def _create_fake_index(token: Tensor, handle: int) -> Tensor:
    return token.new_empty((), dtype=torch.int64)
