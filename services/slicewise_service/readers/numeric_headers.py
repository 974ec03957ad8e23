"""Detects a first row of numbers that may be a header, such as years or wavelengths."""

from collections.abc import Sequence

import numpy as np

from slicewise_service.readers.number_parsing import parse_either_convention

_MIN_YEAR, _MAX_YEAR = 1800, 2100
_MIN_ROWS = 5  # with fewer, the first row differs from the others by chance
_MIN_MONOTONIC_COLUMNS = 6  # with fewer, a row is monotonic by chance


def is_counter(cells: Sequence[str], start: int) -> bool:
    """Whether `cells` are consecutive integers from `start`."""
    return all(cell == str(number) for number, cell in enumerate(cells, start))


def may_be_header(first_row: list[str], other_rows: list[list[str]]) -> bool:
    """Whether the numbers in `first_row` have a pattern of column names that `other_rows` lacks."""
    column_count = len(first_row)
    if not (other_rows := [row for row in other_rows if len(row) == column_count]):
        return False
    cells = [cell for row in (first_row, *other_rows) for cell in row]
    if is_counter(first_row, 0):  # the default names of pandas
        return not is_counter(cells, 0)
    table = parse_either_convention(cells).reshape(-1, column_count)
    with np.errstate(all="ignore"):
        return _has_header_pattern(table, has_digits_only=all(map(str.isdecimal, first_row)))


def _has_header_pattern(table: np.ndarray, *, has_digits_only: bool) -> bool:
    (first_row, other_rows), column_count = (table[0], table[1:]), table.shape[1]
    steps = np.diff(table)
    is_monotonic = (steps > 0).all(1) | (steps < 0).all(1)
    if not is_monotonic[0] or np.isnan(other_rows).all(0).any():
        return False
    has_many_rows = len(other_rows) >= _MIN_ROWS
    is_integer = (table % 1 == 0).all(1)
    is_year = is_integer & ((table >= _MIN_YEAR) & (table <= _MAX_YEAR)).all(1)
    is_only_integer_row = has_digits_only and not is_integer[1:].any()
    low, high = np.nanmin(other_rows, 0), np.nanmax(other_rows, 0)
    margin = (high - low) * (1 if has_many_rows else 10)
    is_outlier = (
        len(other_rows) > 1 and ((first_row < low - margin) | (first_row > high + margin)).all()
    )
    if column_count == 1:
        return bool(is_year[0] and (is_only_integer_row or is_outlier))
    is_evenly_spaced = is_monotonic & np.isclose(steps, steps[:, :1], rtol=0.01, atol=0).all(1)
    return bool(
        (is_year[0] and (is_year & is_monotonic)[1:].mean() < 0.25)
        or (is_outlier and (has_many_rows or first_row.min() > high.max()))
        or (has_many_rows and is_only_integer_row)
        or (
            has_many_rows
            and column_count > 2
            and is_evenly_spaced[0]
            and not is_evenly_spaced[1:].any()
        )
        or (column_count >= _MIN_MONOTONIC_COLUMNS and not is_monotonic[1:].any())
    )
