"""Without a step size, a flow gives each mode its mass in the minimizer."""

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from scipy.special import expit, softmax
from scipy.stats import norm

import slicewise as sw

MIXTURE = sw.Mixture([sw.Gaussian([-6]), sw.Gaussian([6])], [0.9, 0.1])


def compute_left_mass(result):
    return result.weights[result.points[:, 0] < 0].sum().item()


@pytest.mark.parametrize("dimension", [1, 30])
@pytest.mark.parametrize("temperature", [0.5, 1, 2])
def test_mode_masses_match_closed_form(dimension, temperature):
    """The integral of (a N(m, v I))^β is proportional to a^β v^(d (1 - β) / 2)."""
    axis, weights, variances = np.eye(dimension)[0], np.array([0.8, 0.2]), np.array([1, 1.1])
    components = [sw.Gaussian(m * axis, v) for m, v in zip((-12, 12), variances, strict=True)]
    terms = [sw.Potential(sw.Mixture(components, weights)), sw.Entropy(weight=temperature)]
    result, power = sw.flow(sw.Gaussian(12 * axis), terms, steps=20), 1 / temperature
    expected = softmax(power * np.log(weights) + dimension * (1 - power) / 2 * np.log(variances))
    assert compute_left_mass(result) == pytest.approx(expected[0], abs=0.045)
    assert result.points[:, 0].abs().var().item() == pytest.approx(temperature, 0.2)


def test_second_potential_reweights_and_displaces_modes():
    terms = [sw.Potential(MIXTURE), sw.Potential(sw.Gaussian([0.5])), sw.Entropy()]
    grid = np.linspace(-10, 10, 2000)
    density = (0.9 * norm.pdf(grid, -6) + 0.1 * norm.pdf(grid, 6)) * norm.pdf(grid, 0.5)
    result = sw.flow(sw.Gaussian([0]), terms, steps=100, n_points=2000)
    expected = density[grid < 0].sum() / density.sum()
    assert compute_left_mass(result) == pytest.approx(expected, abs=0.035)


def test_interaction_gives_self_consistent_masses():
    """With W = r²/2 - r, a pair in modes 12 apart has energy 60, and within a mode about 0."""
    mixture = sw.Mixture([sw.Gaussian([-6], 0.01), sw.Gaussian([6], 0.01)], [0.7, 0.3])
    terms = [sw.Potential(mixture), sw.Interaction(2, 1, weight=1 / 60), sw.Entropy()]
    expected = brentq(lambda mass: expit(np.log(7 / 3) + 2 * mass - 1) - mass, 0, 1)
    result = sw.flow(sw.Gaussian([0]), terms, steps=100, n_points=500)
    assert compute_left_mass(result) == pytest.approx(expected, abs=0.05)


def test_transport_term_balances_the_mixture_weights():
    """Moving mass m from one mode to the other costs 144 m / 2 times the term's weight."""
    mixture = sw.Mixture([sw.Gaussian([-6], 0.01), sw.Gaussian([6], 0.01)], [0.9, 0.1])
    terms = [sw.Potential(mixture), sw.SlicedWasserstein([[6]], weight=1 / 72), sw.Entropy()]
    result = sw.flow(sw.Gaussian([0]), terms, steps=100)
    assert compute_left_mass(result) == pytest.approx(expit(np.log(9) - 1), abs=0.04)


@pytest.mark.parametrize(
    ("space", "left", "right"),
    [
        ("sphere", sw.VonMisesFisher([-1, 0, 0], 50), sw.VonMisesFisher([1, 0, 0], 30)),
        ("poincare", sw.WrappedNormal([-0.8, 0], 0.05), sw.WrappedNormal([0.8, 0], 0.1)),
        ("euclidean", sw.Uniform([-9], [-8]), sw.Mixture([sw.Gaussian([20]), sw.Gaussian([40])])),
    ],
)
def test_mode_masses_in_other_spaces_and_families(space, left, right):
    terms = [sw.Potential(sw.Mixture([left, right], [0.85, 0.15])), sw.Entropy()]
    result = sw.flow(right, terms, space=space, steps=15, n_points=2000)
    assert compute_left_mass(result) == pytest.approx(0.85, abs=0.03)


def compute_double_well(x):
    """Its modes have the masses 0.9 and 0.1."""
    left, right = -((x[:, 0] + 6) ** 2) / 2 + np.log(9), -((x[:, 0] - 6) ** 2) / 2
    return -torch.logaddexp(left, right)


@pytest.mark.parametrize(("reduction", "temperature"), [(torch.mean, 1), (torch.sum, 1000)])
def test_user_potential_gets_mode_masses(reduction, temperature):
    terms = [lambda x: reduction(compute_double_well(x)), sw.Entropy(weight=temperature)]
    result = sw.flow(sw.Gaussian([0]), terms, steps=60)
    assert compute_left_mass(result) == pytest.approx(0.9, abs=0.035)


@pytest.mark.parametrize(
    "function",
    [lambda x: (x - x.mean()).square().mean(), lambda x: x.square().mean() * x[1, 0].item() ** 0],
)
def test_other_user_functions_reach_their_minimizer_without_jumps(function):
    result = sw.flow(np.zeros(1000), [function, sw.Entropy()], steps=60)
    assert result.points.var().item() == pytest.approx(0.5, 0.15)


def test_proposals_outside_the_support_of_a_user_function_are_rejected():
    box = torch.distributions.Uniform(-15.0, 15.0)
    terms = [lambda x: compute_double_well(x).mean() - box.log_prob(x).mean(), sw.Entropy()]
    result = sw.flow(np.repeat([-6.5, 6.5], 100), terms, steps=10)
    assert result.points.abs().mean().item() == pytest.approx(6, abs=0.2)


@pytest.mark.slow
def test_neural_flow_gets_mode_masses():
    terms = [sw.Potential(MIXTURE), sw.Entropy()]
    result = sw.flow(sw.Gaussian([0]), terms, parameterization="neural", steps=1, tolerance=0.03)
    assert compute_left_mass(result) == pytest.approx(0.9, abs=0.035)


def test_explicit_step_size_has_no_jumps():
    result = sw.flow(
        sw.Gaussian([6]), [sw.Potential(MIXTURE), sw.Entropy()], step_size=0.1, steps=20
    )
    assert compute_left_mass(result) == 0
