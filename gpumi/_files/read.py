"""Reads one file, by the reader that its name calls for."""

from __future__ import annotations

import codecs
import re
from pathlib import Path

from gpumi._files.arff import read_arff
from gpumi._files.arrays import read_libsvm, read_mat, read_npy, read_npz, read_safetensors
from gpumi._files.contents import Contents, read_as
from gpumi._files.dataset import as_dataset
from gpumi._files.delimited import OPENERS, read_delimited
from gpumi._files.excel import read_excel
from gpumi._files.h5ad import read_h5ad
from gpumi._files.labels import Reader, read_with_labels
from gpumi._files.options import ReadOptions
from gpumi._files.parquet import PARQUET_SUFFIXES, read_feather, read_parquet
from gpumi._files.plink import read_plink
from gpumi._inputs.containers import Dataset

# Each reader's endings, and which of --transpose and --layer it takes.
_FORMATS: dict[Reader, tuple[tuple[str, ...], tuple[str, ...]]] = {
    read_delimited: ((".csv", ".tsv"), ("transpose",)),
    read_excel: ((".xlsx", ".xlsm", ".xls"), ("transpose", "layer")),
    read_parquet: (PARQUET_SUFFIXES, ("transpose",)),
    read_feather: ((".feather", ".arrow"), ("transpose",)),
    read_plink: ((".bed", ".bim", ".fam"), ()),
    read_h5ad: ((".h5ad",), ("layer",)),
    read_arff: ((".arff",), ()),
    read_libsvm: ((".svm", ".libsvm", ".svmlight"), ()),
    read_mat: ((".mat",), ("transpose", "layer")),
    read_npz: ((".npz",), ("transpose", "layer")),
    read_npy: ((".npy",), ("transpose",)),
    read_safetensors: ((".safetensors",), ("transpose", "layer")),
}
_TEXT_READERS = (read_delimited, read_excel)
_OTHER_FORMATS = (".ods", ".json", ".jsonl", ".zip", ".pkl", ".pickle", ".pt", ".h5", ".vcf", ".mtx")
_CONTROLS = re.compile(rb"[\x01-\x08\x0e-\x19\x1c-\x1f]")
# Most LIBSVM files have no ending. Below any comments and rows of zeros, they start as in `+1 3:0.5 7:1`.
_LIBSVM = re.compile(rb"(?:#.*\n|[-+.\d]* ?\r?\n)*+[-+.\deE]+(?:[ \t]+(?:\d+|qid):[-+.\deE]+)++\s*?(?:[#\n]|\d*:?\Z)")
_HEAD_BYTES = 4096


def read_file(options: ReadOptions) -> Dataset:
    is_text = _reader(options.file) in _TEXT_READERS
    if not (is_text or any(_reader(path) in _TEXT_READERS for path in options.labels)):
        options.refuse_text_flags()
    return as_dataset(read_with_labels(options, _contents, is_text=is_text) if options.labels else _contents(options))


def _contents(options: ReadOptions) -> Contents:
    reader = _reader(options.file)
    for flag in {"transpose", "layer"} - set(_FORMATS[reader][1]):
        if getattr(options, flag):
            raise ValueError(f"--{flag} does not apply to a file such as {options.file}")
    if reader is read_delimited and _is_binary(options):
        raise _unknown_error(options.file, "a binary file of a kind that gpumi does not know")
    return reader(options)


def _reader(path: Path) -> Reader:
    path.stat()  # the clearest message for a file that is not there
    if path.is_dir():
        raise ValueError(f"{path} is a folder, which only gpumi score reads; save it as one Parquet file")
    is_compressed = path.suffix.lower() in OPENERS
    ending = (path.with_suffix("") if is_compressed else path).suffix.lower()
    if not path.is_file() or ending in _OTHER_FORMATS:
        raise _unknown_error(path, "not a table that gpumi reads")
    reader = next((reader for reader, (endings, _) in _FORMATS.items() if ending in endings), read_delimited)
    if is_compressed and reader not in (read_delimited, read_arff, read_libsvm):
        raise ValueError(f"{path} is compressed; unpack it first")
    return read_libsvm if reader is read_delimited and _LIBSVM.match(_first_bytes(path)) else reader


def _first_bytes(path: Path) -> bytes:
    with read_as("what its name says", path), OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
        return bytes(file.read(_HEAD_BYTES))


def _is_binary(options: ReadOptions) -> bool:
    """Text in any encoding has next to no control characters, but for the halves of UTF-16."""
    head = _first_bytes(options.file)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or re.search("16|32", options.encoding):
        return False
    head = head.replace(options.sep.encode(), b" ") if options.sep else head
    most_controls = 2 if "\ufffd" in head.decode(errors="replace")[:-1] else max(2, len(head) / 100)
    return len(_CONTROLS.findall(head)) > most_controls or head.count(0) > 0.8 * len(head)


def _unknown_error(path: Path, what: str) -> ValueError:
    known = ", ".join(endings[0] for endings, _ in _FORMATS.values())
    return ValueError(f"{path} is {what}; save it as one of {known}, with that ending")
