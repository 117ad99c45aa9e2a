"""The public class."""

from __future__ import annotations

import math
import os
import threading
from typing import Any, Self

from gpumi._arrays import Space, call_scope, slices, to_host
from gpumi._counting.job import missing_error
from gpumi._encoding.bin_edges import BinsArgument
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.features import Features
from gpumi._inputs.options import Auto, Discrete, EngineName, Missing, Placement, is_integer
from gpumi._inputs.read import check_same_index, read_features, read_features_and_target, row_labels
from gpumi._inputs.sparse import SparseBlock
from gpumi._inputs.weights import check_weight_column, read_weights
from gpumi._scoring.scores import FeatureScores
from gpumi._streaming import storage
from gpumi._streaming.buffer import Buffer
from gpumi._streaming.rows import Rows
from gpumi._streaming.schema import Schema
from gpumi._streaming.settings import Settings
from gpumi._streaming.state import State

_WEIGHT_RANGE = 1e100  # squares of weights are added up, and a batch cannot be rescaled without knowing the others


class Accumulator:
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

    >>> accumulator = Accumulator()
    >>> accumulator.update([[1, "a"], [2, "a"]], ["no", "no"]).update([[3, "b"], [4, "b"]], ["yes", "yes"])
    Accumulator(4 rows, 2 columns)
    >>> accumulator.scores().top(1)
    ['x1']
    """

    def __init__(
        self,
        *,
        base: float = math.e,
        discrete: Discrete = "auto",
        discrete_y: Auto | bool = "auto",
        bins: BinsArgument = "auto",
        missing: Missing = "category",
        max_levels: int | None = None,
        buffer_rows: int | None = None,
        device: str | None = None,
        engine: EngineName = "auto",
        n_jobs: int | None = None,
    ) -> None:
        if buffer_rows is not None and (not is_integer(buffer_rows) or buffer_rows < 1):
            raise ValueError(f"buffer_rows must be None or a whole number, 1 or more, not {buffer_rows!r}")
        self._settings = Settings(base, discrete, discrete_y, bins, missing, max_levels)
        self._placement = Placement(device, engine, n_jobs, progress=False)
        self._buffer_rows = buffer_rows
        self._state: State | None = None
        self._lock = threading.Lock()

    def update(self, X: Any, y: Any, *, sample_weight: Any = None) -> Self:
        """Add a batch: anything that `score_features` takes in memory, with the same columns each time.

        The batch is copied or counted before this returns, so its memory may be reused. A batch that is
        refused changes nothing, and one without rows or weight is passed over. Weights are on one scale across batches.
        """
        with self._lock:
            if sample_weight is None and self._state and self._state.buffer_plain(X, y):
                return self
        if _has_no_rows(X) and (isinstance(y, str | int) or _has_no_rows(y)):
            return self
        features, target = read_features_and_target(X, y)
        try:
            weights = read_weights(sample_weight, features.n_rows)
        except ValueError:
            if _is_weightless(sample_weight, features.n_rows):  # in memory, these would be rows among others
                return self
            raise
        if weights is not None:
            for each in (features, target):
                check_same_index(each, row_labels(sample_weight), "sample_weight")
            if not 1 / _WEIGHT_RANGE < weights.max() < _WEIGHT_RANGE:
                raise ValueError(
                    f"sample_weight reaches {weights.max():g}; rescale the weights of all batches towards 1"
                )
        with self._lock, call_scope(), features.home.current():
            if self._settings.missing == "raise":
                _refuse_missing(target, features)
            old, rows = self._state, Rows.of(features, target, weights)
            wide = (old.features if old else Schema.unseen("X", features.n_columns)).with_batch(features)
            narrow = (old.target if old else Schema.unseen("y", 1)).with_batch(target)
            state = old.with_schemas(wide, narrow) if old else self._started(wide, narrow)
            if old and not state.makes_room_for(rows):
                self._state = state = old.flushed()  # the same rows as before, and the buffer is free to overwrite
                state = state.with_schemas(wide, narrow)
            self._state = state.with_rows(rows)
        return self

    def merge(self, other: Accumulator) -> Self:
        """A new accumulator that has seen the rows of both. Neither is changed."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"other must be an Accumulator, not {type(other).__name__}")
        merged = self._blank()
        merged._settings = self._settings.merged(other._settings)
        with call_scope():
            for source in (self, other):
                with source._lock:
                    merged._absorb(source._state)
        return merged

    @shares_gpu
    def scores(self) -> FeatureScores:
        """The scores of all rows so far. More batches may follow; calling this does not change their result."""
        with self._lock, call_scope():
            if self._state is None:
                raise ValueError("the accumulator has seen no rows; call update(X, y) first")
            return self._state.scores()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one .npz file, under exactly this name. An earlier file stays whole until the new one is."""
        with self._lock, call_scope():
            storage.write(path, storage.to_arrays(self._settings, self._state))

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
        """What `save` wrote, on any machine. The keywords say where further batches are counted."""
        accumulator = cls(buffer_rows=buffer_rows, device=device, engine=engine, n_jobs=n_jobs)
        accumulator._settings, accumulator._state = storage.read(path, accumulator._placement, Buffer(buffer_rows))
        return accumulator

    def __getstate__(self) -> dict[str, Any]:
        """On the host, so that a process without this GPU can read it."""
        with self._lock, call_scope():
            arrays = storage.to_arrays(self._settings, self._state)
        return {"arrays": arrays, "placement": self._placement, "buffer_rows": self._buffer_rows}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        self._placement, self._buffer_rows, self._lock = pickled["placement"], pickled["buffer_rows"], threading.Lock()
        self._settings, self._state = storage.from_arrays(pickled["arrays"], self._placement, Buffer(self._buffer_rows))

    def __repr__(self) -> str:
        state = self._state
        if state is None:
            return "Accumulator(0 rows)"
        return f"Accumulator({state.counts.n_rows + state.buffer.n_rows:,} rows, {len(state.features.kinds):,} columns)"

    def _blank(self) -> Self:
        blank = type(self)(buffer_rows=self._buffer_rows)
        blank._settings, blank._placement = self._settings, self._placement
        return blank

    def _started(self, features: Schema, target: Schema) -> State:
        return State.start(self._settings, self._placement, features, target, Buffer(self._buffer_rows))

    def _absorb(self, other: State | None) -> None:
        if other is not None:
            self._state = (self._state or self._started(other.features, other.target)).with_state(other)


def _has_no_rows(data: Any) -> bool:
    shape = getattr(data, "shape", None)
    return data == [] if isinstance(data, list) else bool(shape) and isinstance(shape[0], int) and shape[0] == 0  # type: ignore[index]


def _is_weightless(sample_weight: Any, n_rows: int) -> bool:
    weights = read_features(sample_weight, "sample_weight")
    check_weight_column(weights, n_rows)
    return not to_host(weights.blocks[0].read()).any()


def _refuse_missing(*arguments: Features) -> None:
    for features in arguments:
        for block in features.blocks:
            if block.dtype.kind != "f":
                continue
            if isinstance(block, SparseBlock):
                columns, _, values = block.stored.entries()
                gaps = [columns[values != values]]
            else:
                chunks = (block.read(rows) for rows in slices(block.shape[0], (1 << 22) // block.shape[1]))
                gaps = (to_host(Space.of(chunk).xp.any(chunk != chunk, axis=0)).nonzero()[0] for chunk in chunks)  # type: ignore[assignment]
            for places in gaps:
                if len(places):
                    raise missing_error(features, block.positions[places[0]])
