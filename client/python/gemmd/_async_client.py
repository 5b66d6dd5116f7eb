"""The asyncio client."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import socket
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, cast

from gemmd import _core
from gemmd._arrays import Array
from gemmd._base import BaseClient
from gemmd._client import Client
from gemmd._errors import FailedPreconditionError
from gemmd._matmul import PendingMatmul
from gemmd._types import MatmulOptions, Operand, Result

_P = ParamSpec("_P")
_T = TypeVar("_T")


class _AsyncioBridge:
    """Submits matmuls once per event loop iteration, and completes their futures."""

    def __init__(self, native: _core.Client) -> None:
        self._native = native
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._completed_calls = _core.CompletedCallQueue(self._writer.fileno())
        self._loop: asyncio.AbstractEventLoop | None = None
        self._queued_entries: _core._CallEntries = []

    def submit_request(self, matmul: _core.PendingMatmul) -> asyncio.Future[None]:
        """Returns a future that resolves when `matmul` completes."""
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            self._attach_loop(loop)
        if not self._queued_entries:
            loop.call_soon(self._flush_requests)
        future: asyncio.Future[None] = asyncio.Future(loop=loop)
        self._queued_entries.append((matmul, future, self))
        return future

    def _flush_requests(self) -> None:
        entries, self._queued_entries = self._queued_entries, []
        try:
            self._native.start_matmuls(entries, self._completed_calls)
        except Exception as error:
            for _, future, _ in entries:
                if not future.done():
                    future.set_exception(error)

    def _attach_loop(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._loop is not None and self._loop.is_running():
            raise FailedPreconditionError(
                "this AsyncClient is in use by another running event loop; "
                "create one client per loop"
            )
        self._detach_loop()
        loop.add_reader(self._reader, self._complete_futures)
        self._loop = loop

    def _detach_loop(self) -> None:
        self._flush_requests()  # The loop may stop before its next iteration.
        if self._loop is not None:
            self._loop.remove_reader(self._reader)
        self._loop = None

    def _complete_futures(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._reader.recv(4096)
        for _, future, _ in self._completed_calls.pop_entries():
            if not future.done() and not future.get_loop().is_closed():
                future.set_result(None)

    def close(self) -> None:
        """Closes the native client, which cancels every in-flight matmul."""
        self._detach_loop()
        self._native.close()
        self._complete_futures()
        self._reader.close()
        self._writer.close()


class _SingleCallClient(Client):
    """Borrows a native client for one call, which another thread can cancel."""

    def __init__(self, native: _core.Client, timeout: float | None) -> None:
        self._native, self.call = native, _core.Call(timeout)

    def _create_call(self, _: float | None) -> _core.Call:
        return self.call


def _make_async_method(
    method: Callable[Concatenate[Client, _P], _T],
) -> Callable[Concatenate[AsyncClient, _P], Coroutine[Any, Any, _T]]:
    """Wraps a blocking method as a coroutine with the same signature and docstring."""

    @functools.wraps(method)
    async def run_in_executor(
        self: AsyncClient, /, *args: _P.args, **kwargs: _P.kwargs
    ) -> _T:
        _core.check_not_forked()  # A forked child has no executor threads.
        if self._is_closed:
            raise FailedPreconditionError("the client is closed")
        client = _SingleCallClient(
            self._native, cast(float | None, kwargs.get("timeout"))
        )
        try:
            future = self._executor.submit(method, client, *args, **kwargs)
            return await asyncio.wrap_future(future)
        finally:
            client.call.cancel()

    return run_in_executor


class AsyncClient(BaseClient):
    """`Client` for asyncio, with the same methods. It serves one event loop at a time.

    Concurrent calls are coalesced. Cancelling a task cancels its call.
    """

    _is_closed = False

    @functools.cached_property
    def _bridge(self) -> _AsyncioBridge:
        # The loop references the bridge, which would keep the connections open.
        weakref.finalize(self, self._native.close).atexit = False
        return _AsyncioBridge(self._native)

    @functools.cached_property
    def _executor(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor()

    async def _run_matmul(self, matmul: PendingMatmul) -> PendingMatmul:
        _core.check_not_forked()  # A forked child shares the loop's sockets.
        try:
            await self._bridge.submit_request(matmul.native)
        except asyncio.CancelledError:
            matmul.native.cancel()
            raise
        return matmul

    async def matmul(
        self, a: Array, b: Operand, **options: Unpack[MatmulOptions]
    ) -> Array:
        """See `Client.matmul`. Do not modify the arrays until it returns."""
        return (
            await self._run_matmul(PendingMatmul(a, b, None, options))
        ).take_output()

    async def top_k(
        self, a: Array, b: Operand, k: int, **options: Unpack[MatmulOptions]
    ) -> tuple[Array, Array]:
        """See `Client.top_k`."""
        matmul = await self._run_matmul(PendingMatmul(a, b, k, options))
        return matmul.take_output(), matmul.take_indices()

    async def run(
        self,
        a: Array,
        b: Operand,
        top_k: int | None = None,
        **options: Unpack[MatmulOptions],
    ) -> Result:
        """See `Client.run`."""
        return (
            await self._run_matmul(PendingMatmul(a, b, top_k, options))
        ).take_result()

    put = _make_async_method(Client.put)
    get = _make_async_method(Client.get)
    describe = _make_async_method(Client.describe)
    list = _make_async_method(Client.list)
    delete = _make_async_method(Client.delete)
    status = _make_async_method(Client.status)

    async def close(self) -> None:
        """Waits for in-flight weight and status calls, then disconnects.

        In-flight matmuls raise `gemmd.CancelledError`.
        """
        self._is_closed = True
        try:
            _core.check_not_forked()
        except FailedPreconditionError:
            return  # The parent process owns the connections.
        await asyncio.to_thread(self._executor.shutdown)
        self._bridge.close()
        del self._bridge

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
