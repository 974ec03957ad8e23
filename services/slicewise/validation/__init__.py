"""Conversion and validation of user input."""

from slicewise.validation.arrays import as_numpy, convert_number_lists, raise_on_first_invalid
from slicewise.validation.column_alignment import (
    ColumnAlignment,
    find_latitude_longitude,
    is_index_name,
    normalize_column_name,
)
from slicewise.validation.measures import (
    MeasureInput,
    check_compatible_points,
    create_uniform_measure,
    validate_batch,
    validate_measures,
    validate_shared_support,
)

__all__ = [
    "ColumnAlignment",
    "MeasureInput",
    "as_numpy",
    "check_compatible_points",
    "convert_number_lists",
    "create_uniform_measure",
    "find_latitude_longitude",
    "is_index_name",
    "normalize_column_name",
    "raise_on_first_invalid",
    "validate_batch",
    "validate_measures",
    "validate_shared_support",
]
