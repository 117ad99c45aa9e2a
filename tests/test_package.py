"""What a fresh interpreter sees: imports, compilation, examples and docs."""

import doctest
import os
import re
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import gpumi

ROOT = Path(__file__).parents[1]
LARGE_CALL = "import gpumi, numpy as np; y = np.arange(2000) % 2; X = np.tile(y[:, None], 400); "
LARGE_CALL += "assert np.allclose(gpumi.mutual_info(X, y), np.log(2))"


def run_python(*arguments, **keywords):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_small_call_imports_nothing_heavy():
    code = "import gpumi, sys; gpumi.score_features([['a'], ['b']], [0, 1]); print(*sys.modules)"
    assert not {"numba", "scipy", "narwhals", "cupy"} & set(run_python("-c", code).split())


def test_everything_works_without_numba():
    run_python("-c", f"import sys; sys.modules['numba'] = None; {LARGE_CALL}")


@pytest.mark.slow
def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    """A file in the way of each cache directory stops even root."""
    shutil.copytree(Path(gpumi.__file__).parent, tmp_path / "gpumi", ignore=shutil.ignore_patterns("__pycache__"))
    blocker = tmp_path / "gpumi/_engines/numba/__pycache__"
    blocker.touch()
    environment = {**os.environ, **dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocker))}
    code = f"{LARGE_CALL}; import sys; print(sys.modules['gpumi._engines.numba.counting'].__file__)"
    assert run_python("-c", code, cwd=tmp_path, env=environment).startswith(str(tmp_path))


@pytest.mark.parametrize("engine", ["array_api", "numba"])
def test_input_is_not_copied(engine):
    X, y = np.zeros((20_000, 8000), np.uint8), np.arange(20_000) % 2
    gpumi.score_features(X[:100], y[:100], engine=engine)
    tracemalloc.start()
    gpumi.score_features(X, y, engine=engine)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < X.nbytes / 4


def test_lenses_example():
    printed = run_python(ROOT / "examples/lenses.py")
    assert re.findall(r"= ([\d.]+)", printed) == ["0.693147", "0.431827", "0.261320"]
    assert re.findall(r"(\w+) +score", printed) == ["tear_rate", "astigmatic", "prescription", "age"]


@pytest.mark.parametrize("name", gpumi.__all__)
def test_docstring_examples(name):
    public = getattr(gpumi, name)
    assert public.__doc__
    for example in doctest.DocTestFinder().find(public, globs=vars(gpumi) | {"np": np}):
        assert not doctest.DocTestRunner().run(example).failed


def _page_name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=_page_name)
def test_docs_run_and_their_links_lead_somewhere(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / target).exists()
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": "docs"}
    for excuse, code in re.findall(r"(<!-- not run.*\n)?```python\n((?s:.*?))```", text):
        if not excuse:
            for package in re.findall(r"(?:import|from) (torch|anndata)", code):
                pytest.importorskip(package)
            exec(compile(code, page.name, "exec"), scope)
