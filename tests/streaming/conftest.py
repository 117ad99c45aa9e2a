import pytest

from gpumi._streaming import limits


@pytest.fixture
def few_cells(monkeypatch):
    """Those of a wide table, for a narrow one."""
    monkeypatch.setattr(limits, "_PAIR_CELLS", 0)
