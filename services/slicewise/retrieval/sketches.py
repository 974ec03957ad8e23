"""Sketches: a few bytes for each measure and slice, which give lower bounds on sliced distances.

Averaging over blocks of equal mass never increases the distance between two quantile functions. At
p = 2, neither does truncating their coefficients in an orthonormal basis. 32 Legendre polynomials
retain 98% of the distance between documents, where 32 blocks retain 96%. All but two coefficients
are quantized to a byte, and the norm of the quantization error is subtracted from the bound. None
of this holds on a circle.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from slicewise.backends import get_backend
from slicewise.backends.devices import copy_to_device
from slicewise.backends.host import fill_quantized_distances, get_padded_length, run_tasks
from slicewise.backends.interface import Problem, compute_power_mean
from slicewise.retrieval.ragged import compute_starts

COEFFICIENT_COUNT = 32
_HEAD_COUNT = 2  # the mean and the slope, which are far larger than the other coefficients
_RELATIVE_ROUNDOFF = 1e-4  # a generous bound for float32, in a sum or in the bounded distance
_UNDERFLOW_MARGIN = 1e-20  # the square of a smaller float32 is subnormal
_MIN_POWER = 1e-290  # a smaller sum of float64 powers may hold rounded-up subnormals
_BYTES_PER_TASK = 2 << 20


@dataclass(frozen=True, eq=False)
class Sketches:
    """The coefficients of M measures on L slices. A value that overflows gives a bound of 0."""

    heads: np.ndarray  # (M, _HEAD_COUNT, L), float32
    codes: np.ndarray  # (M, COEFFICIENT_COUNT - _HEAD_COUNT, L), int8
    scales: np.ndarray  # (M, COEFFICIENT_COUNT - _HEAD_COUNT), float32
    error_bounds: np.ndarray  # (M,), on the effect of quantization and rounding

    def get_tensors(self) -> list[Tensor]:
        """Copy the arrays, which may be read-only, for `compute_batched_distances`."""
        return [torch.tensor(array) for array in (self.heads, self.codes, self.scales)]

    def select_rows(self, indices: np.ndarray) -> "Sketches":
        return Sketches(*(array[indices] for array in vars(self).values()))


def concatenate_sketches(batches: Sequence[Sketches]) -> Sketches:
    fields = zip(*(vars(batch).values() for batch in batches), strict=True)
    return Sketches(*map(np.concatenate, fields))


@cache
def _build_basis(p: float) -> np.ndarray:
    """Return discrete Legendre polynomials as rows with mean square 1. For p ≠ 2, a full basis."""
    nodes = np.linspace(-1, 1, 4 * COEFFICIENT_COUNT if p == 2 else COEFFICIENT_COUNT)
    rows = np.ones((COEFFICIENT_COUNT, len(nodes)))
    for degree in range(1, COEFFICIENT_COUNT):
        row = nodes * rows[degree - 1]
        for _ in range(2):
            row -= rows[:degree] @ row / len(row) @ rows[:degree]
        rows[degree] = row / np.sqrt(np.mean(row**2))
    return rows


def _compute_norms(coefficients: np.ndarray, p: float, slice_count: int) -> np.ndarray:
    """Return the L^p norm of each measure's functions, over the first `slice_count` slices."""
    unpadded = coefficients[..., :slice_count]
    if p == 2:
        return np.asarray(np.sqrt(np.einsum("mkl,mkl->m", unpadded, unpadded) / slice_count))
    values = torch.from_numpy(_build_basis(p).T) @ torch.from_numpy(unpadded)
    return compute_power_mean(values.abs().flatten(1).numpy(), p)


def _compute_coefficients(problem: Problem) -> np.ndarray:
    """Return (M, COEFFICIENT_COUNT, L) for the problem's x.

    L is padded with zero slices for the distance kernel. Stored sketches include that padding.
    """
    basis = _build_basis(problem.p)
    means = get_backend(problem.x.points).compute_block_means(problem, basis.shape[1])
    coefficients = copy_to_device(basis / basis.shape[1], means) @ means.mT
    padding = get_padded_length(coefficients.shape[2]) - coefficients.shape[2]
    return torch.nn.functional.pad(coefficients, (0, padding)).numpy(force=True)


def _compute_error_bounds(exact: np.ndarray, rounded: np.ndarray, problem: Problem) -> np.ndarray:
    p, slice_count = problem.p, len(problem.directions)
    spread = _compute_norms(exact * (np.arange(COEFFICIENT_COUNT) > 0)[:, None], p, slice_count)
    roundoff = _RELATIVE_ROUNDOFF * spread + 1e-12 * np.abs(exact[:, 0]).max(1) + _UNDERFLOW_MARGIN
    return np.asarray(_compute_norms(exact - rounded, p, slice_count) + roundoff)


def _dequantize_coefficients(
    heads: np.ndarray, codes: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    return np.concatenate([heads, codes * scales[..., None]], 1)


@np.errstate(all="ignore")
def compute_sketches(problem: Problem) -> Sketches:
    """Sketch the measures of the problem's x."""
    exact = _compute_coefficients(problem)
    heads = exact[:, :_HEAD_COUNT].astype(np.float32)
    tails = exact[:, _HEAD_COUNT:].astype(np.float32)
    scales = np.abs(tails).max(2) / 127
    codes = np.rint(tails / scales[..., None]).astype(np.int8)
    rounded = _dequantize_coefficients(heads, codes, scales)
    return Sketches(heads, codes, scales, _compute_error_bounds(exact, rounded, problem))


def compute_host_distances(
    problem: Problem, query: np.ndarray, batches: Sequence[Sketches]
) -> Tensor:
    """Return the (1, M) distances from one query's float32 coefficients to each sketch."""
    p, slice_count = problem.p, len(problem.directions)
    starts = compute_starts([len(batch.heads) for batch in batches])
    distances = np.empty(starts[-1])
    rows_per_task = max(1, _BYTES_PER_TASK // (query.size * (1 if p == 2 else 8)))

    @np.errstate(all="ignore")
    def fill_distances(task: tuple[int, int], _: int) -> None:
        index, rows = task[0], slice(task[1], task[1] + rows_per_task)
        batch, out = batches[index], distances[starts[index] : starts[index + 1]][rows]
        arrays = batch.heads[rows], batch.codes[rows], batch.scales[rows]
        if p == 2:
            fill_quantized_distances(query[0], *arrays, out)
            np.sqrt(out / slice_count, out=out)
        else:
            differences = np.subtract(_dequantize_coefficients(*arrays), query, dtype=np.float64)
            out[:] = _compute_norms(differences, p, slice_count)

    tasks = [
        (index, first_row)
        for index, batch in enumerate(batches)
        for first_row in range(0, len(batch.heads), rows_per_task)
    ]
    run_tasks(fill_distances, tasks, torch.get_num_threads(), problem.progress)
    return torch.from_numpy(distances[None])


def compute_batched_distances(
    problem: Problem, queries: Tensor, heads: Tensor, codes: Tensor, scales: Tensor
) -> Tensor:
    """Return the (Q, M) distances for many queries, on any device. Underflow only lowers them."""
    p, slice_count, queries = problem.p, len(problem.directions), queries.double()
    stored = queries.new_empty(len(heads), *queries.shape[1:])
    stored[:, :_HEAD_COUNT] = heads
    torch.mul(codes, scales[..., None], out=stored[:, _HEAD_COUNT:])
    if p != 2:
        basis = copy_to_device(_build_basis(p).T, queries)
        x, y = ((basis @ operand[..., :slice_count]).flatten(1) for operand in (queries, stored))
        norms: Tensor = torch.cdist(x, y, p)
        return norms.masked_fill_(norms < _MIN_POWER ** (1 / p), 0).div_(x.shape[1] ** (1 / p))
    # The product cancels, so the means are centered, and its rounding error is subtracted.
    center = queries[:, 0].sort(0).values[len(queries) // 2]
    for operand in (queries, stored):
        operand[:, 0] -= center
    x, y = queries.flatten(1), stored.flatten(1)
    squares: Tensor = torch.linalg.vector_norm(x, dim=1).square()[:, None]
    squares = squares + torch.linalg.vector_norm(y, dim=1).square()
    beta = (1 - 4 * x.shape[1] * sys.float_info.epsilon) / slice_count
    return squares.addmm_(x, y.T, beta=beta, alpha=-2 / slice_count).clamp_(min=0).sqrt_()


@np.errstate(all="ignore")
def compute_lower_bounds(
    queries: Problem,
    batches: Sequence[Sketches],
    compute_distances: Callable[[Problem, np.ndarray, Sequence[Sketches]], Tensor],
) -> Tensor:
    """Return (Q, M) bounds from each measure of x to each sketch, in the unit of the features."""
    exact = _compute_coefficients(queries)
    rounded = exact.astype(np.float32)
    bounds = compute_distances(queries, rounded, batches).mul_(1 - _RELATIVE_ROUNDOFF)
    bounds -= copy_to_device(np.concatenate([batch.error_bounds for batch in batches]), bounds)
    bounds -= copy_to_device(_compute_error_bounds(exact, rounded, queries)[:, None], bounds)
    return bounds.nan_to_num_(0, 0, 0).clamp_(min=0)
