"""The `slicewise` command, in which a distance request's seed injects a fault into the worker."""

import ctypes
import os
import signal
import time

from slicewise_api.cli import app
from slicewise_service.operations.distance import DistanceTask

HANG_SEED, CRASH_SEED, HANG_WITH_GIL_SEED = 1, 2, 3
FAULT_BY_SEED = {
    HANG_SEED: lambda: time.sleep(9999),
    CRASH_SEED: lambda: os.kill(os.getpid(), signal.SIGKILL),
    HANG_WITH_GIL_SEED: lambda: ctypes.PyDLL(None).sleep(9999),
}


def install_faults():
    run_step = DistanceTask.run_step

    def run_step_with_fault(task, *args):
        FAULT_BY_SEED.get(task.estimator.options.seed, lambda: None)()
        return run_step(task, *args)

    DistanceTask.run_step = run_step_with_fault


# multiprocessing and billiard import this file under the other two names in a spawned worker.
if __name__ in ("__main__", "__mp_main__", "__parents_main__"):
    install_faults()
if __name__ == "__main__":
    app()
