"""The Python client of a slicewise service. It does not import torch."""

from slicewise_client.clients import AsyncClient, Client
from slicewise_client.errors import InputError, JobError, SlicewiseError, UnreachableError
from slicewise_client.inputs import Table
from slicewise_client.types import Job

__all__ = [
    "AsyncClient",
    "Client",
    "InputError",
    "Job",
    "JobError",
    "SlicewiseError",
    "Table",
    "UnreachableError",
]
