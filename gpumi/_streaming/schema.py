"""What all batches must agree on: the columns, their kinds, and one code for each label."""

from __future__ import annotations

import decimal
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from gpumi._arrays import HostArray, slices
from gpumi._inputs.block import Block, Kind
from gpumi._inputs.features import Features

KINDS: tuple[Kind, ...] = ("numbers", "labels", "times")
NUMBERS, LABELS, TIMES, UNSEEN = range(4)  # a column that has only been missing may still become anything

# Booleans are their own codes, so that they need no translating on a device.
_BOOLEANS = {"number:0": 0, "number:1": 1}
_OTHER = 2  # shared by the labels past max_levels
_FIRST_CODE = 3


@dataclass(frozen=True)
class Schema:
    """Of one argument. It is never changed: a batch that brings something new gives another."""

    argument: str
    kinds: HostArray
    names: Sequence[str] | None = None
    vocabularies: Mapping[int, Mapping[str, int]] = field(default_factory=dict)  # in order of first appearance
    overflowed: frozenset[int] = frozenset()  # columns with labels past max_levels

    @classmethod
    def unseen(cls, argument: str, n_columns: int) -> Self:
        return cls(argument, np.full(n_columns, UNSEEN, np.int8))

    def outline(self) -> Features:
        """The columns, without rows."""
        kinds = np.where(self.kinds == UNSEEN, NUMBERS, self.kinds)
        groups = ((kind, np.flatnonzero(kinds == number)) for number, kind in enumerate(KINDS))
        blocks = [Block(np.empty((0, len(at))), at, kind) for kind, at in groups if len(at)]
        return Features(self.argument, blocks, self.argument == "y", names=self.names)

    def with_batch(self, features: Features, max_levels: int) -> tuple[Self, list[Block]]:
        """The schema after a batch, and the batch's blocks with their labels in its codes."""
        schema = self._with_columns(features.n_columns, features.names)
        for block in features.blocks:
            kind = KINDS.index(block.kind)
            differs = np.flatnonzero(schema.kinds[block.positions] != kind)
            if len(differs):
                part = block.take_columns(differs)
                schema = schema._with_kinds(part.positions[_has_values(part)], kind)
        if not features.labels:
            return schema, list(features.blocks)
        growth = _Growth(schema, max_levels)
        blocks = [
            growth.coded(block, features.labels) if block.kind == "labels" else block for block in features.blocks
        ]
        return growth.applied(schema), blocks

    def merged(self, other: Schema, max_levels: int) -> tuple[Self, dict[int, HostArray]]:
        """The schema of both, and for each column with a vocabulary, what the other's codes become."""
        schema = self._with_columns(len(other.kinds), other.names)
        for kind in range(len(KINDS)):
            schema = schema._with_kinds(np.flatnonzero(other.kinds == kind), kind)
        growth = _Growth(replace(schema, overflowed=schema.overflowed | other.overflowed), max_levels)
        codes = {
            position: np.array([*range(_FIRST_CODE), *growth.codes(position, vocabulary)])
            for position, vocabulary in other.vocabularies.items()
        }
        return growth.applied(schema), codes

    def _with_columns(self, n_columns: int, names: Sequence[str] | None) -> Self:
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


class _Growth:
    """Vocabularies that take in new labels without changing the schema that they came from."""

    def __init__(self, schema: Schema, max_levels: int) -> None:
        self._vocabularies = dict(schema.vocabularies)
        self._overflowed = set(schema.overflowed)
        self._max_levels = max_levels

    def applied(self, schema: Any) -> Any:
        return replace(schema, vocabularies=self._vocabularies, overflowed=frozenset(self._overflowed))

    def codes(self, position: int, keys: Iterable[str]) -> list[int]:
        keys, vocabulary = list(keys), self._vocabularies.get(position, {})
        new = [key for key in dict.fromkeys(keys) if key not in vocabulary and key not in _BOOLEANS]
        room = self._max_levels - len(vocabulary)
        if len(new) > room:
            self._overflowed.add(position)
        if new[:room]:
            self._vocabularies[position] = vocabulary = numbered([*vocabulary, *new[:room]])
        return [vocabulary.get(key) or _BOOLEANS.get(key, _OTHER) for key in keys]

    def coded(self, block: Block, labels: Mapping[int, HostArray]) -> Block:
        codes = {}
        values = block.read()
        for position, column in zip(block.positions.tolist(), values.T, strict=True):
            if position in labels:
                used = np.unique(column[column == column]).astype(np.int64)
                codes[position] = np.zeros(len(labels[position]), np.float32)
                codes[position][used] = self.codes(position, map(_key, labels[position][used].tolist()))
        return translated(block, codes)


def numbered(keys: Sequence[str]) -> dict[str, int]:
    return {key: code for code, key in enumerate(keys, _FIRST_CODE)}


def translated(block: Block, codes: Mapping[int, HostArray]) -> Block:
    """A block in which each column that has a table of `codes` is looked up in it."""
    places = np.flatnonzero(np.isin(block.positions, list(codes)))
    if not len(places) or not isinstance(block.values, np.ndarray):  # elsewhere labels can only be booleans
        return block
    values = block.read().astype(np.promote_types(block.dtype, np.float32), order="F")
    for place in places:
        column = values[:, place]
        is_present = column == column
        column[is_present] = codes[block.positions[place]][column[is_present].astype(np.int64)]
    return Block(values, block.positions, block.kind)


def _key(label: Any) -> str:
    """Text that is equal where labels are, so that a file can hold a label of any type."""
    if isinstance(label, str):
        return "text:" + str.__str__(label)
    if isinstance(label, numbers.Real | decimal.Decimal | np.bool_):
        return f"number:{int(label) if abs(label) < np.inf and label == int(label) else float(label)}"  # type: ignore[operator, arg-type]
    return f"other:{label}"


def _has_values(block: Block) -> HostArray:
    """An array on a device is taken at its word, since looking would mean waiting for it."""
    if block.dtype.kind != "f" or not isinstance(block.values, np.ndarray):
        return np.ones(block.shape[1], bool)
    found = np.zeros(block.shape[1], bool)
    for rows in slices(block.shape[0], (1 << 20) // block.shape[1]):
        found |= ~np.isnan(block.read(rows)).all(axis=0)
        if found.all():
            break
    return found
