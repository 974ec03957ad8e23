"""Drift monitoring over REST and through the client, compared with the library."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import slicewise as sw
from benchmarks.drift import sample_mixed_table
from slicewise_client import Client, InputError

_RNG = np.random.default_rng(0)
REFERENCE = pd.DataFrame(sample_mixed_table(_RNG, 400)).assign(seen=pd.Timestamp("2027-01-04"))
BATCH = pd.DataFrame(sample_mixed_table(_RNG, 120)).assign(day=["Mon", "Tue"] * 60)
BATCH.loc[BATCH["day"] == "Tue", "age"] += 15


@pytest.fixture(scope="module")
def client(service):
    with Client(service.url) as connected_client:
        yield connected_client


@pytest.fixture(scope="module")
def model_id(client):
    return client.fit_reference(REFERENCE).model


@pytest.fixture(scope="module")
def expected():
    return sw.fit_reference(REFERENCE).model.detect_drift(BATCH, group_by="day", row_scores=True)


def write_file(frame, path):
    writers = {
        ".csv": lambda: frame.to_csv(path, sep=";", decimal=",", index=False),
        ".parquet": lambda: frame.to_parquet(path),
        ".xlsx": lambda: frame.to_excel(path, index=False),
    }
    writers[path.suffix]()
    return path


@pytest.mark.parametrize("form", ["frame", "records", "columns", ".csv", ".parquet", ".xlsx"])
def test_client_result_equals_the_library(client, model_id, expected, form, tmp_path):
    batch = {
        "frame": BATCH,
        "records": BATCH.to_dict("records"),
        "columns": BATCH.to_dict("list"),
    }.get(form)
    batch = write_file(BATCH, tmp_path / f"batch{form}") if batch is None else batch
    drift = client.detect_drift(model_id, batch, group_by="day", row_scores=True)
    assert (drift.label, drift.columns[0].name, drift.drift_detected) == ("Tue", "age", True)
    assert [b.p_value for b in drift.batches] == pytest.approx(
        [b.p_value for b in expected.batches]
    )
    assert drift.row_scores == pytest.approx(expected.row_scores.numpy(), abs=0.05)


@pytest.mark.parametrize("orient", ["records", "list"])
def test_inline_json_equals_the_library(service, model_id, expected, orient):
    table = BATCH.astype(object).where(BATCH.notna(), None).to_dict(orient)
    response = service.http.post(
        f"/v1/models/{model_id}/detect-drift", json={"x": table, "group_by": "day"}
    )
    assert response.status_code == 200, response.text
    assert response.json()["excess_distance"] == pytest.approx(expected.excess_distance)


def test_job_has_plot_and_table_and_model_can_be_downloaded(
    service, client, model_id, expected, tmp_path
):
    job = client.submit("detect-drift", model=model_id, x=BATCH, group_by="day")
    assert client.wait(job).p_value == pytest.approx(expected.p_value)
    assert Image.open(io.BytesIO(client.plot(job))).width == 960
    table = pd.read_csv(io.StringIO(service.http.get(f"/v1/jobs/{job.id}/table").text))
    assert table[["label", "drift_detected"]].to_numpy().tolist() == [["Mon", False], ["Tue", True]]
    (tmp_path / "model").write_bytes(client.download(model_id))
    assert sw.load_model(tmp_path / "model").columns[-1] == sw.ReferenceColumn("seen", "timestamp")


def test_table_of_degrees_is_monitored_on_the_sphere(client, rng):
    table = {"longitude": rng.normal(120, 5, 80), "latitude": rng.normal(30, 5, 80)}
    model = client.fit_reference(table, space="sphere").model
    job = client.submit("detect-drift", model=model, x=table | {"latitude": table["latitude"] + 9})
    assert client.wait(job).drift_detected
    assert client.plot(job, "svg").startswith(b"<?xml")


def test_renamed_column_is_an_error_that_names_it(client, model_id):
    with pytest.raises(InputError, match=r"x must have the reference's column 'visits'.*'visit'"):
        client.detect_drift(model_id, BATCH.rename(columns={"visits": "visit"}))


@pytest.mark.parametrize(
    "table", [None, 3, {}, [], {"a": 1}, {"a": [{}]}, [[], []], [{}], {"a": {}}]
)
def test_malformed_table_is_rejected(service, model_id, table):
    response = service.http.post(f"/v1/models/{model_id}/detect-drift", json={"x": table})
    assert (response.status_code, response.json()["detail"][0]) == (422, "x")
