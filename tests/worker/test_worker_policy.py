"""What the worker decides above a back end, seen on a fake one whose kernels finish only when a test says so."""

import ctypes
import random

import pytest
from harness import line

from abreast.protocol import CALLED_OFF, SET, UNSET, Allocate, Await, Batch, Launch, Limits, Load, Release, Signal
from abreast.worker import backend, faulty
from abreast.worker.backend import Backend, Refusal
from abreast.worker.engine import MOST_STREAMS, Engine
from abreast.worker.store import Held

MEMORY = 1 << 20
FLAGS = 99  # the number of a segment


class Latched(Backend):
    """A stream is the set of launches that its next work must wait for, and an event is a copy of that."""

    limits = Limits(MEMORY, MEMORY, 0, 1, (1, 1, 1), 1, frozenset(), False, True)
    map = unload = listings = copy = seconds = None

    def __init__(self):
        self.behind = {}  # of each launch, by its ordinal
        self.ended = set()
        self.buffers = []
        self.allocations = 0

    def allocate(self, nbytes):
        if sum(self.buffers) + nbytes > MEMORY:
            raise Refusal("memory", "full")
        self.allocations += 1
        self.buffers.append(nbytes)
        return nbytes

    def release(self, memory):
        self.buffers.remove(memory)

    def load(self, unit, name, variant):
        if name == "bad":
            raise Refusal("compile", "no good")
        return name

    def stream(self):
        return set()

    def launch(self, stream, kernel, step, memories):
        self.behind[step.ordinal] = set(stream)
        stream.add(step.ordinal)
        return lambda: (None, b"%d" % step.ordinal)

    def record(self, stream, timed):
        return frozenset(stream)

    def wait(self, stream, event):
        stream |= event

    def finished(self, event):
        return event <= self.ended

    def runnable(self):
        return [launch for launch, behind in self.behind.items() if launch not in self.ended and behind <= self.ended]


class Bench:
    """Stands for the channel too."""

    def __init__(self):
        self.device = Latched()
        self.answers = {}
        self.engine = Engine(self.device, None, self)
        self.send(-1, Load(0, None, "k", None))
        self.answers.clear()
        self.flags = (ctypes.c_uint8 * 100)()
        self.engine.store.held[FLAGS] = Held(None, len(self.flags), ctypes.addressof(self.flags))

    def post(self, done):
        assert done.batch not in self.answers
        self.answers[done.batch] = done

    def flush(self):
        return True

    def send(self, number, *steps, after=()):
        self.engine.advance([Batch(number, list(steps), after)])

    def launch(self, number, *steps, after=(), kernel=0):
        self.send(number, *steps, Launch(kernel, *line(1), [], number), after=after)

    def set_flag(self, flag, state=SET):
        self.flags[flag] = state
        self.engine.advance([])

    def finish(self, number):
        assert number in self.device.runnable()
        self.device.ended.add(number)
        self.engine.advance([])


@pytest.fixture
def bench():
    return Bench()


def test_no_small_batch_of_a_flood_sits_behind_a_long_one(bench):
    flood = range(1, 5 * MOST_STREAMS)
    for number in (0, *flood):
        bench.launch(number)
    for number in flood:
        bench.finish(number)
    assert list(bench.answers) == list(flood)


def test_a_chain_reaches_the_device_whole_and_leaves_room_for_others(bench):
    for number in range(1000):
        bench.launch(number, after=(number - 1,))
    bench.launch(1000)
    assert len(bench.device.behind) == 1001
    assert bench.device.runnable() == [0, 1000]


@pytest.mark.parametrize("seed", range(20))
def test_any_graph_of_batches_runs_in_order_and_each_is_answered_once(bench, seed):
    chance, after = random.Random(seed), {}
    while len(bench.answers) < 100:
        if len(after) < 100 and chance.random() < 0.7:
            number = len(after)
            after[number] = tuple(chance.sample(range(number), min(number, chance.randrange(3))))
            bench.launch(number, after=after[number])
        elif bench.engine.busy:
            number = chance.choice(bench.device.runnable())
            assert set(after[number]) <= bench.device.ended
            bench.finish(number)
    assert all(done.printed == b"%d" % number for number, done in bench.answers.items())


def kernel(number):
    return Launch(0, *line(1), [], number)


def test_a_signal_comes_when_the_steps_before_it_end_and_holds_up_none_after_it(bench):
    bench.send(0, kernel(10), Signal(FLAGS, 0), kernel(11))
    assert bench.device.behind[11] == {10} and bench.flags[0] == UNSET
    bench.finish(10)
    assert bench.flags[0] == SET and not bench.answers
    bench.finish(11)
    assert bench.answers[0].printed == b"1011"


def test_a_batch_that_awaits_a_flag_holds_up_only_its_followers(bench):
    bench.send(0, kernel(10), Await(FLAGS, 0), kernel(11))
    bench.launch(1, after=(0,))
    bench.launch(2, after=(1,))
    bench.launch(3)
    bench.finish(10)
    bench.finish(3)
    assert list(bench.answers) == [3] and not bench.device.runnable() and bench.engine.busy
    bench.set_flag(0)
    for number in 11, 1, 2:
        assert bench.device.runnable() == [number]
        bench.finish(number)
    assert list(bench.answers) == [3, 0, 1, 2]


def test_a_flag_that_is_called_off_fails_the_batch_which_then_signals_nothing(bench):
    bench.send(0, Allocate(0, 5000), Await(FLAGS, 0), kernel(10), Signal(FLAGS, 1), Await(FLAGS, 2), Release(0))
    bench.set_flag(0, CALLED_OFF)
    assert "called off" in bench.answers[0].failure.message
    assert not bench.device.behind and bench.flags[1] == UNSET and 0 not in bench.engine.store.held


@pytest.mark.parametrize("seed", range(20))
def test_any_graph_of_batches_keeps_its_order_whenever_flags_are_set(bench, seed):
    """Batch n runs launch 2n, signals, awaits flag n, and runs launch 2n + 1."""
    chance, after, count = random.Random(seed), {}, 50
    bench.device.blocking = bool(seed % 2)
    while len(bench.answers) < count:
        action, unset = chance.random(), [flag for flag in range(count) if bench.flags[flag] == UNSET]
        if len(after) < count and action < 0.4:
            n = len(after)
            after[n] = tuple(chance.sample(range(n), min(n, chance.randrange(3))))
            steps = kernel(2 * n), Signal(FLAGS, count + n), Await(FLAGS, n), kernel(2 * n + 1)
            bench.send(n, *steps, after=after[n])
        elif unset and action < 0.6:
            bench.set_flag(chance.choice(unset))
        elif runnable := bench.device.runnable():
            n, is_second = divmod(launch := chance.choice(runnable), 2)
            assert {2 * earlier + 1 for earlier in after[n]} <= bench.device.ended
            assert bench.flags[count + n] == (SET if is_second else UNSET)
            assert not is_second or bench.flags[n] == SET
            bench.finish(launch)
        else:
            assert unset or len(after) < count
    assert all(done.printed == b"%d%d" % (2 * n, 2 * n + 1) for n, done in bench.answers.items())


def test_a_released_buffer_is_reused_but_not_before_its_batch_is_over(bench):
    bench.launch(0, Allocate(0, 5000), Release(0))
    bench.launch(1, Allocate(1, 5000))
    assert bench.device.allocations == 2
    bench.finish(0)
    bench.launch(2, Allocate(2, 4990))
    assert bench.device.allocations == 2


def test_spare_buffers_make_way_for_a_large_one(bench):
    bench.send(0, Allocate(0, MEMORY // 2), Release(0))
    bench.send(1, Allocate(1, MEMORY))
    assert bench.answers[1].failure is None
    assert bench.device.buffers == [MEMORY]


def test_a_kernel_that_did_not_compile_fails_each_of_its_launches(bench):
    bench.launch(0, Load(1, None, "bad", None), kernel=1)
    bench.launch(1, kernel=1)
    assert [done.failure.message for done in bench.answers.values()] == ["no good"] * 2
    assert not bench.device.behind


def test_a_slow_launch_sleeps_until_it_has_taken_factor_times_as_long(monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds + 50e-6

    class TakesASecond(Latched):
        def finished(self, event):
            return not event or clock.now >= 1

    clock = Clock()
    for module in (backend, faulty):
        monkeypatch.setattr(module, "time", clock)
    slow = faulty.misbehave(TakesASecond(), "slow", 0, 3)
    slow.launch(slow.stream(), "k", Launch(0, *line(1), [], 0), {})
    assert 3 <= clock.now < 3.1
