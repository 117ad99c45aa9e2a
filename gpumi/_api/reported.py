"""Results that can write a report."""

from __future__ import annotations

import os
from abc import abstractmethod
from pathlib import Path
from typing import Any

from gpumi._display.ranked import Ranked
from gpumi._display.report import Review, as_page
from gpumi._drafts import draft_of
from gpumi._report.review import Scores, review

REPORTED_ROWS = 100


class Reported(Ranked):
    def to_html(self, path: str | os.PathLike[str], X: Any = None, y: Any = None, **keywords: Any) -> None:
        """Write one self-contained page: what to check, a chart, and the ranking.

        A result keeps none of its data. Pass the `X`, `y` and keywords that gave it, and the page also explains the
        best columns, and checks them for missingness, copies and values held as text.
        """
        page = as_page(self._table(REPORTED_ROWS), self._review(X, y, keywords))
        with draft_of(Path(path)) as draft:
            draft.write_text(page, encoding="utf-8")

    def _review(self, X: Any, y: Any, keywords: dict[str, Any]) -> Review:
        passed = keywords | {"X": X, "y": y}
        return review(self, self._column_scores(passed), passed)

    @abstractmethod
    def _column_scores(self, passed: dict[str, Any]) -> Scores | None: ...
