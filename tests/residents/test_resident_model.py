"""Random programs over residents, with workers killed, the split shifting and memory short, against NumPy."""

import contextlib
import functools
import os
import random
import signal

import numpy as np
import pytest
from runtime_kernels import eventually

import abreast
from abreast.runtime.residents import orders, sampler

SIDE = 96
N = SIDE * SIDE
kernels = abreast.Program("""
#define i get_global_id(0)
kernel void step(global const uint *x, global uint *y, uint k) { y[i] = y[i] * 3 + x[i] + k; }
kernel void halo(global const uint *x, global uint *y, uint k) { if (i && i + 1 < N) y[i] = x[i - 1] - k * x[i + 1]; }
kernel void mirror(global const uint *x, global uint *y, uint k) { y[i] = x[N - 1 - i] + k; }
kernel void gather(global const uint *x, global uint *y, uint k) { y[i] += x[(x[i] + k) % N]; }
kernel void count(global const uint *x, global uint *y, uint k) { atomic_add(y + x[i] % 64, k); }
kernel void tickets(global const uint *x, global uint *y, uint k) { if (atomic_inc(y) == 0xDEADBEEF) y[1] = y[1]; }
kernel void columns(global const uint *x, global uint *y, uint k) {
    for (int row = 0; row < SIDE; row++) y[row * SIDE + i] ^= x[i * SIDE + row] + k;
}
kernel void endless(global const uint *x, global uint *y, uint k) {
    y[i] = k;
    for (volatile uint v = x[i] * 2; v != 1; v *= 2);
}""", ["-D", f"N={N}", "-D", f"SIDE={SIDE}"])  # fmt: skip


def apply(name, x, y, k):
    k = np.uint32(k)
    match name:
        case "step":
            y[:] = y * 3 + x + k
        case "halo":
            y[1:-1] = x[:-2] - k * x[2:]
        case "mirror":
            y[:] = x[::-1] + k
        case "gather":
            y += x[(x + k) % N]
        case "count":
            np.add.at(y, x % 64, k)
        case "tickets":
            y[:1] += N
        case "columns":
            y ^= (x.reshape(SIDE, SIDE).T + k).ravel()


def run_program(seed, steps, device="cpu"):
    chance, numbers = random.Random(seed), np.random.default_rng(seed)
    devices, limit = [device] * (1 + seed % 3), chance.choice([None, 14 * N, 30 * N])
    with abreast.Pool(devices, memory_limit=limit) as pool:

        def fresh():
            return numbers.integers(0, 1 << 32, N, np.uint32)

        def make():
            model = fresh()
            return chance.choice([pool.put] * 4 + [np.copy, abreast.share])(model), model

        def check(array, model):
            if not isinstance(array, abreast.Resident):
                while jobs:
                    jobs.pop().result()
            np.testing.assert_array_equal(array.get() if isinstance(array, abreast.Resident) else array, model)

        pairs, jobs = [make() for _ in range(6)], []
        for _ in range(steps):
            chance.shuffle(pairs)
            (x, model_x), (y, model_y) = pairs[:2]
            action = chance.choices(
                ["launch", "get", "set", "replace", "stop", "kill", "shift"], [150, 15, 15, 10, 1, 2, 3]
            )[0]
            if action == "launch":
                name = chance.choice(["step", "halo", "mirror", "gather", "count", "tickets", "columns"])
                keywords = chance.choice([{}, {}, {}, {}, {"max_chunk": 2000}, {"verify": "full"}])
                size, k = SIDE if name == "columns" else N, chance.randrange(64, 128)
                jobs.append(pool.submit(kernels[name], x, y, k, global_size=size, **keywords))
                apply(name, model_x, model_y, k)
            elif action == "get":
                check(x, model_x)
            elif action == "set" and isinstance(x, abreast.Resident):
                model_x[:] = fresh()
                x.set(model_x)
            elif action == "replace":
                pairs[0] = make()
            elif action == "stop" and isinstance(y, abreast.Resident):
                job = pool.submit(kernels.endless, x, y, 1, global_size=N)
                eventually(job.running)
                job.stop()
                assert isinstance(job.exception(), abreast.JobStopped)
            elif action == "shift":
                balance = pool._keeper._dispatcher.balance
                speeds = {worker: chance.uniform(1, 5) for worker in range(len(devices))}
                if speeds.keys() <= balance._weights.keys():
                    pool._engine.loop.post(functools.partial(balance._shift_to, speeds))
            elif action == "kill" and (worker := chance.choice(pool.workers)).state == "ready":
                with contextlib.suppress(ProcessLookupError):
                    os.kill(worker.pid, signal.SIGKILL)
        for pair in pairs:
            check(*pair)
        for job in jobs:
            job.result()


@pytest.mark.filterwarnings("ignore::abreast.DeviceWarning")
@pytest.mark.parametrize("seed", range(int(os.environ.get("ABREAST_TEST_SEEDS", 3))))
def test_random_programs_match_numpy(seed, monkeypatch):
    monkeypatch.setattr(orders, "_MOST_ENTRIES", [8192, 9][seed % 2])
    monkeypatch.setattr(sampler, "SAMPLING_BUDGET", 0.5)
    run_program(seed, 300)
