"""Kernel ridge regression and classification on measures (Bonet, 2023, §5.4.1).

One eigendecomposition of the kernel gives the exact leave-one-out error for every regularization.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
import torch
from torch import Tensor

from slicewise.core.errors import InputError, check_choice, check_positive
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.learning.preprocessing import Label, Labels, encode_labels
from slicewise.learning.regression_model import (
    LIBRARY_GROUP_FIELDS,
    GroupFields,
    RegressionModel,
    build_embedding_options,
    check_group_lengths,
    compute_mean_kernel,
    compute_squared_distances,
    embed_group,
    get_group_field,
    normalize_features,
    validate_groups,
)
from slicewise.optim.iterative_solver import IterativeSolver, SolverRun
from slicewise.optim.solver_state import SolverState
from slicewise.sliced.embedding import check_embedding_options
from slicewise.sliced.options import (
    DEFAULT_SAMPLING,
    DEFAULT_SEED,
    DEFAULT_SPACE,
    SlicedOptions,
    document_shared_options,
)
from slicewise.spaces import Space, as_space
from slicewise.spaces.directions import Sampling
from slicewise.validation.arrays import as_finite_tensor, check_magnitude
from slicewise.validation.data_frames import FrameAlignment
from slicewise.validation.measures import PointClouds, PointCloudWeights

RegressionTask = Literal["regression", "classification"]

DEFAULT_REGRESSION_N_PROJECTIONS = 128
_DEFAULT_N_QUANTILES, _DEFAULT_1D_N_QUANTILES = 32, 256
_BANDWIDTH_FACTORS = (0.25, 0.5, 1, 2, 4, 8)  # of the median distance
_REGULARIZATIONS = np.logspace(-8, 2, 21).tolist()
_MEDIAN_SAMPLE_SIZE = 500


@dataclass(frozen=True)
class Regression:
    """The result of `regress`.

    Attributes:
        model: The model, fitted to all n training measures.
        predictions: The leave-one-out prediction for each training measure: a tensor with the shape
            of `targets`, or a list of labels.
        score: The R² of those predictions, or a classifier's accuracy.
        regularization: The selected ridge penalty.
        bandwidths: The selected kernel bandwidth of each group, shape (group_count,).
        values: After each step, the lowest leave-one-out mean squared error so far, divided by the
            variance of the targets.

    Examples:
        >>> result = sw.regress([[0, 1], [1, 2], [8, 9], [9, 10]], ["a", "a", "b", "b"])
        >>> result.predictions, result.score
        (['a', 'a', 'b', 'b'], 1.0)
    """

    model: RegressionModel
    predictions: Tensor | list[Label]
    score: float
    regularization: float
    bandwidths: Tensor
    values: Tensor


class RegressionProblem:
    """The validated arguments of `regress`. A classifier's `targets` are one-hot vectors."""

    def __init__(
        self,
        groups: list[Measures],
        targets: Labels,
        options: SlicedOptions,
        fields: GroupFields,
        *,
        task: RegressionTask | None,
        n_quantiles: int | None,
        regularization: float | None,
    ) -> None:
        self.groups, space, count = groups, options.space, len(groups[0])
        self.options = build_embedding_options(
            space, options.n_projections, options.seed, options.sampling
        )
        check_group_lengths(groups, fields)
        for index, group in enumerate(groups):
            points = group.points.numpy(force=True).astype(float)
            check_magnitude(points, get_group_field(fields, index))
        self.is_one_dimensional = all(space.get_feature_count(g.points) == 1 for g in groups)
        default = _DEFAULT_1D_N_QUANTILES if self.is_one_dimensional else _DEFAULT_N_QUANTILES
        self.n_quantiles = default if n_quantiles is None else n_quantiles
        check_embedding_options(options, self.n_quantiles)
        self.regularizations = _REGULARIZATIONS
        if regularization is not None:
            check_positive("regularization", regularization)
            self.regularizations = [max(regularization, 1e-12)]
        has_strings = not isinstance(targets, Tensor) and any(
            isinstance(target, str) for target in np.asarray(targets, object).flat
        )
        task = task or ("classification" if has_strings else "regression")
        check_choice("task", task, get_args(RegressionTask))
        self.classes: list[Label] | None = None
        if task == "classification":
            self.classes, class_indices = encode_labels(targets, count, "targets")
            self.targets = torch.nn.functional.one_hot(torch.from_numpy(class_indices)).double()
        else:
            self.targets = as_finite_tensor(targets, "targets")
            check_magnitude(self.targets.numpy(), "targets")
        if self.targets.ndim not in (1, 2) or len(self.targets) != count or count < 3:
            hint = f"it needs one row for each of the {count} measures, and at least three"
            raise InputError("targets", f"has shape {tuple(self.targets.shape)}; {hint}")
        self.centered_targets = (self.targets - self.targets.mean(0)).view(count, -1)
        if not self.centered_targets.any():
            raise InputError("targets", "are all the same; at least two must differ")


@dataclass(frozen=True, kw_only=True)
class RegressionState(SolverState):
    """The lists have one entry for each embedded group; see `RegressionModel`."""

    median_distances: list[float] = field(default_factory=list)
    feature_medians: list[Tensor] = field(default_factory=list)
    features: list[Tensor] = field(default_factory=list)
    # The best fit so far, which exists once a bandwidth has been evaluated.
    bandwidth_factor: float | None = None
    regularization: float | None = None
    coefficients: Tensor | None = None
    centered_intercept: Tensor | None = None
    residuals: Tensor | None = None  # of the leave-one-out predictions

    #: The tensors of group i, which starts at 1, are stored as "middle i" and "features i".
    stored_keys: ClassVar = {
        "median_distances": "medians",
        "bandwidth_factor": "width",
        "regularization": "ridge",
        "centered_intercept": "shift",
        "residuals": "errors",
        "feature_medians": None,
        "features": None,
    }

    def to_checkpoint(self) -> dict[str, Any]:
        checkpoint = super().to_checkpoint()
        for index, features in enumerate(self.features):
            checkpoint[f"middle {index + 1}"] = self.feature_medians[index].numpy()
            checkpoint[f"features {index + 1}"] = features.numpy()
        return checkpoint

    @classmethod
    def from_checkpoint(cls, checkpoint: Mapping[str, Any], device: str | torch.device) -> Self:
        state = super().from_checkpoint(checkpoint, device)

        def read_tensors(prefix: str) -> list[Tensor]:
            numbers = range(1, len(state.median_distances) + 1)
            return [torch.tensor(checkpoint[f"{prefix} {i}"], device=device) for i in numbers]

        return replace(
            state, feature_medians=read_tensors("middle"), features=read_tensors("features")
        )

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(features.nbytes for features in self.features)


class RegressionSolver(IterativeSolver[RegressionState, Regression]):
    """Takes one step to embed each group, and then one step to evaluate each bandwidth."""

    state_type = RegressionState

    def __init__(self, problem: RegressionProblem) -> None:
        self._problem, self.steps = problem, len(problem.groups) + len(_BANDWIDTH_FACTORS)

    def compute_state(
        self, previous: RegressionState | None, step: int, progress: Progress | None
    ) -> RegressionState:
        groups = self._problem.groups
        if previous is None:  # the relative leave-one-out error of predicting the mean
            return RegressionState(value=(len(groups[0]) / (len(groups[0]) - 1)) ** 2)
        if step <= len(groups):
            return self._add_group(previous, groups[step - 1], progress)
        bandwidth_factor = _BANDWIDTH_FACTORS[step - len(groups) - 1]
        return self._evaluate_bandwidth(previous, bandwidth_factor, progress)

    def _add_group(
        self, state: RegressionState, group: Measures, progress: Progress | None
    ) -> RegressionState:
        features = embed_group(group, self._problem.options, self._problem.n_quantiles, progress)
        median = features.median(0).values
        distances = torch.pdist(features[:: 1 + len(features) // _MEDIAN_SAMPLE_SIZE])
        median_distance = distances[distances > 0].median().item() if distances.any() else 1.0
        normalized_features = normalize_features(features, median, median_distance).float()
        return replace(
            state,
            median_distances=[*state.median_distances, median_distance],
            feature_medians=[*state.feature_medians, median],
            features=[*state.features, normalized_features],
        )

    def _evaluate_bandwidth(
        self, state: RegressionState, bandwidth_factor: float, progress: Progress | None
    ) -> RegressionState:
        """Try each regularization. The intercept is not penalized, and is refitted in each fold."""
        targets = self._problem.centered_targets
        kernel = compute_mean_kernel(
            [compute_squared_distances(features, features) for features in state.features],
            bandwidth_factor,
        )
        eigenvalues, eigenvectors = torch.linalg.eigh(kernel)
        right_sides = eigenvectors.T @ torch.cat([targets, torch.ones_like(targets[:, :1])], 1)
        for regularization in self._problem.regularizations:
            if progress:
                progress(0)
            inverse_eigenvalues = 1 / (eigenvalues.clamp(min=0) + regularization)[:, None]
            solutions = eigenvectors @ (inverse_eigenvalues * right_sides)
            target_solutions, ones_solution = solutions[:, :-1], solutions[:, -1:]
            intercept = target_solutions.sum(0) / ones_solution.sum()
            coefficients = target_solutions - ones_solution * intercept
            residuals = coefficients / (
                eigenvectors.square() @ inverse_eigenvalues
                - ones_solution.square() / ones_solution.sum()
            )
            value = (residuals.square().sum() / targets.square().sum()).item()
            if state.residuals is None or value < state.value:
                state = replace(
                    state,
                    value=value,
                    bandwidth_factor=bandwidth_factor,
                    regularization=regularization,
                    coefficients=coefficients,
                    centered_intercept=intercept,
                    residuals=residuals,
                )
        return state

    def build_result(self, run: SolverRun[RegressionState]) -> Regression:
        problem, state = self._problem, run.state
        options, targets = problem.options, problem.targets
        assert state.bandwidth_factor is not None
        assert state.regularization is not None
        assert state.coefficients is not None
        assert state.centered_intercept is not None
        assert state.residuals is not None
        model = RegressionModel(
            space=options.space,
            n_projections=options.n_projections,
            n_quantiles=problem.n_quantiles,
            seed=options.seed,
            sampling=options.sampling,
            point_shapes=[list(group.points.shape[1:]) for group in problem.groups],
            classes=problem.classes,
            feature_medians=state.feature_medians,
            median_distances=state.median_distances,
            features=state.features,
            bandwidth_factor=state.bandwidth_factor,
            coefficients=state.coefficients,
            intercept=targets.mean(0) + state.centered_intercept.view(targets.shape[1:]),
        )
        outputs = targets - state.residuals.view(targets.shape)
        predictions: Tensor | list[Label] = outputs
        score = 1 - float(state.value)
        if problem.classes:
            predictions = [problem.classes[index] for index in outputs.argmax(1).tolist()]
            score = (outputs.argmax(1) == targets.argmax(1)).double().mean().item()
        bandwidths = (
            torch.tensor(state.median_distances, dtype=torch.float64) * state.bandwidth_factor
        )
        return Regression(model, predictions, score, state.regularization, bandwidths, run.values)


@document_shared_options
def regress(
    xs: PointClouds,
    targets: Labels,
    *,
    x_weights: PointCloudWeights | None = None,
    more_xs: Sequence[PointClouds] = (),
    task: RegressionTask | None = None,
    regularization: float | None = None,
    space: Space | str = DEFAULT_SPACE,
    n_projections: int = DEFAULT_REGRESSION_N_PROJECTIONS,
    n_quantiles: int | None = None,
    seed: int = DEFAULT_SEED,
    sampling: Sampling = DEFAULT_SAMPLING,
    progress: Progress | None = None,
) -> Regression:
    """Fit a kernel ridge regression or classifier in which each sample is a measure.

        K(μ, ν) = exp(-‖Φ(μ) - Φ(ν)‖² / 2σ²)

    Φ is the embedding of `embed`, in which the Euclidean distance approximates SW₂. The bandwidth σ
    is selected by the exact leave-one-out error. The time is cubic in the number of measures.
    Reference: Bonet (2023), section 5.4.1.

    Args:
        xs: n ≥ 3 point clouds, each of shape (nᵢ, *point_shape), or a `SharedSupport`.
        targets: Numbers of shape (n,) or (n, output_count), or n labels.
        x_weights: The weights of the points of each cloud, each of shape (nᵢ,). Equal by default.
        more_xs: Further groups, such as frequency bands, each with n measures in the order of
            `xs`. The kernels of the groups are averaged.
        task: "regression" or "classification". The default is "classification" if a target is a
            string.
        regularization: The ridge penalty, above 0. By default it is selected with the bandwidth.
        n_quantiles: The number of features for each direction. The default is 32, or 256 in one
            dimension.

    Returns:
        A `Regression` with the model, its leave-one-out predictions and their score.

    Raises:
        InputError: If an argument is invalid, or all targets are equal.

    Examples:
        >>> xs = [np.array([-1, 0, 1]) * scale for scale in range(1, 9)]
        >>> result = sw.regress(xs, targets=np.arange(1, 9))
        >>> round(result.model.predict([[-4.5, 0, 4.5]]).item(), 1)
        4.5
    """
    options = build_embedding_options(as_space(space), n_projections, seed, sampling)
    alignment = FrameAlignment(options.space)
    problem = RegressionProblem(
        validate_groups(xs, x_weights, more_xs, options.space, alignment),
        targets,
        options,
        LIBRARY_GROUP_FIELDS,
        task=task,
        n_quantiles=n_quantiles,
        regularization=regularization,
    )
    result = RegressionSolver(problem).solve(progress)
    result.model.record_columns(alignment)
    return result
