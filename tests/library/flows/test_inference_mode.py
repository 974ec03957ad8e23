"""Operations give the same results under `torch.inference_mode()`, on tensors created there."""

import pytest
import torch

import slicewise as sw

NETWORK_OPTIONS = {"hidden": [4], "steps": 2}
SLICED_OPTIONS = {"n_projections": 4}


def run_sliced_flow(x, target, **options):
    return sw.flow(x, sw.SlicedWasserstein(target), steps=1, **SLICED_OPTIONS, **options)


def normalize_rows(x):
    return x / x.norm(dim=1, keepdim=True)


OPERATIONS = {
    "descent": lambda x, y: run_sliced_flow(x, y, weights=y[:, 0].abs()).points,
    "jko": lambda x, y: run_sliced_flow(x, y, scheme="jko", tolerance=0.5).points,
    "neural": lambda x, y: (
        sw.flow(
            sw.Gaussian(x[0]),
            sw.Potential(sw.Gaussian(y[0])),
            parameterization="neural",
            steps=1,
            tolerance=0.5,
            **SLICED_OPTIONS,
        ).points
    ),
    "potential": lambda x, y: (
        sw.flow(x, [sw.Potential(sw.Gaussian(y[0], y[1].abs())), sw.Entropy()], steps=2).points
    ),
    "user function": lambda x, y: sw.flow(x, lambda z: (z * y).square().sum(), steps=2).points,
    "curved flow": lambda x, y: (
        run_sliced_flow(normalize_rows(x), normalize_rows(y), space="sphere").points
    ),
    "free barycenter": lambda x, y: sw.barycenter([x, y], steps=2, **SLICED_OPTIONS).points,
    "fixed barycenter": lambda x, y: (
        sw.barycenter([x, y], support=y, steps=2, **SLICED_OPTIONS).weights
    ),
    "adapt": lambda x, y: sw.adapt(x, y, steps=2, **SLICED_OPTIONS).model.transform(y),
    "transform": lambda x, y: sw.adapt(x, y, method="transform", steps=2, **SLICED_OPTIONS).points,
    "autoencoder": lambda x, y: sw.autoencoder(x, **NETWORK_OPTIONS).model.encode(y),
    "prototypes": lambda x, y: sw.prototypes(x, y[:, 0].sign(), **NETWORK_OPTIONS).model.encode(y),
    "density": lambda x, y: (
        sw.density(normalize_rows(x), n_layers=1, sliced_steps=1, steps=1).values
    ),
    "riemannian gradient": lambda x, y: sw.Poincare().riemannian_gradient(x / 9, y),
    "max-sliced": lambda x, y: sw.distance(x, y, aggregate="max", **SLICED_OPTIONS).distance,
    "unbalanced": lambda x, y: sw.distance(x, y, unbalanced=sw.Unbalanced(), **SLICED_OPTIONS).cost,
    "regress": lambda x, y: torch.as_tensor(
        sw.regress(list(x.split(3)), y[:4, 0], **SLICED_OPTIONS).predictions
    ),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_result_under_inference_mode_equals_normal_result(rng, name):
    points = rng.normal(size=(2, 12, 3))
    with torch.inference_mode():
        x, y = torch.tensor(points)
        actual = OPERATIONS[name](x, y)
        assert torch.is_inference_mode_enabled()
    torch.testing.assert_close(actual, OPERATIONS[name](*torch.tensor(points)))


def test_user_function_error_propagates():
    def raise_error(points):
        raise RuntimeError("from the user's function")

    with torch.inference_mode(), pytest.raises(RuntimeError, match="user's function"):
        sw.flow([[0.0, 1.0]], raise_error)
