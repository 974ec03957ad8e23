"""Names in jobs and models, and the parts of a job that can be exported."""

import csv

import pytest

from slicewise.v1.jobs_pb2 import WaitRequest
from tests.api.test_problems import assert_problem


def upload_table(service, name, content):
    response = service.http.post("/v1/datasets", params={"name": name}, content=content)
    return {"dataset": response.json()["id"]}


def read_table(service, job_id, query=""):
    assert service.get_job(job_id, wait=100)["state"] == "succeeded"
    return list(csv.reader(service.http.get(f"/v1/jobs/{job_id}/table{query}").text.splitlines()))


def test_model_keeps_the_names_of_its_files_and_columns(service):
    source = upload_table(service, "old.csv", "height,mass\n0,0\n1,2\n3,1\n")
    target = upload_table(service, "new.csv", "height,mass\n5,0\n6,2\n8,1\n")
    job_id = service.submit_job("adapt", {"source": source, "target": target, "method": "linear"})
    model_id = service.get_result(job_id).json()["model"]
    assert service.rpc.GetJob(WaitRequest(id=job_id)).inputs == {
        "source": "old.csv",
        "target": "new.csv",
    }
    assert service.http.get(f"/v1/models/{model_id}").json()["name"] == "old.csv, new.csv"
    header, row = read_table(
        service, service.submit_job(f"models/{model_id}/transform", {"x": [[1, 1]]})
    )
    assert (header, list(map(float, row))) == (["height", "mass"], pytest.approx([6, 1], abs=0.05))
    for part in ("barycenters", "snapshot"):
        assert_problem(
            service.http.get(f"/v1/jobs/{job_id}/table?part={part}"), 404, message="has no"
        )


def test_snapshot_of_weights_is_exported_with_its_support(service):
    measures = {"support": [[0, 0], [1, 0], [2, 1]], "weights": [[4, 1, 0], [0, 1, 2]]}
    job_id = service.submit_job("barycenter", {"measures": measures, "steps": 3})
    assert read_table(service, job_id, "?part=snapshot") == read_table(service, job_id)
