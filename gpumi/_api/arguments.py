"""A measure's arguments: one that may be wide, and single columns to count it against."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpumi._arrays import Array
from gpumi._columns.reading import Reading, Use
from gpumi._counting.call import Call, Keywords
from gpumi._counting.make_targets import joined, read_target
from gpumi._counting.sweep import per_column
from gpumi._engines.finisher import Finisher
from gpumi._inputs.chunked import alike_if_chunked
from gpumi._inputs.read import as_vector, names_columns, read_arguments
from gpumi._statistics.sums import Sums, Wanted
from gpumi._statistics.target import Target


@dataclass(frozen=True)
class Arguments:
    call: Call
    wide: Reading
    wide_place: int  # among the arguments
    narrow: Sequence[Sequence[Reading]]  # in the arguments' order; the columns of each

    @classmethod
    def read(cls, passed: Mapping[str, Any], /, **uses: Use) -> Arguments:
        """Read a measure's `locals()`, given the use of each argument.

        The wide argument is the first with several columns, or else the first of all.
        """
        keywords = Keywords.of(passed)
        data = {name: passed[name] for name in (*uses, "sample_weight")}
        if "table" not in uses.values():  # a table of every level has to be made where all rows are
            data = alike_if_chunked(**data)
        keywords = replace(keywords, sample_weight=data.pop("sample_weight"))
        read = read_arguments(**data)
        is_several = "x" in uses and any(names_columns(data.get("given"), each) for each in read if not each.is_vector)
        widths = (features.n_columns for features in read[: 2 if is_several else None])
        place = next((place for place, width in enumerate(widths) if width > 1), 0)
        columns = [
            [each] if at == place else list(each.columns()) if is_several and at == 2 else [as_vector(each)]
            for at, each in enumerate(read)
        ]
        required = [each for at, some in enumerate(columns) for each in some if at != place]
        call = Call.start(read[place], keywords, required if keywords.missing == "drop" else [])
        readings = [
            [call.reading(each, use, role, is_main=at == place) for each in some]
            for at, (some, use, role) in enumerate(zip(columns, uses.values(), "xyz", strict=False))
        ]
        return cls(call, readings.pop(place)[0], place, readings)

    @property
    def finisher(self) -> Finisher:
        return self.call.engine.finisher

    def targets(self) -> list[Target]:
        return [joined(self.call, [read_target(self.call, each) for each in readings]) for readings in self.narrow]

    def measure(
        self, target: Target, measure: Callable[[Sums], Sequence[Array]], correction: Any = None
    ) -> list[Array]:
        """Each of the arrays that `measure` gives, for all columns of the wide argument."""
        wanted = Wanted(self.call.keywords.missing == "drop", correction == "miller_madow")
        return per_column(self.call, self.wide, target, measure, wanted)

    def answer(self, nats: Array, *, is_ratio: bool = False) -> Array:
        """The result in the caller's unit, array library and device. Call it outside `call_scope`."""
        home = self.wide.features.home
        unit = 1 if is_ratio else self.call.keywords.unit
        with home.current():
            values = home.result(nats) if unit == 1 else home.result(nats) / unit
        return values[0] if self.wide.features.is_vector else values
