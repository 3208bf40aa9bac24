"""Launches exported PTX through the CUDA driver API, with nothing of abreast's but the JSON beside it.

    abreast export examples/group_sums.cl --target ptx --output group_sums.ptx
    python examples/launch_ptx.py group_sums.ptx

`launch` works for any exported kernel. docs/il.md describes the convention that it follows.
"""

import json
import sys
from pathlib import Path

import numpy as np
from cuda.bindings import driver as cu


def check(result):
    status, *values = result
    if status != cu.CUresult.CUDA_SUCCESS:
        raise RuntimeError(status.name)
    return values[0] if values else None


def dtype_of(type):
    """The NumPy type for one of the JSON's."""
    match type["kind"]:
        case "scalar":
            return np.dtype(type["scalar"])
        case "vector":  # one of three lanes occupies four
            return np.dtype((type["scalar"], type["size"] // np.dtype(type["scalar"]).itemsize))
        case "array":
            return np.dtype((dtype_of(type["element"]), type.get("count", 1)))
        case "struct":
            fields = type["fields"]
            names, offsets = [field["name"] for field in fields], [field["offset"] for field in fields]
            formats = [dtype_of(field["type"]) for field in fields]
            return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": type["size"]})
    return np.dtype(np.uint8)


def launch(path, name, arguments, global_size, local_size):
    """Takes a contiguous array for a pointer, which it updates, and a size in bytes for a `local` pointer."""
    convention = json.loads(Path(f"{path}.json").read_text(encoding="utf-8"))
    if (convention["format"], convention["version"], convention["target"]) != ("abreast-il", 1, "ptx"):
        raise ValueError(f"{path} is not a PTX export of version 1")
    module = check(cu.cuModuleLoadData(Path(path).read_bytes() + b"\0"))
    function = check(cu.cuModuleGetFunction(module, name.encode()))

    values, buffers, shared_bytes = [], [], 0
    for parameter, argument in zip(convention["kernels"][name]["parameters"], arguments, strict=True):
        match parameter["passed_as"]:
            case "address":
                buffer = check(cu.cuMemAlloc(argument.nbytes))
                check(cu.cuMemcpyHtoD(buffer, argument.ctypes.data, argument.nbytes))
                buffers.append((buffer, argument))
                values.append(np.array(int(buffer), np.uint64))
            case "local_offset":
                shared_bytes += -shared_bytes % parameter["type"]["alignment"]
                values.append(np.array(shared_bytes, np.uint32))
                shared_bytes += argument
            case "value":
                values.append(np.zeros(1, dtype_of(parameter["type"])))
                values[-1][0] = argument

    block = [*local_size, 1, 1][:3]
    grid = [size // width for size, width in zip([*global_size, 1, 1], block, strict=False)]
    addresses = np.array([value.ctypes.data for value in values], np.uint64)
    most_shared = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    check(cu.cuFuncSetAttribute(function, most_shared, shared_bytes))  # more than 48 KiB has to be asked for
    check(cu.cuLaunchKernel(function, *grid, *block, shared_bytes, 0, addresses.ctypes.data, 0))
    check(cu.cuCtxSynchronize())
    for buffer, array in buffers:
        check(cu.cuMemcpyDtoH(array.ctypes.data, buffer, array.nbytes))
        check(cu.cuMemFree(buffer))
    check(cu.cuModuleUnload(module))


def open_device():
    check(cu.cuInit(0))
    check(cu.cuCtxSetCurrent(check(cu.cuDevicePrimaryCtxRetain(check(cu.cuDeviceGet(0))))))


def main(path):
    open_device()
    x, sums = np.arange(1 << 16, dtype=np.float32) % 10, np.zeros(256, np.float32)
    launch(path, "group_sums", [(3, 0.5), x, sums, 256 * 4], global_size=[x.size], local_size=[256])
    np.testing.assert_array_equal(sums, (0.5 * x + 3).reshape(256, 256).sum(axis=1))
    print(f"{sums.size} sums agree with NumPy")


if __name__ == "__main__":
    main(sys.argv[1])
