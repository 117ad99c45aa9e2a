"""One argument of a call, as blocks of like columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, Self

import numpy as np

from gpumi._arrays import HOST, HostArray, Space
from gpumi._inputs.block import Block


@dataclass(frozen=True)
class Features:
    argument: str  # its name in the call, for messages
    blocks: Sequence[Block]  # between them they hold each column once
    is_vector: bool = False  # given as 1-D
    home: Space = HOST  # where results go
    names: Sequence[str] | None = None
    labels: Mapping[int, HostArray] = field(default_factory=dict)  # by column: the values its codes stand for
    index: Any = None  # pandas' row labels
    annotations: Any = None  # a pandas frame of columns that an argument may name, but that are never scored
    unordered: frozenset[int] = frozenset()  # columns whose codes stand for text that `labels` does not list
    are_cells: bool = False  # the rows come from an AnnData

    @property
    def n_rows(self) -> int:
        return self.blocks[0].shape[0]

    @property
    def n_columns(self) -> int:
        return sum(block.shape[1] for block in self.blocks)

    def describe(self, position: int) -> str:
        """A column, as a message names it."""
        if self.is_vector:
            return self.argument
        return f"column {self.names[position] if self.names else int(position)!r} of {self.argument}"

    def named(self, names: Any) -> Self:
        if names is None:
            return self
        if isinstance(names, str) or not isinstance(names, Iterable):
            raise TypeError(f"names must list a name for each column, not be {names!r}")
        names = list(map(str, names))
        if len(names) != self.n_columns:
            raise ValueError(f"names lists {len(names)} names but {self.argument} has {self.n_columns} columns")
        if len(set(names)) < len(names):
            ((name, count),) = Counter(names).most_common(1)
            raise ValueError(f"names lists {name!r} {count} times; give each column a name of its own")
        return replace(self, names=names)

    def are_ordered(self, block: Block) -> HostArray:
        """Numbers, times and booleans have an order, and other labels have none. One answer may stand for all."""
        if block.kind != "labels" or not (self.labels or self.unordered):
            return np.ones(1, bool)
        return np.array([self._is_boolean(position) for position in block.positions.tolist()])

    def _is_boolean(self, position: int) -> bool:
        values = self.labels.get(position, ())
        return position not in self.unordered and all(isinstance(each, bool | np.bool_) for each in values)

    def check_same_length(self, other: Features) -> None:
        if other.n_rows != self.n_rows:
            raise ValueError(
                f"{self.argument} has {self.n_rows} rows but {other.argument} has {other.n_rows}; "
                "they need one row for each observation"
            )

    def missing_error(self, position: int) -> ValueError:
        return ValueError(f"{self.describe(position)} has missing values; fill them, or pass missing='category'")

    def take_rows(self, index: HostArray | None) -> Self:
        return self if index is None else replace(self, blocks=[block.take_rows(index) for block in self.blocks])

    def column(self, position: int) -> Self:
        """One column as a dense vector, whose messages name it."""
        block = next(each for each in self.blocks if position in each.origin)
        place = int(np.searchsorted(block.positions, position))
        column = replace(block.take_columns(slice(place, place + 1)).densified(), origin=range(1))
        labels = {0: self.labels[position]} if position in self.labels else {}
        names = self.names and [self.names[position]]
        argument = self.describe(position)
        return replace(self, argument=argument, blocks=[column], is_vector=True, labels=labels, names=names)

    def columns(self) -> Iterator[Self]:
        return map(self.column, range(self.n_columns))

    @classmethod
    def side_by_side(cls, parts: Sequence[Self]) -> Self:
        starts = list(zip(accumulate((each.n_columns for each in parts), initial=0), parts, strict=False))
        blocks = [replace(block, origin=block.positions + start) for start, each in starts for block in each.blocks]
        labels = {start + at: values for start, each in starts for at, values in each.labels.items()}
        names = [name for each in parts for name in each.names or ()]
        return replace(parts[0], blocks=blocks, is_vector=False, names=names, labels=labels)

    def split_off(self, position: int, argument: str) -> tuple[Self, Self]:
        """The table without one of its columns, and that column as `argument`. Nothing is copied."""
        kept = []
        for block in self.blocks:
            parts = [block]
            if position in block.positions:
                parts = block.where(block.positions < position) + block.where(block.positions > position)
            kept += [replace(part, origin=part.positions - (part.positions > position)) for part in parts]
        names = list(self.names or ())
        del names[position]
        labels = {at - (at > position): each for at, each in self.labels.items() if at != position}
        return replace(self, blocks=kept, names=names, labels=labels), replace(self.column(position), argument=argument)


def nearest_name_hint(wanted: str, names: Sequence[str]) -> str:
    """The end of a message about a name that is not among `names`."""
    import difflib

    folded = {name.strip().casefold(): name for name in reversed(names)}
    for nearest in difflib.get_close_matches(wanted.strip().casefold(), folded, n=1):
        return f"did you mean {folded[nearest]!r}?"
    return f"the columns are {', '.join(repr(name[:40]) for name in names[:8])}{', ...' * (len(names) > 8)}"


def column_names(names: Sequence[str] | None, positions: Sequence[int] | HostArray) -> list[str]:
    """The names of some columns; x0, x1, ... where the table has none."""
    return [f"x{position}" if names is None else names[position] for position in positions]


def target_names(Y: Features) -> list[str]:
    return list(Y.names or (f"y{position}" for position in range(Y.n_columns)))


def class_names(values: Iterable[Any]) -> list[str]:
    """A whole number is named the same whether or not a gap has made it a float."""
    return [str(int(each) if isinstance(each, float | np.floating) and each % 1 == 0 else each) for each in values]


def quantity_error(argument: str) -> ValueError:
    return ValueError(
        f"a 1-D {argument} stands for each of its classes against the rest, but this one is a quantity; use "
        "score_features, pass it as a table of one column, or pass discrete_y=True if its values are classes"
    )
