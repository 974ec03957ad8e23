"""How requests select and align the columns of a dataset."""

from tests.support.files import (
    REFERENCE_CSV,
    get_validation_message,
    validate_request,
)


def test_tables_are_aligned_by_name_without_weight_column():
    weighted_csv = "Y,w,X\n1,3,2\n"
    explicit_weights = {
        "points": {"dataset": weighted_csv},
        "weights": {"dataset": weighted_csv, "columns": ["w"]},
    }
    for y in ({"dataset": weighted_csv, "weights": "W"}, explicit_weights):
        request = validate_request("distance", x={"dataset": REFERENCE_CSV}, y=y).y
        assert (request.points.tolist(), request.weights.item(), request.names) == (
            [[2, 1]],
            3,
            ["X", "Y"],
        )
    explicit, implicit = (
        {"dataset": REFERENCE_CSV, "columns": ["x", "y"]},
        {"dataset": "y,x\n1,2\n"},
    )
    for x, y in ((explicit, implicit), (implicit, explicit)):
        request = validate_request("distance", x=x, y=y)
        assert request.x.names == request.y.names
    message = get_validation_message(
        "distance", x={"dataset": REFERENCE_CSV}, y={"dataset": "y,z\n1,2\n"}
    )
    assert "has 'z' where an earlier table has 'x'" in message


def test_latitude_and_longitude_columns_select_lat_lon_coordinates():
    x, y = {"dataset": "Lat,Lon\n10,120\n"}, {"dataset": "longitude,latitude\n120,10\n"}
    request = validate_request("distance", space="sphere", x=x, y=y)
    assert validate_request("density", x=x).space.coordinates == "lat_lon"
    assert (request.space.coordinates, request.y.points.tolist()) == ("lat_lon", [[10, 120]])
    assert (
        validate_request(
            "distance", space="sphere", x={"dataset": "a,b\n0,1\n"}, y=[[1, 0]]
        ).space.coordinates
        is None
    )


HISTOGRAM_CSV = "code,land,0,5,10\nx,A,9,2,4\ny,B,1,1,7\n"


def test_histogram_by_uses_headers_as_bin_positions():
    request = validate_request("embed", x={"dataset": HISTOGRAM_CSV, "histogram_by": "land"}).x
    assert (request.labels, request.support.tolist()) == (["A", "B"], [0, 5, 10])
    assert request.weights.tolist() == [[9, 2, 4], [1, 1, 7]]
    with_total_column = {"dataset": "land,0,5,10,all\nA,9,2,4,15\n", "histogram_by": "land"}
    assert "'all' is not a numeric position" in get_validation_message("embed", x=with_total_column)


def test_documents_are_read_from_texts_groups_and_histograms():
    def read_documents(dataset, **fields):
        request = validate_request(
            "create-collection", documents=[{"table": {"dataset": dataset, **fields}}]
        )
        return [(d.id, d.label, d.text or d.measure.points.size) for d in request.documents]

    assert read_documents("t,l\nup,a\ndown,\n", text="t", label="l") == [
        ("1", "a", "up"),
        ("2", None, "down"),
    ]
    assert read_documents("g,x,l\nA,1,7\nB,2,8\nA,3,7\n", group_by="g", label="l") == [
        ("A", "7", 2),
        ("B", "8", 1),
    ]
    assert read_documents(HISTOGRAM_CSV, histogram_by="land", label="code") == [
        ("A", "x", 3),
        ("B", "y", 3),
    ]


def test_partly_shared_headers_require_listed_columns():
    x, y = {"dataset": "free,pro\n1,0\n"}, {"dataset": "free,trial\n1,7\n"}
    assert "has 'trial' where an earlier table has 'pro'" in get_validation_message(
        "distance", x=x, y=y
    )
    request = validate_request("distance", x=x, y=y | {"columns": ["trial", "free"]})
    assert request.y.points.tolist() == [[7, 1]]


def test_boolean_targets_remain_class_labels():
    labels = {"dataset": "open\nTrue\nFalse\n"}
    assert validate_request("prototypes", x=[[1], [2]], labels=labels).labels == ["True", "False"]
