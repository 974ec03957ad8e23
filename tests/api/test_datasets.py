from tests.api.test_problems import assert_problem


def test_dataset_can_be_created_read_listed_and_deleted(service):
    http = service.http
    response = http.post("/v1/datasets", content="x,y\n0,1\n2,3\n4,5\n")
    info = response.json()
    assert (response.status_code, info["shape"], info["columns"]) == (201, [3, 2], ["x", "y"])
    assert http.get(response.headers["location"]).json() == info
    assert http.get("/v1/datasets").json()["datasets"][0] == info
    assert http.delete(response.headers["location"]).status_code == 204
    assert_problem(http.get(response.headers["location"]), 404)


def test_query_options_resolve_ambiguous_file(service):
    http, text = service.http, "x;y\n1,500;2,250\n"
    assert_problem(http.post("/v1/datasets", content=text), 422, "body", "?decimal=")
    dataset_id = http.post("/v1/datasets?decimal=comma&header=true", content=text).json()["id"]
    request = {"x": {"dataset": dataset_id}, "y": [[1.5, 2.25]]}
    assert http.post("/v1/distance", json=request).json()["distance"] == 0


def test_invalid_cell_is_rejected_only_when_its_column_is_used(service):
    http = service.http
    dataset_id = http.post("/v1/datasets", content="x,y,w\n0,1,1\n\n2,#N/A,3\n").json()["id"]
    points, weights = ({"dataset": dataset_id, "columns": [name]} for name in "xw")
    valid_response = http.post(
        "/v1/distance", json={"x": {"points": points, "weights": weights}, "y": [0]}
    )
    assert round(valid_response.json()["cost"], 12) == 3
    invalid_response = http.post(
        "/v1/distance", json={"x": {"dataset": dataset_id}, "y": [[0, 0, 0]]}
    )
    assert_problem(invalid_response, 422, "x.points.dataset", "line 4, column 'y'")
