import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import slicewise as sw
from tests.support.oracles import compute_finite_differences, compute_pot_distance

pytestmark = pytest.mark.usefixtures("backend")


def create_leaf_tensors(*arrays):
    return [torch.tensor(array, requires_grad=True) for array in arrays]


@pytest.mark.parametrize("p", [1, 1.5, 2, 3.7])
@pytest.mark.parametrize("d", [1, 3])
def test_gradients_match_finite_differences_of_pot(rng, p, d):
    inputs = {
        "x": rng.normal(size=(7, d)),
        "y": rng.normal(size=(5, d)),
        "a": rng.random(7),
        "b": rng.random(5),
    }
    directions = sw.draw_directions(d, n_projections=11)
    x, y, a, b = tensors = create_leaf_tensors(*inputs.values())
    sw.distance(x, y, x_weights=a, y_weights=b, p=p, n_projections=11).cost.backward()
    for (name, array), tensor in zip(inputs.items(), tensors, strict=True):

        def compute_cost(perturbed, name=name):
            return (
                compute_pot_distance(directions=directions, p=p, **inputs | {name: perturbed}) ** p
            )

        assert_allclose(tensor.grad, compute_finite_differences(compute_cost, array), 1e-5, 1e-7)


@pytest.mark.parametrize(
    ("m", "options"),
    [
        (6, {}),
        (4, {"p": 3}),
        (4, {"standardize": True}),
        (6, {"tolerance": 1e-9, "max_projections": 400}),
    ],
)
def test_unweighted_distance_passes_gradcheck(rng, m, options):
    inputs = create_leaf_tensors(rng.normal(size=(6, 3)), rng.normal(size=(m, 3)))
    assert torch.autograd.gradcheck(
        lambda x, y: sw.distance(x, y, **options).distance, inputs, eps=1e-8
    )


def test_explicit_directions_pass_gradcheck(rng):
    x, y = rng.normal(size=(2, 6, 3))
    inputs = create_leaf_tensors(rng.normal(size=(70, 3)))
    assert torch.autograd.gradcheck(lambda v: sw.distance(x, y, directions=v).cost, inputs)


@pytest.mark.parametrize("is_symmetric", [True, False])
def test_distance_matrix_passes_gradcheck(rng, is_symmetric):
    sizes = (3, 5, 2)
    inputs = create_leaf_tensors(
        *(rng.normal(size=(n, 2)) for n in sizes), *(rng.random(n) for n in sizes)
    )

    def compute_distances(*tensors):
        ys = None if is_symmetric else [tensors[1] + 1, 2 * tensors[0]]
        return sw.distance_matrix(tensors[:3], ys, x_weights=tensors[3:], n_projections=9).distances

    assert torch.autograd.gradcheck(compute_distances, inputs)


def test_shared_support_passes_gradcheck(rng):
    def compute_distances(support, weights):
        return sw.distance_matrix(sw.SharedSupport(support, weights), n_projections=9).distances

    assert torch.autograd.gradcheck(
        compute_distances, create_leaf_tensors(rng.normal(size=(5, 2)), rng.random((3, 5)))
    )


@pytest.mark.parametrize("p", [1, 2])
def test_gradients_are_zero_for_identical_measures(rng, p):
    x, a = create_leaf_tensors(rng.normal(size=(9, 3)), rng.random(9))
    result = sw.distance(x, x.detach(), x_weights=a, y_weights=a.detach(), p=p)
    (result.distance + result.cost).backward()
    assert not x.grad.any()
    assert not a.grad.any()


def test_gradient_of_zero_weight_is_one_sided_derivative():
    bins = np.array([-9.0, -4, 0, 1, 3, 8])
    a = np.array([0, 0, 0.3, 0, 0.7, 0])
    b = [0, 0, 1, 3, 1, 0]
    (weights,) = create_leaf_tensors(a)
    sw.distance(bins, bins, x_weights=weights, y_weights=b).cost.backward()

    def compute_cost(a):
        return compute_pot_distance(bins[:, None], bins[:, None], [[1]], a, b) ** 2

    expected = [
        (compute_cost(a + 1e-7 * basis_vector) - compute_cost(a)) / 1e-7
        for basis_vector in np.eye(6)
    ]
    assert_allclose(weights.grad, expected, 1e-5)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_distance_gradient_is_accurate_when_cost_exceeds_float32_range(rng, scale):
    x, y = rng.normal(size=(2, 8, 3)).astype(np.float32)
    reference, scaled = create_leaf_tensors(x, x * scale)
    sw.distance(reference, y, p=12).distance.backward()
    sw.distance(scaled, y * scale, p=12).distance.backward()
    assert_allclose(scaled.grad, reference.grad, 1e-3, 1e-6)


def test_gradients_are_unchanged_under_autocast(rng):
    x, y = rng.normal(size=(2, 50, 8)).astype(np.float32)
    reference, autocast_input = create_leaf_tensors(x, x)
    sw.distance(reference, y).cost.backward()
    with torch.autocast("cpu"):
        sw.distance(autocast_input, y).cost.backward()
    assert_allclose(autocast_input.grad, reference.grad, 1e-6)


def test_gradient_descent_converges_to_target(rng):
    (x,), y = create_leaf_tensors(rng.normal(size=(100, 2))), rng.uniform(3, 5, size=(100, 2))
    for step in range(60):
        (gradient,) = torch.autograd.grad(sw.distance(x, y, n_projections=16, seed=step).cost, x)
        x.data -= 100 * gradient
    assert sw.distance(x, y).distance < 0.03
