"""Finds the header and the data rows among the titles, comments and blank rows of a table.

No data row is skipped. A cell that is not a number is kept, and causes an error with its row and
column when a request uses that column. An ambiguous layout is rejected.

`header` is the read option: True or False if the caller set it, and None to detect it.
"""

import itertools
import re
from collections import Counter

import numpy as np

from slicewise import InputError
from slicewise_service.readers.dataset import RowUnit
from slicewise_service.readers.number_parsing import (
    MISSING_VALUE,
    is_boolean,
    is_number,
    parse_column,
)
from slicewise_service.readers.numeric_headers import is_counter, may_be_header

#: The 1-based row number, and the cells without trailing empty ones. An empty row is [""].
Row = tuple[int, list[str]]

SAMPLE_ROW_COUNT = 200  # the number of leading rows that determine the layout
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]?$)")  # excludes spreadsheet errors: #N/A, #DIV/0!
_DECIMAL_FRACTION = re.compile(r"(?<!\w)\d+[.,\uff0e]\d")
_SUMMARY_LABEL = re.compile(r"((grand|sub) ?)?totals?:?|sum:?|average:?|mean:?", re.IGNORECASE)


def strip_trailing_cells(cells: list[str]) -> list[str]:
    """Remove trailing empty cells in place, and return `cells`."""
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _sample_numeric_rows(rows: list[Row]) -> list[Row]:
    return [row for row in rows[:SAMPLE_ROW_COUNT] if any(map(is_number, row[1]))]


def infer_column_count(rows: list[Row]) -> int:
    """Return the most common length of the rows with numbers, or of all rows in a text table."""
    numeric_rows = _sample_numeric_rows(rows)
    sample = rows[:SAMPLE_ROW_COUNT] if _is_text_table(rows, numeric_rows) else numeric_rows
    frequencies = Counter(len(cells) for _, cells in sample)
    return max(frequencies, key=lambda length: (frequencies[length], length), default=1)


def _is_text_table(rows: list[Row], numeric_rows: list[Row]) -> bool:
    """Whether most rows, counted from the first one with a number, have no number."""
    sample = [
        row for row in rows[:SAMPLE_ROW_COUNT] if not numeric_rows or row[0] >= numeric_rows[0][0]
    ]
    return 2 * len(numeric_rows) < len(sample)


def extract_table(
    rows: list[Row], header: bool | None, row_unit: RowUnit, *, has_comment_lines: bool = True
) -> tuple[list[str] | None, list[Row]]:
    """Return the column names, or None if there is no header, and the data rows."""
    empty_rows, comment_rows, content_rows = list[Row](), list[Row](), list[Row]()
    for row in rows:
        has_prefix = has_comment_lines and has_comment_prefix(row[1][0])
        (comment_rows if has_prefix else content_rows if any(row[1]) else empty_rows).append(row)
    if not content_rows:
        raise InputError("body", "is empty; expected at least one data row")
    names, header_row_number, body_rows = _split_header(content_rows, header, row_unit)
    column_count = len(names) if names else infer_column_count(body_rows)
    numeric_indices = _find_numeric_columns(body_rows, column_count)
    rows = [row for row in body_rows if not _is_comment(row[1], column_count)]
    if 0 not in numeric_indices:  # a label may start with #
        comment_rows += [row for row in body_rows if _is_comment(row[1], column_count)]
        rows += [row for row in comment_rows if _is_data_row(row[1], column_count, numeric_indices)]
    elif column_count == 1:  # an empty row is then a missing value
        rows += empty_rows
    rows = sorted(row for row in rows if row[0] > header_row_number)
    _validate_data_rows(rows, column_count, row_unit)
    return names, rows


def _validate_data_rows(rows: list[Row], column_count: int, row_unit: RowUnit) -> None:
    for row_number, cells in rows:
        if len(cells) > column_count:
            reason = f"has {len(cells)} cells at {row_unit} {row_number}"
            raise InputError("body", f"{reason}; expected at most {column_count}, one per column")
    if not rows:
        raise InputError("body", "has no data rows; expected numbers, or text below a header")
    if len(rows) > 1 and _SUMMARY_LABEL.fullmatch(label := rows[-1][1][0]):
        reason = f"ends with a {label!r} row at {row_unit} {rows[-1][0]}"
        raise InputError("body", f"{reason}; remove that summary row")
    if column_count * len(rows) > 1000 + 8 * sum(len(cells) for _, cells in rows):
        reason = f"has {column_count} columns, but most rows have far fewer cells"
        raise InputError("body", f"{reason}; remove the unused columns")


def has_comment_prefix(cell: str) -> bool:
    return cell.startswith("# ") and "\n" not in cell


def _is_comment(cells: list[str], column_count: int) -> bool:
    """A comment has fewer cells than the table, unlike a data row whose label starts with #."""
    return bool(_COMMENT.match(cells[0])) and len(cells) < max(column_count, 2)


def _find_numeric_columns(rows: list[Row], column_count: int) -> set[int]:
    sample = [cells for _, cells in rows[:SAMPLE_ROW_COUNT] if not _is_comment(cells, column_count)]
    counts = Counter(i for cells in sample for i, cell in enumerate(cells) if is_number(cell))
    return {index for index, count in counts.items() if 2 * count >= len(sample)}


def _is_data_row(cells: list[str], column_count: int, numeric_indices: set[int]) -> bool:
    has_number = any(is_number(cell) for i, cell in enumerate(cells) if i in numeric_indices)
    return len(cells) == column_count or (len(cells) < column_count and has_number)


def _split_header(
    rows: list[Row], header: bool | None, row_unit: RowUnit
) -> tuple[list[str] | None, int, list[Row]]:
    """Return the column names, the row number of the header or last title, and the rows below."""
    column_count = infer_column_count(rows)
    start = _count_title_rows(rows, column_count)
    (row_number, first_cells), sample = rows[start], rows[start : start + SAMPLE_ROW_COUNT]
    title_row_number, title_cells = rows[start - 1] if start else (0, ["#"])
    has_title = not _COMMENT.match(title_cells[0])
    is_short_header = has_title and header is not False and len(title_cells) == column_count - 1
    if is_short_header and _has_row_names([cells for _, cells in sample], has_header=bool(header)):
        return ["", *title_cells], title_row_number, rows[start:]
    if header is None:
        header = _is_header(sample, row_unit)
        if not header and has_title:
            alternative = ", or ?header=true if rows start with their names" * is_short_header
            raise InputError(
                "body",
                f"has {len(title_cells)} cells at {row_unit} {title_row_number}, but "
                f"{len(first_cells)} at {row_unit} {row_number}; name every column, or add "
                f"?header=false if {row_unit} {title_row_number} is a title{alternative}",
            )
    if header:
        return first_cells, row_number, rows[start + 1 :]
    return None, title_row_number, rows[start:]


def _count_title_rows(rows: list[Row], column_count: int) -> int:
    """Count the leading titles and notes: rows shorter than the table, or not followed by data."""
    is_text_table = _is_text_table(rows, _sample_numeric_rows(rows))
    title_count = 0
    for (_, cells), (_, next_cells) in itertools.pairwise(rows[:SAMPLE_ROW_COUNT]):
        next_cell = next_cells[0]
        precedes_number = title_count + 2 < len(rows) and is_number(rows[title_count + 2][1][0])
        is_mistyped = precedes_number and _DECIMAL_FRACTION.search(next_cell)  # "about 1.5"
        is_above_data = is_number(next_cell) or MISSING_VALUE.fullmatch(next_cell) or is_mistyped
        is_single_cell_title = len(cells) == 1 and not is_text_table and not is_above_data
        is_title = len(cells) < column_count or is_single_cell_title
        if is_number(cells[0]) or not (is_title or _is_comment(cells, column_count)):
            break
        title_count += 1
    return title_count


def _has_row_names(rows: list[list[str]], *, has_header: bool) -> bool:
    """Whether each row starts with its name, in a column that R's write.table leaves unnamed.

    If the file is known to have a header (`has_header`), any distinct integers are row names.
    """
    row_names = [row[0] for row in rows]
    first_row, other_rows = rows[0][1:], [row[1:] for row in rows[1:]]
    if len(set(row_names)) < len(row_names) or not other_rows or not any(map(is_number, first_row)):
        return False
    if is_counter(row_names, 1):
        return True
    if all(map(is_number, first_row)) and may_be_header(first_row, other_rows):
        return False
    is_text = not any(map(is_number, row_names)) and not _is_evenly_spaced(first_row)
    return is_text or (has_header and all(map(str.isdecimal, row_names)))


def _is_evenly_spaced(cells: list[str]) -> bool:
    steps = np.diff(parse_column([cell for cell in cells if is_number(cell)], "point"))
    return len(steps) > 1 and steps[0] > 0 and bool(np.allclose(steps, steps[0]))


def _is_header(rows: list[Row], row_unit: RowUnit) -> bool:
    """Whether the first of `rows` is a header. Raise `InputError` if that is ambiguous."""
    (row_number, first_row), other_rows = rows[0], [cells for _, cells in rows[1:]]
    second_row = other_rows[0] if other_rows else []
    boolean_indices = {
        index
        for index, pair in enumerate(zip(first_row, second_row, strict=False))
        if all(map(is_boolean, pair))
    }
    text_indices = [
        i for i, cell in enumerate(first_row) if not is_number(cell) and i not in boolean_indices
    ]
    if len(text_indices) == len(first_row) and not all(map(MISSING_VALUE.fullmatch, first_row)):
        return True
    if not first_row[0] and is_counter(first_row[1:], 0):  # pandas' default names, with an index
        return True
    if not text_indices:
        if boolean_indices or not may_be_header(first_row, other_rows):
            return False
    elif other_rows and _is_evenly_spaced(first_row) and not _is_evenly_spaced(second_row):
        return True  # the names of a histogram table's label columns, followed by its bins
    elif any(row[i : i + 1] == [first_row[i]] for row in other_rows for i in text_indices):
        return False
    reason = f"could have either column names or data at {row_unit} {row_number}"
    raise InputError("body", f"{reason}; add ?header=true or ?header=false")
