"""Factors that rescale columns of very different spreads to the spread of the widest column.

Along almost every direction, a narrow column is negligible next to a wide one. The sliced gradient
then has little signal for the narrow column, and noise proportional to the wide column's residuals.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from slicewise.core.measures import Measures

#: Up to this ratio of spreads, solvers converge without rescaling.
MAX_SPREAD_RATIO = 8
_MAX_FACTOR = 2.0**50  # keeps float32 projections finite
_CONSTANT_COLUMN_FACTOR = 2.0**20
_SAMPLE_SIZE = 2048
_TAIL_FRACTION = 0.01


def is_rounding_noise(spreads: Tensor, points: Tensor) -> Tensor:
    """Return, for each column of `points`, whether its spread is at most a few ULPs."""
    return spreads <= 4 * torch.finfo(points.dtype).eps * points.abs().amax(0).to(spreads)


def _compute_spreads(measure: Measures) -> Tensor:
    """Return each column's range from quantile 0.01 to 0.99, or its full range where that is 0."""
    points, cdf = measure.points, measure.get_weights().cumsum(0)
    # A golden-ratio sequence samples by weight, and does not alias with periodic gridded data.
    probabilities = (torch.arange(1, _SAMPLE_SIZE + 1).double() * (math.sqrt(5) - 1) / 2).frac()
    indices = torch.searchsorted(cdf, probabilities.to(cdf)).clamp(max=len(points) - 1)
    sample = points[indices].cpu()
    sorted_sample, tail_count = sample.double().sort(0).values, int(_TAIL_FRACTION * _SAMPLE_SIZE)
    spreads = sorted_sample[-1 - tail_count] - sorted_sample[tail_count]
    ranges = (points.amax(0).double() - points.amin(0)).cpu()
    spreads = torch.where(is_rounding_noise(spreads, sample), ranges, spreads)
    return torch.where(is_rounding_noise(spreads, sample), 0, spreads)


def compute_column_factors(
    targets: Sequence[Measures], source: Tensor | None = None
) -> Tensor | None:
    """Compute a factor for each column. Factors are powers of two, so rescaling is exact.

    Args:
        targets: Single measures. A column's scale is its largest spread among them.
        source: The points that will move, shape (n, d). A column that has the same constant value
            in `source` and in every target gets a large factor, so that it keeps that value.

    Returns:
        Float64 factors of at least 1, shape (d,), on the device of `targets`. None if no column
        needs rescaling.
    """
    spreads = torch.stack([_compute_spreads(target) for target in targets]).amax(0)
    if not 0 < spreads.max() < math.inf:
        return None
    ratios = spreads.max() / spreads.clamp(min=spreads[spreads > 0].min())
    factors = torch.ones_like(ratios)
    if ratios.max() > MAX_SPREAD_RATIO:
        factors = ratios.log2().round().exp2().clamp(max=_MAX_FACTOR)
    if source is not None:
        clouds = [source, *(target.points for target in targets)]
        is_constant = torch.stack([(cloud == source[0]).all(0) for cloud in clouds]).all(0).cpu()
        # The rescaled constant must not absorb the significant digits of the other columns.
        is_constant &= source[0].abs().cpu() * _CONSTANT_COLUMN_FACTOR < 2**30 * spreads.max()
        factors = torch.where(is_constant, factors.clamp(min=_CONSTANT_COLUMN_FACTOR), factors)
    return factors.to(targets[0].points.device) if factors.max() > 1 else None
