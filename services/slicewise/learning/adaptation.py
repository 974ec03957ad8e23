"""Unsupervised domain adaptation (Bonet, 2023, §5.4.2): `adapt`, and its choice of solver."""

from typing import Any

from slicewise.core.inference_mode import exit_inference_mode
from slicewise.core.progress import Progress
from slicewise.learning.adaptation_model import AdaptationModel
from slicewise.learning.adaptation_problem import Adaptation, AdaptationMethod, AdaptationProblem
from slicewise.learning.adaptation_solvers import ParticleAdaptationSolver, RigidAdaptationSolver
from slicewise.learning.linear_adaptation import LinearAdaptationSolver
from slicewise.optim.iterative_solver import IterativeSolver
from slicewise.sliced.options import (
    DEFAULT_SAMPLING,
    DEFAULT_SEED,
    DEFAULT_SPACE,
    SlicedOptions,
    document_shared_options,
)
from slicewise.spaces import Space, as_space
from slicewise.spaces.directions import Sampling
from slicewise.validation.arrays import Array
from slicewise.validation.data_frames import FrameAlignment
from slicewise.validation.measures import MeasureInput

__all__ = ["Adaptation", "AdaptationModel", "adapt"]

DEFAULT_ADAPTATION_STEPS, DEFAULT_ADAPTATION_N_PROJECTIONS = 30, 500


def create_adaptation_solver(problem: AdaptationProblem) -> IterativeSolver[Any, Adaptation]:
    if problem.method == "transform" and problem.steps:
        return RigidAdaptationSolver(problem)
    if problem.method == "linear" and problem.steps:
        return LinearAdaptationSolver(problem)
    return ParticleAdaptationSolver(problem)


@exit_inference_mode
@document_shared_options
def adapt(
    source: Array,
    target: Array,
    *,
    source_weights: Array | None = None,
    target_weights: Array | None = None,
    method: AdaptationMethod = "particles",
    recenter: bool = True,
    steps: int = DEFAULT_ADAPTATION_STEPS,
    space: Space | str = DEFAULT_SPACE,
    n_projections: int = DEFAULT_ADAPTATION_N_PROJECTIONS,
    seed: int = DEFAULT_SEED,
    sampling: Sampling = DEFAULT_SAMPLING,
    progress: Progress | None = None,
) -> Adaptation:
    """Learn a map T that aligns a source sample with a target sample, without labels.

        argmin_T  SW₂²(T(source), target)

    Reference: Bonet (2023), section 5.4.2.

    Args:
        source: The points to move, shape (n, *point_shape).
        target: The points to align with, shape (m, *point_shape).
        source_weights: The weights of the source points, shape (n,). Equal by default.
        target_weights: The weights of the target points, shape (m,). Equal by default.
        method: "particles" moves each point separately. "transform" learns one rotation and one
            translation, which for SPD matrices is C ↦ WCWᵀ. "linear" is the optimal affine map
            between Gaussians with the means and covariances of the samples, and takes one step.
        recenter: Whether to first translate the Fréchet mean of the source to that of the target.
            Without it, a large shift can align one class with another.
        steps: The number of optimization steps. With 0, the source is only recentered.
        n_projections: The number of directions, which are the same in every step.

    Returns:
        An `Adaptation` with the adapted source, and a model that transforms new points.

    Raises:
        InputError: If an argument is invalid, or moving the source makes a matrix singular.

    Examples:
        >>> result = sw.adapt([[0], [1], [2]], [[10], [12], [14]])
        >>> result.points.flatten().round(decimals=2).tolist()
        [10.0, 12.0, 14.0]
    """
    options = SlicedOptions(
        space=as_space(space), n_projections=n_projections, seed=seed, sampling=sampling
    )
    alignment = FrameAlignment(options.space)
    source = alignment.align_points(source, "source")
    target = alignment.align_points(target, "target")
    problem = AdaptationProblem(
        MeasureInput(source, source_weights, "source", "source_weights"),
        MeasureInput(target, target_weights, "target", "target_weights"),
        options,
        method=method,
        recenter=recenter,
        steps=steps,
    )
    result = create_adaptation_solver(problem).solve(progress)
    result.model.record_columns(alignment)
    return result
