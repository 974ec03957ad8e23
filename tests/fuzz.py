"""Sends a running service the requests that schemathesis generates from its OpenAPI document."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.processes import Deployment

# positive_data_acceptance is omitted, because a schema cannot express that shapes must match.
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
    "response_headers_conformance",
    "negative_data_rejection",
]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, Deployment(Path(directory)) as deployment:
        command = [
            *(
                Path(sys.executable).with_name("schemathesis"),
                "run",
                f"{deployment.url}/openapi.json",
            ),
            *("--phases", "examples,coverage,fuzzing", "--max-examples", "25", "--seed", "1"),
            *("--header", "Prefer: wait=1", "--request-timeout", "30"),
            *("--exclude-path", "/v1/events"),  # its response never ends
            *("--checks", ",".join(CHECKS)),
        ]
        subprocess.run([*command, *sys.argv[1:]], cwd=directory, check=True)
        assert not deployment.read_events("request failed")
