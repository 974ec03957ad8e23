import io
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

from slicewise import InputError
from slicewise_client.inputs import serialize_to_file
from tests.support.files import (
    FRAME_WRITERS,
    read_dataset,
    read_values,
    write_to_bytes,
    write_xlsx,
)

POINTS = np.random.default_rng(0).normal(100, 1, (8, 3)).round(3)
FRAME = pd.DataFrame(POINTS, columns=["a", "b", "c"])


def write_parquet(**columns):
    return write_to_bytes(lambda file: pq.write_table(pa.table(columns), file))


def get_group_labels(data, column):
    return list(read_dataset(data).group_rows(column, "group_by"))


@pytest.mark.parametrize(
    "header", [[0], [2020], [0, 1], [1, 2], [2019, 2021], [400.5, 410.25, 433.5], [99, 100, 101]]
)
@pytest.mark.parametrize("dtype", [float, int])
def test_numeric_header_requires_header_option(header, dtype):
    points = (POINTS[:, : len(header)] + [0, 9, 3][: len(header)]).astype(dtype)
    text = pd.DataFrame(points, columns=header).to_csv(index=False)
    with pytest.raises(InputError, match=r"\?header=true"):
        read_dataset(text)
    assert read_values(text, header=True) == points.tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0\n1\n2\n", [[0], [1], [2]]),
        ("1,2,3\n4,5,7\n", [[1, 2, 3], [4, 5, 7]]),
        ("wert\n1,5\n3\n-2,25\n", [[1.5], [3], [-2.25]]),
        ("x,y\n1,5\n3,25\n", [[1, 5], [3, 25]]),
        ("value\n1.5\n\n2\n\n", [[1.5], [2]]),
        ("value\r\r\n1.5\r\r\n2\r\r\n", [[1.5], [2]]),
        ("x,open\n1.5,True\n2,FALSE\n", [[1.5, 1], [2, 0]]),
        ("true,false\nfalse,false\n", [[1, 0], [0, 0]]),
        ("true,predicted\n1,2\n", [[1, 2]]),
        ('"a" "b"\n"1" 1.5 2\n"2" 3 4\n', [[1.5, 2], [3, 4]]),
        ("a\tb\nFiat\t1.5\t2\nVolvo\t3\t4\n", [[1.5, 2], [3, 4]]),
        ('"a"\n"1",5\n"2",7\n', [[5], [7]]),
        ('"","a"\n"4",5.5\n"2",7\n', [[5.5], [7]]),
        ("X,Y\n1,5\n2,3\n", [[1, 5], [2, 3]]),
        ("x,y\n1,2\n# 3,4\n5,6\n", [[1, 2], [5, 6]]),
    ],
)
def test_text_table_gives_expected_points(text, expected):
    assert read_values(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("X,length\n1,5\n2,3\n", "'X' looks like an index"),
        ("X,x,y\n9,5,1\n2,3,1\n4,3,1\n7,3,1\n12,3,1\n", "'X' looks like an index"),
        ('value\n1.5\n2\n""\n', "empty cell at line 4"),
        ("value\nNA\n2\n3\n", "'NA', which is not a finite number, at line 2"),
        ("value\nabout 1.5\n2\n3\n", "'about 1.5', which is not a finite number"),
        ("open,x\nTrue,1\n,2\n", "empty cell at line 3"),
        ("1,05\n2,5\n", r"\?decimal=comma"),
        ("a\n1,5\n2,7\n3,1\n", r"\?decimal=comma"),
        ("a b\n7 1.5 2\n3 3 4\n", r"\?header=true if rows start with their names"),
    ],
)
def test_ambiguous_or_incomplete_table_is_rejected(text, message):
    with pytest.raises(InputError, match=message):
        read_values(text)


def test_options_resolve_ambiguous_tables():
    assert read_values("1,05\n2,5\n", decimal="comma") == [[1.05], [2.5]]
    assert read_values("a\n1,5\n2,7\n3,1\n", decimal="point") == [[5], [7], [1]]
    assert read_values("a b\n7 1.5 2\n3 3 4\n", header=True) == [[1.5, 2], [3, 4]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# rate,50\nlane,speed\n# 1,1.5\n# a note\nC,3.5\n", ["# 1", "C"]),
        ("lane;speed\n# 1;1.5\n# 2;2.5\n", ["# 1", "# 2"]),
        ("lane\n# first\n#second\nthird\n", ["# first", "#second", "third"]),
        ("lane,speed\nTrue,1\nFalse,2\n", ["True", "False"]),
    ],
)
def test_group_labels_are_preserved(text, expected):
    assert get_group_labels(text, "lane") == expected


@pytest.mark.parametrize("file_format", ["gzip", "xlsx", "parquet", "json_records"])
def test_unicode_forms_of_a_label_are_one_group(file_format):
    frame = pd.DataFrame({"cite\u0301": ["Z\u00fcrich", "Zu\u0308rich"], "x": [1, 2]})
    assert get_group_labels(FRAME_WRITERS[file_format](frame), "cit\u00e9") == ["Z\u00fcrich"]


@pytest.mark.parametrize("orient", ["columns", "index"])
def test_json_orient_is_inferred_or_required(orient):
    assert read_values(FRAME.to_json(orient=orient)) == POINTS.tolist()
    labeled_frame = FRAME.set_axis(list("stuvwxyz"))
    assert (
        read_values(labeled_frame.assign(tag="a").to_json(orient=orient), ["a", "b", "c"])
        == POINTS.tolist()
    )
    assert read_values(labeled_frame.to_json(orient=orient), orient=orient) == POINTS.tolist()
    with pytest.raises(InputError, match=r"\?orient=index"):
        read_dataset(labeled_frame.to_json(orient=orient))


@pytest.mark.parametrize("dtype", [pa.int64(), pa.decimal128(38, 0)])
def test_long_ids_with_a_null_stay_distinct(dtype):
    ids = [2**60 + 1, 2**60 + 2]
    table = pa.table({"account": pa.array([*ids, None], dtype)})
    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    for data in (write_parquet(account=table["account"]), serialize_to_file(frame)):
        assert read_dataset(data).get_text_column("account", "", require_values=False) == [
            *map(str, ids),
            "",
        ]


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.array([[1], [2, 3]]), "length 1 at row 1, but 2 at row 2"),
        (pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int64())), "maps or structs"),
        (pa.array([{"k": "a"}, None]), "maps or structs"),
        (pa.array([["a"], ["b"]]), "lists without numbers"),
        (pa.array([0, 2**50], pa.timestamp("ms")), "'1970-01-01 00:00:00'"),
        (pa.array([1, 2], pa.timestamp("ns", "UTC")), "00:00:00.000000001"),
        (pa.array([1, 2], pa.duration("ns")), "'1 ns'"),
    ],
)
def test_non_numeric_parquet_column_fails_only_when_used(column, message):
    data = write_parquet(x=[Decimal("0.1"), Decimal("2.5")], other=column)
    assert read_values(data, ["x"]) == [[0.1], [2.5]]
    with pytest.raises(InputError, match=message):
        read_values(data, ["other"])


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 2, 1)])
def test_parquet_tensor_column_is_an_array(axes):
    tensors = np.arange(48.0).reshape(2, 2, 3, 4).transpose(axes)
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(tensors)
    assert read_values(write_parquet(image=column)) == tensors.tolist()


def test_xlsx_formula_requires_saved_value():
    unsaved = write_xlsx([[1, "=A1*2"], [4, "=A2*2"]])
    assert read_values(unsaved, ["0"]) == [[1], [4]]
    with pytest.raises(InputError, match="formula without a saved value at row 1"):
        read_values(unsaved)
    source, saved = zipfile.ZipFile(io.BytesIO(unsaved)), io.BytesIO()
    with zipfile.ZipFile(saved, "w") as archive:
        for name in source.namelist():
            xml = source.read(name).replace(b"<v></v>", b"<v>2</v>").replace(b"<v />", b"<v>2</v>")
            archive.writestr(name, xml)
    assert read_values(saved.getvalue()) == [[1, 2], [4, 2]]


def test_xlsx_header_may_start_with_hash():
    assert read_values(write_xlsx([["# of rooms", "price"], [3, 1.5]]), ["# of rooms"]) == [[3]]


def test_xlsx_single_column_reports_empty_cell():
    with pytest.raises(InputError, match="empty cell at row 3"):
        read_values(write_xlsx([["value"], [1.5], [], [2], [3]]))


def test_client_uploads_sparse_decimal_and_masked_arrays():
    assert read_values(serialize_to_file(scipy.sparse.csr_array([[1.5, 0]]))) == [[1.5, 0]]
    assert read_values(serialize_to_file([[Decimal("1.5"), 0]])) == [[1.5, 0]]
    np.testing.assert_equal(
        read_values(serialize_to_file([np.ma.masked_equal([1, -9], -9)])), [[1, np.nan]]
    )
