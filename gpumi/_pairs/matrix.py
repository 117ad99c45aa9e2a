"""The mutual information of every pair of columns."""

from __future__ import annotations

import math
from typing import Any

import array_api_compat as compat
import numpy as np

from gpumi._arrays import Array, HostArray, Space, call_scope, slices
from gpumi._counting.job import Job, Reading
from gpumi._counting.sweep import sweep
from gpumi._counting.tally import Tally
from gpumi._counting.variable import MANY_VALUES, constant_variable
from gpumi._encoding.bin_edges import BinsArgument
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.block import Block
from gpumi._inputs.options import Auto, Discrete, EngineName, Missing, Placement, check_choice, nats_per_unit
from gpumi._inputs.read import read_arguments
from gpumi._measures.entropy import CORRECTIONS, NORMALIZERS, Correction, Entropies, Normalize, miller_madow_bias_of
from gpumi._measures.margins import Margins
from gpumi._measures.null import expected_for_each
from gpumi._memory import check_fits
from gpumi._pairs.context import Joint, PairContext
from gpumi._pairs.encode import encode_groups
from gpumi._pairs.group import Group, margin_arrays
from gpumi._pairs.sparse_group import as_group
from gpumi._pairs.tiles import Tile, visit_tiles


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

    >>> mutual_info_matrix([[0, 0], [0, 1], [1, 0], [1, 1]], base=2).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    check_choice("normalize", normalize, NORMALIZERS)
    check_choice("correction", correction, CORRECTIONS)
    unit, placement = nats_per_unit(base), Placement(device, engine, n_jobs, progress)
    read = read_arguments(X=X) if Y is None else read_arguments(X=X, Y=Y)
    shape = (read[0].n_columns, read[-1].n_columns)
    _check_room(out, shape, [block.values for features in read for block in features.blocks])
    with call_scope():
        work = read[0].n_rows * shape[0] * shape[1]
        job = Job.prepare(read[0], placement, bins=bins, missing=missing, sample_weight=sample_weight, work=work)
        context = PairContext(job, constant_variable(job), "levels" if correction == "miller_madow" else None)
        first = _groups(context, job.reading(read[0], discrete, takes_edges=True))
        second = None if Y is None else _groups(context, job.reading(read[1], discrete_y, "discrete_y"))
        result = _empty(job.engine.space, shape) if out is None else out
        mirrored = {"x": "y", "y": "x"}.get(normalize or "", normalize)

        def fill(tile: Tile) -> None:
            entropies, expected = _measure(tile, correction)
            rows, columns = tile.partners.positions[tile.rows], tile.group.positions[tile.columns]
            values = entropies.normalized(normalize, expected) / (1 if normalize else unit)
            _write(result, rows, columns, values)
            if Y is None:
                values = values if mirrored == normalize else entropies.normalized(mirrored, expected)  # type: ignore[arg-type]
                _write(result, columns, rows, values.T)

        for _ in visit_tiles(job, first, second, fill):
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


def _groups(context: PairContext, reading: Reading) -> list[Group]:
    groups = [as_group(context, encoded) for encoded in encode_groups(context.job, reading)]
    if any(group.n_levels > MANY_VALUES and not group.encoded.is_binned.all() for group in groups):
        # For its refusal of columns whose number would mislead.
        sweep(context.job, reading, context.against, lambda *_: None, use="shared information")
    return groups


def _empty(space: Space, shape: tuple[int, int]) -> Array:
    """On the device if its arrays take assignments by index, which the standard does not promise."""
    is_assignable = compat.is_cupy_namespace(space.xp) or compat.is_torch_namespace(space.xp)
    return space.full(shape, 0, "float64") if is_assignable else np.empty(shape)


def _write(result: Array, rows: HostArray, columns: HostArray, values: Array) -> None:
    space = Space.of(result)
    if all((np.diff(each) == 1).all() for each in (rows, columns)):
        result[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] = space.put(values)
    else:
        result[space.put(rows[:, None]), space.put(columns[None, :])] = space.put(values)


def _measure(tile: Tile, correction: Correction) -> tuple[Entropies, Array | float]:
    """The entropies of a tile's partners, columns and pairs, and the expected mutual information."""
    partners, rows, group, columns = tile
    job = group.context.job
    has_gaps = max(partners.encoded.missing_codes[rows].max(), group.encoded.missing_codes[columns].max()) >= 0
    if job.missing == "drop" and has_gaps:
        return _measure_without_gaps(tile, correction)

    def entropy(joint: Joint) -> Array:
        is_biased = correction != "miller_madow"
        return joint.entropy if is_biased else joint.entropy + miller_madow_bias_of(joint.extra, job.n_effective)

    entropies = Entropies(
        entropy(Joint(*(each[rows] for each in partners.singles.joint)))[:, None],
        entropy(Joint(*(each[columns] for each in group.singles.joint)))[None, :],
        entropy(group.tile(columns, partners, tile.places)),
    )
    return entropies, group.null(columns).expected(
        partners.singles.margins.take(rows)
    ) if correction == "chance" else 0.0


def _measure_without_gaps(tile: Tile, correction: Correction) -> tuple[Entropies, Array | float]:
    """Each pair has its own rows, and so its own margins."""
    partners, _, group, columns = tile
    context, space, xp = group.context, group.context.space, group.context.space.xp
    own = np.arange(columns.start, columns.stop)
    pairs = np.repeat(tile.places, len(own)), np.tile(own, len(tile.places))

    def with_gaps(side: Group, places: HostArray) -> Array:
        codes = space.cast(side.columns(places), "float64")
        return xp.where(codes == space.put(side.encoded.missing_codes[places, None].astype(float)), xp.nan, codes)

    def measure(tally: Tally) -> list[Array]:
        entropies = tally.unbiased_entropies if correction == "miller_madow" else tally.entropies
        return [entropies.x, space.cast(tally.level_counts, "float64"), *margin_arrays(tally)]

    pieces = []
    for part in slices(tile.size, context.job.engine.table_cells // 4 // context.job.n_rows):
        w, x = with_gaps(partners, pairs[0][part]), with_gaps(group, pairs[1][part])
        of_w, of_x, of_both = (
            context.per_column(Block.of(xp.matrix_transpose(keys)), measure, drops_missing=True, keeps_cells=True)
            for keys in (w + 0 * x, x + 0 * w, w * group.n_levels + x)
        )
        expected = expected_for_each(Margins(*of_x[2:]), of_w[1]) if correction == "chance" else 0 * of_w[0]
        pieces.append((of_w[0], of_x[0], of_both[0], expected))
    *entropies, expected = (xp.reshape(xp.concat(each), (-1, len(own))) for each in zip(*pieces, strict=True))
    return Entropies(*entropies), expected
