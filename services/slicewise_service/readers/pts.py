"""Reads PTS point clouds, in which a line with the point count precedes each scan."""

import re
from dataclasses import replace

from slicewise_service.readers.csv.reader import read_csv
from slicewise_service.readers.dataset import Dataset
from slicewise_service.readers.number_parsing import DecimalMark
from slicewise_service.readers.polygons import create_count_error
from slicewise_service.readers.size_budget import SizeBudget

PTS_START = re.compile(r"\s*\d+[ \t]*[\r\n]\s*[-+.\d]\S*(?:[ \t]+[-+.\d]\S*)+[ \t]*(?:[\r\n]|\Z)")
_COUNT_LINE = re.compile(r"(?<![^\r\n])[ \t]*(\d+)[ \t]*(?![^\r\n])")
_POINT_LINE = re.compile(r"\S[^\r\n]*")
_SCANNER_COLUMN_COUNTS = (4, 6, 7)  # x, y and z with intensity, colour or both


def read_pts(text: str, decimal: DecimalMark | None, budget: SizeBudget) -> Dataset:
    budget.check_memory(128 * max(text.count("\n"), text.count("\r")))
    sections = _COUNT_LINE.split(text)
    for count, scan in zip(sections[1::2], sections[2::2], strict=True):
        if (actual_count := sum(1 for _ in _POINT_LINE.finditer(scan))) != int(count):
            raise create_count_error("point", int(count), actual_count)
    dataset = read_csv("".join(sections[::2]), False, decimal, budget)
    if (column_count := dataset.values.shape[1]) not in _SCANNER_COLUMN_COUNTS:
        return dataset
    note = "may be a scanner's intensity or colour"
    return replace(dataset, column_notes={str(index): note for index in range(3, column_count)})
