"""Scores the counts against many targets, each as a stream of its own, and rare labels with the bins of the rarest."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpumi._arrays import HostArray
from gpumi._columns.reading import check_not_id
from gpumi._inputs.features import quantity_error
from gpumi._streaming.many_targets import Streams, against_rest
from gpumi._streaming.scoring import SharedBins, StreamScores, reads_as_quantity, score_counts
from gpumi._streaming.stream import Stream


def score_streams(streams: Streams) -> Iterator[tuple[int, StreamScores]]:
    """The position and the scores of each target, or of each class."""
    if streams.has_classes:
        stream = streams.others[0].on_host()
        if not stream.n_rows:
            raise ValueError("Y is missing in every row that counts")
        if reads_as_quantity(stream):
            raise quantity_error("Y")
        x, y = stream.x.counts, stream.y.counts
        check_not_id("Y", y.cells.size, stream.n_rows)
        each = ((at, against_rest(stream, x.table[:, at], y.table[at, 0], y.squares[at])) for at in range(y.cells.size))
        yield from _scored(each, min(_shares(y.weights, y.weights.sum()), default=1))
        return
    shares = [_shares(each.totals[0], each.stream.y.counts.weights.sum()) for each in streams.label_groups]
    labels = {at: each.y.counts for at, each in streams.others.items() if _is_label(each, streams.n_rows)}
    shares += [_shares(y.weights, y.weights.sum()) for y in labels.values()]
    rarest = np.concatenate([[1], *shares]).min()
    for group in streams.label_groups:
        yield from _scored(group.each(np.ones(len(streams.y.status), bool)), rarest)
    for position, stream in streams.others.items():
        if not stream.n_rows:
            raise ValueError(f"{streams.y.schema.outline().describe(position)} is missing in every row that counts")
        yield from _scored(iter([(position, stream.on_host())]), rarest if position in labels else 1)


def _is_label(stream: Stream, n_rows: int) -> bool:
    """Whether its target has two classes, and no gaps."""
    return bool(stream.n_rows == n_rows > 0 and stream.y.is_discrete[0] and stream.y.counts.cells.size == 2)


def _shares(weights: HostArray, total: float) -> HostArray:
    """Of each class or of its rest, whichever is rarer, if both occur."""
    shares = np.minimum(weights, total - weights) / total
    return np.asarray(shares[shares > 0])


def _scored(streams: Iterator[tuple[int, Stream]], rarest: float) -> Iterator[tuple[int, StreamScores]]:
    """Of streams that have the same cells of X, with the same totals."""
    shared = SharedBins(rarest, {})
    return ((position, score_counts(stream, shared)) for position, stream in streams)
