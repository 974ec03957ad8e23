"""The client-streaming UploadDataset method."""

from collections.abc import AsyncIterator
from typing import Any

import numpy as np

from slicewise import InputError
from slicewise.v1 import datasets_pb2
from slicewise_api.rpc.call import Call, MethodTable
from slicewise_api.rpc.converters import to_payload
from slicewise_service.datasets.store import UploadOptions
from slicewise_service.gateway.uploads import Upload
from slicewise_service.schemas.arrays import PackedArray, RequestModel
from slicewise_service.storage.lazy_array import build_npy_header


class _FileUploadOptions(UploadOptions, RequestModel):
    size: int


def _describe_array(options: dict[str, Any]) -> PackedArray:
    fields = {
        name: value for name, value in options.items() if name not in ("keep_seconds", "name")
    }
    array = PackedArray.model_validate(fields | {"data": b""})
    if 0 in array.shape:
        raise InputError("shape", "has an empty axis; a dataset requires at least one value")
    return array


async def upload_dataset(call: Call, requests: AsyncIterator[datasets_pb2.UploadRequest]) -> Any:
    options = to_payload(await anext(requests, datasets_pb2.UploadRequest()))
    first_chunk = options.pop("data", b"")
    array = _describe_array(options) if options.keys() & {"dtype", "shape"} else None
    if array:  # an npy header makes a raw array a file
        header, size = build_npy_header(np.dtype(array.dtype), tuple(array.shape)), array.byte_count
    else:
        header, size = b"", _FileUploadOptions.model_validate(options).size

    async def iterate_chunks() -> AsyncIterator[bytes]:
        yield header + first_chunk
        received_bytes = len(first_chunk)
        async for request in requests:
            for name, value in (fields := to_payload(request)).items():
                if name != "data" and value != options.get(name):
                    raise InputError(name, "differs from the first message of the upload")
            yield (chunk := fields.get("data", b""))
            received_bytes += len(chunk)
        if array:
            array.check_byte_count(received_bytes, "data")
        elif received_bytes != size:
            raise InputError("size", f"is {size}, but {received_bytes} bytes were received")

    upload = Upload(tenant=call.tenant, options=UploadOptions.model_validate(options))
    dataset_info = await call.gateway.uploads.receive_dataset(
        upload, iterate_chunks(), len(header) + size, call.reservation
    )
    return dataset_info.model_dump()


METHODS: MethodTable = {"UploadDataset": upload_dataset}
