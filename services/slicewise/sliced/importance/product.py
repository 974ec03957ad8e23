"""A proposal for products with concentrated hyperbolic factors.

In a uniform direction, each factor's unit vector is uniform and independent of everything else. So
the proposal selects one concentrated factor at random, and samples only that factor's unit vector
from its `SingularProposal`. The density ratio is the mean of the factors' ratios.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.devices import copy_to_device
from slicewise.sliced.device_directions import DeviceDirections
from slicewise.sliced.importance.mixture import compute_weight_roots
from slicewise.sliced.importance.singular import SingularProposal
from slicewise.spaces.base import Shape, Space
from slicewise.spaces.directions import bypass_direction_cache


@dataclass(frozen=True)
class ProductProposal:
    space: Space
    point_shape: Shape
    #: The proposal of each concentrated factor, by its index in `space.list_singular_factors`.
    components: dict[int, SingularProposal]

    def sample(
        self, count: int, rng: np.random.Generator, p: float, template: Tensor
    ) -> DeviceDirections:
        """Sample directions on the device of `template`. Their weights stay on the host."""
        # With separate generators, a larger count extends the same sequence.
        uniform_seed, *seeds = rng.integers(2**62, size=1 + len(self.components)).tolist()
        choices = rng.integers(len(self.components), size=count)
        with bypass_direction_cache():
            vectors = self.space.sample_directions(
                self.point_shape, count, uniform_seed, "random"
            ).vectors
        factors, log_ratios = self.space.list_singular_factors(self.point_shape), []
        for choice, (index, proposal) in enumerate(self.components.items()):
            block = vectors[:, factors[index].direction_columns]
            sample = proposal.sample_unweighted(count, np.random.default_rng(seeds[choice]), p)
            block[choices == choice] = sample.vectors[choices == choice]
            log_ratios.append(proposal.compute_log_ratios(block, p))
        log_mean_ratios = torch.stack(log_ratios).logsumexp(0) - math.log(len(log_ratios))
        weight_roots = compute_weight_roots(log_mean_ratios, p)
        return DeviceDirections(
            copy_to_device(vectors, template), 1, sample.replicate_count, weight_roots
        )
