"""The fitted reference, as it is stored."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final

from slicewise.core.progress import Progress
from slicewise.drift.calibration import Calibration
from slicewise.drift.column_kinds import ColumnKind, ReferenceColumn
from slicewise.drift.distances import SortedSlices
from slicewise.drift.encoding import (
    CategoryEncoding,
    FeatureEncoding,
)
from slicewise.drift.explanations import ReferenceSample
from slicewise.drift.problem import DriftProblem
from slicewise.drift.results import Drift
from slicewise.drift.slices import Bins, JointSlices
from slicewise.drift.tables import read_table
from slicewise.spaces import Space
from slicewise.storage.model import Model

DEFAULT_ALPHA: Final = 0.05


@dataclass(frozen=True, repr=False, eq=False)
class ReferenceModel(Model):
    """A reference that `fit_reference` has encoded, sliced and calibrated.

    It is never modified, so any number of threads may share it.

    Attributes:
        column_names: The name of each column of the reference.
        kinds: The kind of each column.
        has_header: Whether the names came from the data.
        space: The geometry of the rows.
        n_projections: The number of directions of `distance`.
        seed: The seed of those directions.
        has_distinct_rows: Whether rows of the reference almost never repeat.
        categories: The codes of the categories.
        encoding: The scale of each numeric column.
        slices: The directions of the test.
        bins: The quantiles at which the test compares each slice.
        calibration: The test's statistics without drift.
        sorted_slices: The quantiles from which distances are computed.
        sample: Up to 2,048 encoded rows, for row scores and plots.

    Examples:
        >>> model = sw.fit_reference(np.random.default_rng(0).normal(size=(200, 3))).model
        >>> model.actions
        ['detect-drift']
    """

    column_names: list[str]
    kinds: list[ColumnKind]
    has_header: bool
    space: Space
    n_projections: int
    seed: int
    has_distinct_rows: bool
    categories: CategoryEncoding
    encoding: FeatureEncoding
    slices: JointSlices
    bins: Bins
    calibration: Calibration
    sorted_slices: SortedSlices
    sample: ReferenceSample

    model_kind = "reference"

    @property
    def actions(self) -> list[str]:
        """The supported methods, by their names in the service."""
        return ["detect-drift"]

    @cached_property
    def columns(self) -> list[ReferenceColumn]:
        """Each column of the reference, with its kind."""
        return list(map(ReferenceColumn, self.column_names, self.kinds))

    def detect_drift(
        self,
        batch: Any,
        *,
        alpha: float = DEFAULT_ALPHA,
        group_by: str | None = None,
        row_scores: bool = False,
        progress: Progress | None = None,
    ) -> Drift:
        """Test whether the rows of `batch` come from the same distribution as the reference's.

        Args:
            batch: A table or an array, as in `fit_reference`. It needs every monitored column, in
                any order and letter case. Other columns are ignored.
            alpha: The probability of a false alarm, between 0 and 1.
            group_by: A column whose distinct values split the rows into batches.
            row_scores: Whether to score each row by unbalanced transport.
            progress: Receives the completed fraction. It may raise an exception to cancel.

        Returns:
            The p-value, the distances, and the columns and the direction that differ most.

        Raises:
            InputError: If a monitored column is absent, a numeric column has text, a point is
                outside the space, or `group_by` names a monitored column.

        Examples:
            >>> reference, batch = np.random.default_rng(0).normal(size=(2, 300, 3))
            >>> model = sw.fit_reference(reference).model
            >>> model.detect_drift(batch).drift_detected
            False
            >>> drift = model.detect_drift(batch + [0, 1, 0])
            >>> [column.name for column in drift.columns if column.drift_detected]
            ['1']
        """
        table = read_table(batch, "batch")
        return DriftProblem(self, table, "batch", alpha, group_by, row_scores).solve(progress)
