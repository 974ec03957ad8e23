"""Oversized requests, sent to a gateway with a memory limit."""

import gzip
import http.client
import io
import resource
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

import grpc
import numpy as np
import openpyxl
import pytest
from numpy.lib import format as npy

from slicewise.v1.distances_pb2 import DistanceRequest
from slicewise_service.operations.registry import OPERATIONS
from tests.api.test_problems import assert_problem
from tests.support.messages import expect_rpc_error, pack_array
from tests.support.processes import Deployment, wait_until

MIB = 1 << 20
LARGE_MEASURE = {"points": pack_array(np.ones((150_000, 2), np.float32))}


@pytest.fixture(scope="module")
def limited_service(tmp_path_factory):
    """A gateway that may allocate 1 GiB after startup, and must respond within ten seconds."""
    limits = {"max_body_bytes": 16 * MIB, "max_held_bytes": 2 * MIB, "max_memory_bytes": 512 * MIB}
    limits["max_dataset_bytes"] = 20 * MIB
    with Deployment(tmp_path_factory.mktemp("capped"), workers=0, **limits) as deployment:
        pid = deployment.gateway.process.pid
        data_bytes = int(Path(f"/proc/{pid}/statm").read_text().split()[5]) * resource.getpagesize()
        resource.prlimit(pid, resource.RLIMIT_DATA, (data_bytes + 1024 * MIB,) * 2)
        deployment.http.timeout = 10
        yield deployment
        assert not deployment.read_events("request failed")


def build_oversized_npy_header():
    npy.write_array_header_1_0(
        file := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    )
    return file.getvalue() + bytes(8)


def build_zip_bomb(member, *, workbook=False):
    file = io.BytesIO()
    if workbook:
        openpyxl.Workbook().save(file)
    with (
        zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open(member, "w") as member_file,
    ):
        member_file.write(bytes(100 * MIB))
    return file.getvalue()


def understate_size(archive):
    """Make the archive declare 128 bytes for its 100 MiB member."""
    return archive.replace((100 * MIB).to_bytes(4, "little"), (128).to_bytes(4, "little"))


MALICIOUS_FILES = {
    "npy_oversized_header": (build_oversized_npy_header, 422, "8 bytes"),
    "safetensors_oversized_header": (lambda: b"\xff\xff\xff\x7f\0\0\0\0{}", 422, "corrupt"),
    "mesh_oversized_header": (lambda: b"OFF\n1000000000 1000000000 0\n0 0 0\n", 422, ""),
    "npz_bomb": (lambda: build_zip_bomb("x.npy"), 413, "decompresses"),
    "npz_bomb_understated_size": (lambda: understate_size(build_zip_bomb("x.npy")), 422, "corrupt"),
    "xlsx_bomb": (
        lambda: build_zip_bomb("xl/sharedStrings.xml", workbook=True),
        413,
        "decompresses",
    ),
    "gzip_bomb": (lambda: gzip.compress(bytes(100 * MIB), 1), 413, "decompresses"),
    "many_short_rows": (lambda: gzip.compress(b"1\n" * (15 * MIB), 1), 413, "to read"),
    "many_irregular_rows": (lambda: gzip.compress(b"1\n\n" * (2 * MIB), 1), 413, "to read"),
    "one_long_row": (lambda: gzip.compress(b"1," * (15 * MIB), 1), 413, "to read"),
    "many_json_lists": (lambda: b"[" + b"[[1]]," * (2 * MIB + 500_000) + b"1]", 413, "to read"),
    "deep_nesting": (lambda: b"[" * 100_000, 422, "JSON"),
    "over_max_dataset_bytes": (lambda: bytes(20 * MIB + 1), 413, "max_dataset_bytes"),
}


@pytest.mark.parametrize("name", MALICIOUS_FILES)
def test_malicious_file_is_rejected(limited_service, name):
    build_file, status, message = MALICIOUS_FILES[name]
    assert_problem(
        limited_service.http.post("/v1/datasets", content=build_file()), status, "body", message
    )


def generate_huge_requests(request, model):
    """Yield each integer field's name, and the request with that field set to a billion."""
    for name, schema in model.model_json_schema()["properties"].items():
        if any(member.get("type") == "integer" for member in schema.get("anyOf", [schema])):
            yield name, request | {name: 10**9}


@pytest.mark.parametrize(
    "operation", [o for o in OPERATIONS.values() if o.examples], ids=lambda o: o.name
)
def test_huge_integer_field_is_rejected_or_cheap(limited_service, operation):
    path = f"/v1/{operation.route or operation.name}"
    for example in operation.examples.values():
        for name, request in generate_huge_requests(example, operation.request_schema):
            response = limited_service.http.post(path, json=request, headers={"Prefer": "wait=0"})
            is_closed_form = operation.name in ("barycenter", "cohort") and "steps" not in example
            is_closed_form |= name == "steps" and example.get("method") == "linear"
            is_expensive = name in ("n_projections", "steps") and not is_closed_form
            expected = (413, 422) if is_expensive else (202, 413, 422)
            assert response.status_code in expected, (name, response.text)


def test_full_gateway_rejects_large_requests_and_serves_small_ones(limited_service):
    slow_upload = http.client.HTTPConnection(urlsplit(limited_service.url).netloc)
    slow_upload.request("POST", "/v1/distance", bytes(2 * MIB), {"Content-Length": str(3 * MIB)})
    large_request = DistanceRequest(x=LARGE_MEASURE, y=LARGE_MEASURE, wait_seconds=0)

    def is_full():
        try:
            return not limited_service.rpc.Distance(large_request)
        except grpc.RpcError:
            return True

    wait_until(is_full)
    with expect_rpc_error("UNAVAILABLE", message="max_held_bytes"):
        limited_service.rpc.Distance(large_request)
    assert (
        limited_service.http.post("/v1/distance", json={"x": [0], "y": [3]}).json()["distance"] == 3
    )
    slow_upload.close()
    wait_until(lambda: not is_full())


def test_waiting_request_releases_memory_reservation(limited_service):
    def count_queued_jobs():
        return limited_service.read_metrics()[("slicewise_jobs", "queued")]

    request = DistanceRequest(x=LARGE_MEASURE, y=LARGE_MEASURE, n_projections=5000, wait_seconds=60)
    before, calls = count_queued_jobs(), []
    for count in (1, 2, 3):
        calls.append(limited_service.rpc.Distance.future(request))
        wait_until(lambda count=count: count_queued_jobs() == before + count, 30)
    assert all(call.cancel() for call in calls)
