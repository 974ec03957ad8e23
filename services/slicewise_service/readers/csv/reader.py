"""Reads delimited text, and detects its delimiter, header and decimal mark."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator

import numpy as np

from slicewise import InputError
from slicewise_service.readers.categorical import (
    build_from_categoricals,
    build_from_rows,
    iterate_columns,
)
from slicewise_service.readers.dataset import Dataset
from slicewise_service.readers.header_detection import (
    SAMPLE_ROW_COUNT,
    Row,
    extract_table,
    has_comment_prefix,
    infer_column_count,
    strip_trailing_cells,
)
from slicewise_service.readers.number_parsing import (
    DecimalMark,
    detect_decimal_mark,
    is_decimal_comma_number,
    is_number,
)
from slicewise_service.readers.numeric_headers import is_counter
from slicewise_service.readers.size_budget import SizeBudget

csv.field_size_limit(2**31 - 1)  # a cell may contain an entire document

_HEAD_CHARACTERS = 1 << 16
_OPENING_FENCE = re.compile(r"```\w*")  # of a Markdown code block
#: Lines such as "-0,5" and "1,05", which are unlikely to be two integers.
_LIKELY_FRACTION = re.compile(r"-0,.*|.*,0\d+")


def read_csv(
    text: str, header: bool | None, decimal: DecimalMark | None, budget: SizeBudget
) -> Dataset:
    if (fence := _OPENING_FENCE.match(text)) and (body := text.rstrip()).endswith("\n```"):
        text = body[fence.end() : -3]  # the fence's line stays, empty, to keep the line numbers
    delimiter = _detect_delimiter(text)
    if delimiter == "," and _is_decimal_comma_column(text, header, decimal):
        delimiter = "\t"  # no number contains a tab, so each line is one cell
    line_count = max(text.count("\n"), "\r" in text and text.count("\r"))
    cell_count = line_count + text.count(delimiter)
    budget.check_memory(24 * cell_count + 32 * line_count)
    with contextlib.suppress(InputError):  # the general path raises it with the correct line number
        if dataset := _read_with_arrow(text, delimiter, header, decimal):
            return dataset
    budget.check_memory(64 * cell_count + 200 * line_count)
    names, rows = extract_table(list(_parse_rows(text, delimiter)), header, "line")
    return build_from_rows(names, rows, decimal or detect_decimal_mark(rows, delimiter), "line")


def _read_with_arrow(
    text: str, delimiter: str, header: bool | None, decimal: DecimalMark | None
) -> Dataset | None:
    """Return the same dataset as the general path, or None if the fast path does not apply.

    Python parses the head and the last line, which determine the layout. Arrow parses the lines
    between them, each of which must be one complete row.
    """
    start = text.find("\n", _HEAD_CHARACTERS) + 1
    for _ in range(2 * SAMPLE_ROW_COUNT):
        start = start and text.find("\n", start) + 1
    stop = text.rfind("\n", 0, len(text.rstrip())) + 1
    if not 0 < start < stop:
        return None
    head, middle = list(_parse_rows(text[:start], delimiter)), text[start:stop]
    first_middle_line = len(io.StringIO(text[:start], newline="").readlines()) + 1
    line_count = middle.count("\n")
    last_line = first_middle_line + line_count
    tail = [(last_line, cells) for _, cells in _parse_rows(text[stop:], delimiter)]
    if len(head) < 2 * SAMPLE_ROW_COUNT or len(tail) != 1:
        return None
    names, rows = extract_table(head + tail, header, "line")
    column_count = len(names) if names else infer_column_count(rows)
    if rows[-1] != tail[0]:
        return None
    from slicewise_service.readers.csv import arrow_fast_path  # pyarrow is slow to import

    middle_columns = arrow_fast_path.split_columns(middle, delimiter, column_count, line_count)
    if not middle_columns:
        return None
    head = rows[:-1]
    row_numbers = np.concatenate(
        [[line_number for line_number, _ in head], first_middle_line + np.arange(line_count + 1)]
    )
    if decimal is None:
        may_have_mark = "." in middle or ("," in middle and (delimiter != "," or '"' in middle))
        middle_rows = _parse_rows(middle, delimiter) if may_have_mark else ()
        decimal = detect_decimal_mark(itertools.chain(head, middle_rows, tail), delimiter)
    head_columns, tail_columns = (iterate_columns(chunk, column_count) for chunk in (head, tail))
    columns = (
        arrow_fast_path.concatenate_column(*sections, decimal)
        for sections in zip(head_columns, middle_columns, tail_columns, strict=True)
    )
    return build_from_categoricals(names, columns, column_count, row_numbers, decimal, "line")


def _parse_rows(text: str, delimiter: str) -> Iterator[Row]:
    """Yield the rows that are not blank."""
    parsed_line_count, is_exhausted, has_rows, line = 0, False, False, ""

    def iterate_lines() -> Iterator[str]:
        nonlocal is_exhausted, has_rows, line
        for line_index, line in enumerate(io.StringIO(text, newline="")):
            has_prefix = line_index == parsed_line_count and line.startswith("# ")
            # An unclosed quote in a comment would consume the following lines.
            has_unclosed_quote = has_prefix and not has_rows and line.count('"') % 2 == 1
            is_comment = has_unclosed_quote or (has_prefix and delimiter == " ")
            has_rows = has_rows or not (has_prefix or line.isspace())
            yield "\n" if is_comment else line
        is_exhausted = True

    reader = csv.reader(iterate_lines(), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if is_exhausted:  # csv.reader reads beyond the end of a row only inside a quote
            reason = f"has an unclosed quote at line {parsed_line_count + 1}"
            raise InputError("body", f"{reason}; close or remove it")
        if cells := strip_trailing_cells([cell.strip() for cell in row]):
            yield parsed_line_count + 1, cells
        elif line.strip() == '""':
            yield parsed_line_count + 1, [""]
        parsed_line_count = reader.line_num


def _is_decimal_comma_column(text: str, header: bool | None, decimal: DecimalMark | None) -> bool:
    """Whether lines such as "1,5" are one number each, rather than two integers."""
    sample = map(str.strip, text[:_HEAD_CHARACTERS].splitlines()[:SAMPLE_ROW_COUNT])
    lines = [line for line in sample if line and not line.startswith("#")]
    start = next((i for i, line in enumerate(lines) if is_decimal_comma_number(line)), len(lines))
    pairs = [line for line in lines[start:] if "," in line]
    if decimal == "point" or not pairs or not all(map(is_decimal_comma_number, pairs)):
        return False
    has_header = start > 0 and header is not False
    if has_header and len(strip_trailing_cells(next(csv.reader(lines[start - 1 : start])))) > 1:
        return False
    if decimal == "comma":
        return True
    if has_header:  # R's write.table also writes a header of one cell above numbered rows
        is_ambiguous = len(pairs) > 2 and is_counter([pair.split(",")[0] for pair in pairs], 1)
    else:
        is_ambiguous = len(pairs) < len(lines) - start or any(map(_LIKELY_FRACTION.match, pairs))
    if is_ambiguous:
        reason = f"has lines such as {pairs[0][:40]!r}, which could be one number or two"
        raise InputError("body", f"{reason}; add ?decimal=comma for one, or ?decimal=point for two")
    return has_header


def _detect_delimiter(text: str) -> str:
    """Return the delimiter that yields the most numeric text, then the most uniform rows.

    Ties go to the earlier candidate, so that a comma, which may be the decimal mark, loses them.
    """

    def score_delimiter(delimiter: str) -> tuple[float, float]:
        rows: list[Row] = []
        with contextlib.suppress(InputError):
            nonempty_rows = (row for row in _parse_rows(text[:1_000_000], delimiter) if any(row[1]))
            data_rows = (row for row in nonempty_rows if not has_comment_prefix(row[1][0]))
            rows.extend(itertools.islice(data_rows, SAMPLE_ROW_COUNT))
        column_count = infer_column_count(rows)
        if delimiter != "," and column_count == 1 and not text.count(delimiter + "\n"):
            return -1, 0
        uniformity = sum(len(cells) == column_count > 1 for _, cells in rows) / max(len(rows), 1)
        cells = [cell for _, row in rows if any(map(is_number, row)) for cell in row]
        numeric_length = sum(len(cell) + 1 for cell in cells if is_number(cell))
        # Prose splits at spaces and commas, and a few of the resulting cells are numbers.
        is_prose = sum(len(cell) + 1 for cell in cells) > 2 * numeric_length
        if delimiter == " " and is_prose:
            return 0, uniformity - 0.01
        return (
            0 if is_prose and uniformity < 0.5 else numeric_length,
            uniformity if not numeric_length or is_prose else 0,
        )

    return max("\t;|, ", key=score_delimiter)
