"""Reading tables for drift monitoring: column kinds, equivalent forms, and errors."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import slicewise as sw
from slicewise.drift.column_kinds import infer_column_kinds
from slicewise.drift.tables import read_table

_RNG = np.random.default_rng(0)
SIZE = 60
FRAME = pd.DataFrame(
    {
        "user_id": _RNG.permutation(SIZE),
        "Age": np.where(_RNG.random(SIZE) < 0.2, np.nan, _RNG.integers(18, 80, SIZE)),
        "plan": _RNG.choice(np.array(["free", "pro", None], object), SIZE),
        "is_paid": _RNG.random(SIZE) < 0.5,
        "zip": _RNG.choice(["01234", "90210"], SIZE),
    }
)


@pytest.fixture(scope="module")
def model():
    return sw.fit_reference(FRAME).model


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("amount", ["1.5", "", "n/a", "?", 2], "numeric"),
        ("rooms", [1, 2, 3, "4+"], "categorical"),
        ("code", pd.Series([3, 1, 3], dtype="category"), "categorical"),
        ("count", pd.Series([3, None, 7], dtype="Int64"), "numeric"),
        ("flag", ["TRUE", "false", None], "boolean"),
        ("flag", [0, 1, 1], "boolean"),
        ("empty", [None, None], "categorical"),
        ("customerId", [5, 5, 9], "id"),
        ("n", range(7, 20), "id"),
        ("email", [f"user{index}@example.org" for index in range(20)], "id"),
        ("seen", pd.date_range("2027-01-01", periods=3, tz="UTC"), "timestamp"),
        ("seen", np.arange(3).astype("M8[ns]"), "timestamp"),
        ("seen", ["3/1/2027 10:00", "14.02.2027", "Jan 5, 2027"], "timestamp"),
        ("createdAt", [1.8e12, 1.7e12, 1.75e12], "timestamp"),
        ("day", [1, 1, 2, 4], "timestamp"),
        ("response_time", [0.3, 0.1, 0.7], "numeric"),
        ("hour", [13, 2, 20], "numeric"),
        ("revenue", [1.8e9, 1.7e9, 1.75e9], "numeric"),
        ("wait", pd.to_timedelta([5, 1, 9], "s"), "numeric"),
    ],
)
def test_column_kind_is_inferred(name, cells, expected):
    assert infer_column_kinds(read_table({name: cells}, "data")) == [expected]


def test_options_override_inferred_kinds():
    result = sw.fit_reference(FRAME, categorical=["age"], numeric=["USER_ID"], without="zip")
    expected = ["numeric", "categorical", "categorical", "boolean", "excluded"]
    assert [column.kind for column in result.columns] == expected


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.to_dict("records"),
        lambda frame: frame.to_records(index=False),
        lambda frame: frame.to_numpy().tolist(),
        lambda frame: frame.drop(columns="user_id").to_numpy(),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.astype(str),
        lambda frame: frame.astype({"zip": int, "is_paid": float, "plan": "category"}),
        lambda frame: frame.iloc[:, :0:-1].rename(columns=str.upper).assign(extra="x"),
        pa.Table.from_pandas,
    ],
)
def test_equivalent_tables_give_the_same_result(model, convert):
    batch = FRAME.assign(Age=FRAME["Age"] + 9)
    assert model.detect_drift(convert(batch)) == model.detect_drift(batch)


def test_tensors_masked_arrays_and_vector_cells_are_read(rng):
    rows = rng.normal(size=(50, 2))
    model = sw.fit_reference({"vector": list(rows)}).model
    assert [column.name for column in model.columns] == ["vector[0]", "vector[1]"]
    assert model.detect_drift(torch.tensor(rows + 1, requires_grad=True)) == model.detect_drift(
        rows + 1
    )
    expected = model.detect_drift(np.where(rows > 1, np.nan, rows))
    assert model.detect_drift(np.ma.masked_greater(rows, 1)) == expected


def test_booleans_listed_as_categorical_equal_zeros_and_ones():
    model = sw.fit_reference({"flag": ["True", "false"] * 30}, categorical=["flag"]).model
    assert model.detect_drift({"flag": [1, 0] * 30}).distance == 0


def test_stored_keys_are_stable(model):
    """Attribute names are the keys of stored models, so a rename needs a migration."""
    expected = {
        "categories": "coded known",
        "encoding": "centers scales missing_fractions category_counts category_frequencies",
        "slices": "mean whitening directions whitened_directions anchors training_rows",
        "bins": "number_edges limits joint_edges",
        "calibration": "row_count frequencies modes sizes means shapes group_statistics scores",
        "sorted_slices": "row_count summary column_embeddings baseline_sizes baseline_costs",
        "sample": "features mean correction",
    }
    keys = [f"{name}/{key}" for name, text in expected.items() for key in text.split()]
    assert [key for key in model.to_dict() if "/" in key] == keys


def test_large_integer_labels_stay_distinct(model):
    labels = 2**60 + np.arange(SIZE) % 2
    batches = model.detect_drift(FRAME.assign(run=labels), group_by="run").batches
    assert [batch.label for batch in batches] == [str(2**60), str(2**60 + 1)]


def test_latitude_and_longitude_are_found_by_name(rng):
    table = {"id": range(50), "lon": rng.uniform(100, 170, 50), "lat": rng.uniform(0, 50, 50)}
    model = sw.fit_reference(table, space=sw.Sphere("lat_lon")).model
    assert model.detect_drift({"lat": table["lat"], "lon": table["lon"] - 360}).distance < 1e-9


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (FRAME[:49], {}, "data has 49 rows, but a reference requires at least 50"),
        (FRAME, {"without": ["plam"]}, "without names 'plam'.*did you mean 'plan'"),
        (FRAME, {"without": ["zip"], "categorical": ["zip"]}, "which categorical also names"),
        (FRAME[["user_id"]], {}, r"no column to monitor, only 'user_id' \(id\)"),
        (FRAME, {"space": "sphere"}, "the categorical column 'plan'.*list it in without"),
        (FRAME[["Age", "Age"]], {}, "several columns named 'Age'"),
        ({"a": [*range(0, 120, 2), "12 kg"]}, {}, "'12 kg' in row 61 of column 'a'"),
        ({"a": [1, 2], "b": [1]}, {}, "1 rows in column 'b', but 2 in 'a'"),
        ([[1, 2], [3]], {}, "rows of different lengths"),
        (np.zeros((1, 20_001)), {}, "20,001 columns, but the limit is 20,000"),
        ([{index: 0} for index in range(4000)], {}, "4,000 different keys"),
        ([], {}, "expected at least one row"),
        ("orders.csv", {}, "must be a table or an array, got str"),
        (FRAME, {"n_projections": 0}, "n_projections"),
    ],
)
def test_invalid_reference_names_the_cause(data, options, message):
    with pytest.raises(sw.InputError, match=message):
        sw.fit_reference(data, **options)


@pytest.mark.parametrize(
    ("batch", "options", "message"),
    [
        (FRAME.rename(columns={"plan": "plans"}), {}, "column 'plan'.*did you mean 'plans'"),
        (FRAME.drop(columns="Age"), {}, "batch must have the reference's column 'Age'"),
        (FRAME.assign(Age="old"), {}, "'old' in row 1 of column 'Age', which is numeric"),
        (np.zeros((5, 2)), {}, "has 2 columns, but the reference has 4"),
        (FRAME[:0], {}, "at least one value"),
        (FRAME, {"alpha": 1}, "alpha must be a number between 0 and 1"),
        (FRAME, {"group_by": "plan"}, "group_by names 'plan', which is monitored"),
        (FRAME.assign(day=FRAME["Age"]), {"group_by": "day"}, "'day', which has no value in row"),
    ],
)
def test_invalid_batch_names_the_cause(model, batch, options, message):
    with pytest.raises(sw.InputError, match=message):
        model.detect_drift(batch, **options)
