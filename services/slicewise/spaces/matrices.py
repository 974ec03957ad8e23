"""Functions of symmetric and positive definite matrices, differentiable at repeated eigenvalues."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slicewise.backends import get_backend
from slicewise.backends.devices import DeviceCache, copy_to_device, is_on_host
from slicewise.backends.first_order import first_order_only

_LAYOUT_CACHE = DeviceCache(256)


def symmetrize(matrices: Tensor) -> Tensor:
    return (matrices + matrices.mT) * 0.5


def get_diagonal(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=-2, dim2=-1)


@lru_cache(64)
def _build_triangle_layout(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the indices that pack a flat matrix, those that unpack it, and a diagonal mask."""
    rows, columns = np.tril_indices(size)
    unpack_indices = np.zeros((size, size), np.int64)
    unpack_indices[rows, columns] = unpack_indices[columns, rows] = np.arange(len(rows))
    return rows * size + columns, unpack_indices, rows == columns


def _get_layout_tensors(size: int, off_diagonal_scale: float, like: Tensor) -> tuple[Tensor, ...]:
    """Return both index arrays and the scale of each packed entry, on the device of `like`."""

    def create_tensors() -> tuple[Tensor, ...]:
        pack_indices, unpack_indices, is_diagonal = _build_triangle_layout(size)
        scales = torch.from_numpy(np.where(is_diagonal, 1, off_diagonal_scale)).to(like.dtype)
        return (
            copy_to_device(pack_indices, like),
            copy_to_device(unpack_indices, like),
            copy_to_device(scales, like),
        )

    key = size, off_diagonal_scale, like.dtype
    return _LAYOUT_CACHE.get(key, like, create_tensors)


def pack_triangle(matrices: Tensor, off_diagonal_scale: float = math.sqrt(2)) -> Tensor:
    """Return lower triangles as vectors. The default scale preserves the Frobenius norm."""
    indices, _, scales = _get_layout_tensors(matrices.shape[-1], off_diagonal_scale, matrices)
    return matrices.flatten(-2).index_select(-1, indices) * scales


def unpack_triangle(vectors: Tensor, off_diagonal_scale: float = math.sqrt(2)) -> Tensor:
    """Return the symmetric matrices that `pack_triangle` maps to `vectors`."""
    size = math.isqrt(2 * vectors.shape[-1])
    _, indices, scales = _get_layout_tensors(size, off_diagonal_scale, vectors)
    return (vectors / scales)[..., indices]


def create_identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def compute_cholesky(matrices: Tensor) -> Tensor:
    """A matrix that is not positive definite raises LinAlgError on the CPU, and is NaN on a GPU."""
    factors, failures = torch.linalg.cholesky_ex(matrices, check_errors=is_on_host(matrices))
    if not is_on_host(matrices):
        factors = factors + torch.where(failures == 0, 0, math.nan)[..., None, None]
    return torch.as_tensor(factors)


def compute_scaled_cholesky(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Return Cholesky factors with entries of order 1, and the (n, 1) scales of the matrices."""
    scales = get_diagonal(matrices).detach().amax(-1, keepdim=True)
    return compute_cholesky(matrices / scales[..., None]), scales


def decompose_positive_definite(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Return eigenvalues and eigenvectors. Small eigenvalues keep their relative accuracy."""
    factors, scales = compute_scaled_cholesky(matrices.detach())
    values, vectors = get_backend(factors).compute_eigendecomposition(factors)
    return values * scales, vectors


def _decompose_with_shift(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Decompose indefinite matrices. The error of an eigenvalue is relative to 1 + their norm."""
    shifts = 1 + 2 * matrices.detach().flatten(1).norm(dim=1, keepdim=True)
    shifted = matrices + shifts[..., None] * create_identity(matrices)
    values, vectors = decompose_positive_definite(shifted)
    return values - shifts, vectors


def decompose_symmetric(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Apply `torch.linalg.eigh` to matrices of order 1, avoiding its synchronization on a GPU."""
    if matrices.requires_grad or not get_backend(matrices).has_asynchronous_eigensolver(matrices):
        values, vectors = torch.linalg.eigh(matrices)
        return values, vectors
    values, vectors = _decompose_with_shift(matrices)
    values, order = values.sort()
    return values, vectors.gather(2, order[:, None].expand_as(vectors))


def compute_log_divided_differences(values: Tensor) -> Tensor:
    """Return (log a - log b) / (a - b) for each pair of eigenvalues.

    In the eigenbasis, the derivative of the matrix logarithm multiplies entrywise by these.
    """
    return _divide_log_difference(values[..., None], values[..., None, :])


def _divide_log_difference(a: Tensor, b: Tensor) -> Tensor:
    smaller = torch.minimum(a, b)
    relative_gap = ((a - b).abs() / smaller).clamp(1e-300, 1e300)
    return relative_gap.log1p() / relative_gap / smaller


def scale_in_eigenbasis(vectors: Tensor, factors: Tensor, matrices: Tensor) -> Tensor:
    """Multiply `matrices` entrywise by `factors`, in the orthonormal bases `vectors`."""
    return vectors @ (factors * (vectors.mT @ matrices @ vectors)) @ vectors.mT


class _Logarithm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrices: Tensor) -> Tensor:
        ctx.eigendecomposition = values, vectors = decompose_positive_definite(matrices)
        ctx.save_for_backward(matrices)
        return (vectors * values.log()[..., None, :]) @ vectors.mT

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Any:
        (matrices,) = ctx.saved_tensors
        return _LogarithmDerivative.apply(matrices, symmetrize(grad_output), ctx.eigendecomposition)


class _LogarithmDerivative(torch.autograd.Function):
    """The derivative of the logarithm at `matrices`, in the symmetric direction `tangents`."""

    @staticmethod
    def forward(ctx: Any, matrices: Tensor, tangents: Tensor, eigendecomposition: Any) -> Tensor:
        ctx.eigendecomposition = values, vectors = eigendecomposition
        ctx.save_for_backward(matrices, tangents)
        return scale_in_eigenbasis(vectors, compute_log_divided_differences(values), tangents)

    @staticmethod
    @first_order_only
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, None]:
        (values, vectors), (_, tangents) = ctx.eigendecomposition, ctx.saved_tensors
        grad_output = symmetrize(grad_output)
        a, b = (vectors.mT @ matrices @ vectors for matrices in (tangents, grad_output))
        total = torch.zeros_like(a)
        for k in range(values.shape[-1]):  # one term at a time, to stay within d² memory
            differences = _compute_second_differences(values, values[..., k, None, None])
            total += differences * a[..., k, None] * b[..., None, k, :]
        grad_tangents = scale_in_eigenbasis(
            vectors, compute_log_divided_differences(values), grad_output
        )
        return vectors @ (total + total.mT) @ vectors.mT, grad_tangents, None


def _compute_second_differences(values: Tensor, third: Tensor) -> Tensor:
    """Return the logarithm's second divided difference at each pair of `values` and `third`."""
    triples = torch.broadcast_tensors(values[..., None], values[..., None, :], third)
    low, middle, high = torch.stack(triples).sort(0).values
    slopes = _divide_log_difference(middle, high) - _divide_log_difference(low, middle)
    # Where the difference of the slopes cancels, it is half the second derivative at the mean.
    is_close = high - low < 1e-5 * low
    return torch.where(is_close, -4.5 / (low + middle + high) ** 2, slopes / (high - low))


def compute_logarithm(matrices: Tensor) -> Tensor:
    return torch.as_tensor(_Logarithm.apply(matrices))


class _Exponential(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrices: Tensor) -> Tensor:
        ctx.eigendecomposition = values, vectors = _decompose_with_shift(matrices)
        ctx.save_for_backward(matrices)
        return (vectors * values.exp()[..., None, :]) @ vectors.mT

    @staticmethod
    @first_order_only
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        values, vectors = ctx.eigendecomposition
        factors = 1 / compute_log_divided_differences(values.exp())
        return scale_in_eigenbasis(vectors, factors, grad_output)


def compute_exponential(matrices: Tensor) -> Tensor:
    """Exponentiate symmetric matrices, avoiding the synchronization of `matrix_exp` on a GPU."""
    if get_backend(matrices).has_asynchronous_eigensolver(matrices):
        return torch.as_tensor(_Exponential.apply(matrices))
    return torch.as_tensor(torch.linalg.matrix_exp(matrices))
