"""The formats in which a request can give a table with text and missing values."""

from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema

from slicewise import InputError
from slicewise.drift import Column, Table, check_column_count, read_table
from slicewise_service.readers.dataset import Dataset
from slicewise_service.schemas.arrays import (
    AnyArray,
    DatasetArray,
    get_resolver,
    is_array,
    read_array,
)


def _convert_dataset(dataset: Dataset, reference: DatasetArray) -> Table:
    if dataset.row_numbers is None and not (reference.columns or reference.without):
        return read_table(dataset.values, "")
    if reference.without and reference.columns:
        raise InputError(".without", "cannot be given together with columns")
    names = dataset.column_names
    omitted = set(dataset.find_columns(reference.without or [], ".without"))
    selected = dataset.find_columns(reference.columns or [], ".columns") or range(len(names))
    indices = list(dict.fromkeys(index for index in selected if index not in omitted))
    check_column_count(len(indices), "")
    columns: list[Column] = []
    for index in indices:
        key, name = str(index), names[index]
        if key in dataset.arrays:
            columns += read_table({name: dataset.arrays[key]}, "").columns
            continue
        column = Column(
            name,
            numbers=dataset.values[:, index].astype(np.float64),
            texts=dataset.categories.get(key),
            codes=dataset.category_codes.get(key),
            is_index=index in dataset.index_columns,
            defect=dataset.column_notes.get(key),
        )
        columns.append(column)
    return Table.from_columns(columns, dataset.columns is not None, "")


def _read_table(value: Any, info: ValidationInfo) -> Table:
    if isinstance(value, list | np.ndarray):
        return read_table(value, "")
    if not isinstance(value, dict):
        raise InputError("", "should be a list of rows, an object of columns, or a dataset")
    if info.context is None and "has_header" in value:  # a job's stored input
        return Table([Column(**fields) for fields in value["columns"]], value["has_header"])
    if isinstance(value.get("dataset"), str):
        reference = DatasetArray.model_validate(value)
        return _convert_dataset(get_resolver(info).load_dataset(reference.dataset), reference)
    if is_array(value) and not all(
        isinstance(item, list | dict | np.ndarray) for item in value.values()
    ):
        return read_table(read_array(value, info), "")
    columns = {
        name: read_array(item, info) if isinstance(item, dict) else item
        for name, item in value.items()
    }
    return read_table(columns, "")


def _serialize_table(table: Table) -> Any:
    return {"columns": list(map(vars, table.columns)), "has_header": table.has_header}


_CELL = {"anyOf": [{"type": name} for name in ("number", "string", "boolean", "null")]}
_Records = Annotated[
    list[Any],
    WithJsonSchema(
        {
            "title": "Records",
            "type": "array",
            "items": {"type": "object", "additionalProperties": _CELL},
        }
    ),
]
_NamedColumns = Annotated[
    dict[str, Any],
    WithJsonSchema(
        {
            "title": "Named columns",
            "type": "object",
            "additionalProperties": {"type": "array", "items": _CELL},
        }
    ),
]
TableInput = Annotated[
    Any,
    PlainValidator(
        _read_table,
        json_schema_input_type=AnyArray | _Records | _NamedColumns,
    ),
    PlainSerializer(_serialize_table),
]
