"""The results of `ReferenceModel.detect_drift`."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class ColumnDrift:
    """How one column of a batch differs from the reference.

    Attributes:
        name: The column's name in the reference.
        p_value: Adjusted for all columns, so that the probability of flagging any column that has
            not drifted is at most `alpha`. It is never below the batch's p-value.
        distance: For numbers, W₂ in robust standard deviations of the reference; a change in the
            fraction of missing values adds to its square. For categories, the square root of the
            fraction of rows that would have to change.
        drift_detected: Whether `p_value` is at most `alpha`.
        new_categories: Up to 10 categories that the reference lacks, the most frequent first.

    Examples:
        >>> model = sw.fit_reference({"plan": ["free", "pro"] * 50}).model
        >>> (column,) = model.detect_drift({"plan": ["free", "pro", "team"] * 10}).columns
        >>> column.drift_detected, column.new_categories
        (True, ['team'])
    """

    name: str
    p_value: float
    distance: float
    drift_detected: bool
    new_categories: list[str]


@dataclass(frozen=True)
class DriftDirection:
    """The weighted sum of scaled columns along which a batch differs most.

    A batch without drift has one too, so it is meaningful only if drift was detected.

    Attributes:
        names: Up to 10 columns, or indicators such as "plan = pro", the largest loading first.
        loadings: The weight of each name, out of a unit vector. The first is positive.
        mean_shift: The batch's mean along it, in standard deviations of the reference.
        scale_ratio: The batch's standard deviation along it, divided by the reference's.

    Examples:
        >>> a, b, noise = np.random.default_rng(0).normal(size=(3, 500))
        >>> model = sw.fit_reference({"a": a, "b": a + 0.1 * noise}).model
        >>> direction = model.detect_drift({"a": a, "b": b}).direction
        >>> np.round(direction.loadings, 1).tolist(), direction.scale_ratio > 10
        ([0.7, -0.7], True)
    """

    names: list[str]
    loadings: list[float]
    mean_shift: float
    scale_ratio: float


@dataclass(frozen=True)
class BatchDrift:
    """How one batch differs from the reference.

    Attributes:
        label: The batch's value in the `group_by` column, or None without one.
        row_count: Its number of rows.
        drift_detected: Whether `p_value` is at most `alpha`.
        p_value: The probability of a difference at least this large without drift.
        distance: The sliced Wasserstein distance on the reference's scale. It grows as the batch
            gets smaller, even without drift.
        excess_distance: √max(0, distance² − its mean without drift at this batch size).
        columns: The monitored columns, the most drifted first. Empty in a curved space.
        direction: Where the batch differs most. None in a curved space.

    Examples:
        >>> model = sw.fit_reference({"x": np.arange(100) % 10}).model
        >>> table = {"day": [1] * 20 + [2] * 20, "x": [*range(10), *range(10)] + [9] * 20}
        >>> batches = model.detect_drift(table, group_by="day").batches
        >>> [(batch.label, batch.drift_detected) for batch in batches]
        [('1', False), ('2', True)]
    """

    label: str | None
    row_count: int
    drift_detected: bool
    p_value: float
    distance: float
    excess_distance: float
    columns: list[ColumnDrift]
    direction: DriftDirection | None


@dataclass(frozen=True)
class Drift(BatchDrift):
    """The result of `detect_drift`, which has every attribute of `BatchDrift`.

    With `group_by`, those attributes describe the most drifted batch, and their p-values are
    multiplied by the number of batches. `drift_detected` then says whether any batch has drifted.

    Attributes:
        batches: With `group_by`, each batch in order of appearance, tested on its own at `alpha`.
        row_scores: If requested, the fraction of each row's mass that unbalanced transport to the
            reference discards, of shape (n,): near 0 for a typical row, and near 1 for an outlier.

    Examples:
        >>> model = sw.fit_reference(np.arange(100) % 10).model
        >>> model.detect_drift([4, 5, 80, 2, 7], row_scores=True).row_scores.argmax().item()
        2
    """

    batches: list[BatchDrift] | None
    row_scores: Tensor | None
