"""Moves validated points along geodesics: to a fraction of the way, or to a weighted mean."""

import torch
from torch import Tensor

from slicewise.spaces import Space
from slicewise.spaces.base import compute_norm

_MAX_ITERATIONS = 200


def interpolate_geodesics(space: Space, starts: Tensor, ends: Tensor, t: float) -> Tensor:
    """Return the point at the fraction `t` of a shortest path from each start to its end."""
    if t > 0.5:  # the nearer end point gives the smaller rounding error
        starts, ends, t = ends, starts, 1 - t
    if t == 0:
        return starts.clone()
    bases, targets = starts.double(), ends.double()
    components = space.log_to_frame(bases, targets)[0]
    if space.is_circular and not space.is_linear:  # between antipodes, any direction is shortest
        features = space.compute_features(bases), space.compute_features(targets)
        turns = space.compute_feature_distance(*features)[:, None]
        first_axis = torch.arange(components.shape[1], device=components.device) == 0
        components = torch.where(
            turns > 0.5 - 1e-10, first_axis * turns * space.geodesic_period, components
        )
    return space.exp_from_frame(bases, t * components).to(starts.dtype)


def compute_barycentric_images(
    space: Space, x: Tensor, y: Tensor, rows: Tensor, columns: Tensor, masses: Tensor
) -> Tensor:
    """Return the Fréchet mean of each row's targets. A row without mass keeps its point of `x`."""
    totals = masses.new_zeros(len(x)).index_add(0, rows, masses)
    maxima = masses.new_zeros(len(x)).scatter_reduce(0, rows, masses, "amax")
    entries = torch.arange(len(rows), device=rows.device) * (masses == maxima[rows])
    heaviest = rows.new_zeros(len(x)).scatter_reduce(0, rows, entries, "amax")
    has_mass = (totals > 0).view(-1, *[1] * (x.ndim - 1))
    images = torch.where(has_mass, y[columns[heaviest]], x)
    is_split = (maxima < totals)[rows]
    if not is_split.any():
        return images
    split_rows, groups = rows[is_split].unique(return_inverse=True)
    weights, targets = (masses / totals[rows])[is_split], y[columns[is_split]].double()
    means = images[split_rows].double()
    is_flat = space.is_linear and not space.is_circular
    for _ in range(1 if is_flat else _MAX_ITERATIONS):
        components = space.log_to_frame(means[groups], targets)[0]
        steps = components.new_zeros(len(means), components.shape[1])
        steps = steps.index_add(0, groups, weights[:, None] * components)
        lengths = compute_norm(components.detach())
        if not (space.is_linear or space.is_circular):
            # Under negative curvature the Hessian reaches r·coth(r), and a full step overshoots.
            radii = (lengths / space.curvature_radius).clamp(min=1e-8)
            bounds = weights.new_zeros(len(means)).index_add(
                0, groups, weights * radii / radii.tanh()
            )
            steps = steps / bounds[:, None]
        means = space.exp_from_frame(means, steps)
        if compute_norm(steps.detach()).max() <= 1e-10 * lengths.max():
            break
    return images.index_copy(0, split_rows, means.to(images.dtype))
