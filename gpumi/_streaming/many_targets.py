"""The counts against many targets: labels of 0 and 1 share streams, and every other target has its own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from gpumi._arrays import HostArray, slices, to_host
from gpumi._columns.reading import check_not_id
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features, quantity_error
from gpumi._streaming.buffer import Rows
from gpumi._streaming.cells import Cells
from gpumi._streaming.counts import Argument, Counts
from gpumi._streaming.limits import EXACT
from gpumi._streaming.schema import NUMBERS, Schema, code_of
from gpumi._streaming.scoring import SharedBins, StreamScores, reads_as_quantity, score_counts
from gpumi._streaming.stream import Stream

LABELS_PER_GROUP = 128  # labels in one stream, whose counts are copied whole at some steps
_ROUNDING = 1e-13  # of the total weight
NUMBER = Schema("y", np.array([NUMBERS], np.int8))


class LabelGroup(NamedTuple):
    """Labels that share one stream, as its `label_counts`. The stream's own target is constant."""

    positions: HostArray
    stream: Stream
    totals: HostArray  # (2, labels): the weight of the rows that have each, and their squared weight

    def with_rows(self, rows: Rows, Y: HostArray) -> LabelGroup:
        from scipy.sparse import csr_array

        has_label = csr_array(Y[:, self.positions] == 1)
        weights = np.ones(len(Y)) if rows.weights is None else rows.weights
        totals = np.stack([weights, weights if rows.are_counts else weights**2]) @ has_label
        constant = replace(rows, target=Block.of(np.zeros((len(Y), 1), np.uint8)))
        return LabelGroup(self.positions, self.stream.with_rows(constant, has_label), self.totals + totals)

    def each(self, is_wanted: HostArray) -> Iterator[tuple[int, Stream]]:
        """The stream that each of these labels would have had alone."""
        stream = self.stream.on_host()
        for place in np.flatnonzero(is_wanted[self.positions]):
            inside = stream.x.counts.label_counts[:, place]
            yield int(self.positions[place]), against_rest(stream, inside, *self.totals[:, place])

    def only(self, is_wanted: HostArray) -> list[LabelGroup]:
        if (is_kept := is_wanted[self.positions]).all() or not is_kept.any():
            return [self] * bool(is_kept.any())
        stream = self.stream.on_host()
        x = replace(stream.x, counts=replace(stream.x.counts, label_counts=stream.x.counts.label_counts[:, is_kept]))
        return [LabelGroup(self.positions[is_kept], replace(stream, x=x), self.totals[:, is_kept])]


def against_rest(stream: Stream, inside: HostArray, weight: float, square: float) -> Stream:
    """A stream on the host, against a target that is 1 in some rows. `inside` has those of each cell of X."""
    x = stream.x.counts
    y = stream.y.counts
    table = np.stack([np.maximum(x.table.sum(axis=1, dtype=x.table.dtype) - inside, 0), inside], axis=1)
    weights = np.array([y.table.sum() - weight, weight])
    squares = np.array([y.squares.sum() - square, square])
    used = np.flatnonzero(weights > _ROUNDING * weights.sum())
    both = Counts.without_labels(Cells.of_values(np.zeros(2, int), np.arange(2)), weights[:, None], squares)
    limits = stream.settings.limits(stream.x.schema, NUMBER)[1]
    own = Argument(NUMBER, limits, both.take(used).in_dtype(table.dtype), np.array([EXACT], np.int8))
    x_alone = replace(stream.x, counts=Counts.without_labels(x.cells, table[:, used], x.squares), n_labels=0)
    return replace(stream, x=x_alone, grids=(), sample=None).with_y(own)


@dataclass(frozen=True)
class Streams(Stream):
    """The streams of many targets. `x` and `y` have only their schemas. A 1-D target is one of `others`."""

    name = "TargetAccumulator"
    label_groups: tuple[LabelGroup, ...] = ()
    others: Mapping[int, Stream] = field(default_factory=dict)  # by position
    class_names: Mapping[int, Any] = field(default_factory=dict)  # of a 1-D target's labels, by code

    @property
    def has_classes(self) -> bool:
        return self.y.schema.argument == "y"

    def admitting(self, features: Features, target: Features, weighing: str | None) -> Self:
        streams = super().admitting(features, target, weighing)
        if not (self.has_classes and target.blocks[0].kind == "labels" and target.labels):
            return streams
        names = {code_of(each): _plain(each) for each in target.labels[0].tolist()}
        return replace(streams, class_names={**self.class_names, **names})

    def bytes_after(self, rows: Rows) -> float:
        """The buffer never grows to the size of the counts, which would double a large need."""
        return 0

    def with_rows(self, rows: Rows, has_label: Any = None) -> Self:
        Y = to_host(rows.target.read())
        n_rows = rows.n_observations if rows.weights is None or rows.are_counts else np.count_nonzero(rows.weights)
        if not n_rows:
            return self
        streams = self._with_labels(((Y == 0) | (Y == 1)).all(axis=0))
        label_groups = tuple(each.with_rows(rows, Y) for each in streams.label_groups)
        others = {
            position: each.with_rows(replace(rows, target=Block.of(Y[:, [position]])))
            for position, each in streams.others.items()
        }
        return replace(streams, label_groups=label_groups, others=others, n_rows=self.n_rows + int(n_rows))

    def on_host(self, *, but_steady: bool = False) -> Self:
        label_groups = tuple(each._replace(stream=each.stream.on_host()) for each in self.label_groups)
        return replace(self, label_groups=label_groups, others={at: each.on_host() for at, each in self.others.items()})

    def merged(self, other: Self) -> Self:
        schemas = self.x.schema.merged(other.x.schema), self.y.schema.merged(other.y.schema)
        mine = self.with_schemas(*schemas).weighed_by(other.weighing)
        mine = replace(mine, class_names={**self.class_names, **other.class_names})
        if not other.n_rows:
            return mine
        mine = mine._with_labels(other._are_labels)
        theirs = other._with_labels(mine._are_labels)
        label_groups = tuple(
            LabelGroup(first.positions, first.stream.merged(second.stream), first.totals + second.totals)
            for first, second in zip(mine.label_groups, theirs.label_groups, strict=True)
        )
        others = {position: each.merged(theirs.others[position]) for position, each in mine.others.items()}
        return replace(mine, label_groups=label_groups, others=others, n_rows=self.n_rows + other.n_rows)

    def scores(self) -> Iterator[tuple[int, StreamScores]]:
        """The position and the scores of each target, or of each class. Rare labels take the bins of the rarest."""
        for position in (at for at, each in self.others.items() if not each.n_rows):
            name = "Y" if self.has_classes else self.y.schema.outline().describe(position)
            raise ValueError(f"{name} is missing in every row that counts")
        if self.has_classes:
            yield from _class_scores(self.others[0].on_host())
            return
        labels = {at: each.y.counts.weights for at, each in self.others.items() if _is_label(each, self.n_rows)}
        shares = [_rarest(each.totals[0], each.stream.y.counts.weights.sum()) for each in self.label_groups]
        rarest = min(shares + [_rarest(weights, weights.sum()) for weights in labels.values()], default=1)
        for group in self.label_groups:
            shared = SharedBins(rarest, {})
            for position, stream in group.each(np.ones(len(self.y.status), bool)):
                yield position, score_counts(stream, shared)
        for position, stream in self.others.items():
            yield position, score_counts(stream.on_host(), SharedBins(rarest if position in labels else 1, {}))

    @property
    def _are_labels(self) -> HostArray:
        may_be = not self.has_classes and self.settings.discrete_y is not False
        return np.asarray(~np.isin(np.arange(len(self.y.status)), list(self.others)) & may_be)

    def _with_labels(self, are_binary: HostArray) -> Self:
        """Bring the parts up to date, and let the label groups keep none but these targets."""
        are_labels = self._are_labels & are_binary
        if self.n_rows:
            label_groups = [kept for each in self.label_groups for kept in each.only(are_labels)]
            leaving = (each.each(~are_labels) for each in self.label_groups if not are_labels[each.positions].all())
            others = {**self.others, **{position: stream for each in leaving for position, stream in each}}
        else:
            empty = Stream.empty(self.settings, self.placement, self.x.schema, NUMBER)
            shared = replace(empty, x=replace(empty.x, n_labels=int(are_labels.sum())))
            runs = (part.start + np.flatnonzero(are_labels[part]) for part in slices(len(are_labels), LABELS_PER_GROUP))
            label_groups = [LabelGroup(each, shared, np.zeros((2, len(each)))) for each in runs if len(each)]
            others = dict.fromkeys(np.flatnonzero(~are_labels).tolist(), empty)

        def updated(stream: Stream, y: Schema) -> Stream:
            return replace(stream, settings=self.settings).with_schemas(self.x.schema, y).weighed_by(self.weighing)

        kinds = self.y.schema.kinds
        return replace(
            self,
            label_groups=tuple(each._replace(stream=updated(each.stream, NUMBER)) for each in label_groups),
            others={at: updated(each, Schema("y", kinds[[at]])) for at, each in others.items()},
        )


def _class_scores(stream: Stream) -> Iterator[tuple[int, StreamScores]]:
    """The scores of each class against the rest."""
    if reads_as_quantity(stream):
        raise quantity_error("Y")
    x = stream.x.counts
    y = stream.y.counts
    check_not_id("Y", y.cells.size, stream.n_rows)
    shared = SharedBins(_rarest(y.weights, y.weights.sum()), {})
    for at in range(y.cells.size):
        yield at, score_counts(against_rest(stream, x.table[:, at], y.table[at, 0], y.squares[at]), shared)


def _is_label(stream: Stream, n_rows: int) -> bool:
    """Whether its target has two classes, and no gaps."""
    return bool(stream.n_rows == n_rows and stream.y.is_discrete[0] and stream.y.counts.cells.size == 2)


def _rarest(weights: HostArray, total: float) -> float:
    """The least share that a class or its rest has, where both occur."""
    shares = np.minimum(weights, total - weights) / total
    return float(shares[shares > 0].min(initial=1))


def _plain(label: Any) -> Any:
    """A label as JSON holds it."""
    label = label.item() if isinstance(label, np.number | np.bool_) else label
    return label if isinstance(label, int | float) else str(label)
