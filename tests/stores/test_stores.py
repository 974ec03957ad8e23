"""Every version must read the data directories that earlier versions wrote.

    python -m tests.stores.test_stores

writes this version's archive next to the others. A released version's archive never changes.
"""

import json
import shutil
import sqlite3
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from starlette.testclient import TestClient

import slicewise
from slicewise_api.rest.app import create_app
from slicewise_api.telemetry import Telemetry
from slicewise_service.gateway.gateway import Gateway
from slicewise_service.jobs.lifecycle import open_job_manager
from slicewise_service.operations.registry import OPERATIONS
from slicewise_service.settings import Settings
from slicewise_worker.runner import Runner
from tests.api.test_models import MODEL_ACTION_INPUTS

ARCHIVE_DIRECTORY = Path(__file__).parent
CASES_FILE_NAME = "answers.json"
ASYNC_HEADERS = {"Prefer": "respond-async"}


class InProcessService:
    """A gateway and a worker in this process. It has no reaper, so jobs never expire."""

    def __init__(self, directory):
        self.jobs = open_job_manager(Settings(data_dir=directory, redis_url=None, api_keys=None))
        app = create_app(Gateway(self.jobs), Telemetry(self.jobs.store))
        self.http = TestClient(app, base_url="http://localhost/v1/")

    def run_queued_jobs(self):
        runner = Runner(self.jobs, "worker")
        while runner.run_next_work_item():
            pass

    def request_json(self, path, request=None):
        response = self.http.request("GET" if request is None else "POST", path, json=request)
        assert response.status_code == 200, response.text
        return response.json()

    def submit_example(self, name, index=0):
        operation = OPERATIONS[name]
        request = list(operation.examples.values())[index]
        response = self.http.post(operation.route or name, json=request, headers=ASYNC_HEADERS)
        return response.json()["id"]


def generate_requests(service):
    """Create jobs, datasets, collections and models, and yield a (path, request) that uses each."""
    names = ("distance", "flow", "create-collection", *MODEL_ACTION_INPUTS)
    job_ids = [*map(service.submit_example, names), service.submit_example("create-collection", 1)]
    service.run_queued_jobs()
    yield from ((f"jobs/{job_id}/result", None) for job_id in job_ids)
    for body, columns in (
        ("g,x\nb,1\na,2\n", ["x"]),
        ('{"m": [[1, 2], [3, 4]], "g": [5, 6]}', ["m"]),
    ):
        dataset_id = service.http.post("datasets", content=body).json()["id"]
        yield "distance-matrix", {"x": {"dataset": dataset_id, "columns": columns, "group_by": "g"}}
    for collection in service.request_json("collections")["collections"]:
        query = "a dog" if collection["kind"] == "text" else {"measure": [[0, 1]]}
        yield f"collections/{collection['id']}/search", {"queries": [query]}
    for model in service.request_json("models")["models"]:
        for action, x in MODEL_ACTION_INPUTS[model["operation"]].items():
            yield f"models/{model['id']}/{action}", {"n": 2} if x is None else {"x": x}


def write_archive():
    with tempfile.TemporaryDirectory() as directory:
        service = InProcessService(Path(directory))
        cases = [
            (path, request, service.request_json(path, request))
            for path, request in generate_requests(service)
        ]
        queued_id = service.submit_example("distance")
        cases.append((f"jobs/{queued_id}/result", None, cases[0][2]))
        Path(directory, CASES_FILE_NAME).write_text(json.dumps(cases))
        with closing(sqlite3.connect(Path(directory, "jobs.sqlite"))) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        shutil.make_archive(ARCHIVE_DIRECTORY / slicewise.__version__, "zip", directory)


def assert_contains(actual, expected):
    """Compare recursively. `actual` may have more fields, which later versions add."""
    if isinstance(expected, dict):
        for name in expected:
            assert_contains(actual[name], expected[name])
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair)
    elif type(expected) is float:
        assert np.isclose(actual, expected, 1e-4, 1e-5)
    else:
        assert actual == expected


@pytest.mark.parametrize(
    "archive_path", sorted(ARCHIVE_DIRECTORY.glob("*.zip")), ids=lambda path: path.stem
)
def test_archived_data_directory_returns_recorded_responses(archive_path, tmp_path):
    with zipfile.ZipFile(archive_path) as archive:
        archive.extractall(tmp_path)
    service = InProcessService(tmp_path)
    service.run_queued_jobs()
    for path, request, expected in json.loads((tmp_path / CASES_FILE_NAME).read_text()):
        assert_contains(service.request_json(path, request), expected)


if __name__ == "__main__":
    write_archive()
