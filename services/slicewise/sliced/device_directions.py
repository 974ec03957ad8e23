"""Samples a seed's directions on a GPU. They equal those of the CPU, up to rounding."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from slicewise.backends import get_backend
from slicewise.backends.devices import DeviceCache, copy_to_device
from slicewise.compat import is_fake_tensor, suspend_fake_mode
from slicewise.core.rng import RngPurpose, create_direction_rng, create_substream_rng
from slicewise.spaces.base import Shape, Space
from slicewise.spaces.directions import Sampling, bypass_direction_cache
from slicewise.spaces.sphere import Sphere, build_great_circles

_DEVICE_DIRECTION_CACHE = DeviceCache(
    128 << 20, lambda directions: directions.vectors.nbytes + 4096
)


class DeviceDirections(NamedTuple):
    """`Directions` on the device of the points. The tensor is shared, and must not be modified."""

    vectors: Tensor
    frame_size: int
    replicate_count: int
    #: For importance sampling, each direction's weight to the power 1 / p.
    weight_roots: Tensor | None = None


def get_device_directions(
    space: Space, shape: Shape, count: int, seed: int, sampling: Sampling, like: Tensor
) -> DeviceDirections:
    """Return `space.sample_directions(…)` on the device of `like`, without a synchronization."""

    def sample() -> DeviceDirections:
        batch = sample_direction_batch(space, shape, count, [seed], sampling, like)
        return batch._replace(vectors=batch.vectors[0])

    # A user-defined space may be a mutable dataclass, which is not hashable.
    space_key = space if isinstance(space, Hashable) else (type(space), repr(space))
    return _DEVICE_DIRECTION_CACHE.get((space_key, shape, count, seed, sampling), like, sample)


def sample_direction_batch(
    space: Space, shape: Shape, count: int, seeds: Sequence[int], sampling: Sampling, like: Tensor
) -> DeviceDirections:
    """Return the directions of each seed, stacked along a new first axis. They are not cached."""
    if is_fake_tensor(like):
        with suspend_fake_mode():
            first = space.sample_directions(shape, 1, 0, sampling)
        vectors = like.new_empty((len(seeds), count, first.vectors.shape[1]), dtype=torch.float64)
        return DeviceDirections(vectors, first.frame_size, first.replicate_count)
    is_sphere = type(space) is Sphere
    if sampling != "qmc" and (is_sphere or space.has_uniform_directions):
        dimension = space.get_dimension(shape) + is_sphere
        vectors = _sample_unit_vector_batch(dimension, count, seeds, sampling, like)
        if is_sphere:
            rngs = [create_substream_rng(seed, RngPurpose.FRAMES) for seed in seeds]
            normals = get_backend(like).sample_normals(rngs, count * dimension, like)
            vectors = build_great_circles(vectors, normals.view_as(vectors))
        return DeviceDirections(vectors, dimension if sampling == "orthogonal" else 1, 0)
    with bypass_direction_cache():
        samples = [space.sample_directions(shape, count, seed, sampling) for seed in seeds]
    vectors = copy_to_device(np.stack([sample.vectors for sample in samples]), like)
    return DeviceDirections(vectors, samples[0].frame_size, samples[0].replicate_count)


def _sample_unit_vector_batch(
    dimension: int, count: int, seeds: Sequence[int], sampling: Sampling, like: Tensor
) -> Tensor:
    """Return the result of `sample_unit_vectors` for each seed."""
    backend, rngs = get_backend(like), [create_direction_rng(seed) for seed in seeds]
    normals = backend.sample_normals(rngs, count * dimension, like)
    normals = normals.view(len(seeds), count, dimension)
    if sampling == "orthogonal":
        return backend.orthonormalize_rows(normals)
    return normals.div_(torch.linalg.vector_norm(normals, dim=2, keepdim=True))
