"""The compiled kernels' cache may cost time, and never a result."""

import ast
import importlib
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from gpumi._engines.numba import compiling
from tests.test_package import run_python

FOLDER = Path(compiling.__file__).parent
HELPER = """
from .compiling import inline

@inline
def factor():
    return 2
"""
KERNEL = """
from .compiling import kernel
from .helper import factor

@kernel
def scaled(values):
    return values[1] * factor()
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    """The real `compiling.py`, beside a kernel that compiles quickly."""
    folder = tmp_path / "kernels"
    folder.mkdir()
    shutil.copy(compiling.__file__, folder)
    for name, text in {"__init__": "", "helper": HELPER, "entry": KERNEL}.items():
        (folder / f"{name}.py").write_text(text)
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return folder


def run(folder, dtypes=("i8",)):
    """What a fresh import computes for each dtype, and how many signatures it found in the cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder.parent)
        scaled = importlib.import_module("kernels.entry").scaled
    for name in [name for name in sys.modules if name.partition(".")[0] == "kernels"]:
        del sys.modules[name]
    return [scaled(np.array([1, 21], dtype)) for dtype in dtypes], scaled.stats.cache_hits.total()


def cached(folder):
    files = sorted((folder / "__pycache__").iterdir())
    assert files
    return files


def test_a_changed_helper_is_noticed_whatever_its_size_and_date(package):
    assert [run(package), run(package)] == [([42], 0), ([42], 1)]
    helper = package / "helper.py"
    before = helper.stat()
    helper.write_text(HELPER.replace("2", "3"))
    os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [run(package), run(package)] == [([63], 0), ([63], 1)]
    assert len(cached(package)) == 1


def test_a_copy_with_equal_sources_keeps_its_kernels(package, tmp_path):
    run(package)
    copy = shutil.copytree(package, tmp_path / "elsewhere/kernels", copy_function=shutil.copyfile)
    assert run(copy) == ([42], 1)


DAMAGES = {
    "empty": lambda own, other: b"",
    "cut in the seal": lambda own, other: own[:20],
    "cut in the code": lambda own, other: own[:-100],
    "a flipped bit": lambda own, other: own[:900] + bytes([own[900] ^ 1]) + own[901:],
    "another signature": lambda own, other: other,
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_is_replaced(package, damage):
    dtypes = ("i8", "f4")
    run(package, dtypes)
    contents = [path.read_bytes() for path in cached(package)]
    for path, own, other in zip(cached(package), contents, contents[::-1], strict=True):
        path.write_bytes(DAMAGES[damage](own, other))
    assert [run(package, dtypes), run(package, dtypes)] == [([42, 42], 0), ([42, 42], 2)]


def test_an_empty_index_of_numbas_own_cache_is_ignored(package):
    (package / "entry.py").write_text(KERNEL.replace("@kernel", "@__import__('numba').njit(cache=True)"))
    run(package)
    for path in cached(package):
        path.write_bytes(b"")
    (package / "entry.py").write_text(KERNEL)
    assert [run(package), run(package)] == [([42], 0), ([42], 1)]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_write_that_fails_halfway_misleads_no_later_process(package):
    run(package, ["i8"])
    (package / "helper.py").write_text(HELPER.replace("2", "3"))
    code = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)); "
    code += "import numpy as np; from kernels.entry import scaled; print(scaled(np.float32([1, 21])))"
    assert run_python("-Bc", code, cwd=package.parent, env=os.environ | {"NUMBA_CACHE_DIR": ""}) == "63.0\n"
    assert 2000 in [path.stat().st_size for path in cached(package)]
    assert run(package, ["f4", "i8"]) == ([63, 63], 0)


def test_a_file_that_can_be_neither_read_nor_written(package):
    run(package)
    (path,) = cached(package)
    path.unlink()
    path.mkdir()
    assert run(package) == ([42], 0)


def test_kernels_use_nothing_of_gpumi_that_the_cache_does_not_watch():
    n_compiled = 0
    for path in FOLDER.parents[1].rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        imports = [each for each in nodes if isinstance(each, ast.ImportFrom) and each.module.startswith("gpumi")]
        outside = [each for each in imports if not each.module.startswith(compiling.__package__)]
        unwatched = {name.asname or name.name for each in outside for name in each.names}
        for function in nodes:
            if {"kernel", "inline"} & set(map(ast.unparse, getattr(function, "decorator_list", ()))):
                n_compiled += 1
                used = {each.id for line in function.body for each in ast.walk(line) if isinstance(each, ast.Name)}
                assert path.parent == FOLDER
                assert not used & unwatched, function.name
    assert n_compiled > 20
