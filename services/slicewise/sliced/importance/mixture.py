"""The defensive mixture that every proposal distribution uses."""

import math

import torch
from torch import Tensor

#: The probability of sampling a uniform direction. No weight exceeds its reciprocal.
UNIFORM_FRACTION = 0.25
#: Pilot directions have their own seed, so that a proposal depends only on the data.
PILOT_SEED = 0x70696C6F74


def compute_weight_roots(log_density_ratios: Tensor, p: float) -> Tensor:
    """Return weight^(1/p), given log(density / uniform density) of the non-uniform component."""
    terms = log_density_ratios + math.log(1 - UNIFORM_FRACTION)
    log_mixture_ratios = torch.logaddexp(terms, torch.full_like(terms, math.log(UNIFORM_FRACTION)))
    return (log_mixture_ratios / -p).exp()
