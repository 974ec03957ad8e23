import time

import numpy as np
import ot
import pytest
import torch
from google.protobuf.empty_pb2 import Empty
from numpy.testing import assert_allclose, assert_array_equal

import slicewise as sw
from slicewise.v1.datasets_pb2 import DatasetRequest, UploadRequest
from slicewise.v1.distances_pb2 import DistanceMatrixRequest, DistanceRequest
from slicewise.v1.drift_pb2 import DetectDriftRequest, FitReferenceRequest
from slicewise.v1.jobs_pb2 import WaitRequest
from slicewise.v1.service_pb2 import Result
from tests.support.messages import expect_rpc_error, pack_array, unpack_array
from tests.support.processes import wait_until

LINE = {"points": {"values": [0, 1]}}


def upload_dataset(service, data, chunk_size=1 << 20, **options):
    requests = [
        UploadRequest(data=data[offset : offset + chunk_size])
        for offset in range(0, len(data), chunk_size)
    ]
    options = options if "dtype" in options or "shape" in options else {"size": len(data)} | options
    return service.rpc.UploadDataset(iter([UploadRequest(**options), *requests]))


def test_distance_matches_pot(service, rng):
    x, y, weights = rng.normal(size=(40, 3)), rng.normal(size=(30, 3)), rng.random(40)
    directions = sw.draw_directions(3, n_projections=20).numpy()
    request = DistanceRequest(
        x={"points": pack_array(x), "weights": pack_array(weights)},
        y={"points": {"values": y.ravel(), "shape": y.shape}},
        directions=pack_array(directions),
        p=1.5,
    )
    reply = service.rpc.Distance(request)
    expected = ot.sliced_wasserstein_distance(
        x, y, weights / weights.sum(), p=1.5, projections=directions.T
    )
    assert reply.result.distance == pytest.approx(expected, rel=1e-12)
    assert not reply.result.HasField("standard_error")
    assert not reply.HasField("job_id")


@pytest.mark.parametrize("wait", [10, 1e-6], ids=["inline", "job"])
def test_result_fields_match_rest(service, rng, wait):
    x, y = rng.normal(size=(2, 9, 2))
    options = {"gradients": ["x", "y_weights"], "standardize": True, "tolerance": 0.1, "seed": 5}
    rest_result = service.http.post(
        "/v1/distance", json={"x": x.tolist(), "y": y.tolist(), **options}
    ).json()
    request = DistanceRequest(
        x={"points": pack_array(x)}, y={"points": pack_array(y)}, **options, wait_seconds=wait
    )
    reply = service.rpc.Distance(request)
    result = reply.result
    if wait < 1:
        job = WaitRequest(id=reply.job.id or reply.job_id, wait_seconds=60)
        result = service.rpc.GetResult(job).distance
    assert rest_result == {
        "distance": result.distance,
        "cost": result.cost,
        "standard_error": result.standard_error,
        "interval": list(result.interval),
        "n_projections": result.n_projections,
        "converged": result.converged,
        **dict.fromkeys(("direction", "gap", "iterations", "rho", "x_weights", "y_weights")),
        "lower_bound": None,
        "standardization": {
            f.name: unpack_array(a).tolist() for f, a in result.standardization.ListFields()
        },
        "gradients": {
            name: unpack_array(array).tolist() for name, array in result.gradients.items()
        },
    }


def test_every_measures_variant_gives_same_matrix(service):
    table = upload_dataset(
        service, b"g;x\r\na;0,0\r\na;2,0\r\nb;2,0\r\nb;6,0\r\n", chunk_size=7, decimal="comma"
    )
    assert (list(table.shape), list(table.columns)) == ([4, 2], ["g", "x"])
    variants = [
        {
            "measures": [
                {"points": {"values": [0, 2]}},
                {"points": pack_array(np.array([2, 6], np.uint8))},
            ]
        },
        {"support": {"values": [0, 2, 6]}, "weights": pack_array([[1, 1, 0], [0, 1, 1]])},
        {"stacked": pack_array([[[0], [2]], [[2], [6]]])},
        {"groups": {"dataset": table.id, "group_by": "G"}},
    ]
    for variant in variants:
        result = service.rpc.DistanceMatrix(DistanceMatrixRequest(x=variant, p=1)).result
        assert_allclose(unpack_array(result.distances), [[0, 3], [3, 0]])
    assert result.x_labels == ["a", "b"]


def test_drift_matches_library(service, rng):
    def to_message(table):
        columns = [
            {"name": "size", "numbers": table["size"]},
            {"name": "plan", "texts": table["plan"]},
        ]
        return {"columns": columns}

    reference = {"size": [np.nan, *rng.normal(size=59)], "plan": ["a", "b", ""] * 20}
    batch = reference | {"plan": ["a", "c", ""] * 20}
    fitted = service.rpc.FitReference(
        FitReferenceRequest(data=to_message(reference), wait_seconds=60)
    ).result
    assert [column.kind for column in fitted.columns] == ["numeric", "categorical"]
    request = DetectDriftRequest(model=fitted.model, x=to_message(batch), row_scores=True)
    actual = service.rpc.DetectDrift(request).result
    expected = sw.fit_reference(reference).model.detect_drift(batch)
    assert actual.p_value == pytest.approx(expected.p_value)
    assert (actual.columns[0].new_categories, actual.row_scores.shape) == (["c"], [60])


def test_large_arrays_are_streamed_in_both_directions(service, rng):
    x = rng.standard_normal((40_000, 64), np.float32)
    dataset = upload_dataset(service, x.tobytes(), dtype="float32", shape=x.shape)
    request = DistanceRequest(
        x={"points": {"dataset": dataset.id}},
        y={"points": pack_array(x[:5])},
        gradients=["x"],
        n_projections=8,
        wait_seconds=100,
    )
    job = service.rpc.Distance(request).job  # 10 MB exceeds the channel's message size limit
    assert job.state == "succeeded"
    chunks = service.rpc.DownloadResult(WaitRequest(id=job.id))
    result = Result.FromString(b"".join(chunk.data for chunk in chunks)).distance
    points = torch.tensor(x, requires_grad=True)
    sw.distance(points, x[:5], n_projections=8).cost.backward()
    assert_allclose(unpack_array(result.gradients["x"]), points.grad, rtol=1e-4, atol=1e-10)


def test_datasets_are_shared_with_rest(service):
    dataset = upload_dataset(
        service, np.arange(6, dtype="<i2").tobytes(), dtype="int16", shape=[3, 2]
    )
    assert service.http.get(f"/v1/datasets/{dataset.id}").json()["shape"] == [3, 2]
    assert service.rpc.GetDataset(DatasetRequest(id=dataset.id)) == dataset
    assert service.rpc.ListDatasets(Empty()).datasets[0] == dataset
    request = DistanceMatrixRequest(
        x={"measures": [{"points": {"dataset": dataset.id, "columns": [c]}} for c in "01"]}
    )
    assert_array_equal(
        unpack_array(service.rpc.DistanceMatrix(request).result.distances), 1 - np.eye(2)
    )
    service.rpc.DeleteDataset(DatasetRequest(id=dataset.id))
    with expect_rpc_error("NOT_FOUND"):
        service.rpc.GetDataset(DatasetRequest(id=dataset.id))


@pytest.mark.parametrize("interruption", ["cancelled", "deadline"])
def test_interrupted_upload_stores_nothing(service, interruption):
    def count_uploads():
        return sum(event["route"] == "UploadDataset" for event in service.read_events("request"))

    def generate_requests():
        yield UploadRequest(data=b"1,2\n3,4\n", size=12)
        time.sleep(0.1 if interruption == "cancelled" else 0.5)
        raise ConnectionError  # which makes the client cancel the call

    before, count = service.rpc.ListDatasets(Empty()), count_uploads()
    for _ in range(5):
        assert service.rpc.UploadDataset.future(generate_requests(), timeout=0.3).exception()
    wait_until(lambda: count_uploads() == count + 5)
    assert service.rpc.ListDatasets(Empty()) == before


@pytest.mark.parametrize(
    ("overrides", "field", "message"),
    [
        ({"x": None}, "x", "is required"),
        ({"x": {}}, "x.points", "is required"),
        ({"x": {"points": {}}}, "x.points.dtype", "is required"),
        ({"x": {"points": pack_array([0.0, np.nan])}}, "x.points[1]", "finite"),
        (
            {"x": {"points": pack_array([0.0]) | {"shape": [2**62, 4]}}},
            "x.points.data",
            "has 8 bytes",
        ),
        ({"x": {"points": pack_array([0.0]) | {"dtype": "object"}}}, "x.points.dtype", "float32"),
        ({"x": {"points": {"values": [1], "shape": [2]}}}, "x.points.values", "shape"),
        ({"x": {"points": {"values": [1], "dataset": "d"}}}, "x.points.dataset", "together"),
        ({"x": {"points": {"dataset": "d"}}}, "x.points.dataset", "does not exist"),
        ({"y": LINE | {"weights": {"values": [1, -3]}}}, "y.weights[1]", "negative"),
        ({"p": 0}, "p", "at least 1"),
        ({"p": np.inf}, "p", "finite"),
        ({"n_projections": 0}, "n_projections", "at least 1"),
        ({"sampling": "é" * 100_000}, "sampling", "orthogonal"),
        ({"space": {"kind": "flat"}}, "space.kind", "euclidean"),
        ({"wait_seconds": np.nan}, "wait_seconds", "at least 0"),
    ],
)
def test_invalid_distance_request_reports_field(service, overrides, field, message):
    with expect_rpc_error("INVALID_ARGUMENT", field, message):
        service.rpc.Distance(DistanceRequest(**{"x": LINE, "y": LINE} | overrides))


@pytest.mark.parametrize(
    ("x", "field", "message"),
    [
        ({}, "x", "empty"),
        ({"measures": [LINE], "support": pack_array([1])}, "x.support", "together"),
        ({"measures": [LINE, {"points": pack_array([np.inf])}]}, "x[1].points[0]", "finite"),
        ({"support": pack_array([1])}, "x.weights", "is required"),
        ({"groups": {"dataset": "d"}}, "x.group_by", "is required"),
    ],
)
def test_invalid_measures_report_field(service, x, field, message):
    with expect_rpc_error("INVALID_ARGUMENT", field, message):
        service.rpc.DistanceMatrix(DistanceMatrixRequest(x=x))


@pytest.mark.parametrize(
    ("data", "options", "field", "message"),
    [
        (b"123", {"dtype": "float32", "shape": [1]}, "data", "needs 4"),
        (b"", {"dtype": "float32", "shape": [0]}, "shape", "empty"),
        (b"1234", {"shape": [1]}, "dtype", "is required"),
        (b"1,2", {"decimal": "dot"}, "decimal", "point"),
        (b"1,2", {"size": None}, "size", "is required"),
        (b"", {}, "body", ""),
    ],
)
def test_invalid_upload_reports_field(service, data, options, field, message):
    with expect_rpc_error("INVALID_ARGUMENT", field, message):
        upload_dataset(service, data, **options)


def test_unknown_field_and_malformed_message_are_rejected(service):
    send = service.channel.unary_unary("/slicewise.v1.Slicewise/Distance")
    with expect_rpc_error("INVALID_ARGUMENT", "request", "field number 15"):
        send(DistanceRequest(x=LINE, y=LINE).SerializeToString() + bytes([15 << 3, 1]))
    with expect_rpc_error("INVALID_ARGUMENT", "request", "is not a valid DistanceRequest"):
        send(b"\xff\xff")


def test_request_over_limit_is_rejected(service):
    with expect_rpc_error("RESOURCE_EXHAUSTED", "n_projections", "limit"):
        service.rpc.Distance(DistanceRequest(x=LINE, y=LINE, n_projections=10**9))


def test_info_matches_rest(service):
    info, rest_result = service.rpc.GetInfo(Empty()), service.http.get("/v1/info").json()
    assert info.operations == rest_result["operations"]
    assert {field.name: value for field, value in info.limits.ListFields()} == rest_result["limits"]
