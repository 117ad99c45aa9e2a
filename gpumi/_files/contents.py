"""What every reader returns, and how it calls its library."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpumi._files.options import ReadOptions
from gpumi._inputs.features import Features


@dataclass(frozen=True)
class Contents:
    options: ReadOptions  # matched to the names
    frame: Any  # pandas: the single columns. With a `table`, its index holds the places of its rows there
    table: Features | None = None  # a named matrix, whose columns come first
    annotations: Sequence[str] = ()  # the frame's columns that may be a target or a covariate, but are never scored
    unused: Sequence[str] = ()  # its columns that the file shows to be no features
    samples: Any = None  # the rows' names, as a frame of one or two columns, if the format has a place for them
    is_text: bool = False  # whether the frame's other columns have yet to be read as numbers, dates or labels
    is_genotypes: bool = False
    default_given: Sequence[str] = ()  # annotations that some of the table's columns would stand in for
    notes: Sequence[str] = ()

    @classmethod
    def annotated(cls, options: ReadOptions, table: Features, frame: Any, **details: Any) -> Contents:
        """A name that both have means the annotation."""
        names = list(frame)
        options = options.matched(list(dict.fromkeys([*names, *(table.names or ())])))
        return cls(options, frame, table, names, **details)


def library(module: str, extra: str, path: Path) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"reading {path} needs the {extra} extra (pip install 'gpumi[{extra}]'): {error}") from error


@contextlib.contextmanager
def read_as(kind: str, path: Path) -> Iterator[None]:
    """Names the file in whatever a library raises, which for damaged bytes can be anything."""
    try:
        yield
    except (MemoryError, ImportError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        cause = "it holds Python objects, which are not safe to load" if "pickle=" in str(error) else str(error)[:300]
        raise ValueError(f"{path} cannot be read as {kind} ({cause or type(error).__name__})") from None
