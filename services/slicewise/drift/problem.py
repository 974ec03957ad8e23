"""The comparison of batches with a fitted reference."""

import math
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from slicewise.core.errors import InputError, is_finite_number
from slicewise.core.progress import Progress
from slicewise.core.rng import RngPurpose, create_substream_rng
from slicewise.drift.encoding import (
    OTHER_CODE,
    Rows,
    compute_frequencies,
    get_max_rows,
)
from slicewise.drift.results import BatchDrift, ColumnDrift, Drift
from slicewise.drift.schema import list_names, read_cells, split_batches
from slicewise.drift.tables import Table
from slicewise.sliced.options import SlicedOptions

if TYPE_CHECKING:
    from slicewise.drift.model import ReferenceModel

_MAX_NEW_CATEGORIES = 10


class DriftProblem:
    """Validated batches to compare with a reference. `field` names the table in errors."""

    def __init__(
        self,
        model: "ReferenceModel",
        table: Table,
        field: str,
        alpha: float,
        group_by: str | None,
        row_scores: bool,
    ) -> None:
        if not (is_finite_number(alpha) and 0 < alpha < 1):
            raise InputError("alpha", f"must be a number between 0 and 1, got {alpha!r}")
        self.model, self._alpha, self.with_row_scores = model, alpha, row_scores
        self.row_count = len(table)
        self.groups: dict[str | None, np.ndarray] = {None: np.arange(len(table))}
        if group_by is not None:
            self.groups, table = split_batches(
                table, str(group_by), model.columns if model.has_header else []
            )
        self._cells = cells = read_cells(table, model.columns, model.has_header, model.space, field)
        codes = model.categories.encode_columns(cells.categorical_columns, len(table))
        self.rows = Rows(cells.numbers, codes)
        self.numeric_names = list_names(model.columns, is_numeric=True)
        self.categorical_names = list_names(model.columns, is_numeric=False)
        self._options = SlicedOptions(
            space=model.space, n_projections=model.n_projections, seed=model.seed
        )

    def solve(self, progress: Progress | None = None) -> Drift:
        model, batches = self.model, []
        scores = np.empty(self.row_count) if self.with_row_scores else None
        max_rows = get_max_rows(model.encoding.feature_count)
        completed_count = 0
        for label, indices in self.groups.items():
            if len(indices) > max_rows:
                rng = create_substream_rng(model.seed, RngPurpose.DRIFT_BATCH)
                indices = rng.permutation(indices)
            batches.append(self._compare_batch(label, indices[:max_rows]))
            for block in np.array_split(indices, -(-len(indices) // max_rows)):
                if scores is not None:
                    features = model.encoding.compute_features(self.rows.select_rows(block))
                    scores[block] = model.sample.compute_row_scores(features, model.slices)
                completed_count += len(block)
                if progress:
                    progress(completed_count / self.row_count)
        worst = min(batches, key=lambda batch: (batch.p_value, -batch.excess_distance))
        if len(batches) > 1:
            columns = [self._adjust_p_value(column) for column in worst.columns]
            worst = replace(self._adjust_p_value(worst), columns=columns)
        return Drift(
            **vars(worst),
            batches=None if None in self.groups else batches,
            row_scores=None if scores is None else torch.from_numpy(scores),
        )

    def _adjust_p_value[Result: (BatchDrift, ColumnDrift)](self, result: Result) -> Result:
        p_value = min(1.0, result.p_value * len(self.groups))
        return replace(result, p_value=p_value, drift_detected=p_value <= self._alpha)

    def get_numbers(self, name: str, label: str | None) -> tuple[np.ndarray, np.ndarray]:
        """Return a numeric column of the reference's sample, and of the batch `label`."""
        index, model = self.numeric_names.index(name), self.model
        reference = model.encoding.restore_numbers(model.sample.features, index)
        return reference, self.rows.numbers[index, self.groups[label]]

    def get_frequencies(
        self, name: str, label: str | None
    ) -> tuple[list[str], np.ndarray, np.ndarray]:
        """Return a column's categories, and their frequencies in the reference and in the batch."""
        index, model = self.categorical_names.index(name), self.model
        names = ["(missing)", "(rare or new)", *model.categories.coded[index]]
        frequencies = compute_frequencies(self.rows.codes[index, self.groups[label], None])[:, 0]
        return names, model.encoding.category_frequencies[:, index], frequencies

    def _compare_batch(self, label: str | None, indices: np.ndarray) -> BatchDrift:
        model, points, rows = self.model, self._cells.points, self.rows.select_rows(indices)
        features = model.encoding.compute_features(rows)
        projection = model.slices.project_features(features)
        codes = model.bins.assign_bins(rows, projection.coordinates, model.encoding)
        tested_codes = codes
        if model.has_distinct_rows and projection.nearest_rows.max() >= 0:
            # A copy of a training row comes from the reference itself, and fits the slices better
            # than a new row can.
            matches, first_rows = np.unique(projection.nearest_rows, return_index=True)
            copies = first_rows[matches >= 0]
            tested_codes = np.delete(codes, copies, 0) if len(copies) < len(codes) else codes
        groups = model.slices.list_groups(rows)
        log_p_value, slice_log_p_values = model.calibration.compute_log_p_values(
            tested_codes, groups
        )
        distances = model.sorted_slices.compute_distances(
            features.T.astype(np.float32, order="C") if points is None else points[indices],
            self._options,
        )
        columns, direction = [], None
        if points is None:
            columns = self._compare_columns(indices, rows, features, slice_log_p_values)
            names = model.encoding.list_feature_names(
                self.numeric_names, self.categorical_names, model.categories
            )
            direction = model.sample.find_direction(projection.whitened, model.slices, names)
        p_value, row_count = math.exp(log_p_value), len(self.groups[label])
        is_drifted = p_value <= self._alpha
        return BatchDrift(label, row_count, is_drifted, p_value, *distances, columns, direction)

    def _compare_columns(
        self, indices: np.ndarray, rows: Rows, features: np.ndarray, slice_log_p_values: np.ndarray
    ) -> list[ColumnDrift]:
        model, numeric_count = self.model, len(rows.numbers)
        numeric_costs = model.sorted_slices.compute_column_costs(features[:numeric_count])
        numeric_costs += np.abs(np.isnan(rows.numbers).mean(1) - model.encoding.missing_fractions)
        differences = compute_frequencies(rows.codes.T) - model.encoding.category_frequencies
        distances = np.sqrt(np.concatenate([numeric_costs, np.abs(differences).sum(0) / 2]))
        # Each column has two slices. The numeric columns' come first.
        parts = np.split(slice_log_p_values, [2 * numeric_count])
        log_p_values = np.concatenate([part.reshape(2, -1).min(0) for part in parts])
        names, columns = self.numeric_names + self.categorical_names, []
        for index in np.lexsort([-distances, log_p_values]).tolist():
            p_value, new_categories = math.exp(log_p_values[index]), []
            if index >= numeric_count:
                new_categories = self._list_new_categories(index - numeric_count, indices)
            distance, is_drifted = float(distances[index]), p_value <= self._alpha
            columns.append(ColumnDrift(names[index], p_value, distance, is_drifted, new_categories))
        return columns

    def _list_new_categories(self, column_index: int, indices: np.ndarray) -> list[str]:
        candidates = indices[self.rows.codes[column_index, indices] == OTHER_CODE]
        if not len(candidates) or (known := self.model.categories.known[column_index]) is None:
            return []
        categories, codes = self._cells.categorical_columns[column_index]
        counts = Counter(categories[code] for code in codes[candidates].tolist())
        new_names = counts.keys() - known
        return [name for name, _ in counts.most_common() if name in new_names][:_MAX_NEW_CATEGORIES]
