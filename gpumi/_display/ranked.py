"""What every ranked result can do once it can make a table of itself."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from gpumi._display.plot import draw_bars, figure_size
from gpumi._display.table import Table
from gpumi._display.text import as_html, as_text
from gpumi._inputs.options import is_integer

SHOWN_ROWS = 20


class Ranked(ABC):
    """A dataclass that derives from this needs `repr=False`."""

    _shown_rows: ClassVar[int] = SHOWN_ROWS

    @abstractmethod
    def _table(self, k: int | None) -> Table:
        """The best `k` rows, or all."""

    def __repr__(self) -> str:
        return as_text(self._table(self._shown_rows))

    def _repr_html_(self) -> str:
        return as_html(self._table(self._shown_rows))

    def to_pandas(self) -> Any:
        """Every row, best first, as a pandas DataFrame."""
        return optional("pandas", "to_pandas").DataFrame(dict(self._table(None).columns))

    def to_polars(self) -> Any:
        """Every row, best first, as a Polars DataFrame."""
        columns = self._table(None).columns.items()
        plain = {name: values.tolist() if values.dtype == object else values for name, values in columns}
        return optional("polars", "to_polars").DataFrame(plain)

    def plot(self, k: int | None = None, *, ax: Any = None) -> Any:
        """The first `k` rows, or as many as are printed, on `ax` or a new matplotlib figure. Returns the axes."""
        table = self._table(self._shown_rows if k is None else checked_count(k))
        if ax is None:
            _, ax = optional("matplotlib.pyplot", "plot").subplots(figsize=figure_size(table), layout="constrained")
        draw_bars(table, ax)
        return ax


def checked_count(k: int) -> int:
    if not is_integer(k) or k < 0:
        raise ValueError(f"k must be a whole number, 0 or more, not {k!r}")
    return k


def optional(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f"{purpose} needs {package} (pip install {package}): {error}") from error
