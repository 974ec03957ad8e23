import ssl
import subprocess
import sys

import grpc
import httpx
import pytest
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from slicewise.v1.service_pb2_grpc import SlicewiseStub
from slicewise_api.rpc.operations import SERVICE
from slicewise_api.sockets import select_grpc_address
from slicewise_service.jobs.lifecycle import open_job_manager
from slicewise_service.settings import Settings
from slicewise_worker.runner import Runner
from tests.support.messages import expect_rpc_error
from tests.support.processes import (
    GRPC_NO_PROXY_OPTIONS,
    Deployment,
    build_environment,
    issue_certificate,
)

PAIR = {"x": [0], "y": [1]}
COLLECTION_REQUEST = {"documents": [{"id": "d", "measure": [0]}]}


def train_model(deployment, headers):
    """Return the ID of a new model. The job runs here, because the deployment has no worker."""
    job = deployment.submit_job("pca", {"measures": [[0, 1], [0, 2], [1, 5]]}, **dict(headers))
    Runner(open_job_manager(Settings(**deployment.settings)), "worker").run_next_work_item()
    return deployment.http.get(f"/v1/jobs/{job}/result", headers=headers).json()["model"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9"}, 200),
        ({"Host": "[::1]:9", "Origin": "http://[::1]:9"}, 200),
        ({"Host": "localhost.example"}, 403),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_service_without_keys_rejects_foreign_host_and_origin(service, headers, status):
    assert service.http.post("/v1/distance", json=PAIR, headers=headers).status_code == status


def test_rest_isolates_tenants_by_api_key(tmp_path):
    with Deployment(tmp_path, api_keys="lab:old,lab:new,shop:other", workers=0) as deployment:
        http = deployment.http
        lab, rotated_key, shop = (
            {"Authorization": f"Bearer {key}"} for key in ("old", "new", "other")
        )
        model = train_model(deployment, lab)
        job = deployment.submit_job("distance", PAIR, **lab, **{"Idempotency-Key": "k"})
        assert deployment.submit_job("distance", PAIR, **shop, **{"Idempotency-Key": "k"}) != job
        dataset = http.post("/v1/datasets", content="1\n2\n", headers=lab).json()["id"]
        collection = http.post("/v1/collections", json=COLLECTION_REQUEST, headers=lab).json()["id"]
        path_parameters = {
            "job_id": job,
            "dataset_id": dataset,
            "collection": collection,
            "document": "d",
        }

        for path, methods in http.get("/openapi.json").json()["paths"].items():
            url = path.format(**path_parameters, model=model, model_id=model, step=0)
            for method in methods:
                response = http.request(method, url, headers={"Authorization": "Bearer ol"})
                assert response.status_code == (401 if path.startswith("/v1") else 200), path
                if url != path:
                    assert http.request(method, url, headers=shop, json={}).status_code == 404, path

        snapshots = f"/v1/jobs/{job}/snapshots"
        assert http.get(snapshots, headers=lab).json() == {"steps": [], "values": []}
        assert http.get("/v1/datasets", headers=shop).json() == {"datasets": []}
        assert http.get("/v1/collections", headers=shop).json() == {"collections": []}
        assert http.get(f"/v1/collections/{collection}", headers=rotated_key).json()["size"] == 1
        assert http.get("/v1/models", headers=shop).json() == {"models": []}
        assert http.get(f"/v1/models/{model}", headers=rotated_key).json()["id"] == model
        assert job not in http.get("/v1/jobs", headers=shop).text
        dataset_request = {"x": {"dataset": dataset}, "y": [1]}
        assert http.post("/v1/distance", json=dataset_request, headers=shop).status_code == 422
        assert (
            http.post("/v1/distance", json=dataset_request, headers=rotated_key).status_code == 200
        )
        assert http.get(f"/v1/jobs/{job}", headers=rotated_key).json()["state"] == "queued"


def run_failing_command(tmp_path, *arguments, **settings):
    command = [sys.executable, "-m", "slicewise_api", *arguments]
    environment = build_environment(data_dir=tmp_path, **settings)
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert process.returncode == 2
    assert "Traceback" not in process.stderr
    return process.stderr


def test_non_loopback_host_requires_api_keys(tmp_path):
    assert "SLICEWISE_API_KEYS" in run_failing_command(tmp_path, "serve", "--host", "0.0.0.0")
    output = run_failing_command(tmp_path, "serve", "--host", "0.0.0.0", api_keys="lab:key")
    assert "SLICEWISE_TLS_PROXY" in output


def test_port_in_use_is_reported(service, tmp_path):
    port = service.url.rpartition(":")[2]
    assert f"port {port}" in run_failing_command(tmp_path, "serve", "--port", port)


def test_invalid_setting_is_reported_without_its_secret(tmp_path):
    message = run_failing_command(tmp_path, "serve", api_keys="hunter2")
    assert "api_keys" in message
    assert "hunter2" not in message


def test_worker_requires_redis(tmp_path):
    assert "SLICEWISE_REDIS_URL" in run_failing_command(tmp_path, "worker")


def test_grpc_requires_api_key_and_isolates_tenants(tmp_path):
    with Deployment(tmp_path, api_keys="lab:one,shop:two", workers=0) as deployment:
        lab, shop, invalid_key = (
            [("authorization", f"Bearer {key}")] for key in ("one", "two", "on")
        )
        model = train_model(deployment, lab)
        job = deployment.submit_job("distance", PAIR, **dict(lab))
        dataset = deployment.http.post("/v1/datasets", content="1\n2\n", headers=lab).json()["id"]
        collection = deployment.http.post(
            "/v1/collections", json=COLLECTION_REQUEST, headers=lab
        ).json()["id"]

        def call_method(method, metadata, **fields):
            request = GetMessageClass(method.input_type)(**fields)
            send = getattr(deployment.rpc, method.name)
            reply = send(iter([request]) if method.client_streaming else request, metadata=metadata)
            return next(reply) if method.server_streaming else reply

        for method in SERVICE.methods:
            for metadata in (None, invalid_key):
                with expect_rpc_error("UNAUTHENTICATED"):
                    call_method(method, metadata)
            fields = {"id", "collection", "model"} & {*method.input_type.fields_by_name}
            for resource_id in (job, dataset, collection, model) if fields else ():
                with expect_rpc_error("NOT_FOUND"):
                    call_method(method, shop, **dict.fromkeys(fields, resource_id))

        methods, measure = SERVICE.methods_by_name, {"points": {"dataset": dataset}}
        document = {"collection": collection, "id": str(COLLECTION_REQUEST["documents"][0]["id"])}
        assert call_method(methods["GetDocument"], lab, **document).id == document["id"]
        with expect_rpc_error("NOT_FOUND"):
            call_method(methods["GetDocument"], shop, **document)
        for name in ("ListJobs", "ListDatasets", "ListCollections", "ListModels"):
            assert not call_method(methods[name], shop).ListFields()
            assert call_method(methods[name], lab).ListFields()
        with expect_rpc_error("INVALID_ARGUMENT", "x.points.dataset"):
            call_method(methods["Distance"], shop, x=measure, y=measure)
        assert call_method(methods["Distance"], lab, x=measure, y=measure).HasField("result")
        assert HealthStub(deployment.channel).Check(HealthCheckRequest()).status == 1


def test_tls_applies_to_rest_and_grpc(tmp_path):
    authority, certificate, key = issue_certificate(tmp_path)
    with Deployment(tmp_path, tls_cert=certificate, tls_key=key, workers=0) as deployment:
        ssl_context = ssl.create_default_context(cafile=authority)
        assert (
            httpx.get(f"{deployment.url}/v1/info", verify=ssl_context, trust_env=False).status_code
            == 200
        )
        with pytest.raises(httpx.TransportError):
            deployment.http.get(deployment.url.replace("https", "http"))
        credentials = grpc.ssl_channel_credentials(authority.read_bytes())
        with grpc.secure_channel(
            deployment.grpc_address, credentials, GRPC_NO_PROXY_OPTIONS
        ) as channel:
            assert SlicewiseStub(channel).GetInfo(Empty()).mode == "embedded"
        with expect_rpc_error("UNAVAILABLE"):
            deployment.rpc.GetInfo(Empty())


def test_invalid_tls_files_are_reported(tmp_path):
    authority, certificate, key = issue_certificate(tmp_path)
    assert "both" in run_failing_command(tmp_path, "serve", "--tls-cert", certificate)
    assert "its unencrypted key" in run_failing_command(
        tmp_path, "serve", tls_cert=authority, tls_key=key
    )


def test_grpc_port_in_use_is_never_shared(service, tmp_path):
    port = service.grpc_address.rpartition(":")[2]
    assert f"port {port}" in run_failing_command(
        tmp_path, "serve", "--port", "0", "--grpc-port", port
    )
    default_settings = Settings()
    vars(default_settings)["grpc_port"] = int(port)
    assert select_grpc_address(default_settings) != service.grpc_address
