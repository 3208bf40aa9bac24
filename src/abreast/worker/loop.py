"""How a worker waits. A driver's own waits burn a core or are slow to wake, so it polls, ever more rarely."""

from select import select
from time import monotonic
from typing import NoReturn

from abreast.channel import Channel
from abreast.protocol import Batch
from abreast.spinning import Spinner
from abreast.worker.engine import Engine

SPIN_SECONDS = 800e-6  # longer than the runtime takes from one answer to the next launch, for a job of a few MiB
LATENESS = 0.02  # a sleep's share of the time since anything last happened
SHORTEST_SLEEP_SECONDS, LONGEST_SLEEP_SECONDS = 20e-6, 0.02
LINGER_SECONDS = 2.0  # how long an idle worker keeps its spare buffers


def serve(engine: Engine, channel: Channel[Batch], batches: list[Batch]) -> NoReturn:
    """Runs until the channel raises `EOFError`."""
    connection = [channel.socket]
    active, spinner = monotonic(), Spinner()
    while True:
        if (batches or engine.busy) and engine.advance(batches):
            active = monotonic()
        unsent = [] if channel.flush() else connection
        quiet = monotonic() - active
        if quiet < SPIN_SECONDS:
            if not spinner.spin():
                select(connection, unsent, [], SHORTEST_SLEEP_SECONDS if engine.busy else SPIN_SECONDS)
        elif engine.busy:
            select(connection, unsent, [], min(quiet * LATENESS, LONGEST_SLEEP_SECONDS))
        else:
            engine.store.sweep()
            if not any(select(connection, unsent, [], LINGER_SECONDS)):
                engine.store.drop_spares()
                select(connection, unsent, [])
        batches = channel.receive()
