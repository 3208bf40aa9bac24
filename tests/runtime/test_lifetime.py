import os
import signal
from pathlib import Path

import numpy as np
import pytest
from runtime_kernels import eventually, is_running, program, run_script, start_script

import abreast
from abreast.runtime.segments import segment_of

ENDLESS = """
    pool = abreast.Pool()
    job = pool.submit(program.endless, np.zeros(64, np.uint32), global_size=64)
    while not job.running():
        time.sleep(0.01)
    print(pool.workers[0].pid, flush=True)
"""


def shared_mappings(pid="self"):
    return Path(f"/proc/{pid}/maps").read_text().count("memfd:abreast")


def test_closing_waits_for_jobs_and_ends_the_workers():
    x = np.zeros(1 << 20, np.uint32)
    with abreast.Pool(["cpu", "cpu"]) as pool:
        jobs = [pool.submit(program.step, x, 1, global_size=x.size) for _ in range(3)]
    assert all(job.done() for job in jobs) and (x == 13).all()
    assert not any(is_running(worker.pid) for worker in pool.workers)
    with pytest.raises(abreast.AbreastError, match="closed"):
        pool.run(program.step, x, 1, global_size=1)
    pool.close()


def test_closing_leaves_no_descriptor_thread_or_mapping():
    """In a process of its own, since other tests' pools take and free all three at any time."""
    run_script("""
        import pathlib, threading
        def held():
            mappings = pathlib.Path("/proc/self/maps").read_text().count("memfd:abreast")
            return len(os.listdir("/proc/self/fd")), threading.active_count(), mappings
        before, x = held(), np.zeros(1 << 20, np.uint32)
        with abreast.Pool(["cpu", "cpu"]) as pool:
            jobs = [pool.submit(program.step, x, 1, global_size=x.size) for _ in range(3)]
        assert held() == before, (before, held())
    """)


def test_an_exception_stops_the_jobs():
    with pytest.raises(KeyError), abreast.Pool("cpu") as pool:
        job = pool.submit(program.endless, np.zeros(64, np.uint32), global_size=64)
        raise KeyError
    assert isinstance(job.exception(), abreast.JobStopped)


def test_a_dropped_pool_ends_its_workers():
    pid = abreast.Pool("cpu").workers[0].pid
    eventually(lambda: not is_running(pid))


def test_shared_arrays_cost_no_descriptors_and_are_freed(pools):
    pool = pools("cpu")
    pid = pool.workers[0].pid
    mine, its = shared_mappings(), shared_mappings(pid)
    arrays = [abreast.zeros(10_000, np.uint32) for _ in range(1500)]
    for job in [pool.submit(program.step, x, 1, global_size=x.size) for x in arrays]:
        job.result()
    assert all((x == 1).all() for x in arrays)
    assert len(os.listdir("/proc/self/fd")) < 1000 and len(os.listdir(f"/proc/{pid}/fd")) < 100
    assert shared_mappings(pid) >= 1500
    del arrays
    eventually(lambda: shared_mappings() < mine + 300 and shared_mappings(pid) < its + 300)  # The ring may grow.


def test_impossible_shared_arrays_are_refused():
    with pytest.raises(MemoryError, match="more than this machine has"):
        abreast.empty(1 << 50, np.uint8)
    with pytest.raises(abreast.ArgumentError, match="objects"):
        abreast.share([object()])
    with pytest.raises(abreast.ArgumentError, match="negative"):
        abreast.zeros((2, -1))


def test_exit_stops_a_job_that_nobody_could_see():
    assert not is_running(int(run_script(ENDLESS)))


def test_exit_finishes_a_job_that_writes_to_a_file(tmp_path):
    run_script(f"""
        x = np.lib.format.open_memmap({str(tmp_path / "x.npy")!r}, "w+", np.uint32, (1 << 20,))
        for _ in range(3):
            abreast.submit(program.step, x, 1, global_size=x.size)
    """)
    assert (np.load(tmp_path / "x.npy") == 13).all()


def test_no_worker_outlives_a_killed_program():
    with start_script(ENDLESS + "    time.sleep(1000)") as script:
        pid = int(script.stdout.readline())
        script.kill()
    eventually(lambda: not is_running(pid))


def test_ctrl_c_ends_the_kernel_and_the_pool_goes_on():
    body = """
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pool, x = abreast.Pool(), np.zeros(64, np.uint32)
        def announce_the_launch(pending=pool.workers[0].station.process.pending):
            while all(reply.job is None for reply in list(pending.values())):
                time.sleep(0.01)
            print("running", flush=True)
        threading.Thread(target=announce_the_launch).start()
        try:
            pool.run(program.endless, x, global_size=64)
        except KeyboardInterrupt:
            pool.run(program.step, x, 7, global_size=64)
            print(x[0])
    """
    with start_script(body, start_new_session=True) as script:
        script.stdout.readline()
        os.killpg(script.pid, signal.SIGINT)
        assert script.communicate(timeout=120) == ("7\n", "")


@pytest.mark.parametrize("name", ["SIGINT", "SIGALRM"])
def test_a_signal_handler_may_raise_at_any_moment_of_a_small_launch(name):
    run_script(f"""
        import random, signal, threading
        signal.signal(signal.{name}, signal.default_int_handler)
        x, chance = np.zeros(64, np.uint32), random.Random(0)
        abreast.run(program.step, x, 1, global_size=64)
        for _ in range(100):
            try:
                go = threading.Event()
                def strike(go=go):
                    go.wait(), time.sleep(chance.random() / 1000), os.kill(os.getpid(), signal.{name})
                threading.Thread(target=strike).start()
                go.set()
                while True:
                    abreast.run(program.step, x, 1, global_size=64)
            except KeyboardInterrupt:
                expected = x * 3 + 1
            abreast.run(program.step, x, 1, global_size=64)
            assert (x == expected).all()
    """)


def test_a_program_without_standard_streams_runs_kernels_that_print():
    run_script("""
        for descriptor in 0, 1, 2:
            os.close(descriptor)
        sys.stdin = sys.stdout = sys.stderr = None
        x = np.zeros(1, np.int32)
        abreast.run(abreast.Program('kernel void k(global int *x) { printf("?"); *x = 1; }').k, x, global_size=1)
        assert x[0] == 1
    """)


def test_a_worker_comes_back_after_the_host_has_run_out_of_descriptors():
    out = run_script("""
        import resource, warnings
        warnings.simplefilter("ignore")
        pool, x = abreast.Pool(), np.zeros(1, np.uint32)
        pool.run(program.step, x, 1, global_size=1)
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (10, limits[1]))
        os.kill(pool.workers[0].pid, 9)
        print(pool.submit(program.step, x, 1, global_size=1).exception())
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        while pool.workers[0].state == "restarting":
            time.sleep(0.01)
        pool.run(program.step, x, 1, global_size=1)
    """)
    assert "Too many open files" in out


def test_a_forked_child_gets_a_pool_of_its_own():
    out = run_script("""
        import warnings
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        x, kept = np.zeros(64, np.uint32), abreast.share(np.full(64, 5, np.uint32))
        pool = abreast.Pool()
        abreast.run(program.step, x, 1, global_size=64)
        wait, go = os.pipe()
        if not (child := os.fork()):
            os.read(wait, 1)
            abreast.run(program.step, kept, 1, global_size=64)
            try:
                pool.run(program.step, x, 1, global_size=64)
            except abreast.AbreastError as error:
                print(kept[0], "parent" in str(error))
            sys.exit()
        del kept
        os.write(go, b".")
        assert os.waitpid(child, 0)[1] == 0
        pool.run(program.step, x, 1, global_size=64)
        print(x[0])
    """)
    assert out == "16 True\n4\n"


@pytest.mark.parametrize("nbytes", [1 << 20, 9 << 20])
def test_a_dropped_shared_array_gives_its_pages_back(nbytes):
    kept, dropped = abreast.share(np.ones(5 << 20, np.uint8)), abreast.share(np.ones(nbytes, np.uint8))
    descriptor = segment_of(dropped).descriptor
    before = os.fstat(descriptor).st_blocks * 512
    del dropped
    assert os.fstat(descriptor).st_blocks * 512 <= before - nbytes and kept.all()
