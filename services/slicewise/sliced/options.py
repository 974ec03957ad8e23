"""The types, defaults, bounds and descriptions of the options that sliced operations share.

Exported functions and the service's request schemas take all four from this module.
"""

import inspect
import re
import textwrap
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Final, Literal, get_args

import torch
from torch import Tensor

from slicewise.backends.deferred_checks import DeferredChecks
from slicewise.core.errors import InputError, check_choice, check_integer, is_finite_number
from slicewise.core.unbalanced_options import Unbalanced
from slicewise.spaces import Sampling, Space
from slicewise.validation.arrays import Array, as_tensor, check_finite

Precision = Literal["float32", "float64"]
Method = Literal["sliced", "exact", "certified"]
Aggregate = Literal["mean", "max"]

DEFAULT_SPACE: Final = "euclidean"
DEFAULT_P: Final = 2
DEFAULT_N_PROJECTIONS: Final = 256
DEFAULT_SEED: Final = 0
DEFAULT_SAMPLING: Final = "orthogonal"
DEFAULT_MAX_PROJECTIONS: Final = 16384
DEFAULT_GAP_TOLERANCE: Final = 0.01
DEFAULT_METHOD: Final = "sliced"
DEFAULT_AGGREGATE: Final = "mean"
_SAMPLING_METHODS = get_args(Sampling)

#: These appear in docstrings, OpenAPI, the client and the CLI, so they use no Python-only syntax.
OPTION_DESCRIPTIONS: Final = {
    "space": 'The space that the points lie in, or the name of its kind, such as "sphere".',
    "p": "The order of the Wasserstein distance: a finite number, at least 1.",
    "n_projections": "The number of directions to sample, at least 1.",
    "seed": "The random seed, at least 0. It gives the same directions on every device.",
    "sampling": 'How directions are sampled: in "orthogonal" frames, by "qmc" (quasi-Monte Carlo, '
    'most accurate in 2 and 3 dimensions), or independently at "random".',
    "directions": "Directions to use instead of sampled ones, of shape (n_projections, d) in "
    "Euclidean space. Each is scaled to unit norm.",
    "precision": 'The floating-point type of the computation, "float32" or "float64". By default, '
    "that of the points.",
    "standardize": "Whether to first scale each coordinate to mean 0 and standard deviation 1, "
    "over the points of all measures. For Euclidean space only.",
    "tolerance": "A relative error between 0 and 1. Directions are added until the 95% confidence "
    'interval is within this fraction of the distance. For the method "certified", it is the '
    f"relative gap between the cost and its lower bound; {DEFAULT_GAP_TOLERANCE} by default.",
    "max_projections": "The maximum number of directions that `tolerance` may use; "
    f"{DEFAULT_MAX_PROJECTIONS:,} by default.",
    "method": '"sliced" for the sliced distance. "certified" for the unsliced Wasserstein distance '
    'to within `tolerance`, with a lower bound. "exact" for that distance without a gap, which '
    "needs memory for every pair of points.",
    "aggregate": '"mean" averages the cost over directions. "max" searches for the direction with '
    "the largest cost, or selects it among `directions`.",
    "unbalanced": "Options for unbalanced transport, which may create and destroy mass. Weights "
    "are then masses, and are not normalized.",
    "progress": "A callback that receives the completed fraction, from 0 to 1. An exception that "
    "it raises cancels the computation.",
}


@dataclass(frozen=True, kw_only=True)
class SlicedOptions:
    """Validated options. `OPTION_DESCRIPTIONS` describes each field."""

    space: Space
    p: float = DEFAULT_P
    n_projections: int = DEFAULT_N_PROJECTIONS
    seed: int = DEFAULT_SEED
    sampling: Sampling = DEFAULT_SAMPLING
    directions: Array | None = None
    precision: Precision | None = None
    standardize: bool = False
    tolerance: float | None = None
    max_projections: int | None = None
    method: Method = DEFAULT_METHOD
    aggregate: Aggregate = DEFAULT_AGGREGATE
    unbalanced: Unbalanced | None = None

    def __post_init__(self) -> None:
        if not (is_finite_number(self.p) and self.p >= 1):
            raise InputError("p", f"must be a finite number of at least 1, got {self.p!r}")
        check_sampling_options(self.n_projections, self.seed, self.sampling)
        if self.precision is not None:
            check_choice("precision", self.precision, get_args(Precision))
        if self.standardize and not self.space.supports_standardization:
            raise InputError("standardize", f"has no meaning in {self.space.kind} space; omit it")
        if (self.method, self.aggregate) != ("sliced", "mean"):
            self._check_method_and_aggregate()
        if self.tolerance is not None or self.max_projections is not None:
            self._check_tolerance()
        if self.unbalanced is not None:
            self._check_unbalanced(self.unbalanced)

    def _check_tolerance(self) -> None:
        if self.max_projections is not None:
            check_integer("max_projections", self.max_projections, 2)
        if self.tolerance is None:
            message = "has no effect without tolerance; set tolerance, or use n_projections"
            raise InputError("max_projections", message)
        if not (is_finite_number(self.tolerance) and 0 < self.tolerance < 1):
            message = f"must be a relative error strictly between 0 and 1, got {self.tolerance!r}"
            raise InputError("tolerance", message)
        if self.directions is not None:
            message = "samples additional directions, so it cannot be given with directions"
            raise InputError("tolerance", f"{message}; omit one of them")

    def _check_method_and_aggregate(self) -> None:
        check_choice("method", self.method, get_args(Method))
        check_choice("aggregate", self.aggregate, get_args(Aggregate))
        if self.tolerance is not None and self.method != "certified":
            message = "applies only to method='sliced' with aggregate='mean', and to 'certified'"
            raise InputError("tolerance", f"{message}; omit it")
        if self.method == "sliced":
            return
        for field, value in (
            ("aggregate", self.aggregate == "max" or None),
            ("directions", self.directions),
            ("max_projections", self.max_projections),
        ):
            if value is not None:
                message = f"does not apply to method={self.method!r}, which is unsliced; omit it"
                raise InputError(field, message)

    def _check_unbalanced(self, unbalanced: Unbalanced) -> None:
        if not isinstance(unbalanced, Unbalanced):
            message = f"must be an instance of Unbalanced, got {type(unbalanced).__name__}"
            raise InputError("unbalanced", message)
        unbalanced.validate()
        if self.method == "certified":
            raise InputError(
                "method", "'certified' applies only to balanced transport; use 'exact'"
            )
        if self.tolerance is not None:
            message = "applies only to balanced transport; omit it, or set unbalanced.tolerance"
            raise InputError("tolerance", message)
        if self.aggregate == "max":
            raise InputError("aggregate", "'max' applies only to balanced transport; use 'mean'")
        if unbalanced.stochastic and (self.directions is not None or self.method == "exact"):
            message = "resamples directions, so it cannot be used with directions or method='exact'"
            raise InputError("unbalanced.stochastic", message)

    @property
    def dtype(self) -> torch.dtype | None:
        return None if self.precision is None else getattr(torch, self.precision)

    @property
    def limit_field(self) -> str | None:
        """The option that bounds the work toward a tolerance, if there is one."""
        if self.unbalanced is not None:
            return "unbalanced.max_iterations"
        return None if self.method == "certified" else "max_projections"

    @property
    def is_single_pass(self) -> bool:
        """Whether one pass over the slices gives the result, with no decision on the host."""
        is_adaptive = self.standardize or self.tolerance or self.unbalanced
        return self.method == "sliced" and self.aggregate == "mean" and not is_adaptive

    @property
    def max_projection_count(self) -> int:
        """The maximum number of directions that will be sampled."""
        if self.tolerance is None:
            return self.n_projections
        return self.max_projections or max(DEFAULT_MAX_PROJECTIONS, self.n_projections)

    def validate_directions(self, point_shape: tuple[int, ...]) -> Tensor | None:
        """Return `directions` in the space's internal form, or None if they are to be sampled."""
        if self.directions is None:
            return None
        directions = as_tensor(self.directions, "directions")
        check_finite(directions, "directions")
        return self.space.validate_directions(directions, point_shape)


def check_sampling_options(n_projections: int, seed: int, sampling: Sampling) -> None:
    check_integer("n_projections", n_projections, 1)
    check_integer("seed", seed, 0)
    check_choice("sampling", sampling, _SAMPLING_METHODS)


def defer_checks_if_safe(
    points: object, options: SlicedOptions, validate: Callable[[], object]
) -> AbstractContextManager[object]:
    """Defer value checks on a GPU. Only single-pass kernels are safe on unvalidated input."""
    first = points[0] if isinstance(points, list | tuple) and points else points
    if isinstance(first, Tensor) and not first.is_cpu and options.is_single_pass:
        return DeferredChecks(validate)
    return nullcontext()


def document_shared_options[Target: Callable[..., Any]](target: Target) -> Target:
    """Append to the docstring's `Args` each shared option of the signature that it omits."""
    if target.__doc__ is None:  # python -OO
        return target
    summary, body = inspect.cleandoc(target.__doc__).split("\nArgs:\n", 1)
    arguments, separator, other_sections = body.partition("\n\n")
    documented = re.findall(r"^    (\w+):", arguments, re.MULTILINE)
    for name in inspect.signature(target).parameters:
        if name in OPTION_DESCRIPTIONS and name not in documented:
            entry = f"    {name}: {OPTION_DESCRIPTIONS[name]}"
            arguments += "\n" + textwrap.fill(entry, 96, subsequent_indent=" " * 8)
    target.__doc__ = f"{summary}\nArgs:\n{arguments}{separator}{other_sections}"
    return target
