"""The mutual information of every pair of columns."""

from __future__ import annotations

import math
from typing import Any

import array_api_compat as compat
import numpy as np

from gpumi._arrays import Array, HostArray, Space, call_scope
from gpumi._columns.bin_edges import BinsArgument
from gpumi._columns.reading import Reading
from gpumi._counting.call import Call, Keywords
from gpumi._counting.make_targets import constant_target
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.options import Auto, Discrete, EngineName, Missing, check_choice
from gpumi._inputs.read import read_arguments
from gpumi._machine import check_fits
from gpumi._pairs.context import PairContext
from gpumi._pairs.encode import encode_columns
from gpumi._pairs.group import ColumnGroup
from gpumi._pairs.matrix import filled_by_kernel, measure_tile
from gpumi._pairs.tiles import Tile, visit_tiles
from gpumi._statistics.entropy import CORRECTIONS, NORMALIZERS, Correction, Normalize


@shares_gpu
def mutual_info_matrix(
    X: Any,
    Y: Any = None,
    *,
    normalize: Normalize = None,
    correction: Correction = None,
    out: HostArray | None = None,
    base: float = math.e,
    discrete: Discrete = "auto",
    discrete_y: Discrete = "auto",
    bins: BinsArgument = "auto",
    missing: Missing = "category",
    sample_weight: Any = None,
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
    progress: bool | Auto = "auto",
) -> Array:
    """The mutual information of each column of `X` with each column of `Y`, or of `X` itself.

    Entry (i, j) is `mutual_info(X[:, i], Y[:, j])`, so the diagonal of the square form is each column's entropy.
    The result is in the namespace and on the device of `X`. `out`, a NumPy array or memory map of floats, receives
    it instead, tile by tile. The other keywords are as in `mutual_info`.

    Examples
    --------
    >>> mutual_info_matrix([[0, 0], [0, 1], [1, 0], [1, 1]], base=2).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    check_choice("normalize", normalize, NORMALIZERS)
    check_choice("correction", correction, CORRECTIONS)
    keywords = Keywords.of(locals())
    read = read_arguments(X=X) if Y is None else read_arguments(X=X, Y=Y)
    shape = (read[0].n_columns, read[-1].n_columns)
    _check_room(out, shape, [block.values for features in read for block in features.blocks])
    with call_scope():
        call = Call.start(read[0], keywords, work=read[0].n_rows * shape[0] * shape[1])
        context = PairContext(call, constant_target(call), "levels" if correction == "miller_madow" else None)
        first = _groups(context, call.reading(read[0], "shared information"))
        second = None
        if Y is not None:
            second = _groups(context, call.reading(read[1], "shared information", "y", is_main=False))
        result = _empty(call.engine.space, shape) if out is None else out
        mirrored = {"x": "y", "y": "x"}.get(normalize or "", normalize)

        def fill(tile: Tile) -> None:
            if out is None and filled_by_kernel(tile, result, normalize, correction, mirrors=Y is None):
                return
            entropies, expected = measure_tile(tile, correction)
            rows = tile.partners.positions[tile.rows]
            columns = tile.group.positions[tile.columns]
            values = entropies.normalized(normalize, expected) / (1 if normalize else keywords.unit)
            _write(result, rows, columns, values)
            if Y is None:
                values = values if mirrored == normalize else entropies.normalized(mirrored, expected)  # type: ignore[arg-type]
                _write(result, columns, rows, values.T)

        for _ in visit_tiles(call, first, second, fill):
            pass
    return read[0].home.result(result) if out is None else out


def _check_room(out: HostArray | None, shape: tuple[int, int], inputs: list[Any]) -> None:
    if out is None:
        check_fits(
            8 * shape[0] * shape[1],
            f"a {shape[0]} x {shape[1]} matrix",
            "pass some columns as Y, a memory map as out=, or use top_pairs",
        )
    elif not (isinstance(out, np.ndarray) and out.shape == shape and out.dtype.kind == "f" and out.flags.writeable):
        raise ValueError(f"out must be a writable NumPy array or memory map of floats, of shape {shape}")
    elif any(isinstance(values, np.ndarray) and np.may_share_memory(out, values) for values in inputs):
        raise ValueError("out must not share memory with the input")


def _groups(context: PairContext, reading: Reading) -> list[ColumnGroup]:
    return [ColumnGroup(context, each) for each in encode_columns(context.call, reading)]


def _empty(space: Space, shape: tuple[int, int]) -> Array:
    """An array to fill. It is on the device if its library takes assignment by index, which not all do."""
    is_assignable = compat.is_cupy_namespace(space.xp) or compat.is_torch_namespace(space.xp)
    return space.full(shape, 0, "float64") if is_assignable else np.empty(shape)


def _write(result: Array, rows: HostArray, columns: HostArray, values: Array) -> None:
    space = Space.of(result)
    if all((np.diff(each) == 1).all() for each in (rows, columns)):
        result[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] = space.put(values)
    else:
        result[space.put(rows[:, None]), space.put(columns[None, :])] = space.put(values)
