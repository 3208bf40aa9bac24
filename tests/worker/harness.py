"""Drives a real worker process by the protocol alone, with no runtime in between."""

import itertools
import mmap
import os
import select
import socket
import tempfile
from functools import cache
from subprocess import PIPE

import numpy as np
from msgspec import json

from abreast import children
from abreast.channel import Channel
from abreast.compiler.frontend import compile_source
from abreast.compiler.unit import Variant
from abreast.geometry import Block, Box, Grid
from abreast.protocol import Allocate, Batch, Copy, Device, Done, Launch, Load, Map, Opened, Pointer, Release, Setup
from abreast.runtime import discovery

PATIENCE = 120
ENDLESS = "kernel void k(volatile global uint *x) { while (!x[0]) x[1]++; }"
OCLGRIND = "/usr/lib/oclgrind/liboclgrind-rt-icd.so"


class Worker:
    def __init__(self, device, misbehaviour=None, cores=()):
        ours, theirs = socket.socketpair()
        self.side, their_side = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs, their_side:
            descriptors = theirs.fileno(), their_side.fileno()
            self.process = children.start(
                "abreast.worker", *map(str, descriptors), pass_fds=descriptors, stderr=self._errors
            )
        self.channel = Channel(ours, Opened | Done)
        self.numbers = itertools.count()
        self.answers = {}
        self.channel.post(Setup(device, cores, misbehaviour))
        (self.opened,) = self._receive(PATIENCE)
        self.limits = self.opened.limits

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        for file in (self.side, self.channel.socket, self._errors):
            file.close()

    @property
    def errors(self):
        return os.pread(self._errors.fileno(), 1 << 20, 0).decode()

    def _receive(self, seconds):
        connection = [self.channel.socket]
        while True:
            if not any(select.select(connection, [] if self.channel.flush() else connection, [], seconds)):
                raise TimeoutError
            try:
                if messages := self.channel.receive():
                    return messages
            except EOFError:
                raise EOFError(self.errors) from None

    def send(self, *steps, after=(), timed=False):
        batch = Batch(next(self.numbers), list(steps), after, timed)
        self.channel.post(batch)
        self.channel.flush()
        return batch.id

    def wait(self, batch, seconds=PATIENCE):
        while batch not in self.answers:
            self.answers |= {done.batch: done for done in self._receive(seconds)}
        return self.answers.pop(batch)

    def do(self, *steps, **options):
        done = self.wait(self.send(*steps, **options))
        assert done.failure is None, done.failure.message
        return done

    def forget_heartbeats(self):
        while select.select([self.side], [], [], 0)[0]:
            self.side.recv(1)

    def offer(self, nbytes, name="test"):
        """Sends a new segment's descriptor, and returns its `Map` step and its bytes."""
        descriptor = os.memfd_create(name)
        os.ftruncate(descriptor, nbytes)
        data = np.frombuffer(mmap.mmap(descriptor, nbytes), np.uint8)
        socket.send_fds(self.side, [b"m"], [descriptor])
        os.close(descriptor)
        return Map(next(self.numbers), 0, nbytes), data

    def segment(self, nbytes):
        step, data = self.offer(nbytes)
        self.do(step)
        return step.memory, data

    def buffer(self, nbytes):
        step = Allocate(next(self.numbers), nbytes)
        self.do(step)
        return step.memory

    def load(self, source, name="k", options=(), variant=Variant()):  # noqa: B008
        step = Load(next(self.numbers), compile_source(source.encode(), options=options), name, variant)
        self.do(step)
        return step.kernel

    def run(self, kernel, grid, box, *arguments, ordinal=-1, skipped=0):
        """Runs a chunk, and updates its arrays. Each stands for the part of a longer one after `skipped` bytes."""
        arrays = [each for each in arguments if isinstance(each, np.ndarray)]
        segments = [self.segment(array.nbytes) for array in arrays]
        before, after, pointers = [], [], {}
        for array, (segment, data) in zip(arrays, segments, strict=True):
            size, buffer = array.nbytes, next(self.numbers)
            data[:] = array.reshape(-1).view(np.uint8)
            before += [Allocate(buffer, size), Copy(segment, 0, buffer, 0, size)]
            after += [Copy(buffer, 0, segment, 0, size), Release(buffer), Release(segment)]
            pointers[id(array)] = Pointer(buffer, -skipped, skipped, skipped + size, (Block(skipped, size),))
        values = [
            each.tobytes() if isinstance(each, np.generic) else pointers.get(id(each), each) for each in arguments
        ]
        done = self.wait(self.send(*before, Launch(kernel, grid, box, values, ordinal), *after))
        for array, (_, data) in zip(arrays, segments, strict=True):
            array.reshape(-1).view(np.uint8)[:] = data
        return done


def line(items, group=1):
    """The grid and the box of a whole one-dimensional launch."""
    return Grid(1, (items, 1, 1), (group, 1, 1), (0, 0, 0)), Box((0, 0, 0), (items, 1, 1))


def probe(*backends, seconds=60, **environment):
    """What a fresh probe finds in another environment."""
    with children.start("abreast.worker.probe", str(seconds), *backends, env=environment, stdout=PIPE) as process:
        return json.decode(process.stdout.read(), type=list[Device])


@cache
def opencl_devices():
    """The usable ones, and Oclgrind where it is installed, though Debian does not register it."""
    extra = {"OCL_ICD_FILENAMES": OCLGRIND} if os.path.exists(OCLGRIND) else {}
    return [device for device in probe("opencl", **extra) if not device.problem]


def usable_devices():
    return [
        device for device in discovery.devices() if device.backend != "opencl" and not device.problem
    ] + opencl_devices()
