"""A sample sheet: a table that assigns each sample of a cohort to a group."""

import re

import numpy as np
from pydantic import Field

from slicewise import InputError
from slicewise.validation import normalize_column_name
from slicewise_service.readers.dataset import Dataset
from slicewise_service.schemas.arrays import RequestModel

_FILE_SUFFIX = re.compile(r"\.(csv|tsv|txt|xlsx|parquet|json|npy|npz|safetensors)(\.gz)?$")
_MAX_LISTED_NAMES = 5


def _normalize_sample_name(name: str) -> str:
    """Ignore letter case, a directory and a file's suffix."""
    return _FILE_SUFFIX.sub("", normalize_column_name(re.split(r"[/\\]", name)[-1]))


def _format_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_LISTED_NAMES
    listed = ", ".join(repr(name[:64]) for name in names[:_MAX_LISTED_NAMES])
    return listed + f" and {omitted_count:,} more" * (omitted_count > 0)


class SampleSheet(RequestModel):
    """An uploaded table with one row for each sample."""

    dataset: str = Field(description="The id of the dataset.")
    sample: str | None = Field(
        None, description="The column of sample names; by default the one that has them."
    )
    group: str | None = Field(
        None, description="The column of groups; by default the only one that can hold them."
    )

    def read_groups(self, dataset: Dataset, labels: list[str]) -> list[str]:
        """Return each label's group. The sheet may have further rows."""
        if dataset.columns is None:
            raise InputError(".dataset", "must be a table with a header")
        # Without a directory or a suffix, different samples may have one name.
        normalize_name = _normalize_sample_name
        if len(set(map(normalize_name, labels))) < len(labels):
            normalize_name = str  # type: ignore[assignment]
        keys = list(map(normalize_name, labels))

        def count_matches(index: int) -> int:
            return len(set(map(normalize_name, dataset.get_cells(index))).intersection(keys))

        sample = self.sample or dataset.columns[max(range(len(dataset.columns)), key=count_matches)]
        names, row_by_key = dataset.get_text_column(sample, ".sample"), dict[str, int]()
        for row, name in enumerate(names):
            if row_by_key.setdefault(normalize_name(name), row) != row:
                raise InputError(".dataset", f"lists {name[:64]!r} twice in column {sample!r}")
        if missing := [
            label for label, key in zip(labels, keys, strict=True) if key not in row_by_key
        ]:
            raise InputError(
                ".dataset", f"has no row for {_format_names(missing)} in column {sample!r}"
            )
        groups = dataset.get_text_column(
            self.group or _find_group_column(dataset, sample), ".group"
        )
        return [groups[row_by_key[key]] for key in keys]


def _find_group_column(dataset: Dataset, sample_column: str) -> str:
    (sample_index,) = dataset.find_columns([sample_column], ".sample")
    others = {
        index: name for index, name in enumerate(dataset.column_names) if index != sample_index
    }
    named = [name for name in others.values() if normalize_column_name(name) == "group"]
    repeating = [
        name
        for index, name in others.items()
        if 1 < len(set(dataset.get_cells(index))) < len(dataset.values)
    ]
    textual = [
        name
        for name in repeating
        if np.isnan(dataset.values[:, dataset.column_names.index(name)]).any()
    ]
    if len(candidates := named or textual or repeating or list(others.values())) != 1:
        hint = (
            f"choose from {_format_names(candidates)}"
            if candidates
            else "the sheet has no other column"
        )
        raise InputError(".group", f"must name the column of groups; {hint}")
    return candidates[0]
