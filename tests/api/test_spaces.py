"""Every operation in every space returns the library's result, over both protocols."""

import numpy as np
import pytest
from google.protobuf.message_factory import GetMessageClass
from numpy.testing import assert_allclose

import slicewise as sw
from slicewise_api.rpc.operations import SERVICE
from tests.api.test_problems import assert_problem
from tests.support.geometries import GEOMETRIES
from tests.support.messages import pack_array, unpack_array

FEW_DIRECTIONS = {"n_projections": 5}


def convert_to_json(value):
    if isinstance(value, dict):
        return {name: convert_to_json(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(convert_to_json, value))
    return value.tolist() if isinstance(value, np.ndarray) else value


def build_measure_message(value):
    if isinstance(value, list):
        return {"measures": list(map(build_measure_message, value))}
    return {"uniform": True} if isinstance(value, str) else {"points": pack_array(value)}


def call_grpc(service, name, request):
    method = SERVICE.methods_by_name[name.title().replace("-", "")]
    fields = {k: build_measure_message(v) if k in "xy" else v for k, v in request.items()}
    if distribution := fields.get("distribution"):
        fields["distribution"] = distribution | {"mean": pack_array(distribution["mean"])}
    return getattr(service.rpc, method.name)(GetMessageClass(method.input_type)(**fields)).result


@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
def test_every_operation_matches_library(service, geometry, rng):
    x, y, z = (geometry.sample_points(rng, n) for n in (5, 7, 4))
    distribution = {"kind": "wrapped_normal", "mean": x[0]}
    calls = [
        ("distance", {"x": x, "y": y, **FEW_DIRECTIONS}, "distance"),
        ("distance", {"x": x, "y": y, "method": "exact"}, "cost"),
        ("distance", {"x": x, "y": y, "aggregate": "max", **FEW_DIRECTIONS}, "direction"),
        ("distance-matrix", {"x": [x, y], "y": [z], **FEW_DIRECTIONS}, "distances"),
        ("project", {"x": x, **FEW_DIRECTIONS}, "coordinates"),
        ("project", {"x": x, **FEW_DIRECTIONS}, "directions"),
        ("embed", {"x": [x, y], "n_quantiles": 3, **FEW_DIRECTIONS}, "features"),
        ("kernel", {"x": [x, y, z], **FEW_DIRECTIONS}, "kernel"),
        ("two-sample-test", {"x": x, "y": y, "n_permutations": 50, **FEW_DIRECTIONS}, "p_value"),
        ("sample", {"distribution": distribution, "n": 3, "seed": 4}, "points"),
    ]
    if geometry.space.is_circular:
        calls.append(("distance", {"x": x, "y": "uniform", **FEW_DIRECTIONS}, "cost"))
    for name, request, field in calls:
        options = request | {"space": geometry.space}
        inputs = [options.pop(key) for key in "xy" if key in options]
        options |= {"distribution": sw.WrappedNormal(x[0])} if name == "sample" else {}
        expected = getattr(getattr(sw, name.replace("-", "_"))(*inputs, **options), field)
        request = request | {"space": geometry.request}
        response = service.http.post(f"/v1/{name}", json=convert_to_json(request))
        assert response.status_code == 200, response.text
        assert_allclose(response.json()[field], expected, 1e-7, 1e-9, err_msg=name)
        actual = getattr(call_grpc(service, name, request), field)
        assert_allclose(
            actual if np.isscalar(actual) else unpack_array(actual), expected, 1e-7, 1e-9
        )
        job = service.get_result(service.submit_job(name, convert_to_json(request)))
        assert_allclose(job.json()[field], expected, 1e-7, 1e-9, err_msg=name)


CIRCLE = {"kind": "circle", "period": 4}
EQUATOR = [[[1, 0, 0], [0, 1, 0]]]


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({"x": [0.5, 3.5], "y": [1, 0], "space": CIRCLE, "p": 1}, 0.5),
        ({"x": {"points": [0, 2], "weights": [3, 1]}, "y": [7], "space": CIRCLE}, 1),
        ({"x": [1], "y": "uniform", "space": CIRCLE}, 4 / 12**0.5),
        ({"x": [[1, 0, 0]], "y": [[-1, 0, 0]], "space": "sphere", "directions": EQUATOR}, 0.5),
        ({"x": [[0, 0]], "y": [[0.3, 0]], "space": "poincare", "directions": [[0, 1]]}, 0),
        (
            {
                "x": [[np.cosh(30), 0, np.sinh(30)]],
                "y": [[1, 0, 0]],
                "space": "lorentz",
                "directions": [[0, 1]],
            },
            30,
        ),
        ({"x": [[[0]]], "y": [[[np.e - 1]]], "space": {"kind": "spd", "ridge": 1}}, 1),
    ],
)
def test_distance_matches_closed_form(service, request_, expected):
    actual = service.http.post("/v1/distance", json=request_).json()
    assert actual["distance"] == pytest.approx(expected, abs=1e-12)


def test_dataset_columns_are_ordered_by_latitude_and_longitude_names(service):
    tables = ("Longitude,Latitude\n10,50\n20,40\n", "lat;lng\n50;10\n40;20\n")
    x, y = ({"dataset": service.http.post("/v1/datasets", content=t).json()["id"]} for t in tables)
    request = {"x": x, "y": y, "space": {"kind": "sphere", "coordinates": "lat_lon"}}
    assert service.http.post("/v1/distance", json=request).json()["distance"] == 0


def test_tiled_two_sample_test_matches_library(service, rng):
    x, y = rng.normal(size=(2, 3000, 2))
    job_id = service.submit_job(
        "two-sample-test", convert_to_json({"x": x, "y": y, "n_permutations": 700})
    )
    assert service.get_result(job_id).json() == vars(sw.two_sample_test(x, y, n_permutations=700))
    assert [e["tile"] for e in service.read_events("work item completed") if e["job"] == job_id][
        :3
    ] == [
        None,
        0,
        1,
    ]


POINT_PAIR = {"x": [[0, 0.5]], "y": [[0, 0.1]]}
GAUSSIAN = {"kind": "gaussian", "mean": 0}


@pytest.mark.parametrize(
    ("name", "request_", "status", "field", "message"),
    [
        ("distance", POINT_PAIR | {"space": "spere"}, 422, "space.kind", "sphere"),
        (
            "distance",
            POINT_PAIR | {"space": {"kind": "spd", "period": 2}},
            422,
            "space.period",
            "not an option",
        ),
        (
            "distance",
            POINT_PAIR | {"space": {"kind": "lorentz", "curvature": 1}},
            422,
            "space.curvature",
            "negative",
        ),
        ("distance", POINT_PAIR | {"space": "product"}, 422, "space.factors", "empty"),
        (
            "distance",
            POINT_PAIR | {"space": {"kind": "product", "factors": [{"kind": "spd", "size": 2}]}},
            422,
            "space.factors[0].size",
            "d²",
        ),
        (
            "distance",
            POINT_PAIR
            | {"space": {"kind": "product", "factors": [{"kind": "euclidean", "size": 3}]}},
            422,
            "x.points",
            "(n, 3)",
        ),
        ("distance", POINT_PAIR | {"space": "circle"}, 422, "x.points", "angles"),
        (
            "distance",
            POINT_PAIR | {"space": "poincare", "standardize": True},
            422,
            "standardize",
            "no meaning",
        ),
        (
            "distance",
            POINT_PAIR | {"y": [[0, 2]], "space": "poincare"},
            422,
            "y.points[0]",
            "norm 2",
        ),
        ("distance", POINT_PAIR | {"y": "uniform"}, 422, "y", "circle or sphere"),
        ("distance", POINT_PAIR | {"x": "uniform"}, 422, "x", "only as the y"),
        ("distance", POINT_PAIR | {"aggregate": "max", "tolerance": 0.1}, 422, "tolerance", "mean"),
        (
            "distance",
            {"x": [[2, 1], [1, 2]], "y": [[1]], "space": "spd"},
            422,
            "x.points",
            "list of square",
        ),
        (
            "distance",
            {"x": [[0, 0]] * 20_000, "y": [[1, 1]] * 20_000, "method": "exact"},
            413,
            "x",
            "memory",
        ),
        ("kernel", {"x": [[0], [1]], "p": 1}, 422, "p", "must be 2"),
        ("kernel", {"x": [[0], [1]], "bandwidth": 0}, 422, "bandwidth", "above 0"),
        ("embed", {"x": [[[0, 1]]], "n_quantiles": 10**9}, 413, "x", "memory"),
        ("project", {"x": [[0, 1]] * 5000, "n_projections": 10**6}, 413, "x", "memory"),
        (
            "two-sample-test",
            POINT_PAIR | {"n_permutations": 0},
            422,
            "n_permutations",
            "at least 1",
        ),
        ("sample", {"distribution": GAUSSIAN, "n": 10**10}, 413, "n", "memory"),
        (
            "sample",
            {"distribution": {"kind": "uniform", "dimension": 10**9}, "n": 1},
            413,
            "n",
            "memory",
        ),
        (
            "sample",
            {"distribution": {"kind": "wishart", "scale": [[1]]}, "n": 1},
            422,
            "distribution.degrees_of_freedom",
            "required",
        ),
        (
            "sample",
            {"distribution": GAUSSIAN | {"covariance": -1}, "n": 10**7},
            422,
            "distribution.covariance",
            "negative",
        ),
    ],
)
def test_invalid_input_error_names_its_field(service, name, request_, status, field, message):
    response = service.http.post(f"/v1/{name}", json=request_, headers={"Prefer": "respond-async"})
    assert_problem(response, status, field, message)
