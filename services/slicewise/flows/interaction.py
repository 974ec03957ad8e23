"""The interaction energy ½ ∬ W, with W = r^a / a - r^b / b. An exponent of 0 stands for log r."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from slicewise.backends import get_backend
from slicewise.backends.autograd import attach_gradient
from slicewise.backends.devices import run_with_oom_retry
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.flows.grid import ResolvedGrid
from slicewise.spaces import Space

type Exponents = tuple[float, float]  # a and b


def compute_interaction_energy(
    x: Measures, space: Space, exponents: Exponents, progress: Progress | None
) -> Tensor:
    """Coincident points contribute 0. Memory use is linear in the number of points."""
    features, weights = space.compute_features(x.points), x.get_weights()
    detached_weights, sums = weights.detach(), None
    args = features.detach(), detached_weights, exponents, progress
    if space.is_linear and not space.is_circular:
        sums = get_backend(features).try_compute_interaction_sums(*args)
    if sums is None:
        compute_sums = partial(_compute_sums_with_autograd, space, *args)
        # Autograd saves several intermediate values for each entry.
        sums = run_with_oom_retry(lambda entries: compute_sums(entries // 4), features.device)
    potentials, gradients = sums
    # Each pair appears twice in the energy, which cancels the factor ½ in the gradient.
    return (
        weights @ attach_gradient(potentials, features, gradients)
        - detached_weights @ potentials / 2
    )


def build_grid_energy(grid: ResolvedGrid, exponents: Exponents) -> Callable[[Tensor], Tensor]:
    """Return the energy as a function of the node weights. The sum over pairs is a convolution."""
    padded_shape = [2 * count for count in grid.shape]
    offsets = [
        torch.fft.fftfreq(count, 1 / count).double() * spacing
        for count, spacing in zip(padded_shape, grid.spacing, strict=True)
    ]
    distances = torch.stack(torch.meshgrid(offsets, indexing="ij")).norm(dim=0)
    kernel_spectrum = torch.fft.rfftn(_compute_pair_energy(distances, exponents))
    unpadded_region = tuple(map(slice, grid.shape))

    def compute_energy(weights: Tensor) -> Tensor:
        detached_weights = weights.detach()
        spectrum = torch.fft.rfftn(detached_weights.view(grid.shape), padded_shape)
        spectrum = spectrum * kernel_spectrum.to(weights.device)
        potentials: Tensor = torch.fft.irfftn(spectrum, padded_shape)[unpadded_region].flatten()
        return (weights - detached_weights / 2) @ potentials

    return compute_energy


def _compute_pair_energy(distances: Tensor, exponents: Exponents) -> Tensor:
    r = torch.where(distances > 0, distances, 1)
    attraction, repulsion = (r**power / power if power else r.log() for power in exponents)
    return (attraction - repulsion) * (distances > 0)


def _compute_sums_with_autograd(
    space: Space,
    features: Tensor,
    weights: Tensor,
    exponents: Exponents,
    progress: Progress | None,
    max_block_entries: int,
) -> tuple[Tensor, Tensor]:
    """Return Σⱼ wⱼ W(xᵢ, xⱼ) for each point xᵢ, and its gradient in xᵢ, in any space."""
    potentials, gradients = [], []
    for block in features.split(max(1, max_block_entries // features.numel())):
        if progress:
            progress(0)
        with torch.enable_grad():
            distances = space.compute_feature_distance(block.requires_grad_()[:, None], features)
            sums = _compute_pair_energy(distances * space.length_unit, exponents) @ weights
            gradients += torch.autograd.grad(sums.sum(), block)
        potentials.append(sums.detach())
    return torch.cat(potentials), torch.cat(gradients)
