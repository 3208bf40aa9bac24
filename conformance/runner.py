"""Runs files of tests on a device, and judges the results."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

import abreast
from conformance import exceptions, piglit

_UNWRITTEN = 0xA5  # so that a kernel that does nothing can't pass for one that writes zeros
_TIMEOUT = 300


class Result(NamedTuple):
    file: str
    test: str
    status: Literal["passed", "passed once amended", "failed", "skipped"]
    detail: str = ""


def run_files(device: str, folder: Path, files: list[str], jobs: int) -> Iterator[Result]:
    """Nearly all of the time goes into compiling, so each process has a pool of its own."""
    with ProcessPoolExecutor(jobs, get_context("spawn")) as processes:
        for results in processes.map(partial(_run_on, device, folder), files):
            yield from results


def _run_on(device: str, folder: Path, file: str) -> list[Result]:
    return run_file(_pool(device), folder, file)


@cache
def _pool(device: str) -> abreast.Pool:
    return abreast.Pool(device)


def run_file(pool: abreast.Pool, folder: Path, file: str) -> list[Result]:
    config, tests = piglit.read(folder / file)
    names = [test.settings.get("name", "") for test in tests] or ["build"]
    if reason := exceptions.reason_to_skip(file, config):
        return [Result(file, name, "skipped", reason) for name in names]
    must_fail = config.settings.get("expect_build_fail") == "true"
    source = (folder / file).with_name(config.settings.get("program_source_file", Path(file).name))
    try:
        program = abreast.Program.from_file(source, config.settings.get("build_options", ""))
    except abreast.CompileError as error:
        return [Result(file, name, "passed" if must_fail else "failed", str(error)) for name in names]
    if must_fail:
        return [Result(file, "build", "failed", "it should not have compiled")]
    return [_run_test(pool, program, file, test) for test in tests] or [Result(file, "build", "passed")]


def _run_test(pool: abreast.Pool, program: abreast.Program, file: str, test: piglit.Section) -> Result:
    name = test.settings.get("name", "")
    inputs, outputs = [piglit.argument(text) for text in test.inputs], [piglit.argument(text) for text in test.outputs]
    local_size: tuple[int, ...] | int | None = test.sizes("local_size")
    room = 1
    amendments = exceptions.amendments(file, name)
    for amendment in amendments:
        _amend(outputs[0], inputs, amendment)
        local_size, room = amendment.local_size or local_size, room * amendment.room
    memory = {each.index: np.full(room * each.padded.nbytes, _UNWRITTEN, np.uint8) for each in inputs + outputs}
    for given in (each for each in inputs if each.given):
        memory[given.index][: given.padded.nbytes] = given.padded.ravel().view(np.uint8)
    try:
        kernel = program[test.settings["kernel_name"]]
        pool.run(
            kernel,
            *(_as_parameter(memory[index], parameter) for index, parameter in enumerate(kernel.parameters)),
            global_size=test.sizes("global_size") or 1,
            local_size=local_size,
            global_offset=test.sizes("global_offset"),
            timeout=_TIMEOUT,
        )
    except (abreast.AbreastError, ValueError) as error:  # the latter for a buffer of the wrong size
        return Result(file, name, "failed", f"{type(error).__name__}: {error}")
    for output in outputs:
        if mismatch := _mismatch(output, memory[output.index][: output.padded.nbytes]):
            return Result(file, name, "failed", mismatch)
    if amendments:
        return Result(file, name, "passed once amended", "; ".join(amendment.reason for amendment in amendments))
    return Result(file, name, "passed")


def _amend(output: piglit.Argument, inputs: list[piglit.Argument], amendment: exceptions.Amendment) -> None:
    output.tolerance += amendment.tolerance
    if amendment.result:
        operands, result = amendment.result
        pairs = zip(inputs, operands, strict=True)
        matches = [np.isclose(each.values, np.float32(value), rtol=0, atol=0, equal_nan=True) for each, value in pairs]
        output.values[np.logical_and.reduce(matches)] = result


def _as_parameter(memory: NDArray[np.uint8], parameter: Any) -> Any:
    """Piglit passes bytes, whatever type the kernel declares."""
    if parameter.space == "local":
        return abreast.Local(memory.nbytes)
    if parameter.space == "private":
        return np.frombuffer(memory, parameter.dtype)[0]
    return memory.view(parameter.dtype.base)


def _mismatch(output: piglit.Argument, memory: NDArray[np.uint8]) -> str:
    expected = output.values
    found = memory.view(expected.dtype).reshape(len(expected), -1)[:, : expected.shape[1]]
    right = found == expected
    with np.errstate(all="ignore"):
        if expected.dtype.kind == "f":
            allowed = output.tolerance * (np.spacing(abs(expected)).astype(float) if output.in_ulps else 1)
            right |= np.isnan(found) & np.isnan(expected) | (abs(found.astype(float) - expected) <= allowed)
        else:
            right |= abs(found.astype(object) - expected.astype(object)) <= output.tolerance
    wrong = [f"[{at}] is {found.flat[at]!s}, not {expected.flat[at]!s}" for at in np.flatnonzero(~right)[:4]]
    return f"argument {output.index}: {'; '.join(wrong)}" if wrong else ""
