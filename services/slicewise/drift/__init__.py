"""Drift monitoring: fit a reference once, and then test batches against it."""

from slicewise.drift.api import DEFAULT_DRIFT_N_PROJECTIONS, ReferenceProblem
from slicewise.drift.column_kinds import ColumnKind
from slicewise.drift.encoding import get_max_rows
from slicewise.drift.model import DEFAULT_ALPHA
from slicewise.drift.problem import DriftProblem
from slicewise.drift.tables import Column, Table, check_column_count, read_table

__all__ = [
    "DEFAULT_ALPHA",
    "DEFAULT_DRIFT_N_PROJECTIONS",
    "Column",
    "ColumnKind",
    "DriftProblem",
    "ReferenceProblem",
    "Table",
    "check_column_count",
    "get_max_rows",
    "read_table",
]
