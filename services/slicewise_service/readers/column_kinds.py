"""Classifies a table's columns, so that an interface can propose a role for each."""

from typing import Literal

import numpy as np

from slicewise_service.readers.dataset import Dataset

ColumnKind = Literal["number", "identifier", "category", "text"]

_SAMPLE_SIZE = 1000  # of rows, or of distinct cells
_MIN_COUNTER_ROWS, _MIN_COUNTER_START = 3, 100
_MIN_TEXT_WORDS = 2.5  # the mean over a column's distinct cells


def _is_counter(dataset: Dataset, index: int) -> bool:
    """Whether the column is like 1001, 1002, …. The reader excludes those that start at 0 or 1."""
    values = dataset.values[:_SAMPLE_SIZE, index]
    is_candidate = dataset.values.shape[1] > 1 and len(values) >= _MIN_COUNTER_ROWS
    starts_high = values[0] >= _MIN_COUNTER_START and values[0] % 1 == 0
    return bool(is_candidate and starts_high and (np.diff(values) == 1).all())


def classify_columns(dataset: Dataset, excluded: dict[int, str]) -> list[ColumnKind]:
    """`excluded` is the result of `Dataset.get_excluded_columns`."""
    kinds = list[ColumnKind]()
    for index in range(dataset.values.shape[1]):
        cells = dataset.categories.get(str(index), [])[:_SAMPLE_SIZE]
        if index not in excluded:
            kinds.append("identifier" if _is_counter(dataset, index) else "number")
        elif excluded[index].startswith("looks like an index"):
            kinds.append("identifier")
        else:
            word_count = sum(len(cell[:200].split()) for cell in cells)
            kinds.append("text" if word_count > _MIN_TEXT_WORDS * len(cells) else "category")
    return kinds
