"""Input checks on a GPU that cost no host synchronization of their own.

Inside `DeferredChecks`, a check on a device tensor is only recorded, and the computation continues
with input that may be invalid. The outcomes reach the host together with the first result.
"""

import math
import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import reduce
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.devices import is_on_host


class _Check(NamedTuple):
    """A check that passes if `compute_value()`, a tensor of one element, is at most `limit`."""

    compute_value: Callable[[], Tensor]
    limit: float
    subject: Tensor | None  # the tensor, if this checks that its values are finite


_active_scope: ContextVar["DeferredChecks | None"] = ContextVar("deferred_checks", default=None)


class DeferredChecks:
    """A scope whose checks are resolved by `fetch_to_host`, by `mask_invalid`, or at its end.

    Args:
        validate: Repeats the validation. After a failed check it is called outside the scope, and
            so raises the error that names the field and the value.
    """

    def __init__(self, validate: Callable[[], object]) -> None:
        self._validate = validate
        self.pending: list[_Check] = []

    def __enter__(self) -> Self:
        self._token = _active_scope.set(self)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        _active_scope.reset(self._token)
        if self.pending and (error_type is None or issubclass(error_type, Exception)):
            self.fetch_and_resolve(None)  # invalid input is the likely cause of any other error

    def fetch_and_resolve(self, tensor: Tensor | None) -> Tensor:
        """Copy `tensor` and the pending checks' values to the host, in one synchronization."""
        checks, self.pending = self.pending, []
        tensors = [check.compute_value() for check in checks] + ([] if tensor is None else [tensor])
        # The last copy blocks, and the stream's order then guarantees the others.
        copies = [value.to("cpu", non_blocking=True) for value in tensors[:-1]]
        copies.append(tensors[-1].cpu())
        if not all(copy.item() <= check.limit for copy, check in zip(copies, checks, strict=False)):
            token = _active_scope.set(None)
            try:
                self._validate()
            finally:
                _active_scope.reset(token)
        return copies[-1]

    def compute_validity_flag(self) -> Tensor:
        """Return whether all checks pass, as a 0-d tensor. At least one must be pending."""
        checks, self.pending = self.pending, []
        flags = (check.compute_value().view(()) <= check.limit for check in checks)
        return reduce(torch.logical_and, flags)

    def mask_invalid(self, result: Tensor) -> Tensor:
        """Return `result`, or NaN with NaN gradients if a check fails, without synchronizing."""
        # Where only finiteness is checked, `result` is non-finite already.
        self.pending = [check for check in self.pending if check.limit < sys.float_info.max]
        if not self.pending:
            return result
        return result * torch.where(self.compute_validity_flag(), 1.0, math.nan).to(result)


def is_deferring() -> bool:
    return _active_scope.get() is not None


def defer_check(
    tensor: Tensor, compute_value: Callable[[], Tensor], limit: float = 0, *, finite: bool = False
) -> bool:
    """Record that `compute_value()` must be at most `limit`.

    Returns:
        False if the check was not deferred, so that the caller must check `tensor` now.
    """
    if (scope := _active_scope.get()) is None or is_on_host(tensor):
        return False
    scope.pending.append(_Check(compute_value, limit, tensor if finite else None))
    return True


def drop_finite_check(tensor: Tensor) -> None:
    """Drop the finiteness check of `tensor`, because another pending check implies it."""
    if (scope := _active_scope.get()) is not None:
        scope.pending = [check for check in scope.pending if check.subject is not tensor]


def replace_finite_checks(inputs: tuple[Tensor, ...], result: Tensor) -> None:
    """Check `result` instead of `inputs`, for a kernel that propagates invalid values as NaN."""
    if (scope := _active_scope.get()) is not None:
        other_checks = [
            check
            for check in scope.pending
            if not any(check.subject is tensor for tensor in inputs)
        ]
        if len(other_checks) < len(scope.pending):
            scope.pending = [*other_checks, _Check(result.detach, sys.float_info.max, None)]


def resolve_checks() -> None:
    """Evaluate any pending checks, which synchronizes, before code that requires valid input."""
    if (scope := _active_scope.get()) is not None and scope.pending:
        scope.fetch_and_resolve(None)


def fetch_to_host(tensor: Tensor) -> np.ndarray:
    """Copy `tensor` to the host, and resolve the pending checks in the same synchronization."""
    scope = _active_scope.get()
    return (tensor if scope is None else scope.fetch_and_resolve(tensor)).numpy(force=True)
