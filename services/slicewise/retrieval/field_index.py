"""The sorted values of one metadata field, or of the labels, in one segment."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from slicewise.retrieval.metadata import LABEL_FIELD, Scalar

#: An index into TYPE_NAMES, and the value. So values of different types are never compared.
SortKey = tuple[int, Scalar]
Comparison = Literal["gt", "gte", "lt", "lte"]

TYPE_NAMES = ("booleans", "numbers", "strings")
_CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def create_sort_key(field_name: str, value: Scalar) -> SortKey:
    if not isinstance(value, str):
        return (0 if isinstance(value, bool) else 1), value
    if field_name == LABEL_FIELD and _CANONICAL_INTEGER.fullmatch(value):
        return 1, int(value)  # 7 and "7" are one label
    return 2, unicodedata.normalize("NFC", value)


class FieldIndex:
    def __init__(self, field_name: str, values: Sequence[Scalar | None]) -> None:
        """`values` has one entry for each document, which is None if it lacks the field."""
        key_by_row = {
            row: create_sort_key(field_name, value)
            for row, value in enumerate(values)
            if value is not None
        }
        rows = sorted(key_by_row, key=key_by_row.__getitem__)
        self._keys, self._rows = [key_by_row[row] for row in rows], np.array(rows, np.int32)
        self._document_count = len(values)

    def _build_mask(self, spans: Iterable[slice]) -> np.ndarray:
        mask = np.zeros(self._document_count, bool)
        for span in spans:
            mask[self._rows[span]] = True
        return mask

    def _find_type_span(self, type_index: int) -> slice:
        return slice(*(bisect_left(self._keys, (index,)) for index in (type_index, type_index + 1)))

    def match_type(self, type_index: int) -> np.ndarray:
        return self._build_mask([self._find_type_span(type_index)])

    def match_values(self, keys: frozenset[SortKey | None]) -> np.ndarray:
        """None matches the documents that lack the field."""
        mask = self._build_mask(
            slice(bisect_left(self._keys, key), bisect_right(self._keys, key))
            for key in keys
            if key is not None
        )
        return mask | ~self._build_mask([slice(None)]) if None in keys else mask

    def match_comparison(self, operator: Comparison, key: SortKey) -> np.ndarray:
        """Only values of the key's type can match."""
        span = self._find_type_span(key[0])
        cut = (bisect_right if operator in ("gt", "lte") else bisect_left)(self._keys, key)
        is_lower_bound = operator in ("gt", "gte")
        return self._build_mask(
            [slice(cut, span.stop) if is_lower_bound else slice(span.start, cut)]
        )
