"""The validated input of a barycenter, and its result."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from slicewise.core.errors import InputError, check_integer
from slicewise.core.measures import Measures
from slicewise.core.unbalanced_options import BALANCED_RHO, Rho, validate_equal_masses
from slicewise.sliced.estimator import SlicedEstimator
from slicewise.sliced.options import SlicedOptions
from slicewise.spaces import Euclidean
from slicewise.unbalanced.default_rho import compute_default_rho
from slicewise.unbalanced.pairwise import to_public_rho
from slicewise.validation.arrays import Array
from slicewise.validation.measures import (
    MeasureInput,
    check_compatible_points,
    validate_measures,
    validate_weight_vector,
)

_DEFAULT_FIXED_SUPPORT_STEPS, _DEFAULT_FREE_SUPPORT_STEPS = 500, 200


@dataclass(frozen=True)
class Barycenter:
    """The result of `barycenter`.

    Attributes:
        points: The support of the barycenter, shape (n, *point_shape).
        weights: Its weights, shape (n,). They sum to 1, or with `unbalanced` to its total mass.
        values: The weighted mean of the costs at the start and after each step, shape
            (steps + 1,). The exact solution on the line has one value.
        rho: With `unbalanced`, the marginal penalties of the inputs and of the barycenter, where
            None is a hard constraint. Otherwise None.

    Examples:
        >>> result = sw.barycenter([[0.0], [4.0]])
        >>> result.points.tolist(), result.weights.tolist(), result.values.tolist()
        ([[2.0]], [1.0], [4.0])
    """

    points: Tensor
    weights: Tensor
    values: Tensor
    rho: tuple[float | None, float | None] | None


class BarycenterProblem:
    """A validated barycenter problem. It allocates nothing large, so limits can be checked on it.

    Attributes:
        input_weights: The weight of each input measure. They sum to 1.
        support: The fixed support, or None if the points are free.
        is_exact: Whether the closed form on the line applies.
        estimator: Has the inputs as its x, and no y.
    """

    def __init__(
        self,
        inputs: Measures,
        options: SlicedOptions,
        *,
        weights: Array | None,
        support: Array | None,
        n_points: int | None,
        steps: int | None,
    ) -> None:
        for field, count in (("n_points", n_points), ("steps", steps)):
            if count is not None:
                check_integer(field, count, 1)
        if support is not None and n_points is not None:
            raise InputError("n_points", "is for free points; give it or support, not both")
        self.inputs = inputs = inputs.detach()
        if options.unbalanced and options.unbalanced.parse_rho() == BALANCED_RHO:
            total_masses = inputs.total_masses
            validate_equal_masses([1] if total_masses is None else total_masses.tolist())
            options = replace(options, unbalanced=None)
        self.options, unbalanced = options, options.unbalanced
        self.input_weights = validate_weight_vector(weights, len(inputs), "weights", "measures")
        is_on_line = isinstance(options.space, Euclidean) and inputs.points.shape[1] == 1
        self.is_exact = is_on_line and unbalanced is None and n_points is None
        self.support: Tensor | None = None
        if support is not None:
            support_input = MeasureInput(support, None, "support", "")
            points = validate_measures([support_input], options.space, options.dtype).points
            self.support = points.detach().to(inputs.points.device)
            check_compatible_points(inputs.points, "measures", self.support, "support")
        elif inputs.has_shared_support and n_points is None and not self.is_exact:
            self.support = inputs.points
        if unbalanced and unbalanced.stochastic:
            raise InputError("unbalanced.stochastic", "does not apply to a barycenter; omit it")
        if unbalanced and unbalanced.method == "suot" and self.support is not None:
            message = "must be 'usw' on a fixed support; 'suot' needs free points, so set n_points"
            raise InputError("unbalanced.method", message)
        self.n_points = n_points or int(torch.from_numpy(inputs.starts).diff().max())
        is_free = self.support is None
        default_steps = _DEFAULT_FREE_SUPPORT_STEPS if is_free else _DEFAULT_FIXED_SUPPORT_STEPS
        self.steps = 0 if self.is_exact else steps or default_steps
        self.estimator = SlicedEstimator(inputs, None, options, compute_intervals=False)

    @cached_property
    def rho(self) -> Rho | None:
        """The marginal penalties of the inputs and of the barycenter; None if balanced.

        By default the barycenter's marginal is a hard constraint. Otherwise each input could be
        matched with a different part of the barycenter.
        """
        if (unbalanced := self.options.unbalanced) is None:
            return None
        return unbalanced.parse_rho() or (compute_default_rho(self.estimator), math.inf)

    def build_result(self, points: Tensor, weights: Tensor, values: Tensor) -> Barycenter:
        return Barycenter(points, weights, values, self.rho and to_public_rho(self.rho))
