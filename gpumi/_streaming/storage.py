"""An accumulator as named arrays, and those as a file. docs/internals/accumulator.md specifies the format."""

from __future__ import annotations

import datetime
import io
import json
import math
import os
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gpumi._arrays import HostArray, to_host
from gpumi._columns.bin_edges import BinEdges
from gpumi._drafts import draft_of
from gpumi._inputs.block import Block
from gpumi._inputs.markers import Markers
from gpumi._inputs.options import Placement
from gpumi._inputs.sparse import SparseBlock
from gpumi._streaming.buffer import Rows
from gpumi._streaming.cells import Cells
from gpumi._streaming.counts import Argument, Counts
from gpumi._streaming.many_targets import LabelGroup, Streams
from gpumi._streaming.migration import from_version_1
from gpumi._streaming.schema import UNSEEN, Schema
from gpumi._streaming.settings import Settings
from gpumi._streaming.stream import Stream

VERSION = 2

Arrays = dict[str, HostArray]
Saved = tuple[Settings, Stream | None, Rows | None]  # the rows are those that the stream has not counted
_ENTRY_COUNT_FROM_END = 12  # bytes, in the record that ends a zip file
_COUNTED = ("column", "low", "high", "residue", "counts", "squares", "status")
_OF_LABEL_GROUP = ("positions", "totals", "marks")
_CSR = ("data", "indices", "indptr")
_UNTAGGED: dict[str, Callable[[Any], Any]] = {
    "text": str,
    "bytes": bytes.fromhex,
    "float": float,
    "fraction": Fraction,
    "time": lambda ticks: np.datetime64(ticks, "us"),
    "duration": lambda ticks: np.timedelta64(ticks, "us"),
}


class _Unreadable(ValueError):
    """Its message is the end of a sentence about the file."""


def write(path: str | os.PathLike[str], arrays: Mapping[str, Any]) -> None:
    with draft_of(Path(path)) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def read(path: str | os.PathLike[str], placement: Placement, name: str) -> Saved:
    """Read the file of an accumulator whose class has this `name`."""
    with open(path, "rb") as file:
        try:
            return from_arrays(_members(file), placement, name)
        except _Unreadable as error:
            raise ValueError(f"{os.fspath(path)} {error}") from None
        except MemoryError:  # sizes have been checked, so the machine really is full
            raise
        except Exception as error:
            raise ValueError(
                f"{os.fspath(path)} is truncated, damaged or not a saved {name} ({error}); save it again"
            ) from error


def _members(file: BinaryIO) -> Arrays:
    """Every member, wanted or not: zipfile checks a member's name and checksum only when it is read to its end."""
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
    """Read one member, after a check of its size: NumPy would allocate whatever the header claims."""
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    is_whole = math.prod(shape) * max(dtype.itemsize, 1) == len(content) - stream.tell()
    _expect(is_whole, "the size of an array")
    return np.asarray(np.load(io.BytesIO(content), allow_pickle=False))


def to_arrays(settings: Settings, stream: Stream | None, rows: Rows | None, name: str = Stream.name) -> Arrays:
    arrays: Arrays = {}
    bins: Any = settings.bins
    if isinstance(bins, BinEdges):
        arrays |= {"edges.values": bins.values, "edges.opens": bins.opens}
        if bins.residues is not None:
            arrays["edges.residues"] = bins.residues
        names = None if bins.names is None else list(bins.names)
        bins = {"bins": bins.bins, "categories": sorted(map(int, bins.categories)), "names": names}
    header: dict[str, Any] = {"settings": {**vars(settings), "bins": bins}, "columns": None}
    header["settings"]["missing_values"] = sorted(map(_tagged, settings.missing_values), key=str)
    if stream is not None:
        n_rows = 0 if isinstance(stream, Streams) else stream.n_rows
        header |= {"columns": {}, "counted_rows": n_rows, "weighing": stream.weighing}
        header["has_unlabelled"] = stream.has_unlabelled
        for role, argument in (("X", stream.x), ("y", stream.y)):
            header["columns"][role] = {"names": argument.schema.names, "overflowed": sorted(argument.schema.overflowed)}
            arrays[f"{role}.kind"] = argument.schema.kinds
            if n_rows:
                fields = (*argument.counts.cells, argument.counts.table, argument.counts.squares, argument.status)
                arrays |= {f"{role}.{key}": each for key, each in zip(_COUNTED, fields, strict=True)}
        arrays |= _of_rows("rows", rows) | _of_rows("sample", stream.sample)
    if isinstance(stream, Streams):
        header["targets"], parts = _of_parts(stream)
        arrays |= parts
    header["members"] = sorted(arrays)
    text = json.dumps(header, default=lambda number: number.item())
    return {
        "format": np.array(f"gpumi.{name}"),
        "version": np.array(VERSION),
        "header": np.array(text.encode()),
        **arrays,
    }


def from_arrays(arrays: Mapping[str, HostArray], placement: Placement, name: str = Stream.name) -> Saved:
    if (found := arrays["format"].tolist() if "format" in arrays else None) != f"gpumi.{name}":
        mend = f"use {found}.load" if found in (f"gpumi.{Stream.name}", f"gpumi.{Streams.name}") else None
        raise _Unreadable(f"is not a saved {name}; {mend or f'load reads only what {name}.save wrote'}")
    if (version := int(arrays["version"])) > VERSION:
        raise _Unreadable(f"has format version {version}, and this gpumi reads up to version {VERSION}; upgrade gpumi")
    header = json.loads(arrays["header"].item())
    if version == 1:
        arrays = dict(arrays)
        from_version_1(header, arrays)
    else:
        _expect(version == VERSION and all(each in arrays for each in header["members"]), "the list of members")
    settings = _settings(header["settings"], arrays)
    if header["columns"] is None:
        return settings, None, None
    x_schema, y_schema = (_schema(role, header["columns"][role], arrays) for role in "Xy")
    stream = Stream.empty(settings, placement, x_schema, y_schema)
    if name == Streams.name:
        stream = _streams(stream, header["targets"], arrays)
    _expect(header["weighing"] in (None, "sample_weight", "frequency_weight"), "the kind of weights")
    stream = replace(stream, weighing=header["weighing"], has_unlabelled=header["has_unlabelled"])
    if n_rows := header["counted_rows"]:
        x, y = _counted(stream.x, arrays), _counted(stream.y, arrays)
        _expect(x.counts.table.shape[1] == y.counts.cells.size == y.counts.table.size, "the shape of the counts")
        total = y.counts.table.sum() if stream.is_weighted else n_rows
        totals = np.bincount(x.counts.cells.column, x.counts.weights)
        _expect(np.allclose(totals, total, rtol=1e-9, atol=0), "the totals")
        stream = replace(stream, x=x, n_rows=n_rows, sample=_rows("sample", arrays, stream)).with_y(y)
    return settings, stream, _rows("rows", arrays, stream)


def _of_parts(streams: Streams) -> tuple[dict[str, Any], Arrays]:
    """Each part is saved as an `Accumulator` would be, under a prefix."""
    parts = {f"target.{at}": to_arrays(streams.settings, each, None) for at, each in streams.others.items()}
    for number, (positions, stream, totals) in enumerate(streams.label_groups):
        own: dict[str, Any] = dict(zip(_OF_LABEL_GROUP, (positions, totals, stream.x.counts.label_counts), strict=True))
        parts[f"labels.{number}"] = to_arrays(streams.settings, stream, None) | own
    header = {
        "is_table": not streams.has_classes,
        "counted_rows": streams.n_rows,
        "others": list(streams.others),
        "labels": [each.stream.x.n_labels for each in streams.label_groups],
        "class_names": list(streams.class_names.items()),
    }
    return header, {f"{prefix}.{key}": each for prefix, part in parts.items() for key, each in part.items()}


def _streams(outline: Stream, given: Mapping[str, Any], arrays: Mapping[str, HostArray]) -> Streams:
    members: dict[str, Arrays] = {}
    for key, array in arrays.items():
        if key.startswith(("target.", "labels.")):
            kind, number, member = key.split(".", 2)
            members.setdefault(f"{kind}.{number}", {})[member] = array

    def part(prefix: str) -> Stream:
        stream = from_arrays(members[prefix], outline.placement)[1]
        assert stream is not None
        return stream

    def label_group(prefix: str, n_labels: int) -> LabelGroup:
        stream = part(prefix)
        positions, totals, label_counts = (members[prefix][key] for key in _OF_LABEL_GROUP)
        table = stream.x.counts.table
        n_held = len(positions)
        _expect(label_counts.shape == (len(table), n_held) and totals.shape == (2, n_held), "the labels")
        most = table * (1 + 1e-9) + 1e-9 * table.max()
        _expect(label_counts.min() >= 0 and (label_counts <= most).all(), "the labels' counts")
        x = replace(stream.x, counts=replace(stream.x.counts, label_counts=label_counts), n_labels=n_labels)
        return LabelGroup(positions, replace(stream, x=x), totals)

    label_groups = tuple(label_group(f"labels.{number}", n_labels) for number, n_labels in enumerate(given["labels"]))
    others = {position: part(f"target.{position}") for position in given["others"]}
    held = sorted([*others, *(position for each in label_groups for position in each.positions.tolist())])
    _expect(held == list(range(len(outline.y.status) * bool(given["counted_rows"]))), "the list of targets")
    y = replace(outline.y.schema, argument="Y" if given["is_table"] else "y")
    empty = Streams.empty(outline.settings, outline.placement, outline.x.schema, y)
    names = dict(given["class_names"])
    return replace(empty, n_rows=given["counted_rows"], label_groups=label_groups, others=others, class_names=names)


def _expect(is_right: Any, subject: str) -> None:
    if not is_right:
        raise ValueError(f"{subject} cannot be right")


def _settings(given: Mapping[str, Any], arrays: Mapping[str, HostArray]) -> Settings:
    bins = given["bins"]
    if isinstance(bins, dict):
        categories = dict.fromkeys(bins["categories"], np.zeros(0))  # only which columns they are matters here
        values = arrays["edges.values"]
        opens = arrays["edges.opens"]
        residues = arrays.get("edges.residues")
        bins = BinEdges(values, opens, categories, bins["bins"], bins["names"], residues)
    plain = {name: given[name] for name in ("base", "discrete", "discrete_y", "missing", "max_levels")}
    markers = Markers.of([_UNTAGGED[tag](value) for tag, value in given["missing_values"]])
    return Settings(**plain, bins=bins, missing_values=markers)


def _tagged(marker: Any) -> tuple[str, str | int]:
    if isinstance(marker, datetime.date | datetime.timedelta):
        tag, dtype = ("time", "M8[us]") if isinstance(marker, datetime.date) else ("duration", "m8[us]")
        return tag, int(np.array(marker, dtype).astype(np.int64))
    if isinstance(marker, str | bytes):
        return ("text", marker) if isinstance(marker, str) else ("bytes", marker.hex())
    is_float = isinstance(marker, float) or abs(marker) == math.inf
    return ("float", str(float(marker))) if is_float else ("fraction", str(Fraction(marker)))


def _schema(argument: str, given: Mapping[str, Any], arrays: Mapping[str, HostArray]) -> Schema:
    names = given["names"]
    kinds = arrays[f"{argument}.kind"]
    are_known = kinds.min() >= 0 and kinds.max() <= UNSEEN
    _expect(are_known and len(names or kinds) == len(kinds), f"the columns of {argument}")
    return Schema(argument, kinds, names, frozenset(given["overflowed"]))


def _counted(empty: Argument, arrays: Mapping[str, HostArray]) -> Argument:
    *fields, counts, squares, status = (arrays[f"{empty.schema.argument}.{name}"] for name in _COUNTED)
    cells = Cells(*fields)
    n_columns = len(empty.status)
    _expect(
        all(each.shape == counts.shape[:1] for each in (*fields, squares))
        and status.shape == (n_columns,)
        and np.array_equal(np.unique(cells.column), np.arange(n_columns))
        and (np.diff(cells.column) >= 0).all()
        and counts.min() >= 0,
        f"the cells of {empty.schema.argument}",
    )
    return replace(empty, counts=Counts.without_labels(cells, counts, squares), status=status)


def _of_rows(prefix: str, rows: Rows | None) -> Arrays:
    if rows is None:
        return {}
    y = to_host(rows.target.read())
    arrays = {f"{prefix}.y": y[:, 0] if y.shape[1] == 1 else y}
    if rows.weights is not None:
        arrays[f"{prefix}.weights"] = rows.weights
    if (matrix := rows.blocks[0].in_scipy()) is not None:
        return arrays | {f"{prefix}.{name}": getattr(matrix, name) for name in _CSR}
    for number, block in enumerate(rows.blocks):
        arrays |= {f"{prefix}.values.{number}": to_host(block.read()), f"{prefix}.columns.{number}": block.positions}
    return arrays


def _rows(prefix: str, arrays: Mapping[str, HostArray], stream: Stream) -> Rows | None:
    if f"{prefix}.y" not in arrays:
        return None
    y = arrays[f"{prefix}.y"]
    weights = arrays.get(f"{prefix}.weights")
    n_columns = len(stream.x.status)
    blocks: list[Block] = []
    if f"{prefix}.indptr" in arrays:
        from scipy import sparse

        parts = tuple(arrays[f"{prefix}.{name}"] for name in _CSR)
        matrix = sparse.csr_array(parts, shape=(len(y), n_columns))
        matrix.check_format()
        blocks.append(SparseBlock.of(matrix))
    while f"{prefix}.values.{len(blocks)}" in arrays:
        blocks.append(Block(arrays[f"{prefix}.values.{len(blocks)}"], arrays[f"{prefix}.columns.{len(blocks)}"]))
    _expect(
        np.array_equal(np.sort(np.concatenate([block.positions for block in blocks])), np.arange(n_columns))
        and all(block.values.shape == (len(y), block.shape[1]) for block in blocks)
        and (weights is None or weights.shape == y.shape[:1])
        and y.size == len(y) * len(stream.y.status),
        "the shape of the rows",
    )
    return Rows(blocks, Block.of(y.reshape(len(y), -1)), weights, stream.weighing == "frequency_weight")
