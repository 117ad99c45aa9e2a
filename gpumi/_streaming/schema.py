"""What all batches must agree on: the columns, their kinds, and the code of each label."""

from __future__ import annotations

import decimal
import hashlib
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gpumi._arrays import HostArray, Space
from gpumi._inputs.block import Block, Kind
from gpumi._inputs.features import Features

KINDS: tuple[Kind, ...] = ("numbers", "labels", "times")
NUMBERS, LABELS, TIMES, UNSEEN = range(4)  # a column that has only been missing may still become anything

# Booleans are their own codes, so that they need no translating on a device.
_BOOLEANS = {"number:0": 0, "number:1": 1}
_CODE_BITS = 53  # what float64 holds


@dataclass(frozen=True)
class Schema:
    """The columns of one argument. It is never changed: a batch that brings something new gives another."""

    argument: str
    kinds: HostArray
    names: Sequence[str] | None = None
    overflowed: frozenset[int] = frozenset()  # columns in which a file of version 1 had pooled labels

    @classmethod
    def of(cls, features: Features) -> Self:
        """The schema of a first batch."""
        return cls(features.argument, np.full(features.n_columns, UNSEEN, np.int8)).with_batch(features)

    def is_all(self, features: Features) -> bool:
        """Whether every column is known to be of the kind that this batch starts with."""
        return bool((self.kinds == KINDS.index(features.blocks[0].kind)).all())

    def outline(self) -> Features:
        """The columns, without rows."""
        blocks = self._with_their_kinds([Block.of(np.empty((0, len(self.kinds))))])
        return Features(self.argument, blocks, self.argument == "y", names=self.names)

    def features(self, blocks: Sequence[Block]) -> Features:
        """Buffered rows, with the kinds of their columns again. Labels other than booleans count as text."""
        parts = self._with_their_kinds(blocks)
        texts = (each.columns_where(lambda codes: codes > 1) for each in parts if each.kind == "labels")
        unordered = frozenset(position for each in texts for position in each.tolist())
        return replace(self.outline(), blocks=parts, home=Space.of(blocks[0].specimen), unordered=unordered)

    def with_batch(self, features: Features) -> Self:
        schema = self._with_columns(features.argument, features.n_columns, features.names)
        for block in features.blocks:
            kind = KINDS.index(block.kind)
            for part in block.where(schema.kinds[block.positions] != kind):
                schema = schema._with_kinds(_with_values(part), kind)
        return schema

    def merged(self, other: Schema) -> Self:
        schema = self._with_columns(other.argument, len(other.kinds), other.names)
        for kind in range(len(KINDS)):
            schema = schema._with_kinds(np.flatnonzero(other.kinds == kind), kind)
        return replace(schema, overflowed=schema.overflowed | other.overflowed)

    def _with_their_kinds(self, blocks: Sequence[Block]) -> list[Block]:
        kinds = np.where(self.kinds == UNSEEN, NUMBERS, self.kinds)
        return [
            replace(part, kind=kind)
            for block in blocks
            for number, kind in enumerate(KINDS)
            for part in block.where(kinds[block.positions] == number)
        ]

    def _with_columns(self, argument: str, n_columns: int, names: Sequence[str] | None) -> Self:
        if {argument, self.argument} == {"y", "Y"}:
            raise ValueError("the targets are 1-D in some rows and a table in others; every batch needs the same form")
        if n_columns != len(self.kinds):
            raise ValueError(
                f"{self.argument} has {n_columns} columns but earlier rows had {len(self.kinds)}; "
                "every batch needs the same columns"
            )
        if names is None or (self.names is not None and (self.argument == "y" or list(names) == self.names)):
            return self
        for name, earlier in zip(names, self.names or (), strict=False):
            if name != earlier:
                raise ValueError(
                    f"{self.argument} has column {name!r} where earlier rows had {earlier!r}; "
                    "every batch needs the same columns, in the same order"
                )
        return replace(self, names=list(names))

    def _with_kinds(self, positions: HostArray, kind: int) -> Self:
        positions = positions[self.kinds[positions] != kind]
        if not len(positions):
            return self
        for position in positions[self.kinds[positions] != UNSEEN][:1]:
            raise ValueError(
                f"{self.outline().describe(position)} holds {KINDS[kind]} but held {KINDS[self.kinds[position]]} in "
                "earlier rows; give it one type in every batch"
            )
        kinds = self.kinds.copy()
        kinds[positions] = kind
        return replace(self, kinds=kinds)


def with_label_codes(block: Block, labels: Mapping[int, HostArray]) -> Block:
    """The block with codes that depend on nothing but the label, in place of those that hold for one batch."""
    if block.kind != "labels" or labels.keys().isdisjoint(block.positions.tolist()):
        return block
    values = block.read().astype(np.float64, order="F")
    for position, column in zip(block.positions.tolist(), values.T, strict=True):
        if position in labels:
            is_present = column == column
            used, places = np.unique(column[is_present].astype(np.int64), return_inverse=True)
            column[is_present] = np.array([code_of(each) for each in labels[position][used].tolist()])[places]
    return Block(values, block.positions, block.kind)


def code_of(label: Any) -> int:
    return label_code(_key(label))


def label_code(key: str) -> int:
    if key in _BOOLEANS:
        return _BOOLEANS[key]
    digest = hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> (64 - _CODE_BITS)


def _key(label: Any) -> str:
    """Text that is equal where labels are, whatever their type."""
    if isinstance(label, str):
        return "text:" + str.__str__(label)
    if isinstance(label, numbers.Real | decimal.Decimal | np.bool_):
        return f"number:{int(label) if abs(label) < np.inf and label == int(label) else float(label)}"  # type: ignore[operator, arg-type]
    return f"other:{label}"


def _with_values(block: Block) -> HostArray:
    """The positions of the columns that have any value. A device's array is taken at its word, which spares a wait."""
    may_be_empty = block.dtype.kind == "f" and isinstance(block.values, np.ndarray)
    return block.columns_where(lambda values: values == values) if may_be_empty else block.positions
