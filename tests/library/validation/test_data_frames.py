from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import torch

import slicewise as sw
from slicewise.estimators import SlicedEmbedding
from slicewise.validation.arrays import as_tensor

VALUES = np.random.default_rng(0).normal([40, 5, -3], [10, 1, 2], (12, 3))
FRAME = pd.DataFrame(VALUES, columns=["age", "größe", "rank"])
PERMUTED = FRAME[["größe", "rank", "age"]].rename(columns={"größe": " GRO\u0308SSE"})
RENAMED = FRAME.rename(columns={"rank": "score"})


def search_collection(document_points, query):
    collection = sw.Collection([sw.Document("a", points=document_points)], n_projections=4)
    return collection.search([query]).results[0][0].distance


def reload_model(model, directory):
    model.save(directory / "model.safetensors")
    return sw.load_model(directory / "model.safetensors")


OPERATIONS = {
    "distance": lambda x, y: sw.distance(x, y).distance,
    "distance_matrix": lambda x, y: sw.distance_matrix([x], [y]).distances,
    "shared_support": lambda x, y: (
        sw.distance_matrix([x], sw.SharedSupport(y, np.ones((1, 12)))).distances
    ),
    "embed": lambda x, y: sw.embed([x, y], n_projections=4).features,
    "kernel": lambda x, y: sw.kernel([x, y], bandwidth=10).kernel,
    "plan": lambda x, y: sw.plan(x, y).distance,
    "two_sample_test": lambda x, y: sw.two_sample_test(x, y, n_permutations=19).p_value,
    "match": lambda x, y: sw.match(x, y, method="hadamard").cost,
    "barycenter": lambda x, y: sw.barycenter([x, y], steps=1).points,
    "flow": lambda x, y: sw.flow(x, sw.SlicedWasserstein(y), steps=1).points,
    "adapt": lambda x, y: sw.adapt(x, y, steps=0).points,
    "collection": search_collection,
    "estimator": lambda x, y: SlicedEmbedding(n_projections=4).fit([x]).transform([y]),
}
MODELS = {
    "adapt": (lambda: sw.adapt(FRAME, VALUES + 1, steps=0), lambda m, x: m.transform(x)),
    "autoencoder": (lambda: sw.autoencoder(FRAME, hidden=[4], steps=1), lambda m, x: m.encode(x)),
    "prototypes": (
        lambda: sw.prototypes(FRAME, [0, 1] * 6, dimension=2, hidden=[4], steps=1),
        lambda m, x: m.encode(x),
    ),
    "regress": (
        lambda: sw.regress([FRAME + i for i in range(4)], [0, 1, 2, 3], n_projections=4),
        lambda m, x: m.predict([x]),
    ),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_operation_aligns_columns_by_name_and_rejects_partial_overlap(name):
    run_operation = OPERATIONS[name]
    np.testing.assert_allclose(
        run_operation(FRAME, PERMUTED), run_operation(VALUES, VALUES), atol=1e-9
    )
    with pytest.raises(sw.InputError, match="has 'score' where an earlier table has 'rank'"):
        run_operation(FRAME, RENAMED)


@pytest.mark.parametrize("name", MODELS)
def test_saved_model_aligns_columns_with_training_frame(name, tmp_path):
    train_model, apply_model = MODELS[name]
    model = reload_model(train_model().model, tmp_path)
    np.testing.assert_allclose(apply_model(model, PERMUTED), apply_model(model, VALUES))
    with pytest.raises(sw.InputError, match="'score'"):
        apply_model(model, RENAMED)


@pytest.mark.parametrize(
    "other",
    [VALUES, pd.DataFrame(VALUES), pa.table({n: FRAME[n] for n in reversed(FRAME.columns)})],
)
def test_array_disjoint_names_and_arrow_table_match_frame(other):
    assert sw.distance(FRAME, other).distance == 0


def test_repeated_names_in_different_orders_are_rejected():
    x, y = (pd.DataFrame(VALUES, columns=list(names)) for names in ("aab", "aba"))
    assert sw.distance(x, x).distance == 0
    with pytest.raises(sw.InputError, match="repeats a column name"):
        sw.distance(x, y)


def test_latitude_and_longitude_are_ordered_by_name():
    frame, space = pd.DataFrame({"lng": [20, 30], "lat": [1, 2]}), sw.Sphere(coordinates="lat_lon")
    assert sw.distance(frame, [[1, 20], [2, 30]], space=space).distance == 0


@pytest.mark.parametrize(
    "value",
    [
        scipy.sparse.csr_array([[1.5, 0]]),
        scipy.sparse.coo_matrix([[1.5, 0]]),
        torch.tensor([[1.5, 0]]).to_sparse(),
        [[Decimal("1.5"), 0]],
        pd.DataFrame({"a": [Decimal("1.5")], "b": [False]}),
        [np.ma.array([1.5, 0])],
    ],
)
def test_sparse_decimal_and_unmasked_inputs_are_converted(value):
    assert as_tensor(value, "x").tolist() == [[1.5, 0]]


@pytest.mark.parametrize(
    "run_operation",
    [
        lambda row: sw.distance([row, row], [[1, 2]]),
        lambda row: sw.distance(list(row), [1]),
        lambda row: sw.distance([1, 2], [1], x_weights=row),
        lambda row: sw.prototypes([[1], [2]], row),
        lambda row: SlicedEmbedding().fit(row[None]),
        lambda row: sw.distance(
            torch.masked.masked_tensor(torch.ones(2), torch.arange(2) > 0), [1]
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:The PyTorch API of MaskedTensors")
def test_masked_entries_are_rejected(run_operation):
    with pytest.raises(sw.InputError, match="masked"):
        run_operation(np.ma.masked_equal([1.0, -9999.0], -9999.0))
