"""A client that openapi-python-client generates from the OpenAPI document."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.processes import require_executable

# The generator returns a file for this media type only.
CONFIGURATION = {
    "post_hooks": [],
    "content_type_overrides": dict.fromkeys(
        ["image/png", "image/svg+xml", "application/pdf", "image/gif", "text/csv"],
        "application/octet-stream",
    ),
}
SCRIPT = """
import importlib, io, pkgutil, sys
import generated
from generated.api.datasets import add_dataset
from generated.api.jobs import get_job, get_result
from generated.api.operations import distance
from generated.models import DatasetArray, DistanceRequest
from generated.types import File

for module in pkgutil.walk_packages(generated.__path__, "generated."):
    importlib.import_module(module.name)
client = generated.Client(sys.argv[1], httpx_args={"trust_env": False})
dataset = add_dataset.sync(client=client, body=File(io.BytesIO(b"x\\n0\\n1\\n")))
request = DistanceRequest(x=DatasetArray(dataset=dataset.id), y=[3, 4])
job = distance.sync(client=client, body=request, prefer="respond-async")
print(get_job.sync(job.id, client=client, prefer="wait=100").state)
print(get_result.sync(job.id, client=client)["distance"])
print(distance.sync(client=client, body=request).distance)
"""


def test_generated_client_has_every_operation_and_runs_a_job(service, tmp_path):
    generator = require_executable(f"{sys.prefix}/generator/bin/openapi-python-client")
    document = service.http.get("/openapi.json").json()
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    (tmp_path / "config.json").write_text(json.dumps(CONFIGURATION))
    options = "--path openapi.json --config config.json --meta none --output-path generated"
    subprocess.run(
        [generator, "generate", "--fail-on-warning", *options.split()], cwd=tmp_path, check=True
    )
    routes = [route for methods in document["paths"].values() for route in methods.values()]
    assert len(list(tmp_path.glob("generated/api/*/[!_]*.py"))) == len(routes)
    command = [Path(generator).with_name("python"), "-c", SCRIPT, service.url]
    output = subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True)
    assert output.stdout.split() == ["succeeded", "3.0", "3.0"]
