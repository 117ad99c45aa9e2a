"""A measure's arguments: one that may be wide, and single columns to count it against."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpumi._arrays import Array
from gpumi._columns.reading import Reading, Use
from gpumi._counting.call import Call, Keywords
from gpumi._counting.sweep import per_column
from gpumi._counting.targets import read_target
from gpumi._engines.array_api import Wanted
from gpumi._inputs.chunked import alike_if_chunked
from gpumi._inputs.read import as_vector, read_arguments
from gpumi._statistics.sums import Sums
from gpumi._statistics.target import Target


@dataclass(frozen=True)
class Arguments:
    call: Call
    wide: Reading
    wide_place: int  # among the arguments
    narrow: Sequence[Reading]  # in the arguments' order

    @classmethod
    def read(cls, passed: Mapping[str, Any], /, **uses: Use) -> Arguments:
        """From a measure's `locals()`, and the use of each argument. The wide one has several columns, or is first."""
        keywords, data = Keywords.of(passed), {name: passed[name] for name in (*uses, "sample_weight")}
        if "table" not in uses.values():  # a table of every level has to be made where all rows are
            data = alike_if_chunked(**data)
        keywords = replace(keywords, sample_weight=data.pop("sample_weight"))
        read = read_arguments(**data)
        place = next((place for place, features in enumerate(read) if features.n_columns > 1), 0)
        read = [features if at == place else as_vector(features) for at, features in enumerate(read)]
        required = read[:place] + read[place + 1 :] if keywords.missing == "drop" else []
        call = Call.start(read[place], keywords, required)
        readings = [
            call.reading(features, use, role, is_main=at == place)
            for at, (features, use, role) in enumerate(zip(read, uses.values(), "xyz", strict=False))
        ]
        return cls(call, readings.pop(place), place, readings)

    def targets(self) -> list[Target]:
        return [read_target(self.call, reading) for reading in self.narrow]

    def measure(
        self, target: Target, measure: Callable[[Sums], Sequence[Array]], correction: Any = None
    ) -> list[Array]:
        """Each of the arrays that `measure` gives, for all columns of the wide argument."""
        wanted = Wanted(self.call.keywords.missing == "drop", correction == "miller_madow")
        return per_column(self.call, self.wide, target, measure, wanted)

    def answer(self, nats: Array, *, is_ratio: bool = False) -> Array:
        """One value for each column, where the caller expects it. Call it outside `call_scope`."""
        home, unit = self.wide.features.home, 1 if is_ratio else self.call.keywords.unit
        with home.current():
            values = home.result(nats) if unit == 1 else home.result(nats) / unit
        return values[0] if self.wide.features.is_vector else values
