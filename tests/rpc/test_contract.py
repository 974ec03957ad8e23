"""The .proto files, their stubs and the pydantic models are consistent."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf.descriptor import FieldDescriptor

from slicewise_api.rpc.operations import CALL_FIELDS, SERVICE, get_method_name
from slicewise_api.rpc.router import METHODS
from slicewise_service.collections.documents import DocumentList, StoredDocument
from slicewise_service.collections.manifest import CollectionInfo
from slicewise_service.datasets.store import DatasetInfo
from slicewise_service.gateway.gateway import Info
from slicewise_service.gateway.job_watcher import EventQuery
from slicewise_service.jobs.lifecycle import JobQuery
from slicewise_service.jobs.quota import Usage
from slicewise_service.jobs.record import Job, JobEvent
from slicewise_service.jobs.snapshots import SnapshotList
from slicewise_service.operations.registry import OPERATIONS
from slicewise_service.schemas import arrays, measure_sets
from slicewise_service.storage.model_repository import ModelInfo
from slicewise_service.storage.repository import ResourcePage
from tests.support.processes import require_executable

ROOT = Path(__file__).parents[2]
SCALARS = {
    FieldDescriptor.CPPTYPE_DOUBLE: "number",
    FieldDescriptor.CPPTYPE_INT32: "integer",
    FieldDescriptor.CPPTYPE_INT64: "integer",
    FieldDescriptor.CPPTYPE_UINT64: "integer",
    FieldDescriptor.CPPTYPE_BOOL: "boolean",
    FieldDescriptor.CPPTYPE_STRING: "string",
}
# The messages that represent a union, each with the models that identify that union.
UNIONS = {
    "Measures": {"SharedSupport"},
    "Shape": {"Mesh"},
    "Values": {"Names"},
    "MeasureOrDistribution": {"WeightedPoints", "Distribution"},
    "Measure": {"WeightedPoints"},
    "Array": {"PackedArray"},
}


def get_descriptor(name):
    return SERVICE.file.pool.FindMessageTypeByName(f"slicewise.v1.{name}")


def describe_message(descriptor, excluded=()):
    def describe_type(field):
        nested = field.message_type
        if nested is None:
            return SCALARS[field.cpp_type]
        if nested.GetOptions().map_entry:
            return {"*": describe_type(nested.fields_by_name["value"])}
        if nested.name == "Hits":  # protobuf has no list of lists
            return describe_message(nested)["hits"]
        opaque_types = {"Timestamp": "string", "Struct": "object"} | {
            name: name for name in (*UNIONS, "Table")
        }
        return opaque_types.get(nested.name) or describe_message(nested)

    def is_list(field):
        nested = field.message_type
        return field.is_repeated and not (nested and nested.GetOptions().map_entry)

    fields = [field for field in descriptor.fields if field.name not in excluded]
    return {
        field.name: [describe_type(field)] if is_list(field) else describe_type(field)
        for field in fields
    }


def describe_model(model):
    document = model.model_json_schema()

    def describe_type(schema):
        members = [
            member for member in schema.get("anyOf", [schema]) if member.get("type") != "null"
        ]
        model_names = [member["$ref"].rpartition("/")[2] for member in members if "$ref" in member]
        if any(member.get("title") == "Records" for member in members):
            return "Table"
        for union, markers in UNIONS.items():
            if markers <= set(model_names):
                return union
        schema = document["$defs"][model_names[0]] if model_names else members[0]
        if "anyOf" in schema:
            return describe_type(schema)
        if schema["type"] == "array":
            return [describe_type(schema.get("items") or schema["prefixItems"][0])]
        if "properties" in schema:
            return {name: describe_type(nested) for name, nested in schema["properties"].items()}
        if schema["type"] == "object" and schema["additionalProperties"] is not True:
            return {"*": describe_type(schema["additionalProperties"])}
        return schema["type"]

    return describe_type(document)


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_operation_has_same_fields_on_both_protocols(operation):
    method = SERVICE.methods_by_name[get_method_name(operation)]
    request, reply = method.input_type, method.output_type
    result = reply.fields_by_name["result"].message_type
    assert describe_message(request, excluded=CALL_FIELDS) == describe_model(
        operation.request_schema
    )
    assert describe_message(result) == describe_model(operation.result_schema)
    assert set(CALL_FIELDS) <= set(request.fields_by_name)
    assert [field.name for field in reply.oneofs_by_name["outcome"].fields] == ["result", "job"]
    result_field = get_descriptor("Result").fields_by_name[operation.name.replace("-", "_")]
    assert result_field.message_type == result


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_request_fields_distinguish_zero_from_unset(operation):
    def check_presence(descriptor):
        for field in descriptor.fields:
            assert field.is_repeated or field.has_presence, field.full_name
            if field.message_type and field.message_type.name != "Struct":
                check_presence(field.message_type)

    check_presence(SERVICE.methods_by_name[get_method_name(operation)].input_type)


@pytest.mark.parametrize(
    ("name", "models", "proto_only_fields"),
    [
        ("Array", [arrays.PackedArray, arrays.DatasetArray], ["values"]),
        ("Measure", [arrays.WeightedPoints], ["uniform"]),
        (
            "Measures",
            [measure_sets.SharedSupport],
            ["measures", "stacked", "groups", "points", "uniform"],
        ),
        ("DatasetGroups", [measure_sets.DatasetGroups], []),
        ("Job", [Job], []),
        ("ListJobsRequest", [JobQuery], []),
        ("ListRequest", [ResourcePage], []),
        ("WatchEventsRequest", [EventQuery], []),
        ("JobEvent", [JobEvent], []),
        ("Usage", [Usage], []),
        ("Dataset", [DatasetInfo], []),
        ("Info", [Info], []),
        ("MeasureOrDistribution", [arrays.WeightedPoints], ["distribution"]),
        ("Collection", [CollectionInfo], []),
        ("DocumentList", [DocumentList], []),
        ("StoredDocument", [StoredDocument], []),
        ("Model", [ModelInfo], []),
        ("SnapshotList", [SnapshotList], []),
    ],
)
def test_shared_messages_match_their_models(name, models, proto_only_fields):
    expected = {key: value for model in models for key, value in describe_model(model).items()}
    assert describe_message(get_descriptor(name), excluded=proto_only_fields) == expected


def test_every_method_is_implemented():
    assert set(METHODS) == set(SERVICE.methods_by_name)


def test_stubs_match_make_proto(tmp_path):
    protoc = f"PROTOC={sys.executable} -m grpc_tools.protoc --proto_path=proto"
    make = [require_executable("make"), "-o", ".venv/installed"]
    command = [*make, "proto", f"STUBS={tmp_path}", protoc]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    generated, committed = (
        {path.name: path.read_text() for path in (directory / "slicewise/v1").glob("*_pb2*")}
        for directory in (tmp_path, ROOT / "services")
    )
    assert generated == committed, "run make proto"


CLIENT_SCRIPT = """
import struct, sys, grpc
from slicewise.v1 import distances_pb2, service_pb2_grpc

stub = service_pb2_grpc.SlicewiseStub(grpc.insecure_channel(sys.argv[1]))
x = {"points": {"dtype": "float32", "shape": [2], "data": struct.pack("<2f", 0, 1)}}
reply = stub.Distance(distances_pb2.DistanceRequest(x=x, y={"points": {"values": [3, 4]}}))
print(reply.result.distance, "torch" in sys.modules, distances_pb2.__file__)
"""


def test_client_needs_only_proto_files(service, tmp_path):
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={ROOT / 'proto'}"]
    outputs = [f"--python_out={tmp_path}", f"--grpc_python_out={tmp_path}"]
    subprocess.run([*protoc, *outputs, *(ROOT / "proto").rglob("*.proto")], check=True)
    (tmp_path / "slicewise/__init__.py").touch()  # to shadow the installed package
    client = [sys.executable, "-c", CLIENT_SCRIPT, service.grpc_address]
    process = subprocess.run(
        client, cwd=tmp_path, env={}, check=True, capture_output=True, text=True
    )
    assert process.stdout.startswith(f"3.0 False {tmp_path}")


def test_grpcurl_discovers_methods_by_reflection(service):
    def run_grpcurl(*arguments, request="{}"):
        command = [
            require_executable("grpcurl"),
            "-plaintext",
            "-d",
            request,
            service.grpc_address,
            *arguments,
        ]
        return subprocess.run(command, env={}, capture_output=True, text=True)

    assert "slicewise.v1.Slicewise.WatchJob" in run_grpcurl("list", "slicewise.v1.Slicewise").stdout
    assert json.loads(run_grpcurl("grpc.health.v1.Health/Check").stdout) == {"status": "SERVING"}
    error_output = run_grpcurl("slicewise.v1.Slicewise/Distance").stderr
    assert "InvalidArgument" in error_output
    assert '"field": "x"' in error_output
