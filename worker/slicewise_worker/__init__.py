"""The job runner, with entry points for embedded mode and for Celery."""

import gc

# A worker process starts here, and importing torch would trigger hundreds of garbage collections.
gc.set_threshold(50_000)
