"""Removes points too distant to transport any mass, such as a fill value of 1e30.

Their costs would otherwise round away those of all other points. Only linear spaces have such a
range.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from slicewise.core.measures import Measures
from slicewise.core.unbalanced_options import Rho
from slicewise.spaces.base import compute_norm

_RADIUS_FACTOR = 1e4
_SAMPLE_SIZE = 1000
_BLOCK_ENTRIES = 1 << 20


class Outliers(NamedTuple):
    """The points farther than `radius` from `center`, as one mask for each input."""

    masks: list[Tensor]
    center: Tensor
    radius: float


@torch.no_grad()
def find_outliers(inputs: list[Measures], rho: Rho, p: float) -> Outliers | None:
    """Return the points that are far from the median point, or None if there are none."""
    clouds = [measures.points for measures in inputs]
    radius = _RADIUS_FACTOR * max(value for value in rho if value < torch.inf) ** (1 / p)
    extremes = torch.stack([bound for points in clouds for bound in points.aminmax()]).tolist()
    if max(extremes) - min(extremes) < radius / clouds[0].shape[1] ** 0.5:
        return None
    sample = torch.cat([points[:: 1 + len(points) // _SAMPLE_SIZE].double() for points in clouds])
    center = sample.median(0).values
    radius += _RADIUS_FACTOR * float(compute_norm(sample - center).median())
    masks = [compute_norm(points - center) > radius for points in clouds]
    return Outliers(masks, center, radius) if any(mask.any() for mask in masks) else None


def remove_outliers(
    x: Measures, y: Measures, rho: Rho, p: float
) -> tuple[Measures, Measures, Tensor | None]:
    """Move the outliers to the center with weight 0. Also return the penalty for their mass."""
    if (outliers := find_outliers([x, y], rho, p)) is None:
        return x, y, None
    masks, center, radius = outliers
    results, penalty = [x, y], center.new_zeros(())
    for index, (measure, other) in enumerate(((x, y), (y, x))):
        # An outlier of a fixed marginal must be matched, with whichever points are nearest.
        if rho[index] == torch.inf or (rho[1 - index] == torch.inf and masks[1 - index].any()):
            continue
        is_removed, other_points = masks[index].clone(), other.points.detach().double()
        block_size = max(1, _BLOCK_ENTRIES // other_points.numel())
        for rows in is_removed.nonzero()[:, 0].split(block_size):
            distances = compute_norm(measure.points.detach()[rows, None] - other_points)
            is_removed[rows] = distances.amin(1) > radius
        masses = measure.get_unnormalized_weights()
        if (remaining_mass := (masses * ~is_removed).sum(0, keepdim=True)) > 0:
            results[index] = replace(
                measure,
                points=torch.where(is_removed[:, None], center.to(measure.points), measure.points),
                weights=masses * ~is_removed / remaining_mass,
                total_masses=remaining_mass,
            )
            penalty = penalty + rho[index] * masses[is_removed].sum()
    return results[0], results[1], penalty
