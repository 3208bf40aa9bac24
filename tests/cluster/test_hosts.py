from abreast.cluster.hosts import divide_host
from abreast.cluster.messages import Resources
from abreast.protocol import Device


def node(name, gpus, cores=range(8), cpu=True):
    """As with CUDA_VISIBLE_DEVICES, ids count the GPUs that it sees. The test's choices are their hardware."""
    devices = [(gpu, Device(f"cuda:{at}", "gpu", "gpu", "cuda", hardware=gpu)) for at, gpu in enumerate(gpus)]
    return Resources(name, "host", tuple(cores), devices + [("cpu", Device("cpu", "cpu", "cpu", "cpu"))] * cpu)


def test_nodes_divide_the_gpus_and_cores_that_both_see():
    assert divide_host([node("b", "WXYZ"), node("a", "WXYZ")]) == [
        (["X", "Z", "cpu"], (4, 5, 6, 7)),
        (["W", "Y", "cpu"], (0, 1, 2, 3)),
    ]


def test_each_dask_cuda_worker_gets_the_gpu_that_it_lists_first():
    nodes = [node("c", "XYZ", cpu=False), node("a", "YZX", cpu=False), node("b", "ZXY", cpu=False)]
    assert [devices for devices, _ in divide_host(nodes)] == [["X"], ["Y"], ["Z"]]


def test_a_gpu_that_is_all_a_node_sees_stays_with_it():
    assert [devices for devices, _ in divide_host([node("a", "XY"), node("b", "Y")])] == [["X", "cpu"], ["Y", "cpu"]]


def test_nodes_with_cores_of_their_own_keep_them():
    assert [cores for _, cores in divide_host([node("a", "", [0, 1]), node("b", "", [2])])] == [(0, 1), (2,)]


def test_more_nodes_than_gpus_or_cores_share():
    assert divide_host([node(name, "X", [3], cpu=False) for name in "ab"]) == [(["X"], (3,))] * 2
