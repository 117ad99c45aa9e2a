"""The output of `gpumi markers`."""

from __future__ import annotations

import contextlib
from argparse import Namespace
from dataclasses import dataclass

from gpumi._api.target_scores import PLOTTED, TargetScores
from gpumi._display.ranked import Ranked
from gpumi._display.table import Table
from gpumi._drafts import draft_of
from gpumi.cli.output import write_result

_SHOWN, _MOST_PLOTTED = 5, 20  # for each target


@dataclass(frozen=True, eq=False, repr=False)
class _Best(Ranked):
    table: Table

    def _table(self, k: int | None) -> Table:
        return self.table


def write_markers(result: TargetScores, options: Namespace, notes: list[str]) -> None:
    """The best of each target, where other commands write the best of all."""
    is_on_screen = not options.output and options.format in (None, "table")
    table = result._long_table(result._best(options.top or (_SHOWN if is_on_screen else None), options.direction))
    notes = notes + [f"only those that go {options.direction}"] * bool(options.direction)
    with contextlib.ExitStack() as drafts:
        if options.plot:
            from matplotlib.figure import Figure  # not pyplot, which would look for a screen

            heat_map = result._heat_map(min(options.top or PLOTTED, _MOST_PLOTTED), options.direction)
            figure = Figure(figsize=heat_map.size, layout="constrained")
            heat_map.draw(figure.subplots())
            draft = drafts.enter_context(draft_of(options.plot))
            figure.savefig(draft, format=options.plot.suffix[1:].lower(), dpi=150)
        write_result(_Best(table), Namespace(**vars(options) | {"plot": None}), notes)
