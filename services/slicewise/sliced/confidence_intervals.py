"""Standard errors and confidence intervals for the sampling of directions.

The cost is a mean over slices, so its error is a sum of independent, or nearly independent, terms:

- With random directions, the terms are the slices.
- With quasi-Monte Carlo or many orthogonal frames, they are the sums over each replicate or frame.
- With few frames, there are too few sums to estimate a variance. The slices would overestimate it
  many times, because a frame integrates any quadratic form of the direction exactly. So three known
  quadratic forms are regressed out, and the terms are the residuals. The correlation of two
  orthogonal directions is at most 3 / (d² - 1) in any spherical harmonic, which bounds the
  variance.

Slice costs can be very skewed, for example when two clouds differ along one axis of hundreds. A
sample that misses the tail underestimates both the mean and the variance, so the upper bound has a
skewness correction. With a large p or few directions, such a sample may not even look skewed, and
its only symptom is a large relative margin m. So the upper bound is at least 1 + c m² times the
distance, where c is calibrated, and is 0 for linear slices up to p = 2. The lower bound is
positive, because a mean of non-negative terms exceeds 40 times its expectation with a probability
of at most 2.5% (Markov's inequality).
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from slicewise.backends.host import kernel, routine
from slicewise.backends.interface import SliceTable
from slicewise.sliced.device_directions import DeviceDirections
from slicewise.spaces.directions import Directions

_MIN_GROUPED_FRAMES = 12
_MIN_REGRESSION_SLICES = 24
# Calibrated on simulated clouds, so that the worst case has a coverage of about 95%.
_QUANTILE = 0.98
_SKEWNESS_FACTOR = 4.0
_HEAVY_TAIL_FACTOR = 0.65
_LOW_DIMENSION_TAIL_FACTOR = 0.3  # linear slices have lighter tails in two or three dimensions
_MAX_MARGIN = 1.4  # a sample with a larger margin already has a term from the tail
_LOWER_BOUND_DECAY = 1.7  # gives 1 / 40 at the margin of a sample with one dominant term
#: Smaller residuals, as against a single point, are rounding noise with an arbitrary skewness.
_MIN_RESIDUAL_FRACTION = 1e-8


class _SamplingDesign(NamedTuple):
    frame_size: int
    replicate_count: int
    group_count: int  # the number of sums that serve as terms, or 0 if the slices do
    uses_regression: bool
    degrees_of_freedom: int
    critical_value: float


@lru_cache(1024)
def _build_design(
    count: int, frame_size: int, replicate_count: int, is_linear: bool
) -> _SamplingDesign:
    replicate_count = replicate_count if count >= 2 * replicate_count else 0
    frame_count = count // frame_size if frame_size > 1 else 0
    group_count = replicate_count or (frame_count if frame_count >= _MIN_GROUPED_FRAMES else 0)
    uses_regression = (
        is_linear and frame_size > 1 and not group_count and count >= _MIN_REGRESSION_SLICES
    )
    degrees = (group_count or count) - 1 - 3 * uses_regression
    critical_value = float(stdtrit(degrees, _QUANTILE))
    return _SamplingDesign(
        frame_size, replicate_count, group_count, uses_regression, degrees, critical_value
    )


def compute_error_estimates(
    table: SliceTable,
    directions: Directions | DeviceDirections,
    p: float,
    *,
    use_float32: bool,
    is_linear: bool,
) -> np.ndarray:
    """Return (M, K, 3): each distance's standard error, and the bounds of its 95% interval."""
    row_count, column_count, count = table.distances.shape
    design = _build_design(count, directions.frame_size, directions.replicate_count, is_linear)
    # If the frames integrate the cost exactly, only the rounding error remains.
    rounding_error = 2.0**-23 if use_float32 else 2.0**-48
    output = np.zeros((row_count, column_count, 3))
    arrays = tuple(map(np.ascontiguousarray, vars(table).values()))
    tail_factor = _HEAVY_TAIL_FACTOR
    if is_linear and p <= 2:
        tail_factor = 0.0
    elif is_linear and directions.frame_size in (2, 3):
        tail_factor = _LOW_DIMENSION_TAIL_FACTOR
    scratch = np.empty((5, count))
    _fill_error_estimates(arrays, design, p, rounding_error, tail_factor, scratch, output)
    return output


@routine
def _subtract_mean(values: Any) -> float:
    """Center `values` in place, and return their mean."""
    mean = 0.0
    for value in values:
        mean += value / len(values)
    for index in range(len(values)):
        values[index] -= mean
    return mean


@routine
def _compute_moments(terms: Any) -> tuple[float, float]:
    """Return the sum of squares of the centered `terms`, and the skewness of their sum."""
    squares = cubes = 0.0
    for term in terms:
        squares += term * term
        cubes += term * term * term
    return squares, cubes / (squares * math.sqrt(squares) + 1e-300)


@routine
def _project_out(values: Any, regressor: Any) -> None:
    """Subtract the component along `regressor`, unless that is constant or has overflowed."""
    inner_product = squared_norm = 0.0
    for index in range(len(values)):
        inner_product += values[index] * regressor[index]
        squared_norm += regressor[index] * regressor[index]
    if 1e-16 < squared_norm < math.inf:
        for index in range(len(values)):
            values[index] -= inner_product / squared_norm * regressor[index]


@routine
def _regress_out(costs: Any, regressors: Any) -> None:
    """Replace `costs` with their regression residuals, by Gram-Schmidt orthogonalization."""
    for index in range(len(regressors)):
        regressor = regressors[index]
        mean = _subtract_mean(regressor)
        for entry in range(len(regressor)):
            regressor[entry] /= mean
        for previous in range(index):
            _project_out(regressor, regressors[previous])
        _project_out(costs, regressor)


@routine
def _estimate_variance(
    costs: Any, sums: Any, regressors: Any, design: _SamplingDesign
) -> tuple[float, float]:
    """Return the variance and the skewness of the sum of the centered `costs`."""
    count, frame_size, group_count = len(costs), design.frame_size, design.group_count
    degrees = design.degrees_of_freedom
    squares, skewness = _compute_moments(costs)
    # The last frame may be incomplete. If complete frames were exact, this fraction of the
    # slices' variance would remain.
    remainder = count % frame_size
    incomplete_fraction = remainder * (frame_size - remainder) / (max(frame_size - 1, 1) * count)
    if group_count:
        sums[:group_count] = 0
        for index in range(count - remainder):
            group = index % group_count if design.replicate_count else index // frame_size
            sums[group] += costs[index]
        _subtract_mean(sums[:group_count])
        group_squares, skewness = _compute_moments(sums[:group_count])
        if group_squares < _MIN_RESIDUAL_FRACTION * squares:
            skewness = 0.0
        inflation = (
            remainder * (remainder - 1) / (group_count * frame_size * max(frame_size - 1, 1))
        )
        group_variance = group_squares * group_count / degrees * (1 + inflation)
        return group_variance + squares * incomplete_fraction, skewness
    if frame_size == 1:
        return squares * count / degrees, skewness
    if design.uses_regression:
        _regress_out(costs, regressors)
    residual_squares, residual_skewness = _compute_moments(costs)
    if residual_squares < _MIN_RESIDUAL_FRACTION * squares:
        residual_skewness = 0.0
    explained = max(squares - residual_squares, 0) * incomplete_fraction
    variance = residual_squares * count / degrees * (1 + 3 / (frame_size + 1)) + explained
    if explained > 0:
        frame_skewness = skewness * math.sqrt(count / remainder) * (explained / variance) ** 1.5
        residual_skewness = max(residual_skewness, frame_skewness)
    return variance, residual_skewness


@kernel
def _fill_error_estimates(
    table: Any,
    design: _SamplingDesign,
    p: float,
    rounding_error: float,
    tail_factor: float,
    scratch: Any,
    output: Any,
) -> None:
    slices, x_means, y_means, x_variances, y_variances = table
    row_count, column_count, count = slices.shape
    costs, sums, regressors = scratch[0], scratch[1], scratch[2:]
    for i in range(row_count):
        for j in range(column_count):
            scale = 0.0
            for value in slices[i, j]:
                scale = max(scale, value)
            if scale == 0:
                continue
            for k in range(count):
                ratio = slices[i, j, k] / scale
                costs[k] = ratio * ratio if p == 2 else ratio if p == 1 else ratio**p
            partner = j if len(y_means) == column_count else i  # the latter in a paired table
            for k in range(count if design.uses_regression else 0):
                regressors[0, k] = (x_means[i, k] - y_means[partner, k]) ** 2
                regressors[1, k], regressors[2, k] = x_variances[i, k], y_variances[partner, k]
            mean = _subtract_mean(costs)
            variance, skewness = _estimate_variance(costs, sums, regressors, design)
            # The error and both margins are relative to the cost.
            error = math.hypot(math.sqrt(variance) / (count * mean), rounding_error * p)
            margin, distance = design.critical_value * error, scale * mean ** (1 / p)
            upper_margin = margin * (1 + _SKEWNESS_FACTOR * max(skewness, 0))
            output[i, j, 0] = distance * error / p
            lower_ratio = max(1 - margin, math.exp(-_LOWER_BOUND_DECAY * margin))
            heavy_tail_ratio = 1 + tail_factor * min(margin, _MAX_MARGIN) ** 2
            output[i, j, 1] = distance * lower_ratio ** (1 / p)
            output[i, j, 2] = distance * max((1 + upper_margin) ** (1 / p), heavy_tail_ratio)
