import numba
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from slicewise.backends.cpu.power import power
from slicewise.backends.cpu.simd import LANES, load, store
from slicewise.backends.cpu.slice_sorter import create_sorter
from slicewise.backends.interface import Problem
from slicewise.core.measures import Measures

DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "ties": lambda rng, shape: rng.integers(-2, 3, shape),
    "constant": lambda rng, shape: np.ones(shape),
    "descending": lambda rng, shape: -np.sort(rng.normal(size=shape), 0),
    "tight clusters": lambda rng, shape: (
        rng.integers(2, size=shape) + 1e-6 * rng.normal(size=shape)
    ),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("with_order", [False, True])
def test_panels_are_sorted_at_every_size(rng, distribution, dtype, with_order):
    sizes = [
        *range(1, 70),
        127,
        129,
        511,
        512,
        513,
        1025,
        1536,
        4097,
        9000,
        2**15,
        2**15 + 3,
        33_280,
    ]
    starts = np.cumsum([0, *sizes])
    points = DISTRIBUTIONS[distribution](rng, (starts[-1], LANES)).astype(dtype)
    measures = Measures(torch.tensor(points), None, starts)
    problem = Problem(measures, None, np.eye(LANES), 2, use_float32=dtype == np.float32)
    sorter = create_sorter(problem, measures, with_order=with_order)
    slices = sorter.allocate_panels(1)
    sorter.fill_panels(slices, np.eye(LANES), range(len(sizes)))
    for index, (start, size) in enumerate(zip(starts, sizes, strict=False)):
        coordinates = points[start : start + size] - sorter.centered.centers[index]
        rows = slice(start + index, start + index + size)
        values = slices.values.reshape(-1, LANES)[rows]
        assert_array_equal(values, np.sort(coordinates, 0))
        if with_order:
            permutation = slices.order.reshape(-1, LANES)[rows]
            assert (np.arange(size) == np.sort(permutation, 0).T).all()
            assert_array_equal(values, np.take_along_axis(coordinates, permutation, 0))


def test_vector_power_has_float64_accuracy(rng):
    @numba.njit
    def raise_to_power(values, exponent):
        for k in range(0, len(values), LANES):
            store(values, k, power(load(values, k), exponent))
        return values

    values = np.exp(rng.uniform(-20, 20, 8000))
    for exponent in (0, 1e-9, 0.3, 0.5, 1, 1.7, 2, 11.0):
        assert_allclose(
            raise_to_power(values.copy(), float(exponent)), values**exponent, rtol=1e-13
        )
