"""Writes files in memory, and reads them as the service reads an upload."""

import gzip
import io
import json

import numpy as np
import openpyxl
import pytest
import safetensors.numpy
from pydantic import ValidationError

from slicewise_client.uploads import UploadBody
from slicewise_service.errors import to_service_error
from slicewise_service.operations.registry import OPERATIONS
from slicewise_service.readers.dispatch import ReadOptions, read_file
from slicewise_service.schemas.resolver import ReferenceResolver

REFERENCE_CSV = "x,y\n1.5,-2\n1234.25,0.004\n7,8\n"
REFERENCE_VALUES = [[1.5, -2], [1234.25, 0.004], [7, 8]]


def read_dataset(data, **options):
    data = b"".join(data) if isinstance(data, UploadBody) else data
    data = data if isinstance(data, bytes) else data.encode()
    return read_file(data, ReadOptions(**options), max_decompressed_bytes=10**7)


def _create_resolver():
    """Return a resolver for which a dataset's id is the content of its file."""
    return ReferenceResolver(10**9, read_dataset, None, None)


def read_values(data, columns=None, **options):
    """Return `columns`, or by default the coordinate columns, as nested lists."""
    values, _ = _create_resolver().select_columns(read_dataset(data, **options), columns)
    return values.tolist()


def validate_request(operation, **request):
    """Validate a request that has the content of a file in place of each dataset id."""
    return OPERATIONS[operation].request_schema.model_validate(request, context=_create_resolver())


def get_validation_message(operation, **request):
    with pytest.raises(ValidationError) as exc_info:
        validate_request(operation, **request)
    return str(to_service_error(exc_info.value))


def write_to_bytes(write_function):
    write_function(file := io.BytesIO())
    return file.getvalue()


def write_npy(array):
    return write_to_bytes(lambda file: np.save(file, array))


def write_npz(**arrays):
    return write_to_bytes(lambda file: np.savez_compressed(file, **arrays))


def write_xlsx(*sheets):
    workbook = openpyxl.Workbook()
    for index, rows in enumerate(sheets):
        sheet = workbook.create_sheet(f"Data {index}")
        for row in rows:
            sheet.append(row)
    return write_to_bytes(workbook.save)


#: For each file format, a function from a DataFrame to the file's bytes.
FRAME_WRITERS = {
    "xlsx": lambda frame: write_to_bytes(lambda file: frame.to_excel(file, index=False)),
    "parquet": lambda frame: frame.to_parquet(),
    "json_records": lambda frame: frame.to_json(orient="records").encode("utf-16"),
    "json_lines": lambda frame: frame.to_json(orient="records", lines=True).encode(),
    "json_split": lambda frame: frame.to_json(orient="split").encode(),
    "json_columns": lambda frame: frame.to_json().encode(),
    "json_lists": lambda frame: json.dumps(frame.to_dict("list")).encode(),
    "npz": lambda frame: write_npz(**frame),
    "npy": lambda frame: write_npy(frame.to_records(index=False)),
    "safetensors": lambda frame: safetensors.numpy.save(
        {name: frame[name].to_numpy(copy=True) for name in frame}
    ),
    "gzip": lambda frame: gzip.compress(frame.to_csv(index=False).encode()),
}
