"""Reads a column of a table as metadata: booleans, numbers or strings."""

import math
import re

from slicewise_service.readers.dataset import Dataset

#: Codes such as 007 and +4930, and integers that a float64 may round, are not quantities.
_CODE_PATTERN = re.compile(r"(0|\+)[0-9]+|-?[0-9]{16,}")
_MISSING_MARKERS = {"na", "n/a", "#n/a", "nan", "null", "none", "-"}
_BOOLEANS = {"true": True, "false": False, "": None}


def read_scalar_column(
    dataset: Dataset, name: str, field_name: str
) -> list[str | float | bool | None]:
    """Return values of one type, which all cells must fit. An empty cell is None."""
    cells = dataset.get_text_column(name, field_name, require_values=False)
    if {cell.lower() for cell in cells} <= _BOOLEANS.keys():
        return [_BOOLEANS[cell.lower()] for cell in cells]
    (index,) = dataset.find_columns([name], field_name)
    pairs = list(zip(cells, dataset.values[:, index].astype(float).tolist(), strict=True))
    # Among numbers, these mark a missing value. Among words, "NA" may be Namibia.
    pairs = [("" if cell.lower() in _MISSING_MARKERS else cell, number) for cell, number in pairs]
    if not any(cell for cell, _ in pairs) or any(
        cell and (math.isnan(number) or _CODE_PATTERN.fullmatch(cell)) for cell, number in pairs
    ):
        return [cell or None for cell in cells]
    return [
        (int(number) if number.is_integer() and abs(number) < 2**53 else number) if cell else None
        for cell, number in pairs
    ]
