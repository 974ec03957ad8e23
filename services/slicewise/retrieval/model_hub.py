"""Finds the files of a model: in a directory, in the local cache, or on the Hugging Face hub."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from slicewise.core.errors import InputError

HUB_TIMEOUT_SECONDS = 10


def split_revision(model: str | Path) -> tuple[str, str | None]:
    """Split "name@revision". The name of an existing directory is never split."""
    name, separator, revision = str(model).rpartition("@")
    return (name, revision) if separator and not Path(model).is_dir() else (str(model), None)


def fetch_model_directory(
    model: str | Path,
    required_files: Sequence[str],
    optional_patterns: Sequence[str] = (),
    *,
    field: str,
    hint: str,
) -> Path:
    """Return a directory with the model's files. For a hub model, its name is the commit hash.

    Raises:
        InputError: For `field`, if the files are unavailable. Its message ends with `hint`.
    """
    name, revision = split_revision(model)
    try:
        directory = Path(name)
        if not directory.is_dir():
            directory = _download_model(name, revision, required_files, optional_patterns)
        for filename in required_files:
            (directory / filename).stat()
    except Exception as error:  # the hub client's errors have no common base class
        message = f"{name!r} has no accessible {' and '.join(required_files)}"
        raise InputError(field, f"{message} ({type(error).__name__}); {hint}") from error
    return directory


def _download_model(
    name: str, revision: str | None, required_files: Sequence[str], patterns: Sequence[str]
) -> Path:
    import huggingface_hub as hub  # slow to import, and seldom needed

    paths = [hub.try_to_load_from_cache(name, file, revision=revision) for file in required_files]
    if all(isinstance(path, str) for path in paths):
        return Path(str(paths[0])).parent
    # A download retries for minutes if the hub hangs, whereas this request fails at its timeout.
    info = hub.HfApi().model_info(name, revision=revision, timeout=HUB_TIMEOUT_SECONDS)
    # The environment sets it, and httpcore2 2.19 overflows on a timeout of over 24 days.
    hub.constants.HF_HUB_ETAG_TIMEOUT = min(hub.constants.HF_HUB_ETAG_TIMEOUT, 86_400)
    filenames = {sibling.rfilename for sibling in info.siblings or ()}.difference(required_files)
    matches = [file for file in filenames if any(map(PurePosixPath(file).match, patterns))]
    # The required files are last, so that a cache that has them is complete.
    for filename in (*sorted(matches), *required_files):
        path = hub.hf_hub_download(name, filename, revision=revision)
    return Path(path).parent
