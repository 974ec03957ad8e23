"""The in-memory form of an uploaded file, and the selection of its columns and row groups.

A `field_name` parameter is the request field that an `InputError` is reported for.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from slicewise import InputError
from slicewise.core import format_suggestion
from slicewise.validation import is_index_name, normalize_column_name

#: What error messages call a record of the file: a "line" in a text file, otherwise a "row".
RowUnit = Literal["line", "row"]

_R_UNNAMED_COLUMN = re.compile(r"X(\.\d+)?")  # the name that read.csv gives an unnamed column
_AXIS_NAMES = {"x", "y", "z", "t"}
_MIN_INDEX_ROWS = 5  # a shorter column may be 1, 2, 3 by chance


@dataclass(frozen=True)
class Dataset:
    """An array or a table.

    Each dict is keyed by the column index as a string, because it is stored as a JSON object.

    Attributes:
        values: The array, or the table's cells, shape (row_count, column_count). A cell that is
            not a finite number is NaN.
        columns: The column names, or None if the file has no header.
        row_numbers: The 1-based line or row number of each row in the file. None for an array.
        categories: The distinct cells of each column that `values` cannot represent exactly.
        category_codes: For the same columns, each row's index into `categories`.
        arrays: The columns that are arrays of another shape than (row_count,), as in an npz file.
        index_columns: The indices of the columns that the file's metadata marks as an index.
        row_unit: What `row_numbers` counts.
        column_notes: Why a column is not a default coordinate, or why it has NaN cells. A note
            completes the sentence "the column …". Notes are stored, so their text is part of the
            id of an idempotent upload.
    """

    values: np.ndarray
    columns: list[str] | None = None
    row_numbers: np.ndarray | None = None
    categories: dict[str, list[str]] = field(default_factory=dict)
    category_codes: dict[str, np.ndarray] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    index_columns: list[int] = field(default_factory=list)
    row_unit: RowUnit = "line"
    column_notes: dict[str, str] = field(default_factory=dict)

    @property
    def column_names(self) -> list[str]:
        """The header, or "0", "1", … if there is none."""
        return self.columns or [str(index) for index in range(self.values.shape[1])]

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + sum(array.nbytes for array in self.arrays.values())

    def find_columns(self, names: Sequence[str], field_name: str) -> list[int]:
        """Return the index of each name. An exact match takes precedence over a normalized one."""
        if self.values.ndim != 2:
            reason = f"requires a 2-D table, but the dataset has shape {self.values.shape}"
            raise InputError(field_name, reason)
        all_names, indices_by_name = self.column_names, dict[str, list[int]]()
        for index, name in enumerate(all_names):
            indices_by_name.setdefault(normalize_column_name(name), []).append(index)
        indices = []
        for name in names:
            candidates = indices_by_name.get(normalize_column_name(name), [])
            matches = [index for index in candidates if all_names[index] == name] or candidates
            if not matches:
                hint = format_suggestion(name, all_names)
                raise InputError(field_name, f"refers to the unknown column {name!r}; {hint}")
            if len(matches) > 1:
                reason = f"refers to {name!r}, which matches {len(matches)} columns"
                raise InputError(field_name, f"{reason}; make the column names unique")
            indices += matches
        return indices

    def get_excluded_columns(self) -> dict[int, str]:
        """Return the columns that are coordinates only if a request lists them, with the reason."""
        if self.row_numbers is None:
            return {}
        reasons, is_all_nan = {}, np.isnan(self.values).all(0)
        for index, name in enumerate(self.column_names):
            normalized_name = normalize_column_name(name)
            if str(index) in self.column_notes:
                reasons[index] = self.column_notes[str(index)]
            elif (
                is_index_name(name)
                or index in self.index_columns
                or self._has_r_row_numbers(index, name)
            ):
                reasons[index] = "looks like an index"
            elif is_all_nan[index]:
                reasons[index] = "contains no numbers"
            elif index == 0 and normalized_name not in _AXIS_NAMES and self._has_leading_counter():
                reasons[index] = "looks like an index (consecutive integers)"
        return reasons

    def _has_leading_counter(self) -> bool:
        """Whether the first of several columns is consecutive integers from 0 or 1."""
        column = self.values[:, 0]
        is_candidate = len(column) >= _MIN_INDEX_ROWS and self.values.shape[1] > 1
        return is_candidate and column[0] in (0, 1) and bool((np.diff(column) == 1).all())

    def _has_r_row_numbers(self, index: int, name: str) -> bool:
        if not _R_UNNAMED_COLUMN.fullmatch(name) or self.values.shape[1] == 1:
            return False
        if name == "X" and "Y" in self.column_names and "x" not in self.column_names:
            return False
        column = self.values[:, index]
        is_counter = np.array_equal(column, np.arange(1, len(column) + 1))
        # Filtering and sorting keep the original row numbers.
        return is_counter or (len(column) >= _MIN_INDEX_ROWS and self._has_row_names(index))

    def _has_row_names(self, index: int) -> bool:
        """Whether the column's cells are distinct, and are text or non-negative integers."""
        column = self.values[:, index]
        numbers = column[~np.isnan(column)]
        is_integer = bool(((numbers >= 0) & (numbers % 1 == 0)).all())
        return is_integer and len(np.unique(self._factorize_column(index)[1])) == len(column)

    def select_coordinate_columns(
        self,
        omitted_indices: Sequence[int],
        field_name: str = ".columns",
        requirement: str = "list the coordinates",
    ) -> list[int]:
        """Return the columns to use when a request lists none: all except `omitted_indices`.

        Raises:
            InputError: "<field_name> must <requirement>", if one of them is an excluded column.
        """
        names, excluded = self.column_names, self.get_excluded_columns()
        indices = [index for index in range(len(names)) if index not in omitted_indices]
        if names[0] == "" and indices[:1] == [0] and self._has_row_names(0):
            del indices[0]  # the row names of R, or the index of pandas
        valid_names = [names[index] for index in indices if index not in excluded]
        name_list = f"{', '.join(valid_names[:8])}{', …' * (len(valid_names) > 8)}"
        hint = f"; the usable columns are {name_list}" if valid_names else ""
        for index in indices:
            if index in excluded:
                reason = f"column {names[index]!r} {excluded[index]}"
                raise InputError(field_name, f"must {requirement}, because {reason}{hint}")
        if len(indices) > 1 and self.arrays.keys() & map(str, indices):
            shapes = (f"{names[index]} {self._get_array(index).shape}" for index in indices[:20])
            raise InputError(field_name, f"must select from the file's arrays: {', '.join(shapes)}")
        if not indices:
            reason = f"must {requirement}, because no coordinate column remains"
            raise InputError(field_name, reason)
        return indices

    def _get_array(self, index: int) -> np.ndarray:
        return self.arrays.get(str(index), self.values[:, index])

    def get_numeric_columns(self, indices: Sequence[int], field_name: str) -> np.ndarray:
        """Return the columns stacked horizontally. A single array column keeps its shape."""
        values = self.values.take(indices, axis=1)
        if self.row_numbers is not None and np.isnan(values).any():
            row_index, offset = np.argwhere(np.isnan(values))[0]
            cell = self.get_cells(indices[offset])[row_index]
            raise self._create_cell_error(field_name, row_index, indices[offset], cell)
        if self.arrays.keys().isdisjoint(map(str, indices)):
            return values
        arrays = [self._get_array(index) for index in indices]
        if len(arrays) == 1:
            return arrays[0]
        if any(array.ndim > 2 or len(array) != len(arrays[0]) for array in arrays):
            shapes = " and ".join(str(array.shape) for array in arrays[:8])
            reason = f"cannot stack arrays of shapes {shapes} as columns"
            raise InputError(field_name, f"{reason}; select 1-D or 2-D arrays of equal length")
        return np.column_stack(arrays)

    def _factorize_column(self, index: int) -> tuple[list[str], np.ndarray]:
        """Return the column's distinct cells as text, and each row's index into them."""
        if str(index) in self.category_codes:
            return self.categories[str(index)], self.category_codes[str(index)]
        unique_values, codes = np.unique(self.values[:, index], return_inverse=True)
        texts = (np.format_float_positional(value, trim="-") for value in unique_values)
        return [text if text != "nan" else "" for text in texts], codes

    def get_cells(self, index: int) -> list[str]:
        """Return a column as text, without validation or normalization."""
        categories, codes = self._factorize_column(index)
        return [categories[code] for code in codes.tolist()]

    def get_text_column(
        self, name: str, field_name: str, *, require_values: bool = True
    ) -> list[str]:
        """Return a column as NFC-normalized text. `require_values` rejects empty cells."""
        (index,) = self.find_columns([name], field_name)
        if str(index) in self.arrays:
            shape, row_count = self.arrays[str(index)].shape, len(self.values)
            reason = f"refers to {name!r}, an array of shape {shape}"
            raise InputError(field_name, f"{reason}; expected a column of {row_count} rows")
        is_missing = np.isnan(self.values[:, index])
        if str(index) in self.column_notes and is_missing.any():
            raise self._create_cell_error(field_name, int(is_missing.argmax()), index, "")
        categories, codes = self._factorize_column(index)
        categories = [unicodedata.normalize("NFC", category) for category in categories]
        cells = [categories[code] for code in codes.tolist()]
        if require_values and "" in cells:
            raise self._create_cell_error(field_name, cells.index(""), index, "")
        return cells

    def group_rows(self, name: str, field_name: str) -> dict[str, np.ndarray]:
        """Return the row indices for each distinct value of a column, in order of appearance."""
        groups: dict[str, list[int]] = {}
        for row_index, cell in enumerate(self.get_text_column(name, field_name)):
            groups.setdefault(cell, []).append(row_index)
        return {label: np.array(row_indices) for label, row_indices in groups.items()}

    def get_word_vectors(self, field_name: str) -> tuple[list[str], np.ndarray]:
        """Return the words and the vectors of a table that has one text column."""
        if not self.categories or self.values.shape[1] < 2:
            raise InputError(field_name, "must have a word and its vector in each row")
        word_index = int(np.isnan(self.values).sum(0).argmax())
        if str(word_index) not in self.categories:
            word_index = min(map(int, self.categories))
        requirement = "contain only words and their vectors"
        vector_indices = self.select_coordinate_columns([word_index], field_name, requirement)
        vectors = self.get_numeric_columns(vector_indices, field_name)
        return self.get_cells(word_index), vectors

    def _create_cell_error(
        self, field_name: str, row_index: int, column_index: int, cell: str
    ) -> InputError:
        name = self.column_names[column_index]
        if note := self.column_notes.get(str(column_index)):
            return InputError(field_name, f"cannot use column {name!r}, which {note}")
        content = f"{cell[:40]!r}, which is not a finite number," if cell else "an empty cell"
        row_number = row_index + 1 if self.row_numbers is None else self.row_numbers[row_index]
        reason = f"has {content} at {self.row_unit} {row_number}, column {name!r}"
        return InputError(field_name, f"{reason}; correct the cell or remove its row")
