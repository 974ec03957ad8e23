"""Reads Parquet files."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from slicewise import InputError
from slicewise_service.readers.columns import Column, as_column, build_from_columns
from slicewise_service.readers.dataset import Dataset
from slicewise_service.readers.number_parsing import DecimalMark
from slicewise_service.readers.size_budget import SizeBudget

_VALUES_PER_BATCH = 4 << 20


def read_parquet(data: bytes, decimal: DecimalMark | None, budget: SizeBudget) -> Dataset:
    import pyarrow.parquet  # slow to import, and rarely needed

    metadata = pyarrow.parquet.read_metadata(pyarrow.BufferReader(data))
    value_count = 0
    for row_group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(row_group.column, range(row_group.num_columns)):
            budget.consume_bytes(max(chunk.total_uncompressed_size, 8 * chunk.num_values))
            value_count += chunk.num_values
    # Dictionary encoding stores a long string once, however many rows repeat it.
    paths = [metadata.schema.column(index).path for index in range(metadata.num_columns)]
    file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data), read_dictionary=paths)
    # Decoding a list column at once takes four times the memory of its values.
    batches = file.iter_batches(1 + _VALUES_PER_BATCH * metadata.num_rows // max(value_count, 1))
    table = pyarrow.Table.from_batches(batches, file.schema_arrow)
    if len(set(names := table.column_names)) < len(names):
        duplicate = Counter(names).most_common(1)[0][0]
        reason = f"has more than one column named {duplicate[:64]!r}"
        raise InputError("body", f"{reason}; make the column names unique")
    index_names = (table.schema.pandas_metadata or {}).get("index_columns", [])
    columns, notes = dict[str, Column](), {}
    for index, name in enumerate(names):
        try:
            columns[name] = _convert_column(table[name].combine_chunks())
        except _UnsupportedColumnError as error:  # only a request that uses the column fails
            columns[name], notes[str(index)] = [""] * len(table), str(error)
    dataset = build_from_columns(
        columns, decimal, [name for name in index_names if isinstance(name, str)]
    )
    return replace(dataset, column_notes=notes)


class _UnsupportedColumnError(Exception):
    """The message becomes an entry of `Dataset.column_notes`."""


def _convert_column(array: Any) -> Column:
    import pyarrow as pa
    from pyarrow import types

    arrow_type = array.type
    if isinstance(arrow_type, pa.FixedShapeTensorType):
        values = _convert_lists(array.storage).reshape(len(array), *arrow_type.shape)
        return values.transpose(
            0, *(axis + 1 for axis in arrow_type.permutation or range(len(arrow_type.shape)))
        )
    if isinstance(arrow_type, pa.BaseExtensionType) and types.is_nested(arrow_type.storage_type):
        return _convert_column(array.storage)
    if types.is_dictionary(arrow_type):
        categories = [*_format_cells(array.dictionary), ""]
        codes = array.indices.cast("int64").fill_null(-1).to_pylist()
        return [categories[code] for code in codes]
    if types.is_floating(arrow_type) or (types.is_integer(arrow_type) and not array.null_count):
        return as_column(array.to_numpy(zero_copy_only=False))
    if types.is_boolean(arrow_type):
        return as_column(array.cast("double").to_numpy(zero_copy_only=False))
    if types.is_integer(arrow_type) or types.is_decimal(arrow_type):
        # Convert through text: Arrow's cast of a decimal to float64 is not correctly rounded.
        values = array.cast("string").cast("double").to_numpy(zero_copy_only=False)
        return _format_cells(array) if (np.abs(values) >= 2**53).any() else as_column(values)
    if types.is_map(arrow_type) or types.is_struct(arrow_type):
        raise _UnsupportedColumnError("holds maps or structs, and not numbers")
    return _convert_lists(array) if types.is_nested(arrow_type) else _format_cells(array)


def _convert_lists(array: Any) -> np.ndarray:
    import pyarrow.compute

    lengths = pyarrow.compute.list_value_length(array).fill_null(0).to_numpy()
    if (is_different := lengths != lengths[:1]).any():
        row_index = is_different.argmax()
        reason = f"has a list of length {lengths[0]} at row 1, but {lengths[row_index]}"
        raise _UnsupportedColumnError(f"{reason} at row {row_index + 1}")
    if not lengths.any() or isinstance(values := _convert_column(array.flatten()), list):
        raise _UnsupportedColumnError("holds lists without numbers")
    return values.reshape(len(lengths), lengths[0], *values.shape[1:])


def _format_cells(array: Any) -> list[str]:
    import pyarrow.compute
    from pyarrow import types

    # Python's datetime has neither nanoseconds nor years after 9999.
    if types.is_duration(array.type):
        unit = array.type.unit
        return ["" if n is None else f"{n} {unit}" for n in array.cast("int64").to_pylist()]
    if types.is_temporal(array.type):
        array = pyarrow.compute.replace_substring_regex(array.cast("string"), r"\.0+(\D|$)", r"\1")
    return ["" if cell is None else str(cell).strip() for cell in array.to_pylist()]
