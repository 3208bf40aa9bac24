"""Arguments for global and constant pointers: which objects are taken as arrays, and which are refused."""

from typing import Any

import numpy as np

from abreast.compiler.unit import Parameter
from abreast.errors import ArgumentError
from abreast.plan import dtypes
from abreast.plan.aliasing import overlaps_itself
from abreast.plan.arrays import Array, HostArray, Kept
from abreast.plan.values import describe

_DLPACK_HOST_DEVICES = (1, 3, 11)  # ordinary memory, and that pinned by CUDA or ROCm


class PointerRule:
    """Checks what is given for one pointer parameter."""

    def __init__(self, kernel: str, index: int, parameter: Parameter, written: bool) -> None:
        self._kernel, self._index, self._written = kernel, index, written
        self._name, self._layout = parameter.name, parameter.layout
        self._is_raw = dtypes.is_raw(self._layout)
        inner = dtypes.innermost(self._layout)
        self._is_triple = isinstance(inner.element, str) and inner.count == 3
        self._accepted: set[dtypes.DType] = set()
        self._usual = None if self._is_triple else parameter.dtype.base

    def take(self, value: Any) -> HostArray | Kept | None:
        if type(value) is np.ndarray:
            flags = value.flags
            if value.dtype is self._usual and flags.c_contiguous and (not self._written or flags.writeable):
                return HostArray(value)  # Most launches need no other test.
        elif isinstance(value, Kept):
            if value.dtype is not self._usual:
                self._check_type(value.dtype, value.shape)
            return value.base or value
        elif value is None:
            return None

        array = self._as_array(value)
        self._check_type(array.dtype, array.shape)
        if self._written and not array.flags.writeable:
            raise self._refuse(
                "is read-only, but the kernel writes to it. Pass a writable array, such as np.array({0})."
            )
        if not array.flags.c_contiguous:
            self._check_strides(array)
        if self._is_raw and array.itemsize:
            array = array.view((np.void, array.itemsize))  # bytes are never swapped
        return HostArray(array)

    def _as_array(self, value: Any) -> Array:
        """A view of the object's own memory, never a copy."""
        if isinstance(value, np.ndarray):
            if type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):
                raise self._refuse(
                    "is a masked array, but a kernel sees no mask. "
                    "Pass {0}.filled(value), or {0}.data to ignore the mask."
                )
            return np.asarray(value)
        if not isinstance(value, np.generic):
            try:
                return np.asarray(memoryview(value))
            except (TypeError, ValueError, BufferError, NotImplementedError):
                pass
        has_dlpack = hasattr(value, "__dlpack_device__")
        try:
            if has_dlpack and value.__dlpack_device__()[0] in _DLPACK_HOST_DEVICES:
                return np.from_dlpack(value)
        except (TypeError, ValueError, BufferError, RuntimeError) as error:
            raise self._refuse("does not share its memory by DLPack ({1}). Pass a NumPy array.", error) from error
        is_pyopencls = hasattr(value, "context") and type(value).__module__.startswith("pyopencl")
        if has_dlpack or is_pyopencls or hasattr(value, "__cuda_array_interface__"):
            raise self._refuse(
                "lives on a device, and abreast takes only arrays in host memory for now. "
                "Pass a host copy, such as {0}.get() in CuPy and PyOpenCL or {0}.cpu() in PyTorch."
            )
        wrapped = f"[{self._name}]" if np.isscalar(value) else self._name
        raise self._refuse(
            "is {1}, but the kernel takes an array of {2}. Pass np.array({3}, {4}).",
            describe(value),
            self._layout.name,
            wrapped,
            dtypes.numpy_spelling(self._layout, self._index),
        )

    def _check_type(self, dtype: dtypes.DType, shape: tuple[int, ...]) -> None:
        if dtype not in self._accepted:
            if not dtypes.accepts(self._layout, dtype):
                problem = dtypes.mismatch(self._name, self._index, self._layout, dtype, self._written)
                raise ArgumentError(f"{self._kernel}: {problem}")
            self._accepted.add(dtype)
        if self._is_triple and dtype.names is None and shape[-1:] == (3,):
            raise self._refuse(
                "has shape {1}, but a {2} occupies four numbers. "
                "Pass an array of shape {3}, or declare a pointer to scalars and use vload3 and vstore3.",
                shape,
                dtypes.innermost(self._layout).name,
                (*shape[:-1], 4),
            )

    def _check_strides(self, array: Array) -> None:
        steps = [
            abs(stride) for length, stride in zip(array.shape, array.strides, strict=True) if length > 1 and stride
        ]
        if steps != sorted(steps, reverse=True):
            raise self._refuse(
                "is not in C order (shape {1}, strides {2}), so it is unclear in which order the kernel should see it. "
                "Pass {0}.T for the order in memory, or np.ascontiguousarray({0}) for the order of its indices.",
                array.shape,
                array.strides,
            )
        if self._written and overlaps_itself(array):
            raise self._refuse(
                "overlaps itself (shape {1}, strides {2}), but the kernel writes to it. Pass a copy: np.array({0}).",
                array.shape,
                array.strides,
            )

    def _refuse(self, problem: str, *details: object) -> ArgumentError:
        """In `problem`, {0} is the parameter's name and the details follow."""
        return ArgumentError(f"{self._kernel}: {self._name} {problem.format(self._name, *details)}")
