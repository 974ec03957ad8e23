"""One implementation of each method for both the blocking and the asynchronous client.

A method is a generator that performs no I/O. It yields a request and receives the response, or it
yields a number of seconds to sleep. A driver performs the I/O, and throws any exception into the
generator, including `KeyboardInterrupt` and `CancelledError`.
"""

import asyncio
import functools
import time
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Concatenate, overload

import httpx

type IOGenerator[T] = Generator[httpx.Request | float, Any, T]


class BlockingDriver:
    """Runs generators with blocking I/O."""

    _http: httpx.Client

    def _run_generator[T](self, generator: IOGenerator[T]) -> T:
        resume: Any = generator.send
        value: Any = None
        while True:
            try:
                action = resume(value)
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            try:
                perform: Any = self._http.send if isinstance(action, httpx.Request) else time.sleep
                resume, value = generator.send, perform(action)
            except BaseException as error:  # noqa: BLE001  (the generator handles or re-raises it)
                resume, value = generator.throw, error


class AsyncDriver:
    """Runs generators on an asyncio event loop."""

    _http: httpx.AsyncClient

    async def _run_generator[T](self, generator: IOGenerator[T]) -> T:
        resume: Any = generator.send
        value: Any = None
        while True:
            try:
                action = resume(value)
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            try:
                is_request = isinstance(action, httpx.Request)
                perform: Any = self._http.send if is_request else asyncio.sleep
                resume, value = generator.send, await perform(action)
            except BaseException as error:  # noqa: BLE001  (the generator handles or re-raises it)
                resume, value = generator.throw, error


class ClientMethod[**P, T]:
    """Turns a generator into a blocking method or a coroutine method, depending on the driver."""

    def __init__(self, function: Callable[Concatenate[Any, P], IOGenerator[T]]) -> None:
        self._function, self.__doc__ = function, function.__doc__

    @overload
    def __get__(self, client: BlockingDriver, owner: Any) -> Callable[P, T]: ...

    @overload
    def __get__(self, client: AsyncDriver, owner: Any) -> Callable[P, Coroutine[Any, Any, T]]: ...

    @overload
    def __get__(self, client: None, owner: Any) -> Callable[..., Any]: ...

    def __get__(self, client: Any, owner: Any) -> Any:
        if client is None:
            return self._function
        method = self._function.__get__(client)

        @functools.wraps(method)
        def run_method(*args: Any, **kwargs: Any) -> Any:
            return client._run_generator(method(*args, **kwargs))

        return run_method
