"""Dask's transport, which runs on the client's event loop, as promises on the engine's."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from distributed import Client
from distributed.protocol import to_serialize

from abreast.cluster.messages import Request
from abreast.runtime.loop import Loop, Promise

T = TypeVar("T")


class Unreachable(Exception):
    """No answer will come."""


class Link:
    def __init__(self, client: Client, loop: Loop, name: str) -> None:
        self.client: Any = client
        self.name = name  # of the plugin, and of its operation
        self.relayed: set[str] = set()  # nodes that only the Dask scheduler can reach
        self._loop = loop

    def ask(self, address: str, request: Request | None) -> tuple[Promise[Any], Callable[[], object]]:
        """The answer, and a function that gives up on it. With no request the answer is the node's version."""
        return self.start(lambda: self.send(address, request))

    async def send(self, address: str, request: Request | None) -> Any:
        """Belongs on the client's event loop."""
        # Arrays inside a request are pickled out of band, so they go to the socket with no copy.
        body = {} if request is None else {"request": to_serialize(request)}
        if address in self.relayed:
            return await self.client.scheduler.proxy(worker=address, msg={"op": self.name, **body})
        return await getattr(self.client.rpc(address), self.name)(**body)

    def start(self, begin: Callable[[], Awaitable[T]]) -> tuple[Promise[T], Callable[[], object]]:
        promise = Promise[T](self._loop)

        def settle(future: Future[T]) -> None:
            if future.cancelled():
                promise.fail(Unreachable("was given up on"))
            elif (error := future.exception()) is None:
                promise.keep(future.result())
            else:
                promise.fail(Unreachable(str(error)) if isinstance(error, OSError) else error)

        future = self._begin(begin)
        future.add_done_callback(lambda future: self._loop.post(lambda: settle(future)))
        return promise, future.cancel

    def _begin(self, begin: Callable[[], Awaitable[T]]) -> Future[T]:
        async def run() -> T:
            return await begin()

        if self.client.status in ("closing", "closed"):
            future = Future[T]()
            future.set_exception(Unreachable("the Dask client is closed"))
            return future
        return asyncio.run_coroutine_threadsafe(run(), self.client.loop.asyncio_loop)

    async def within(self, seconds: float, begin: Callable[[], Awaitable[T]]) -> T:
        promise, give_up = self.start(begin)
        if not await self._loop.within(seconds, promise):
            give_up()
            raise Unreachable(f"did not answer within {seconds:g} s")
        return await promise
