"""Evaluates one call of `SlicedWassersteinLoss`."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from slicewise.backends import get_backend
from slicewise.backends.devices import is_on_host
from slicewise.core.errors import InputError, warn_if_unconverged
from slicewise.core.rng import RngPurpose, create_substream_rng
from slicewise.distances.call_counter import CallCounter, derive_seed
from slicewise.distances.device_loss import (
    DeviceStep,
    get_rotation_width,
    has_isotropic_directions,
)
from slicewise.distances.operator import PairInputs
from slicewise.distances.pair_functions import (
    compute_batch,
    couples_pairs,
    create_loss_problem,
)
from slicewise.distances.problems import Distance
from slicewise.sliced.options import DEFAULT_SPACE, SlicedOptions
from slicewise.spaces import as_space
from slicewise.spaces.directions import Directions, shuffle_coordinates

#: x, y and their weights.
type _Measures = tuple[Any, ...]

#: The options with which a step on a GPU needs no host synchronization.
_ASYNCHRONOUS_OPTIONS = {"space", "p", "n_projections", "sampling", "directions", "precision"}
_MIN_REUSE_DIMENSION = 16  # in fewer, sign flips and shifts give too few distinct maps
_MAX_REUSE_COUNT = 64


class LossFunction:
    """The state of a loss, and its distances as a `PairFunction`."""

    def __init__(self, seed: int, options: dict[str, Any]) -> None:
        self.seed, self.options, self.counter = seed, options, CallCounter()

    def build_options(self) -> SlicedOptions:
        values = dict(self.options)
        values.pop("progress", None)
        space = as_space(values.pop("space", DEFAULT_SPACE))
        return SlicedOptions(space=space, seed=self.seed, **values)

    @property
    def couples_pairs(self) -> bool:
        return couples_pairs(self.build_options())

    def is_asynchronous(self, measures: _Measures) -> bool:
        """Return whether a step runs on a GPU without a host synchronization."""
        is_simple = self.options.keys() <= _ASYNCHRONOUS_OPTIONS
        return is_simple and get_backend(_get_first_cloud(measures)).is_asynchronous

    def compute_pair_distances(self, inputs: PairInputs, call_index: int | None) -> Tensor:
        def compute_distances(*arguments: Any) -> Tensor:
            measures, directions, is_batch = arguments[:4], *arguments[4:]
            counter = None if call_index is None else CallCounter(call_index)
            options = self.build_options()
            options = options if directions is None else replace(options, directions=directions)
            if self.is_asynchronous(measures):
                return DeviceStep(options, True, counter, is_batch)(*measures)
            return self.compute_value(measures, counter, True, is_batch, options)

        return compute_batch(inputs, compute_distances)

    def compute_value(
        self,
        measures: _Measures,
        counter: CallCounter | None,
        root: bool,
        is_batch: bool,
        options: SlicedOptions | None = None,
    ) -> Tensor:
        """Return the distance or the cost of each pair. Without `counter`, use the seed itself."""
        options = options or self.build_options()
        call_index = None if counter is None else counter.count_call()
        compute = partial(self._solve_problem, options, call_index, root, is_batch)
        # Mixed precision would round the projections, and so change their order.
        with torch.autocast(_get_first_cloud(measures).device.type, enabled=False):
            try:
                return compute(measures)
            except InputError:
                if (value := _compute_with_non_finite(compute, measures, is_batch)) is None:
                    raise
                return value

    def _solve_problem(
        self,
        options: SlicedOptions,
        call_index: int | None,
        root: bool,
        is_batch: bool,
        measures: _Measures,
    ) -> Tensor:
        seed, reuse_index = self.seed, 0
        if call_index is not None:
            reuse_index = call_index % self._get_reuse_count(measures, options, is_batch)
            options = replace(options, seed=derive_seed(seed, call_index - reuse_index))
        problem = create_loss_problem(measures, options, is_batch=is_batch)
        if call_index and reuse_index:
            directions = problem.estimator.sample_directions(options.n_projections)
            assert isinstance(directions, Directions)
            width = get_rotation_width(options.space, directions.vectors.shape[1])
            rng = create_substream_rng(seed, RngPurpose.LOSS, call_index)
            problem.estimator.replace_directions(shuffle_coordinates(directions, width, rng))
        result = problem.solve(self.options.get("progress"))
        warn_if_unconverged(result, options.limit_field)
        if isinstance(result, Distance):
            return result.distance if root else result.cost
        return result.distances if root else result.costs

    def _get_reuse_count(self, measures: _Measures, options: SlicedOptions, is_batch: bool) -> int:
        """Return how many calls share one sample of directions, each under its own orthogonal map.

        In high dimensions, sampling and orthogonalizing take longer than the rest of a step.
        """
        cloud = measures[0][0] if is_batch and len(measures[0]) else measures[0]
        can_reuse = (
            self.options.keys() <= _ASYNCHRONOUS_OPTIONS - {"directions"}
            and has_isotropic_directions(options.space)
            and is_on_host(cloud)
            and cloud.ndim == 2
            and cloud.shape[1] >= _MIN_REUSE_DIMENSION
        )
        return min(cloud.shape[1], _MAX_REUSE_COUNT) if can_reuse else 1


def _get_first_cloud(measures: _Measures) -> Tensor:
    """Return x, or its first entry if it is a list."""
    first = measures[0][0] if isinstance(measures[0], list | tuple) and measures[0] else measures[0]
    if not isinstance(first, Tensor):
        message = f"must be a tensor or a non-empty list of tensors, got {type(first).__name__}"
        raise InputError("x", message)
    return first


def _compute_with_non_finite(
    compute: Callable[[_Measures], Tensor], measures: _Measures, is_batch: bool
) -> Tensor | None:
    """Give NaN, with NaN gradients, to each pair with a non-finite entry. None if there is none."""
    batches: list[Any] = [None if isinstance(value, str) else value for value in measures]
    batches = [value if is_batch or value is None else [value] for value in batches]
    if any(batch is not None and len(batch) != len(batches[0]) for batch in batches):
        return None
    values = {}
    for index in range(len(batches[0])):
        entries = [batch[index] for batch in batches if batch is not None]
        tensors = [entry for entry in entries if isinstance(entry, Tensor)]
        if not all(tensor.isfinite().all() for tensor in tensors):
            terms = [(tensor * math.nan).sum() for tensor in tensors]
            values[index] = sum(terms[1:], terms[0]).to(tensors[0].dtype)
    if not (values and is_batch):
        return values.get(0)
    if finite := [index for index in range(len(batches[0])) if index not in values]:
        pairs = zip(measures, batches, strict=True)
        selected = (v if batch is None else [batch[i] for i in finite] for v, batch in pairs)
        values |= dict(zip(finite, compute(tuple(selected)), strict=True))
    return torch.stack([values[index] for index in range(len(values))])
