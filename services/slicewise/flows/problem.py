"""The validated input of a flow."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from slicewise.core.errors import InputError
from slicewise.core.measures import Measures
from slicewise.distributions.densities import build_log_density
from slicewise.distributions.families import Distribution
from slicewise.flows.functional import Functional, validate_or_sample_measure
from slicewise.flows.grid import ResolvedGrid, resolve_grid
from slicewise.flows.jko_neural import get_batch_size, get_initial_sample_size
from slicewise.flows.options import DEFAULT_N_POINTS, DEFAULT_STEPS, FlowOptions, Scheme
from slicewise.flows.terms import AnyTerm
from slicewise.sliced.options import SlicedOptions
from slicewise.spaces import Euclidean
from slicewise.validation.arrays import as_tensor
from slicewise.validation.measures import MeasureInput

_VALID_COMBINATIONS = (
    "descent moves particles without entropy; langevin moves particles with entropy; jko moves "
    "particles without entropy, or a grid or a neural network with or without it"
)


class FlowProblem:
    """A validated flow, with its defaults resolved.

    Attributes:
        initial_distribution: The distribution that `initial_measure` was sampled from, if any.
        initial_measure: The particles, the grid nodes or the sample that a network is fitted to,
            in float64.
        n_points: The number of points in the result of a neural flow.
        dtype: The dtype of the result.
        output_point_shape: The shape of a point in the result, which is that of the input.
    """

    def __init__(
        self,
        initial: MeasureInput | Distribution,
        terms: Sequence[AnyTerm],
        sliced_options: SlicedOptions,
        options: FlowOptions,
        device: str = "cpu",
    ) -> None:
        """`device` applies only to points that are sampled from `initial`."""
        space, is_neural = sliced_options.space, options.parameterization == "neural"
        self.options, self.n_points = options, options.n_points or DEFAULT_N_POINTS
        self.initial_distribution = initial if isinstance(initial, Distribution) else None
        sample_size = self.n_points
        if isinstance(initial, Distribution) and is_neural:
            sample_size = get_initial_sample_size(initial.get_point_size(space))
        measure = validate_or_sample_measure(initial, "initial", sliced_options, sample_size, 0)
        points = measure.points
        if isinstance(initial, Distribution):
            self.output_point_shape, points = points.shape[1:], points.to(device)
        else:
            self.output_point_shape = as_tensor(initial.points, "").shape[1:]
            if not is_neural and options.n_points not in (None, len(points)):
                message = f"is {self.n_points}, but initial has {len(points)} points; omit it"
                raise InputError("n_points", message)
        self.dtype = sliced_options.dtype or points.dtype
        sliced_options = replace(
            sliced_options, precision="float32" if self.dtype == torch.float32 else "float64"
        )
        measure = replace(measure, points=points.double())

        self.grid: ResolvedGrid | None = None
        if options.grid:
            if not isinstance(space, Euclidean):
                message = f"'grid' requires Euclidean space, got {space.kind}; use 'particles'"
                raise InputError("parameterization", message)
            self.grid = resolve_grid(options.grid, points.shape[1])
            discretized = _discretize_measure(self.grid, self.initial_distribution, measure)
            measure = replace(discretized, total_masses=measure.total_masses)
        self.initial_measure = template = measure
        if is_neural:
            batch_size = get_batch_size(space.get_dimension(tuple(points.shape[1:])))
            batch = measure.points[torch.arange(batch_size) % len(points)]
            template = replace(Measures.from_points(batch), total_masses=measure.total_masses)
        self.functional = Functional(terms, template, sliced_options, self.grid)
        self.scheme = _select_scheme(options, self.functional)
        self.steps = options.steps or DEFAULT_STEPS[self.scheme]


def _select_scheme(options: FlowOptions, functional: Functional) -> Scheme:
    """Return the requested or the default scheme, and check that it supports `functional`."""
    has_entropy, parameterization = functional.entropy_weight > 0, options.parameterization
    has_particles = parameterization == "particles"
    explicit_scheme: Scheme = "langevin" if has_entropy else "descent"
    scheme = options.scheme or (explicit_scheme if has_particles else "jko")
    if scheme == "jko":
        is_supported = not (has_particles and has_entropy)
    else:
        is_supported = has_particles and scheme == explicit_scheme
    if not is_supported:
        condition = "with an entropy term" if has_entropy else "without an entropy term"
        message = f"{scheme!r} cannot move {parameterization!r} {condition}: {_VALID_COMBINATIONS}"
        raise InputError("scheme", message)
    if parameterization == "neural" and has_entropy and functional.space.is_circular:
        message = f"'neural' has no density on the {functional.space.kind}; use langevin"
        raise InputError("parameterization", message)
    if not (functional.energies or has_entropy):
        raise InputError("functional", "has no term with a weight above 0; it needs at least one")
    if not (functional.energies or options.step_size):
        raise InputError("step_size", "is required, because entropy alone has no time scale")
    return scheme


def _discretize_measure(
    grid: ResolvedGrid, distribution: Distribution | None, sample: Measures
) -> Measures:
    """Weight the grid nodes by the density of `distribution`, or else by binning `sample`."""
    nodes = grid.build_nodes()
    if distribution is None:
        weights = grid.deposit_mass(sample)
    else:
        offsets = (sample.points.cpu() - grid.low) / (nodes[-1] - grid.low) - 0.5
        if (offsets.abs() <= 0.5).all(1).double().mean() < 0.5:
            raise InputError("initial", "has most of its mass outside grid.bounds; widen them")
        weights = build_log_density(distribution, Euclidean(), "initial").evaluate(nodes).softmax(0)
    return Measures.from_points(nodes.to(sample.points), weights.to(sample.points))
