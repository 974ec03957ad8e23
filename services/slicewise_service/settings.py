"""The service's settings. Each has an environment variable: `data_dir` is SLICEWISE_DATA_DIR."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    Field,
    FilePath,
    IPvAnyAddress,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from slicewise_service.redis_url import check_redis_url

DEFAULT_TENANT = "default"  # the only tenant if `api_keys` is not set

_API_KEY_ENTRY_PATTERN = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}:[!-~]+")
_Port = Annotated[int, Field(ge=0, le=65535)]


def _get_default_data_dir() -> Path:
    try:
        return Path.home() / ".slicewise"
    except RuntimeError:  # a UID without HOME or an account; containers give it the home "/"
        return Path("/.slicewise")


class Limits(BaseModel):
    """The limits on requests and jobs. A request is checked before any computation starts."""

    max_body_bytes: PositiveInt = Field(128 << 20, description="Maximum size of a request body.")
    # The margin leaves room for the header of a file with 8 GiB of values.
    max_dataset_bytes: PositiveInt = Field(
        (8 << 30) + (1 << 20), description="Maximum size of an uploaded file."
    )
    max_storage_bytes: PositiveInt = Field(
        100 << 30, description="Maximum size of all that one tenant stores."
    )
    min_upload_rate: PositiveInt = Field(
        32 << 10, description="Minimum rate of a request body or an upload, in bytes per second."
    )
    max_matrix_entries: PositiveInt = Field(
        400_000_000, description="Maximum number of entries in a result matrix."
    )
    max_projections: PositiveInt = Field(1_000_000, description="Maximum number of directions.")
    max_memory_bytes: PositiveInt = Field(
        4 << 30, description="Maximum estimated memory of a request."
    )
    max_job_seconds: PositiveFloat = Field(
        3600, description="Maximum worker time of a job, estimated or actual."
    )
    max_open_jobs: PositiveInt = Field(
        1000, description="Maximum number of queued and running jobs per tenant."
    )
    max_wait_seconds: PositiveFloat = Field(
        300, description="Maximum time that a call waits for its job."
    )
    job_retention_seconds: PositiveFloat = Field(
        7 * 86400, description="How long a finished job and its result are stored."
    )


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(
        env_prefix="SLICEWISE_", env_ignore_empty=True, hide_input_in_errors=True
    )

    host: str = "127.0.0.1"
    port: _Port = 8000
    grpc_port: _Port = 50051
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    tls_proxy: bool = False
    published_host: IPvAnyAddress | None = None
    keep_alive_seconds: PositiveInt = 620  # load balancers keep idle connections for up to 600 s
    data_dir: Path = Field(default_factory=_get_default_data_dir)
    redis_url: SecretStr | None = None
    s3_url: Annotated[str, Field(pattern=r"^s3://[^/]+")] | None = None
    api_keys: SecretStr | None = None
    workers: Annotated[int, Field(ge=0)] = 1
    threads: PositiveInt | None = None
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    text_models: str = "sentence-transformers/all-MiniLM-L6-v2"
    sentence_models: str = (
        "sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
    )
    inline_seconds: Annotated[float, Field(ge=0)] = 0.25
    max_held_bytes: PositiveInt = 128 << 20
    lease_seconds: PositiveFloat = 15
    stall_seconds: PositiveFloat = 300
    alive_file: Path | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @model_validator(mode="before")
    @classmethod
    def _drop_service_links(cls, values: dict[str, Any]) -> dict[str, Any]:
        """For a Service named slicewise, Kubernetes sets SLICEWISE_PORT=tcp://… in every pod."""
        return {
            name: value
            for name, value in values.items()
            if not (name in ("port", "grpc_port") and str(value).startswith("tcp://"))
        }

    @field_validator("data_dir")
    @classmethod
    def _make_absolute(cls, path: Path) -> Path:
        return path.expanduser().absolute()

    @field_validator("published_host", mode="before")
    @classmethod
    def _strip_brackets(cls, host: Any) -> Any:
        """Compose writes an IPv6 address in brackets."""
        return host.strip("[]") if isinstance(host, str) else host

    @field_validator("redis_url")
    @classmethod
    def _validate_redis_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url:
            check_redis_url(url.get_secret_value())
        return url

    @field_validator("api_keys")
    @classmethod
    def _validate_api_keys(cls, keys: SecretStr | None) -> SecretStr | None:
        entries = _split_api_keys(keys)
        if not all(map(_API_KEY_ENTRY_PATTERN.fullmatch, entries)):
            raise ValueError("must be comma-separated tenant:key entries, with lower-case tenants")
        if len({entry.partition(":")[2] for entry in entries}) < len(entries):
            raise ValueError("contains the same key twice")
        return keys

    @property
    def text_model_by_name(self) -> dict[str, str]:
        """The entries of `text_models`. The first is the default."""
        return _parse_models(self.text_models)

    @property
    def sentence_model_by_name(self) -> dict[str, str]:
        return _parse_models(self.sentence_models)

    @property
    def tenant_by_key(self) -> dict[str, str]:
        entries = (entry.partition(":") for entry in _split_api_keys(self.api_keys))
        return {key: tenant for tenant, _, key in entries}


def _parse_models(entries: str) -> dict[str, str]:
    """Map each model's name to its entry, which may end in "@revision"."""
    models = filter(None, map(str.strip, entries.split(",")))
    return {re.sub(r"@[^/@]+$", "", model): model for model in models}


def _split_api_keys(keys: SecretStr | None) -> list[str]:
    return [entry.strip() for entry in keys.get_secret_value().split(",")] if keys else []
