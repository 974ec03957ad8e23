import csv
import io
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slicewise import InputError
from slicewise_service.readers.csv import arrow_fast_path, reader
from tests.support.files import (
    REFERENCE_CSV,
    REFERENCE_VALUES,
    read_dataset,
    read_values,
)


@pytest.mark.parametrize(
    "text",
    [
        REFERENCE_CSV,
        REFERENCE_CSV.replace(",", "\t"),
        REFERENCE_CSV.replace(",", ";"),
        REFERENCE_CSV.replace(",", "|"),
        REFERENCE_CSV.replace(",", "   "),
        REFERENCE_CSV.replace(",", " , "),
        REFERENCE_CSV.replace(",", ";").replace(".", ","),
        "sep=;\n" + REFERENCE_CSV.replace(",", ";"),
        REFERENCE_CSV.replace("\n", "\r\n"),
        REFERENCE_CSV.replace("\n", "\r"),
        REFERENCE_CSV.replace("\n", ",,\n"),
        REFERENCE_CSV.replace("\n", "\n\n,\n"),
        REFERENCE_CSV.upper(),
        REFERENCE_CSV.replace("\n", ",a\0b\n", 2),
        REFERENCE_CSV.rstrip(),
        f"```csv\n{REFERENCE_CSV}```\n",
        REFERENCE_CSV.encode("utf-8-sig"),
        REFERENCE_CSV.encode("utf-16"),
        REFERENCE_CSV.replace("-", "\u2212"),
        "Points of 2024\nexported at noon\n\n" + REFERENCE_CSV,
        '# a 5" note, with commas, in it\n#another\n' + REFERENCE_CSV + "# the end\n",
        'x,y\n"1,5",\u22122\n"1.234,25","0,004"\n7,8\n',
        'x,y\n1.5,-2\n"1,234.25",4E-3\n+7,8.\n',
        'name,y,x\n"Doe, J",-2,1.5\n#2,0.004,1234.25\n"two\nlines",8,7\n',
    ],
)
def test_csv_dialects_give_same_values(text):
    assert read_values(text, ["x", "y"]) == REFERENCE_VALUES


@pytest.mark.parametrize(
    ("text", "columns", "shape"),
    [
        ("1,2\n3,4\n", None, (2, 2)),
        ("# x y\n1.0e+00 2\n3 4\n", None, (2, 2)),
        ("5\n", None, (1, 1)),
        ("Heights\nmetres\n1.5\n2\n", ["metres"], (2, 1)),
        ("1,2,cat\n3,4,dog\n5,6,cat\n", None, (3, 3)),
        ("land,0,5,10\nA,9,2,4\nB,1,1,7\n", ["land", "0", "5", "10"], (2, 4)),
        (",0,1\n0,0.5,0.25\n1,0.1,0.3\n", ["", "0", "1"], (2, 3)),
    ],
)
def test_header_is_detected(text, columns, shape):
    dataset = read_dataset(text)
    assert (dataset.columns, dataset.values.shape) == (columns, shape)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (bytes(64), "neither text"),
        ("x,y\n", "no data rows"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "line 3"),
        ("x,y\n1,2\n3\n6,7\n", "empty cell at line 3, column 'y'"),
        ("x,y\n1,2\n#DIV/0!,\n6,7\n", "line 3, column 'x'"),
        ("x,y\n1,2\n3,nan\n", "'nan'"),
        ("x,y\n1,2\n3,1_000\n", "'1_000'"),
        ("x;y\n1,5;2\n3.5;4\n", "line 3"),
        ("x;y\n1,500;2\n", "?decimal="),
        ("NA,2\n3,4\n", "?header="),
        ("#N/A\n3\n4\n", "?header="),
        ("0,1\n0.5,0.25\n", "?header="),
        ("title\n7,5.5\n2,5.5\n", "?header=false"),
        ("name,x\nA,1\nB,2\nTotal,3\n", "'Total' row at line 4"),
        ("ID,x\n1,2\n", "looks like an index"),
        ("name,x\nA,2\n", "contains no numbers"),
        ("patientId,x\n7,2\n", "looks like an index"),
        ("case,x\n1,5\n2,3\n3,3\n4,8\n5,1\n", "consecutive integers"),
        ('x,y,note\n1,2,a\n3,4,"b\n5,6,c\n', "quote at line 3"),
    ],
)
def test_invalid_or_ambiguous_csv_is_rejected(text, message):
    with pytest.raises(InputError) as exc_info:
        read_values(text)
    assert message in str(exc_info.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_non_ascii_column_names_are_decoded(encoding):
    assert read_dataset("größe;y\n1;2\n".encode(encoding)).columns == ["größe", "y"]


def test_unknown_or_duplicate_column_is_rejected():
    with pytest.raises(InputError, match="did you mean 'height'"):
        read_values("height,x\n1,2\n", ["hieght"])
    with pytest.raises(InputError, match="2 columns"):
        read_values("x,x\n1,2\n", ["x"])


@pytest.mark.parametrize(
    "labels",
    [
        ("b", "a"),
        ("7", "3"),
        ("9007199254740993", "9007199254740992"),
        ("1.1", "1.10"),
        ("007", "7"),
    ],
)
def test_group_rows_preserves_labels_and_order(labels):
    groups = read_dataset("g,x\n{0},1\n{1},2\n{0},3\n".format(*labels)).group_rows("g", "")
    assert [(label, rows.tolist()) for label, rows in groups.items()] == [
        (labels[0], [0, 2]),
        (labels[1], [1]),
    ]


@settings(max_examples=500)
@given(st.text('01.,;\t\n\r"# -xe\0', max_size=30))
def test_arbitrary_text_gives_finite_values_or_input_error(text):
    try:
        values = read_values(text)
    except InputError:
        return
    assert np.isfinite(values).all()
    assert np.size(values)


@pytest.mark.parametrize("delimiter", ",;\t")
def test_prose_cells_are_preserved(delimiter):
    texts = [
        "Won 3, lost 2; drew 1 in 2004",
        "# A heading\n# another",
        "long " * 40_000 + "end",
        "7",
    ]
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([["text", "topic"], *([t, "a"] for t in texts)])
    assert read_dataset(file.getvalue()).get_text_column("TEXT", "") == texts


def test_single_text_column_keeps_all_rows():
    assert read_dataset("text\none two\nthree\nfour five six\n").get_cells(0) == [
        "one two",
        "three",
        "four five six",
    ]


EDGE_CASE_CELLS = [
    "",
    " 3 ",
    "007",
    "1.50",
    "1,5",
    "1.234",
    "1_0",
    "1e999",
    "nan",
    "# a",
    "#b",
    "total",
]
EDGE_CASE_CELLS += [
    '"',
    '"a,b"',
    ' "a,b"',
    '"a\nb"',
    'a"b',
    '"1""2"',
    "\r",
    "\n",
    "\u0663",
    "\ufeff1",
    "\x1f1",
]


def read_fields_or_error(text):
    try:
        return vars(read_dataset(text))
    except InputError as error:
        return str(error)


@settings(max_examples=150)
@given(
    st.sampled_from(",;\t "),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "a title\n\nx{0}y{0}z\n", "x{0}y{0}z\n"]),
    st.sampled_from(["{}", "{}.25", "{},25", "{}.125", '"n {}"']),
    st.lists(
        st.tuples(
            st.integers(-8, 0) | st.integers(0, 429),
            st.integers(0, 2),
            st.sampled_from(EDGE_CASE_CELLS),
        ),
        max_size=2,
    ),
)
def test_arrow_fast_path_matches_general_path(delimiter, newline, head, cell_format, mutations):
    rows = [[str(row), cell_format.format(row % 7), str(-row)] for row in range(430)]
    for row, column, cell in mutations:
        rows[row][column] = cell
    text = head.format(delimiter) + "".join(delimiter.join(row) + newline for row in rows)
    expected = read_fields_or_error(text)
    with mock.patch.object(reader, "_HEAD_CHARACTERS", 40):
        np.testing.assert_equal(read_fields_or_error(text), expected)


def test_large_csv_uses_arrow_fast_path(rng):
    points = rng.normal(size=(5000, 3))
    text = "x;y;z\r\n" + "".join(";".join(map(repr, row)) + "\r\n" for row in points.tolist())
    with mock.patch.object(
        arrow_fast_path, "concatenate_column", wraps=arrow_fast_path.concatenate_column
    ) as spy:
        assert read_values(text.replace(".", ",")) == points.tolist()
    assert spy.call_count == 3
