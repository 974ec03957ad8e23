"""The terms of a functional, as users declare them. A functional is their weighted sum."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from torch import Tensor

from slicewise.core.unbalanced_options import Unbalanced
from slicewise.distributions.families import Distribution
from slicewise.validation.arrays import Array


@dataclass(frozen=True, kw_only=True)
class Term:
    """Base class of the terms. `kind` is the name of a term in service requests."""

    weight: float = 1.0

    kind: ClassVar[str]


@dataclass(frozen=True)
class SlicedWasserstein(Term):
    """A term of a `flow`: half the sliced transport cost to a target measure.

        F(μ) = weight · SWₚᵖ(μ, target) / 2

    Args:
        target: Points, shape (m, *point_shape), or a distribution. A distribution is sampled once,
            with as many points as the flow moves, and at least 1,000.
        target_weights: The weights of the target points, shape (m,). Equal by default.
        unbalanced: Options for unbalanced transport, in which x is the moving measure and y is the
            target. Its `max_iterations` applies to each evaluation, and is 20 by default.
        weight: The factor of this term, at least 0.

    Examples:
        >>> result = sw.flow([[0.0], [1.0]], sw.SlicedWasserstein([[5.0], [7.0]]), steps=3)
        >>> result.points.round().tolist()
        [[5.0], [7.0]]
    """

    target: Array | Distribution
    _: KW_ONLY
    target_weights: Array | None = None
    unbalanced: Unbalanced | None = None

    kind = "sliced_wasserstein"


@dataclass(frozen=True)
class Wasserstein(SlicedWasserstein):
    """A term of a `flow`: half the exact transport cost to a target measure, for small inputs.

        F(μ) = weight · Wₚᵖ(μ, target) / 2

    Args:
        target: Points, shape (m, *point_shape), or a distribution, which is sampled once.
        target_weights: The weights of the target points, shape (m,). Equal by default.
        unbalanced: Options for unbalanced transport, in which x is the moving measure and y is the
            target.
        weight: The factor of this term, at least 0.

    Examples:
        >>> term = sw.Wasserstein([[4.0, 2.0]])
        >>> sw.flow([[0.0, 0.0]], term, steps=1, step_size=0.5).points.round(decimals=3).tolist()
        [[2.0, 1.0]]
    """

    kind = "wasserstein"


@dataclass(frozen=True)
class Potential(Term):
    """A term of a `flow`: the potential energy of a distribution.

        F(μ) = weight · ∫ V dμ,  where V = -log density

    Alone, it moves the points to the modes of the distribution. With an `Entropy` term of equal
    weight, the minimizer is the distribution itself.

    Args:
        distribution: A distribution with a density in the space of the flow.
        weight: The factor of this term, at least 0.

    Examples:
        >>> result = sw.flow([[0.0, 0.0]], sw.Potential(sw.Gaussian([1, 2])), steps=20)
        >>> result.points.round(decimals=2).tolist()
        [[1.0, 2.0]]
    """

    distribution: Distribution

    kind = "potential"


@dataclass(frozen=True)
class Entropy(Term):
    """A term of a `flow`: the negative differential entropy, which makes the measure diffuse.

        F(μ) = weight · ∫ ρ log ρ,  where ρ is the density of μ

    Args:
        weight: The factor of this term, at least 0. It is the temperature of Langevin dynamics.

    Examples:
        The heat equation increases the variance by 2 in each unit of time.

        >>> result = sw.flow(np.zeros(2000), sw.Entropy(), steps=4, step_size=0.25)
        >>> round(result.points.var().item())
        2
    """

    kind = "entropy"


@dataclass(frozen=True)
class Interaction(Term):
    """A term of a `flow`: the interaction energy between pairs of points.

        F(μ) = weight · ½ ∬ W(r) dμ dμ,  where W(r) = rᵃ / a - rᵇ / b

    Here r is the geodesic distance between two points. An exponent of 0 stands for log r.

    Args:
        attraction: The exponent a, from -100 to 100. It must exceed `repulsion`.
        repulsion: The exponent b, from -100 to 100. On a grid it must be above 0.
        weight: The factor of this term, at least 0.

    Examples:
        Attraction and repulsion balance at distance 1.

        >>> points = sw.flow([0.0, 3.0], sw.Interaction(), steps=30).points
        >>> round((points[1] - points[0]).item(), 2)
        1.0
    """

    attraction: float = 4.0
    repulsion: float = 2.0

    kind = "interaction"


#: A term, or a torch function from the points, or from the points and their weights, to a scalar.
AnyTerm = Term | Callable[..., Tensor]
