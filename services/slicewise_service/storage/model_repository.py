"""Each tenant's trained models."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from pydantic import Field

from slicewise.storage import encode_model_file
from slicewise_service.storage.repository import Repository, ResourceInfo
from slicewise_service.storage.serialization import BlobStream


class ModelInfo(ResourceInfo):
    """The metadata of a trained model."""

    name: str | None = Field(None, description="The names of the datasets that it was trained on.")
    job: str = Field(
        description="The id of the job that trained it, which may have expired. "
        "Empty if it was trained without a job."
    )
    operation: str = Field(description="The operation that trained it.")
    actions: list[str] = Field(description="The actions that /v1/models/{id}/{action} supports.")


class ModelRepository(Repository[ModelInfo]):
    resource_type, info_type = "model", ModelInfo

    def add_model(
        self,
        tenant: str,
        model_id: str,
        operation: str,
        job_id: str,
        content: Any,
        inputs: Mapping[str, str],
    ) -> str:
        """Store a serialized model, and return `model_id`. `inputs` are as in `Job`."""
        info = ModelInfo(
            id=model_id,
            created_at=datetime.now(UTC),
            name=", ".join(dict.fromkeys(inputs.values())) or None,
            job=job_id,
            operation=operation,
            actions=content["actions"],
        )
        stored = {"info": info.model_dump(mode="json"), "model": content}
        self.blobs.write_blob(self._get_blob_key(tenant, model_id), BlobStream(stored))
        return model_id

    def export_model(self, tenant: str, model_id: str) -> bytes:
        """Return the model as a safetensors file that `slicewise.load_model` reads."""
        return encode_model_file(self.read_content(tenant, model_id))
