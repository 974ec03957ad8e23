"""A second derivative is either right or an error. It is never silently 0."""

import pytest
import torch
from torch.autograd import gradgradcheck

import slicewise as sw
from tests.support.geometries import GEOMETRIES

TWICE_DIFFERENTIABLE = {
    "pair": lambda x, y: sw.distance(x, y, n_projections=2).distance,
    "matrix": lambda x, y: sw.distance_matrix([x, y], [y + 1], n_projections=2).distances,
    "symmetric matrix": lambda x, y: sw.distance_matrix([x, y, 2 * x], n_projections=2).distances,
    "pairs": lambda x, y: sw.compare_pairs([x, y], [y, 2 * x[:3]], n_projections=2).costs,
    "p = 1": lambda x, y: sw.distance(x.sin(), y, p=1, n_projections=2).cost,
    "p = 2.5": lambda x, y: sw.distance(x, y, p=2.5, n_projections=2).cost,
    "line": lambda x, y: sw.distance(x[:, 0], y[:, 1]).cost,
    "weights": lambda x, y: sw.distance(x, y, x_weights=x[:, 0].exp(), n_projections=2).cost,
    "standardize": lambda x, y: sw.distance(x, y, standardize=True, n_projections=2).cost,
    "directions": lambda x, y: sw.distance(x, y, directions=y[:2]).cost,
    "uniform": lambda x, y: sw.distance(x[:, 0], "uniform", space="circle", p=3).cost + y.sum(),
    "loss": sw.SlicedWassersteinLoss(n_projections=2).eval(),
}
ONCE_DIFFERENTIABLE = {
    "exact": lambda x, y: sw.distance(x, y, method="exact").cost,
    "max": lambda x, y: sw.distance(x, y, n_projections=2, aggregate="max").cost,
    "usw": lambda x, y: sw.distance(x, y, n_projections=2, unbalanced=sw.Unbalanced()).cost,
    "suot": lambda x, y: sw.distance(x, y, n_projections=2, unbalanced=sw.Unbalanced("suot")).cost,
    "circle weights": lambda x, y: (
        sw.distance(x[:, 0], y[:, 0], x_weights=x[:, 1].exp(), space="circle").cost
    ),
    "zero distance": lambda x, _: sw.distance(x, x.detach(), n_projections=2).cost,
}


def create_clouds(rng, device="cpu"):
    return [torch.tensor(rng.normal(size=(n, 2)), device=device).requires_grad_() for n in (5, 4)]


def compute_penalty_gradient(compute_cost, x, y, create_graph=False):
    (gradient,) = torch.autograd.grad(compute_cost(x, y).sum(), x, create_graph=True)
    return torch.autograd.grad(gradient.square().sum(), x, create_graph=create_graph)[0]


def test_gradient_penalty_matches_closed_form():
    x, scale = torch.tensor([0.0, 1.0], requires_grad=True), torch.tensor(2.0, requires_grad=True)
    cost = sw.distance(scale * x, torch.tensor([3.0, 5.0])).cost
    (gradient,) = torch.autograd.grad(cost, x, create_graph=True)
    # The penalty is 9 s² + (s² - 5 s)², whose derivative at s = 2 is 36 + 12.
    assert torch.autograd.grad(gradient.square().sum(), scale)[0].item() == pytest.approx(48)


@pytest.mark.parametrize("name", TWICE_DIFFERENTIABLE)
def test_second_derivative_matches_finite_differences(rng, name):
    assert gradgradcheck(TWICE_DIFFERENTIABLE[name], create_clouds(rng), fast_mode=True)


@pytest.mark.parametrize("name", GEOMETRIES)
def test_second_derivative_matches_finite_differences_in_every_space(rng, name):
    space = GEOMETRIES[name].space
    clouds = [torch.tensor(GEOMETRIES[name].sample_points(rng, n)).requires_grad_() for n in (4, 3)]

    def compute_distance(x, y):
        return sw.distance(x, y, space=space, directions=directions).distance

    directions = sw.draw_directions(clouds[0].shape[-1], space=space, n_projections=2)
    directions = None if name == "circle" else directions
    assert gradgradcheck(compute_distance, clouds, fast_mode=True, atol=1e-6, rtol=1e-4)


def test_second_derivative_is_right_at_repeated_eigenvalues(rng):
    x = torch.tensor([1.0, 2.0], dtype=torch.float64)[:, None, None] * torch.eye(3)
    y = torch.tensor(GEOMETRIES["log-euclidean"].sample_points(rng, 3))

    def compute_cost(x):
        return sw.distance(x, y, space="spd", n_projections=3).cost

    assert gradgradcheck(compute_cost, x.requires_grad_(), fast_mode=True, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("name", ONCE_DIFFERENTIABLE)
def test_unavailable_second_derivative_raises(rng, name):
    with pytest.raises(NotImplementedError, match="second derivative"):
        compute_penalty_gradient(ONCE_DIFFERENTIABLE[name], *create_clouds(rng))


def test_third_derivative_raises(rng):
    x, y = create_clouds(rng)
    gradient = compute_penalty_gradient(TWICE_DIFFERENTIABLE["p = 2.5"], x, y, create_graph=True)
    with pytest.raises(NotImplementedError, match="third"):
        torch.autograd.grad(gradient.sum(), x)


@pytest.mark.parametrize("name", ["pair", "matrix", "pairs"])
def test_gradient_penalty_on_cuda_matches_cpu(device, rng, name):
    x, y = create_clouds(rng, device)
    actual = compute_penalty_gradient(TWICE_DIFFERENTIABLE[name], x, y)
    with sw.portable_kernels():
        copies = (cloud.detach().cpu().requires_grad_() for cloud in (x, y))
        expected = compute_penalty_gradient(TWICE_DIFFERENTIABLE[name], *copies)
    torch.testing.assert_close(actual.cpu(), expected)


def test_gradient_penalty_of_loss_on_cuda_raises(device, rng):
    with pytest.raises(NotImplementedError, match="second derivative"):
        compute_penalty_gradient(TWICE_DIFFERENTIABLE["loss"], *create_clouds(rng, device))
