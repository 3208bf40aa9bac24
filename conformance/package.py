"""Fetches piglit's OpenCL tests. None of them is part of this repository."""

import shutil
import subprocess
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

HOME = Path(__file__).parent.parent / ".conformance"
_WANTED = ("tests/cl/program/", "generated_tests/cl/")


class Unavailable(Exception):
    """The tests can't be had on this machine."""


def fetch() -> Path:
    """The folder of the tests, which are downloaded if they are not there yet."""
    folder = HOME / "piglit"
    if folder.is_dir():
        return folder
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        raise Unavailable("piglit comes from Debian's package, and this machine has no apt-get")
    HOME.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=HOME) as scratch:
        download = subprocess.run(["apt-get", "download", "piglit"], cwd=scratch, capture_output=True, text=True)
        if download.returncode:
            raise Unavailable(f"`apt-get download piglit` failed (try `apt-get update`): {download.stderr.strip()}")
        _extract(next(Path(scratch).glob("*.deb")), Path(scratch, "piglit"))
        with suppress(OSError):  # another process was quicker
            Path(scratch, "piglit").rename(folder)
    return folder


def _extract(package: Path, folder: Path) -> None:
    """The whole package unpacks to 2 GB, so it is streamed."""
    with (
        subprocess.Popen(["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE) as unpacking,
        tarfile.open(fileobj=unpacking.stdout, mode="r|") as archive,
    ):
        for member in archive:
            name = member.name.rpartition("/piglit/")[2]
            if name.startswith(_WANTED) and member.isfile() and ".." not in Path(name).parts:
                content = archive.extractfile(member)
                assert content is not None
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content.read())
    if unpacking.returncode or not folder.is_dir():
        raise Unavailable(f"{package.name} holds no OpenCL tests that can be read")


def files(folder: Path) -> list[str]:
    """Each file of tests, relative to the folder."""
    return sorted(
        str(path.relative_to(folder)) for path in folder.rglob("*") if path.suffix in (".cl", ".program_test")
    )
