"""Reads one sheet of an xlsx workbook."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from slicewise import InputError
from slicewise.core import format_suggestion
from slicewise.validation import normalize_column_name
from slicewise_service.readers.categorical import build_from_rows
from slicewise_service.readers.dataset import Dataset
from slicewise_service.readers.header_detection import (
    SAMPLE_ROW_COUNT,
    extract_table,
    strip_trailing_cells,
)
from slicewise_service.readers.number_parsing import DecimalMark, detect_decimal_mark, is_number
from slicewise_service.readers.size_budget import SizeBudget

#: The 1-based row number, and the row's values or openpyxl cells.
_SheetRow = tuple[int, tuple[Any, ...]]

_FORMULA_TAG = re.compile(rb"<(\w+:)?f[ >/]")
#: Replaces a formula that has no saved value. It has the syntax of a spreadsheet error value.
_UNSAVED_FORMULA = "#UNSAVED!"


def read_xlsx(
    data: bytes,
    header: bool | None,
    decimal: DecimalMark | None,
    sheet_name: str | None,
    budget: SizeBudget,
) -> Dataset:
    sheet_rows = _read_sheet(data, sheet_name, budget)
    # Only numbers that were entered as text have a decimal mark.
    text_rows = ((n, [cell for cell in row if isinstance(cell, str)]) for n, row in sheet_rows)
    decimal = decimal or detect_decimal_mark(text_rows, ",")
    rows = [
        (row_number, strip_trailing_cells([_format_cell(cell, decimal) for cell in row]))
        for row_number, row in sheet_rows
    ]
    # A table often has empty columns to its left, which may contain its title.
    offsets = (next(i for i, cell in enumerate(row) if cell) for _, row in rows if len(row) > 1)
    left_margin = min(offsets, default=0)
    rows = [(row_number, row[left_margin:] or row) for row_number, row in rows]
    nonempty_numbers = [row_number for row_number, row in rows if row] or [0]
    rows = [(n, row or [""]) for n, row in rows if nonempty_numbers[0] <= n <= nonempty_numbers[-1]]
    names, rows = extract_table(rows, header, "row", has_comment_lines=False)
    dataset, notes = build_from_rows(names, rows, decimal, "row"), {}
    for column_key, categories in dataset.categories.items():
        if _UNSAVED_FORMULA in categories:
            row_number = rows[dataset.get_cells(int(column_key)).index(_UNSAVED_FORMULA)][0]
            notes[column_key] = (
                f"has a formula without a saved value at row {row_number} "
                "(open the workbook in a spreadsheet program, and save it)"
            )
    return replace(dataset, column_notes=notes)


def _format_cell(cell: Any, decimal: DecimalMark) -> str:
    if isinstance(cell, float) and decimal == "comma":
        return repr(cell).replace(".", ",")
    return "" if cell is None else str(cell).strip()


def _read_sheet(data: bytes, sheet_name: str | None, budget: SizeBudget) -> list[_SheetRow]:
    import openpyxl  # slow to import, and rarely needed

    with warnings.catch_warnings(action="ignore"):  # about unsupported styles and extensions
        workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        sheets = {sheet.title: sheet for sheet in workbook.worksheets}
        if sheet_name is None:
            sheet = _find_data_sheet(sheets, budget)
        else:
            sheet = _find_named_sheet(sheets, sheet_name)
        return [] if sheet is None else list(_read_values(data, sheet, budget))


def _find_data_sheet(sheets: dict[str, Any], budget: SizeBudget) -> Any | None:
    """Return the one visible, nonempty sheet. If some have numbers, the others are ignored."""
    visible_names = (name for name, sheet in sheets.items() if sheet.sheet_state == "visible")
    names = [n for n in visible_names if next(_read_nonempty_rows(sheets[n], budget), None)]
    names = [name for name in names if _has_numbers(sheets[name], budget)] or names
    if len(names) > 1:
        name_list = ", ".join(map(repr, names[:20]))
        raise InputError("body", f"has the sheets {name_list}; add ?sheet=NAME to select one")
    return sheets[names[0]] if names else None


def _find_named_sheet(sheets: dict[str, Any], sheet_name: str) -> Any:
    for name, sheet in sheets.items():
        if normalize_column_name(name) == normalize_column_name(sheet_name):
            return sheet
    hint = format_suggestion(sheet_name, sheets)
    raise InputError("sheet", f"{sheet_name[:64]!r} does not exist in the workbook; {hint}")


def _read_values(data: bytes, sheet: Any, budget: SizeBudget) -> Iterator[_SheetRow]:
    """Yield the rows of `sheet`, with `_UNSAVED_FORMULA` for each formula never calculated."""
    import openpyxl

    archive = zipfile.ZipFile(io.BytesIO(data))
    members = [name for name in archive.namelist() if name.endswith(".xml")]
    if not any(_FORMULA_TAG.search(archive.read(name)) for name in members):
        yield from _read_rows(sheet, budget)
        return
    # XlsxWriter saves 0 for every formula, and requests a recalculation on load.
    is_stale = any(b'fullCalcOnLoad="1"' in archive.read(n) for n in members if "workbook" in n)
    placeholders = (None, 0) if is_stale else (None,)
    # openpyxl reads either the formulas or their values.
    formula_sheet = openpyxl.load_workbook(io.BytesIO(data), read_only=True)[sheet.title]
    value_rows = _read_rows(sheet, budget, values_only=False)
    formula_rows = _read_rows(formula_sheet, budget, values_only=False)
    for (row_number, cells), (_, formula_cells) in zip(value_rows, formula_rows, strict=True):
        values = [cell.value for cell in cells]
        for index, (cell, formula_cell) in enumerate(zip(cells, formula_cells, strict=True)):
            # A formula whose value is the empty string has the type "str".
            is_missing = cell.data_type == "n" and cell.value in placeholders
            if formula_cell.data_type == "f" and is_missing:
                values[index] = _UNSAVED_FORMULA
        yield row_number, tuple(values)


def _has_numbers(sheet: Any, budget: SizeBudget) -> bool:
    sample = islice(_read_nonempty_rows(sheet, budget), SAMPLE_ROW_COUNT)
    return any(is_number(str(cell)) for _, row in sample for cell in row)


def _read_nonempty_rows(sheet: Any, budget: SizeBudget) -> Iterator[_SheetRow]:
    return (row for row in _read_rows(sheet, budget) if any(cell is not None for cell in row[1]))


def _read_rows(sheet: Any, budget: SizeBudget, *, values_only: bool = True) -> Iterator[_SheetRow]:
    sheet.reset_dimensions()  # rows would be lost if the file declares too few
    for row_number, row in enumerate(sheet.iter_rows(values_only=values_only), 1):
        budget.consume_bytes(64 + 8 * len(row))
        yield row_number, row
