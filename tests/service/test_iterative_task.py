"""The result of an iterative task does not depend on where it is checkpointed and resumed."""

import contextlib
import dataclasses
import hashlib

import numpy as np
import orjson
import pytest

from benchmarks.flows import ENTROPY, build_gaussian, build_potential
from slicewise.backends.selection import select_kernels
from slicewise.flows import FlowOptions
from slicewise_service.operations.registry import OPERATIONS
from slicewise_service.settings import Limits
from slicewise_service.storage.blobs.filesystem import FileSystemBlobStore
from slicewise_service.storage.serialization import serialize_blob
from slicewise_service.tasks import iterative
from slicewise_service.tasks.task import Checkpoint, ExecutionContext, StepContext
from tests.support.tasks import prepare_operation

X = [[0.1, 0], [0.2, 0.5], [-0.3, 0.1]]
SLICED_TERM = {"kind": "sliced_wasserstein", "target": build_gaussian([1, 2])}
LANGEVIN_TERMS = [build_potential(build_gaussian([1, 2], [[2, 1], [1, 2]])), ENTROPY]
FLOWS = [
    {"functional": [SLICED_TERM]},
    {"functional": [SLICED_TERM | {"target": X[:2]}], "space": "poincare"},
    {"functional": [SLICED_TERM | {"target": X[:2], "unbalanced": {"method": "suot"}}]},
    {"functional": LANGEVIN_TERMS},
    {"functional": [SLICED_TERM, ENTROPY], "step_size": 0.1},
    {"functional": [{"kind": "interaction"}], "scheme": "jko"},
    {
        "functional": LANGEVIN_TERMS,
        "parameterization": "grid",
        "grid": {"bounds": [-3, 3], "resolution": 9},
    },
    {"functional": LANGEVIN_TERMS, "parameterization": "neural", "initial": build_gaussian([0, 0])},
]
FLOW_DEFAULTS = {"initial": X, "steps": 4, "snapshot_every": 3, "n_projections": 16}
REQUESTS = [("flow", FLOW_DEFAULTS | overrides) for overrides in FLOWS]
REQUESTS += [
    ("barycenter", {"measures": [X, X[:2]], "steps": 12, "n_projections": 8} | support | unbalanced)
    for support in ({}, {"support": [*X, [1, 1]]})
    for unbalanced in ({}, {"unbalanced": {}})
]
REQUESTS += [
    (name, example)
    for name in ("adapt", "regress", "density", "autoencoder", "prototypes")
    for example in OPERATIONS[name].examples.values()
]


@pytest.mark.parametrize(("name", "payload"), REQUESTS)
def test_result_is_identical_when_resumed_after_every_step(name, payload, monkeypatch, tmp_path):
    def run_task(work_item_seconds):
        monkeypatch.setattr(iterative, "WORK_ITEM_SECONDS", work_item_seconds)
        context = StepContext(
            save_model=lambda model_dict: hashlib.sha256(serialize_blob(model_dict)).hexdigest()
        )
        blobs = FileSystemBlobStore(tmp_path)
        state = None
        work_item_count = 1
        while isinstance(
            outcome := prepare_operation(name, payload).run_step(state, (), context), Checkpoint
        ):
            blobs.write_blob("state", serialize_blob(outcome.state))
            state, work_item_count = blobs.read_blob("state"), work_item_count + 1
        return orjson.dumps(outcome.model_dump(), lambda array: array.tolist()), work_item_count

    (expected, uninterrupted_count), (actual, interrupted_count) = run_task(999), run_task(-1)
    assert (actual, uninterrupted_count, interrupted_count) == (
        expected,
        1,
        len(orjson.loads(expected)["values"]),
    )


@pytest.mark.parametrize(
    ("options", "solver_state", "expected_points"),
    [
        (
            {"initial": [[0], [3]], "steps": 5},
            {
                "points": np.array([[0.63030502784729], [2.36969497215271]]),
                "value": 0.19390991313817968,
                "gradient": np.array([[-1.7615474921607523], [1.7615474921607523]]),
                "speed": 1.7615474921607523,
                "limit": 0.03515625000000001,
                "swings": [],
                "momentum": np.array([[0.32285790939331055], [-0.32285790939331055]]),
            },
            [[1.0004518590700897], [1.9995481409299105]],
        ),
        (
            {"initial": [[0], [1.01]], "steps": 8, "step_size": 1.2},
            {
                "points": np.array([[-0.004683377829571494], [1.0146833778295716]]),
                "value": -0.06240440742321711,
                "gradient": np.array([[-0.019932994452666802], [0.019932994452666802]]),
                "speed": 0.019932994452666802,
                "limit": 1.2,
                "swings": [0.014053314857976255, 2],
                "momentum": None,
            },
            [[-0.051774841215381576], [1.0617748412153816]],
        ),
    ],
)
@pytest.mark.parametrize("on_gpu", [False, True])
def test_flow_resumes_from_checkpoint_of_release_0_3_0(
    device, monkeypatch, on_gpu, options, solver_state, expected_points
):
    """That release stored `solver_state` after step 2, and ended at `expected_points`."""
    monkeypatch.setattr(iterative, "WORK_ITEM_SECONDS", 999)
    operation, context = (
        OPERATIONS["flow"],
        ExecutionContext(Limits(), str(device) if on_gpu else "cpu", None),
    )
    request = operation.request_schema.model_validate(
        options | {"functional": [{"kind": "interaction"}]}
    )
    with contextlib.nullcontext() if on_gpu else select_kernels(None):
        task = operation.create_task(request, context)
        result = task.run_step({"now": solver_state, "values": np.zeros(3)}, (), StepContext())
    np.testing.assert_allclose(result.points, expected_points, 1e-10)


def test_flow_request_sets_every_flow_option():
    options = {
        "scheme": "jko",
        "parameterization": "grid",
        "steps": 2,
        "step_size": 0.5,
        "snapshot_every": 3,
        "tolerance": 0.25,
    }
    payload = {"initial": X, "functional": [ENTROPY]} | options
    schema = OPERATIONS["flow"].request_schema
    actual = schema.model_validate(payload | {"grid": {"bounds": [0, 1]}}).build_flow_options()
    assert {name: getattr(actual, name) for name in options} == options
    assert actual.grid.bounds.tolist() == [0, 1]
    request = schema.model_validate(payload | {"parameterization": "neural", "n_points": 7})
    assert request.build_flow_options().n_points == 7
    field_names = {field.name for field in dataclasses.fields(FlowOptions)}
    assert field_names == {*options, "grid", "n_points"}
