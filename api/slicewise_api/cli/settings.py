"""Loads the service's settings from command-line flags and the environment."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from slicewise_api.cli.errors import exit_with_error

if TYPE_CHECKING:
    from slicewise_service.settings import Settings


def load_settings(**flags: object) -> "Settings":
    """Exit if a setting is invalid. A flag that is None falls back to the environment."""
    from pydantic import ValidationError

    from slicewise_service.settings import Settings

    try:
        overrides = {name: value for name, value in flags.items() if value is not None}
        settings = Settings(**overrides)  # type: ignore[arg-type]
    except ValidationError as error:
        messages = (f"setting {detail['loc'][0]}: {detail['msg']}" for detail in error.errors())
        exit_with_error("; ".join(messages))
    if settings.device.startswith("cuda"):
        import torch

        if (torch.device(settings.device).index or 0) >= (gpu_count := torch.cuda.device_count()):
            exit_with_error(f"there is no {settings.device}; torch detects {gpu_count} GPUs")
    return settings


def load_local_settings(data_dir: Path | None) -> "Settings":
    """The default limits protect a shared service, so a command has only those that are set."""
    settings = load_settings(data_dir=data_dir)
    # Estimates are upper bounds. A request that needs several times the machine's memory is a typo.
    max_bytes = 4 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = {
        **dict.fromkeys(["max_dataset_bytes", "max_storage_bytes", "max_matrix_entries"], 1 << 60),
        "max_memory_bytes": max_bytes,
        "max_job_seconds": 1e9,
    }
    unset_names = limits.keys() - settings.model_fields_set
    return settings.model_copy(update={name: limits[name] for name in unset_names})
