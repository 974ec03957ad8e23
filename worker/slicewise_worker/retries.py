"""Retries storage calls through an outage, rather than fail a job or discard completed work."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from slicewise_service.errors import InternalError, StorageRejectedError, StorageUnavailableError
from slicewise_service.storage.blobs import BlobStore
from slicewise_worker.watchdog import Watchdog

_RETRY_INTERVAL_SECONDS = 0.25
_MAX_REJECTION_COUNT = 12  # temporary credentials may be refused briefly while they are renewed


class RetryingBlobStore:
    """A proxy for a `BlobStore` that wraps every call in `retry_on_outage`."""

    watchdog: Watchdog  # of the current work item

    def __init__(self, blobs: BlobStore) -> None:
        self._blobs = blobs

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self._blobs, name)
        return lambda *args, **kwargs: retry_on_outage(
            partial(method, *args, **kwargs), self.watchdog
        )


def retry_on_outage[Result](function: Callable[[], Result], watchdog: Watchdog) -> Result:
    """Retry while storage is unavailable. Raise an InternalError if it keeps refusing the call."""
    rejection_count = 0
    while True:
        watchdog.report_progress(0)
        try:
            return function()
        except StorageUnavailableError as error:
            rejection_count += isinstance(error, StorageRejectedError)
            if rejection_count >= _MAX_REJECTION_COUNT:
                raise InternalError(str(error)) from error
            time.sleep(_RETRY_INTERVAL_SECONDS)
