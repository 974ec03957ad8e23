"""The map from a table's rows to numbers, which is fitted once, on the reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slicewise.backends.host import kernel
from slicewise.core.errors import InputError
from slicewise.drift.column_kinds import ColumnKind
from slicewise.drift.tables import Column

BIN_COUNT = 32
#: The codes of a categorical column. Its most frequent categories follow.
MISSING_CODE, OTHER_CODE, FIRST_CATEGORY_CODE = 0, 1, 2
_MAX_LINEAR_DEVIATIONS = 6  # beyond this, scaled values grow with the logarithm
_NORMAL_INTERDECILE_RANGE = 2.5631
_MAX_MAGNITUDE = 1e300  # differences of such numbers are finite
_MAX_LISTED_CATEGORIES = 10_000
_INDICATOR_VALUE = 0.5**0.5  # two different categories are then at distance 1


def get_max_rows(feature_count: int) -> int:
    """Return how many rows are compared. A larger reference or batch is sampled at random."""
    return min(max((1 << 24) // feature_count, 10_000), 100_000)


class Rows(NamedTuple):
    """The monitored cells, with one array row for each column."""

    numbers: np.ndarray  # (numeric columns, rows), NaN if missing
    codes: np.ndarray  # (categorical columns, rows), of type uint8

    def select_rows(self, indices: np.ndarray | slice) -> "Rows":
        return Rows(self.numbers[:, indices], self.codes[:, indices])


@kernel
def _count_codes(codes: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(codes)):
        for index in range(codes.shape[1]):
            counts[codes[row, index], index] += 1


def compute_frequencies(codes: np.ndarray) -> np.ndarray:
    """Return the (bins, slices) fractions of the (rows, slices) `codes`."""
    counts = np.zeros((BIN_COUNT, codes.shape[1]))
    _count_codes(np.ascontiguousarray(codes), counts)
    return counts / len(codes)


def stack_numbers(columns: Sequence[Column], row_count: int, field: str) -> np.ndarray:
    for column in columns:
        for row_index in column.find_text_rows()[:1]:
            cause = f"has {column.describe_cell(row_index)}, which is numeric"
            raise InputError(field, f"{cause}; correct the cell, or leave it empty")
    numbers = np.array([column.numbers for column in columns]).reshape(len(columns), row_count)
    return numbers.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE, out=numbers)


def factorize_column(column: Column, kind: ColumnKind) -> tuple[list[str], np.ndarray]:
    categories, codes = column.factorize_categories()
    if kind == "boolean":
        categories = [{"1": "true", "0": "false"}.get(name, name) for name in categories]
    return categories, codes


@dataclass(frozen=True)
class CategoryEncoding:
    """For each categorical column, the categories that have a code, and all that were seen."""

    coded: list[list[str]]
    known: list[list[str] | None]  # None if there are too many to list

    @staticmethod
    def fit(
        columns: Sequence[tuple[list[str], np.ndarray]], training_rows: np.ndarray
    ) -> "CategoryEncoding":
        """Only `training_rows` choose the codes, so the others have an unbiased rate of "other"."""
        coded, known = [], []
        for categories, codes in columns:
            names, indices = np.unique(np.array(categories, object), return_inverse=True)
            counts = np.bincount(indices[codes[training_rows]], minlength=len(names))
            frequent = (
                names[i] for i in np.argsort(-counts, stable=True) if counts[i] and names[i]
            )
            coded.append(list(frequent)[: BIN_COUNT - FIRST_CATEGORY_CODE])
            present = sorted({categories[code] for code in np.unique(codes)})
            known.append(present if len(present) <= _MAX_LISTED_CATEGORIES else None)
        return CategoryEncoding(coded, known)

    def encode_columns(
        self, columns: Sequence[tuple[list[str], np.ndarray]], row_count: int
    ) -> np.ndarray:
        output = np.empty((len(columns), row_count), np.uint8)
        for row, (categories, codes), coded in zip(output, columns, self.coded, strict=True):
            lookup = {name: code for code, name in enumerate(coded, FIRST_CATEGORY_CODE)}
            lookup[""] = MISSING_CODE
            row[:] = np.array([lookup.get(name, OTHER_CODE) for name in categories])[codes]
        return output


@dataclass(frozen=True)
class FeatureEncoding:
    """Features are the scaled numbers, then indicators of missing numbers and of categories."""

    centers: np.ndarray
    scales: np.ndarray
    missing_fractions: np.ndarray
    category_counts: np.ndarray  # of each categorical column, including "missing" and "other"
    category_frequencies: np.ndarray  # (bins, categorical columns)

    @staticmethod
    def fit(rows: Rows, categories: CategoryEncoding) -> "FeatureEncoding":
        statistics = np.array([_fit_scale(row) for row in rows.numbers]).reshape(-1, 2)
        counts = [FIRST_CATEGORY_CODE + len(coded) for coded in categories.coded]
        centers, scales = statistics.T.copy()
        missing_fractions, frequencies = (
            np.isnan(rows.numbers).mean(1),
            compute_frequencies(rows.codes.T),
        )
        return FeatureEncoding(
            centers, scales, missing_fractions, np.array(counts, int), frequencies
        )

    @property
    def missing_columns(self) -> np.ndarray:
        """The numeric columns that have an indicator."""
        return np.flatnonzero(self.missing_fractions)

    @property
    def feature_count(self) -> int:
        return len(self.centers) + len(self.missing_columns) + int(self.category_counts.sum())

    def impute_numbers(self, numbers: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(numbers), self.centers[:, None], numbers)

    def compute_features(self, rows: Rows) -> np.ndarray:
        """Return the (features, rows) array."""
        features = np.zeros((self.feature_count, rows.numbers.shape[1]))
        scaled, start = features[: len(self.centers)], len(self.centers)
        with np.errstate(over="ignore"):
            np.subtract(self.impute_numbers(rows.numbers), self.centers[:, None], out=scaled)
            scaled /= self.scales[:, None]
        is_extreme = np.abs(scaled) > _MAX_LINEAR_DEVIATIONS
        extremes = np.nan_to_num(scaled[is_extreme])
        excess = np.log1p(np.abs(extremes) - _MAX_LINEAR_DEVIATIONS)
        scaled[is_extreme] = np.copysign(_MAX_LINEAR_DEVIATIONS + excess, extremes)
        stop = start + len(self.missing_columns)
        features[start:stop] = np.isnan(rows.numbers[self.missing_columns])
        starts = stop + np.cumsum(self.category_counts) - self.category_counts
        features[starts[:, None] + rows.codes, np.arange(features.shape[1])] = _INDICATOR_VALUE
        return features

    def restore_numbers(self, features: np.ndarray, index: int) -> np.ndarray:
        """Invert `compute_features` for the numeric column `index`."""
        scaled = features[index].astype(np.float64)
        linear = np.clip(scaled, -_MAX_LINEAR_DEVIATIONS, _MAX_LINEAR_DEVIATIONS)
        numbers: np.ndarray = self.centers[index] + self.scales[index] * (
            linear + np.copysign(np.expm1(np.abs(scaled - linear)), scaled)
        )
        for offset in np.flatnonzero(self.missing_columns == index):
            numbers[features[len(self.centers) + offset] > 0] = np.nan
        return numbers

    def list_feature_names(
        self, numeric_names: list[str], categorical_names: list[str], categories: CategoryEncoding
    ) -> list[str]:
        names = numeric_names + [f"{numeric_names[i]} is missing" for i in self.missing_columns]
        for name, coded in zip(categorical_names, categories.coded, strict=True):
            names += [f"{name} is missing", f"{name} is rare or new"]
            names += [f"{name} = {category}" for category in coded]
        return names


def _fit_scale(numbers: np.ndarray) -> tuple[float, float]:
    """Return the median, and a robust estimate of the standard deviation."""
    numbers = numbers[~np.isnan(numbers)]
    if not len(numbers):
        return 0, 1
    low, center, high = np.quantile(numbers, [0.1, 0.5, 0.9], method="nearest")
    deviations = np.abs(numbers - center)
    deviations = deviations[deviations > 2.0**-46 * abs(center)]  # the rest is rounding noise
    if not len(deviations):
        return center, max(abs(center), 1)
    # In a column that is mostly one value, the range of the deciles is 0 or close to it.
    typical_deviation = np.median(deviations) * (len(deviations) / len(numbers)) ** 0.5
    return center, max((high - low) / _NORMAL_INTERDECILE_RANGE, typical_deviation)
