"""The real service with a worker on a real GPU, compared with results on the CPU."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from tests.support import text_corpus
from tests.support.processes import Deployment, wait_until
from tests.support.tasks import run_operation

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")

DEVICE = "cuda:0"
_RNG = np.random.default_rng(0)
_CLOUDS = [_RNG.normal(size=(size, 3)).round(3).tolist() for size in _RNG.integers(150, 250, 200)]
_INITIAL, _TARGET = _RNG.normal(size=(2, 10_000, 3)).round(3)

# Each is large enough to be routed to the GPU queue.
MATRIX_REQUEST = {"x": _CLOUDS, "n_projections": 1024}
FLOW_REQUEST = {
    "initial": _INITIAL.tolist(),
    "functional": [{"kind": "sliced_wasserstein", "target": (_TARGET + 2).tolist()}],
    "steps": 25,  # near the target, the adaptive step size amplifies rounding on any backend
}
MANY_TILES_REQUEST = MATRIX_REQUEST | {"n_projections": 16_384}
DOCUMENTS = text_corpus.generate_records(_RNG, 2000)
SEARCH_REQUEST = {
    "queries": [record["text"] for record in text_corpus.generate_records(_RNG, 300)],
    "rerank": "none",
}


def wait_for_gpu_result(deployment, job_id, expected_attempts=1):
    response = deployment.get_result(job_id)
    assert response.status_code == 200, response.text
    job = deployment.get_job(job_id)
    assert (job["queue"], job["device"], job["attempts"]) == ("gpu", DEVICE, expected_attempts)
    return response.json()


def run_gpu_job(deployment, operation, request):
    return wait_for_gpu_result(deployment, deployment.submit_job(operation, request))


def check_distance_matrix(deployment):
    actual = run_gpu_job(deployment, "distance-matrix", MATRIX_REQUEST)
    assert_allclose(
        actual["distances"], run_operation("distance-matrix", MATRIX_REQUEST)["distances"]
    )


def check_flow(deployment):
    actual = run_gpu_job(deployment, "flow", FLOW_REQUEST)
    expected = run_operation("flow", FLOW_REQUEST)
    assert_allclose(actual["values"], expected["values"], 1e-9)
    assert_allclose(actual["points"], expected["points"], atol=1e-9)


def check_document_knn(deployment):
    create_request = {"documents": DOCUMENTS, "embeddings": text_corpus.INLINE_EMBEDDINGS}
    collection_id = deployment.run_job("collections", create_request).json()["id"]
    route = f"collections/{collection_id}/search"
    actual = run_gpu_job(deployment, route, SEARCH_REQUEST)["results"]
    expected = text_corpus.build_collection(DOCUMENTS).search(**SEARCH_REQUEST).results
    for actual_hits, expected_hits in zip(actual, expected, strict=True):
        distances = {hit["id"]: hit["distance"] for hit in actual_hits}
        assert distances == pytest.approx(
            dict(text_corpus.get_ids_and_distances(expected_hits)), rel=1e-5
        )


def check_killed_job(deployment):
    expected = run_gpu_job(deployment, "distance-matrix", MANY_TILES_REQUEST)
    job_id = deployment.submit_job("distance-matrix", MANY_TILES_REQUEST)
    wait_until(lambda: deployment.get_job(job_id)["progress"] > 0)
    deployment.crash_worker(job_id)
    assert wait_for_gpu_result(deployment, job_id, expected_attempts=2) == expected


# One test per mode, because separate tests would each start a deployment under `--dist load`.
@pytest.mark.parametrize("mode", ["embedded", "distributed"])
def test_gpu_worker_matches_cpu_and_resumes_after_kill(tmp_path, mode):
    # The lease outlasts the worker's restart, so that the killed job stays in the GPU queue.
    with Deployment(tmp_path, mode, device="auto", lease_seconds=60) as deployment:
        assert deployment.worker.wait_for_event("worker ready")["device"] != "cpu"
        (worker_group,) = deployment.http.get("/v1/info").json()["devices"]
        assert worker_group["device"] == DEVICE
        check_distance_matrix(deployment)
        check_flow(deployment)
        check_document_knn(deployment)
        check_killed_job(deployment)
        assert not deployment.read_events("work item failed on the GPU")
        assert not deployment.read_events("CUDA kernel disabled")
