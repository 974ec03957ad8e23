"""`fit_reference`: encodes, slices and calibrates the data that batches are compared with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from slicewise.core.errors import InputError
from slicewise.core.progress import Progress, scale_progress
from slicewise.core.rng import RngPurpose, create_substream_rng
from slicewise.drift.calibration import Calibration
from slicewise.drift.column_kinds import MONITORED_KINDS, ReferenceColumn, infer_column_kinds
from slicewise.drift.distances import SortedSlices
from slicewise.drift.encoding import (
    BIN_COUNT,
    FIRST_CATEGORY_CODE,
    CategoryEncoding,
    FeatureEncoding,
    Rows,
    get_max_rows,
)
from slicewise.drift.explanations import ReferenceSample
from slicewise.drift.model import ReferenceModel
from slicewise.drift.schema import read_cells
from slicewise.drift.slices import MAX_TRAINING_ROWS, Bins, JointSlices
from slicewise.drift.tables import Table, read_table
from slicewise.sliced.options import (
    DEFAULT_SEED,
    DEFAULT_SPACE,
    SlicedOptions,
    document_shared_options,
)
from slicewise.spaces import Euclidean, Space, as_space

DEFAULT_DRIFT_N_PROJECTIONS: Final = 64
MIN_REFERENCE_ROWS = 50
_MAX_REPEATED_FRACTION = 0.01


@dataclass(frozen=True)
class Reference:
    """The result of `fit_reference`.

    Attributes:
        model: Compares batches with the reference, in `detect_drift`.
        columns: Each column of the data with its kind, including those that are left out.

    Examples:
        >>> table = {"date": ["2027-01-04"] * 50, "is_paid": [True, False] * 25}
        >>> [column.kind for column in sw.fit_reference(table).columns]
        ['timestamp', 'boolean']
    """

    model: ReferenceModel
    columns: list[ReferenceColumn]


@document_shared_options
def fit_reference(
    data: Any,
    *,
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    without: Sequence[str] = (),
    space: Space | str = DEFAULT_SPACE,
    n_projections: int = DEFAULT_DRIFT_N_PROJECTIONS,
    seed: int = DEFAULT_SEED,
    progress: Progress | None = None,
) -> Reference:
    """Fit a reference, against which `detect_drift` tests any number of batches.

    A number x is scaled to z = (x − median) / (robust standard deviation), which grows only with
    the logarithm beyond |z| = 6. Categories and missing values become indicators. Ids and
    timestamps are left out.

    Args:
        data: At least 50 independent rows: a pandas, polars or Arrow table, a mapping from names to
            columns, a list of records, or an array of shape (n, *point_shape).
        categorical: Columns to compare as categories, even if they look like numbers or ids.
        numeric: Columns to compare as numbers, even if they look like ids or timestamps.
        without: Columns to leave out.
        n_projections: The number of directions of the reported distances.
        seed: The random seed for the directions and the calibration, at least 0.

    Returns:
        The model, and the kind of each column.

    Raises:
        InputError: If there are too few rows, no column is left, an option names an unknown
            column, a column of numbers has some text, or a point is outside the space.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> def sample_table(mean_age):
        ...     return {"age": rng.normal(mean_age, 10, 300), "plan": rng.choice(["a", "b"], 300)}
        >>> model = sw.fit_reference(sample_table(40)).model
        >>> drift = model.detect_drift(sample_table(45))
        >>> drift.drift_detected, drift.columns[0].name
        (True, 'age')
    """
    options = SlicedOptions(space=as_space(space), n_projections=n_projections, seed=seed)
    table = read_table(data, "data")
    problem = ReferenceProblem(
        table, options, categorical=categorical, numeric=numeric, without=without
    )
    return problem.solve(progress)


class ReferenceProblem:
    """A validated table to fit. `names_by_option` has `categorical`, `numeric` and `without`."""

    def __init__(
        self, table: Table, options: SlicedOptions, **names_by_option: Sequence[str]
    ) -> None:
        if len(table) < MIN_REFERENCE_ROWS:
            cause = f"has {len(table)} rows, but a reference requires at least {MIN_REFERENCE_ROWS}"
            raise InputError("data", cause)
        kinds = infer_column_kinds(table, **names_by_option)
        if not isinstance(options.space, Euclidean):
            kinds = ["numeric" if kind == "boolean" else kind for kind in kinds]
        columns = [
            ReferenceColumn(column.name, kind)
            for column, kind in zip(table.columns, kinds, strict=True)
        ]
        if not set(kinds) & set(MONITORED_KINDS):
            listing = ", ".join(f"{column.name!r} ({column.kind})" for column in columns[:5])
            cause = f"has no column to monitor, only {listing}"
            raise InputError("data", f"{cause}; list one in numeric or categorical")
        self.columns = columns
        self.options, self.row_count, self._has_header = options, len(table), table.has_header
        self.cells = read_cells(table, self.columns, table.has_header, options.space, "data")
        #: An upper bound.
        self.feature_count = len(self.cells.numbers) + sum(
            min(FIRST_CATEGORY_CODE + len(categories), BIN_COUNT)
            for categories, _ in self.cells.categorical_columns
        )

    def solve(self, progress: Progress | None = None) -> Reference:
        cells, options = self.cells, self.options

        def create_rng(purpose: RngPurpose) -> np.random.Generator:
            return create_substream_rng(options.seed, purpose)

        order = create_rng(RngPurpose.DRIFT_SPLIT).permutation(self.row_count)
        order = order[: get_max_rows(self.feature_count)]
        training_count = min(self.row_count // 4, MAX_TRAINING_ROWS)
        categories = CategoryEncoding.fit(cells.categorical_columns, order[:training_count])
        codes = categories.encode_columns(cells.categorical_columns, self.row_count)
        rows = Rows(cells.numbers, codes).select_rows(order)
        encoding = FeatureEncoding.fit(rows, categories)
        features = encoding.compute_features(rows)
        slices = JointSlices.fit(features[:, :training_count], create_rng(RngPurpose.DRIFT_SLICES))

        rows, held_out = rows.select_rows(slice(training_count, None)), features[:, training_count:]
        projection = slices.project_features(held_out)
        bins = Bins.fit(rows, projection.coordinates, encoding)
        calibration = Calibration.fit(
            bins.assign_bins(rows, projection.coordinates, encoding),
            bins.list_modes(len(codes)),
            slices.list_groups(rows),
            create_rng(RngPurpose.DRIFT_NULL),
            scale_progress(progress, 0, 0.8),
        )
        sorted_slices = SortedSlices.fit(
            features.T.astype(np.float32, order="C")
            if cells.points is None
            else cells.points[order],
            features[: len(rows.numbers)],
            options,
            create_rng(RngPurpose.DRIFT_BASELINE),
            scale_progress(progress, 0.8, 0.2),
        )
        model = ReferenceModel(
            column_names=[column.name for column in self.columns],
            kinds=[column.kind for column in self.columns],
            has_header=self._has_header,
            space=options.space,
            n_projections=options.n_projections,
            seed=options.seed,
            has_distinct_rows=bool((projection.nearest_rows >= 0).mean() <= _MAX_REPEATED_FRACTION),
            categories=categories,
            encoding=encoding,
            slices=slices,
            bins=bins,
            calibration=calibration,
            sorted_slices=sorted_slices,
            sample=ReferenceSample.fit(held_out, projection.whitened),
        )
        return Reference(model, self.columns)
