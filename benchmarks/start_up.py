"""From a new process to its first result, cold and warm, through the library and the command.

python benchmarks/start_up.py [DEVICE...]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import gpu, seconds

import abreast
from abreast.runtime import self_test

SOURCE = """
kernel void scale(float a, global const float *x, global float *y) {
    y[get_global_id(0)] = a * exp(x[get_global_id(0)]);
}"""
SCRIPT = """
import numpy as np, abreast
x, y = np.zeros((2, 1000), np.float32)
abreast.run(abreast.Program.from_file("scale.cl").scale, 2, x, y, global_size=1000)
assert (y == 2).all()
"""
BY_HAND = "import numpy as np; np.save('z.npy', 2 * np.exp(np.load('x.npy', mmap_mode='r')))"
FILE_ITEMS = 1 << 26


def python(*words, **environment):
    return lambda: subprocess.run(
        [sys.executable, *words], env=os.environ | environment, check=True, stdout=subprocess.DEVNULL
    )


def show(label, taken):
    print(f"  {label:56} {taken * 1e3:7.1f} ms", flush=True)


def on_device(device):
    first_result = python("-c", SCRIPT, ABREAST_DEVICES=device)
    show("start to first result and exit, empty cache", seconds(first_result, 1, 0))
    show("the same, warm cache", seconds(first_result, 3, 0))
    with abreast.Pool(device) as pool:
        station = pool.workers[0].station
        show("self-test, on a running worker", seconds(lambda: station.loop.call(self_test.run(station)).result()))
        x, y = np.zeros((2, 1000), np.float32)
        source = SOURCE.replace("a *", f"{time.time()}f * a *")
        for label in "a new kernel, source to result", "the same source again":
            show(label, seconds(lambda: pool.run(abreast.Program(source).scale, 2, x, y, global_size=1000), 1, 0))
    words = f"-m abreast run scale.cl scale --global-size {FILE_ITEMS} a=2 x=x.npy --out y=y.npy:{FILE_ITEMS}".split()
    show("abreast run, a 256 MiB file to another", seconds(python(*words, ABREAST_DEVICES=device), 2, 0))
    assert np.allclose(np.load("y.npy"), np.load("z.npy"))


if __name__ == "__main__":
    devices = sys.argv[1:] or list(filter(None, (gpu(), "cpu")))
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        Path("scale.cl").write_text(SOURCE)
        np.save("x.npy", np.linspace(0, 1, FILE_ITEMS, dtype=np.float32))
        timed = "import numpy, time; t = time.perf_counter(); import abreast; print(time.perf_counter() - t)"
        show(
            "import abreast, beyond NumPy",
            min(float(subprocess.check_output([sys.executable, "-c", timed])) for _ in range(3)),
        )
        show("NumPy, the same 256 MiB file to another", seconds(python("-c", BY_HAND), 2, 0))
        for device in devices:
            print(device)
            os.environ["ABREAST_CACHE_DIR"] = tempfile.mkdtemp(dir=directory)
            on_device(device)
