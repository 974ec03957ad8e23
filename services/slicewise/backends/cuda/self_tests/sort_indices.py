"""Sorting float32 values with their indices."""

import torch

from slicewise.backends.cuda.self_test_cases import check_sort


def run_self_test(device: torch.device) -> None:
    check_sort(device, torch.float32, with_order=True)
