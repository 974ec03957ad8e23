"""The input types of the client's methods, and their serialization."""

import base64
import io
import json
import os
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from slicewise_client.base import ResponseModel
from slicewise_client.uploads import UploadBody, open_file_body

_MAX_NPZ_TEXT_LENGTH = 100  # NumPy pads every cell of a text column to the length of the longest
_MISSING_VALUE_STRINGS = {"None", "nan", "<NA>", "NaT"}
_ID_PATTERN = re.compile(r"[0-9a-f]{32}")
_READ_OPTIONS = ("header", "decimal", "sheet", "orient")


class DataFrame(Protocol):
    """A pandas or polars DataFrame. Its index is not sent."""

    @property
    def columns(self) -> Iterable[Any]: ...

    def __getitem__(self, name: Any, /) -> Any: ...


@dataclass(frozen=True)
class Table:
    """A file, a DataFrame or an uploaded dataset, with the role of each column.

    The server parses it. Column names are case-insensitive. `header`, `decimal`, `sheet` and
    `orient` are needed only when a file is ambiguous.

    Attributes:
        source: The path of a file, a pandas or polars DataFrame, or a dataset or its ID.
        columns: The coordinate columns. Defaults to all columns that have no other role.
        without: The columns to exclude from the coordinates, as an alternative to `columns`.
        weights: The column of weights.
        group_by: Each distinct value in this column defines one measure.
        histogram_by: Each row is a histogram, named by this column. The other column names are
            the bin locations.
        text: For documents, the column of texts.
        id: For documents, the column of IDs.
        label: For documents, the column of labels.
        metadata: For documents, the columns of their metadata.
        header: Whether the first row holds the column names.
        decimal: The decimal separator.
        sheet: The sheet to read, if the workbook has several.
        orient: For nested JSON objects, whether the outer keys are the columns or the index.

    Examples:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"site": ["A", "A", "B"], "x": [0, 2, 4]})
        >>> result = client.distance_matrix(Table(frame, group_by="site"), p=1)
        >>> result.x_labels, result.distances.round(2).tolist()
        (['A', 'B'], [[0.0, 3.0], [3.0, 0.0]])
    """

    source: str | os.PathLike[str] | DataFrame | ResponseModel
    _: KW_ONLY
    columns: Sequence[str] | None = None
    without: Sequence[str] | None = None
    weights: str | None = None
    group_by: str | None = None
    histogram_by: str | None = None
    text: str | None = None
    id: str | None = None
    label: str | None = None
    metadata: Sequence[str] | None = None
    header: bool | None = None
    decimal: Literal["point", "comma"] | None = None
    sheet: str | None = None
    orient: Literal["columns", "index"] | None = None


#: An array, a tensor, a DataFrame, a file, or a REST API object such as {"dataset": id}.
Array = ArrayLike | DataFrame | Table | os.PathLike[str] | Mapping[str, Any]
#: An array with one point per row, or {"points": …, "weights": …}.
Measure = Array
#: A list of measures, {"support": …, "weights": …}, or a `Table` with `group_by`.
Measures = Sequence[Measure] | Array
#: Numbers or strings.
Values = Sequence[str] | Array


def drop_none_values(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def split_table_options(table: Table) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the read options, which go with the upload, and the column roles."""
    roles = drop_none_values(vars(table) | {"source": None})
    read_options = {name: roles.pop(name) for name in _READ_OPTIONS if name in roles}
    return read_options, roles


class _NamedColumns(dict[Any, Any]):
    @property
    def columns(self) -> Iterable[Any]:
        return self.keys()


def wrap_named_columns(value: Any) -> Any:
    """Make records or a mapping of columns a `Table`, because JSON has neither NaN nor dates."""
    if isinstance(value, list) and value and all(isinstance(row, Mapping) for row in value):
        names = dict.fromkeys(name for row in value for name in row)
        value = {name: [row.get(name) for row in value] for name in names}
    if not (isinstance(value, Mapping) and value) or any(
        isinstance(v, str) for v in value.values()
    ):
        return value  # such as {"dataset": id}
    if len(lengths := set(map(len, value.values()))) > 1:
        raise ValueError(f"the columns must have one length, got {sorted(lengths)}")
    return Table(_NamedColumns(value))


def get_dataset_id(source: Any) -> str | None:
    """Return the ID of an uploaded dataset. A file with the same name takes precedence."""
    if isinstance(source, str):
        return source if _ID_PATTERN.fullmatch(source) and not Path(source).exists() else None
    return getattr(source, "id", None) if isinstance(source, ResponseModel) else None


def get_file_name(source: Any) -> str | None:
    """Return the name of a path, in valid Unicode, or None for any other source."""
    if not isinstance(source, str | os.PathLike):
        return None
    return Path(source).name.encode(errors="replace").decode()


def is_table(value: Any) -> bool:
    return isinstance(value, os.PathLike) or hasattr(value, "columns")


def to_numpy(value: Any) -> np.ndarray:
    """Convert an array-like value, without importing the library that defines its type."""
    if hasattr(type(value), "toarray"):  # a SciPy sparse matrix
        value = value.toarray()
    if hasattr(value, "get_mask"):  # a MaskedTensor
        value = np.ma.array(to_numpy(value.get_data()), mask=to_numpy(value.get_mask()) == 0)
    if hasattr(value, "detach"):  # a tensor, on any device. NumPy has no bfloat16.
        is_low_precision = value.is_floating_point() and value.element_size() < 4
        value = (value.float() if is_low_precision else value).to_dense().numpy(force=True)
    if np.ma.is_masked(value):  # the server rejects NaN, and reports its index
        value = value.astype(float).filled(np.nan)
    elif isinstance(value, list | tuple) and not set(map(type, value)) <= {float, int}:
        # np.asarray would drop the masks of the rows.
        value = [
            to_numpy(row) if isinstance(row, list | tuple | np.ndarray) else row for row in value
        ]
    array = np.asarray(value)
    return array.astype(np.uint8) if array.dtype == bool else array


def pack_array(array: np.ndarray) -> dict[str, Any]:
    data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return {
        "dtype": array.dtype.name,
        "shape": array.shape,
        "data": base64.b64encode(data).decode(),
    }


def unpack_array(fields: dict[str, Any]) -> Any:
    """An `object_hook` for `json.loads`. Objects other than packed arrays are left unchanged."""
    # A document's metadata may have the same keys, but holds no list.
    if fields.keys() != {"dtype", "shape", "data"} or not isinstance(fields["shape"], list):
        return fields
    data, dtype = bytearray(base64.b64decode(fields["data"])), np.dtype(fields["dtype"])
    return np.frombuffer(data, dtype.newbyteorder("<")).reshape(fields["shape"])


def serialize_to_file(source: Any) -> UploadBody:
    """Return a file's bytes unchanged, a DataFrame as npz or JSON, or an array as npy."""
    if isinstance(source, bytes):
        return UploadBody(source)
    if isinstance(source, str | os.PathLike):
        return open_file_body(Path(source))
    file = io.BytesIO()
    if not is_table(source):
        array = to_numpy(source)
        is_decimal = array.dtype.kind == "O" and any(isinstance(v, Decimal) for v in array.flat)
        if array.dtype.kind in "fiu" and array.size and array.flags.c_contiguous:
            npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(array))
            return UploadBody(file.getvalue(), array.reshape(-1).view(np.uint8).data)
        np.save(file, array.astype(float) if is_decimal else array, allow_pickle=False)
        return UploadBody(file.getvalue())
    columns = {str(name): _convert_column(source[name]) for name in source.columns}
    if len(columns) < len(names := list(source.columns)):
        raise ValueError(f"the DataFrame's column names must be unique, got {names[:20]}")
    text_columns = (column for column in columns.values() if isinstance(column, list))
    if any(len(cell) > _MAX_NPZ_TEXT_LENGTH for column in text_columns for cell in column):
        return UploadBody(json.dumps(columns, default=np.ndarray.tolist).encode())
    with zipfile.ZipFile(file, "w") as archive:
        for name, column in columns.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, column, allow_pickle=False)
    return UploadBody(file.getvalue())


def _convert_column(series: Any) -> np.ndarray | list[str]:
    """Convert a column to numbers, or to strings in which a missing value is empty."""
    array = to_numpy(series)
    if array.dtype.kind == "f" and (np.abs(array) >= 2**53).any() and hasattr(series, "to_list"):
        array = np.array(series.to_list(), object)  # a missing value turns integer IDs into floats
    if array.dtype.kind in "fiu":
        return array
    if len(array) and isinstance(array[0], np.ndarray | list):  # a vector in each cell
        return np.stack(list(map(to_numpy, array)))
    return [
        "" if not isinstance(cell, str) and str(cell) in _MISSING_VALUE_STRINGS else str(cell)
        for cell in array
    ]
