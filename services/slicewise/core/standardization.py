"""Standardization of coordinates, so that one with a large scale does not dominate a distance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from slicewise.core.measures import Measures

# Relative rounding noise. The margin is small in float32, where real data may differ by just a few
# units in the last place.
_FLOAT32_NOISE, _FLOAT64_NOISE = 2.0**-22, 2.0**-46


@dataclass(frozen=True)
class Standardization:
    """The map that `standardize=True` applied to each point: (point − mean) / scale.

    Attributes:
        mean: The weighted mean of each coordinate over all measures, of shape (d,).
        scale: The standard deviation of each coordinate, of shape (d,), with divisor n. A constant
            coordinate has scale 1, and one that varies only by rounding noise is not scaled up.

    Examples:
        >>> fitted = sw.distance([[0, 10]], [[2, 30]], standardize=True).standardization
        >>> fitted.mean.tolist(), fitted.scale.tolist()
        ([1.0, 20.0], [1.0, 10.0])
    """

    mean: Tensor
    scale: Tensor

    def transform_measures(self, measures: Measures) -> Measures:
        """Standardize the points of validated measures. This is for use inside the library.

        Args:
            measures: Measures with points of shape (n, d).

        Returns:
            The same measures with standardized points.
        """
        return replace(measures, points=(measures.points - self.mean) / self.scale)


def find_varying_coordinates(
    extents: Tensor, values: Tensor, dtypes: Sequence[torch.dtype]
) -> Tensor:
    """Return a mask of the `extents` that exceed the rounding noise of `values` in `dtypes`."""
    noise = _FLOAT32_NOISE if torch.float32 in dtypes else _FLOAT64_NOISE
    return extents > noise * values.abs()


def fit_standardization(measure_sets: Sequence[Measures]) -> Standardization:
    """Fit the mean and the standard deviation to all points. Both are differentiable."""
    weights = torch.cat([_compute_pooled_weights(measures) for measures in measure_sets])
    weights = weights / weights.sum()
    points = torch.cat([measures.points for measures in measure_sets]).double()
    # Relative to one of the points, a constant coordinate is exactly 0. After division by its
    # extent, no square overflows.
    origin = points[weights.argmax()].detach()
    points = points - origin
    extent = points.detach()[weights > 0].abs().amax(0)
    dtypes = [measures.points.dtype for measures in measure_sets]
    is_varying = find_varying_coordinates(extent, origin, dtypes)
    # Dividing rounding noise by its coordinate's magnitude keeps it negligible.
    extent = torch.where(is_varying, extent, torch.where(extent > 0, origin.abs().clamp(min=1), 1))
    points = points / extent
    mean = weights @ points
    variance = torch.where(is_varying, weights @ (points - mean) ** 2, 1)
    return Standardization(origin + mean * extent, variance.sqrt() * extent)


def _compute_pooled_weights(measures: Measures) -> Tensor:
    """Return point weights such that each measure sums to its number of nonzero weights."""
    weights = measures.weights
    if weights is None:
        return measures.points.new_ones(len(measures.points), dtype=torch.float64)
    if measures.has_shared_support:
        return (weights * (weights > 0).sum(1, keepdim=True)).sum(0)
    counts = np.add.reduceat((weights > 0).cpu().numpy(), measures.starts[:-1], dtype=np.int64)
    return weights * weights.new_tensor(np.repeat(counts, np.diff(measures.starts)))
