"""Runs kernels, which release the GIL, on torch's OpenMP threads.

After every torch operation, those threads spin for milliseconds while they wait for the next. A
separate thread pool would compete with them for the cores, which measured a third slower in a
training loop. The kernels therefore run in a parallel region of torch's OpenMP runtime.
"""

import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context

from slicewise.compat import load_torch_library

_OPENMP = load_torch_library()
_RegionCallback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_HAS_OPENMP = all(hasattr(_OPENMP, name) for name in ("GOMP_parallel", "omp_pause_resource_all"))

if _HAS_OPENMP:
    # A forked child would deadlock on threads that it does not inherit, so stop them before a fork.
    os.register_at_fork(before=lambda: _OPENMP.omp_pause_resource_all(1))


def _run_parallel_region(body: Callable[[], None], thread_count: int) -> None:
    """Call `body` on `thread_count` threads, including this one, with its context variables."""
    context = copy_context()

    def run_in_context(_: object = None) -> None:
        context.copy().run(body)

    if thread_count > 1 and _HAS_OPENMP:
        _OPENMP.GOMP_parallel(_RegionCallback(run_in_context), None, thread_count, 0)
        return
    workers = [threading.Thread(target=run_in_context) for _ in range(thread_count - 1)]
    for worker in workers:
        worker.start()
    body()
    for worker in workers:
        worker.join()


def run_tasks[Task](
    process_task: Callable[[Task, int], None],
    tasks: Sequence[Task],
    thread_count: int,
    progress: Callable[[float], None] | None = None,
) -> None:
    """Call `process_task(task, thread_index)` for every task. The calling thread has index 0.

    Only the calling thread calls `progress`, with the fraction of tasks started. An exception on
    any thread stops all of them after their current task, and is raised here.
    """
    pending_tasks, thread_count = list(reversed(tasks)), min(thread_count, len(tasks))
    caller_id, free_indices = threading.get_ident(), list(range(1, thread_count))
    errors: list[BaseException] = []

    def process_pending_tasks() -> None:
        try:
            thread_index = 0 if threading.get_ident() == caller_id else free_indices.pop()
            while not errors:
                try:
                    task = pending_tasks.pop()
                except IndexError:
                    return
                process_task(task, thread_index)
                if progress and thread_index == 0:
                    progress(1 - len(pending_tasks) / len(tasks))
        except BaseException as error:  # noqa: BLE001  (it cannot propagate through C)
            errors.append(error)

    _run_parallel_region(process_pending_tasks, thread_count)
    if errors:
        raise errors[0]
    if progress:
        progress(1)


def split_range(stop: int, size: int, start: int = 0) -> list[range]:
    """Split range(start, stop) into consecutive ranges of at most `size` indices."""
    return [range(first, min(first + size, stop)) for first in range(start, stop, size)]
