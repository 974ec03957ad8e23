"""Importance sampling of directions, for data whose cost is carried by rare slices.

The distance is still the integral over uniform directions. A proposal distribution is fitted to
the data, and each sampled direction has the weight (uniform density) / (proposal density). The fit
does not depend on the seed, so the estimate of the cost is unbiased.

- `singular` serves concentrated data on the sphere and far out in hyperbolic space.
- `product` applies it to the hyperbolic factors of a product.
- `gaussian` serves a large p, in any space whose directions are uniform unit vectors.
- `tail_bound` widens the intervals of a matrix with more regions than its directions can serve.
- `weighted_slices` applies the weights, so that the backends need none.

All proposals are mixtures with the uniform distribution, which bounds the weights. Their
parameters are rounded, so they are piecewise constant in the data. Gradients at fixed directions
are therefore the derivatives of the estimate, and rounding errors do not make devices disagree.
"""
