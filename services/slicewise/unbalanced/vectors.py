"""Arithmetic that is written once, for NumPy values on the host and for tensors on a GPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


def get_array_module(value: Any) -> Any:
    return torch if isinstance(value, Tensor) else np


def select_where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """A conditional expression that does not wait for a `condition` on a GPU."""
    if if_true is if_false:
        return if_true
    if isinstance(condition, Tensor | np.ndarray):
        return get_array_module(condition).where(condition, if_true, if_false)
    return if_true if condition else if_false
