"""Builds a dataset from text cells. A column keeps its text if parsing would lose information."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from slicewise_service.readers.dataset import Dataset, RowUnit
from slicewise_service.readers.header_detection import Row, infer_column_count
from slicewise_service.readers.number_parsing import DecimalMark, is_boolean_column, parse_column

_LEADING_ZERO = re.compile(r"0\d")


class CategoricalColumn(NamedTuple):
    """A dictionary-encoded text column."""

    categories: list[str]  # the distinct cells, in order of appearance
    codes: np.ndarray  # each row's index into `categories`


def factorize_cells(cells: Sequence[str]) -> CategoricalColumn:
    code_by_cell: dict[str, int] = {}
    codes = [code_by_cell.setdefault(cell, len(code_by_cell)) for cell in cells]
    return CategoricalColumn(list(code_by_cell), np.array(codes))


def iterate_columns(rows: list[Row], column_count: int) -> Iterator[list[str]]:
    """Transpose `rows`. Short rows are padded with empty cells."""
    for index in range(column_count):
        yield [cells[index] if index < len(cells) else "" for _, cells in rows]


def build_from_rows(
    names: list[str] | None, rows: list[Row], decimal: DecimalMark, row_unit: RowUnit
) -> Dataset:
    column_count = len(names) if names else infer_column_count(rows)
    row_numbers = np.array([row_number for row_number, _ in rows])
    columns = map(factorize_cells, iterate_columns(rows, column_count))
    return build_from_categoricals(names, columns, column_count, row_numbers, decimal, row_unit)


def build_from_categoricals(
    names: list[str] | None,
    columns: Iterable[CategoricalColumn | np.ndarray],
    column_count: int,
    row_numbers: np.ndarray,
    decimal: DecimalMark,
    row_unit: RowUnit,
) -> Dataset:
    """Parse `columns` one at a time. A column that is an array is already parsed."""
    values, categories, codes = np.empty((len(row_numbers), column_count)), {}, {}
    for index, column in enumerate(columns):
        if not isinstance(column, CategoricalColumn):
            values[:, index] = column
            continue
        cells = column.categories
        numbers = parse_column(cells, decimal)
        values[:, index] = numbers[column.codes]
        is_text = is_boolean_column(cells) or any(map(_LEADING_ZERO.match, cells))
        if is_text or not is_parse_lossless(numbers):
            categories[str(index)], codes[str(index)] = column
    return Dataset(values, names, row_numbers, categories, codes, row_unit=row_unit)


def is_parse_lossless(numbers: np.ndarray) -> bool:
    """Whether `numbers`, parsed from distinct cells, identify those cells.

    They do not for text (NaN), for ids from 2**53, or for cells such as "1.1" and "1.10".
    """
    return bool((np.abs(numbers) < 2**53).all()) and len(np.unique(numbers)) == len(numbers)
