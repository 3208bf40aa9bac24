import pytest

from abreast.plan.scheduler.teams import Team, Trials


def line_ups(seconds, jobs, **conditions):
    trials, now, chosen = Trials(), 0.0, []
    for _ in range(jobs):
        chosen.append(team := trials.choose(**conditions))
        trials.record(team, 1, now, now := now + seconds[team])
    return chosen


def test_a_cpu_that_needs_the_same_copies_gets_no_early_trial():
    seconds = {Team.FED: 1.0, Team.ALL: 1.3, Team.HOSTED: 1.2}
    assert set(line_ups(seconds, 31, hosted_share=0.6, contended=True, staged=True)) == {Team.FED}


def test_one_trial_corrects_a_wrong_favourite():
    seconds = {Team.FED: 1.0, Team.ALL: 1.3, Team.HOSTED: 0.7}
    chosen = line_ups(seconds, 10, hosted_share=0.4, contended=True, staged=False)
    assert chosen == [Team.FED] * 2 + [Team.HOSTED] * 8


@pytest.mark.parametrize("best", Team)
def test_the_best_team_is_found_in_the_end(best):
    seconds = dict.fromkeys(Team, 1.0) | {best: 0.8}
    assert line_ups(seconds, 100, hosted_share=0.5, contended=True, staged=True)[70:].count(best) == 29


def test_a_gpu_that_was_slow_on_its_first_job_is_not_written_off():
    seconds = {Team.FED: 1.0, Team.ALL: 1.3, Team.HOSTED: 1.2}
    chosen = line_ups(seconds, 10, hosted_share=0.8, contended=True, staged=True)
    assert chosen == [Team.FED] * 2 + [Team.HOSTED] + [Team.FED] * 7
