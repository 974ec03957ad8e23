import base64
import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import slicewise as sw
from slicewise_service.operations.registry import OPERATIONS
from tests.support.oracles import compute_finite_differences, compute_lp_cost, compute_pot_distance

X, Y = np.array([[1, 0], [2, 3], [-1, 2]]), np.array([[5, 2], [3, 7], [6, 0]])
AXES = [[1, 0], [0, 1]]


def post_operation(service, operation="distance", query="", **request):
    content = json.dumps(request, default=np.ndarray.tolist)
    response = service.http.post(f"/v1/{operation}{query}", content=content)
    assert response.status_code == 200, response.text
    return response.json()


def pack_array(array):
    data = base64.b64encode(array.tobytes()).decode()
    return {"dtype": array.dtype.name, "shape": array.shape, "data": data}


def upload_dataset(service, content):
    response = service.http.post("/v1/datasets", content=content)
    assert response.status_code == 201, response.text
    return response.json()["id"]


@pytest.mark.parametrize(
    ("x", "a", "y", "b", "p"),
    [
        ([4, -1, 2], [0.1, 0.6, 0.3], [3, 7, 0], [0.5, 0.2, 0.3], 2),
        ([0, 1, 3, 7], [0, 5, 0, 2], [0, 1, 3, 7], [6, 0, 1, 0], 1),
    ],
    ids=["unsorted weighted points", "zero weights at both ends"],
)
def test_distance_1d_matches_linear_program(service, x, a, y, b, p):
    result = post_operation(
        service, x={"points": x, "weights": a}, y={"points": y, "weights": b}, p=p
    )
    assert_allclose(result["cost"], compute_lp_cost(x, y, a, b, p))


def test_distance_accepts_integer_points_and_count_weights(service):
    result = post_operation(service, x={"points": X, "weights": [3, 1, 1]}, y=Y, directions=AXES)
    assert_allclose(result["distance"], compute_pot_distance(X, Y, AXES, [3, 1, 1]))
    assert result["standard_error"] is result["interval"] is None


def test_cost_is_distance_to_the_power_p(service):
    result = post_operation(service, x=[1], y=[4], p=3)
    assert (result["distance"], result["cost"]) == pytest.approx((3, 27))


def test_distance_float32_is_accurate_with_large_offset(service):
    x = 2e6 + X / 4
    result = post_operation(service, x=x, y=x + 0.002, directions=AXES, precision="float32")
    assert_allclose(result["distance"], 0.002, 1e-5)


def test_gradient_is_zero_for_identical_measures(service):
    result = post_operation(service, x=X, y=X, gradients=["x"])
    assert (result["distance"], result["gradients"]) == (0, {"x": [[0, 0]] * 3})


def test_gradients_match_finite_differences_of_cost(service):
    a, b, options = np.array([2.5, 3, 4.5]), np.full(3, 1 / 3), {"directions": AXES}
    variables = ["y", "x_weights", "y_weights"]
    result = post_operation(
        service, x={"points": X, "weights": a}, y=Y, gradients=variables, **options
    )
    expected = {
        "y": compute_finite_differences(lambda y: compute_pot_distance(X, y, AXES, a) ** 2, Y),
        "x_weights": compute_finite_differences(
            lambda a: compute_pot_distance(X, Y, AXES, a) ** 2, a
        ),
        "y_weights": compute_finite_differences(
            lambda b: compute_pot_distance(X, Y, AXES, a, b) ** 2, b
        ),
    }
    assert result["gradients"].keys() == expected.keys()
    for name, gradient in expected.items():
        assert_allclose(result["gradients"][name], gradient, 1e-6)


def test_gradient_of_1d_input_has_input_shape(service):
    assert post_operation(service, x=[0, 1], y=[3, 5], gradients=["x"])["gradients"] == {
        "x": pytest.approx([-3, -4])
    }


def test_standardize_divides_columns_by_standard_deviation(service):
    x, y = X * [1, 5000], Y * [1, 5000]
    scale = np.vstack([x, y]).std(0)
    result = post_operation(service, x=x, y=y, directions=AXES, standardize=True)
    assert_allclose(result["distance"], compute_pot_distance(x / scale, y / scale, AXES))
    assert_allclose(result["standardization"]["scale"], scale)


def test_service_result_matches_library_result(service):
    options = {"p": 1.5, "seed": 7, "sampling": "qmc", "tolerance": 1e-3}
    result = post_operation(service, x=X, y=Y, space={"kind": "euclidean"}, **options)
    expected = sw.distance(X, Y, **options)
    assert result["distance"] == expected.distance.item()
    for name in ("standard_error", "interval", "n_projections", "converged"):
        assert_allclose(result[name], getattr(expected, name))


def test_all_array_formats_give_same_result(service):
    file = io.BytesIO()
    np.save(file, np.asfortranarray(X.astype(">i2")))
    table = upload_dataset(service, "name,B,a\n" + "".join(f"p,{b},{a}\n" for a, b in X))
    formats = [
        pack_array(X.astype("<i1")),
        {"dataset": upload_dataset(service, file.getvalue())},
        {"dataset": table, "columns": ["A", "b"]},
    ]
    assert [post_operation(service, x=data, y=Y) for data in formats] == [
        post_operation(service, x=X, y=Y)
    ] * 3


def test_tables_are_aligned_by_column_name(service):
    first, second = (upload_dataset(service, text) for text in ("a,b\n1,50\n", "B,A\n50,1\n"))
    assert post_operation(service, x={"dataset": first}, y={"dataset": second})["distance"] == 0


def test_all_measure_set_formats_give_same_matrix(service):
    a, b = [1, 2, 3], [4, 0, 1]
    rows = [
        f"{name},{u},{v},{w}\n"
        for name, c, weights in (("z", X, a), ("m", Y, b))
        for (u, v), w in zip(c, weights, strict=True)
    ]
    table = upload_dataset(service, "who,u,v,mass\n" + "".join(rows[i] for i in (0, 3, 1, 4, 5, 2)))
    formats = [
        [{"points": X, "weights": a}, {"points": Y, "weights": b}],
        {"support": np.vstack([X, Y]), "weights": [[*a, 0, 0, 0], [0, 0, 0, *b]]},
        {"dataset": table, "group_by": "Who", "weights": "mass"},
    ]
    expected_distance = compute_pot_distance(X, Y, sw.draw_directions(2), a, b)
    for data in formats:
        result = post_operation(service, "distance-matrix", x=data)
        assert_allclose(result["distances"], [[0, expected_distance], [expected_distance, 0]])
    assert result["x_labels"] == result["y_labels"] == ["z", "m"]


def test_result_arrays_are_base64_on_request(service):
    clouds = np.stack([X, Y, X + Y]).astype("<f4")
    result = post_operation(
        service,
        "distance-matrix",
        "?arrays=base64",
        x=pack_array(clouds),
        y=[pack_array(clouds[0])],
        intervals=True,
    )
    expected = sw.distance_matrix(clouds, clouds[:1], intervals=True)
    for name in ("distances", "standard_errors", "intervals"):
        assert result[name] == json.loads(json.dumps(pack_array(getattr(expected, name).numpy())))


@pytest.mark.parametrize(
    ("operation", "example"),
    [(name, example) for name, definition in OPERATIONS.items() for example in definition.examples],
)
def test_documented_example_gives_same_result_inline_and_as_job(service, operation, example):
    path = OPERATIONS[operation].route or operation
    route = service.http.get("/openapi.json").json()["paths"][f"/v1/{path}"]["post"]
    request = route["requestBody"]["content"]["application/json"]["examples"][example]["value"]
    inline_result = post_operation(service, path, **request)
    assert inline_result.keys() == OPERATIONS[operation].result_schema.model_fields.keys()
    job_result = service.get_result(service.submit_job(path, request)).json()
    assert job_result | {"id": None, "model": None} == inline_result | {"id": None, "model": None}


def test_concurrent_small_requests_run_without_job(service):
    def post_shifted_pair(shift):
        return service.http.post("/v1/distance", json={"x": X.tolist(), "y": (X + shift).tolist()})

    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(post_shifted_pair, range(40)))
    assert_allclose([response.json()["distance"] for response in responses], range(40))
    assert not any("content-location" in response.headers for response in responses)
