import os
import re

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from tests.backends import BACKENDS, FURTHER_BACKENDS, SLOW_BACKENDS, open_backend
from tests.cuda.card import most_telling_first

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure():
    """Workers inherit this. With one on each core, the idle threads of BLAS and PyTorch would only spin."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_itemcollected(item):
    """The README's test command leaves out the CUDA emulator, and the repeats on further back ends."""
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    backends = {
        parameters.get(name) for name in ("backend", "any_backend", "engine") if isinstance(parameters.get(name), str)
    }
    # Numba's kernels compile for each type and layout, so only the engines' own tests try them at once.
    further = FURTHER_BACKENDS if item.path.parent.name == "engines" else FURTHER_BACKENDS | {"numba"}
    if backends & further or item.path.parent.name == "cuda" or "emulated" in item.fixturenames:
        item.add_marker("slow")


@pytest.hookimpl(trylast=True)  # after -k has chosen
def pytest_collection_modifyitems(items):
    """The two longest tests start first, one in each half of the list that workers share out."""
    if os.environ.get("GPUMI_REQUIRE_GPU") == "1":  # ci/gpu, whose time may run out
        items[:] = most_telling_first(items)
    longest = [item for item in items if getattr(item, "originalname", "") == "test_the_emulated_tests_pass_under"]
    items[:] = [item for item in items if item not in longest]
    for place, item in enumerate(longest):
        items.insert(place * (len(items) + 1) // 2, item)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _unless_lacking((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _unless_lacking((yield))


def _unless_lacking(report):
    """Under GPUMI_REQUIRE_ALL=1, a skip for something that could have been installed is a failure."""
    if os.environ.get("GPUMI_REQUIRE_ALL") == "1" and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if re.search("could not import|not installed|no module named", reason, re.IGNORECASE):
            report.outcome, report.longrepr = "failed", f"{reason}, and GPUMI_REQUIRE_ALL=1 forbids skipping"
    return report


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture(params=[name for name in BACKENDS if name not in SLOW_BACKENDS])
def backend(request):
    with open_backend(request.param) as opened:
        yield opened


@pytest.fixture(params=BACKENDS)
def any_backend(request):
    with open_backend(request.param) as opened:
        yield opened
