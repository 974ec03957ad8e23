"""Baseline implementations of the sliced Wasserstein distance: POT, and plain torch."""

import numpy as np
import ot
import torch
from torch import Tensor

#: Points, and their weights or None for uniform weights.
Measure = tuple[Tensor, Tensor | None]


def compute_pot_distance(
    x: Measure, y: Measure, directions: Tensor, p: float, *, use_numpy: bool
) -> Tensor:
    tensors = [x[0], y[0], x[1], y[1], directions.T]
    *arrays, projections = [
        tensor.numpy() if use_numpy and tensor is not None else tensor for tensor in tensors
    ]
    distance = ot.sliced_wasserstein_distance(*arrays, p=p, projections=projections)
    return torch.as_tensor(np.asarray(distance) if use_numpy else distance)


def _sort_projections(measure: Measure, directions: Tensor) -> tuple[Tensor, Tensor]:
    """Return the sorted coordinates and their cumulative weights, one row per direction."""
    points, weights = measure
    coordinates, order = (directions @ points.T).sort()
    weights = torch.full_like(points[:, 0], 1 / len(points)) if weights is None else weights
    return coordinates, weights[order].cumsum(-1)


def compute_torch_distance(x: Measure, y: Measure, directions: Tensor, p: float) -> Tensor:
    if x[1] is None and y[1] is None and len(x[0]) == len(y[0]):
        u, v = ((directions @ points.T).sort().values for points, _ in (x, y))
        return ((u - v).square() if p == 2 else (u - v).abs().pow(p)).mean() ** (1 / p)
    projections = [_sort_projections(measure, directions) for measure in (x, y)]
    merged_cdf = torch.cat([cdf for _, cdf in projections], -1).sort().values
    u, v = (
        coordinates.gather(-1, torch.searchsorted(cdf, merged_cdf).clamp(max=cdf.shape[1] - 1))
        for coordinates, cdf in projections
    )
    mass = merged_cdf.diff(prepend=torch.zeros_like(merged_cdf[:, :1]))
    return (mass * (u - v).abs().pow(p)).sum(-1).mean() ** (1 / p)


def compute_torch_distance_matrix(clouds: Tensor, directions: Tensor, p: float) -> Tensor:
    """Sort each point cloud only once, which requires equal sizes and uniform weights."""
    quantiles = (directions @ clouds.mT).sort().values.flatten(1)
    return torch.cdist(quantiles, quantiles, p) / quantiles.shape[1] ** (1 / p)
