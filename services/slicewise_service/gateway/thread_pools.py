"""The threads that run CPU-bound work off the event loop."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial

from slicewise_service.cpu_quota import count_usable_cpus


class ThreadPools:
    """Each tenant has its own pool, so its work never queues behind another's or a health check."""

    def __init__(self) -> None:
        create_pool = partial(ThreadPoolExecutor, 2 * count_usable_cpus(), "gateway")
        self._tenant_pools = defaultdict[str, ThreadPoolExecutor](create_pool)
        self._plot_pool = ThreadPoolExecutor(1, "plots")
        self._plot_locks = defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def run_for_tenant[Result](self, tenant: str, function: Callable[[], Result]) -> Result:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._tenant_pools[tenant], copy_context().run, function)

    async def run_plot[Result](self, tenant: str, function: Callable[[], Result]) -> Result:
        """Plots render one at a time, and tenants take turns."""
        async with self._plot_locks[tenant]:
            return await asyncio.get_running_loop().run_in_executor(self._plot_pool, function)
