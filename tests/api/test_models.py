"""Training and stored models, through REST, gRPC and the CLI."""

import io
import json
import math

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from PIL import Image

import slicewise as sw
from slicewise.v1 import models_pb2, shapes_pb2, training_pb2
from slicewise_api.cli import app
from slicewise_client import Client, InputError, Table
from slicewise_service.operations.registry import OPERATIONS
from tests.support.meshes import generate_symmetric_mesh, shuffle_mesh
from tests.support.messages import pack_array, unpack_array

POINTS, MEASURES = [[1, 1], [5, 5]], [[0, 1], [6, 7]]
# For each training operation: the actions of its model, and an input for each action.
MODEL_ACTION_INPUTS = {
    "pca": {"transform": MEASURES},
    "adapt": {"transform": POINTS},
    "regress": {"predict": MEASURES},
    "density": {"log-density": POINTS, "sample": None},
    "autoencoder": {"encode": POINTS, "decode": POINTS, "sample": None},
    "prototypes": {"predict": POINTS, "encode": POINTS},
}


@pytest.fixture
def client(service):
    with Client(service.url, trust_env=False) as client:
        yield client


@pytest.mark.parametrize("name", MODEL_ACTION_INPUTS)
def test_stored_model_matches_downloaded_model(client, tmp_path, name):
    model = client.run(name, next(iter(OPERATIONS[name].examples.values())))["model"]
    assert set(client.model(model).actions) == MODEL_ACTION_INPUTS[name].keys()
    (tmp_path / "model").write_bytes(client.download(model))
    local_model = sw.load_model(tmp_path / "model")
    for action, x in MODEL_ACTION_INPUTS[name].items():
        job = client.submit(f"model-{action}", model=model, **{"n": 2} if x is None else {"x": x})
        result = next(
            value
            for key, value in client.wait(job)
            if key in ("points", "log_density", "predictions")
        )
        assert np.array_equal(result, getattr(local_model, action.replace("-", "_"))(x or 2))
        assert Image.open(io.BytesIO(client.plot(job))).format == "PNG"
        if x is not None:
            with pytest.raises(InputError, match=r"^x.*(shape|dimension)"):
                client.run(f"model-{action}", {"model": model, "x": [[[1, 2, 3]]]})
    with pytest.raises(InputError, match=f"which supports {local_model.actions[0]}"):
        client.run(
            "model-predict" if "predict" not in local_model.actions else "model-decode",
            {"model": model, "x": POINTS},
        )
    client.delete("model", model)


def test_model_aligns_columns_with_training_table(client):
    frame = pd.DataFrame({"a": [0, 1, 9, 8], "b": [9, 8, 0, 1], "kind": list("ppqq")})
    labels = Table(frame, columns=["kind"])
    model = client.prototypes(
        frame[["a", "b"]], labels, hidden=[8], steps=30, learning_rate=0.05
    ).model
    assert client.model_predict(model, frame[["b", "a"]]).predictions == list("ppqq")


def test_models_are_trained_and_applied_over_grpc(service, tmp_path):
    x = {"measures": [{"points": {"values": [index, 2 * index]}} for index in range(4)]}
    request = training_pb2.RegressRequest(x=x, targets={"names": list("aabb")}, wait_seconds=60)
    model = service.rpc.Regress(request).result.model
    result = service.rpc.ModelPredict(models_pb2.ModelPredictRequest(model=model, x=x)).result
    assert result.predictions.names == list("aabb")
    chunks = service.rpc.DownloadModel(models_pb2.ModelRequest(id=model))
    (tmp_path / "model").write_bytes(b"".join(chunk.data for chunk in chunks))
    assert sw.load_model(tmp_path / "model").classes == ["a", "b"]

    measures = {
        "source": {"points": pack_array([0.0, 1])},
        "target": {"points": pack_array([5.0, 6])},
    }
    model = service.rpc.Adapt(training_pb2.AdaptRequest(**measures, wait_seconds=60)).result.model
    response = service.rpc.ModelTransform(
        models_pb2.ModelTransformRequest(model=model, x={"points": pack_array([2.0])})
    )
    assert_allclose(unpack_array(response.result.points), [7])

    gaussians = [{"mean": {"values": [mean]}, "covariance": {"values": [1]}} for mean in (0, 2)]
    request = shapes_pb2.BusemannRequest(
        origin=measures["source"], through=measures["target"], gaussians=gaussians
    )
    result = service.rpc.Busemann(request).result
    assert (list(result.range), list(unpack_array(result.values))) == (
        [-math.inf, math.inf],
        [0.5, -1.5],
    )
    pca = service.rpc.Pca(shapes_pb2.PcaRequest(gaussians=gaussians, wait_seconds=60)).result
    assert_allclose(unpack_array(pca.scores), [[-1], [1]])


def test_cli_trains_and_applies_models_without_service(tmp_path, monkeypatch, rng):
    def run_command(arguments):
        invocation = CliRunner().invoke(
            app, f"{arguments} --json --data-dir data", catch_exceptions=False
        )
        assert invocation.exit_code == 0, invocation.output
        return json.loads(invocation.stdout or "null")

    monkeypatch.chdir(tmp_path)
    points, faces = generate_symmetric_mesh(rng, 30)
    shuffled_points, triangles, order = shuffle_mesh(rng, points, faces)
    for name, (vertices, face_indices) in {
        "a.obj": (points, faces),
        "b.obj": (shuffled_points, triangles),
    }.items():
        records = [["v", *row] for row in vertices] + [["f", *row] for row in face_indices + 1]
        (tmp_path / name).write_text(
            "".join(" ".join(map(str, record)) + "\n" for record in records)
        )
    result = run_command("match a.obj b.obj --plot match.png")
    assert list(order[result["columns"]]) == result["rows"]

    (tmp_path / "ages.csv").write_text("country,0,10,20,mean\nA,9,1,0,1\nB,3,4,3,10\nC,0,1,9,19\n")
    table = "ages.csv --histogram-by country --without mean"
    result = run_command(f"pca {table} --plot pca.png")
    assert (result["x_labels"], list(np.argsort(result["scores"], 0)[:, 0])) == (
        list("ABC"),
        [0, 1, 2],
    )
    assert_allclose(
        run_command(f"model-transform {result['model']} {table}")["points"], result["scores"]
    )
    model = run_command(f"regress {table} --targets ages.csv:mean --plot fit.png")["model"]
    assert_allclose(
        run_command(f"model-predict {model} {table}")["predictions"], [1, 10, 19], atol=1
    )
    run_command(f"models download {model} model.safetensors")
    assert sw.load_model("model.safetensors").actions == ["predict"]
