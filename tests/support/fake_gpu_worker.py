"""The `slicewise` command with a fake CUDA device. A distance request's seed injects GPU faults."""

import sys
from pathlib import Path

import torch

from slicewise_api.cli import app
from slicewise_service.jobs.worker_registry import DeviceInfo
from slicewise_service.operations.distance import DistanceTask
from slicewise_worker import gpu
from slicewise_worker.runner import Runner

OUT_OF_MEMORY_SEED, DEVICE_FAULT_SEED = 1, 2
FAKE_GPU = DeviceInfo(device="meta", name="Fake GPU")


def install_fake_gpu():
    from tests.support.fake_cuda import fake_cuda_mode

    compute_work_item, run_step = Runner._compute_work_item, DistanceTask.run_step
    is_responsive = True

    def compute_on_fake_gpu(*args):
        with fake_cuda_mode():
            return compute_work_item(*args)

    def run_step_with_fault(task, *args):
        nonlocal is_responsive
        seed = task.estimator.options.seed
        if seed and not task.estimator.x.points.is_cpu:
            if seed == OUT_OF_MEMORY_SEED:
                raise torch.OutOfMemoryError
            is_responsive = False
            raise RuntimeError("illegal address")
        return run_step(task, *args)

    torch.cuda.device_count = lambda: 1
    gpu.open_gpu = lambda device: None if device == "cpu" else FAKE_GPU
    gpu.is_device_responsive = lambda _: is_responsive
    Runner._compute_work_item, DistanceTask.run_step = compute_on_fake_gpu, run_step_with_fault


# multiprocessing and billiard import this file under the other two names in a spawned worker.
if __name__ in ("__main__", "__mp_main__", "__parents_main__"):
    sys.path.insert(0, str(Path(__file__).parents[2]))
    install_fake_gpu()
if __name__ == "__main__":
    app()
