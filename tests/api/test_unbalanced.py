"""Unbalanced transport through the service's protocols and tasks."""

import math

import numpy as np
import pytest

import slicewise as sw
from slicewise.v1.distances_pb2 import DistanceRequest
from slicewise.v1.transport_pb2 import BarycenterRequest, PlanRequest
from slicewise_service.tasks import unbalanced as unbalanced_task
from slicewise_service.tasks.task import StepContext
from tests.api.test_problems import assert_problem
from tests.support.messages import pack_array, unpack_array
from tests.support.oracles import compute_slice_costs, solve_convex_unbalanced
from tests.support.tasks import prepare_operation, run_operation

LINE = ([0, 1, 3], [0.2, 0.5, 0.3]), ([0.4, 2, 7], [0.5, 0.25, 0.25])
PLANE = ([[0, 1], [2, 2], [3, 0]], [2, 1, 2]), ([[5, 4], [4, 1], [1, 6]], [1, 0.5, 1])


def build_pair_request(x, y):
    return {
        name: {"points": measure[0], "weights": measure[1]}
        for name, measure in (("x", x), ("y", y))
    }


@pytest.mark.parametrize("method", ["usw", "suot"])
@pytest.mark.parametrize(("measures", "rho"), [(LINE, 0.1), (LINE, 10), (PLANE, 5)])
def test_default_options_converge_with_unnormalized_masses(service, method, measures, rho):
    (x, a), (y, b) = measures
    directions = np.eye(np.ndim(x)).tolist()
    request = build_pair_request(*measures) | {
        "directions": directions,
        "unbalanced": {"method": method, "rho": rho},
    }
    actual = service.http.post("/v1/distance", json=request).json()
    tables = compute_slice_costs(x, y, sw.Euclidean(), directions, 2)
    groups = tables[:, None] if method == "suot" else [tables]
    expected = np.mean([solve_convex_unbalanced(group, a, b, (rho, rho))[0] for group in groups])
    assert (actual["converged"], actual["rho"]) == (True, [rho, rho])
    assert (actual["cost"], actual["gap"]) == (
        pytest.approx(expected, 1.1e-4),
        pytest.approx(0, abs=1e-4),
    )


def test_fixed_marginal_is_null_on_rest_and_infinite_on_grpc(service):
    request = build_pair_request(*PLANE) | {
        "unbalanced": {"rho": [2, None]},
        "gradients": ["x", "x_weights"],
    }
    rest_result = service.http.post("/v1/distance", json=request).json()
    x, y = (
        {"points": pack_array(np.float64(z)), "weights": pack_array(np.float64(w))}
        for z, w in PLANE
    )
    message = DistanceRequest(x=x, y=y, unbalanced={"rho": [2, math.inf]})
    grpc_result = service.rpc.Distance(message).result
    assert (rest_result["rho"], list(grpc_result.rho)) == ([2, None], [2, math.inf])
    assert (grpc_result.cost, unpack_array(grpc_result.x_weights).tolist()) == (
        rest_result["cost"],
        rest_result["x_weights"],
    )
    assert rest_result["y_weights"] == pytest.approx(PLANE[1][1])
    mass_ratios = np.divide(rest_result["x_weights"], PLANE[0][1])
    assert rest_result["gradients"]["x_weights"] == pytest.approx(2 * (1 - mass_ratios), abs=0.05)


def test_grpc_barycenter_and_plan_match_closed_form(service):
    x, y = ({"points": pack_array(np.float64(z))} for z in ([0, 2], [7, 5]))
    barycenter = service.rpc.Barycenter(BarycenterRequest(measures={"measures": [x, y]})).result
    actual = service.rpc.Plan(PlanRequest(x=x, y=y)).result
    assert unpack_array(barycenter.points).tolist() == [[2.5], [4.5]]
    assert (unpack_array(actual.columns).tolist(), actual.cost) == ([1, 0], 25)


@pytest.mark.parametrize("rho", [None, [1, 3]])
@pytest.mark.parametrize("has_y", [False, True])
def test_tiled_matrix_matches_library(rng, monkeypatch, rho, has_y):
    xs = [rng.normal(size=(n, 2)) for n in (5, 9, 3, 7, 6)]
    ys = xs[:3] if has_y else None
    request = {"x": xs, "y": ys, "unbalanced": {"rho": rho}, "n_projections": 16, "intervals": True}
    expected = sw.distance_matrix(
        xs, ys, unbalanced=sw.Unbalanced(rho=rho), n_projections=16, intervals=True
    )
    monkeypatch.setattr(unbalanced_task, "TILE_SECONDS", 0.01)
    assert (
        prepare_operation("distance-matrix", request).run_step(None, (), StepContext()).tile_count
        > 2
    )
    actual = run_operation("distance-matrix", request)
    assert actual["distances"] == pytest.approx(expected.distances.numpy(), 1e-4)
    assert actual["intervals"] == pytest.approx(expected.intervals.numpy(), 1e-3)
    assert (actual["converged"], tuple(actual["rho"])) == (True, expected.rho)


@pytest.mark.parametrize(
    ("route", "changes", "status", "field", "message"),
    [
        ("distance", {"unbalanced": {"rho": 0}}, 422, "unbalanced.rho", "above 0"),
        ("distance", {"unbalanced": {"rho": [1, -1]}}, 422, "unbalanced.rho", "above 0"),
        ("distance", {"unbalanced": {"rho": "1"}}, 422, "unbalanced.rho[0]", "number"),
        ("distance", {"unbalanced": {"reg": 1}}, 422, "unbalanced.reg", "unknown field"),
        (
            "distance",
            {"unbalanced": {}, "y": {"points": [1], "weights": [0]}},
            422,
            "y.weights",
            "zero",
        ),
        ("distance", {"unbalanced": {}, "y": "uniform", "space": "circle"}, 422, "y", "reweight"),
        ("plan", {"method": "sliced"}, 422, "method", "expected"),
        ("barycenter", {"weights": [1]}, 422, "weights", "each of 2"),
        ("barycenter", {"n_points": 10**11}, 413, "n_points", "memory"),
    ],
)
def test_invalid_request_error_names_field(service, route, changes, status, field, message):
    request = {"measures": [[0], [1]]} if route == "barycenter" else {"x": [0], "y": [1]}
    assert_problem(
        service.http.post(f"/v1/{route}", json=request | changes), status, field, message
    )


def test_small_long_running_request_becomes_job_with_progress(service, rng):
    x, y = rng.normal(size=(2, 300, 2)).tolist()
    nonterminating = {"rho": 1e-4, "tolerance": 0, "max_iterations": 10**9}
    request = {"x": x, "y": y, "unbalanced": nonterminating}
    response = service.http.post("/v1/distance", json=request, headers={"Prefer": "wait=0.3"})
    assert response.status_code == 202
    service.wait_for_progress(response.json()["id"])
    assert service.http.delete(response.headers["location"]).status_code == 204
