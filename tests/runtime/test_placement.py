import os

import pytest

from abreast.errors import ArgumentError
from abreast.protocol import Device
from abreast.runtime.placement import Topology, place, read_topology

CPU = Device("cpu", "cpu", "cpu", "cpu")
POCL = Device("opencl:0", "pocl", "cpu", "opencl")
TWO_SOCKETS = Topology(tuple(range(16)), {core: core // 8 for core in range(16)}, 16)


def gpu(node):
    return Device("cuda:0", "gpu", "gpu", "cuda", numa_node=node)


def test_cpu_workers_divide_the_cores():
    assert place([CPU, POCL], None, TWO_SOCKETS).cores == (tuple(range(8)), tuple(range(8, 16)))


def test_every_worker_gets_a_core_where_there_are_too_few():
    assert place([CPU] * 3, None, Topology((4, 5), {}, 2)).cores == ((4,), (5,), (4,))
    assert place([gpu(None), CPU], None, Topology((4,), {}, 1)).cores == ((4,), (4,))


def test_gpus_sit_on_their_node_and_the_cpu_leaves_them_cores():
    first, second, cpu = place([gpu(1), gpu(0), CPU], None, TWO_SOCKETS).cores
    assert (first, second) == (tuple(range(8, 16)), tuple(range(8)))
    assert set(range(16)) - set(cpu) == {0, 8, 9}


def test_a_node_outside_the_affinity_mask_is_ignored():
    assert place([gpu(1)], None, TWO_SOCKETS._replace(cores=(0, 1))).cores == ((0, 1),)


def test_a_quota_limits_cores_and_copy_threads():
    placement = place([CPU], None, TWO_SOCKETS._replace(quota=4))
    assert (len(placement.cores[0]), placement.copy_threads) == (4, 3)


def test_given_cores_override():
    assert place([CPU, gpu(0)], [[3, 2], range(9, 11)], TWO_SOCKETS).cores == ((2, 3), (9, 10))


@pytest.mark.parametrize(
    ("cores", "message"),
    [
        ([[0]], "the pool has 2 workers"),
        (4, "the pool has 2 workers"),
        ([0, 1], r"cores\[0\] is 0"),
        ([[0], []], "at least one core"),
        ([[0], [99]], r"cores\[1\] names 99"),
        ([[0], ["1"]], "names '1'"),
    ],
)
def test_bad_cores_are_refused(cores, message):
    with pytest.raises(ArgumentError, match=message):
        place([CPU, CPU], cores, TWO_SOCKETS)


@pytest.mark.parametrize(
    "limits",
    [
        {
            "proc/self/cgroup": "0::/a/b",
            "sys/fs/cgroup/a/b/cpu.max": "max 1000",
            "sys/fs/cgroup/a/cpu.max": "2500 1000",
        },
        {
            "proc/self/cgroup": "5:memory:/a\n4:cpu,cpuacct:/hidden",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "3000",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "1000",
        },
    ],
)
def test_the_topology_is_read_from_the_system(tmp_path, monkeypatch, limits):
    files = {"sys/devices/system/node/node0/cpulist": "0-1,4-5", "sys/devices/system/node/node1/cpulist": "2-3,6-7"}
    for core in range(8):
        files[f"sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list"] = f"{core % 4},{core % 4 + 4}"
    for name, text in (files | limits).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(7)))
    topology = read_topology(tmp_path)
    assert (topology.cores, topology.nodes[6], topology.quota) == ((0, 4, 1, 5, 2, 6, 3), 1, 3)
