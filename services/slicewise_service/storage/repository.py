"""The base class of the per-tenant repositories of datasets, models and collections."""

import contextlib
import re
from datetime import datetime
from typing import Any, ClassVar

from pydantic import BaseModel, Field

from slicewise_service.errors import NotFoundError
from slicewise_service.storage.blobs import BlobStore
from slicewise_service.storage.pins import delete_resource_blob
from slicewise_service.storage.serialization import ArrayMode

ID_PATTERN = re.compile(r"[0-9a-f]{32}")


class ResourceInfo(BaseModel):
    id: str = Field(description="The resource's id.")
    created_at: datetime = Field(description="When the resource was created.")


class ResourcePage(BaseModel):
    limit: int | None = Field(
        None, ge=1, le=1000, description="The maximum number of entries to return; all by default."
    )
    offset: int = Field(0, ge=0, le=10**9, description="The number of entries to skip.")


class Page(ResourcePage):
    limit: int = Field(100, ge=1, le=1000, description="The maximum number of entries to return.")


class Repository[Info: ResourceInfo]:
    """Stores each resource as one blob: {"info": its public metadata, resource_type: content}."""

    resource_type: ClassVar[str]
    info_type: type[Info]

    def __init__(self, blobs: BlobStore) -> None:
        self.blobs = blobs

    def read_content(self, tenant: str, resource_id: str) -> Any:
        return self._read_blob(tenant, resource_id, arrays="load")[self.resource_type]

    def get_info(self, tenant: str, resource_id: str) -> Info:
        return self.info_type(**self._read_blob(tenant, resource_id, arrays="skip")["info"])

    def list_resources(self, tenant: str, page: ResourcePage) -> list[Info]:
        """Return the metadata of one page of a tenant's resources, newest first."""
        infos = []
        for key in self.blobs.list_keys(f"{self.resource_type}s/{tenant}"):
            with contextlib.suppress(FileNotFoundError):  # deleted in the meantime
                infos.append(self.info_type(**self.blobs.read_blob(key, arrays="skip")["info"]))
        infos.sort(key=lambda info: (info.created_at, info.id), reverse=True)
        return infos[page.offset :][: page.limit]

    def delete_resource(self, tenant: str, resource_id: str) -> None:
        delete_resource_blob(
            self.blobs, self._get_blob_key(tenant, self.get_info(tenant, resource_id).id)
        )

    def _read_blob(self, tenant: str, resource_id: str, *, arrays: ArrayMode) -> Any:
        if ID_PATTERN.fullmatch(resource_id):
            with contextlib.suppress(FileNotFoundError):
                return self.blobs.read_blob(self._get_blob_key(tenant, resource_id), arrays=arrays)
        raise self._build_not_found_error(resource_id)

    def _build_not_found_error(self, resource_id: str) -> NotFoundError:
        return NotFoundError(f"there is no {self.resource_type} {resource_id[:64]!r}")

    def _get_blob_key(self, tenant: str, resource_id: str) -> str:
        return f"{self.resource_type}s/{tenant}/{resource_id}.safetensors"

    def get_parts_prefix(self, tenant: str, resource_id: str) -> str:
        """Return the prefix of the resource's immutable parts, which jobs can pin."""
        return f"{self.resource_type}-parts/{tenant}/{resource_id}"
