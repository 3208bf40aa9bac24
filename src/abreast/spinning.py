"""Waiting without sleeping, which saves a wake-up, but only while nobody else wants the core."""

from os import sched_yield
from time import monotonic

_LOST_TURN_SECONDS = 0.001
_REST_SECONDS = 0.1


class Spinner:
    def __init__(self) -> None:
        self._rest_until = 0.0

    def spin(self) -> bool:
        """Yields once. False means that the caller should sleep instead."""
        started = monotonic()
        if started < self._rest_until:
            return False
        sched_yield()  # The other end may need this very core.
        # On a busy core a yield forfeits a whole time slice, while a sleeper is woken at once.
        if (now := monotonic()) - started > _LOST_TURN_SECONDS:
            self._rest_until = now + _REST_SECONDS
        return True
