"""Invalid input to flows, and the detection of divergence."""

import numpy as np
import pytest

import slicewise as sw

X, NORMAL = [[0, 0], [1, 2], [3, 1]], sw.Gaussian([0, 0])
POTENTIAL, GRID_OPTIONS = (
    sw.Potential(NORMAL),
    {"parameterization": "grid", "grid": sw.Grid([-4, 4], 9)},
)


@pytest.mark.parametrize(
    ("initial", "functional", "options", "field", "message"),
    [
        (X, [], {}, "functional", "empty"),
        (X, "entropy", {}, "functional[0]", "must be a term"),
        (X, lambda x: x, {}, "functional[0]", "one element"),
        (X, sw.Entropy(weight=-1), {}, "functional[0].weight", "at least 0"),
        (X, sw.Entropy(), {}, "step_size", "required"),
        (X, POTENTIAL, {"scheme": "langevin"}, "scheme", "langevin moves particles with entropy"),
        (X, [POTENTIAL, sw.Entropy()], {"scheme": "descent"}, "scheme", "with an entropy"),
        (X, [POTENTIAL, sw.Entropy()], {"scheme": "jko"}, "scheme", "a grid or a neural network"),
        (X, POTENTIAL, {"scheme": "descent", **GRID_OPTIONS}, "scheme", "'grid'"),
        (X, POTENTIAL, {"scheme": "adam"}, "scheme", "unknown"),
        (X, POTENTIAL, {"parameterization": "grid"}, "grid", "required"),
        (X, POTENTIAL, {"grid": GRID_OPTIONS["grid"]}, "grid", "parameterization"),
        (X, POTENTIAL, GRID_OPTIONS | {"grid": sw.Grid([0, 2])}, "initial[2]", "outside"),
        (X, POTENTIAL, GRID_OPTIONS | {"grid": sw.Grid([[0, 0], [4, 4]])}, "grid.bounds", "low"),
        (
            X,
            POTENTIAL,
            GRID_OPTIONS | {"grid": sw.Grid([0, 4], 2.5)},
            "grid.resolution",
            "integers",
        ),
        (sw.Gaussian([9, 9]), POTENTIAL, GRID_OPTIONS, "initial", "outside"),
        (X, sw.Interaction(2, 0), GRID_OPTIONS, "functional[0].repulsion", "above 0"),
        (X, sw.Interaction(2, 4), {}, "functional[0].attraction", "exceed"),
        (X, POTENTIAL, {"n_points": 9}, "n_points", "3 points"),
        (X, POTENTIAL, {"steps": 0}, "steps", "at least 1"),
        (X, POTENTIAL, {"step_size": 0}, "step_size", "above 0"),
        (X, sw.SlicedWasserstein([1, 2]), {}, "functional[0].target", "dimension"),
        (X, sw.Potential(sw.Gaussian([0])), {}, "functional[0].distribution", "dimension"),
        (
            X,
            sw.Potential(sw.Gaussian([0, 0], 0)),
            {},
            "functional[0].distribution.covariance",
            "singular",
        ),
        (
            X,
            sw.Potential(sw.LogisticPosterior([1, 2], [1, 2])),
            {},
            "functional[0].distribution.labels[1]",
            "0 and 1",
        ),
        (sw.LogisticPosterior([1], [1]), POTENTIAL, {}, "initial.kind", "no direct sampler"),
        ([[1, 1]], POTENTIAL, {"parameterization": "neural"}, "initial", "single point"),
        (
            sw.Uniform(),
            sw.Entropy(),
            {"space": "sphere", "parameterization": "neural"},
            "parameterization",
            "langevin",
        ),
    ],
)
def test_flow_rejects_invalid_input(initial, functional, options, field, message):
    with pytest.raises(sw.InputError, match=message) as error_info:
        sw.flow(initial, functional, **options)
    assert error_info.value.field == field


@pytest.mark.parametrize(
    ("initial", "functional", "options", "message"),
    [
        (X, POTENTIAL, {"step_size": 2.5}, "overshot"),
        (X, [POTENTIAL, sw.Entropy()], {"step_size": 3}, "overshot"),
        (X, sw.SlicedWasserstein(X[::2]), {"step_size": 50}, "overshot"),
        (X, sw.Interaction(), {"step_size": 1e200}, "value is"),
        ([[0.5, 0]], sw.Wasserstein([[0, 0]]), {"space": "poincare", "step_size": 1e3}, "norm < 1"),
        (
            [0.1],
            sw.Wasserstein([0.3]),
            {"space": "circle", "step_size": 9},
            "half the circumference",
        ),
        (X, lambda x: -x.square().sum(), {"steps": 3000}, "value is"),
    ],
)
def test_divergence_error_has_step_and_reason(initial, functional, options, message):
    with pytest.raises(sw.DivergenceError, match=message) as error_info:
        sw.flow(initial, functional, **options)
    assert f"at step {error_info.value.step}:" in str(error_info.value)
    assert error_info.value.field == ("step_size" if "step_size" in options else "functional")


@pytest.mark.parametrize("step_size", [1.9, 1.0, 1e-9])
def test_stable_flow_does_not_raise_divergence_error(step_size):
    result = sw.flow(np.zeros((2, 2)), [POTENTIAL, sw.Entropy()], step_size=step_size, steps=500)
    assert result.points.abs().max() < 30


@pytest.mark.parametrize("scheme", ["descent", "jko"])
def test_flow_from_minimizer_does_not_move(scheme):
    assert sw.flow(X, sw.SlicedWasserstein(X), scheme=scheme, p=3, steps=9).points.tolist() == X
