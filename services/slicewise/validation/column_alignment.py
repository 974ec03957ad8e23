"""Matching of the columns of several tables by name."""

import re
import unicodedata
from collections.abc import Sequence

from slicewise.core.errors import InputError

_LATITUDE, _LONGITUDE = re.compile("lat"), re.compile("lon|lng")
_INDEX_NAME = re.compile(
    r"|#|i?no\.?|nr\.?|key|u?uid|row( ?(number|num|no))?|unnamed: \d+|(__index_)?level_\d+_*"
    r"|(.*[_ .-])?(id|idx|index|identifier)|id[_ .-].*|rowid|\.\.\.1"
)
_CAMEL_CASE_ID_NAME = re.compile(r".*[a-z]I[dD]")
_MAX_LISTED_NAMES = 5


def normalize_column_name(name: str) -> str:
    """Normalize letter case, whitespace and the Unicode normalization form."""
    return unicodedata.normalize("NFC", " ".join(name.split()).casefold())


def is_index_name(name: str) -> bool:
    """Return whether `name` is a common name of an id or a row number."""
    return bool(
        _INDEX_NAME.fullmatch(normalize_column_name(name)) or _CAMEL_CASE_ID_NAME.fullmatch(name)
    )


def find_latitude_longitude(names: Sequence[str]) -> list[int] | None:
    """Return the indices of latitude and longitude, or None unless `names` are these two."""
    if len(names) == 2:
        for order in ([0, 1], [1, 0]):
            first, second = (normalize_column_name(names[index]) for index in order)
            if _LATITUDE.search(first) and _LONGITUDE.search(second):
                return order
    return None


class ColumnAlignment:
    """Aligns each table with the earlier tables that have the same number of columns.

    Tables with the same names take the order of the first. Tables that share no name are compared
    by position. Tables that share only some names are an error.

    Attributes:
        orders: The column names of the first table with each set of names.
    """

    def __init__(self, orders: Sequence[Sequence[str]] = ()) -> None:
        self.orders = [list(names) for names in orders]

    def align_columns(
        self, names: Sequence[str], field: str, hint: str, *, is_explicit: bool = False
    ) -> list[int]:
        """Return the permutation of `names` that matches the earlier tables.

        Args:
            names: The column names of the table.
            field: The field that an error names.
            hint: The start of the error message, which says how to fix the input.
            is_explicit: Whether the user listed these columns, which allows a partial overlap.

        Raises:
            InputError: If the names only partly match those of an earlier table.
        """
        indices, conflict = list(range(len(names))), None
        if list(names) in self.orders:
            return indices
        for reference in self.orders:
            if len(reference) != len(names):
                continue
            keys, reference_keys = _create_keys(names), _create_keys(reference)
            if keys == reference_keys:
                return indices
            index_by_key = dict(zip(keys, indices, strict=True))
            if index_by_key.keys() == set(reference_keys) and len(index_by_key) == len(keys):
                return [index_by_key[key] for key in reference_keys]
            if not set(map(normalize_column_name, names)).isdisjoint(
                map(normalize_column_name, reference)
            ):
                conflict = conflict or reference
        if conflict and not is_explicit:
            raise InputError(field, f"{hint}, because {_describe_conflict(names, conflict)}")
        self.orders.append(list(names))
        return indices


def _create_keys(names: Sequence[str]) -> list[str]:
    """Normalize the names, unless that merges two of them, such as `a` and `A`."""
    keys = list(map(normalize_column_name, names))
    return keys if len(set(keys)) == len(keys) else list(names)


def _describe_conflict(names: Sequence[str], reference: Sequence[str]) -> str:
    extra, missing = _format_difference(names, reference), _format_difference(reference, names)
    if not (extra and missing):
        return "it repeats a column name, and an earlier table has its columns in another order"
    return f"it has {extra} where an earlier table has {missing}, and their other columns match"


def _format_difference(names: Sequence[str], others: Sequence[str]) -> str:
    other_keys = set(map(normalize_column_name, others))
    difference = [name for name in names if normalize_column_name(name) not in other_keys]
    text = ", ".join(repr(name[:64]) for name in difference[:_MAX_LISTED_NAMES])
    return text + ", …" * (len(difference) > _MAX_LISTED_NAMES)
