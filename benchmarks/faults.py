"""Trials of the promises: faults cost only time, healthy devices are never convicted, and nothing piles up.

    python -m benchmarks.faults [TRIAL ...] [--jobs 2000] [--launches 100000] [--devices cpu,opencl:0]

Every job is seeded and checked against NumPy. It exits with 1 if a trial fails, and names the seeds.
"""

import argparse
import contextlib
import gc
import itertools
import multiprocessing
import os
import random
import signal
import sys
import threading
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np

import abreast
from abreast.testing import Faulty

program = abreast.Program("""
kernel void step(global uint *x, uint k) { size_t i = get_global_id(0); x[i] = x[i] * 3 + k; }
kernel void pure(global const uint *x, global uint *y) { size_t i = get_global_id(0); y[i] = 2 * x[i] + 1; }
kernel void some(global const uint *x, global uint *y) { size_t i = get_global_id(0); if (x[i] & 1) y[i] = ~x[i]; }
kernel void gather(global const uint *at, global const uint *x, global uint *y) {
    y[get_global_id(0)] += x[at[get_global_id(0)]];
}
kernel void scatter(global const uint *at, global const uint *x, global uint *y) {
    y[at[get_global_id(0)]] = x[get_global_id(0)];
}
kernel void count(global const uint *x, global uint *bins) { atomic_inc(bins + (x[get_global_id(0)] & 255)); }
kernel void tickets(global uint *next, global uint *seen) { seen[atomic_inc(next)] += 1; }
kernel void queue(global uint *next, global uint *who) { who[atomic_inc(next)] = get_global_id(0); }
kernel void chaos(global float *x) {
    float v = x[get_global_id(0)];
    for (int turn = 0; turn < 50; turn++) v = fabs(sin(3.9f * v * (1 - v) * M_PI_F));
    x[get_global_id(0)] = v;
}
kernel void total(global const float *x, volatile global uint *sum) {
    uint old;
    do old = *sum;
    while (atomic_cmpxchg(sum, old, as_uint(as_float(old) + x[get_global_id(0)])) != old);
}
kernel void far(global const long *at, global uint *y) { y[at[get_global_id(0)]] = 1; }
kernel void endless(global uint *x) { volatile uint v = x[get_global_id(0)]; while (v != 1) v *= 2; x[0] = v; }
""")

SIGNALS = {"SIGKILL": signal.SIGKILL, "SIGSTOP": signal.SIGSTOP}
FAULTS = ["constant", "stale", "crash", "hang", "slow", "bitflip", *SIGNALS]
SPENT_AT_ONCE = "constant", "stale", "bitflip"
JOBS_A_POOL = 4
HANG_SECONDS = 180

# A case takes a function that copies an array to where it should live, and random words. It gives its launches, as
# kernels with their arguments, then the output, and a function that judges it.


def equal_to(expected):
    return lambda output: np.array_equal(output, expected)


def in_place(keep, x, count=3):
    array, expected = keep(x), x
    for k in range(count):
        expected = expected * 3 + k
    return [(program.step, array, k) for k in range(count)], array, equal_to(expected)


def tiny(keep, x):
    return in_place(keep, x, 200)


def pure(keep, x):
    return [(program.pure, keep(x), y := keep(x * 0))], y, equal_to(2 * x + 1)


def some(keep, x):
    return [(program.some, keep(x), y := keep(x + 5))], y, equal_to(np.where(x & 1, ~x, x + 5))


def gather(keep, x):
    return [(program.gather, keep(x % x.size), keep(x), y := keep(~x))], y, equal_to(~x + x[x % x.size])


def scatter(keep, x):
    at, expected = 2 * x.argsort().astype(np.uint32), np.tile(~x, 2)
    y = keep(expected)
    expected[at] = x
    return [(program.scatter, keep(at), keep(x), y)], y, equal_to(expected)


def count(keep, x):
    bins = keep(np.ones(256, np.uint32))
    return [(program.count, keep(x), bins)], bins, equal_to(1 + np.bincount(x & 255, minlength=256))


def tickets(keep, x):
    return [(program.tickets, keep(x[:1] * 0), seen := keep(x))], seen, equal_to(x + 1)


def queue(keep, x):
    launches = [(program.queue, keep(x[:1] * 0), who := keep(x))]
    return launches, who, lambda output: np.array_equal(np.sort(output), np.arange(x.size))


def chaos(keep, x):
    values = keep((x / 2**32).astype(np.float32) + 2)
    return [(program.chaos, values)], values, lambda output: ((output >= 0) & (output <= 1)).all()


def total(keep, x):
    terms, bits = (x / 2**32).astype(np.float32), keep(x[:1] * 0)
    launches = [(program.total, keep(terms), bits)]
    return launches, bits, lambda output: np.allclose(output.view(np.float32), terms.sum(), 1e-2)


EXACT = [in_place, tiny, pure, some, gather, scatter, count, tickets]
CHAOTIC = [queue, chaos, total]


def run_job(pool, chance, case, tally, blow=None, **keywords):
    """Runs a case on random kinds of array, and says what went wrong. `blow` is called at a random moment."""
    size = 256 if case is tiny else chance.choice([5_000, 40_000, 150_001])
    places = {"plain": np.copy, "shared": abreast.share, "resident": pool.put}
    kinds = chance.choice([["plain"], ["shared"], ["resident"], [*places]])
    words = np.random.default_rng(chance.getrandbits(32)).integers(0, 1 << 32, size, np.uint32)
    launches, output, is_right = case(lambda array: places[chance.choice(kinds)](array), words)
    keywords |= {"global_size": size, "max_chunk": None if case is tiny else size // chance.randint(6, 24)}
    moment, waits, jobs = chance.randrange(len(launches)), chance.random() < 0.5, []
    story = f"{case.__name__} of {size:,} on {'/'.join(kinds)} arrays"
    try:
        for number, launch in enumerate(launches):
            jobs.append(pool.submit(*launch, **keywords))
            if blow and number == moment:
                time.sleep(chance.random() ** 3 * 0.005)
                blow()
            if waits:
                jobs[-1].result(HANG_SECONDS)
        reports = [job.result(HANG_SECONDS) for job in jobs]
        result = output.get() if isinstance(output, abreast.Resident) else output
    except TimeoutError:
        for job in jobs:
            job.stop()
        return f"hung: {story}"
    except Exception as error:
        return f"error: {story}: {error!r}"
    tally[f"strategy {reports[0].strategy}"] += 1
    tally.update(f"incident {incident.kind}" for report in reports for incident in report.incidents)
    return None if is_right(result) else f"wrong: {story}"


def faulty_pool(seed, devices):
    """A few jobs with one kind of fault. Each has a worker that is to fail, and a healthy one."""
    chance, tally, failures = random.Random(seed), Counter(), []
    fault, device = FAULTS[seed % len(FAULTS)], chance.choice(devices)
    victims = [
        device if fault in SIGNALS else Faulty(device, fault, chance.choice([0, 0, 1, 2, 3]))
        for _ in range(JOBS_A_POOL if fault in SPENT_AT_ONCE else 1)
    ]
    with abreast.Pool([*victims, chance.choice(devices)]) as pool:
        *victims, healthy = pool.workers
        for victim in itertools.islice(itertools.cycle(victims), JOBS_A_POOL):
            while victim.state == "restarting":
                time.sleep(0.05)

            def blow(pid=victim.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, SIGNALS[fault])

            verify = "full" if fault == "bitflip" or chance.random() < 0.15 else "sample"
            keywords = {"devices": [victim, healthy], "verify": verify}
            failure = run_job(pool, chance, chance.choice(EXACT), tally, fault in SIGNALS and blow, **keywords)
            tally[f"fault {fault}"] += 1
            if healthy.state == "quarantined" or (victim.state == "quarantined" and fault not in ("constant", "stale")):
                failure = f"false conviction: {healthy.problem or victim.problem}"
            if failure:
                failures.append(f"seed {seed}, {fault} on {device}, verify={verify}: {failure}")
                print(" ", failures[-1], flush=True)
    return tally, failures


def faults(options):
    seeds = range(options.seed, options.seed + -(-options.jobs // JOBS_A_POOL))
    abreast.Pool(options.devices).close()
    before = leftovers()
    with ThreadPoolExecutor(options.pools) as threads:
        outcomes = list(threads.map(faulty_pool, seeds, itertools.repeat(options.devices)))
    failures = [failure for _, its in outcomes for failure in its]
    print(f"  {len(seeds) * JOBS_A_POOL:,} jobs, {len(failures)} failed")
    show(sum((tally for tally, _ in outcomes), Counter()))
    after = leftovers()
    print("  left over:", ", ".join(f"{after[name] - before[name]} {name}" for name in before))
    return not failures and all(after[name] <= before[name] for name in before)


def healthy(options):
    tally, failures = Counter(), 0
    with abreast.Pool([*options.devices, options.devices[0]]) as pool:
        for seed in range(options.seed, options.seed + options.jobs):
            chance = random.Random(seed)
            case, verify = chance.choice(EXACT + 3 * CHAOTIC), chance.choice(["sample", "full"])
            if failure := run_job(pool, chance, case, tally, verify=verify):
                failures += 1
                print(f"  seed {seed}, verify={verify}: {failure}", flush=True)
        quarantined = sum(worker.state == "quarantined" for worker in pool.workers)
    print(f"  {options.jobs:,} jobs, {failures} failed, {quarantined} workers quarantined")
    show(tally)
    return not failures and not quarantined


def soak_program(devices, launches, threads=8):
    """Gives the launches that went wrong, and the memory and descriptors after each fifth of them."""

    def work(seed):
        x = np.random.default_rng(seed).integers(0, 1 << 32, 256 << 2 * (seed % 3), np.uint32)
        array, wrong = abreast.share(x) if seed % 2 else x.copy(), 0
        for k in range(launches // threads // 5):
            pool.run(program.step, array, k, global_size=x.size)
            x = x * 3 + k
            wrong += not np.array_equal(array, x)
        return wrong

    wrong, usages = 0, []
    with abreast.Pool(devices) as pool, ThreadPoolExecutor(threads) as executor:
        for _ in range(5):
            wrong += sum(executor.map(work, range(threads)))
            usages.append(usage(pool))
    return wrong, usages


def soak(options):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as programs:
        outcomes = list(programs.map(soak_program, [options.devices] * 2, [options.launches // 2] * 2))
    print(f"  {options.launches:,} launches from 2 programs of 8 threads, {sum(each[0] for each in outcomes)} wrong")
    return all([is_flat(usages) and not wrong for wrong, usages in outcomes])


def bookkeeping(options):
    expected, usages, times, fifth = np.arange(4096, dtype=np.uint32), [], [], options.launches // 5
    with abreast.Pool(options.devices) as pool:
        x = pool.put(expected)
        for _ in range(5):
            started = time.process_time()
            for k in range(fifth):
                job = pool.submit(program.step, x, k, global_size=x.size)
                if k % 100 == 99:
                    job.result()
            job.result()
            times.append((time.process_time() - started) / fifth)
            usages.append(usage(pool))
        for k in [*range(fifth)] * 5:
            expected = expected * 3 + k
        is_right = np.array_equal(x.get(), expected)
    print(f"  {5 * fifth:,} launches on a resident, {'right' if is_right else 'WRONG'}")
    print("  host CPU time a launch, by fifths:", *(f"{1e6 * each:.0f}" for each in times), "µs")
    return is_flat(usages) and is_right


def kernels(options):
    """A kernel's own fault gets a clear error, and the pool goes on at once."""
    x = np.arange(4096, dtype=np.uint32)
    wild = np.where(x == 99, 1 << 50, x.astype(np.int64))
    launches = {
        "a write out of bounds": ((program.far, wild, x.copy()), {}),
        "the same, unchecked": ((program.far, wild, x.copy()), {"check_bounds": False}),
        "an endless kernel": ((program.endless, x * 0), {"timeout": 1.5}),
    }
    recoveries = []
    with abreast.Pool(options.devices[0]) as pool:
        pool.run(program.step, x.copy(), 1, global_size=x.size)
        for name, (launch, keywords) in launches.items():
            try:
                pool.run(*launch, global_size=x.size, **keywords)
            except (abreast.KernelError, abreast.JobTimeout) as error:
                started = time.monotonic()
                pool.run(program.step, y := x.copy(), 1, global_size=x.size)
                recoveries.append(np.array_equal(y, 3 * x + 1))
                print(f"  {name}: {error!r:.400}\n    the next job ended {time.monotonic() - started:.2f} s later")
    return sum(recoveries) == len(launches)


def leftovers():
    gc.collect()
    return {
        "processes": sum(len(path.read_text().split()) for path in Path("/proc/self/task").glob("*/children")),
        "threads": threading.active_count(),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "shared mappings": Path("/proc/self/maps").read_text().count("memfd:abreast"),
    }


def usage(pool):
    """MiB in memory, and descriptors, of this process and the workers together."""
    folders = [Path(f"/proc/{pid}") for pid in (os.getpid(), *(worker.pid for worker in pool.workers))]
    pages = sum(int((folder / "statm").read_text().split()[1]) for folder in folders)
    return pages * os.sysconf("SC_PAGESIZE") >> 20, sum(len(os.listdir(folder / "fd")) for folder in folders)


def is_flat(usages):
    memory, descriptors = zip(*usages, strict=True)
    print("  by fifths:", *memory, "MiB;", *descriptors, "descriptors")
    return memory[-1] <= 1.05 * max(memory[:2]) and descriptors[-1] <= max(descriptors[:2])


def show(tally):
    for topic, entries in itertools.groupby(sorted(tally), lambda entry: entry.split()[0]):
        print(f"  {topic}:", ", ".join(f"{entry.split()[1]} {tally[entry]:,}" for entry in entries))


def main():
    trials = {trial.__name__: trial for trial in (faults, healthy, soak, bookkeeping, kernels)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trials", nargs="*", help=f"of {', '.join(trials)}; by default all")
    parser.add_argument("--jobs", type=int, default=2000, help="for faults, and for healthy")
    parser.add_argument("--launches", type=int, default=100_000, help="for soak, and for bookkeeping")
    parser.add_argument("--devices", type=lambda text: text.split(","), help="by default all that can be used")
    parser.add_argument("--pools", type=int, default=8, help="side by side, since hangs take seconds to show")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.trials) - set(trials):
        parser.error(f"there is no trial {unknown.pop()!r}")
    options.devices = options.devices or [each.id for each in abreast.devices() if not each.problem]
    warnings.simplefilter("ignore", abreast.DeviceWarning)
    passed = True
    for name in options.trials or trials:
        print(f"{name}, on {', '.join(options.devices)}", flush=True)
        started, passes = time.monotonic(), trials[name](options)
        print(f"  {'passed' if passes else 'FAILED'} in {time.monotonic() - started:.0f} s", flush=True)
        passed &= passes
    sys.exit(not passed)


if __name__ == "__main__":
    main()
