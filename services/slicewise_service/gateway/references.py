"""Loads the resources that a request names, and records them for the request's job."""

from dataclasses import dataclass, field
from typing import Any

from slicewise import InputError
from slicewise_service.collections.manifest import CollectionInfo
from slicewise_service.collections.store import CollectionRepository
from slicewise_service.datasets.store import DatasetRepository, open_dataset
from slicewise_service.errors import NotFoundError
from slicewise_service.jobs.inputs import References, iterate_dataset_ids
from slicewise_service.operations.operation import Operation
from slicewise_service.readers.dataset import Dataset
from slicewise_service.schemas.resolver import build_missing_dataset_error, check_loaded_bytes
from slicewise_service.storage.model_repository import ModelRepository


class ValidationDeferredError(Exception):
    """The request's datasets are too large for the gateway's memory, so a worker validates it."""


@dataclass
class ReferenceLoader:
    tenant: str
    datasets: DatasetRepository
    models: ModelRepository
    collections: CollectionRepository
    #: Loading more bytes of large datasets raises `ValidationDeferredError`.
    max_part_bytes: float
    references: References = field(default_factory=References)

    def load_dataset(self, dataset_id: str) -> Dataset:
        entry = self.datasets.read_entry(self.tenant, dataset_id)
        self.references.datasets[dataset_id] = entry
        if self.references.part_bytes > self.max_part_bytes:
            raise ValidationDeferredError
        return open_dataset(self.datasets.blobs, entry)

    def load_model(self, model_id: str) -> Any:
        self.references.models[model_id] = self.models.read_content(self.tenant, model_id)
        return self.references.models[model_id]

    def describe_collection(self, collection_id: str) -> CollectionInfo:
        info = self.collections.get_info(self.tenant, collection_id)
        self.references.collections[collection_id] = info.model_dump(mode="json")
        return info

    def record_all(self, operation: Operation, payload: Any, max_memory_bytes: int) -> None:
        """Record every resource of a request whose validation is deferred, without its arrays."""
        datasets = self.references.datasets
        for field_name, dataset_id in iterate_dataset_ids(payload):
            try:
                if dataset_id not in datasets:
                    datasets[dataset_id] = self.datasets.read_entry(self.tenant, dataset_id)
            except NotFoundError:
                raise build_missing_dataset_error(field_name, dataset_id) from None
        if not operation.is_zero_copy:
            check_loaded_bytes(self.references.part_bytes, max_memory_bytes)
        loaders = {"model": self.load_model, "collection": self.describe_collection}
        for name in loaders.keys() & operation.request_schema.model_fields.keys():
            if not isinstance(payload.get(name), str):
                raise InputError(name, f"should be a {name}'s id")
            loaders[name](payload[name])

    def list_pinned_prefixes(self) -> list[str]:
        """Return the parts that a job with these references reads."""
        dataset_ids = (name for name, entry in self.references.datasets.items() if "part" in entry)
        return [
            *(self.datasets.get_parts_prefix(self.tenant, name) for name in dataset_ids),
            *(
                self.collections.get_parts_prefix(self.tenant, name)
                for name in self.references.collections
            ),
        ]
