import copy
import io
import json
import math
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slicewise_service.operations.registry import OPERATIONS
from tests.support.processes import Deployment

X = [[1, 0], [2, 3], [-1, 2]]
PACKED = {"dtype": "float32", "shape": [1, 2], "data": "AAAAAAAAgD8="}


def assert_problem(response, status, field=None, message=""):
    assert response.status_code == status, response.text[:1000]
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert problem.keys() == {"type", "title", "status", "detail", "errors"}
    assert message in problem["detail"]
    if field:
        assert problem["errors"][0]["field"] == field


@pytest.mark.parametrize(
    ("overrides", "status", "field", "message"),
    [
        ({"x": [[0, 0], [1, math.nan]]}, 422, "x.points[1][1]", "finite"),
        ({"x": [[0, 0], [None, 1]]}, 422, "x.points[1][0]", "missing"),
        ({"x": [0] * 10**5 + ["9" * 10**6]}, 422, "x.points[100000]", "must be a number"),
        ({"x": [[0, 0], [1]]}, 422, "x.points[1]", "ragged"),
        ({"x": []}, 422, "x.points", "empty"),
        ({"x": "text"}, 422, "x.points", "list of numbers"),
        ({"x": {"point": X}}, 422, "x.point", "did you mean 'points'"),
        ({"y": [[1, 2, 3]]}, 422, "y", "dimension"),
        ({"x": {"points": X, "weights": [1, 1]}}, 422, "x.weights", "3 points"),
        ({"y": {"points": X, "weights": [1, 1, -3]}}, 422, "y.weights[2]", "negative"),
        ({"x": {"points": X, "weights": [0, 0, 0]}}, 422, "x.weights", "all zero"),
        ({"x": PACKED | {"shape": [10**12, 2]}}, 422, "x.points.data", "8 bytes"),
        ({"x": PACKED | {"data": "é!"}}, 422, "x.points.data", "base64"),
        ({"x": PACKED | {"dtype": "object"}}, 422, "x.points.dtype", "float32"),
        ({"x": PACKED | {"data": "AADAfwAAgD8="}}, 422, "x.points[0][0]", "nan"),
        ({"x": {"dataset": "../../jobs"}}, 422, "x.points.dataset", "does not exist"),
        ({"p": 0.99}, 422, "p", "at least 1"),
        ({"p": math.nan}, 422, "p", "finite"),
        ({"p": "2"}, 422, "p", "number"),
        ({"p": 900, "y": [[90, 90]]}, 422, "p", "overflow"),
        ({"n_projection": 9}, 422, "n_projection", "did you mean 'n_projections'"),
        ({"space": "torus"}, 422, "space.kind", "euclidean"),
        ({"gradients": ["z"]}, 422, "gradients[0]", "x_weights"),
        ({"n_projections": 10**9}, 413, "n_projections", "1,000,000"),
        (
            {"x": [[0] * 3000], "y": [[1] * 3000], "n_projections": 10**6},
            413,
            "n_projections",
            "memory",
        ),
    ],
)
def test_invalid_distance_request_reports_field_and_reason(
    service, overrides, status, field, message
):
    body = json.dumps({"x": X, "y": X} | overrides)
    assert_problem(service.http.post("/v1/distance", content=body), status, field, message)


@pytest.mark.parametrize(
    ("payload", "status", "field", "message"),
    [
        ({}, 422, "x", "required"),
        ({"x": []}, 422, "x", "empty"),
        ({"x": [X], "y": []}, 422, "y", "empty"),
        ({"x": [X, [[0, None]]]}, 422, "x[1].points[0][1]", "missing"),
        ({"x": [X, [1, 2]]}, 422, "x[1].points", "dimension"),
        ({"x": [X], "y": [[1, 2]]}, 422, "y", "dimension"),
        ({"x": PACKED}, 422, "x", "group_by"),
        ({"x": {"support": X}}, 422, "x.weights", "required"),
        ({"x": {"support": X, "weights": [[1, 1, 1], [0, 0, 0]]}}, 422, "x.weights[1]", "all zero"),
        ({"x": [[0]] * 20_001}, 413, "x", "400,000,000 entries"),
        ({"x": [X] * 3000, "n_projections": 10**6}, 413, "x", "max_job_seconds"),
    ],
)
def test_invalid_matrix_request_is_rejected_before_submission(
    service, payload, status, field, message
):
    response = service.http.post(
        "/v1/distance-matrix", json=payload, headers={"Prefer": "respond-async"}
    )
    assert_problem(response, status, field, message)


@pytest.mark.parametrize("body", [b"", b"{", b"\xff\xfe", b"[" * 100_000, b'{"x": "\\ud800"}'])
def test_malformed_json_body_is_rejected(service, body):
    assert_problem(service.http.post("/v1/distance", content=body), 400, "body", "JSON")


def test_routing_query_and_header_errors_are_problems(service):
    http, pair = service.http, {"x": X, "y": X}
    assert_problem(http.post("/v1/distance", json=[1]), 422, "body", "object")
    assert_problem(http.get("/v1/nothing"), 404)
    assert_problem(http.get("/v1/distance"), 405)
    assert_problem(http.get("/v1/jobs/nothing"), 404, message="no job")
    assert_problem(http.get("/v1/jobs?limit=0"), 422, "limit")
    assert_problem(http.post("/v1/distance?p=1", json=pair), 422, "p", "body")
    assert_problem(http.get("/v1/jobs?stat=failed"), 422, "stat", "did you mean 'state'")
    assert_problem(http.get("/v1/jobs?state=done"), 422, "state", "succeeded")
    assert_problem(http.post("/v1/datasets?keep=1", content="1"), 422, "keep", "keep_seconds")
    assert_problem(http.get("/v1/info?verbose=1"), 422, "verbose", "takes none")
    assert_problem(http.post("/v1/datasets", files={"file": b"1,2"}), 415, "body")


def test_limits_are_published_and_enforced(tmp_path):
    with Deployment(
        tmp_path,
        max_body_bytes=5000,
        max_dataset_bytes=5000,
        max_memory_bytes=50_000,
        max_open_jobs=1,
        workers=0,
    ) as deployment:
        http = deployment.http
        assert http.get("/v1/info").json()["limits"]["max_body_bytes"] == 5000
        assert_problem(http.post("/v1/distance", content=b" " * 5001), 413, "body", "5,000")
        assert_problem(http.post("/v1/datasets", content=iter([b"1\n" * 2000] * 2)), 413, "body")
        response = http.post("/v1/datasets", content=b"1\n" * 2000)
        assert_problem(response, 413, "body", "max_memory_bytes")
        np.save(file := io.BytesIO(), np.ones(500))
        dataset = http.post("/v1/datasets", content=file.getvalue()).json()["id"]
        payload = {"x": [{"dataset": dataset}] * 90}
        assert_problem(
            http.post("/v1/distance-matrix", json=payload), 413, "body", "max_memory_bytes"
        )
        deployment.submit_job("distance", {"x": [0], "y": [1]})
        response = http.post(
            "/v1/distance", json={"x": [0], "y": [1]}, headers={"Prefer": "wait=0"}
        )
        assert_problem(response, 429)
        assert response.headers["retry-after"]


EDGE_VALUES = st.sampled_from(
    [0, -1, 2, 1e-320, 1e300, 10**30, 10**400, math.inf, True, None, "", "x", "qmc"]
)
KEYS = st.sampled_from(
    ["points", "weights", "support", "dataset", "group_by", "labels", "shape", "$array"]
)
JSON_VALUES = st.recursive(
    EDGE_VALUES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=5,
)
EXAMPLES = [
    (name, request)
    for name, operation in OPERATIONS.items()
    for request in operation.examples.values()
]


@settings(max_examples=600)
@given(st.sampled_from(EXAMPLES), JSON_VALUES, st.data())
def test_mutated_request_causes_no_500_and_no_null_result(service, example, replacement, data):
    operation, request = copy.deepcopy(example)
    parent = request
    key = data.draw(
        st.sampled_from([*OPERATIONS[operation].request_schema.model_fields, *request, *request])
    )
    child = parent.get(key)
    while isinstance(child, list | dict) and child and data.draw(st.integers(0, 3)):
        parent = child
        key = data.draw(
            st.sampled_from(list(child) if isinstance(child, dict) else range(len(child)))
        )
        child = parent[key]
    parent[key] = replacement
    path = f"/v1/{OPERATIONS[operation].route or operation}"
    response = service.http.post(path, content=json.dumps(request), headers={"Prefer": "wait=1"})
    assert response.status_code in (200, 202, 413, 422), response.text
    if response.status_code == 202:  # such as a million steps
        service.http.delete(response.headers["location"])
    elif response.status_code == 200:
        text = re.sub(r'"(rho|range)":\[.*?\]', "", response.text)  # in these, null means infinity
        assert not any(
            pattern in text for pattern in ("[null", ",null", '"distance":null', '"cost":null')
        )
    else:
        assert response.json()["errors"]
