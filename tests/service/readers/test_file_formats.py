import gzip
import io
import json
import zipfile
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slicewise import InputError
from slicewise_service.errors import ServiceError
from tests.support.files import (
    FRAME_WRITERS,
    REFERENCE_VALUES,
    read_dataset,
    read_values,
    write_npy,
    write_npz,
    write_xlsx,
)

FRAME = pd.DataFrame(REFERENCE_VALUES, columns=["x", "y"])


@pytest.mark.parametrize("file_format", FRAME_WRITERS)
def test_formats_give_same_table_and_report_missing_cell(file_format):
    assert read_values(FRAME_WRITERS[file_format](FRAME), ["X", "y"]) == REFERENCE_VALUES
    with pytest.raises(InputError, match=r"empty cell at (row|line) [23], column 'y'"):
        read_values(FRAME_WRITERS[file_format](FRAME.replace(0.004, np.nan)))


@cache
def write_valid_file(file_format):
    return FRAME_WRITERS[file_format](FRAME)


@pytest.mark.parametrize("file_format", FRAME_WRITERS)
@given(data=st.data())
def test_corrupt_file_gives_finite_values_or_expected_error(file_format, data):
    file = bytearray(write_valid_file(file_format))
    file[data.draw(st.integers(0, len(file) - 1))] = data.draw(st.integers(0, 255))
    try:
        values = read_values(bytes(file))
    except (InputError, ServiceError):
        return
    assert np.isfinite(values).all()


def test_xlsx_handles_title_margin_text_numbers_and_sheet_option():
    rows = [["Survey"], [], [None, "x", "y"], [None, "1,5", -2], [], [None, 1.234, 8]]
    assert read_values(write_xlsx([["Read me"]], rows)) == [[1.5, -2], [1.234, 8]]
    with pytest.raises(InputError, match="'Data 0', 'Data 1'; add \\?sheet="):
        read_dataset(write_xlsx(rows, [[7]]))
    assert read_values(write_xlsx(rows, [[7]]), sheet="data 1") == [[7]]


def test_parquet_index_is_excluded_and_list_column_is_array():
    frame = pd.DataFrame({"vector": [[1, 2], [3, 4]]}, pd.Index([70, 20], name="case"))
    with pytest.raises(InputError, match="'case' looks like an index"):
        read_values(frame.to_parquet())
    assert read_values(frame.to_parquet(), ["vector"]) == [[1, 2], [3, 4]]
    assert read_dataset(FRAME.astype("float32").to_parquet()).values.dtype == "float32"


def test_npz_with_several_arrays_requires_columns():
    file = write_npz(X=np.eye(2), y=[5, 6], note=["a", "b", "c"], words=["up", "down"])
    with pytest.raises(InputError, match="must list"):
        read_values(file)
    with pytest.raises(InputError, match=r"select from the file's arrays: X \(2, 2\), y \(2,\)"):
        read_values(write_npz(X=np.eye(2), y=[5, 6]))
    assert read_values(file, ["x", "y"]) == [[1, 0, 5], [0, 1, 6]]
    assert read_dataset(write_npz(words=["up", "down"], vectors=np.eye(2))).get_word_vectors("")[
        0
    ] == [
        "up",
        "down",
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            write_npy(np.zeros((4, 2))).replace(b"(4, 2), }         ", b"(4000000000, 2), }"),
            "requires 64000000000",
        ),
        (write_npy(np.array([{}])), "expected real numbers"),
        (write_npy(np.zeros((0, 2))), "empty"),
        (write_npy(np.zeros(3))[:20], "corrupt"),
    ],
)
def test_invalid_npy_header_is_rejected(data, message):
    with pytest.raises(InputError, match=message):
        read_dataset(data)


def write_xlsx_bomb():
    with zipfile.ZipFile(
        file := io.BytesIO(write_xlsx([[1]])), "a", zipfile.ZIP_DEFLATED
    ) as archive:
        archive.writestr("xl/more.xml", bytes(2 * 10**7))
    return file.getvalue()


@pytest.mark.parametrize(
    "write_file",
    [
        lambda: write_npz(x=np.zeros(2 * 10**6)),
        lambda: gzip.compress(bytes(2 * 10**7)),
        lambda: pd.DataFrame({"x": np.zeros(2 * 10**6)}).to_parquet(),
        lambda: json.dumps([{f"c{index}": 1} for index in range(2000)]),
        write_xlsx_bomb,
    ],
    ids=["npz", "gzip", "parquet", "json", "xlsx"],
)
def test_decompressed_size_is_limited(write_file):
    with pytest.raises(ServiceError, match="decompresses to more than 10,000,000 bytes"):
        read_dataset(write_file())
