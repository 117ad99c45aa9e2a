"""An accumulator for many targets."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gpumi._api.accumulator import Accumulating, stream_scores
from gpumi._api.each_target import EachTarget
from gpumi._api.target_scores import TargetScores, score_targets
from gpumi._arrays import HostArray, call_scope, to_host
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.features import Features, class_names, quantity_error, target_names
from gpumi._inputs.read import as_vector, read_arguments
from gpumi._streaming.buffer import Rows
from gpumi._streaming.many_targets import Streams
from gpumi._streaming.schema import LABELS


class TargetAccumulator(Accumulating):
    """`score_targets` for data that comes in batches. It has the keywords and methods of `Accumulator`.

    The `y` of a batch is what `score_targets` takes as `Y`: a table of targets, or one column whose classes each stand
    against the rest. Labels that are 0 or 1, with no gaps, share their work and memory. See docs/targets.md.

    Examples
    --------
    >>> accumulator = TargetAccumulator().update([[1, 5], [1, 6]], [[1, 0], [1, 1]])
    >>> accumulator.update([[0, 5], [0, 6]], [[0, 0], [0, 1]]).scores().top(1)
    {'y0': ['x0'], 'y1': ['x1']}
    """

    _kind = Streams

    @shares_gpu
    def scores(self) -> TargetScores:
        """The scores of all rows so far. More batches may follow; calling this does not change their result."""
        with self._lock, call_scope():
            streams, rows = self._seen()
            assert isinstance(streams, Streams)
            if rows is not None and not (streams.n_rows or streams.settings.max_levels or rows.ranked):
                each = _score_rows(streams, rows)
                classes = _classes_in(rows) if streams.has_classes else None
            else:
                counted = self._counted(streams, rows)
                assert isinstance(counted, Streams)
                each = _score_counts(counted)
                classes = counted.others[0].y.counts.cells.low if streams.has_classes else None
        if classes is None:
            return TargetScores(np.array(target_names(streams.y.schema.outline()), object), each)
        labels = [_label(streams, code) for code in classes.tolist()]
        order = sorted(range(len(labels)), key=lambda place: (isinstance(labels[place], str), labels[place]))
        return TargetScores(np.array(class_names(labels), object)[order], EachTarget.of([each[at] for at in order]))

    def _read(self, X: Any, y: Any) -> tuple[Features, Features]:
        features, Y = read_arguments(self._settings.missing_values, self._names, X=X, Y=y)
        if not Y.is_vector:
            return features, Y
        Y = as_vector(Y)
        (block,) = Y.blocks
        may_be_quantity = self._settings.discrete_y == "auto" and block.dtype.kind == "f"
        if may_be_quantity and len(block.columns_where(lambda values: values % 1 > 0)):
            raise quantity_error("Y")  # now, and not after the last batch
        return features, replace(Y, argument="y")


def _score_counts(streams: Streams) -> EachTarget:
    """Score the counts. P-values are worked out at once, since they take less room than what they come from."""
    each = {}
    for position, found in streams.scores():
        tested = found._replace(groups=[group.tested() for group in found.groups])
        each[position] = stream_scores(tested, streams)
    return EachTarget(each, (), streams.x.schema.names, streams.settings.base)


def _score_rows(streams: Streams, rows: Rows) -> EachTarget:
    """Score the buffered rows as a table in memory, for when nothing has been counted yet."""
    X = streams.x.schema.features(rows.blocks)
    Y = streams.y.schema.features([rows.target])
    return score_targets(X, replace(Y, argument="Y"), **streams.keywords(rows))._each


def _classes_in(rows: Rows) -> HostArray:
    y = to_host(rows.target.read())[:, 0]
    return np.unique(y[(y == y) & (True if rows.weights is None else rows.weights > 0)])


def _label(streams: Streams, code: float) -> Any:
    """The class that a code stands for. Labels without a name are booleans."""
    return streams.class_names.get(int(code), bool(code)) if streams.y.schema.kinds[0] == LABELS else code
