"""Uploads over `max_body_bytes`, jobs that refer to datasets, and streamed results."""

import base64
import io
import json
import subprocess

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import slicewise as sw
import slicewise_client.session
from slicewise.v1.datasets_pb2 import UploadRequest
from slicewise.v1.distances_pb2 import DistanceRequest
from slicewise.v1.jobs_pb2 import WaitRequest
from slicewise.v1.service_pb2 import ListRequest, Result
from slicewise_api.cli.settings import load_local_settings
from slicewise_client import Client, InputError, Table
from slicewise_service.jobs.lifecycle import open_job_manager
from slicewise_service.settings import Settings
from slicewise_worker.runner import Runner
from tests.api.test_problems import assert_problem
from tests.support.files import write_npy
from tests.support.messages import expect_rpc_error, pack_array, unpack_array
from tests.support.processes import SLICEWISE_COMMAND, Deployment, build_environment

MIB = 1 << 20
LARGE = np.random.default_rng(0).random((20_000, 64), np.float32)  # over max_body_bytes
MEDIUM = LARGE[:5000]


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    """It has no worker, so that a test decides when its jobs run."""
    limits = {"max_body_bytes": 2 * MIB, "max_dataset_bytes": 16 * MIB}
    with Deployment(tmp_path_factory.mktemp("large"), workers=0, **limits) as deployment:
        yield deployment


@pytest.fixture(autouse=True)
def _delete_stored_data(deployment):
    """Deleting every resource must leave no blob."""
    yield
    for kind in ("jobs", "datasets", "collections", "models"):
        for resource in deployment.http.get(f"/v1/{kind}").json()[kind]:
            deployment.http.delete(f"/v1/{kind}/{resource['id']}")
    assert not list(deployment.data_directory.rglob("*.safetensors"))
    assert deployment.http.get("/v1/usage").json()["storage_bytes"] == 0


def run_jobs(deployment):
    runner = Runner(open_job_manager(Settings(**deployment.settings)), "worker")
    while runner.run_next_work_item():
        pass


def run_job(deployment, operation, request):
    job_id = deployment.submit_job(operation, request)
    run_jobs(deployment)
    return deployment.get_result(job_id)


def upload_file(deployment, content):
    response = deployment.http.post("/v1/datasets", content=content)
    assert response.status_code == 201, response.text
    return {"dataset": response.json()["id"]}


def count_stored_bytes(deployment):
    return sum(path.stat().st_size for path in deployment.data_directory.rglob("*.safetensors"))


@pytest.mark.parametrize("points", [MEDIUM, LARGE], ids=["gateway validates", "worker validates"])
def test_jobs_share_a_dataset_and_survive_its_deletion(deployment, points):
    x, y = upload_file(deployment, write_npy(points)), points[:9] + 1
    request, key = {"x": x, "y": y.tolist()}, {"Idempotency-Key": "first"}
    job_ids = [deployment.submit_job("distance", request, **key)]
    job_ids += [deployment.submit_job("distance", request) for _ in range(4)]
    assert count_stored_bytes(deployment) < 1.1 * points.nbytes
    assert deployment.http.delete(f"/v1/datasets/{x['dataset']}").status_code == 204
    assert_problem(deployment.http.post("/v1/distance", json=request), 422, "x.points.dataset")
    assert deployment.submit_job("distance", request, **key) == job_ids[0]
    run_jobs(deployment)
    expected = sw.distance(points, y.astype(float)).distance.item()
    for job_id in job_ids:
        assert deployment.get_result(job_id).json()["distance"] == pytest.approx(expected)
    assert deployment.http.get(f"/v1/jobs/{job_ids[0]}/plot").status_code == 200
    usage = deployment.http.get("/v1/usage").json()
    assert usage["storage_bytes"] == pytest.approx(
        count_stored_bytes(deployment), abs=1000
    )  # without the pins


def test_idempotency_key_matches_datasets_by_content(deployment):
    def post_request(points):
        request = {"x": upload_file(deployment, write_npy(points)), "y": [[0] * 64]}
        headers = {"Idempotency-Key": "key", "Prefer": "respond-async"}
        return deployment.http.post("/v1/distance", json=request, headers=headers)

    assert post_request(LARGE).json()["id"] == post_request(LARGE).json()["id"]
    assert_problem(post_request(LARGE + 1), 422, "Idempotency-Key")


def test_worker_validates_a_request_with_large_datasets(deployment):
    x = upload_file(deployment, write_npy(LARGE))
    assert_problem(run_job(deployment, "distance", {"x": x, "y": [0]}), 422, "y", "dimension")
    assert_problem(run_job(deployment, "distance", {"x": x, "y": x, "p": "a"}), 422, "p")
    request = {"x": x, "y": x, "n_projections": 10**7}
    assert_problem(run_job(deployment, "distance", request), 413)
    response = deployment.http.post("/v1/distance", json={"x": x, "y": {"dataset": "0" * 32}})
    assert_problem(response, 422, "y.dataset", "does not exist")


def test_job_with_a_large_dataset_survives_the_deletion_of_its_model(deployment):
    model = run_job(deployment, "fit-reference", {"data": MEDIUM[:200].tolist()}).json()["model"]
    request = {"x": upload_file(deployment, write_npy(LARGE + 1))}
    job_id = deployment.submit_job(f"models/{model}/detect-drift", request)
    assert deployment.http.delete(f"/v1/models/{model}").status_code == 204
    run_jobs(deployment)
    assert deployment.get_result(job_id).json()["drift_detected"]


def test_queued_search_survives_the_deletion_of_its_collection(deployment):
    documents = [{"id": name, "measure": [value]} for name, value in [("near", 1), ("far", 9)]]
    collection = deployment.http.post("/v1/collections", json={"documents": documents}).json()["id"]
    path, request = f"collections/{collection}/search", {"queries": [{"measure": [0]}]}
    job_id = deployment.submit_job(path, request, **{"Idempotency-Key": "search"})
    assert deployment.http.delete(f"/v1/collections/{collection}").status_code == 204
    assert_problem(deployment.http.post(f"/v1/{path}", json=request), 404)
    assert deployment.submit_job(path, request, **{"Idempotency-Key": "search"}) == job_id
    run_jobs(deployment)
    hits = deployment.get_result(job_id).json()["results"][0]
    assert [(hit["id"], hit["distance"]) for hit in hits] == [("near", 1), ("far", 9)]
    assert deployment.http.get("/v1/usage").json()["collection_bytes"] == 0


@pytest.mark.slow
def test_large_table_is_read_by_another_process(deployment):
    frame = pd.DataFrame(LARGE[:, :20]).add_prefix("c").assign(site=["a", "b"] * 10_000)
    x = upload_file(deployment, iter([frame.to_csv(index=False).encode()])) | {"group_by": "site"}
    expected = sw.distance_matrix([LARGE[::2, :20], LARGE[1::2, :20]]).distances
    assert_allclose(
        run_job(deployment, "distance-matrix", {"x": x}).json()["distances"], expected, 1e-4
    )
    response = deployment.http.post("/v1/datasets", content=b"PAR1\x15" + bytes(3 * MIB))
    assert_problem(response, 422, "body", "corrupt")


def test_grpc_streams_a_large_array_into_a_job(deployment):
    data = LARGE.astype(np.float16).tobytes()
    chunks = [UploadRequest(data=data[i : i + MIB]) for i in range(0, len(data), MIB)]
    first = UploadRequest(dtype="float16", shape=LARGE.shape)
    dataset_id = deployment.rpc.UploadDataset(iter([first, *chunks])).id
    x, y = {"points": {"dataset": dataset_id}}, {"points": pack_array(MEDIUM)}
    job = deployment.rpc.Distance(DistanceRequest(x=x, y=y, wait_seconds=0)).job
    run_jobs(deployment)
    expected = sw.distance(LARGE.astype(np.float16), MEDIUM).distance.item()
    assert deployment.get_result(job.id).json()["distance"] == pytest.approx(expected)
    with expect_rpc_error("INVALID_ARGUMENT", "data", "needs"):
        deployment.rpc.UploadDataset(iter([first, *chunks[1:]]))
    with expect_rpc_error("RESOURCE_EXHAUSTED", "body", "max_dataset_bytes"):
        deployment.rpc.UploadDataset(iter([UploadRequest(dtype="float32", shape=[10**9])]))


def test_every_download_of_a_large_result_has_the_same_values(deployment, rng):
    positions = rng.integers(0, 999, 800) / 8
    expected = np.abs(positions[:, None] - positions)
    request = {"x": positions[:, None].tolist(), "p": 1}
    response = run_job(deployment, "distance-matrix", request)
    assert_array_equal(response.json()["distances"], expected)
    path = response.headers["content-location"].removesuffix("/result")
    packed = deployment.http.get(f"{path}/result?arrays=base64").json()["distances"]
    assert base64.b64decode(packed["data"], validate=True) == expected.tobytes()
    npy, csv = (deployment.http.get(f"{path}/table?format={name}") for name in ("npy", "csv"))
    assert_array_equal(np.load(io.BytesIO(npy.content)), expected)
    assert_array_equal(pd.read_csv(io.BytesIO(csv.content), index_col=0), expected)
    preview = deployment.http.get(f"{path}/table?format=preview").json()
    assert preview["rows"][99][1:] == expected[99, :11].tolist()
    chunks = deployment.rpc.DownloadResult(WaitRequest(id=path.rpartition("/")[2]))
    result = Result.FromString(b"".join(chunk.data for chunk in chunks))
    assert_array_equal(unpack_array(result.distance_matrix.distances), expected)


def test_large_gradients_are_streamed_inside_a_protobuf_map(deployment):
    x = upload_file(deployment, write_npy(MEDIUM))
    response = run_job(deployment, "distance", {"x": x, "y": [[0] * 64], "gradients": ["x", "y"]})
    job_id = response.headers["content-location"].split("/")[-2]
    gradients = deployment.rpc.GetResult(WaitRequest(id=job_id)).distance.gradients
    for name, expected in response.json()["gradients"].items():
        assert_allclose(unpack_array(gradients[name]), expected, 1e-6)


def test_datasets_are_paged(deployment):
    ids = [upload_file(deployment, f"[{index}]")["dataset"] for index in range(4)][::-1]
    page = deployment.http.get("/v1/datasets?limit=2&offset=1").json()["datasets"]
    assert [dataset["id"] for dataset in page] == ids[1:3]
    assert [d.id for d in deployment.rpc.ListDatasets(ListRequest(offset=3)).datasets] == ids[3:]


def test_client_accepts_a_dataset_or_its_id_wherever_it_accepts_a_file(deployment):
    with Client(deployment.url, trust_env=False) as client:
        dataset = client.upload(pd.DataFrame({"a": [0, 1], "b": [3, 4]}))
        x, y = Table(dataset, columns=["a"]), Table(dataset.id, columns=["b"])
        assert client.distance(x, y).distance == 3
        assert client.distance(dataset.id, dataset, x_weights=[1, 1]).distance == 0
        with pytest.raises(ValueError, match="header must be passed to upload"):
            client.distance(Table(dataset, header=True), [0])


def test_client_streams_a_file_and_checks_the_limit_first(deployment, tmp_path, monkeypatch):
    monkeypatch.setattr("slicewise_client.uploads._MIN_MAPPED_BYTES", 1)
    monkeypatch.setattr(slicewise_client.session, "_MAX_UNCHECKED_BYTES", MIB)
    np.save(path := tmp_path / "x.npy", LARGE)
    methods = []
    hooks = {"request": [lambda request: methods.append(request.method)]}
    with Client(deployment.url, trust_env=False, event_hooks=hooks) as client:
        with pytest.raises(InputError, match="max_dataset_bytes"):
            client.upload(np.zeros(3 * MIB))
        assert "POST" not in methods
        assert client.upload(path).shape == list(LARGE.shape)


def test_local_command_has_only_the_limits_that_are_set(monkeypatch, tmp_path):
    monkeypatch.setenv("SLICEWISE_MAX_JOB_SECONDS", "5")
    settings, defaults = load_local_settings(tmp_path), Settings()
    assert settings.max_job_seconds == 5
    assert settings.max_matrix_entries > defaults.max_matrix_entries
    np.save(path := tmp_path / "x.npy", LARGE)
    command = [*SLICEWISE_COMMAND, "distance", path, path, "--json"]
    environment = build_environment(data_dir=tmp_path, max_memory_bytes=20 * MIB)
    assert json.loads(subprocess.check_output(command, env=environment))["distance"] == 0
