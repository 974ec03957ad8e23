"""Runs an operation in this process, with the same validation and task as a service."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from slicewise_api.cli.settings import load_local_settings
from slicewise_client.errors import build_error
from slicewise_client.inputs import get_file_name
from slicewise_client.progress import ProgressBar
from slicewise_service.collections.store import CollectionRepository
from slicewise_service.collections.tenant_scope import TenantCollections
from slicewise_service.cpu_quota import apply_cpu_quota
from slicewise_service.datasets.store import DatasetRepository
from slicewise_service.errors import to_service_error
from slicewise_service.jobs.inputs import describe_inputs
from slicewise_service.operations.operation import prepare_task
from slicewise_service.operations.registry import OPERATIONS
from slicewise_service.plots.rendering import render_plot
from slicewise_service.problem_details import to_problem
from slicewise_service.readers.dataset import Dataset
from slicewise_service.readers.dispatch import ReadOptions
from slicewise_service.readers.mapped_files import read_open_file
from slicewise_service.schemas.resolver import ReferenceResolver
from slicewise_service.settings import DEFAULT_TENANT
from slicewise_service.storage.blobs import open_blob_store
from slicewise_service.storage.model_repository import ModelRepository
from slicewise_service.tasks.task import ExecutionContext, StepContext, run_in_process


@contextmanager
def convert_to_client_errors() -> Iterator[None]:
    """Raise an expected error as the client would have, had a service returned it."""
    try:
        yield
    except Exception as error:
        if service_error := to_service_error(error):
            raise build_error(to_problem(service_error).model_dump()) from None
        raise


class LocalExecutor:
    """Stores models and collections as the default tenant of `slicewise serve` in `data_dir`.

    Input files are mapped or held in memory, and never stored.
    """

    def __init__(self, data_dir: Path | None) -> None:
        apply_cpu_quota()
        self._settings = load_local_settings(data_dir)
        blobs = open_blob_store(self._settings)
        self._datasets, self._models = DatasetRepository(blobs), ModelRepository(blobs)
        self._collections = CollectionRepository(blobs, self._settings)
        self._uploads: dict[str, Dataset] = {}
        self._name_by_dataset: dict[str, str | None] = {}
        self._extra_plot_fields: dict[str, Any] = {}

    def upload_dataset(self, path: Path, read_options: dict[str, Any]) -> str:
        max_bytes = self._settings.max_memory_bytes
        with convert_to_client_errors(), path.open("rb") as file:
            dataset = read_open_file(file, ReadOptions(**read_options), max_bytes, max_bytes)
        self._uploads[dataset_id := secrets.token_hex(16)] = dataset
        self._name_by_dataset[dataset_id] = get_file_name(path)
        return dataset_id

    def submit_job(self, operation: str, request: dict[str, Any]) -> NoReturn:
        raise AssertionError("jobs require a service")

    def run_operation(
        self, operation: str, request: dict[str, Any], *, needs_plot: bool
    ) -> dict[str, Any]:
        settings = self._settings
        resolver = ReferenceResolver(
            settings.max_memory_bytes,
            self._load_dataset,
            partial(self._models.read_content, DEFAULT_TENANT),
            partial(self._collections.get_info, DEFAULT_TENANT),
        )
        device = settings.device.replace("auto", "cpu")
        collections = TenantCollections(self._collections, DEFAULT_TENANT)
        context = ExecutionContext(settings, device, collections)
        self._operation, self._inputs = operation, describe_inputs(request, self._name_by_dataset)
        self._request, task = prepare_task(OPERATIONS[operation], request, context, resolver)
        with ProgressBar(operation, enabled=True) as bar:
            step_context = StepContext(
                bar.update_progress,
                lambda value: bar.update_progress(0, f"{value:.5g}"),
                save_model=self._save_model,
            )
            return run_in_process(task, step_context).model_dump()

    def render_plot(self, result: dict[str, Any], image_format: Any) -> bytes:
        """Plot the result of the latest `run_operation`."""
        result = result | self._extra_plot_fields
        return render_plot(
            OPERATIONS[self._operation].plot, self._request, result, image_format, self._inputs
        )

    def _load_dataset(self, dataset_id: str) -> Dataset:
        upload = self._uploads.get(dataset_id)
        return upload or self._datasets.load_dataset(DEFAULT_TENANT, dataset_id)

    def _save_model(self, content: Any) -> str:
        self._extra_plot_fields = {"stored_model": content}
        model_id = secrets.token_hex(16)
        return self._models.add_model(
            DEFAULT_TENANT, model_id, self._operation, "", content, self._inputs
        )
