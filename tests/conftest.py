import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from tests.backends import BACKENDS, SLOW_BACKENDS, open_backend

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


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
