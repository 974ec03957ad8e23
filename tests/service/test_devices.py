"""Every operation on a GPU, or on the fake CUDA device, with the reference backend."""

from functools import partial

import numpy as np
import pytest

import slicewise as sw
from slicewise.backends.selection import select_kernels
from slicewise_service.operations.registry import OPERATIONS
from slicewise_service.settings import Limits
from slicewise_service.tasks import iterative, task
from slicewise_service.tasks.task import ExecutionContext, StepContext, run_in_process
from tests.support.geometries import GEOMETRIES
from tests.support.tasks import prepare_operation

_RNG = np.random.default_rng(0)
X, Y = _RNG.normal(size=(2, 8, 2))
GAUSSIAN = {"kind": "gaussian", "mean": [0, 1], "covariance": 1}
SLICED, ENTROPY = {"kind": "sliced_wasserstein", "target": Y}, {"kind": "entropy"}
POSTERIOR = {"kind": "logistic_posterior", "features": X, "labels": [0, 1] * 4}
MIXTURE = {"kind": "mixture", "components": [GAUSSIAN, GAUSSIAN | {"mean": [2, 0]}]}


def build_flow_request(*terms, **fields):
    return "flow", {"initial": X, "functional": list(terms), **fields}


def build_potential_term(distribution):
    return {"kind": "potential", "distribution": distribution}


REQUESTS = (
    {
        f"{name}: {title}": (name, request)
        for name, operation in OPERATIONS.items()
        for title, request in operation.examples.items()
        if not operation.has_side_effects
    }
    | {
        "standardized": ("distance", {"x": X, "y": Y, "standardize": True, "gradients": ["x"]}),
        "stochastic": (
            "distance",
            {"x": X, "y": Y, "unbalanced": {"stochastic": True, "max_iterations": 2}},
        ),
        "unbalanced gradients": (
            "distance",
            {"x": X, "y": Y, "unbalanced": {}, "gradients": ["x", "y_weights"]},
        ),
        "suot gradients": (
            "distance",
            {"x": X, "y": Y, "unbalanced": {"method": "suot"}, "gradients": ["x"]},
        ),
        "exact gradients": (
            "distance",
            {"x": X, "y": Y, "method": "exact", "gradients": ["x", "y_weights"]},
        ),
        "to a distribution": build_flow_request(
            SLICED | {"target": GAUSSIAN}, build_potential_term(MIXTURE), ENTROPY
        ),
        "exact term": build_flow_request(SLICED | {"kind": "wasserstein"}, {"kind": "interaction"}),
        "unbalanced term": build_flow_request(SLICED | {"unbalanced": {}}),
        "posterior": build_flow_request(
            build_potential_term(POSTERIOR), ENTROPY, initial=np.hstack([X, Y])
        ),
        "grid to a target": build_flow_request(
            SLICED,
            {"kind": "interaction"},
            parameterization="grid",
            grid={"bounds": [[-3, 3]] * 2, "resolution": 6},
            n_projections=4,
            tolerance=0.5,
        ),
        "neural": build_flow_request(
            build_potential_term(GAUSSIAN),
            ENTROPY,
            initial=GAUSSIAN,
            parameterization="neural",
            n_projections=2,
            tolerance=0.9,
            steps=1,
        ),
    }
    | {
        f"flow in {name}": build_flow_request(
            SLICED | {"target": geometry.sample_points(_RNG, 4)},
            initial=geometry.sample_points(_RNG, 4),
            space=geometry.request,
            n_projections=2,
            steps=1,
        )
        for name, geometry in GEOMETRIES.items()
        if not geometry.space.is_circular
    }
)


def assert_close(actual, expected, rtol):
    if isinstance(expected, dict):
        for name in expected.keys() - {"gap", "iterations"}:
            assert_close(actual[name], expected[name], rtol)
    elif isinstance(expected, list) and expected and isinstance(expected[0], dict):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, rtol)
    elif np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol, rtol)


@pytest.mark.parametrize("title", REQUESTS)
def test_operation_on_cuda_matches_cpu(device, monkeypatch, title):
    name, request = REQUESTS[title]
    if name in ("flow", "barycenter"):
        request = request | {"steps": min(2, request.get("steps", 2))}
        request |= {"n_points": 16} if request.get("n_points", 0) > 16 else {}
    samples_directions = "n_projections" in OPERATIONS[name].request_schema.model_fields
    if samples_directions and "tolerance" not in request and "directions" not in request:
        request = request | {"n_projections": 4}
    monkeypatch.setattr(
        iterative, "WORK_ITEM_SECONDS", 0
    )  # so that each step starts from a checkpoint
    operation, execution_context = OPERATIONS[name], ExecutionContext(Limits(), str(device), None)
    monkeypatch.setattr(task, "StepContext", partial(StepContext, save_model=lambda _: "model-id"))
    with sw.portable_kernels():
        actual = run_in_process(
            operation.create_task(
                operation.request_schema.model_validate(request), execution_context
            )
        )
    with select_kernels(None):
        expected = run_in_process(prepare_operation(name, request))
    assert_close(actual.model_dump(), expected.model_dump(), 1e-3)


def create_clouds(*shape):
    return np.zeros(shape, np.float32) + np.arange(shape[-2])[:, None]


LARGE = {"x": create_clouds(200_000, 3), "y": create_clouds(200_000, 3)}
ON_SPHERE = {"x": np.tile(np.eye(3), (70_000, 1)), "space": {"kind": "sphere"}}


@pytest.mark.parametrize(
    ("name", "request_", "expected"),
    [
        ("distance", LARGE, True),
        ("distance", LARGE | {"unbalanced": {}}, True),
        ("distance", LARGE | {"unbalanced": {"method": "suot"}}, True),
        ("distance", LARGE | {"unbalanced": {"method": "suot"}, "p": 1}, False),
        (
            "distance",
            {"x": create_clouds(3000, 3), "y": create_clouds(3000, 3), "method": "exact"},
            False,
        ),
        ("distance", {"x": X, "y": Y}, False),
        ("distance", ON_SPHERE | {"y": ON_SPHERE["x"]}, True),
        ("distance", ON_SPHERE | {"y": "uniform"}, False),
        ("distance-matrix", {"x": list(create_clouds(900, 200, 3))}, True),
        ("distance-matrix", {"x": list(create_clouds(90, 200, 3)), "unbalanced": {}}, False),
        ("plan", LARGE, False),
        ("project", {"x": LARGE["x"]}, False),
        (*build_flow_request(SLICED, steps=100_000), False),
        (
            *build_flow_request(
                SLICED | {"target": create_clouds(9000, 2)}, initial=create_clouds(9000, 2)
            ),
            True,
        ),
    ],
    ids=range(14),
)
def test_only_large_parallel_workloads_request_a_gpu(name, request_, expected):
    assert prepare_operation(name, request_).workload.benefits_from_gpu == expected
