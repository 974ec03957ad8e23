"""The GPU benchmark's alternatives compute what the library does."""

import pytest
import torch

from benchmarks import gpu
from benchmarks.gpu_cases import CaseBuilder

CASES = dict(CaseBuilder(torch.device("cpu"), 0.05).list_cases())


@pytest.mark.parametrize(
    "name", ["Gradient, 10,000×16", "Matrix, 300 of 256×32, L=100", "Sphere, 10,000"]
)
def test_benchmark_alternatives_agree_and_a_wrong_result_raises(name):
    case = CASES[name]()
    assert gpu.build_verified_calls(case).keys() == {"slicewise", "CPU", *case.alternatives}
    case.alternatives["wrong"] = lambda: 1.1 * case.compute(*case.inputs)
    with pytest.raises(ArithmeticError, match="from wrong"):
        gpu.build_verified_calls(case)
