"""The schemas of labels and regression targets, which are numbers or strings."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field, PlainValidator, RootModel, ValidationInfo

from slicewise_service.readers.number_parsing import is_boolean_column
from slicewise_service.schemas.arrays import (
    IDENTITY_SERIALIZER,
    AnyArray,
    DatasetArray,
    PackedArray,
    get_resolver,
    read_array,
)


class Names(RootModel[list[str]]):
    root: list[str] = Field(description="One string for each item.")


def _read_values(value: Any, info: ValidationInfo) -> Any:
    """Read numbers or strings. Integers that float64 cannot represent become strings."""
    if isinstance(value, list) and value and all(isinstance(item, str | int) for item in value):
        is_text = any(isinstance(item, str) or abs(item) >= 2**53 for item in value)
        return list(map(str, value)) if is_text else read_array(value, info)
    if isinstance(value, dict) and "dataset" in value:
        reference = DatasetArray.model_validate(value)
        dataset = get_resolver(info).load_dataset(reference.dataset)
        has_one_column = dataset.values.shape[1:] == (1,)
        columns = reference.columns or (dataset.columns if has_one_column else None)
        if columns and len(columns) == 1:
            (index,) = dataset.find_columns(columns, ".columns")
            column = dataset.values[:, index]
            is_boolean = is_boolean_column(dataset.categories.get(str(index), []))
            # A numeric column with a few text cells is an input error, which `read_array` reports.
            if is_boolean or np.isnan(column).all() or (np.abs(column) >= 2**53).any():
                return dataset.get_text_column(columns[0], ".columns")
            return read_array(value | {"columns": columns}, info).squeeze()
    return read_array(value, info)


Values = Annotated[
    np.ndarray | list[str],
    PlainValidator(_read_values, json_schema_input_type=AnyArray | Names),
    IDENTITY_SERIALIZER,
]
ResultValues = Annotated[
    Any,
    PlainValidator(
        lambda value: value if isinstance(value[0], str) else np.asarray(value),
        json_schema_input_type=list[Any] | PackedArray | Names,
    ),
    IDENTITY_SERIALIZER,
]
