import random

import pytest

from abreast.plan.ordering import Ordering


def conflict(first, second):
    return any(a < d and c < b and (mine or theirs) for a, b, mine in first for c, d, theirs in second)


@pytest.mark.parametrize("seed", range(30))
def test_a_job_starts_just_when_no_earlier_job_conflicts(seed):
    chance, ordering, tickets, free = random.Random(seed), Ordering(), {}, set()
    for job in range(200):
        lows = [chance.randrange(0, 200, 10) for _ in range(chance.randint(1, 3))]
        touches = [(low, low + chance.choice([5, 10, 100]), chance.random() < 0.4) for low in lows]
        tickets[job] = ordering.add(job, touches)
        if not tickets[job].blockers:
            free.add(job)
        while free and chance.random() < 0.5:
            free.remove(done := chance.choice(sorted(free)))
            free.update(ordering.remove(tickets.pop(done)))
        for later, ticket in tickets.items():
            blocked = any(conflict(tickets[each].touches, ticket.touches) for each in tickets if each < later)
            assert (later in free) != blocked


def test_only_jobs_that_need_a_failed_writers_output_are_behind_it():
    ordering = Ordering()
    failed = ordering.add("failed", [(0, 10, False), (10, 20, True)])
    ordering.add("overwrites its input", [(0, 10, True)])
    ordering.add("reads its output", [(15, 16, False), (30, 40, True)])
    ordering.add("reads that one's", [(30, 31, False)])
    assert sorted(ordering.behind(failed)) == ["reads its output", "reads that one's"]
