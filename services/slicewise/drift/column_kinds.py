"""Infers how each column of a reference is compared, or why it is left out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from slicewise.core.errors import InputError
from slicewise.drift.tables import Column, Table, is_boolean_text, is_missing_text
from slicewise.validation.column_alignment import is_index_name

ColumnKind = Literal["numeric", "categorical", "boolean", "id", "timestamp", "excluded"]
MONITORED_KINDS = ("numeric", "categorical", "boolean")

_DATE_OR_TIME = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|\d\d?[- ][a-z]{3,9}[- ,]+\d{2,4}"
    r"|[a-z]{3,9} \d\d?,? \d{4})([t ,].*)?|(19|20)\d\d-(w?\d\d|q\d)|\d\d?:\d\d(:\d\d.*)?( ?[ap]m)?",
    re.IGNORECASE,
)
_TIME_NAME = re.compile(
    r"(.*[_ .-])?(date|datetime|time|timestamp|ts|epoch|at|created|updated"
    r"|hour|day|week|month|year)([_ .-](s|ms|us|ns|utc))?",
    re.IGNORECASE,
)
_LEADING_ZERO = re.compile(r"0\d+")
_SECONDS_IN_1990, _SECONDS_IN_2100 = 6.3e8, 4.1e9
#: A column is of a kind if more than this fraction of its cells are.
_MIN_FRACTION = 0.9


@dataclass(frozen=True)
class ReferenceColumn:
    """A column of a reference.

    Attributes:
        name: Its name, or its index as text if the reference has no header.
        kind: "numeric", "categorical" or "boolean" if it is monitored. It is left out if it is an
            "id", a "timestamp", or "excluded" by `without`.

    Examples:
        >>> sw.fit_reference({"user_id": range(50), "age": np.arange(50) % 7}).columns
        [ReferenceColumn(name='user_id', kind='id'), ReferenceColumn(name='age', kind='numeric')]
    """

    name: str
    kind: ColumnKind


def infer_column_kinds(table: Table, **names_by_option: Sequence[str]) -> list[ColumnKind]:
    """`names_by_option` has the user's `categorical`, `numeric` and `without`."""
    options: dict[int, str] = {}
    for option, names in names_by_option.items():
        names = [names] if isinstance(names, str) else list(map(str, names))
        for index in table.find_columns(names, option):
            if options.setdefault(index, option) != option:
                name = table.columns[index].name
                raise InputError(option, f"names {name!r}, which {options[index]} also names")
    kinds: dict[str, ColumnKind] = {
        "categorical": "categorical",
        "numeric": "numeric",
        "without": "excluded",
    }
    return [
        kinds[options[index]] if index in options else _infer_kind(column, table.has_header)
        for index, column in enumerate(table.columns)
    ]


def _infer_kind(column: Column, has_header: bool) -> ColumnKind:
    if column.is_index or (has_header and is_index_name(column.name)):
        return "id"
    numbers = column.numbers[~np.isnan(column.numbers)]
    texts = [] if column.texts is None else column.factorize_cells()[0]
    texts = [text for text in texts if not is_missing_text(text)]
    if texts and all(map(is_boolean_text, texts)):
        return "boolean"
    text_rows = column.find_text_rows()
    if len(text_rows) and not column.is_categorical and _are_mostly_numbers(numbers, text_rows):
        cause = f"has {column.describe_cell(text_rows[0])}, whose other cells are mostly numbers"
        raise InputError("data", f"{cause}; correct the cell, or list the column in categorical")
    if len(text_rows) or any(map(_LEADING_ZERO.fullmatch, texts)):
        if sum(bool(_DATE_OR_TIME.fullmatch(text)) for text in texts) > _MIN_FRACTION * len(texts):
            return "timestamp"
        is_unique = len(texts) > max(10, _MIN_FRACTION * (len(text_rows) + len(numbers)))
        return "id" if is_unique else "categorical"
    if column.is_categorical or not len(numbers):
        return "categorical"
    return _infer_numeric_kind(column.name, numbers) if has_header else "numeric"


def _are_mostly_numbers(numbers: np.ndarray, text_rows: np.ndarray) -> bool:
    """Few distinct numbers beside text are categories, such as 1, 2, 3 and "4+"."""
    return len(numbers) > len(text_rows) and len(np.unique(numbers)) > 12


def _infer_numeric_kind(name: str, numbers: np.ndarray) -> ColumnKind:
    increments = np.diff(numbers)
    if _TIME_NAME.fullmatch(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip())):
        low, high = numbers.min(), numbers.max()
        is_unix_time = any(
            low > _SECONDS_IN_1990 * unit and high < _SECONDS_IN_2100 * unit
            for unit in (1, 1e3, 1e6, 1e9)
        )
        is_compact_date = low > 1990_00_00 and high < 2100_00_00
        if is_unix_time or is_compact_date or (increments >= 0).all() or (increments <= 0).all():
            return "timestamp"
    if set(np.unique(numbers)) == {0, 1}:  # most file formats store booleans so
        return "boolean"
    return "id" if len(increments) and (increments == 1).all() else "numeric"
