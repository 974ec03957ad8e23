"""The test statistic of binned slices, and its distribution when there is no drift.

A slice's statistic is a weighted sum of squared differences between the batch's CDF and the
reference's. Slices form groups, each of which reports the maximum or the mean of its slices. The
group with the smallest p-value decides, and that choice is calibrated too.

Bootstrap samples of the reference simulate batches without drift. After scaling by the sampling
variance, the statistic depends on the batch size only through its skewness. A fixed list of sizes
therefore serves every batch, and is simulated once, when the reference is fitted.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from slicewise.backends.host import kernel, run_tasks
from slicewise.core.progress import Progress
from slicewise.drift.encoding import BIN_COUNT, compute_frequencies

SIMULATION_COUNT = 2000
SIMULATED_SIZES = (
    1,
    2,
    3,
    5,
    7,
    10,
    14,
    17,
    20,
    25,
    32,
    45,
    64,
    90,
    128,
    181,
    256,
    400,
    640,
    1200,
    2400,
)
ORDERED, UNORDERED, UPPER_TAIL = range(3)  # how a slice's bins are compared

_SLICE_BLOCK = 64
_PSEUDOCOUNT = 0.5  # in the variance of a bin, so that a single row in an empty one is no drift
_MIN_BIN_ROWS = 4.5
_TAIL_COUNT = 50  # simulations from which the tail beyond them is extrapolated
_NOISE = 0.08  # in standard deviations of one slice


class SliceGroup(NamedTuple):
    slices: slice
    takes_maximum: bool  # otherwise the mean
    weight: float  # its share of the false alarms


@kernel
def _count_and_compare(
    codes: np.ndarray,
    samples: np.ndarray,
    sizes: np.ndarray,
    carries: np.ndarray,
    ceilings: np.ndarray,
    expected: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    totals: np.ndarray,
    statistics: np.ndarray,
) -> None:
    """`counts` and `totals` are scratch memory, and `statistics` starts at 0."""
    bin_count, slice_count = expected.shape
    for sample in range(len(samples)):
        counts.fill(0)
        start = 0
        for level in range(len(sizes)):
            for position in range(start, sizes[level]):
                row = codes[samples[sample, position]]
                for index in range(slice_count):
                    counts[row[index], index] += 1
            start, output, row_mass = sizes[level], statistics[sample, level], 1 / sizes[level]
            totals.fill(0)
            for code in range(bin_count):
                for index in range(slice_count):
                    totals[index] = total = totals[index] * carries[index] + counts[code, index]
                    difference = min(total * row_mass - expected[code, index], ceilings[index])
                    output[index] += weights[level, code, index] * difference * difference


def _compute_statistics(
    codes: np.ndarray,
    samples: np.ndarray,
    sizes: np.ndarray,
    modes: np.ndarray,
    expected: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Return an array whose entry (i, j) has each slice's statistic for `samples[i, :sizes[j]]`."""
    statistics = np.zeros((len(samples), len(sizes), len(modes)), np.float32)
    carries, ceilings = 1.0 * (modes != UNORDERED), 1.0 * (modes != UPPER_TAIL)
    scratch = np.empty(expected.shape), np.empty(len(modes))
    _count_and_compare(
        codes, samples, sizes, carries, ceilings, expected, weights, *scratch, statistics
    )
    return statistics


def get_effective_size(size: int, other_size: int) -> float:
    """Return the size of a sample that differs from its source as much as these two differ."""
    return 1 / (1 / size + 1 / other_size)


def _accumulate_frequencies(frequencies: np.ndarray, modes: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.where(modes == UNORDERED, frequencies, frequencies.cumsum(0)))


def _compute_weights(pooled: np.ndarray, modes: np.ndarray, size: float) -> np.ndarray:
    """Return the inverse variance of each entry of the `pooled` CDFs, averaged if ordered."""
    variances = pooled * (1 - pooled) + _PSEUDOCOUNT / min(size, SIMULATED_SIZES[-1])
    edge_counts = np.where(modes == UNORDERED, 1, BIN_COUNT - 1)
    weights: np.ndarray = size / (edge_counts * variances)
    return weights


def _fit_gamma(statistics: np.ndarray, modes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the shape over the first axis.

    A slice that is constant in the reference has the statistic 0 in every simulation, but not in
    every batch without drift. It gets the moments of a slice with one rare value: a χ² variable,
    which counts twice among unordered bins, and at half of the edges among ordered ones.
    """
    multiples = np.where(modes == UNORDERED, 2, 0.5)
    means = np.maximum(statistics.mean(0), multiples)
    return means, np.maximum(means**2 / np.maximum(statistics.var(0), 2 * multiples**2), 0.5)


def _normalize_statistics(
    statistics: np.ndarray, means: np.ndarray, shapes: np.ndarray
) -> np.ndarray:
    """Map gamma variables to about standard normal ones (Wilson and Hilferty, 1931)."""
    normalized: np.ndarray = np.cbrt(statistics / means) - 1 + 1 / (9 * shapes)
    normalized *= 3 * np.sqrt(shapes)
    return normalized


def _compute_log_p_values(
    simulated: np.ndarray, observed: np.ndarray, *, is_simulated: bool = False
) -> np.ndarray:
    """Compare with the sorted `simulated` values, whose upper tail is taken as exponential."""
    count, observed = len(simulated), np.asarray(observed, np.float64)
    is_new = not is_simulated  # a simulated value already counts itself
    ranks = np.searchsorted(simulated, observed - 1e-5 * (1 + np.abs(observed)))  # ties count
    log_p_values: np.ndarray = np.log((count + is_new - ranks) / (count + is_new))
    tail = simulated[-_TAIL_COUNT - 1 :].astype(np.float64)
    decay_length = max(tail[1:].mean() - tail[0], 0.25)
    log_p_values -= np.maximum(observed - tail[-1], 0) / decay_length
    return log_p_values


@dataclass(frozen=True)
class Calibration:
    """The reference's bin frequencies, and the statistics of its simulated batches."""

    row_count: int
    frequencies: np.ndarray  # (bins, slices)
    modes: np.ndarray  # (slices,)
    sizes: np.ndarray  # (levels,)
    means: np.ndarray  # (levels, slices), of the gamma distribution fitted to each statistic
    shapes: np.ndarray
    group_statistics: np.ndarray  # (levels, groups, simulations), sorted
    scores: np.ndarray  # (levels, simulations), sorted: -log of the smallest weighted p-value

    @staticmethod
    def fit(
        codes: np.ndarray,
        modes: np.ndarray,
        groups: Sequence[SliceGroup],
        rng: np.random.Generator,
        progress: Progress | None,
    ) -> "Calibration":
        """`codes` has the (rows, slices) bins of rows that did not choose the slices."""
        row_count, frequencies = len(codes), compute_frequencies(codes)
        sizes = np.array([size for size in SIMULATED_SIZES if size <= row_count])
        samples = rng.integers(row_count, size=(SIMULATION_COUNT, sizes[-1]))
        means, shapes = np.empty((2, len(sizes), len(modes)), np.float32)
        statistics = np.zeros((len(sizes), len(groups), SIMULATION_COUNT), np.float32)
        takes_maximum = [group.takes_maximum for group in groups]
        statistics[:, takes_maximum] = -np.inf
        for start in range(0, len(modes), _SLICE_BLOCK):
            block = slice(start, start + _SLICE_BLOCK)
            values = _simulate_block(
                codes[:, block], frequencies[:, block], modes[block], samples, sizes
            )
            means[:, block], shapes[:, block] = _fit_gamma(values, modes[block])
            _reduce_groups(
                values,
                means[:, block],
                shapes[:, block],
                groups,
                start,
                statistics.transpose(2, 0, 1),
            )
            if progress:
                progress(min(1, block.stop / len(modes)))
        # Counts in rare bins give a maximum a few frequent values, which differ slightly between
        # sizes. Without noise, all of a value's probability would fall on one side of a batch's.
        statistics[:, takes_maximum] += rng.normal(0, _NOISE, statistics[:, takes_maximum].shape)
        sorted_statistics = np.sort(statistics)
        scores = np.sort(
            [
                _compute_scores(*level, groups, is_simulated=True)
                for level in zip(sorted_statistics, statistics, strict=True)
            ]
        )
        return Calibration(
            row_count, frequencies, modes, sizes, means, shapes, sorted_statistics, scores
        )

    def compute_log_p_values(
        self, codes: np.ndarray, groups: Sequence[SliceGroup]
    ) -> tuple[float, np.ndarray]:
        """Return the batch's log p-value, and that of each slice of the first group.

        A slice's p-value is the batch's if nothing else had drifted. It is therefore adjusted for
        all slices and groups, and never below the batch's.
        """
        batch_size, modes = len(codes), self.modes
        batch_fraction = batch_size / (batch_size + self.row_count)
        size = get_effective_size(batch_size, self.row_count)
        level = np.abs(np.log(self.sizes / size)).argmin()
        expected = _accumulate_frequencies(self.frequencies, modes)
        observed = _accumulate_frequencies(compute_frequencies(codes), modes)
        # The reference's own sampling error adds skewness that the simulation lacks. A third of the
        # batch's share in the variance cancels it. A nearly empty bin needs the whole share.
        is_rare = np.minimum(expected, 1 - expected) * self.row_count < _MIN_BIN_ROWS
        pooled = expected + np.where(is_rare, 1, 1 / 3) * batch_fraction * (observed - expected)
        weights = _compute_weights(pooled, modes, size)
        all_rows, sizes = np.arange(batch_size)[None], np.array([batch_size])
        values = _compute_statistics(codes, all_rows, sizes, modes, expected, weights[None])
        means, shapes, simulated = (
            self.means[level],
            self.shapes[level],
            self.group_statistics[level],
        )
        statistics = np.array(
            [-np.inf if group.takes_maximum else 0 for group in groups], np.float32
        )
        _reduce_groups(values[0, 0], means, shapes, groups, 0, statistics)
        slice_statistics = _normalize_statistics(values[0, 0], means, shapes)[groups[0].slices]
        scores = np.append(
            _compute_scores(simulated, statistics, groups),
            _compute_scores(simulated[:1], slice_statistics[None], groups[:1]),
        )
        log_p_values = _compute_log_p_values(self.scores[level], scores)
        return float(log_p_values[0]), log_p_values[1:]


def _simulate_block(
    codes: np.ndarray,
    frequencies: np.ndarray,
    modes: np.ndarray,
    samples: np.ndarray,
    sizes: np.ndarray,
) -> np.ndarray:
    """Return the (simulations, levels, slices) statistics between each sample and all rows."""
    codes, expected = np.ascontiguousarray(codes), _accumulate_frequencies(frequencies, modes)
    weights = np.array([_compute_weights(expected, modes, size) for size in sizes])
    values = np.empty((len(samples), len(sizes), len(modes)), np.float32)
    thread_count = torch.get_num_threads()
    step = -(-len(samples) // thread_count)

    def simulate_range(start: int, _: int) -> None:
        indices = slice(start, start + step)
        values[indices] = _compute_statistics(
            codes, samples[indices], sizes, modes, expected, weights
        )

    run_tasks(simulate_range, range(0, len(samples), step), thread_count)
    return values


def _reduce_groups(
    values: np.ndarray,
    means: np.ndarray,
    shapes: np.ndarray,
    groups: Sequence[SliceGroup],
    start: int,
    statistics: np.ndarray,
) -> None:
    """Add the (..., slices) `values`, from slice `start` on, to the (..., groups) `statistics`."""
    normalized = _normalize_statistics(values, means, shapes)
    for index, (slices, takes_maximum, _) in enumerate(groups):
        members = slice(max(slices.start - start, 0), max(slices.stop - start, 0))
        if takes_maximum:
            maximum = normalized[..., members].max(-1, initial=-np.inf)
            statistics[..., index] = np.maximum(statistics[..., index], maximum)
        else:
            statistics[..., index] += (values[..., members] / means[..., members]).sum(-1) / (
                slices.stop - slices.start
            )


def _compute_scores(
    simulated: np.ndarray,
    statistics: np.ndarray,
    groups: Sequence[SliceGroup],
    *,
    is_simulated: bool = False,
) -> np.ndarray:
    """Return -log of the smallest weighted p-value among the groups, which are the first axis."""
    scores = [
        np.log(group.weight)
        - _compute_log_p_values(group_simulated, observed, is_simulated=is_simulated)
        for group, group_simulated, observed in zip(groups, simulated, statistics, strict=True)
    ]
    return np.max(scores, 0)
