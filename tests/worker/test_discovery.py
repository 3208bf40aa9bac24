"""Finding devices among drivers that are made here to be empty, doubled, unregistered or broken."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from abreast import children
from abreast.errors import ArgumentError, DeviceError, DeviceWarning
from abreast.protocol import Device
from abreast.runtime import discovery
from abreast.testing import Faulty

DRIVERS = {
    "two": {"DEVICES": 2},
    "other": {},
    "empty": {"DEVICES": 0},
    "crash": {"CRASH": 1},
    "hang": {"HANG": 1},
    "narrow": {"BITS": 32},
    "nvidia": {"VENDOR": 0x10DE},
}


@pytest.fixture(scope="module")
def drivers(tmp_path_factory):
    directory = tmp_path_factory.mktemp("drivers")
    for name, changes in DRIVERS.items():
        macros = {"NAME": f'"{name}"', "DEVICES": 1, "VENDOR": 0x1002, "BITS": 64} | changes
        options = [f"-D{macro}={value}" for macro, value in macros.items()]
        source = Path(__file__).with_name("fake_icd.c")
        subprocess.run(["cc", "-shared", "-fPIC", *options, source, "-o", directory / f"{name}.so"], check=True)
    return directory


@pytest.fixture
def install(drivers, tmp_path, monkeypatch):
    """Makes this a machine with no device but the CPU and the drivers named."""
    for variable in ("ABREAST_DEVICES", "OCL_ICD_FILENAMES"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.setattr(discovery, "_found", {"cuda": []})

    def install(*names):
        for index, name in enumerate(names):
            (tmp_path / f"{index}.icd").write_text(f"{drivers / name}.so\n")

    return install


def ids(spec=None):
    return [device.id for device in discovery.resolve(spec)]


def test_a_machine_with_no_driver_has_its_cpu(install):
    assert [device.id for device in discovery.devices()] == ids() == ["cpu"]
    with pytest.raises(ArgumentError, match=r"no GPU can be used.*cpu"):
        ids("gpu")


def test_broken_drivers_are_reported_and_hide_no_other(install, monkeypatch):
    monkeypatch.setenv("ABREAST_PROBE_TIMEOUT", "4")
    install("hang", "crash", "empty", "uninstalled", "narrow", "two")
    _, first, second, *broken = discovery.devices()
    assert (first.id, first.name, first.problem, second.id) == ("opencl:0", "two GPU", None, "opencl:1")
    reasons = ["hung", "crashed (Aborted), saying: assertion failed", "has no device", "does not load", "32 bits"]
    for device, reason in zip(broken, reasons, strict=True):
        assert reason in device.problem
    with pytest.warns(DeviceWarning) as warned:
        assert ids() == ["opencl:0", "opencl:1", "cpu"]
    assert len(warned) == 2
    with pytest.raises(DeviceError, match="hung"):
        ids("opencl:2")


def test_a_driver_that_is_registered_twice_is_listed_once(install, drivers, tmp_path, monkeypatch):
    (tmp_path / "link.so").symlink_to(drivers / "two.so")
    monkeypatch.setenv("OCL_ICD_FILENAMES", str(tmp_path / "link.so"))
    install("two", "two")
    assert [device.id for device in discovery.devices()] == ["cpu", "opencl:0", "opencl:1"]


def test_one_gpu_under_two_platforms_counts_once_and_can_be_named_by_either(install):
    install("two", "other")
    assert ids("gpu") == ["opencl:0", "opencl:1"]
    assert discovery.resolve("opencl:2")[0].name == "other GPU"


def test_cuda_is_preferred_unless_it_has_a_problem(install):
    install("nvidia")
    uuid = (b"n" + bytes(14) + b"\1").hex()
    discovery._found["cuda"] = [Device("cuda:0", "GPU", "gpu", "cuda", hardware=uuid)]
    assert ids() == ["cuda:0", "cpu"]
    discovery._found["cuda"] = [Device("cuda:0", "GPU", "gpu", "cuda", "install the extra")]
    with pytest.warns(DeviceWarning, match="install the extra"):
        assert ids() == ["opencl:0", "cpu"]


@pytest.mark.parametrize("status", [0, 100], ids=["a GPU", "every GPU hidden"])
def test_only_a_machine_with_a_gpu_is_told_to_install_the_extra(install, tmp_path, monkeypatch, status):
    source = f"int cuInit(unsigned flags) {{ return {status}; }}".encode()
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", tmp_path / "libcuda.so.1"], input=source, check=True)
    (tmp_path / "cuda.py").touch()  # It hides the real package, and has no `bindings`.
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    discovery._found.clear()
    problems = {device.id: "abreast[cuda]" in device.problem for device in discovery.devices()[1:]}
    assert problems == ({} if status else {"cuda:0": True})


def test_a_driver_without_its_icd_file_is_found(install, drivers, tmp_path, monkeypatch):
    (tmp_path / "libnvidia-opencl.so.1").symlink_to(drivers / "nvidia.so")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.delenv("OCL_ICD_VENDORS")
    assert "nvidia GPU" in [device.name for device in discovery.devices()]


@pytest.mark.parametrize("value", ["{drivers}/other.so", "{vendors}/1.icd"])
def test_the_loaders_variable_may_name_one_driver(install, drivers, tmp_path, monkeypatch, value):
    install("two", "other")
    monkeypatch.setenv("OCL_ICD_VENDORS", value.format(drivers=drivers, vendors=tmp_path))
    assert [device.name for device in discovery.devices()[1:]] == ["other GPU"]


def test_specs(install, monkeypatch):
    install("two")
    assert ids("cpu") == ["cpu"]
    assert "opencl" not in discovery._found
    assert ids(("cpu", "gpu", "cpu")) == ["cpu", "opencl:0", "opencl:1", "cpu"]
    assert ids(discovery.devices()[2]) == ["opencl:1"]
    assert [fault for _, fault in discovery.assign(["cpu", Faulty("cpu", "slow", 2, 3)])] == [None, ("slow", 2, 3)]
    monkeypatch.setenv("ABREAST_DEVICES", " opencl:1, cpu,")
    assert ids() == ["opencl:1", "cpu"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("cuda:3", r"'cuda:3', but there is no such device.*cpu .*opencl:0 \(other GPU\)"),
        ("tpu", "'tpu', but there is no such device"),
        ([], "names 0 devices"),
        (["cpu"] * 1000, "names 1000 devices"),
        (0, "holds 0"),
        (["cpu", None], "holds None"),
    ],
)
def test_bad_specs(install, spec, message):
    install("other")
    with pytest.raises(ArgumentError, match=message):
        ids(spec)


def test_listing_loads_no_driver_and_ignores_modules_beside_the_script(tmp_path):
    script = """if True:
        import pathlib
        from abreast.runtime import discovery
        for name in ("abreast", "select", "ctypes", "msgspec"):
            pathlib.Path(name + ".py").write_text("raise SystemExit('shadowed')")
        assert discovery.devices()[0].id == "cpu"
        maps = pathlib.Path("/proc/self/maps").read_text()
        assert not any(library in maps for library in ("libOpenCL", "libpocl", "libcuda"))
    """
    (tmp_path / "script.py").write_text(script)
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True)


def test_children_import_this_abreast_wherever_it_was_found(tmp_path):
    (tmp_path / "abreast").symlink_to(Path(children.__file__).parent)
    (tmp_path / "where.py").write_text("import abreast; print(abreast.__file__)")
    script = "from abreast import children; import os; os.chdir('/'); children.start('where').wait()"
    output = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True).stdout
    assert os.fsdecode(output).strip() == str(tmp_path / "abreast/__init__.py")
