"""Matches a table's columns with the reference's, and reads the monitored ones."""

from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch

from slicewise.core.errors import InputError
from slicewise.drift.column_kinds import MONITORED_KINDS, ReferenceColumn
from slicewise.drift.encoding import factorize_column, stack_numbers
from slicewise.drift.tables import Table
from slicewise.spaces import Circle, Euclidean, Space
from slicewise.validation.column_alignment import find_latitude_longitude, normalize_column_name
from slicewise.validation.measures import MeasureInput, validate_measures

MAX_BATCH_COUNT = 10_000
_MISSING_LABELS = "", "None", "nan", "NaT", "<NA>"  # "NA" may be a region


class Cells(NamedTuple):
    """The monitored columns of a table."""

    numbers: np.ndarray  # (numeric columns, rows); in a curved space, the points' features
    categorical_columns: list[tuple[list[str], np.ndarray]]  # categories and each row's index
    points: np.ndarray | None  # in a curved space, the validated points


def list_names(columns: Sequence[ReferenceColumn], *, is_numeric: bool) -> list[str]:
    return [
        column.name
        for column in columns
        if column.kind in MONITORED_KINDS and (column.kind == "numeric") == is_numeric
    ]


def find_monitored_columns(
    table: Table, columns: Sequence[ReferenceColumn], has_header: bool, field: str
) -> list[int]:
    """Match by name if both tables have a header, and otherwise by position."""
    indices = [index for index, column in enumerate(columns) if column.kind in MONITORED_KINDS]
    if has_header and table.has_header:
        names = [columns[index].name for index in indices]
        return table.find_columns(names, field, "must have the reference's column")
    if len(table.columns) == len(columns):
        return indices
    if len(table.columns) == len(indices):
        return list(range(len(indices)))
    cause = f"has {len(table.columns)} columns, but the reference has {len(indices)}"
    raise InputError(field, f"{cause}; without a header, columns are matched by position")


def split_batches(
    table: Table, group_by: str, columns: Sequence[ReferenceColumn]
) -> tuple[dict[str | None, np.ndarray], Table]:
    """Return each label's rows in order of appearance, and the table's other columns."""
    (index,) = table.find_columns([group_by], "group_by")
    name = table.columns[index].name
    monitored_names = (column.name for column in columns if column.kind in MONITORED_KINDS)
    if len(table.columns) == 1 or normalize_column_name(name) in map(
        normalize_column_name, monitored_names
    ):
        cause = f"names {name!r}, which is monitored, so every batch would differ in it"
        raise InputError("group_by", f"{cause}; fit the reference with it listed in without")
    texts, codes = table.columns[index].factorize_cells()
    labels, label_indices = np.unique(np.array(texts, object), return_inverse=True)
    if len(labels) > MAX_BATCH_COUNT:
        cause = f"gives {len(labels):,} batches, but the limit is {MAX_BATCH_COUNT:,}"
        raise InputError("group_by", f"{cause}; use a coarser column, such as the day")
    order = np.argsort(row_labels := label_indices[codes], stable=True)
    groups = np.split(order, np.flatnonzero(np.diff(row_labels[order])) + 1)
    batches = {labels[row_labels[rows[0]]]: rows for rows in sorted(groups, key=itemgetter(0))}
    for label in _MISSING_LABELS:
        if label in batches:
            cause = f"names {name!r}, which has no value in row {batches[label][0] + 1}"
            raise InputError("group_by", f"{cause}; fill the cell or remove its row")
    return batches, table.remove_column(index)


def read_cells(
    table: Table, columns: Sequence[ReferenceColumn], has_header: bool, space: Space, field: str
) -> Cells:
    indices = find_monitored_columns(table, columns, has_header, field)
    kinds = [column.kind for column in columns if column.kind in MONITORED_KINDS]
    matches = [(table.columns[index], kind) for index, kind in zip(indices, kinds, strict=True)]
    for column, _ in matches:
        if column.defect:
            raise InputError(field, f"cannot use column {column.name!r}, which {column.defect}")
    numeric_columns = [column for column, kind in matches if kind == "numeric"]
    numbers = stack_numbers(numeric_columns, len(table), field)
    if isinstance(space, Euclidean):
        others = [factorize_column(column, kind) for column, kind in matches if kind != "numeric"]
        return Cells(numbers, others, None)
    for column, kind in matches:
        if kind != "numeric":
            cause = f"has the {kind} column {column.name!r}, but a {space.kind} point is numeric"
            raise InputError(field, f"{cause}; list it in without")
    if getattr(space, "coordinates", None) == "lat_lon":
        names = [column.name for column in numeric_columns] if table.has_header else []
        numbers = numbers[
            find_latitude_longitude(names or list_names(columns, is_numeric=True)) or slice(None)
        ]
    points = validate_measures([MeasureInput(numbers.T, None, field, field)], space, None).points
    features = space.compute_features(points).double()
    if isinstance(space, Circle):  # its feature jumps from 1 to 0
        features = torch.cat([(2 * torch.pi * features).cos(), (2 * torch.pi * features).sin()], 1)
    return Cells(features.T.contiguous().numpy(), [], points.numpy())
