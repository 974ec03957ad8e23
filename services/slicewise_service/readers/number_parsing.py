"""Parses numbers with a decimal point or comma, and optional thousands separators."""

import contextlib
import math
import re
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from slicewise import InputError

DecimalMark = Literal["point", "comma"]

_GROUP_SEPARATORS = " '\u2019\u00a0\u202f"  # valid with either decimal mark
MISSING_VALUE = re.compile(r"#?n/?a|[-+]?(nan|inf)|null|#[a-z/0]+[!?]", re.IGNORECASE)
_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}


def _compile_number_pattern(mark: str, group_separator: str) -> re.Pattern[str]:
    integer = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group_separator}{_GROUP_SEPARATORS}]\d{{3}})+)"
    return re.compile(rf"[-+\u2212]?(?:{integer}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?")


_NUMBER_PATTERNS = {
    "point": _compile_number_pattern(".", ","),
    "comma": _compile_number_pattern(",", "."),
}
#: Translation tables from each convention to the syntax of `float`.
_TRANSLATIONS = {
    "point": str.maketrans("\u2212", "-", "," + _GROUP_SEPARATORS),
    "comma": str.maketrans("\u2212,", "-.", "." + _GROUP_SEPARATORS),
}


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER_PATTERNS.values())


def is_decimal_comma_number(cell: str) -> bool:
    return bool(_NUMBER_PATTERNS["comma"].fullmatch(cell))


def is_boolean(cell: str) -> bool:
    return cell.lower() in _BOOLEAN_VALUES


def is_boolean_column(cells: Sequence[str]) -> bool:
    """Whether `cells` has at least one boolean, and otherwise only missing values."""
    is_valid = all(not cell or is_boolean(cell) or MISSING_VALUE.fullmatch(cell) for cell in cells)
    return is_valid and any(map(is_boolean, cells))


def parse_either_convention(cells: Sequence[str]) -> np.ndarray:
    """Parse with either decimal mark, for header detection, which runs before the mark is known."""
    values = parse_column(cells, "point")
    return np.where(np.isnan(values), parse_column(cells, "comma"), values)


def detect_decimal_mark(rows: Iterable[tuple[int, Sequence[str]]], delimiter: str) -> DecimalMark:
    """Return the mark of the first unambiguous number. Numbers with the other mark become NaN."""
    ambiguous_cell = None
    for line_number, cells in rows:
        for cell in cells:
            if "," not in cell and "." not in cell:
                continue
            point_match, comma_match = (
                pattern.fullmatch(cell) for pattern in _NUMBER_PATTERNS.values()
            )
            if bool(point_match) != bool(comma_match):
                return "point" if point_match else "comma"
            # Locales that group thousands with a point (1.234) use semicolons as delimiters.
            if point_match and ambiguous_cell is None and ("," in cell or delimiter == ";"):
                ambiguous_cell = line_number, cell
    if ambiguous_cell:
        line_number, cell = ambiguous_cell
        raise InputError(
            "body",
            f"has {cell!r} at line {line_number}, which could have a decimal mark or a thousands "
            "separator; add ?decimal=point or ?decimal=comma",
        )
    return "point"


def parse_column(cells: Sequence[str], decimal: DecimalMark) -> np.ndarray:
    """Return `cells` as float64, with NaN for each cell that is not a finite number."""
    if is_boolean_column(cells):
        return np.array([_BOOLEAN_VALUES.get(cell.lower(), math.nan) for cell in cells])
    values = None
    if decimal == "point" and "_" not in "".join(cells):  # float("1_2") is 12
        with contextlib.suppress(ValueError):
            values = np.fromiter(map(float, cells), float, len(cells))
    if values is None:
        match, translation = _NUMBER_PATTERNS[decimal].fullmatch, _TRANSLATIONS[decimal]
        values = np.array(
            [float(c.translate(translation)) if match(c) else math.nan for c in cells]
        )
    return np.where(np.isfinite(values), values, math.nan)
