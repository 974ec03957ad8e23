import pickle

import numpy as np
import pytest
import torch

import slicewise as sw

X = [[0, 0], [1, 2], [3, 1]]


@pytest.mark.parametrize(
    ("overrides", "field", "message_fragment"),
    [
        ({"x": [[0, 0], [1, np.nan]]}, "x[1][1]", "finite"),
        ({"y": torch.tensor([[0, -torch.inf]])}, "y[0][1]", "finite"),
        ({"x": [[0, 0], [1, None]]}, "x[1][1]", "missing"),
        ({"x": [[0, 0], [1, "2"]]}, "x[1][1]", "must be a number"),
        ({"x": [[0, 0], [1]]}, "x[1]", "ragged"),
        ({"x": [[0, 0], 1]}, "x[1]", "ragged"),
        ({"x": []}, "x", "empty"),
        ({"x": np.zeros((3, 0))}, "x", "empty"),
        ({"x": 3}, "x", "single number"),
        ({"x": np.zeros((2, 2, 2))}, "x", "one point per row"),
        ({"x": torch.zeros(2, 2, dtype=torch.complex64)}, "x", "real"),
        ({"x": np.ma.masked_equal(X, 2)}, "x", "masked"),
        ({"x": [[10**400, 0]]}, "x[0][0]", "too large"),
        ({"x": [[1e308, 0]]}, "x[0][0]", "rescale"),
        ({"x": [[1e40, 0]], "precision": "float32"}, "x[0][0]", "float64"),
        ({"y": [[1, 2, 3]]}, "y", "dimension"),
        ({"x_weights": [1, 1]}, "x_weights", "3 points"),
        ({"x_weights": [1, -0.2, 1]}, "x_weights[1]", "negative"),
        ({"y_weights": [0, 0, 0]}, "y_weights", "all zero"),
        ({"y_weights": [0, np.nan, 1]}, "y_weights[1]", "finite"),
        ({"p": 0.5}, "p", "at least 1"),
        ({"p": np.inf}, "p", "finite"),
        ({"n_projections": 0}, "n_projections", "at least 1"),
        ({"n_projections": 2.5}, "n_projections", "integer"),
        ({"seed": -1}, "seed", "at least 0"),
        ({"sampling": "orthogonl"}, "sampling", "'orthogonal'"),
        ({"precision": "half"}, "precision", "float32"),
        ({"space": "Euclid"}, "space", "'euclidean'"),
        ({"directions": [[1, 0], [0, 0]]}, "directions[1]", "zero"),
        ({"directions": [[1, 0, 0]]}, "directions", "(L, 2)"),
        ({"tolerance": 0}, "tolerance", "between 0 and 1"),
        ({"tolerance": 0.1, "directions": [[1, 0]]}, "tolerance", "given"),
        ({"max_projections": 500}, "max_projections", "tolerance"),
    ],
)
def test_distance_error_names_field_and_cause(overrides, field, message_fragment):
    with pytest.raises(sw.InputError) as error_info:
        sw.distance(**{"x": X, "y": X} | overrides)
    assert error_info.value.field == field
    assert message_fragment in str(error_info.value)


@pytest.mark.parametrize(
    ("overrides", "field", "message_fragment"),
    [
        ({"xs": []}, "xs", "empty"),
        ({"xs": 4}, "xs", "list"),
        ({"xs": [X, []]}, "xs[1]", "empty"),
        ({"xs": [X, [[1, 2, 3]]]}, "xs[1]", "dimension"),
        ({"ys": [[1, 2]]}, "ys", "dimension"),
        ({"x_weights": [None]}, "x_weights", "2 measures"),
        ({"x_weights": [None, [1, -1, 1]]}, "x_weights[1][1]", "negative"),
        ({"y_weights": [None]}, "y_weights", "without ys"),
        ({"xs": sw.SharedSupport(X, [1, 1, 1])}, "xs.weights", "one row per measure"),
        ({"xs": sw.SharedSupport(X, [[1, 1, 1], [0, 0, 0]])}, "xs.weights[1]", "all zero"),
    ],
)
def test_distance_matrix_error_names_invalid_measure(overrides, field, message_fragment):
    with pytest.raises(sw.InputError) as error_info:
        sw.distance_matrix(**{"xs": [X, X]} | overrides)
    assert error_info.value.field == field
    assert message_fragment in str(error_info.value)


def test_input_error_can_be_pickled():
    assert str(pickle.loads(pickle.dumps(sw.InputError("x", "is empty")))) == "x is empty"
