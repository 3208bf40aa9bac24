"""The scheduler's judgement, on simulated devices. The clock is simulated too, so nothing here depends on timing."""

from dataclasses import replace
from itertools import accumulate

import numpy as np
import pytest

from abreast.plan.simulator import Host, Load, Model, Simulation, hump

GPU = Model()
TINY = Load(256, 1e-11)
SAXPY = Load(1 << 28, 4e-12, bytes_in=8)
ONE_WAVE = Load(4096, 0.2 / GPU.width)


def lasting(seconds, items=1 << 26, **more):
    return Load(items, seconds / items, **more)


def stepped(*costs):
    """Equal stretches of a job, each of its own cost."""
    before = [0, *accumulate(costs)]
    return lambda fraction: np.interp(fraction * len(costs), range(len(before)), before) / before[-1]


def unequal(gpus):
    return [Model(10 ** (-index / (gpus - 1))) for index in range(gpus)]


def shared_by(models, seconds, cost):
    return lasting(seconds * sum(model.speed for model in models), 1 << 28, bytes_in=0, cost=cost)


def second_run(models, load, noise=0.03):
    simulation = Simulation(models, noise=noise)
    simulation.run(load)
    return simulation.run(load)


def efficiency(models, outcome):
    return outcome.load.items * outcome.load.item_seconds / sum(model.speed for model in models) / outcome.seconds


@pytest.mark.parametrize("cost", [float, hump])
@pytest.mark.parametrize("gpus", [2, 4, 8])
def test_unequal_gpus_finish_together(gpus, cost):
    models = unequal(gpus)
    assert efficiency(models, second_run(models, lasting(2 * gpus, 1 << 28, cost=cost))) > 0.97


@pytest.mark.parametrize(
    ("gpus", "cost", "least"), [(4, hump, 0.97), (8, hump, 0.96), (4, stepped(60, *[1] * 9), 0.97)]
)
def test_a_short_job_is_cut_by_where_its_cost_lay_last_time(gpus, cost, least):
    simulation = Simulation(models := unequal(gpus))
    _, *later = (efficiency(models, simulation.run(shared_by(models, 0.3, cost))) for _ in range(6))
    assert np.mean(later) > least


def test_a_job_whose_cost_has_moved_is_not_misled():
    simulation = Simulation(models := unequal(4))
    for _ in range(3):
        simulation.run(shared_by(models, 0.3, hump))
    assert efficiency(models, simulation.run(shared_by(models, 0.3, stepped(1, 30, *[1] * 6)))) > 0.85


@pytest.mark.parametrize("cost", [float, hump])
def test_unequal_cpus_finish_together_on_a_first_run(cost):
    models = [Model.cpu(1), Model.cpu(1 / 3)]
    assert efficiency(models, Simulation(models).run(lasting(2, 1 << 22, cost=cost))) > 0.95


def test_a_slowdown_is_followed():
    outcome = Simulation([GPU, Model(slows_at=1, slows_by=10)]).run(lasting(4))
    assert outcome.seconds < 1.05 * (1 + 2 / 1.1)


def test_a_first_run_tries_every_worker_safely():
    outcome = Simulation([GPU, Model.cpu(1e-3)]).run(lasting(0.5))
    assert outcome.items(1) > 0
    assert outcome.seconds < 0.55


@pytest.mark.parametrize("load", [SAXPY, lasting(0.02, 1 << 20), lasting(1), ONE_WAVE, TINY])
@pytest.mark.parametrize("speed", [1e-3, 0.02])
def test_a_cpu_does_not_hold_back_a_gpu(load, speed):
    alone = second_run([GPU], load, noise=0).seconds
    assert second_run([GPU, Model.cpu(speed)], load, noise=0).seconds < 1.03 * alone


def test_a_cpu_that_only_takes_memory_bandwidth_is_left_out_but_retried():
    simulation = Simulation([GPU, Model.cpu(0.02)])
    helped = [simulation.run(SAXPY).items(1) > 0 for _ in range(40)]
    assert [run for run, did in enumerate(helped) if did] == [0, 32]


def test_a_worker_that_is_slow_to_start_is_left_its_part():
    simulation = Simulation([Model.cpu(1), Model(1, width=2048, link=1e9)])
    outcome = simulation.run(lasting(1, 1 << 20, cost=hump, setup_bytes=10**7))
    assert outcome.seconds < 0.55


def test_a_device_that_has_recovered_gets_its_share_again():
    simulation = Simulation([Model.cpu(1), Model.cpu(1e-3)])
    load = lasting(0.01, 64, unit_items=8)
    assert [simulation.run(load).items(1) for _ in range(3)][-1] == 0
    simulation.change(1, Model.cpu(1))
    assert [simulation.run(load).items(1) for _ in range(1500)][-1] >= 16


def test_transfers_overlap_in_few_chunks():
    outcome = second_run([GPU], SAXPY)
    assert outcome.seconds < 1.03 * SAXPY.items * 12 / 40e9
    assert len(outcome.runs) < 100


def test_a_worker_that_would_spend_the_job_on_setup_stays_out():
    outcome = second_run([GPU, Model(link=1e9)], lasting(0.2, setup_bytes=1 << 30))
    assert outcome.items(1) == 0


def test_one_chunk_jobs_keep_every_device_busy():
    simulation = Simulation([GPU, Model(0.5)])
    for _ in range(600):
        simulation.submit(ONE_WAVE)
    simulation.advance()
    assert min(simulation.busy_seconds(0), simulation.busy_seconds(1)) > 0.99 * simulation.now


@pytest.mark.parametrize("small", [TINY, lasting(0.01, 1 << 22)])
def test_a_small_job_is_not_starved(small):
    simulation = Simulation([GPU])
    for _ in range(20):
        simulation.submit(lasting(2), "large")
    simulation.advance(0.5)
    outcome = simulation.submit(small, "small")
    simulation.advance(1)
    assert outcome.seconds < 0.3


def test_a_small_job_goes_round_a_busy_worker():
    simulation = Simulation([GPU, Model(0.5)])
    simulation.run(TINY, "small")
    simulation.submit(replace(ONE_WAVE, workers=(0,)))
    simulation.advance(0.05)
    assert simulation.run(TINY, "small").seconds < 0.001


def test_a_hung_worker_is_raced_and_then_replaced():
    simulation = Simulation([GPU, Model(hangs_at=0.3)])
    outcome = simulation.run(lasting(1))
    simulation.advance(3)
    assert outcome.seconds < 1.1
    assert any(run.overdue and run.scratch for run in outcome.runs)
    [(time, command)] = simulation.replaced
    assert command.worker == 1 and command.hung and time < 2.5


@pytest.mark.parametrize("verify", ["sample", "full"])
@pytest.mark.parametrize("load", [TINY, lasting(0.5)])
@pytest.mark.parametrize("hung", [0, 1])
def test_a_hang_with_no_estimate_costs_seconds(hung, load, verify):
    simulation = Simulation([Model(hangs_at=0) if worker == hung else GPU for worker in range(2)])
    outcome = simulation.submit(replace(load, verify=verify))
    simulation.advance(5)
    assert outcome.seconds < 4
    assert [command.worker for _, command in simulation.replaced] == [hung]


@pytest.mark.parametrize("models", [[GPU], [GPU, GPU], [GPU, Model(slows_at=1, slows_by=8)]])
def test_long_honest_work_is_never_called_a_hang(models):
    simulation = Simulation(models)
    for load in (Load(1, 60 / GPU.width), lasting(4), Load(1 << 20, 100 / (1 << 20))):
        simulation.run(load)
    assert not any(command.hung for _, command in simulation.replaced)


def test_a_crashed_chunk_runs_again_whole_on_another_worker():
    outcome = Simulation([GPU, Model(crashes_at=0.3)]).run(lasting(1))
    retries = [run for run in outcome.runs if run.retry]
    lost = {(run.start, run.stop) for run in outcome.runs if run not in outcome.committed}
    assert retries and all(run.worker == 0 and (run.start, run.stop) in lost for run in retries)


def test_samples_cover_every_worker_and_cost_little():
    models, load = [Model.cpu(1), Model.cpu(0.5)], lasting(6, 1 << 22)
    sampled = Simulation(models, noise=0).run(load)
    samples = [run for run in sampled.runs if run.witness is not None]
    assert {(run.worker, run.witness) for run in samples} >= {(0, 1), (1, 0)}
    assert max(run.start for run in samples) > load.items / 2
    assert sampled.seconds < 1.015 * Simulation(models, noise=0).run(replace(load, verify="off")).seconds


def test_small_jobs_are_sampled_now_and_then():
    simulation = Simulation([GPU])
    sampled = sum(simulation.run(TINY).runs[0].witness is not None for _ in range(2000))
    assert 2 <= sampled <= 20


def test_full_verification_uses_a_twin_where_there_is_one():
    outcome = Simulation([GPU, GPU, Model.cpu(0.5)]).run(lasting(1, verify="full"))
    assert {(run.worker, run.witness) for run in outcome.runs} == {(0, 1), (1, 0), (2, 2)}
    assert outcome.seconds < 2 / 2.5 / 0.9


def test_memory_stays_bounded_over_many_kinds():
    simulation = Simulation([GPU])
    for kind in range(1500):
        simulation.run(TINY, kind)
    state = simulation.scheduler.state
    assert len(state.kinds) == len(state.lanes) == 1024
    assert not state.jobs and not state.turns


@pytest.mark.parametrize("serial", [False, True])
@pytest.mark.parametrize("models", [[Model.cpu(0.1)], [GPU], [Model.cpu(0.1)] * 2, [GPU, Model.cpu(0.1)]])
def test_a_job_whose_chunks_each_move_a_whole_array_has_few(models, serial):
    simulation = Simulation(models, Host(copy_rate=2e9))
    scatter = lasting(0.01, 1 << 25, bytes_out=0, chunk_bytes=128 << 20, serial=serial)
    first, second = (len(simulation.run(scatter).runs) for _ in range(2))
    assert first <= 2 * len(models) and second <= len(models)


def test_a_gpu_whose_first_job_was_slow_gets_the_next_but_one():
    """The CPU's turn is the second. No job can be cut."""
    load = Load(1 << 20, 1e-7, bytes_in=0, bytes_out=0, unit_items=1 << 20, verify="off")
    simulation = Simulation([Model(0.2, slows_at=0.1, slows_by=0.2), Model.cpu(0.3)])
    assert [simulation.run(load).committed[0].worker for _ in range(6)] == [0, 1, 0, 0, 0, 0]
