"""Results that can write a report."""

from __future__ import annotations

import os
from typing import Any

from gpumi._display.ranked import Ranked


class Reported(Ranked):
    def to_html(self, path: str | os.PathLike[str], X: Any = None, y: Any = None, **keywords: Any) -> None:
        """Write one self-contained page: what to check, a chart, and the ranking.

        A result keeps none of its data. Pass the `X`, `y` and keywords that gave it, and the page also explains the
        best columns, and checks them for missingness, copies and values held as text.
        """
        from gpumi._api.review import write_report

        write_report(self, path, X, y, keywords)
