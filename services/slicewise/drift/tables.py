"""Tables with columns of mixed types, read from data frames, mappings, records or arrays."""

import contextlib
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from slicewise.core.errors import InputError, format_suggestion
from slicewise.validation.arrays import as_numpy
from slicewise.validation.column_alignment import normalize_column_name
from slicewise.validation.data_frames import get_column_names

#: What pandas, R and spreadsheets write for a missing or non-finite value.
_MISSING_TEXT = re.compile(
    r"|[-?.]|#?n/?a|<na>|[-+]?(nan|inf(inity)?)|nat|null|(?-i:None)|#[a-z/0]+[!?]", re.IGNORECASE
)
_BOOLEAN_NUMBERS = {"true": 1.0, "false": 0.0}
_CATEGORICAL_DTYPE = re.compile("categor|dictionary|enum", re.IGNORECASE)
_MAX_EXACT_INTEGER = 2**53
_MAX_COLUMN_COUNT = 20_000
_MAX_ABSENT_CELLS = 10**7  # of records, beyond those that they contain


@dataclass(frozen=True)
class Column:
    """A column of numbers, which also has dictionary-encoded text unless it is purely numeric."""

    name: str
    numbers: np.ndarray  # NaN where a cell is not a finite number
    texts: Sequence[str] | None = None
    codes: np.ndarray | None = None  # each row's index into `texts`
    is_categorical: bool = False  # whether its data type says so
    is_index: bool = False  # whether its file says so
    defect: str | None = None  # why its cells cannot be used; it completes "the column …"

    def factorize_cells(self) -> tuple[list[str], np.ndarray]:
        """Return the text of each distinct cell, and each row's index into them."""
        if self.texts is not None and self.codes is not None:
            return [unicodedata.normalize("NFC", text.strip()) for text in self.texts], self.codes
        numbers, codes = np.unique(self.numbers, return_inverse=True)
        return [_format_number(number) for number in numbers.tolist()], codes

    def factorize_categories(self) -> tuple[list[str], np.ndarray]:
        """As `factorize_cells`, with one spelling for each number, and "" for a missing value.

        A category then does not depend on the type that a file's reader chose for its column.
        """
        texts, codes = self.factorize_cells()
        numbers = np.full(len(texts), math.nan)
        numbers[codes] = self.numbers
        return list(map(_normalize_category, texts, numbers.tolist())), codes

    def find_text_rows(self) -> np.ndarray:
        """Return the indices of the cells that are neither numbers nor missing."""
        if self.texts is None or self.codes is None:
            return np.empty(0, int)
        rows = np.flatnonzero(np.isnan(self.numbers))
        codes = np.unique(self.codes[rows]).tolist()
        text_codes = [code for code in codes if not is_missing_text(self.texts[code].strip())]
        return rows[np.isin(self.codes[rows], text_codes)]

    def describe_cell(self, row_index: int) -> str:
        texts, codes = self.factorize_cells()
        return f"{texts[codes[row_index]][:40]!r} in row {row_index + 1} of column {self.name!r}"


@dataclass(frozen=True)
class Table:
    """Columns of equal length. Without a header, their names are "0", "1", and so on."""

    columns: Sequence[Column]
    has_header: bool

    @staticmethod
    def from_columns(columns: Sequence[Column], has_header: bool, field: str) -> "Table":
        if not columns:
            raise InputError(field, "has no columns; expected at least one")
        first, names = columns[0], set[str]()
        for column in columns:
            if (row_count := len(column.numbers)) != len(first.numbers):
                cause = f"has {row_count} rows in column {column.name!r}"
                raise InputError(field, f"{cause}, but {len(first.numbers)} in {first.name!r}")
            if column.name in names and column.name:
                raise _create_duplicate_error(field, column.name)
            names.add(column.name)
        return Table(columns, has_header)

    def __len__(self) -> int:
        return len(self.columns[0].numbers)

    def find_columns(self, names: Sequence[str], field: str, relation: str = "names") -> list[int]:
        """Return the index of each name. An exact match takes precedence over a normalized one."""
        all_names = [column.name for column in self.columns]
        exact_indices = {name: index for index, name in enumerate(all_names)}
        if exact_indices.keys() >= set(names):
            return [exact_indices[name] for name in names]
        indices = {normalize_column_name(name): index for name, index in exact_indices.items()}
        for name in names:
            if normalize_column_name(name) not in indices:
                hint = format_suggestion(
                    name, [n for n in all_names if n not in names] or all_names
                )
                raise InputError(
                    field, f"{relation} {name[:64]!r}, but no column has that name; {hint}"
                )
        return [exact_indices.get(name, indices[normalize_column_name(name)]) for name in names]

    def remove_column(self, index: int) -> "Table":
        return replace(self, columns=[*self.columns[:index], *self.columns[index + 1 :]])


def check_column_count(count: int, field: str) -> None:
    if count > _MAX_COLUMN_COUNT:
        raise InputError(field, f"has {count:,} columns, but the limit is {_MAX_COLUMN_COUNT:,}")


def _create_duplicate_error(field: str, name: str) -> InputError:
    return InputError(field, f"has several columns named {name[:64]!r}; rename them")


def is_missing_text(text: str) -> bool:
    return bool(_MISSING_TEXT.fullmatch(text))


def is_boolean_text(text: str) -> bool:
    return text.lower() in _BOOLEAN_NUMBERS


def _format_number(number: float) -> str:
    # Nine digits would tell a float32 from the float64 that it was rounded from.
    return "" if math.isnan(number) else f"{number + 0.0:.{17 if number % 1 == 0 else 7}g}"


def _normalize_category(text: str, number: float) -> str:
    if is_boolean_text(text):
        number = _BOOLEAN_NUMBERS[text.lower()]
    if abs(number) < _MAX_EXACT_INTEGER:
        return _format_number(number)
    return "" if is_missing_text(text) else text


def _parse_number(text: str) -> float:
    if "_" not in text:  # float("1_2") is 12
        with contextlib.suppress(ValueError):
            return number if math.isfinite(number := float(text)) else math.nan
    return _BOOLEAN_NUMBERS.get(text.strip().lower(), math.nan)


def split_matrix(matrix: np.ndarray, field: str) -> list[Column]:
    """Return a column for each entry of a row. Non-finite numbers are missing values."""
    check_column_count(matrix.size // len(matrix), field)
    rows = np.array(matrix.reshape(len(matrix), -1).T, np.float64, order="C")
    rows[np.isinf(rows)] = math.nan
    return [Column(str(index), row) for index, row in enumerate(rows)]


def _read_columns(name: str, series: Any, field: str) -> list[Column]:
    """Return one column, or one for each entry if the cells are vectors."""
    if isinstance(series, Tensor):
        series = series.detach().double().cpu()
    is_list = isinstance(series, list | tuple)
    array = np.fromiter(series, object) if is_list else np.asanyarray(series)
    if array.ndim == 0 or not len(array):
        raise InputError(field, f"must have a list of at least one value in column {name!r}")
    if isinstance(array, np.ma.MaskedArray):
        array = np.array(array.tolist(), object)  # with None for each masked entry
    if array.ndim > 1 or isinstance(array[0], np.ndarray | list | tuple):
        vectors = as_numpy(list(array) if array.ndim == 1 else array, f"{field}[{name!r}]")
        return [replace(c, name=f"{name}[{c.name}]") for c in split_matrix(vectors, field)]
    if array.dtype.kind == "m":
        array = array / np.timedelta64(1, "s")
    dtype_name = str(getattr(series, "dtype", getattr(series, "type", "")))
    is_categorical = bool(_CATEGORICAL_DTYPE.match(dtype_name))
    is_number_list = array.dtype.kind == "O" and set(map(type, array)) <= {float, int, type(None)}
    if array.dtype.kind in "fiu" or is_number_list:
        with contextlib.suppress(OverflowError):
            (column,) = split_matrix(array, field)
            # Ids that float64 would merge keep their text.
            if array.dtype.kind == "f" or not (abs(column.numbers) >= _MAX_EXACT_INTEGER).any():
                return [replace(column, name=name, is_categorical=is_categorical)]
    code_by_text: dict[str, int] = {}
    cells = (array.astype(str) if array.dtype.kind in "MS" else array).tolist()
    codes = np.array([code_by_text.setdefault(str(cell), len(code_by_text)) for cell in cells])
    numbers = np.array(list(map(_parse_number, code_by_text)))
    return [Column(name, numbers[codes], list(code_by_text), codes, is_categorical)]


def _iterate_named_series(data: Any, field: str) -> Iterator[tuple[Any, Any]] | None:
    if isinstance(data, Mapping):
        return iter(data.items())
    if (names := get_column_names(data)) is not None:
        if len(set(names)) < len(names):  # `data[name]` would be ambiguous
            raise _create_duplicate_error(field, max(names, key=names.count))
        keys = data.column_names if hasattr(type(data), "column_names") else data.columns
        return ((key, data[key]) for key in keys)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return ((name, data[name]) for name in data.dtype.names)
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        names = list(dict.fromkeys(name for row in data for name in row))
        if len(names) * len(data) > 2 * sum(map(len, data)) + _MAX_ABSENT_CELLS:
            cause = f"has {len(names):,} different keys, and most records lack most of them"
            raise InputError(field, f"{cause}; give every record the same keys")
        return ((name, [row.get(name) for row in data]) for name in names)
    return None


def _iterate_unnamed_series(data: Any, field: str) -> Iterator[tuple[Any, Any]]:
    if isinstance(data, str | bytes) or not hasattr(data, "__len__"):
        raise InputError(field, f"must be a table or an array, got {type(data).__name__}")
    array = np.array(data, object) if isinstance(data, list | tuple) else np.asanyarray(data)
    if not array.size:
        raise InputError(field, f"has shape {array.shape}; expected at least one row and column")
    if array.ndim == 1 and any(isinstance(row, list | tuple | np.ndarray) for row in array):
        raise InputError(field, "has rows of different lengths")
    return enumerate(array.reshape(len(array), -1).T)


def read_table(data: Any, field: str) -> Table:
    """Convert a data frame, a mapping of columns, a list of records, or an array of rows."""
    if isinstance(data, Tensor):
        data = data.detach().double().cpu().numpy()
    if type(data) is np.ndarray and data.dtype.kind in "fiu" and data.ndim and data.size:
        return Table(split_matrix(data, field), has_header=False)
    named_series = _iterate_named_series(data, field)
    columns: list[Column] = []
    for name, series in named_series or _iterate_unnamed_series(data, field):
        columns += _read_columns(str(name), series, field)
        check_column_count(len(columns), field)
    return Table.from_columns(columns, named_series is not None, field)
