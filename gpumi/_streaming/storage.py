"""An accumulator as named arrays, and those as a file. docs/streaming.md specifies the format."""

from __future__ import annotations

import io
import json
import math
import os
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gpumi._arrays import HostArray, to_host
from gpumi._drafts import draft_of
from gpumi._encoding.bin_edges import BinEdges
from gpumi._inputs.block import Block
from gpumi._inputs.options import Placement
from gpumi._inputs.sparse import SparseBlock
from gpumi._streaming.buffer import Buffer
from gpumi._streaming.cells import Cells
from gpumi._streaming.ledger import Ledger
from gpumi._streaming.migration import from_version_1
from gpumi._streaming.rows import Rows
from gpumi._streaming.schema import UNSEEN, Schema
from gpumi._streaming.settings import Settings
from gpumi._streaming.state import State

FORMAT = "gpumi.Accumulator"
VERSION = 2

Arrays = dict[str, HostArray]
_ENTRY_COUNT_FROM_END = 12  # bytes, in the record that ends a zip file
_CELL_FIELDS = ("column", "low", "high", "residue")


class _Unreadable(ValueError):
    """Its message is the end of a sentence about the file."""


def write(path: str | os.PathLike[str], arrays: Mapping[str, Any]) -> None:
    with draft_of(Path(path)) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def read(path: str | os.PathLike[str], placement: Placement, buffer: Buffer) -> tuple[Settings, State | None]:
    with open(path, "rb") as file:
        try:
            return from_arrays(_members(file), placement, buffer)
        except _Unreadable as error:
            raise ValueError(f"{os.fspath(path)} {error}") from None
        except MemoryError:  # sizes have been checked, so the machine really is full
            raise
        except Exception as error:
            raise ValueError(
                f"{os.fspath(path)} is truncated, damaged or not a saved Accumulator ({error}); save it again"
            ) from error


def _members(file: BinaryIO) -> Arrays:
    """All of them, wanted or not: zipfile checks a member's name and checksum only when it is read to its end."""
    size = file.seek(0, os.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        # A false length in the directory hides the entries after it, and zipfile does not count them.
        file.seek(-_ENTRY_COUNT_FROM_END - len(archive.comment), os.SEEK_END)
        _expect(int.from_bytes(file.read(2), "little") == min(len(members), 0xFFFF), "the number of members")
        _expect(sum(member.compress_size for member in members) <= size, "the sizes of the members")
        contents = ((member.filename, archive.read(member)) for member in members)
        return {name.removesuffix(".npy"): _array(content) for name, content in contents if name.endswith(".npy")}


def _array(content: bytes) -> HostArray:
    """NumPy would allocate whatever the header claims."""
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    is_whole = math.prod(shape) * max(dtype.itemsize, 1) == len(content) - stream.tell()
    _expect(is_whole, "the size of an array")
    return np.asarray(np.load(io.BytesIO(content), allow_pickle=False))


def to_arrays(settings: Settings, state: State | None) -> Arrays:
    arrays: Arrays = {}
    bins: Any = settings.bins
    if isinstance(bins, BinEdges):
        arrays |= {"edges.values": bins.values, "edges.opens": bins.opens}
        if bins.residues is not None:
            arrays["edges.residues"] = bins.residues
        names = None if bins.names is None else list(bins.names)
        bins = {"bins": bins.bins, "categories": sorted(map(int, bins.categories)), "names": names}
    header: dict[str, Any] = {"settings": {**vars(settings), "bins": bins}, "columns": None}
    if state is not None:
        state = state.settled()
        counts, rows = state.counts, state.buffer.rows()
        header["columns"] = {"X": _describe(state.features), "y": _describe(state.target)}
        header["counted_rows"] = counts.n_rows
        arrays |= {"X.kind": state.features.kinds, "y.kind": state.target.kinds}
        if counts.n_rows:
            arrays |= _of_ledger("X", counts.ledger, counts.status) | _of_ledger(
                "y", counts.target, counts.target_status
            )
        if rows is not None:
            arrays |= _of_rows("rows", rows)
        if counts.sample is not None:
            arrays |= _of_rows("sample", counts.sample)
    header["members"] = sorted(arrays)
    text = json.dumps(header, default=lambda number: number.item())
    return {"format": np.array(FORMAT), "version": np.array(VERSION), "header": np.array(text.encode()), **arrays}


def from_arrays(arrays: Mapping[str, HostArray], placement: Placement, buffer: Buffer) -> tuple[Settings, State | None]:
    if "format" not in arrays or arrays["format"].tolist() != FORMAT:
        raise _Unreadable("is not a saved Accumulator; load reads only what Accumulator.save wrote")
    if (version := int(arrays["version"])) > VERSION:
        raise _Unreadable(f"has format version {version}, and this gpumi reads up to version {VERSION}; upgrade gpumi")
    header = json.loads(arrays["header"].item())
    if version == 1:
        arrays = dict(arrays)
        from_version_1(header, arrays)
    else:
        _expect(version == VERSION and all(name in arrays for name in header["members"]), "the list of members")
    settings = _settings(header["settings"], arrays)
    if header["columns"] is None:
        return settings, None
    features, target = (_schema(name, header["columns"][name], arrays[f"{name}.kind"]) for name in "Xy")
    state = State.start(settings, placement, features, target, buffer)
    if n_rows := header["counted_rows"]:
        (ledger, status), (levels, target_status) = _ledger(features, arrays), _ledger(target, arrays)
        _expect(ledger.counts.shape[1] == levels.cells.size and levels.counts.shape[1] == 1, "the shape of the counts")
        is_weighted = levels.counts.dtype.kind == "f"
        totals = np.bincount(ledger.cells.column, ledger.weights)
        _expect(np.allclose(totals, levels.counts.sum() if is_weighted else n_rows, rtol=1e-9, atol=0), "the totals")
        sample = _rows("sample", arrays, len(features.kinds)) if "sample.y" in arrays else None
        counts = replace(state.counts, ledger=ledger, status=status, target=levels, target_status=target_status)
        state = replace(state, counts=replace(counts, n_rows=n_rows, is_weighted=is_weighted, sample=sample))
    if "rows.y" in arrays:
        buffer.append(_rows("rows", arrays, len(features.kinds)))
    return settings, state


def _expect(is_right: Any, subject: str) -> None:
    if not is_right:
        raise ValueError(f"{subject} cannot be right")


def _settings(given: Mapping[str, Any], arrays: Mapping[str, HostArray]) -> Settings:
    bins = given["bins"]
    if isinstance(bins, dict):
        categories = dict.fromkeys(bins["categories"], np.zeros(0))  # only which columns they are matters here
        values, opens, residues = arrays["edges.values"], arrays["edges.opens"], arrays.get("edges.residues")
        bins = BinEdges(values, opens, categories, bins["bins"], bins["names"], residues)
    return Settings(given["base"], given["discrete"], given["discrete_y"], bins, given["missing"], given["max_levels"])


def _describe(schema: Schema) -> dict[str, Any]:
    return {"names": schema.names, "overflowed": sorted(schema.overflowed)}


def _schema(argument: str, given: Mapping[str, Any], kinds: HostArray) -> Schema:
    names = given["names"]
    _expect(
        kinds.min() >= 0 and kinds.max() <= UNSEEN and len(names or kinds) == len(kinds), f"the columns of {argument}"
    )
    return Schema(argument, kinds, names, frozenset(given["overflowed"]))


def _of_ledger(argument: str, ledger: Ledger, status: HostArray) -> Arrays:
    arrays = {name: getattr(ledger.cells, name) for name in _CELL_FIELDS}
    arrays |= {"counts": ledger.counts, "squares": ledger.squares, "status": status}
    return {f"{argument}.{name}": array for name, array in arrays.items()}


def _ledger(schema: Schema, arrays: Mapping[str, HostArray]) -> tuple[Ledger, HostArray]:
    *fields, counts, squares, status = (
        arrays[f"{schema.argument}.{name}"] for name in (*_CELL_FIELDS, "counts", "squares", "status")
    )
    cells, n_columns = Cells(*fields), len(schema.kinds)
    _expect(
        all(each.shape == counts.shape[:1] for each in (*fields, squares))
        and status.shape == (n_columns,)
        and np.array_equal(np.unique(cells.column), np.arange(n_columns))
        and (np.diff(cells.column) >= 0).all()
        and counts.min() >= 0,
        f"the cells of {schema.argument}",
    )
    return Ledger(cells, counts, squares), status


def _of_rows(prefix: str, rows: Rows) -> Arrays:
    arrays = {f"{prefix}.y": to_host(rows.target.read())[:, 0]}
    if rows.weights is not None:
        arrays[f"{prefix}.weights"] = rows.weights
    if rows.is_sparse:
        return arrays | {
            f"{prefix}.{name}": getattr(rows.blocks[0].values, name) for name in ("data", "indices", "indptr")
        }
    for number, block in enumerate(rows.blocks):
        arrays |= {f"{prefix}.values.{number}": to_host(block.read()), f"{prefix}.columns.{number}": block.positions}
    return arrays


def _rows(prefix: str, arrays: Mapping[str, HostArray], n_columns: int) -> Rows:
    y, weights = arrays[f"{prefix}.y"], arrays.get(f"{prefix}.weights")
    blocks: list[Block] = []
    if f"{prefix}.indptr" in arrays:
        from scipy import sparse

        parts = tuple(arrays[f"{prefix}.{name}"] for name in ("data", "indices", "indptr"))
        matrix = sparse.csr_array(parts, shape=(len(y), n_columns))
        matrix.check_format()
        blocks.append(SparseBlock.of(matrix))
    while f"{prefix}.values.{len(blocks)}" in arrays:
        blocks.append(Block(arrays[f"{prefix}.values.{len(blocks)}"], arrays[f"{prefix}.columns.{len(blocks)}"]))
    _expect(
        np.array_equal(np.sort(np.concatenate([block.positions for block in blocks])), np.arange(n_columns))
        and all(block.values.shape == (len(y), block.shape[1]) for block in blocks)
        and (weights is None or weights.shape == y.shape),
        "the shape of the rows",
    )
    return Rows(blocks, Block.of(y[:, None]), weights)
