"""Builds the problems of batches of pairs, and adapts them to the operators of `operator`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from slicewise import compat
from slicewise.core.errors import InputError
from slicewise.distances.operator import PairInputs, call_operator, register_function
from slicewise.distances.pairs import PairsProblem
from slicewise.distances.problems import DistanceProblem
from slicewise.sliced.options import SlicedOptions
from slicewise.validation.arrays import as_tensor
from slicewise.validation.data_frames import align_measure_sets, create_pair_inputs
from slicewise.validation.measures import (
    SharedSupport,
    create_uniform_measure,
    validate_measure_set,
    validate_measure_sets,
    widen_half_precision,
)


def create_pairs_problem(
    xs: Any, ys: Any, x_weights: Any, y_weights: Any, options: SlicedOptions, **settings: bool
) -> PairsProblem:
    """Validate a batch. `settings` are those of `PairsProblem`."""
    space, dtype = options.space, options.dtype
    if isinstance(ys, str):
        if y_weights is not None:
            raise InputError("y_weights", "cannot be given with ys='uniform'; omit it")
        x = validate_measure_set(xs, x_weights, ("xs", "x_weights"), space, dtype)
        return PairsProblem(x, create_uniform_measure(x, ys, space), options, **settings)  # type: ignore[arg-type]
    xs, ys = align_measure_sets(xs, ys, space)
    x, y = validate_measure_sets(xs, x_weights, ys, y_weights, space, dtype)
    if y is None:
        raise InputError("ys", "is None; pass one measure for each measure of xs")
    return PairsProblem(x, y, options, **settings)  # type: ignore[arg-type]


def create_loss_problem(
    measures: tuple[Any, ...], options: SlicedOptions, *, is_batch: bool
) -> DistanceProblem | PairsProblem:
    """A GPU step cannot adapt its directions to the data, so no loss uses importance sampling."""
    x, y, x_weights, y_weights = measures
    if is_batch:
        return create_pairs_problem(
            x, y, x_weights, y_weights, options, intervals=False, importance_sampling=False
        )
    inputs = create_pair_inputs(x, y, x_weights, y_weights, options.space)
    with_intervals = options.tolerance is not None
    return DistanceProblem(
        *inputs, options, compute_intervals=with_intervals, importance_sampling=False
    )


def couples_pairs(options: SlicedOptions) -> bool:
    """Return whether `options` make a pair's distance depend on the other pairs of its batch."""
    has_default_rho = options.unbalanced is not None and options.unbalanced.rho is None
    return bool(options.standardize or options.tolerance or has_default_rho)


def compute_batch(inputs: PairInputs, compute_distances: Callable[..., Tensor]) -> Tensor:
    """Call `compute_distances(x, y, x_weights, y_weights, directions, is_batch)`.

    A batch of one is passed as a pair, and so is each pair that has its own directions.
    """
    x, y, *others = inputs
    if len(x) > 1 and inputs.directions is None:
        return compute_distances(x, "uniform" if y is None else y, *others, True)
    pairs = [[None if t is None else t[index] for t in inputs] for index in range(len(x))]
    return torch.stack(
        [compute_distances(x, "uniform" if y is None else y, *rest, False) for x, y, *rest in pairs]
    )


@dataclass(frozen=True, eq=False)
class _DistanceFunction:
    """`distance` or `compare_pairs`, as a `PairFunction`."""

    options: SlicedOptions
    projection_counts: list[int] = field(default_factory=list)  # of each call

    @property
    def couples_pairs(self) -> bool:
        return couples_pairs(self.options)

    def compute_pair_distances(self, inputs: PairInputs, call_index: int | None) -> Tensor:
        return compute_batch(inputs, self._compute_distances)

    def _compute_distances(self, *arguments: Any) -> Tensor:
        *measures, directions, is_batch = arguments
        options = (
            self.options if directions is None else replace(self.options, directions=directions)
        )
        if is_batch:
            batch = create_pairs_problem(*measures, options, intervals=False).solve()  # type: ignore[call-arg]
            self.projection_counts.append(batch.n_projections)
            return batch.distances
        pair = create_pair_inputs(*measures, options.space)  # type: ignore[call-arg]
        result = DistanceProblem(*pair, options, compute_intervals=bool(options.tolerance)).solve()
        self.projection_counts.append(result.n_projections)
        return result.distance


def build_operator_inputs(
    measures: tuple[Any, ...], space: Any, options: Mapping[str, Any], *, is_batch: bool
) -> list[PairInputs]:
    """Return x, y and their weights as one batch, or as a batch for each pair of ragged lists."""
    x, y, *weights = measures
    if isinstance(y, str) and y != "uniform":
        raise InputError("y", f"must be points or 'uniform', got {y[:40]!r}")
    values = [x, None if isinstance(y, str) else y, *weights]
    if is_batch and any(isinstance(value, SharedSupport) for value in values):
        raise InputError("xs", "cannot be a SharedSupport under torch.func or torch.compile")
    unbalanced, directions = options.get("unbalanced"), options.get("directions")
    if is_batch and (options.get("standardize") or (unbalanced and unbalanced.rho is None)):
        raise NotImplementedError(
            "under torch.func and torch.compile, a batch cannot use standardize or the default "
            "rho, which depend on all of its pairs; scale the points beforehand, or give rho"
        )
    if is_batch and any(isinstance(value, list | tuple) for value in values):
        if any(value is not None and len(value) != len(x) for value in values):
            raise InputError("ys", f"and the weights must have {len(x)} entries, as xs has")
        pairs = [tuple(None if v is None else v[i] for v in values) for i in range(len(x))]
        return [build_operator_inputs(p, space, options, is_batch=False)[0] for p in pairs]
    values[:2] = [widen_half_precision(value, space) for value in values[:2]]
    tensors = [
        None if value is None else as_tensor(value, name)
        for value, name in zip(values, PairInputs._fields, strict=False)
    ]
    tensors = [t if t is None or is_batch else t[None] for t in tensors]
    assert tensors[0] is not None
    is_variable = isinstance(directions, Tensor) and (
        directions.requires_grad
        or (not torch.compiler.is_compiling() and compat.is_transformed(directions))
    )
    expanded = None
    if is_variable and isinstance(directions, Tensor):
        expanded = directions.expand(len(tensors[0]), *directions.shape)
    return [PairInputs(*tensors, expanded)]  # type: ignore[arg-type, call-arg]


def get_result_dtype(inputs: PairInputs, precision: str | None) -> torch.dtype:
    if precision is not None:
        return torch.float32 if precision == "float32" else torch.float64
    return torch.promote_types(inputs.x.dtype, (inputs.x if inputs.y is None else inputs.y).dtype)


def compute_under_transform(
    measures: tuple[Any, ...], options: SlicedOptions, *, is_batch: bool
) -> tuple[Tensor, Tensor, int]:
    """Return the (B,) distances and costs, and `n_projections`, under a `torch.func` transform."""
    batches = build_operator_inputs(measures, options.space, vars(options), is_batch=is_batch)
    function = _DistanceFunction(options)
    handle = register_function(function)
    distances = torch.cat([call_operator(handle, inputs, None) for inputs in batches])
    dtype = get_result_dtype(batches[0], options.precision)
    costs = distances.pow(float(options.p))
    return distances.to(dtype), costs.to(dtype), max(function.projection_counts, default=0)
