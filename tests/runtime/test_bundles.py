import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from latches import submit_to_faulty
from runtime_kernels import CASES, program

import abreast
from abreast import doctor
from abreast.replay import Replay
from abreast.runtime.discovery import resolve
from abreast.testing import Faulty

pytestmark = pytest.mark.filterwarnings("ignore::abreast.DeviceWarning")
STORED = Path(__file__).with_name("bundle-1.zip")


def command(*words):
    return subprocess.run([sys.executable, "-m", "abreast", *map(str, words)], capture_output=True, text=True)


def save_incident(path, fault, case="in_place", kernels=program, **keywords):
    kernel, arguments, _, _ = CASES[case](np.copy, 4096)
    with abreast.Pool([Faulty("cpu", fault), *["cpu"] * (fault != "bitflip")]) as pool:
        job = submit_to_faulty(pool, kernels[kernel.name], *arguments, global_size=4096, max_chunk=256, **keywords)
    job.result().incidents[0].save(path)
    return path


@pytest.mark.parametrize(
    ("fault", "case", "verdicts"),
    [
        ("constant", "gather", [False, True]),
        ("stale", "count", [False]),
        ("crash", "in_place", [True]),
        ("hang", "in_place", [True]),
    ],
)
def test_a_replay_tells_the_wrong_outputs_from_the_right(tmp_path, pool, fault, case, verdicts):
    replay = Replay(save_incident(tmp_path / "bundle.zip", fault, case))
    assert [comparison.agrees for comparison in replay.run(pool)] == verdicts
    assert len(replay.manifest.devices[0].listings) >= 2


def test_a_disagreement_keeps_both_outputs_even_of_an_il_program(tmp_path, pools):
    program.export("llvm", tmp_path / "program.ll")
    loaded = abreast.Program.from_il(tmp_path / "program.ll")
    replay = Replay(save_incident(tmp_path / "bundle.zip", "bitflip", kernels=loaded, verify="full"))
    assert sorted(comparison.differing_bytes for comparison in replay.run(pools("cpu"))) == [0, 1]


def test_a_tile_of_a_flat_index_replays(tmp_path, pools):
    kernel = abreast.Program("""kernel void k(global const int *x, global int *y) {
        size_t i = get_global_id(0);
        y[i % 300 * 200 + i / 300] = x[i];
    }""").k
    x, y = np.arange(60_000, dtype=np.int32), np.zeros(60_000, np.int32)
    with abreast.Pool([Faulty("cpu", "bitflip", after_chunks=1)], memory_limit=x.nbytes) as pool:
        pool.run(kernel, x, y, global_size=x.size, verify="full").incidents[0].save(tmp_path / "bundle.zip")
    replay = Replay(tmp_path / "bundle.zip")
    assert replay.chunk.pitch == 300
    assert sorted(comparison.differing_bytes for comparison in replay.run(pools("cpu"))) == [0, 1]


def test_a_stored_bundle_of_version_1_replays(device):
    done = command("replay", STORED, "--devices", device)
    assert done.returncode == 0, done.stderr
    assert "differs from the wrong result" in done.stdout and "matches the accepted result" in done.stdout


def rewritten(path, name, change):
    with zipfile.ZipFile(STORED) as source, zipfile.ZipFile(path, "w") as target:
        for member in source.namelist():
            target.writestr(member, change(source.read(member)) if member == name else source.read(member))


def edited(path, edit):
    def change(text):
        edit(manifest := json.loads(text))
        return json.dumps(manifest)

    rewritten(path, "manifest.json", change)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(STORED.read_bytes()[:-100]), "damaged"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: zipfile.ZipFile(path, "w").close(), "manifest.json"),
        (lambda path: rewritten(path, "inputs/0.bin", lambda data: data[::-1]), "does not match its hash"),
        (lambda path: edited(path, lambda manifest: manifest.update(version=2)), "Upgrade"),
        (lambda path: edited(path, lambda manifest: manifest["chunk"].update(array_bytes=[4])), "does not fit"),
        (lambda path: edited(path, lambda manifest: manifest["chunk"].update(stop=[1 << 40, 1, 1])), "outside"),
        (lambda path: None, "No such file"),
    ],
)
def test_a_damaged_bundle_gets_a_sentence(tmp_path, damage, message):
    damage(tmp_path / "bundle.zip")
    done = command("replay", tmp_path / "bundle.zip", "--devices", "cpu")
    assert done.returncode == 1 and message in done.stderr and "Traceback" not in done.stderr


def test_the_doctor_passes_healthy_devices(device):
    done = command("doctor", "--json", "--devices", f"{device},cpu", "--burn", 0.2)
    verdict = json.loads(done.stdout)
    assert done.returncode == 0 and verdict["healthy"] and verdict["together"]["keys_checked"]
    assert all(each["upload_bytes_per_second"] > 0 for each in verdict["devices"])


@pytest.mark.parametrize("fault", ["constant", "bitflip", "crash"])
def test_the_doctor_finds_a_faulty_device(fault):
    finding = doctor.examine_alone(Faulty("cpu", fault), resolve("cpu")[0], 0)
    assert finding.status == "faulty" and "cpu" in finding.problems[0]
