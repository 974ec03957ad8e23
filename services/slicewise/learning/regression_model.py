"""A fitted kernel regression on measures, and the kernel that training and prediction share.

K(μ, ν) = mean over groups of exp(-‖Φ(μ) - Φ(ν)‖² / 2σ²),  where Φ is the embedding of `embed`
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from slicewise.core.errors import InputError
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.learning.preprocessing import Label
from slicewise.sliced.embedding import compute_embedding
from slicewise.sliced.estimator import SlicedEstimator
from slicewise.sliced.options import SlicedOptions
from slicewise.spaces import Space
from slicewise.spaces.directions import Sampling
from slicewise.storage.model import Model
from slicewise.validation.data_frames import FrameAlignment
from slicewise.validation.measures import PointClouds, PointCloudWeights, validate_measure_set

#: The names, in error messages, of the first group of measures and of the list of further groups.
type GroupFields = tuple[str, str]

LIBRARY_GROUP_FIELDS = "xs", "more_xs"
_MAX_BLOCK_ROWS = 2048


def get_group_field(fields: GroupFields, index: int) -> str:
    return f"{fields[1]}[{index - 1}]" if index else fields[0]


def validate_groups(
    xs: PointClouds,
    x_weights: PointCloudWeights | None,
    more_xs: Sequence[PointClouds],
    space: Space,
    alignment: FrameAlignment,
) -> list[Measures]:
    """Align and validate each group of measures. Only the first group may have weights."""
    groups = []
    for index, clouds in enumerate([xs, *more_xs]):
        field = get_group_field(LIBRARY_GROUP_FIELDS, index)
        clouds, weights = alignment.align_point_clouds(clouds, field), None if index else x_weights
        groups.append(validate_measure_set(clouds, weights, (field, "x_weights"), space, None))
    return groups


def check_group_lengths(groups: Sequence[Measures], fields: GroupFields) -> None:
    for index, group in enumerate(groups):
        if len(group) != len(groups[0]):
            message = f"has {len(group)} measures, but the first group has {len(groups[0])}"
            raise InputError(get_group_field(fields, index), message)


def build_embedding_options(
    space: Space, n_projections: int, seed: int, sampling: Sampling
) -> SlicedOptions:
    return SlicedOptions(
        space=space, n_projections=n_projections, seed=seed, sampling=sampling, precision="float64"
    )


def embed_group(
    group: Measures, options: SlicedOptions, n_quantiles: int, progress: Progress | None
) -> Tensor:
    estimator = SlicedEstimator(group.detach(), None, options, compute_intervals=False)
    return compute_embedding(estimator, n_quantiles, progress).features.cpu()


def normalize_features(features: Tensor, median: Tensor, median_distance: float) -> Tensor:
    """Center and scale features. Clamping an outlier prevents overflow, and its kernel stays 0."""
    return ((features - median) / median_distance).clamp(-1e4, 1e4)


def compute_mean_kernel(squared_distances: Sequence[Tensor], bandwidth: float) -> Tensor:
    """Average the Gaussian kernels of the groups."""
    kernels = ((matrix / (-2 * bandwidth**2)).exp() for matrix in squared_distances)
    return sum(kernels, torch.zeros(())) / len(squared_distances)


def compute_squared_distances(x: Tensor, y: Tensor) -> Tensor:
    return torch.cdist(x.double(), y.double()).square()


@dataclass(frozen=True)
class RegressionModel(Model):
    """The kernel ridge regression that `regress` fits, on G groups of n training measures.

        prediction(μ) = Σᵢ coefficients[i] · K(μ, μᵢ) + intercept

    Attributes:
        space: The space of the measures.
        n_projections: The number of directions of the embedding.
        n_quantiles: The number of features for each direction.
        seed: The seed of the directions.
        sampling: The sampling scheme of the directions.
        point_shapes: The shape of a point in each group.
        classes: The sorted labels of a classifier, or None for a regression.
        feature_medians: For each group, the median of each feature.
        median_distances: For each group, the median distance between its training measures.
        features: For each group, the training features minus their median, divided by the median
            distance, shape (n, feature_count).
        bandwidth_factor: The bandwidth σ of the kernel, in units of the median distance.
        coefficients: The dual coefficients, shape (n, output_count).
        intercept: The intercept, with the shape of one target, or with one entry for each class.

    Examples:
        >>> model = sw.regress([[0, 1], [1, 2], [8, 9], [9, 10]], ["a", "a", "b", "b"]).model
        >>> model.predict([[0.5, 1.5], [8.5, 9.5]])
        ['a', 'b']
    """

    space: Space
    n_projections: int
    n_quantiles: int
    seed: int
    sampling: Sampling
    point_shapes: list[list[int]]
    classes: list[Label] | None
    feature_medians: list[Tensor]
    median_distances: list[float]
    features: list[Tensor]
    bandwidth_factor: float
    coefficients: Tensor
    intercept: Tensor

    model_kind = "regression"
    stored_keys: ClassVar = {
        "point_shapes": "shapes",
        "feature_medians": "middles",
        "median_distances": "medians",
        "bandwidth_factor": "width",
        "intercept": "offset",
    }

    @property
    def actions(self) -> list[str]:
        return ["predict"]

    def predict(
        self,
        xs: PointClouds,
        *,
        x_weights: PointCloudWeights | None = None,
        more_xs: Sequence[PointClouds] = (),
    ) -> Tensor | list[Label]:
        """Predict the target of each measure.

        Args:
            xs: m point clouds, each of shape (nᵢ, *point_shape), or a `SharedSupport`.
            x_weights: The weights of the points of each cloud, each of shape (nᵢ,).
            more_xs: The further groups, as in training, each with m measures.

        Returns:
            The predictions, shape (m,) or (m, output_count), or a classifier's m labels.

        Raises:
            InputError: If the measures are invalid, or the groups differ from those in training.
        """
        groups = validate_groups(xs, x_weights, more_xs, self.space, self.create_alignment())
        return PredictionProblem(self, groups, LIBRARY_GROUP_FIELDS).solve(None)


class PredictionProblem:
    """Groups of measures that are validated against a `RegressionModel`."""

    def __init__(
        self, model: RegressionModel, groups: Sequence[Measures], fields: GroupFields
    ) -> None:
        if len(groups) != (group_count := len(model.point_shapes)):
            message = f"has {len(groups) - 1} groups, but the model expects {group_count - 1}"
            raise InputError(fields[1], message)
        check_group_lengths(groups, fields)
        for index, (group, expected) in enumerate(zip(groups, model.point_shapes, strict=True)):
            if list(actual := group.points.shape[1:]) != expected:
                message = (
                    f"has points of shape {tuple(actual)}; the model expects {tuple(expected)}"
                )
                raise InputError(get_group_field(fields, index), message)
        self.model, self.groups = model, groups
        self.options = build_embedding_options(
            model.space, model.n_projections, model.seed, model.sampling
        )

    def solve(self, progress: Progress | None) -> Tensor | list[Label]:
        model, count, blocks = self.model, len(self.groups[0]), []
        for start in range(0, count, _MAX_BLOCK_ROWS):
            if progress:
                progress(start / count)
            squared_distances = []
            for index, group in enumerate(self.groups):
                block = group.slice_measures(start, min(count, start + _MAX_BLOCK_ROWS))
                features = normalize_features(
                    embed_group(block, self.options, model.n_quantiles, None),
                    model.feature_medians[index],
                    model.median_distances[index],
                )
                squared_distances.append(compute_squared_distances(features, model.features[index]))
            kernel = compute_mean_kernel(squared_distances, model.bandwidth_factor)
            blocks.append(kernel @ model.coefficients)
        outputs = torch.cat(blocks).view(-1, *model.intercept.shape) + model.intercept
        if model.classes:
            return [model.classes[index] for index in outputs.argmax(1).tolist()]
        return outputs
