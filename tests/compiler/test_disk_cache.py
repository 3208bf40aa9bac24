import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from abreast.compiler import cache, clang, preprocess
from abreast.program import Program


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ABREAST_CACHE_DIR", str(tmp_path))
    return tmp_path


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_cached_program_needs_no_clang(monkeypatch):
    source = "kernel void k(global int *o) { *o = N; }"
    first, other = Program(source, "-DN=1"), Program(source, "-DN=2")
    monkeypatch.setattr(clang, "run", None)
    assert Program(source, ["-D", "N=1"]).unit == first.unit
    assert first.unit.key != other.unit.key


@pytest.mark.parametrize("macro", ["__DATE__", "__TIME__"])
def test_the_date_and_time_are_not_those_of_an_earlier_build(monkeypatch, macro):
    arguments, texts = preprocess._ARGUMENTS, set()
    for now in ("0", "100000"):
        monkeypatch.setattr(preprocess, "_ARGUMENTS", (*arguments, "-source-date-epoch", now))
        texts.add(Program(f"kernel void k(global char *o) {{ *o = {macro}[*o]; }}").unit.text)
    assert len(texts) == 2


def test_keys_keep_their_parts_and_the_tools_apart(monkeypatch):
    keys = {cache.key("ab", "c"), cache.key("a", "bc"), cache.key(b"ab", "c"), cache.key(("ab", "c"))}
    monkeypatch.setattr(cache, "_toolchain", lambda: b"another release")
    assert len(keys | {cache.key("ab", "c")}) == 5


@pytest.mark.parametrize("damage", [lambda _: b"", lambda entry: entry[:-1], lambda entry: entry[:-1] + b"?"])
def test_a_damaged_entry_is_made_again(folder, damage):
    cache.cached("test", [], lambda: b"first")
    (entry,) = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.cached("test", [], lambda: b"second") == b"second"
    assert cache.cached("test", [], lambda: b"third") == b"second"


def test_a_directory_that_cannot_be_written(folder, monkeypatch):
    (folder / "file").touch()
    monkeypatch.setenv("ABREAST_CACHE_DIR", str(folder / "file/cache"))
    assert cache.cached("test", [], lambda: b"made") == b"made"


def test_concurrent_writers(folder):
    def use(number):
        return cache.cached("test", [number // 8], lambda: bytes([number // 8]) * 100_000)

    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(use, range(160)))
    assert results == [bytes([number // 8]) * 100_000 for number in range(160)]
    assert len(entries(folder)) == 20


def test_the_least_recently_used_go_and_strangers_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 256 * 250_000)
    monkeypatch.setattr(cache, "key", lambda _, number: f"{number:064x}")
    for number in (1, 2):
        cache.cached("test", [number], lambda: bytes(100_000))
    (folder / "00/notes.txt").write_bytes(bytes(300_000))
    for entry in entries(folder):
        os.utime(entry, (1, 1))
    cache.cached("test", [1], bytes)
    cache.cached("test", [3], lambda: bytes(100_000))
    assert {entry.name.lstrip("0") for entry in entries(folder)} == {"1.test", "3.test", "notes.txt"}


def test_where_it_lives(folder, monkeypatch):
    monkeypatch.delenv("ABREAST_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "xdg"))
    assert cache.directory() == folder / "xdg/abreast"
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    monkeypatch.setenv("HOME", str(folder))
    assert cache.directory() == folder / ".cache/abreast"
