"""The accumulator, and what it shares with the one for many targets."""

from __future__ import annotations

import math
import os
import threading
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from gpumi._api.scores import FeatureScores
from gpumi._arrays import HostArray, call_scope
from gpumi._columns.bin_edges import BinsArgument
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.containers import Dataset
from gpumi._inputs.features import Features, column_names
from gpumi._inputs.markers import Markers
from gpumi._inputs.options import Auto, Discrete, EngineName, Missing, Placement, is_integer
from gpumi._inputs.read import as_vector, read_arguments
from gpumi._inputs.rows import read_weights
from gpumi._inputs.weights import check_counts, check_weight_range
from gpumi._streaming import storage
from gpumi._streaming.buffer import Buffer, Rows, form_of
from gpumi._streaming.schema import Schema
from gpumi._streaming.scoring import StreamScores, score_counts, score_rows
from gpumi._streaming.settings import Settings
from gpumi._streaming.stream import Stream, one_weighing

_WEIGHT_RANGE = 1e100  # squares of weights are added up, and a batch cannot be rescaled without knowing the others


class Accumulating(ABC):
    """The base of both accumulators: everything but how targets are read and scored."""

    _kind: ClassVar[type[Stream]]

    def __init__(
        self,
        *,
        names: Any = None,
        base: float = math.e,
        discrete: Discrete = "auto",
        discrete_y: Auto | bool = "auto",
        bins: BinsArgument = "auto",
        missing: Missing = "category",
        missing_values: Any = None,
        max_levels: int | None = None,
        buffer_rows: int | None = None,
        device: str | None = None,
        engine: EngineName = "auto",
        n_jobs: int | None = None,
    ) -> None:
        if buffer_rows is not None and (not is_integer(buffer_rows) or buffer_rows < 1):
            raise ValueError(f"buffer_rows must be None or a whole number, 1 or more, not {buffer_rows!r}")
        self._settings = Settings(base, discrete, discrete_y, bins, missing, max_levels, Markers.of(missing_values))
        self._placement = Placement(device, engine, n_jobs, progress=False)
        self._names = names
        self._stream: Stream | None = None
        self._buffer = Buffer(buffer_rows)  # changed in place, which is the last thing that a step does
        self._lock = threading.Lock()

    def update(self, X: Any, y: Any, *, sample_weight: Any = None, frequency_weight: Any = None) -> Self:
        """Add a batch: anything that `score_features` takes in memory, with the same columns each time.

        The batch is copied or counted before this returns, so its memory may be reused. A batch that is
        refused changes nothing, and one without rows or weight is passed over. Weights are on one scale across
        batches, and a batch without any weighs 1 a row. All batches that have weights need the same kind.
        """
        with self._lock:
            if sample_weight is None and frequency_weight is None and self._buffer.append_alike(X, y):
                return self
        if isinstance(X, Dataset) and (X.given or X.groupings):
            raise ValueError("X was read with given=, groups= or time=, which need all rows; use score_features")
        if isinstance(X, Dataset) and frequency_weight is None:
            frequency_weight = X.frequency_weight
        weighing = one_weighing(
            None if sample_weight is None else "sample_weight", None if frequency_weight is None else "frequency_weight"
        )
        if _has_no_rows(X) and (isinstance(y, str | int) or _has_no_rows(y)):
            return self
        features, target = self._read(X, y)
        weights = None
        if weighing:
            weights = _batch_weights(
                sample_weight if frequency_weight is None else frequency_weight, weighing, features, target
            )
            if not weights.any():  # in memory, these would be rows among others
                return self
        with self._lock, call_scope(), features.home.current():
            if self._settings.missing == "raise":
                _refuse_missing(target)
                _refuse_missing(features)
            old = self._stream
            rows = Rows.of(features, target, weights, weighing == "frequency_weight")
            stream = old or self._kind.empty(self._settings, self._placement, Schema.of(features), Schema.of(target))
            stream = stream.admitting(features, target, weighing)
            if rows.repeats is not None:
                check_counts(np.append(rows.repeats, stream.n_rows + self._buffer.n_observations))
            if old and not self._buffer.make_room(rows, stream.bytes_after):
                # The same rows as before, and the buffer is free to overwrite.
                # Both change in one statement, so that an interrupt cannot leave rows in both.
                self._stream, self._buffer = self._counted(old, self._buffer.rows()), self._buffer.emptied()
                stream = self._stream.admitting(features, target, weighing)
            self._add(stream, rows)
            has_checks = self._settings.missing == "raise" or self._settings.missing_values
            is_settled = stream.x.schema.is_all(features) and stream.y.schema.is_all(target)
            self._buffer.expect(form_of(X, y) if is_settled and not has_checks else None, rows)
        return self

    def merge(self, other: Self) -> Self:
        """A new accumulator that has seen the rows of both. Neither is changed."""
        if not (isinstance(other, Accumulating) and other._kind is self._kind):
            article = "an" if self._kind is Stream else "a"
            raise TypeError(f"other must be {article} {self._kind.name}, not {type(other).__name__}")
        merged = self._blank()
        merged._settings = self._settings.merged(other._settings)
        for source in (self, other):
            with source._lock, call_scope():
                merged._absorb(source)
        return merged

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state to one .npz file of exactly this name. An earlier file stays until the new one is whole."""
        with self._lock, call_scope():
            storage.write(path, self._arrays())

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        buffer_rows: int | None = None,
        device: str | None = None,
        engine: EngineName = "auto",
        n_jobs: int | None = None,
    ) -> Self:
        """Read an accumulator that `save` wrote, on any machine. The keywords say where new batches are counted."""
        accumulator = cls(buffer_rows=buffer_rows, device=device, engine=engine, n_jobs=n_jobs)
        accumulator._restore(storage.read(path, accumulator._placement, cls._kind.name))
        return accumulator

    def __getstate__(self) -> dict[str, Any]:
        """The state as host arrays, so that a process without this GPU can read it."""
        with self._lock, call_scope():
            arrays = self._arrays()
        return {
            "arrays": arrays,
            "names": self._names,
            "placement": self._placement,
            "buffer_rows": self._buffer.most_rows,
        }

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        self._placement = pickled["placement"]
        self._lock = threading.Lock()
        self._buffer = Buffer(pickled["buffer_rows"])
        self._names = pickled.get("names")
        self._restore(storage.from_arrays(pickled["arrays"], self._placement, self._kind.name))

    def __repr__(self) -> str:
        if self._stream is None:
            return f"{self._kind.name}(0 rows)"
        n_rows = self._stream.n_rows + self._buffer.n_observations
        return f"{self._kind.name}({n_rows:,} rows, {len(self._stream.x.status):,} columns)"

    def _blank(self) -> Self:
        blank = type(self)(names=self._names, buffer_rows=self._buffer.most_rows)
        blank._settings = self._settings
        blank._placement = self._placement
        return blank

    def _restore(self, saved: storage.Saved) -> None:
        self._settings, self._stream, rows = saved
        if rows is not None:
            self._buffer.append(rows)

    def _absorb(self, other: Self) -> None:
        theirs = other._stream
        if theirs:
            mine = self._stream or self._kind.empty(self._settings, self._placement, theirs.x.schema, theirs.y.schema)
            self._add(mine.merged(theirs), other._buffer.rows())

    def _add(self, stream: Stream, rows: Rows | None) -> None:
        """Take `stream` as the state, and add the rows. Those that the buffer does not take are counted in place."""
        if rows is not None and self._buffer.make_room(rows, stream.bytes_after):
            self._buffer.append(rows)
        elif rows is not None:
            stream = self._counted(self._counted(stream, self._buffer.rows()), rows)
            self._buffer = self._buffer.emptied()
        self._stream = stream

    def _counted(self, stream: Stream, rows: Rows | None) -> Stream:
        if rows is None:
            return stream
        for stretch in rows.stretches(self._buffer.capacity(rows)):
            stream = stream.with_rows(stretch)
        return stream

    def _arrays(self) -> storage.Arrays:
        """The state to save: all rows counted and on the host, or all rows still buffered. Nothing is changed."""
        stream = self._stream
        rows = self._buffer.rows()
        if stream and stream.n_rows:
            return storage.to_arrays(self._settings, self._counted(stream, rows).on_host(), None, self._kind.name)
        return storage.to_arrays(self._settings, stream, rows, self._kind.name)

    def _seen(self) -> tuple[Stream, Rows | None]:
        if self._stream is None:
            raise ValueError("the accumulator has seen no rows; call update(X, y) first")
        return self._stream, self._buffer.rows()

    @abstractmethod
    def _read(self, X: Any, y: Any) -> tuple[Features, Features]: ...


class Accumulator(Accumulating):
    """`score_features` for data that comes in batches, in memory that does not grow with the rows.

    Categories are counted exactly, and so is everything with `bins=bin_edges(...)`. Other numbers are counted in
    fine cells that follow the data and are joined into bins by `scores`, so the order of batches hardly matters.
    docs/streaming.md has the details, and docs/api.md the keywords that `score_features` has too.

    Parameters
    ----------
    max_levels
        The most distinct values that a column, or the target, keeps apart. None: as many as fit in 256 MB of counts.
        Past that, numbers are binned and categories are pooled by a hash; `scores().capped` lists such columns.
    buffer_rows
        How many rows are collected before they are counted. None: 65,536, or fewer if those exceed 128 MB,
        or more for as long as they are smaller than their counts.

    Examples
    --------
    >>> accumulator = Accumulator()
    >>> accumulator.update([[1, "a"], [2, "a"]], ["no", "no"]).update([[3, "b"], [4, "b"]], ["yes", "yes"])
    Accumulator(4 rows, 2 columns)
    >>> accumulator.scores().top(1)
    ['x1']
    """

    _kind = Stream

    @shares_gpu
    def scores(self) -> FeatureScores:
        """The scores of all rows so far. More batches may follow; calling this does not change their result."""
        with self._lock, call_scope():
            stream, rows = self._seen()
            found = None if rows is None or stream.n_rows else score_rows(stream, rows)
            return stream_scores(found or score_counts(self._counted(stream, rows)), stream)

    def _read(self, X: Any, y: Any) -> tuple[Features, Features]:
        features, target = read_arguments(self._settings.missing_values, self._names, X=X, y=y)
        return features, as_vector(target)


def stream_scores(found: StreamScores, stream: Stream) -> FeatureScores:
    x = stream.x.schema
    y = stream.y.schema
    scores = FeatureScores.of(found.groups, found.target, x.names, found.n_rows, stream.settings.base)
    capped = column_names(x.names, sorted(x.overflowed.union(found.is_capped.nonzero()[0].tolist())))
    return replace(scores, capped=tuple(capped), target_capped=bool(found.is_target_capped or y.overflowed))


def _refuse_missing(features: Features) -> None:
    positions = np.concatenate([block.columns_with_gaps() for block in features.blocks])
    if len(positions):
        raise features.missing_error(positions[0])


def _has_no_rows(data: Any) -> bool:
    if isinstance(data, list):
        return data == []
    shape: Any = getattr(data, "shape", None)
    return bool(shape) and isinstance(shape[0], int) and shape[0] == 0


def _batch_weights(passed: Any, argument: str, features: Features, target: Features) -> HostArray:
    """One batch's weights, validated. Unlike those of a whole table, they may all be 0."""
    weights = read_weights(passed, argument, [features, target])
    if weights.any():
        check_weight_range(weights.min(), weights.max(), argument)
        if argument == "sample_weight" and not 1 / _WEIGHT_RANGE < weights.max() < _WEIGHT_RANGE:
            raise ValueError(f"sample_weight reaches {weights.max():g}; rescale the weights of all batches towards 1")
    return weights
