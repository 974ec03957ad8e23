"""Writes a result to the terminal and to files."""

import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from slicewise_api.cli.errors import sanitize_text

if TYPE_CHECKING:
    from slicewise_api.tables import Table

_DATA_FORMATS = ("csv", "tsv", "json", "npy", "npz")
_IMAGE_FORMATS = ("png", "svg", "pdf", "gif")
_MAX_ROWS, _MAX_COLUMNS, _MIN_COLUMNS, _MAX_LIST_ITEMS = 30, 40, 8, 20

JSON_OPTION = click.Option(
    ["--json", "as_json"], is_flag=True, help="Print the full result as JSON."
)


def get_file_format(path: Path | None) -> str:
    return path.suffix[1:].lower() if path else ""


def _build_file_option(flags: list[str], formats: tuple[str, ...], help_text: str) -> click.Option:
    """The path is validated before the operation runs, so that a typo cannot lose the result."""

    def validate_path(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
        if path and get_file_format(path) not in formats:
            raise click.BadParameter(f"{path} must end in one of .{', .'.join(formats)}")
        if path and not path.absolute().parent.is_dir():
            raise click.BadParameter(f"the directory {path.parent} does not exist")
        return path

    path_type = click.Path(dir_okay=False, writable=True, path_type=Path)
    return click.Option(flags, type=path_type, callback=validate_path, help=help_text)


BARYCENTERS_OPTION = _build_file_option(
    ["--barycenters"], _DATA_FORMATS, "Save the barycenters of all groups, as one table."
)


def build_output_options(*, has_plot: bool) -> list[click.Parameter]:
    help_text = "Save the table as csv, tsv or npy, or the full result as json or npz."
    options: list[click.Parameter] = [
        JSON_OPTION,
        _build_file_option(["--output", "-o"], _DATA_FORMATS, help_text),
    ]
    if has_plot:
        help_text = "Save a plot as png, svg or pdf, or the animation of a flow or a plan as gif."
        options.append(_build_file_option(["--plot"], _IMAGE_FORMATS, help_text))
    return options


def serialize_json(value: Any) -> bytes:
    import numpy as np
    import orjson

    return orjson.dumps(value, np.ascontiguousarray, orjson.OPT_SERIALIZE_NUMPY) + b"\n"


def write_result(result: dict[str, Any], flags: dict[str, Any]) -> None:
    from slicewise_api import tables

    result = {name: value for name, value in result.items() if name != "job"}
    if output_path := flags["output"]:
        _save_result(result, output_path)
    if barycenters_path := flags.get("barycenters"):
        _save_result(tables.merge_barycenters(result), barycenters_path)
    if result.get("converged") is False:
        warning = "the result has not converged; it stopped at a limit on its work"
        click.echo(f"slicewise: {warning}", err=True)
    for warning in result.get("warnings") or ():
        click.echo(f"slicewise: {sanitize_text(warning)}", err=True)
    if flags["as_json"]:
        sys.stdout.buffer.write(serialize_json(result))
        return
    print_scalars(scalars := tables.extract_scalars(result | {"warnings": None}))
    if not output_path and (table := tables.extract_table(result)):
        click.echo(nl=bool(scalars))
        is_query_result = "results" in result or "labels" in result
        is_reference = result.keys() >= {"model", "columns"}
        print_table(table, max_rows=None if is_query_result or is_reference else _MAX_ROWS)


def _flatten_result(value: Any, path: str) -> dict[str, Any]:
    """Return the leaves that are not None, keyed by their dotted paths."""
    is_nested = isinstance(value, list) and any(isinstance(v, dict | list | None) for v in value)
    if not (is_nested or isinstance(value, dict)):
        return {} if value is None else {path[1:]: value}
    leaves = {}
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        leaves.update(_flatten_result(item, f"{path}.{key}"))
    return leaves


def _save_result(result: dict[str, Any], path: Path) -> None:
    import numpy as np

    from slicewise_api.tables import build_export_table

    with path.open("wb") as file:
        if (file_format := get_file_format(path)) == "json":
            file.write(serialize_json(result))
        elif file_format == "npz":
            np.savez(file, **_flatten_result(result, ""))
        elif file_format == "npy":
            np.save(file, build_export_table(result).get_array())
        else:
            delimiter = "," if file_format == "csv" else "\t"
            for chunk in build_export_table(result).iterate_csv(delimiter):
                file.write(chunk.encode())


def _format_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        ellipsis = ", …" if len(value) > _MAX_LIST_ITEMS else ""
        return ", ".join(map(_format_value, value[:_MAX_LIST_ITEMS])) + ellipsis
    if isinstance(value, dict):
        return ", ".join(f"{k}={_format_value(v)}" for k, v in value.items() if v is not None)
    if isinstance(value, float):
        return f"{value:.6g}"
    return "-" if value is None else sanitize_text(value)


def print_scalars(scalars: dict[str, Any]) -> None:
    name_width = max(map(len, scalars), default=0)
    for name, value in scalars.items():
        click.echo(f"{name:{name_width}}  {_format_value(value)}")


def print_table(table: "Table", max_rows: int | None = None) -> None:
    """Print aligned columns, and omit those that do not fit the terminal."""
    from rich.cells import cell_len

    rows = table.abbreviate_texts().get_rows(0, max_rows or len(table), _MAX_COLUMNS)
    text_rows = [list(map(_format_value, row)) for row in (table.header[:_MAX_COLUMNS], *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*text_rows, strict=True)]
    terminal_width = shutil.get_terminal_size((120, 0)).columns
    while len(widths) > _MIN_COLUMNS and sum(widths) + 2 * len(widths) > terminal_width:
        widths.pop()
    is_numeric = [isinstance(cell, int | float) for cell in (rows or [table.header])[0]]
    for row_index, row in enumerate(text_rows):
        cells = []
        for cell, width, aligns_right in zip(row, widths, is_numeric, strict=False):
            padding = " " * (width - cell_len(cell))
            cells.append(padding + cell if aligns_right else cell + padding)
        click.secho("  ".join(cells).rstrip(), bold=row_index == 0)
    if len(rows) < len(table) or len(widths) < len(table.header):
        click.echo(f"… of {len(table):,} rows and {len(table.header):,} columns; see --output")
