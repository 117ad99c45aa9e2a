"""The two forms that many targets come in: the columns of a table, and each class of a vector against the rest."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, Space, to_host
from gpumi._columns.reading import check_not_id
from gpumi._counting.call import Call
from gpumi._counting.make_targets import host_codes, read_job_levels, target_of
from gpumi._counting.sweep import in_column_order
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features, class_names, quantity_error, target_names
from gpumi._statistics.labels import LabelMatrix
from gpumi._statistics.target import Target
from gpumi._targets.labels import LabelCounter


class Labels(NamedTuple):
    """The targets that have two classes and no gaps."""

    positions: HostArray  # ascending
    weights: HostArray  # of the rows in the later class


@dataclass(frozen=True)
class ClassTargets:
    call: Call
    names: list[str]
    labels: Labels
    classes: Target

    @classmethod
    def read(cls, call: Call, y: Features) -> ClassTargets:
        levels = read_job_levels(call, call.reading(y, "target", "y", is_main=False))[0]
        if levels.is_binned:
            raise quantity_error(y.argument)
        check_not_id(y.argument, int(levels.n_levels[0]), call.n_observations)
        classes = target_of(call, levels)
        positions = np.arange(classes.n_classes if classes.n_classes > 1 else 0)
        labels = Labels(positions, classes.host_counts[positions])
        return cls(call, class_names(next(levels.values(y))), labels, classes)

    def counter(self, positions: HostArray) -> LabelCounter:
        """One count against all classes gives them all."""
        space = self.call.engine.space
        places = space.put(positions)
        return lambda engine, block, coder: space.xp.take(engine.count(block, coder, self.classes), places, axis=2)

    def column(self, position: int) -> Features:
        is_in_class = host_codes(self.call, self.classes)[:, None] == position
        return Features(f"the class {self.names[position]!r}", [Block.of(is_in_class, "labels")], is_vector=True)


@dataclass(frozen=True)
class ColumnTargets:
    call: Call
    names: list[str]
    labels: Labels
    Y: Features  # in the rows that count
    has_label: Array  # (labels, rows)

    @classmethod
    def read(cls, call: Call, Y: Features) -> ColumnTargets:
        """Finds the labels among the columns, in a few operations however many there are."""
        engine = call.engine
        space = engine.space
        xp = space.xp
        reading = call.reading(Y, "target", "y", is_main=False)
        found = []
        for block in reading.features.blocks:
            for part in map(block.take_columns, engine.batches(block.shape[1], block.shape[0] // 8 + 1)):
                values = engine.load(part.loaded().densified())
                low = xp.min(values, axis=0)
                high = xp.max(values, axis=0)
                is_high = values == high
                is_label = xp.all(is_high != (values == low), axis=0)
                if part.dtype.kind == "f":
                    is_label = is_label & (xp.floor(low) == low) & (xp.floor(high) == high)
                places = np.flatnonzero(to_host(is_label) & ~reading.must_bin(part))
                found.append((part.positions[places], _some_labels(xp.matrix_transpose(is_high), places)))
        origins, pieces = zip(*found, strict=True)
        has_label = pieces[0] if len(pieces) == 1 else in_column_order(origins, pieces)[0]
        if call.weights is None:
            weights = xp.count_nonzero(has_label, axis=1)
        else:
            weights = space.cast(has_label, "float64") @ call.weights
        labels = Labels(np.sort(np.concatenate(origins)), to_host(weights))
        return cls(call, target_names(Y), labels, reading.features, has_label)

    def counter(self, positions: HostArray) -> LabelCounter:
        own = _some_labels(self.has_label, np.searchsorted(self.labels.positions, positions))
        matrix = LabelMatrix(self.call.engine.space.xp.matrix_transpose(own))
        return lambda engine, block, coder: engine.count_labels(block, coder, matrix, None)

    def column(self, position: int) -> Features:
        return self.Y.column(position)


def _some_labels(has_label: Array, places: HostArray) -> Array:
    space = Space.of(has_label)
    return has_label if len(places) == has_label.shape[0] else space.lookup(has_label, space.put(places))
