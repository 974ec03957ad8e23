"""Small versions of the experiments in benchmarks/flows.py, and stored models."""

import numpy as np
import pytest

from benchmarks import flows
from benchmarks.flows import ENTROPY, build_gaussian, build_potential, post_request
from slicewise.v1.flows_pb2 import FlowRequest
from slicewise.v1.models_pb2 import ModelLogDensityRequest, ModelRequest, ModelSampleRequest
from tests.api.test_problems import assert_problem
from tests.support.messages import expect_rpc_error, pack_array, unpack_array
from tests.support.processes import Deployment

LANGEVIN_REQUEST = {
    "initial": build_gaussian([0, 0]),
    "functional": [build_potential(build_gaussian([1, 2])), ENTROPY],
}
NEURAL_OPTIONS = {"parameterization": "neural", "n_projections": 32}


def test_langevin_matches_ornstein_uhlenbeck_process(service):
    options = {"steps": 600, "step_size": 0.01, "snapshot_every": 50, "n_points": 10_000}
    result = flows.run_ornstein_uhlenbeck_flow(service, 2, 0, **options)
    assert max(result[key] for key in result if "mean" in key or "covariance" in key) < 0.05


@pytest.mark.slow
def test_neural_jko_matches_ornstein_uhlenbeck_mean(service):
    options = {"steps": 40, "step_size": 0.15, "snapshot_every": 4, "n_points": 10_000}
    result = flows.run_ornstein_uhlenbeck_flow(service, 2, 0, **NEURAL_OPTIONS, **options)
    assert max(result["end mean"], result["end covariance"]) < 0.05
    assert result["path mean"] < 0.07  # an implicit step of this size lags by 0.05
    assert result["symmetric KL"] < 0.02


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"n_points": 200, "steps": 40, "step_size": 0.3, "n_projections": 32}, 0.01),
        (
            {"parameterization": "grid", "grid": {"bounds": [-1, 1], "resolution": 25}, "steps": 6},
            0.01,
        ),
        (NEURAL_OPTIONS | {"steps": 12}, 0.02),
    ],
)
def test_interaction_flow_converges_to_ring(service, options, tolerance):
    result = flows.run_ring_flow(service, **options)
    assert result["radius"] == pytest.approx(flows.RADIUS, tolerance)
    assert result["width"] < 5 * tolerance


@pytest.mark.parametrize(
    "options", [{"steps": 300, "n_points": 100}, NEURAL_OPTIONS | {"steps": 12}]
)
def test_bayesian_logistic_regression_matches_map_accuracy_at_any_column_scale(
    service, rng, options
):
    x = rng.normal(size=(1000, 3))
    y = np.sign(x @ [2, -1, 1] + 1 + rng.logistic(size=1000))
    result = flows.run_logistic_flow(service, x * [1, 100, 5] + [0, 300, 0], y, **options)
    assert result["accuracy"] == pytest.approx(result["MAP"], abs=0.0101)


@pytest.mark.parametrize("name", flows.CURVED)
def test_curved_flow_is_closer_to_target_than_independent_sample(service, name):
    result = flows.run_curved_flow(service, name, 60, n_projections=64)
    assert result["W₂ after"] < result["a second sample"]


def test_model_is_accessible_only_to_its_tenant_on_both_protocols(tmp_path):
    with Deployment(tmp_path, api_keys="one:1,two:2", inline_seconds=9) as deployment:
        deployment.http.headers["Authorization"], metadata = (
            "Bearer 1",
            [("authorization", "Bearer 1")],
        )
        result = post_request(
            deployment, "flow", **LANGEVIN_REQUEST, **NEURAL_OPTIONS, steps=4, n_points=7
        )
        model_id, path = result["model"], f"/v1/models/{result['model']}"
        (model_info,) = deployment.http.get("/v1/models").json()["models"]
        assert (model_info["id"], model_info["actions"]) == (model_id, ["sample", "log-density"])
        deployment.http.delete(f"/v1/jobs/{model_info['job']}")
        assert (
            post_request(deployment, f"models/{model_id}/sample", n=7)["points"] == result["points"]
        )
        sample_response = deployment.rpc.ModelSample(
            ModelSampleRequest(model=model_id, n=7), metadata=metadata
        )
        assert unpack_array(sample_response.result.points).tolist() == result["points"]
        request = ModelLogDensityRequest(model=model_id, x=pack_array([[1.0, 2.0]]))
        mode_log_density = unpack_array(
            deployment.rpc.ModelLogDensity(request, metadata=metadata).result.log_density
        )
        assert mode_log_density == pytest.approx([-np.log(2 * np.pi)], abs=0.05)
        assert_problem(
            deployment.http.post(f"{path}/log-density", json={"x": [1]}), 422, "x", "dimension"
        )
        assert_problem(deployment.http.post(f"{path}/sample", json={"n": 10**10}), 413, "n")

        other_tenant_headers = {"Authorization": "Bearer 2"}
        assert deployment.http.get("/v1/models", headers=other_tenant_headers).json() == {
            "models": []
        }
        assert_problem(
            deployment.http.post(f"{path}/sample", json={"n": 1}, headers=other_tenant_headers), 404
        )
        assert_problem(deployment.http.delete(path, headers=other_tenant_headers), 404)

        job = deployment.submit_job(f"models/{model_id}/sample", {"n": 7})
        deployment.rpc.DeleteModel(ModelRequest(id=model_id), metadata=metadata)
        assert deployment.get_result(job).json()["points"] == result["points"]
        assert_problem(deployment.http.get(path), 404, message="no model")


def test_grpc_flow_accepts_measures_and_distributions(service):
    term = {"kind": "wasserstein", "target": {"points": pack_array([4.0])}}
    initial = {"distribution": {"kind": "uniform"}}
    result = service.rpc.Flow(FlowRequest(initial=initial, functional=[term], n_points=3, steps=2))
    assert unpack_array(result.result.points) == pytest.approx(np.full((3, 1), 4))
    with expect_rpc_error("INVALID_ARGUMENT", "initial.points", "together"):
        service.rpc.Flow(FlowRequest(initial=initial | term["target"], functional=[term]))


@pytest.mark.parametrize(
    ("overrides", "status", "field", "message"),
    [
        ({"functional": [{"kind": "potential"}]}, 422, "functional[0].distribution", "required"),
        (
            {"functional": [{"kind": "entropy", "target": [1]}]},
            422,
            "functional[0].target",
            "not a",
        ),
        (
            {"functional": [{"kind": "wasserstein", "target": [[1, None]]}]},
            422,
            "functional[0].target.points[0][1]",
            "missing",
        ),
        ({"scheme": "jko"}, 422, "scheme", "a grid or a neural network"),
        ({"step_size": 5}, 422, "step_size", "diverged at step"),
        ({"n_points": 10**11}, 413, "n_points", "memory"),
        ({"steps": 10**8}, 413, "steps", "limit"),
        ({"steps": 10**5, "snapshot_every": 1}, 413, "snapshot_every", "memory"),
        (
            {"parameterization": "grid", "grid": {"bounds": [0, 1], "resolution": 10**6}},
            413,
            "grid.resolution",
            "memory",
        ),
        (
            {"initial": {"kind": "uniform", "dimension": 10**5}, "parameterization": "neural"},
            413,
            "n_points",
            "memory",
        ),
    ],
)
def test_flow_rejects_invalid_request(service, overrides, status, field, message):
    assert_problem(
        service.http.post("/v1/flow", json=LANGEVIN_REQUEST | overrides), status, field, message
    )
