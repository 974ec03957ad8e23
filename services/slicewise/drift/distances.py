"""Distances from a batch to the reference, and the part of them that sampling alone explains."""

from dataclasses import dataclass

import numpy as np
import torch

from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.drift.calibration import get_effective_size
from slicewise.sliced.embedding import EmbeddingProblem
from slicewise.sliced.estimator import SlicedEstimator
from slicewise.sliced.options import SlicedOptions
from slicewise.spaces import Euclidean

QUANTILE_COUNT = 256
_MAX_CIRCULAR_ROWS = 4096
_MAX_BASELINE_SIZE = 1 << 14
_MIN_BASELINE_ROWS, _MIN_REPLICATES, _MAX_REPLICATES = 8192, 6, 64


def _stack_clouds(clouds: np.ndarray) -> Measures:
    cloud_count, size, *point_shape = clouds.shape
    points = torch.from_numpy(np.ascontiguousarray(clouds).reshape(-1, *point_shape))
    return Measures(points, None, np.arange(cloud_count + 1) * size)


def _embed_clouds(clouds: np.ndarray, options: SlicedOptions) -> np.ndarray:
    """Return the sorted slices of each of the validated (M, n, …) `clouds`, as `embed` does."""
    return EmbeddingProblem(_stack_clouds(clouds), options, QUANTILE_COUNT).solve().features.numpy()


def _compute_costs(clouds: np.ndarray, summary: np.ndarray, options: SlicedOptions) -> np.ndarray:
    """Return each cloud's squared distance to the reference."""
    if not options.space.is_circular:
        differences = torch.from_numpy(_embed_clouds(clouds, options) - summary)
        return differences.double().square().sum(1).numpy()
    estimator = SlicedEstimator(
        _stack_clouds(clouds), _stack_clouds(summary[None]), options, compute_intervals=False
    )
    return estimator.run(None).distances[:, 0].square().numpy()


def embed_columns(values: np.ndarray) -> np.ndarray:
    if not len(values):
        return np.empty((0, QUANTILE_COUNT))
    return _embed_clouds(values[..., None], SlicedOptions(space=Euclidean()))


@dataclass(frozen=True)
class SortedSlices:
    """The reference's quantiles along each direction and each numeric column."""

    row_count: int
    #: The quantiles of all directions. On circles, where those have no origin, the points.
    summary: np.ndarray
    column_embeddings: np.ndarray  # (numeric columns, quantiles)
    baseline_sizes: np.ndarray
    baseline_costs: np.ndarray  # the mean squared distance of a bootstrap sample of each size

    @staticmethod
    def fit(
        points: np.ndarray,
        scaled_numbers: np.ndarray,
        options: SlicedOptions,
        rng: np.random.Generator,
        progress: Progress | None,
    ) -> "SortedSlices":
        if options.space.is_circular:
            summary = points = points[:_MAX_CIRCULAR_ROWS].copy()
        else:
            (summary,) = _embed_clouds(points[None], options)
        max_size = min(len(points), _MAX_BASELINE_SIZE)
        sizes = np.unique(np.geomspace(1, max_size, max_size.bit_length()).round().astype(int))
        costs = []
        for size in sizes.tolist():
            count = min(max(_MIN_BASELINE_ROWS // size, _MIN_REPLICATES), _MAX_REPLICATES)
            blocks = np.array_split(rng.integers(len(points), size=(count, size)), _MIN_REPLICATES)
            costs.append(
                sum(_compute_costs(points[b], summary, options).sum() for b in blocks) / count
            )
            if progress:
                progress(size / max_size)
        columns = embed_columns(scaled_numbers)
        return SortedSlices(len(points), summary, columns, sizes, np.array(costs))

    def compute_distances(self, points: np.ndarray, options: SlicedOptions) -> tuple[float, float]:
        """Return the distance and the excess distance."""
        (cost,) = _compute_costs(points[None], self.summary, options)
        size, sizes = get_effective_size(len(points), self.row_count), self.baseline_sizes
        scaled_cost = np.interp(np.log(size), np.log(sizes), self.baseline_costs * sizes)
        return float(np.sqrt(cost)), float(np.sqrt(max(cost - scaled_cost / size, 0)))

    def compute_column_costs(self, scaled_numbers: np.ndarray) -> np.ndarray:
        costs: np.ndarray = np.square(embed_columns(scaled_numbers) - self.column_embeddings).sum(1)
        return costs
