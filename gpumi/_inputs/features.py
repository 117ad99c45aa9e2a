"""One argument of a call, as blocks of like columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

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
        return (
            f"column {self.names[position]!r} of {self.argument}"
            if self.names
            else (f"column {position} of {self.argument}")
        )

    def take_rows(self, index: HostArray | None) -> Self:
        return self if index is None else replace(self, blocks=[block.take_rows(index) for block in self.blocks])


def column_names(names: Sequence[str] | None, positions: Sequence[int] | HostArray) -> list[str]:
    """The names of some columns; x0, x1, ... where the table has none."""
    return [f"x{position}" if names is None else names[position] for position in positions]
