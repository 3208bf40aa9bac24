"""Where other threads hand orders to the keeper."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial

from abreast.errors import DeviceWarning
from abreast.runtime.engine import Engine
from abreast.runtime.lifetime import Lifetime
from abreast.runtime.residents.keeper import Keeper
from abreast.runtime.residents.orders import Order


class Desk:
    def __init__(self, pool: object, engine: Engine, keeper: Keeper, lifetime: Lifetime, workers: int) -> None:
        self.workers = workers
        self.pool = pool  # A resident keeps its pool open.
        self._engine, self._keeper, self._lifetime = engine, keeper, lifetime

    def tell(self, order: Order) -> None:
        self._lifetime.check_open()
        self._engine.loop.hand_in(partial(self._keeper.take, order), idle=not self._engine.jobs)

    def ask(self, make_order: Callable[[Future[None]], Order]) -> None:
        """Waits until the order has been carried out."""
        self._lifetime.check_open()
        future = Future[None]()
        try:
            self._engine.loop.lend(partial(self._keeper.take, make_order(future)), future.done)
            while not future.done() and not wait([future], timeout=1).done:
                if self._lifetime.ended.is_set():  # Another thread closed the pool in the meantime.
                    self._lifetime.check_open()
        except BaseException:
            future.cancel()  # After Ctrl-C, a `get` that is still queued must leave its array alone.
            raise
        if self._engine.unclaimed:
            for incident in self._engine.take_unclaimed():
                warnings.warn(incident.message, DeviceWarning, stacklevel=3)
        future.result()

    def remover(self, order: Order) -> Callable[[], None]:
        """For a finalizer, so it does not keep the pool open."""
        return partial(self._engine.loop.post, partial(self._keeper.take, order))
