import os
import runpy
import signal
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import scipy.cluster.vq
import scipy.sparse.linalg

import abreast


@cache
def example(name):
    return runpy.run_path(Path(__file__).parents[2] / "examples" / f"{name}.py")


def test_heat(pair):
    expected = plate = np.random.default_rng(0).random((200, 300), np.float32)
    for _ in range(30):
        now, expected = expected, expected.copy()
        around = now[1:-1, :-2] + now[1:-1, 2:] + now[:-2, 1:-1] + now[2:, 1:-1]
        expected[1:-1, 1:-1] += 0.2 * (around - 4 * now[1:-1, 1:-1])
    np.testing.assert_allclose(example("heat")["heat"](pair, plate, 30), expected, rtol=1e-4)


def check_conjugate_gradients(pool, **keywords):
    cg = example("conjugate_gradients")
    matrix, b = cg["laplacian"](50), np.random.default_rng(0).random(2500)
    np.testing.assert_allclose(cg["solve"](pool, matrix, b, **keywords), scipy.sparse.linalg.spsolve(matrix, b))


def test_conjugate_gradients(pair):
    check_conjugate_gradients(pair)


@pytest.mark.parametrize("workers", [1, 2])
def test_conjugate_gradients_survive_a_killed_worker(device, workers, even_split):
    with abreast.Pool([device] * workers) as pool, pytest.warns(abreast.DeviceWarning, match="SIGKILL"):
        victim = pool.workers[-1].pid
        check_conjugate_gradients(pool, each_iteration=lambda number: number == 40 and os.kill(victim, signal.SIGKILL))


def test_n_body(pair):
    n_body, bodies = example("n_body"), np.random.default_rng(0).random((300, 4), np.float32)
    at, mass, velocity = bodies[:, :3].astype(float), bodies[:, 3], 0
    for _ in range(10):
        to = at - at[:, None]
        velocity += 1e-3 * (to * (mass * ((to**2).sum(2) + n_body["SOFTENING"]) ** -1.5)[..., None]).sum(1)
        at += 1e-3 * velocity
    np.testing.assert_allclose(n_body["simulate"](pair, bodies, 10, 1e-3)[:, :3], at, atol=1e-5)


def test_k_means(pair):
    pixels = np.random.default_rng(0).integers(0, 256, (20_000, 3), np.uint8)
    guess = pixels[:5] + np.random.default_rng(1).random((5, 3))
    expected, _ = scipy.cluster.vq.kmeans2(pixels.astype(float), guess, iter=5, minit="matrix")
    np.testing.assert_allclose(example("k_means")["k_means"](pair, pixels, guess, 5), expected, atol=0.2)
