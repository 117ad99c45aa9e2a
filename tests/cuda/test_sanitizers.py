"""The emulated tests again under the sanitizers, and planted bugs to show that each check can fail."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.backends import files_using_backends
from tests.cuda import compiled, planted
from tests.cuda.needs import IS_THOROUGH, need_compiler, need_nvrtc

ROOT = Path(__file__).parents[2]
RUNTIMES = {"address,undefined": ["libasan.so", "libubsan.so"], "thread": ["libtsan.so"]}


def run_sanitized(sanitizer, *arguments):
    """Python, with the sanitizer's runtime loaded first as it must be."""
    need_compiler()
    asked = (["g++", f"-print-file-name={name}"] for name in (*RUNTIMES[sanitizer], "libstdc++.so"))
    preload = [subprocess.check_output(command, text=True).strip() for command in asked]
    if not all(map(os.path.isabs, preload)):
        pytest.skip(f"{' or '.join(RUNTIMES[sanitizer])} is not installed for g++")
    settings = {
        "GPUMI_SANITIZE": sanitizer,
        "LD_PRELOAD": " ".join(preload),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16",
        "TSAN_OPTIONS": "halt_on_error=1:ignore_noninstrumented_modules=1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | settings, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_no_file_with_emulated_tests_imports_polars_at_the_top():
    """It crashes under ThreadSanitizer without a word."""
    assert not [path for path in files_using_backends() if re.search(r"(?m)^(import|from) polars", path.read_text())]


@pytest.mark.parametrize("sanitizer", RUNTIMES)
def test_the_emulated_tests_pass_under(sanitizer):
    options = ["-k", "cuda-emulated", "-qxs", "-p", "no:cacheprovider"]  # -s, or a report would die with the process
    files = [path for path in files_using_backends() if IS_THOROUGH or path.parent.name in ("cuda", "engines")]
    status, output = run_sanitized(sanitizer, "-m", "pytest", *options, *files)
    assert status == 0, output[-6000:]
    assert re.search(r"\d+ passed", output)


def test_the_run_that_bugs_are_planted_in_passes_without_one():
    planted.run(planted.NO_BUG)


@pytest.mark.parametrize("name", planted.BUGS)
def test_a_planted_bug_is_noticed(name):
    bug = planted.BUGS[name]
    if bug.noticed_by:
        status, output = run_sanitized(bug.noticed_by, "-m", "tests.cuda.planted", name)
        assert status != 0
        assert bug.symptom in output
    else:
        with pytest.raises((RuntimeError, TypeError), match=bug.symptom):
            planted.run(bug)


@pytest.mark.parametrize(
    ("right", "wrong", "fault"),
    [
        (
            "atomicAdd(&tables[cell * n_columns + column], u64(total))",
            "tables[cell * n_columns + column] += total",
            "atomic",
        ),
        ("flip & 8 ? words[w ^ 2] : words[w]", "words[w ^ flip / 4]", "local memory"),
    ],
)
def test_a_planted_bug_shows_in_the_compiled_kernel(right, wrong, fault):
    need_nvrtc()
    from gpumi._engines.cuda.kernel import source

    name = "count_across<Int32, Window>"
    kernel = compiled.compile_kernels(source("count.cu").replace(right, wrong), [name], 90)[name]
    assert fault in " ".join(compiled.faults(name, kernel))
