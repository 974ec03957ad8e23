"""Parses the uniform rows of a large CSV file with Arrow, which is faster and releases the GIL."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from slicewise_service.readers.categorical import CategoricalColumn, is_parse_lossless
from slicewise_service.readers.number_parsing import DecimalMark


def split_columns(
    text: str, delimiter: str, column_count: int, line_count: int
) -> list[Any] | None:
    """Return Arrow string columns, or None unless each line is a complete row and no comment."""
    if ' "' in text or text[0] == "\ufeff" or ("\r" in text and text.count("\r") != line_count):
        return None
    names = list(map(str, range(column_count)))
    sentinel_line = delimiter * (column_count - 1) + "\n"
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader((text + sentinel_line).encode()),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != line_count + 1:  # an unclosed quote consumes the sentinel line
        return None
    columns = [pc.utf8_trim_whitespace(column[:line_count]) for column in table.columns]
    # The general path merges consecutive spaces, which Arrow reads as empty cells.
    has_comment_or_empty_cell = any(
        pc.any(pc.match_substring_regex(column, "^(#|$)")).as_py()
        for column in (columns if delimiter == " " else columns[:1])
    )
    return None if has_comment_or_empty_cell else columns


def concatenate_column(
    head: list[str], middle: Any, tail: list[str], decimal: DecimalMark
) -> CategoricalColumn | np.ndarray:
    """Join a column's three sections. Return numbers if Arrow can parse them without loss."""
    cells = pa.chunked_array([head, *middle.chunks, tail], pa.string())
    dictionary_array = cells.combine_chunks().dictionary_encode()
    categories, codes = dictionary_array.dictionary, dictionary_array.indices.to_numpy()
    mark = "." if decimal == "point" else ","
    simple_number = rf"^-?(0|[1-9]\d*)([{mark}]\d+)?([eE][-+]?\d{{1,2}})?$"
    if pc.all(pc.match_substring_regex(categories, simple_number)).as_py():
        literals = categories if mark == "." else pc.replace_substring(categories, mark, ".")
        numbers: np.ndarray = literals.cast("double").to_numpy()
        if is_parse_lossless(numbers):
            return np.asarray(numbers[codes])
    return CategoricalColumn(categories.to_pylist(), codes.astype(np.int64))
