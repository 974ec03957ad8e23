"""The `flow` function."""

from collections.abc import Sequence
from dataclasses import replace

from slicewise.core.inference_mode import exit_inference_mode
from slicewise.core.progress import Progress
from slicewise.distributions.families import Distribution, as_cloud_or_distribution
from slicewise.flows.grid import Grid
from slicewise.flows.options import DEFAULT_TOLERANCE, FlowOptions, Parameterization, Scheme
from slicewise.flows.problem import FlowProblem
from slicewise.flows.solver import Flow, FlowSolver
from slicewise.flows.terms import AnyTerm, SlicedWasserstein
from slicewise.sliced.options import (
    DEFAULT_P,
    DEFAULT_SAMPLING,
    DEFAULT_SEED,
    DEFAULT_SPACE,
    Precision,
    SlicedOptions,
    document_shared_options,
)
from slicewise.spaces import Space, as_space
from slicewise.spaces.directions import Sampling
from slicewise.validation.arrays import Array
from slicewise.validation.data_frames import FrameAlignment

__all__ = ["Flow", "flow"]


@exit_inference_mode
@document_shared_options
def flow(
    initial: Array | Distribution,
    functional: AnyTerm | Sequence[AnyTerm],
    *,
    weights: Array | None = None,
    scheme: Scheme | None = None,
    parameterization: Parameterization = "particles",
    steps: int | None = None,
    step_size: float | None = None,
    n_points: int | None = None,
    grid: Grid | None = None,
    snapshot_every: int | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    space: Space | str | None = None,
    p: float = DEFAULT_P,
    n_projections: int | None = None,
    seed: int = DEFAULT_SEED,
    sampling: Sampling = DEFAULT_SAMPLING,
    directions: Array | None = None,
    precision: Precision | None = None,
    progress: Progress | None = None,
) -> Flow:
    """Minimize a functional F of a measure by following its Wasserstein gradient flow.

    Each step of size τ samples new directions, and applies one of three schemes:

        descent   x ← exp_x(-τ ∇F)
        langevin  x ← exp_x(-τ ∇F + √(2λτ) ξ),  with ξ ~ N(0, I) and λ the weight of Entropy
        jko       μ ← argmin_ν  d / (2τ) · SW₂²(ν, μ) + F(ν),  in dimension d

    Reference: Bonet (2023), chapter 7.

    Args:
        initial: The initial points, shape (n, *point_shape), or a distribution to sample them from.
        functional: One term or a sequence of terms, which are added. A term is a
            `SlicedWasserstein`, `Wasserstein`, `Potential`, `Entropy` or `Interaction`, or a torch
            function from the points, or from the points and their weights, to a scalar.
        weights: The weights of the initial points, shape (n,). Equal by default.
        scheme: "descent", "langevin" or "jko". The default is "jko" for a grid or a neural
            network, "langevin" for particles with an entropy term, and otherwise "descent".
        parameterization: What the flow optimizes: the positions of "particles", the weights of a
            "grid", or the parameters of a "neural" generator.
        steps: The number of steps. The default is 300 for "descent", 1,000 for "langevin" and 30
            for "jko".
        step_size: The step size τ, so that step k is at time kτ. By default the step size adapts
            to reach the minimizer quickly, and the iterates do not follow the flow's trajectory.
        n_points: The number of points to sample from a distribution or from the neural generator.
            The default is 1,000.
        grid: The `Grid`, which is required if `parameterization` is "grid".
        snapshot_every: The number of steps between snapshots. By default there are none.
        tolerance: The inner solver of a "jko" step stops when its latest decrease is below
            `tolerance` times the step's total decrease.
        space: The space of the points, or its name. The default is that of `initial` if it is a
            distribution, and otherwise Euclidean space.
        n_projections: The number of directions in each step. The default is 256, or 48 on a grid.

    Returns:
        A `Flow` with the final measure and the value of the functional after each step.

    Raises:
        InputError: If an argument is invalid, or `scheme` does not support the combination of
            `functional` and `parameterization`.
        DivergenceError: If a step is unstable, has a non-finite value or leaves the space.

    Examples:
        >>> initial, target = np.array([[0.0, 0], [1, 0]]), np.array([[4.0, 3], [6, 3]])
        >>> result = sw.flow(initial, sw.SlicedWasserstein(target), steps=30)
        >>> result.points.round(decimals=2).tolist()
        [[4.0, 3.0], [6.0, 3.0]]
    """
    options = FlowOptions(
        scheme=scheme,
        parameterization=parameterization,
        steps=steps,
        step_size=step_size,
        n_points=n_points,
        grid=grid,
        snapshot_every=snapshot_every,
        tolerance=tolerance,
    )
    if space is None:
        space = initial.default_space if isinstance(initial, Distribution) else DEFAULT_SPACE
    sliced_options = SlicedOptions(
        space=as_space(space),
        p=p,
        n_projections=options.resolve_n_projections(n_projections),
        seed=seed,
        sampling=sampling,
        directions=directions,
        precision=precision,
    )
    alignment = FrameAlignment(sliced_options.space)
    initial = alignment.align_points(initial, "initial")
    terms = [
        replace(term, target=alignment.align_points(term.target, f"functional[{index}].target"))
        if isinstance(term, SlicedWasserstein)
        else term
        for index, term in enumerate(
            functional if isinstance(functional, Sequence) else [functional]
        )
    ]
    initial_input = as_cloud_or_distribution(initial, weights, "initial", "weights")
    result = FlowSolver(FlowProblem(initial_input, terms, sliced_options, options)).solve(progress)
    if result.model:
        result.model.record_columns(alignment)
    return result
