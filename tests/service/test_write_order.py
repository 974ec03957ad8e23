"""Writes take effect in the order of their acceptance, whichever runs first."""

import random

import pytest

from slicewise_service.jobs.leases import acquire_next_lease
from slicewise_service.jobs.lifecycle import JobQuery
from slicewise_worker import runner
from tests.stores.test_stores import ASYNC_HEADERS, InProcessService


class CollectionClient:
    def __init__(self, service, **request):
        self.service, self.http = service, service.http
        self.id = service.request_json(
            "collections", {"space": "euclidean", "n_projections": 2} | request
        )["id"]
        self.path = f"collections/{self.id}"

    def post_action(self, action, request, *, as_job):
        response = self.http.post(
            f"{self.path}/{action}", json=request, headers=ASYNC_HEADERS if as_job else {}
        )
        assert response.status_code == (202 if as_job else 200), response.text
        return response.json()

    def add_documents(self, ids, version, *, as_job=False):
        measure = [[version], [2 * version]]
        documents = [{"id": item, "measure": measure, "label": version} for item in ids]
        return self.post_action("documents", {"documents": documents}, as_job=as_job)

    def remove_documents(self, ids, *, as_job=False):
        return self.post_action("remove", {"ids": list(ids)}, as_job=as_job)

    def delete_document(self, document_id):
        return self.http.delete(f"{self.path}/documents/{document_id}").status_code

    def list_versions(self):
        documents = self.service.request_json(f"{self.path}/documents")["documents"]
        return [(item["id"], item["label"]) for item in documents]


@pytest.fixture
def deployment(tmp_path, monkeypatch):
    monkeypatch.setenv("SLICEWISE_INLINE_SECONDS", "5")
    return InProcessService(tmp_path)


def run_lease(service, lease):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "acquire_next_lease", lambda *_: lease)
        runner.Runner(service.jobs, "worker").run_next_work_item()


def run_without_commit(service):
    """Run the next job like a worker that is killed just before its commit."""
    lease = acquire_next_lease(service.jobs, "worker")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lease, "commit_result", lambda *_: None)
        run_lease(service, lease)
    return lease


@pytest.mark.parametrize("seed", range(6))
def test_random_schedule_equals_serial_execution(deployment, seed):
    rng, collection, expected, leases = random.Random(seed), CollectionClient(deployment), {}, []
    for version in range(1, 15):
        ids, as_job = rng.sample("abcde", rng.randint(1, 3)), rng.random() < 0.6
        expected = {key: value for key, value in expected.items() if key not in ids}
        if rng.random() < 0.6:
            collection.add_documents(ids, version, as_job=as_job)
            expected |= dict.fromkeys(ids, version)
        else:
            collection.remove_documents(ids, as_job=as_job)
        leases += [acquire_next_lease(deployment.jobs, "worker")] if as_job else []
        rng.shuffle(leases)
        if leases and rng.random() < 0.2:
            run_lease(deployment, leases.pop())
    for lease in leases:
        run_lease(deployment, lease)
    assert {job.state for job in deployment.jobs.list_jobs("default", JobQuery())} == {"succeeded"}
    assert collection.list_versions() == list(expected.items())


def test_delete_finds_document_of_queued_job(deployment):
    collection = CollectionClient(deployment)
    job = collection.add_documents("ab", 1, as_job=True)
    assert [collection.delete_document(item) for item in "bbc"] == [204, 404, 404]
    deployment.run_queued_jobs()
    assert collection.list_versions() == [("a", 1)]
    result = deployment.request_json(f"jobs/{job['id']}/result")
    assert (result["size"], result["added"], result["replaced"]) == (1, 1, 1)


def test_retry_keeps_position_of_first_attempt(deployment):
    collection = CollectionClient(deployment)
    request = {"documents": [{"id": "a", "measure": [1], "label": 1}]}
    for version in (2, 3):
        headers = ASYNC_HEADERS | {"Idempotency-Key": "once"}
        assert deployment.http.post(
            f"{collection.path}/documents", json=request, headers=headers
        ).is_success
        collection.add_documents("a", version)
    deployment.run_queued_jobs()
    assert collection.list_versions() == [("a", 3)]


def test_cancelled_job_has_no_effect_on_other_writes(deployment):
    collection = CollectionClient(deployment)
    collection.add_documents("a", 1, as_job=True)
    deployment.jobs.cancel_job("default", collection.add_documents("ab", 2, as_job=True)["id"])
    assert collection.delete_document("b") == 404
    deployment.run_queued_jobs()
    assert collection.list_versions() == [("a", 1)]


def test_job_that_outlives_its_idempotency_record_is_not_applied_again(deployment, monkeypatch):
    monkeypatch.setattr("slicewise_service.collections.store._MAX_JOB_RECORDS", 1)
    collection = CollectionClient(deployment)
    job = collection.add_documents("a", 1, as_job=True)
    lease = run_without_commit(deployment)
    collection.remove_documents("a", as_job=True)
    deployment.run_queued_jobs()
    run_lease(deployment, lease)
    assert (collection.list_versions(), deployment.request_json(f"jobs/{job['id']}")["state"]) == (
        [],
        "succeeded",
    )


def test_rerun_of_creation_does_not_undo_deletion(deployment):
    deployment.submit_example("create-collection", 1)
    lease = run_without_commit(deployment)
    (created,) = deployment.request_json("collections")["collections"]
    assert deployment.http.delete(f"collections/{created['id']}").status_code == 204
    run_lease(deployment, lease)
    assert deployment.request_json("collections")["collections"] == []


@pytest.mark.parametrize("as_job", [False, True])
def test_collection_is_fitted_to_first_accepted_documents(deployment, as_job):
    collection = CollectionClient(deployment, standardize=True)
    first_job = collection.add_documents("a", 2, as_job=True)
    first_claim = acquire_next_lease(deployment.jobs, "worker")
    collection.add_documents("b", 100, as_job=as_job)
    deployment.run_queued_jobs()
    run_lease(deployment, first_claim)
    assert deployment.request_json(f"jobs/{first_job['id']}/result")["standardization"]["mean"] == [
        3
    ]
