"""Whatever happens and in whatever order, each unit is committed exactly once."""

import random
from itertools import count, pairwise

import pytest

from abreast.plan import events
from abreast.plan.scheduler import Scheduler, invariants


class Adversary:
    """Plays the runtime, within the contract of `plan.events` but with no regard for likelihood."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.scheduler = Scheduler(seed)
        self.now = 0.0
        self.traits = [
            events.Traits(
                device=self.random.choice([worker, "twin"]),
                model=self.random.randrange(2),
                width=self.random.choice([1, 64, 100_000]),
                depth=self.random.choice([1, 2, 6]),
                hosted=self.random.random() < 0.5,
            )
            for worker in range(self.random.randint(1, 4))
        ]
        self.ready, self.gone = set(), set()
        self.works, self.committed, self.ended, self.excused = {}, {}, {}, set()
        self.running, self.committing = {}, {}
        self.job_ids = count(10_000, -1)

    def send(self, event):
        self.now += self.random.choice([0, 0, 1e-6, 1e-4, 1e-2, 1e-2, 0.3, 20])
        commands = self.scheduler.handle(event, self.now)
        invariants.check(self.scheduler.state)
        if isinstance(event, events.Answered):
            assert [c.attempt for c in commands if isinstance(c, events.Commit | events.Discard)] == [event.attempt]
        for command in commands:
            getattr(self, f"on_{type(command).__name__.lower()}")(command)

    def on_run(self, run):
        work = self.works[run.job]
        assert run.job not in self.ended
        assert work.start <= run.start < run.stop <= work.stop
        assert work.fit(run.start, run.stop) == run.stop
        for worker in {run.worker, run.witness} - {None}:
            assert worker in self.ready and (run.job, worker) not in self.excused
            assert run.stop - run.start <= work.most[worker]
        if work.verify == "full":
            assert self.traits[run.witness].model == self.traits[run.worker].model
        elif work.verify == "off":
            assert run.witness is None
        for other in self.running.values():
            if other.job == run.job and other.start < run.stop and run.start < other.stop:
                assert run.scratch and work.repeatable
        if work.serial:
            assert all(other.job != run.job for other in self.committing.values())
        self.running[run.attempt] = run

    def on_commit(self, command):
        run = self.committing[command.attempt] = self.running.pop(command.attempt)
        assert run.job not in self.ended

    def on_discard(self, command):
        del self.running[command.attempt]

    def on_replace(self, command):
        assert any(command.worker in (run.worker, run.witness) for run in self.running.values())

    def on_complete(self, command):
        work, ranges = self.works[command.job], self.committed[command.job]
        edges = [(work.start, work.start), *sorted(ranges), (work.stop, work.stop)]
        assert all(earlier[1] == later[0] for earlier, later in pairwise(edges))
        assert self.ended.setdefault(command.job, command) is command

    def on_stranded(self, command):
        assert all(w in self.gone or (command.job, w) in self.excused for w in self.works[command.job].most)
        assert self.ended.setdefault(command.job, command) is command

    def submit(self):
        pick = self.random.choice
        units, row, start = pick([0, 1, 1, 2, 7, 60, 1000, 10**9]), pick([1, 1, 10]), pick([0, 0, 30])

        def fit(start, stop):
            return min(stop, start - start % row + row) if start % row or stop - start < row else stop - stop % row

        workers = self.random.sample(range(len(self.traits)), self.random.randint(1, len(self.traits)))
        work = events.Work(
            kind=pick("ab"),
            start=start,
            stop=start + units,
            unit_items=pick([1, 256]),
            unit_bytes=pick([0, 4, 1e5]),
            chunk_bytes=pick([0, 0, 10**7]),
            setup_bytes=pick([0, 0, 10**9]),
            least=pick([1, 1, 16]),
            most={worker: max(1, units // pick([1, 1, 3, 20])) for worker in workers},
            fit=fit,
            serial=self.random.random() < 0.1,
            verify=pick(["sample", "full", "off"]),
            repeatable=self.random.random() < 0.9,
        )
        for _ in range(pick([1, 1, 1, 5])):
            job = next(self.job_ids)
            self.works[job], self.committed[job] = work, []
            if units == 1 and work.verify != "full" and workers[0] in self.ready and self.random.random() < 0.5:
                self.send(events.Adopted(job, work, workers[0], self.now - pick([0, 0.1, 10])))
            else:
                self.send(events.Submitted(job, work))

    def times(self):
        return [self.random.choice([0.0, 1e-5, 1e-2, 5.0]) for _ in range(3)]

    def answer(self):
        if self.running:
            run = self.random.choice(list(self.running.values()))
            if run.witness not in (None, run.worker) and self.random.random() < 0.5:
                self.send(events.Ran(run.attempt, *self.times()))
            else:
                self.send(events.Answered(run.attempt, *self.times()))

    def commit(self):
        if self.committing:
            run = self.committing.pop(self.random.choice(list(self.committing)))
            self.committed[run.job].append((run.start, run.stop))
            self.send(events.Committed(run.attempt))

    def fail(self):
        if attempts := self.random.choice([self.running, self.committing]):
            run = attempts.pop(self.random.choice(list(attempts)))
            self.send(events.Failed(run.attempt, shrink=self.random.random() < 0.3))

    def join(self):
        if absent := sorted(set(range(len(self.traits))) - self.ready - self.gone):
            worker = self.random.choice(absent)
            self.ready.add(worker)
            self.send(events.Joined(worker, self.traits[worker]))

    def leave(self):
        if self.ready:
            worker, returning = self.random.choice(sorted(self.ready)), self.random.random() < 0.85
            self.ready.remove(worker)
            if not returning:
                self.gone.add(worker)
            self.send(events.Left(worker, returning))

    def drop(self):
        if self.works:
            job = self.random.choice(list(self.works))
            self.ended.setdefault(job, "dropped")
            self.send(events.Dropped(job))

    def excuse(self):
        if self.works:
            job, worker = self.random.choice(list(self.works)), self.random.randrange(len(self.traits))
            self.excused.add((job, worker))
            self.send(events.Excused(job, worker))

    def tick(self):
        self.send(events.Tick())


@pytest.mark.parametrize("seeds", [range(first, first + 60) for first in range(0, 600, 60)], ids=str)
def test_each_unit_commits_exactly_once(seeds):
    for seed in seeds:
        play = Adversary(seed)
        weights = {play.answer: 30, play.commit: 30, play.tick: 15, play.join: 8, play.submit: 4, play.fail: 4}
        weights |= {play.leave: 1, play.drop: 0.5, play.excuse: 0.5}
        for move in play.random.choices(list(weights), list(weights.values()), k=200):
            move()

        # The faults end. Times stay wild, which can make chunks tiny, so the giant jobs are dropped.
        for _ in play.traits:
            play.join()
        for job, work in play.works.items():
            if work.stop - work.start > 100:
                play.ended.setdefault(job, "dropped")
                play.send(events.Dropped(job))
        while play.running or play.committing:
            play.answer()
            play.commit()
        assert play.ended.keys() == play.works.keys(), f"seed {seed}"
        assert not play.scheduler.state.jobs and not play.scheduler.state.attempts
