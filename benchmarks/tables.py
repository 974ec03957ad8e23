"""Prints benchmark results as the Markdown tables of the documentation."""

import argparse
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import slicewise as sw

#: Each row has a label, and its values by column heading.
Rows = Iterable[tuple[str, dict[str, Any]]]

SHAPES_HELP = "seed for changing every size at random by up to 40%%"


def format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def format_speedup_target(speedup: float, target: float | None) -> str:
    return f"{target}×{' MISSED' * (speedup < target)}" if target else ""


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(label_heading: str, *value_headings: str) -> None:
    print_row(label_heading, *value_headings)
    print("|---" + "|--:" * len(value_headings) + "|")


def _format_cell(heading: str, value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return format_duration(value) if "seconds" in heading else f"{value:.4g}"


def print_table(rows: Rows) -> None:
    """Print each row when it is ready. Floats under a heading with "seconds" are durations."""
    for index, (label, row) in enumerate(rows):
        if index == 0:
            print()
            print_header("", *row)
        print_row(label, *(_format_cell(heading, value) for heading, value in row.items()))


def run_tables(description: str | None, tables: Mapping[str, Callable[[Path], Rows]]) -> None:
    """Parse `--data` and `--only`, and print the selected tables."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="directory of the data sets")
    parser.add_argument("--only", choices=tables, nargs="+", default=tables, help="tables to print")
    arguments = parser.parse_args()
    sw.warm_up()
    for name in arguments.only:
        print_table(tables[name](arguments.data))
