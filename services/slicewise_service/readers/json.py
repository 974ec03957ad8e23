"""Reads JSON: nested lists, records, JSON Lines, an object of lists, or pandas' orients."""

import contextlib
import re
from collections.abc import Collection, Iterable
from typing import Any, Literal

import numpy as np
import pydantic_core

from slicewise import InputError
from slicewise.validation import as_numpy
from slicewise_service.readers.columns import (
    Column,
    as_column,
    build_array_dataset,
    build_from_columns,
)
from slicewise_service.readers.dataset import Dataset
from slicewise_service.readers.number_parsing import DecimalMark
from slicewise_service.readers.size_budget import SizeBudget

Orient = Literal["columns", "index"]

#: A bracket is not sufficient, because a CSV header such as "[m],[s]" also starts with one.
JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[\[\]{"\d-])')
_ROW_KEY = re.compile(r"-?\d+|\d{4}-\d\d-\d\d.*")  # an integer or an ISO date


def read_json(
    text: str, decimal: DecimalMark | None, orient: Orient | None, budget: SizeBudget
) -> Dataset:
    budget.check_memory(80 * (text.count("[") + text.count("{")) + 48 * text.count(","))
    document = _parse_json(text)
    if isinstance(document, dict) and {"columns", "data"} <= document.keys():  # pandas' "split"
        document = [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
    if isinstance(document, dict) and document.keys() == {"schema", "data"}:  # pandas' "table"
        document = document["data"]
    if isinstance(document, dict) and len(document) == 1:  # such as {"rows": […]}
        document = next(filter(_are_records, document.values()), document)
    if _are_records(document):
        document = _transpose_records(document, budget)
    elif isinstance(document, list):
        return build_array_dataset(as_numpy(document, "body"))
    elif _are_records(list(document.values())):
        by_inner_key = _transpose_records(list(document.values()), budget)
        if (orient or _infer_orient(document, by_inner_key)) == "index":
            document = by_inner_key
        else:
            columns = map(list, zip(*by_inner_key.values(), strict=True))
            document = dict(zip(document, columns, strict=True))
    return build_from_columns(
        {str(name): _convert_column(document[name], name) for name in document}, decimal
    )


def _infer_orient(outer: dict[str, dict[str, Any]], inner: dict[str, list[Any]]) -> Orient:
    """Whether the keys of `outer` name the columns or the rows. `inner` is its transpose."""
    is_outer_mixed = _has_mixed_types(record.values() for record in outer.values())
    if is_outer_mixed != _has_mixed_types(inner.values()):  # a column has one type
        return "index" if is_outer_mixed else "columns"
    if _are_row_keys(inner) and not _are_row_keys(outer):
        return "columns"
    if _are_row_keys(outer) and not _are_row_keys(inner) and len(outer) > len(inner):
        return "index"
    raise InputError(
        "body",
        f"has outer keys such as {next(iter(outer))[:40]!r}, which could name columns or rows; "
        "add ?orient=columns or ?orient=index",
    )


def _has_mixed_types(groups: Iterable[Iterable[Any]]) -> bool:
    """Whether any group has both text and other values."""
    return any(len({isinstance(v, str) for v in group if v is not None}) > 1 for group in groups)


def _are_row_keys(keys: Collection[str]) -> bool:
    return all(map(_ROW_KEY.fullmatch, keys))


def _parse_json(text: str) -> Any:
    """Parse one JSON document, or else JSON Lines."""
    try:
        return pydantic_core.from_json(text, allow_inf_nan=True)
    except ValueError as error:
        with contextlib.suppress(ValueError):
            lines = filter(str.strip, text.split("\n"))
            return [pydantic_core.from_json(line, allow_inf_nan=True) for line in lines]
        raise InputError("body", f"is not valid JSON: {error}") from None


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)


def _transpose_records(records: list[dict[str, Any]], budget: SizeBudget) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for record in records for name in record)
    budget.consume_bytes(8 * len(names) * len(records))
    return {name: [record.get(name) for record in records] for name in names}


def _convert_column(cells: Any, name: str) -> Column:
    cells = cells if isinstance(cells, list) else [cells]
    cell_types = set(map(type, cells))
    if cell_types == {list}:
        with contextlib.suppress(InputError):  # non-numeric lists are an error only if used
            return as_numpy(cells, name)
    if (
        cell_types <= {int, float, bool, type(None)}
        and (array := np.array(cells)).dtype.kind != "O"
    ):
        return as_column(array)
    # The exponent prevents the decimal point from being parsed as a thousands separator.
    cells = [f"{cell:.17e}" if isinstance(cell, float) else cell for cell in cells]
    return ["" if cell is None else str(cell).strip() for cell in cells]
