"""Builds a dataset from the named arrays of an npz, safetensors, Parquet, JSON or mesh file."""

from collections.abc import Collection, Mapping

import numpy as np

from slicewise import InputError
from slicewise.validation import as_numpy
from slicewise_service.readers.categorical import factorize_cells
from slicewise_service.readers.dataset import Dataset
from slicewise_service.readers.number_parsing import DecimalMark, detect_decimal_mark, parse_column

#: A numeric array with any number of axes, or text cells.
Column = np.ndarray | list[str]


def build_array_dataset(array: np.ndarray) -> Dataset:
    if not array.ndim or not array.size:
        raise InputError("body", f"has shape {array.shape}; expected at least 1 axis, none empty")
    return Dataset(as_numpy(array, "body"))


def as_column(array: np.ndarray) -> Column:
    """Convert a 1-D array to text if it is not numeric, or if float64 would round its integers."""
    array = np.atleast_1d(array)
    has_large_integers = array.dtype.kind in "iu" and array.size and np.abs(array).max() >= 2**53
    if array.ndim == 1 and (has_large_integers or array.dtype.kind not in "fiub"):
        return [cell.strip() for cell in array.astype(str).tolist()]
    return array


def build_from_columns(
    columns: Mapping[str, Column], decimal: DecimalMark | None, index_names: Collection[str] = ()
) -> Dataset:
    """Build a table with as many rows as the largest column.

    An array of another shape than (row_count,) goes into `Dataset.arrays`.
    """
    if not columns or not (row_count := len(max(columns.values(), key=_count_cells))):
        raise InputError("body", "has no rows; expected at least one")
    text_columns = [column for column in columns.values() if isinstance(column, list)]
    text_rows = ((n, [cell]) for column in text_columns for n, cell in enumerate(column, 1))
    decimal = decimal or detect_decimal_mark(text_rows, ",")
    numeric_columns, categories, codes, arrays = [], {}, {}, {}
    for index, (name, column) in enumerate(columns.items()):
        if isinstance(column, list):
            if len(column) == row_count:
                categories[str(index)], codes[str(index)] = categorical = factorize_cells(column)
                numbers = parse_column(categorical.categories, decimal)
                numeric_columns.append(numbers[categorical.codes])
            else:  # metadata stored with the arrays
                numeric_columns.append(np.full(row_count, np.nan))
        elif column.shape == (row_count,):
            numeric_columns.append(np.where(np.isfinite(column), column, np.nan))
        else:
            arrays[str(index)] = as_numpy(column, f"body's {name[:64]!r}")
            numeric_columns.append(np.zeros(row_count, np.float32))
    if len(columns) * row_count > 1000 + 8 * sum(map(_count_cells, columns.values())):
        reason = f"has {len(columns)} arrays, most with far fewer than {row_count} rows"
        raise InputError("body", f"{reason}; upload the largest array separately")
    values: np.ndarray = np.column_stack(numeric_columns).astype(np.float64, copy=False)
    floats = [c for c in columns.values() if isinstance(c, np.ndarray) and c.dtype.kind == "f"]
    if floats and all(column.itemsize <= 4 for column in floats):
        with np.errstate(over="ignore"):
            as_float32 = values.astype(np.float32)
        values = as_float32 if np.array_equal(as_float32, values, equal_nan=True) else values
    return Dataset(
        values,
        columns=list(columns),
        row_numbers=np.arange(1, row_count + 1),
        categories=categories,
        category_codes=codes,
        arrays=arrays,
        index_columns=[index for index, name in enumerate(columns) if name in index_names],
        row_unit="row",
    )


def _count_cells(column: Column) -> int:
    return len(column) if isinstance(column, list) else column.size
