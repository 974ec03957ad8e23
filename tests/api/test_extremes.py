"""Values near the limits of float64, and labels that contain control or formula characters."""

import csv
import io
import json

import numpy as np
import pytest

from slicewise.v1.jobs_pb2 import JobRequest
from tests.support.messages import expect_rpc_error
from tests.support.processes import wait_until

X, Y, Z = np.random.default_rng(0).gamma(2, size=(3, 12, 2)) / 10
SAMPLES_1D = np.random.default_rng(1).gamma(np.arange(1, 7)[:, None], size=(6, 9)) / 20
PAIR, MEASURE_SET, STEPS = {"x": X, "y": Y}, {"x": [X, Y, Z]}, {"steps": 5}
TERM = {"kind": "sliced_wasserstein", "target": Y}

#: The operation, the request, a result field, and that field's degree of homogeneity in the data.
CASES = {
    "distance": ("distance", PAIR, "distance", 1),
    "float32": ("distance", PAIR | {"precision": "float32"}, "distance", 1),
    "p=1": ("distance", PAIR | {"p": 1}, "interval", 1),
    "exact": ("distance", PAIR | {"p": 1, "method": "exact"}, "distance", 1),
    "max": ("distance", PAIR | {"p": 1, "aggregate": "max"}, "distance", 1),
    "standardized": ("distance", PAIR | {"standardize": True}, "distance", 0),
    "usw": ("distance", PAIR | {"p": 1, "unbalanced": {}}, "cost", 1),
    "suot": ("distance", PAIR | {"unbalanced": {"method": "suot"}}, "distance", 1),
    "matrix": ("distance-matrix", MEASURE_SET, "distances", 1),
    "intervals": ("distance-matrix", MEASURE_SET | {"intervals": True}, "intervals", 1),
    "project": ("project", {"x": X}, "coordinates", 1),
    "embed": ("embed", MEASURE_SET, "features", 1),
    "kernel": ("kernel", MEASURE_SET, "kernel", 0),
    "two-sample test": ("two-sample-test", PAIR, "p_value", 0),
    "plan": ("plan", PAIR, "distance", 1),
    "plan with p=40": ("plan", PAIR | {"p": 40}, "distance", 1),
    "exact plan": ("plan", PAIR | {"method": "exact"}, "columns", 0),
    "flow": ("flow", {"initial": X, "functional": [TERM]} | STEPS, "points", 1),
    "barycenter": ("barycenter", {"measures": [X, Y]} | STEPS, "points", 1),
    "1d barycenter": ("barycenter", {"measures": list(SAMPLES_1D)}, "points", 1),
    "busemann": (
        "busemann",
        {"origin": SAMPLES_1D[0], "through": 2 * SAMPLES_1D[0], "measures": list(SAMPLES_1D)},
        "values",
        1,
    ),
    "pca": ("pca", {"measures": list(SAMPLES_1D)}, "scores", 1),
    "match": ("match", PAIR, "columns", 0),
    "hadamard": ("match", PAIR | {"method": "hadamard"}, "columns", 0),
    "gromov": ("match", PAIR | {"method": "gromov_wasserstein"}, "columns", 0),
    "adapt": ("adapt", {"source": X, "target": Y} | STEPS, "points", 1),
    "transform": ("adapt", {"source": X, "target": Y, "method": "transform"} | STEPS, "points", 1),
    "autoencoder": (
        "autoencoder",
        {"x": X, "hidden": [4], "latent_dim": 2} | STEPS,
        "prior_distance",
        0,
    ),
    "prototypes": (
        "prototypes",
        {"x": X, "labels": [0, 1] * 6, "hidden": [4]} | STEPS,
        "values",
        0,
    ),
    "regress": (
        "regress",
        {"x": list(SAMPLES_1D), "targets": [1, 2, 3, 4, 5, 6]},
        "predictions",
        0,
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_result_scales_with_data_or_error_says_to_rescale(service, case):
    operation, request, field, degree = case

    def post_scaled_request(scale):
        body = json.dumps(request, default=lambda array: (array * scale).tolist())
        return service.http.post(f"/v1/{operation}", content=body, headers={"Prefer": "wait=60"})

    expected = np.array(post_scaled_request(1).json()[field], float)
    for exponent in (995, 500, 200, 30, -30, -200, -500, -995):  # scaling by 2^k is exact
        if (response := post_scaled_request(2.0**exponent)).status_code == 422:
            assert "rescale" in response.json()["detail"], exponent
        else:
            actual = np.array(response.json()[field], float) / (2.0**exponent) ** degree
            np.testing.assert_allclose(actual, expected, 2e-3, 1e-6, err_msg=str(exponent))


def test_special_characters_are_escaped_in_logs_headers_and_exports(service):
    special_text = '=1+1\r\nSet-Cookie: a\n{"event": "forged"}\n\x1b[2J<b>'
    request = {"x": {"measures": [[0], [1]], "labels": [special_text, "b"]}}
    job_id = service.submit_job(
        "distance-matrix", request, **{"X-Request-Id": '"}, {"event": "forged"'}
    )
    responses = [service.get_result(job_id), service.http.get(f"/v1/jobs/{job_id}/table")]
    assert responses[0].json()["x_labels"][0] == special_text
    assert list(csv.reader(io.StringIO(responses[1].text, newline="")))[1][0] == f"'{special_text}"

    documents = {"documents": [{"id": special_text, "measure": [0], "label": special_text}]}
    path = f"/v1/collections/{service.http.post('/v1/collections', json=documents).json()['id']}"
    assert service.http.get(f"{path}/documents").json()["documents"][0]["label"] == special_text
    responses += [
        service.http.post("/v1/distance", json={special_text: 1}),
        service.http.get("/v1/jobs/%0D%0ASet-Cookie:%20a%0A%7B%22event%22:%22forged%22%7D%0A/"),
        service.http.delete(path, headers={"X-Request-Id": "last-request"}),
    ]
    with expect_rpc_error("NOT_FOUND"):
        service.rpc.GetJob(JobRequest(id=special_text))
    assert not any("set-cookie" in response.headers for response in responses)
    wait_until(lambda: "last-request" in service.gateway.log_path.read_text())
    assert not service.read_events("forged")
    assert "\x1b" not in service.gateway.log_path.read_text()
