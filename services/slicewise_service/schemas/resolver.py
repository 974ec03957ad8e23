"""Resolves the datasets, models and collections that a request refers to."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from slicewise import InputError
from slicewise.validation import (
    ColumnAlignment,
    find_latitude_longitude,
    normalize_column_name,
)
from slicewise_service.errors import LimitExceededError, NotFoundError
from slicewise_service.readers.dataset import Dataset


class ReferenceResolver:
    """The pydantic validation context of one request.

    It loads each dataset once, aligns the columns of the request's tables, and prevents a small
    request from referring to more than `max_bytes` of data. For an operation with
    `is_zero_copy`, only the copies of selected columns count towards that limit.
    """

    def __init__(
        self,
        max_bytes: int,
        load_dataset: Callable[[str], Dataset],
        load_model: Callable[[str], Any],
        describe_collection: Callable[[str], Any],
        *,
        is_zero_copy: bool = False,
    ) -> None:
        self.load_model = load_model
        self.describe_collection = describe_collection
        self.loaded_bytes = 0
        #: The size of the datasets that are used without a copy, and so take no memory.
        self.zero_copy_bytes = 0
        self._is_zero_copy = is_zero_copy
        #: Whether points are (latitude, longitude), which a table may list in either order.
        self.latitude_first = False
        #: Whether columns named latitude and longitude select those coordinates.
        self.may_be_degrees = False
        #: Whether a table with such columns was found while `may_be_degrees` was set.
        self.detected_degrees = False
        self._max_bytes = max_bytes
        self._load_dataset = load_dataset
        self._datasets: dict[str, Dataset] = {}
        self._explicit_column_sets: set[frozenset[str]] = set()
        self._alignment = ColumnAlignment()

    def register_column_order(self, names: Sequence[str] | None) -> None:
        """Align later tables with the columns of a stored model or collection."""
        if names:
            self._alignment.orders.append(list(names))

    def load_dataset(self, dataset_id: str) -> Dataset:
        if dataset_id not in self._datasets:
            try:
                self._datasets[dataset_id] = self._load_dataset(dataset_id)
            except NotFoundError:
                raise build_missing_dataset_error(".dataset", dataset_id) from None
        dataset = self._datasets[dataset_id]
        self._count_bytes(0 if self._is_zero_copy else dataset.nbytes)
        return dataset

    def select_columns(
        self, dataset: Dataset, columns: Sequence[str] | None, excluded_indices: Sequence[int] = ()
    ) -> tuple[np.ndarray, list[str] | None]:
        """Return the values of `columns`, and their names if the dataset has a header.

        If `columns` is None, select every coordinate column except `excluded_indices`.
        """
        if columns is not None:
            indices = dataset.find_columns(columns, ".columns")
            indices = self._align_columns(dataset, indices, is_explicit=True)
        elif dataset.row_numbers is None and not excluded_indices:
            self.zero_copy_bytes += dataset.values.nbytes * self._is_zero_copy
            return dataset.values, None
        else:
            indices = dataset.select_coordinate_columns(excluded_indices)
            indices = self._align_columns(dataset, indices, is_explicit=False)
        arrays = (dataset.arrays[key] for key in map(str, indices) if key in dataset.arrays)
        array_bytes = sum(array.nbytes for array in arrays)
        if self._is_zero_copy and len(indices) == 1:
            self.zero_copy_bytes, array_bytes = self.zero_copy_bytes + array_bytes, 0
        if self._is_zero_copy or columns is not None:
            table_bytes = len(dataset.values) * len(indices) * dataset.values.itemsize
            self._count_bytes(table_bytes + array_bytes)
        all_names = dataset.column_names
        names = [all_names[index] for index in indices]
        values = dataset.get_numeric_columns(indices, ".dataset")
        return values, names if dataset.columns and values.shape[1:] == (len(names),) else None

    def _align_columns(
        self, dataset: Dataset, indices: list[int], *, is_explicit: bool
    ) -> list[int]:
        """Apply `ColumnAlignment`. Tables that each list their columns keep their own orders."""
        if dataset.columns is None:
            return indices
        names = [dataset.columns[index] for index in indices]
        if (self.latitude_first or self.may_be_degrees) and (
            order := find_latitude_longitude(names)
        ):
            self.detected_degrees = self.may_be_degrees
            return [indices[position] for position in order]
        column_set = frozenset(map(normalize_column_name, names)) if is_explicit else None
        if column_set in self._explicit_column_sets:
            return indices
        order_count, hint = len(self._alignment.orders), "must list the coordinates in order"
        order = self._alignment.align_columns(names, ".columns", hint, is_explicit=is_explicit)
        if column_set is not None and len(self._alignment.orders) > order_count:
            self._explicit_column_sets.add(column_set)
        return [indices[position] for position in order]

    def _count_bytes(self, byte_count: int) -> None:
        self.loaded_bytes += byte_count
        check_loaded_bytes(self.loaded_bytes, self._max_bytes)


def check_loaded_bytes(byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        reason = f"refers to more data than max_memory_bytes ({max_bytes:,}) allows"
        raise LimitExceededError.for_field("body", reason)


def build_missing_dataset_error(field: str, dataset_id: str) -> InputError:
    return InputError(field, f"{dataset_id[:64]!r} does not exist; upload it to /v1/datasets")
