"""A measure's arguments: one that may be wide, and single columns to count it against."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpumi._arrays import Array
from gpumi._columns.bin_edges import BinsArgument
from gpumi._counting.counter import Counter
from gpumi._counting.job import Job, Reading
from gpumi._counting.sweep import in_column_order, sweep
from gpumi._counting.tally import Tally
from gpumi._counting.variable import Use, Variable, encode_variable
from gpumi._inputs.chunked import alike_if_chunked
from gpumi._inputs.options import Discrete, Missing, Placement
from gpumi._inputs.read import as_vector, read_arguments


class Argument(NamedTuple):
    name: str
    data: Any
    use: Use
    discrete: Discrete
    keyword: str = "discrete"


@dataclass(frozen=True)
class Question:
    job: Job
    wide: Reading
    wide_place: int  # among the arguments
    use: Use
    others: Sequence[Variable]  # in the arguments' order
    other_readings: Sequence[Reading]

    @classmethod
    def prepare(
        cls,
        arguments: Sequence[Argument],
        placement: Placement,
        bins: BinsArgument,
        missing: Missing,
        sample_weight: Any,
    ) -> Question:
        """The wide argument is the one with several columns, or else the first."""
        data = {argument.name: argument.data for argument in arguments} | {"sample_weight": sample_weight}
        if arguments[0].use != "table":  # a table of every level has to be made where all rows are
            data = alike_if_chunked(**data)
        sample_weight = data.pop("sample_weight")
        read = read_arguments(**data)
        place = next((place for place, features in enumerate(read) if features.n_columns > 1), 0)
        narrow = [(argument, as_vector(read[i])) for i, argument in enumerate(arguments) if i != place]
        required = [features for _, features in narrow] if missing == "drop" else []
        job = Job.prepare(
            read[place], placement, bins=bins, missing=missing, sample_weight=sample_weight, required=required
        )
        main = arguments[place]
        wide = job.reading(read[place], main.discrete, main.keyword, takes_edges=True)
        readings = [job.reading(features, argument.discrete, argument.keyword) for argument, features in narrow]
        others = [
            encode_variable(job, reading, argument.use) for (argument, _), reading in zip(narrow, readings, strict=True)
        ]
        return cls(job, wide, place, main.use, others, readings)

    def per_column(
        self, against: Variable, measure: Callable[[Tally], Sequence[Array]], *, keeps_cells: bool = False
    ) -> list[Array]:
        """Each of the arrays that `measure` gives, for all columns. A single row stands for every column."""
        xp = self.job.engine.space.xp

        def finish(_: Counter, tally: Tally) -> list[Array]:
            n_columns = tally.block.shape[1]
            arrays = [xp.broadcast_to(each, (n_columns, *each.shape[1:])) for each in measure(tally)]
            return [tally.block.positions, *arrays]

        pieces = sweep(self.job, self.wide, against, finish, use=self.use, keeps_cells=keeps_cells)
        return in_column_order(*zip(*pieces, strict=True))

    def answer(self, nats: Array, unit: float) -> Array:
        """One value for each column, where the caller expects it. Call it outside `call_scope`."""
        home = self.wide.features.home
        with home.current():
            values = home.result(nats) if unit == 1 else home.result(nats) / unit
        return values[0] if self.wide.features.is_vector else values
