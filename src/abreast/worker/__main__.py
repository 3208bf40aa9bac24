"""`python -m abreast.worker CHANNEL_FD SIDE_FD`: drives one device until the runtime goes away.

CHANNEL is a stream socket that carries `abreast.protocol`. SIDE is a SEQPACKET socket: descriptors of segments come in
on it, and a heartbeat goes out.
"""

import faulthandler
import gc
import os
import resource
import select
import socket
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from itertools import count
from typing import Any

from abreast.channel import Channel
from abreast.protocol import Batch, Opened, Setup
from abreast.worker.backend import Backend, Fatal, Refusal, Unavailable
from abreast.worker.engine import Engine
from abreast.worker.loop import serve

HEARTBEAT_MILLISECONDS = 250
STARVED_SECONDS = 90  # without a heartbeat; longer than the runtime waits for one


def main(channel_descriptor: int, side_descriptor: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A dump of every pinned page would hold up the retry.
    channel: Channel[Any] = Channel(_adopt(channel_descriptor), Setup | Batch)
    side = _adopt(side_descriptor)
    side.setblocking(True)
    while not (messages := channel.receive()):
        select.select([channel.socket], [], [])
    setup, *batches = messages
    if setup.cores:
        os.sched_setaffinity(0, setup.cores)  # Only threads that start later inherit it.
    threading.Thread(target=_watch, args=(side,), name="watchdog", daemon=True).start()
    try:
        backend = _open(setup)
    except (Unavailable, Refusal) as error:
        channel.post(Opened(None, str(error)))
        channel.flush()
        return
    channel.post(Opened(backend.limits))
    gc.freeze()
    serve(Engine(backend, side, channel), channel, batches)


def _adopt(descriptor: int) -> socket.socket:
    """Moves a socket to a number that `select` takes, and that a compiler's process does not inherit."""
    adopted = socket.socket(fileno=os.dup(descriptor))
    os.close(descriptor)
    return adopted


def _open(setup: Setup) -> Backend[Any, Any, Any, Any]:
    module = import_module(f"abreast.worker.{setup.device.backend}")
    backend: Backend[Any, Any, Any, Any] = module.open_device(setup.device, setup.cores)
    if setup.misbehaviour is None:
        return backend
    from abreast.worker.faulty import misbehave

    return misbehave(backend, *setup.misbehaviour)


def _watch(side: socket.socket) -> None:
    """Beats until the runtime's end closes, then ends the process, whatever its main thread is doing."""
    hangup = select.poll()
    hangup.register(side, select.POLLRDHUP)
    for beat in count():
        if not beat % 20:
            # This needs no GIL, so it ends even an orphan whose driver holds that while a kernel never ends.
            faulthandler.dump_traceback_later(STARVED_SECONDS, exit=True)
        with suppress(OSError):
            side.send(b".", socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
        if hangup.poll(HEARTBEAT_MILLISECONDS):
            os._exit(0)


if __name__ == "__main__":
    # Never a normal exit: a driver's clean-up waits for running kernels, or crashes after a sticky error.
    try:
        main(int(sys.argv[1]), int(sys.argv[2]))
    except EOFError:
        pass
    except Fatal as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)
    os._exit(0)
