"""Filters on the metadata and the labels of documents."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from operator import methodcaller
from typing import Any, get_args

import numpy as np

from slicewise.core.errors import InputError, format_suggestion
from slicewise.retrieval.documents import as_list
from slicewise.retrieval.field_index import (
    TYPE_NAMES,
    Comparison,
    FieldIndex,
    SortKey,
    create_sort_key,
)
from slicewise.retrieval.metadata import LABEL_FIELD, validate_field_names, validate_scalar
from slicewise.retrieval.snapshot import CollectionSnapshot

Filter = Mapping[str, Any]

_OPERATORS = ("eq", "ne", "in", "not_in", *get_args(Comparison))
_MAX_LIST_LENGTH = 10_000


@dataclass(frozen=True)
class _Condition:
    field_name: str
    operator: Any  # one of _OPERATORS
    keys: frozenset[SortKey | None]

    def match_documents(self, index: FieldIndex) -> np.ndarray:
        if self.operator in get_args(Comparison):
            (key,) = filter(None, self.keys)
            return index.match_comparison(self.operator, key)
        mask = index.match_values(self.keys)
        return mask if self.operator in ("eq", "in") else ~mask


def _parse_conditions(field_name: str, specification: Any) -> Iterator[_Condition]:
    path = f"filter.{field_name}"

    def parse_key(value: Any, value_path: str) -> SortKey | None:
        scalar = validate_scalar(value, value_path)
        return None if scalar is None else create_sort_key(field_name, scalar)

    if isinstance(specification, list | tuple | set):
        raise InputError(path, 'is a list; to match any of its values, use {"in": [...]}')
    if not isinstance(specification, Mapping):
        yield _Condition(field_name, "eq", frozenset([parse_key(specification, path)]))
        return
    if not specification:
        raise InputError(path, f"has no operator; use any of {', '.join(_OPERATORS)}")
    for operator, operand in specification.items():
        operand_path = f"{path}.{operator!s:.40}"
        if operator not in _OPERATORS:
            hint = format_suggestion(str(operator), _OPERATORS)
            raise InputError(operand_path, f"is not an operator; {hint}")
        if operand is None and operator in get_args(Comparison):
            raise InputError(operand_path, "is null; expected a number or a string")
        values = as_list(operand, operand_path) if operator in ("in", "not_in") else [operand]
        if len(values) > _MAX_LIST_LENGTH:
            message = f"has {len(values):,} values; the limit is {_MAX_LIST_LENGTH:,}"
            raise InputError(operand_path, message)
        keys = frozenset(parse_key(value, operand_path) for value in values)
        yield _Condition(field_name, operator, keys)


def _match_live_documents(
    snapshot: CollectionSnapshot, field_name: str, match: Callable[[FieldIndex], np.ndarray]
) -> np.ndarray:
    masks = (match(segment.get_field_index(field_name)) for segment in snapshot.segments)
    return np.asarray(snapshot.is_live & np.concatenate([np.empty(0, bool), *masks]))


class DocumentFilter:
    """A validated `filter`. A document matches if it meets all conditions."""

    def __init__(self, specification: Filter | None) -> None:
        fields = {} if specification is None else validate_field_names(specification, "filter")
        self._conditions = [
            condition for item in fields.items() for condition in _parse_conditions(*item)
        ]

    def compute_mask(self, snapshot: CollectionSnapshot) -> np.ndarray:
        """Return whether the document at each position is live and matches."""
        mask = snapshot.is_live
        for condition in self._conditions:
            match = condition.match_documents
            mask = mask & _match_live_documents(snapshot, condition.field_name, match)
        return mask

    def list_warnings(self, snapshot: CollectionSnapshot) -> list[str]:
        """Name each field that no document has, or has only with values of other types."""
        warnings = []
        for condition in self._conditions if snapshot.size else ():
            name, stored_types = condition.field_name, set[int]()
            for type_index in range(len(TYPE_NAMES)):
                match = methodcaller("match_type", type_index)
                if _match_live_documents(snapshot, name, match).any():
                    stored_types.add(type_index)
            operand_types = {key[0] for key in condition.keys if key}
            if not stored_types:
                names = {LABEL_FIELD}.union(*(item.field_names for item in snapshot.segments))
                hint = f"; {format_suggestion(name, sorted(names))}" * (name not in names)
                warnings.append(f"filter.{name} is a field that no document has{hint}")
            elif operand_types and stored_types.isdisjoint(operand_types):
                stored, operands = TYPE_NAMES[min(stored_types)], TYPE_NAMES[min(operand_types)]
                warnings.append(
                    f"filter.{name} compares with {operands}, but the field holds {stored}"
                )
        return list(dict.fromkeys(warnings))
