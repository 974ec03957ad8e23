"""Uniform directions on the unit sphere, sampled with variance reduction.

They are sampled on the CPU in float64, so a seed gives the same directions on every device. A
larger count extends the sequence, and leaves the first directions unchanged.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from cachetools import LRUCache, cached
from scipy.special import ndtri

from slicewise.core.errors import InputError
from slicewise.core.rng import create_direction_rng

Sampling = Literal["orthogonal", "qmc", "random"]

REPLICATE_COUNT = 16
_MIN_LARGE_DIMENSION, _TAIL_ROWS = 64, 16


@dataclass(frozen=True)
class Directions:
    """One direction per row, and their dependence structure, which error estimates need."""

    vectors: np.ndarray
    frame_size: int = 1  # each run of this many directions is orthonormal
    #: If not 0, direction i belongs to the independent sequence i % replicate_count.
    replicate_count: int = 0


_DIRECTION_CACHE: LRUCache[Any, Directions] = LRUCache(
    128 << 20, lambda directions: directions.vectors.nbytes + 4096
)
_CACHE_LOCK = threading.Lock()
_is_cache_bypassed = ContextVar("is_direction_cache_bypassed", default=False)


def cache_directions[**P](sample: Callable[P, Directions]) -> Callable[P, Directions]:
    """Cache the recent results of `sample`. Their arrays are shared, and must not be modified."""
    cached_sample = cached(_DIRECTION_CACHE, lambda *args: (sample, *args), _CACHE_LOCK)(sample)

    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Directions:
        return (sample if _is_cache_bypassed.get() else cached_sample)(*args, **kwargs)

    return wrapper


@contextmanager
def bypass_direction_cache() -> Iterator[None]:
    """Keep directions that are used only once from evicting other entries of the cache."""
    token = _is_cache_bypassed.set(True)
    try:
        yield
    finally:
        _is_cache_bypassed.reset(token)


@cache_directions
def sample_unit_vectors(dimension: int, count: int, seed: int, sampling: Sampling) -> Directions:
    """Return `count` unit vectors, each of which is uniformly distributed."""
    rng = create_direction_rng(seed)
    if sampling == "qmc":
        vectors = _sample_low_discrepancy(dimension, count, rng)
        return Directions(vectors, replicate_count=REPLICATE_COUNT)
    normals = rng.standard_normal((count, dimension))
    if sampling == "orthogonal":
        boundary = count - count % dimension
        batches = [normals[:boundary].reshape(-1, dimension, dimension), normals[None, boundary:]]
        vectors = np.concatenate(
            [_orthonormalize_frames(frames) for frames in batches if frames.size]
        )
        return Directions(np.ascontiguousarray(vectors), frame_size=dimension)
    return Directions(normalize_rows(normals))


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def _orthonormalize_frames(frames: np.ndarray) -> np.ndarray:
    """Apply Gram-Schmidt to the rows of each frame, and return all rows.

    Forming QR's orthogonal factor takes as long as the factorization. Dividing by the triangular
    factor is faster, but accurate only for well-conditioned rows: all but a square frame's last.
    """
    rows, (_, row_count, dimension) = torch.from_numpy(frames), frames.shape
    if dimension < _MIN_LARGE_DIMENSION:
        return _orthonormalize_by_reflections(rows).reshape(-1, dimension)
    head, tail = rows.tensor_split([dimension - _TAIL_ROWS], 1)
    if row_count <= 0.75 * dimension:  # Cholesky squares the condition number
        factor = torch.linalg.cholesky(head @ head.mT)
    else:
        factor = torch.geqrf(head.mT)[0][:, : head.shape[1]].mT.tril()
        factor *= factor.diagonal(dim1=1, dim2=2).sign()[:, None]
    head = torch.linalg.solve_triangular(factor, head, upper=False)
    if not tail.numel():
        return np.asarray(head.flatten(0, 1).numpy())
    for _ in range(2):
        tail = torch.baddbmm(tail, tail @ head.mT, head, alpha=-1)
    orthonormal = np.concatenate([head.numpy(), _orthonormalize_by_reflections(tail)], 1)
    return orthonormal.reshape(-1, dimension)


def _orthonormalize_by_reflections(rows: torch.Tensor) -> np.ndarray:
    q, r = (factor.numpy() for factor in torch.linalg.qr(rows.mT))
    # With a positive diagonal in R, QR equals Gram-Schmidt, and so the frames are uniform.
    signs = np.copysign(1.0, r.diagonal(axis1=1, axis2=2))
    return np.asarray(q.transpose(0, 2, 1) * signs[..., None])


def shuffle_coordinates(directions: Directions, width: int, rng: np.random.Generator) -> Directions:
    """Shift each run of `width` coordinates cyclically, and flip their signs, all at random.

    That is one orthogonal map, so it preserves the distribution and the frames of the directions.
    """
    rows = directions.vectors.reshape(-1, width)
    shuffled = np.roll(rows, rng.integers(width), 1)
    shuffled *= np.where(rng.random(width) < 0.5, -1.0, 1.0)
    return replace(directions, vectors=shuffled.reshape(directions.vectors.shape))


def sample_shifted_sobol(
    dimension: int, count: int, replicate_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return interleaved replicates of Sobol points, each with a random digital shift."""
    engine: Any = torch.quasirandom.SobolEngine
    if dimension > engine.MAXDIM:
        message = f"'qmc' supports at most {engine.MAXDIM} dimensions, but the data has {dimension}"
        raise InputError("sampling", f"{message}; use 'orthogonal'")
    with torch.device("cpu"):
        points = engine(dimension).draw(-(-count // replicate_count), dtype=torch.float64).numpy()
    shifts = rng.integers(2**52, size=(replicate_count, dimension))
    digits = ((points * 2**52).astype(np.int64)[:, None] ^ shifts).reshape(-1, dimension)[:count]
    return np.asarray((digits + 0.5) / 2**52)


def _sample_low_discrepancy(dimension: int, count: int, rng: np.random.Generator) -> np.ndarray:
    if dimension not in (2, 3):
        return normalize_rows(ndtri(sample_shifted_sobol(dimension, count, REPLICATE_COUNT, rng)))
    # Opposite directions give the same slice, so cover a hemisphere and randomize the signs.
    cube = sample_shifted_sobol(dimension - 1, count, REPLICATE_COUNT, rng)
    if dimension == 2:
        vectors = np.stack([np.cos(np.pi * cube[:, 0]), np.sin(np.pi * cube[:, 0])], 1)
    else:
        height, angle = cube[:, 0], 2 * np.pi * cube[:, 1]
        radius = np.sqrt(1 - height**2)
        vectors = np.stack([radius * np.cos(angle), radius * np.sin(angle), height], 1)
    return np.asarray(vectors * np.where(rng.random((count, 1)) < 0.5, -1.0, 1.0))
