"""The mutable blob of a collection: its public metadata, and the manifest of its components."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from slicewise.sliced import Precision, SlicedOptions
from slicewise.spaces import Sampling
from slicewise_service.schemas.arrays import ResultArray
from slicewise_service.schemas.spaces import SpaceOptions
from slicewise_service.storage.migrations import COLLECTION_FORMAT, migrate_collection_manifest
from slicewise_service.storage.repository import ResourceInfo

#: The prefix of the word vectors of text models. All collections share them; none deletes them.
TEXT_MODEL_PREFIX = "text-models"
#: The fields that `CollectionInfo`, its creation request and `SlicedOptions` share.
OPTION_FIELDS = "p", "n_projections", "seed", "sampling", "precision", "standardize"


# It is stored under its field names, which are public and so never change.
class CollectionInfo(ResourceInfo):
    name: str | None = Field(None, description="The name that it was created with.")
    size: int = Field(description="The number of documents.")
    kind: Literal["text", "measure"] = Field(description="What its documents are.")
    model: str | None = Field(description="The text model, if its word vectors came from one.")
    sentence_model: str | None = Field(
        None, description="The sentence model of the hybrid score, as name@revision."
    )
    store_text: bool = Field(False, description="Whether it stores the texts of its documents.")
    space: SpaceOptions = Field(description="The space that the points lie in.")
    p: float = Field(description="The order of the sliced distance.")
    n_projections: int = Field(description="The number of directions.")
    seed: int = Field(description="The random seed of the directions.")
    sampling: Sampling = Field(description="How the directions were sampled.")
    precision: Precision = Field(description="The floating-point type of the computation.")
    standardize: bool = Field(description="Whether coordinates are standardized.")
    columns: list[str] | None = Field(
        None, description="The columns of its first table. Later tables are aligned by name."
    )
    #: A copy of the manifest's, for request validation. It is not part of the API.
    _numbered_table_digest: str | None = None

    def has_numbered_table(self, digest: str) -> bool:
        """Return whether this table created the collection, with its row numbers as ids."""
        return digest == self._numbered_table_digest

    def build_options(self) -> SlicedOptions:
        values = {name: getattr(self, name) for name in OPTION_FIELDS}
        return SlicedOptions(space=self.space.build_space(), **values)


class _StoredSchema(BaseModel):
    """Each field's alias is its stored key, which must not change when the field is renamed."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class SegmentEntry(_StoredSchema):
    name: str = Field(alias="name")
    removed_rows: ResultArray = Field(alias="removed")


class IdempotencyRecord(_StoredSchema):
    """The result of an applied write. A rerun with the same token changes nothing."""

    token: str = Field(alias="token")
    is_job: bool = Field(alias="of_job")
    counts: list[int] = Field(alias="counts")


class PendingWrite(_StoredSchema):
    """A write that was accepted as a job, and is not yet applied. See `ordering`."""

    first_serial: int = Field(alias="serial")
    #: The key of its `WriteIntent`. That is under the job's work prefix, so it is deleted when the
    #: job fails or is cancelled, and writers detect that without the job store.
    intent_key: str = Field(alias="intent_blob")
    #: Those of its documents that later writes have removed.
    removed_ids: list[str] = Field([], alias="removed_ids")


class WriteIntent(_StoredSchema):
    added_ids: list[str] = Field(alias="added_ids")
    input_key: str = Field(alias="input_blob")  # of the job's request


class Manifest(_StoredSchema):
    """Lists the components of a collection: immutable blobs, which `SegmentStore` holds."""

    format_version: int = Field(COLLECTION_FORMAT, alias="format")
    revision: str = Field("", alias="revision")  # changes with the snapshot
    encoder_name: str = Field("", alias="encoder")
    vectors_name: str | None = Field(None, alias="vectors")
    segments: list[SegmentEntry] = Field([], alias="parts")
    next_serial: int = Field(0, alias="serial")
    epoch: str = Field("", alias="epoch")
    change_count: int = Field(0, alias="churn")
    idempotency_records: list[IdempotencyRecord] = Field([], alias="receipts")
    pending_writes: list[PendingWrite] = Field([], alias="pending_writes")  # in acceptance order
    #: If a job created the collection. It is deleted with it, so that a rerun creates nothing.
    creation_intent_key: str | None = Field(None, alias="creation_intent_blob")
    #: The digest of the table whose row numbers became ids when the collection was created.
    numbered_table_digest: str | None = Field(None, alias="numbered_table_digest")
    tuned_k: dict[str, int] = Field({}, alias="chosen")  # by tuning key
    #: Blobs that were unreferenced at the last sweep. A writer may have been about to commit them.
    orphaned_blobs: list[str] = Field([], alias="strays")
    last_sweep_time: float = Field(0, alias="swept_at")

    @property
    def owned_components(self) -> set[str]:
        """The names of the components under the collection's own prefix."""
        names = (self.encoder_name, self.vectors_name, *(entry.name for entry in self.segments))
        return {name for name in names if name and not name.startswith(TEXT_MODEL_PREFIX)}


def parse_manifest(stored: dict[str, Any]) -> Manifest:
    """Return the manifest in a collection's blob."""
    return Manifest.model_validate(migrate_collection_manifest(stored["collection"]))


def parse_info(stored: dict[str, Any]) -> CollectionInfo:
    """Return the metadata in a collection's blob, which may have been read without its arrays."""
    info = CollectionInfo(**stored["info"])
    info._numbered_table_digest = stored["collection"].get("numbered_table_digest")
    return info
