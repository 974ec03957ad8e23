"""Mode jumps and rescaled columns on a GPU, compared with the CPU."""

import math

import numpy as np
import pytest
import torch

import slicewise as sw
from slicewise.flows.euler import EulerStepper
from slicewise.optim import iterative_solver
from tests.library.cuda.test_flows import X, Y, create_solver
from tests.support.cuda_comparison import assert_matches_cpu, count_synchronizations

pytest.importorskip("triton")

MIXTURE = sw.Potential(sw.Mixture([sw.Gaussian([-6, 0]), sw.Gaussian([6, 0])], [0.9, 0.1]))
SCALES = np.array([1, 0.01])
FUNCTIONALS = {
    "jumps": lambda y: [MIXTURE, sw.Interaction(2, 1, weight=0.01), sw.Entropy()],
    "rescaled": lambda y: [sw.SlicedWasserstein(y)],
}


@pytest.fixture(autouse=True)
def _defer_reports(monkeypatch):
    monkeypatch.setattr(iterative_solver, "REPORT_SECONDS", math.inf)


@pytest.mark.parametrize("name", FUNCTIONALS)
def test_flow_matches_cpu(device, name):
    def compute_results(x, y):
        result = sw.flow(x, FUNCTIONALS[name](y.detach()), steps=3, n_projections=2)
        return [result.points, result.values]

    assert_matches_cpu(device, compute_results, X * SCALES, Y * SCALES, rtol=1e-8)


@pytest.mark.parametrize(("name", "report_synchronizations"), [("jumps", 1), ("rescaled", 2)])
def test_only_trials_and_reports_synchronize(device, monkeypatch, name, report_synchronizations):
    x, y = (torch.tensor(points * SCALES, device=device) for points in (X, Y))
    trials, measure_curvature = [], EulerStepper._measure_curvature

    def record_trial(*args):
        trials.append(args)
        return measure_curvature(*args)

    if device.type == "cuda":  # runs the self-tests
        create_solver(x, FUNCTIONALS[name](y), sw.Euclidean(), 2, None).run_steps(None)
    reports = create_solver(x, FUNCTIONALS[name](y), sw.Euclidean(), 3, None).iterate_reports(
        None, 0, None
    )
    next(reports)
    monkeypatch.setattr(EulerStepper, "_measure_curvature", record_trial)
    with count_synchronizations(device) as get_count:
        list(reports)
    assert get_count() == len(trials) + report_synchronizations
