"""What every reader returns: the arguments of a job."""

from __future__ import annotations

from typing import Any, NamedTuple

from gpumi._files.options import ReadOptions


class Dataset(NamedTuple):
    X: Any  # a pandas frame, or a sparse matrix
    y: Any  # a name in the frame, or the matrix's target
    names: list[str]  # of the features
    keywords: dict[str, Any]  # which columns are categories
    notes: list[str]  # on what was left out


def as_dataset(X: Any, y: Any, columns: list[str], options: ReadOptions, notes: list[str]) -> Dataset:
    names, labels = [name for name in columns if name != options.target], set(options.categories)
    if not names:
        raise ValueError(f"{options.file} has no column to score beside {options.target!r}")
    places = [place for place, name in enumerate(names) if name in labels]
    return Dataset(X, y, names, {"discrete": places or "auto", "discrete_y": options.target in labels or "auto"}, notes)


def used_part(frame: Any, options: ReadOptions) -> Any:
    """Without the ignored columns and the rows that have no target."""
    frame = frame.drop(columns=options.ignore, errors="ignore") if options.ignore else frame
    target = frame[options.target]
    unlabelled = target.isna() | (target.dtype.kind == "f" and target.ne(target))  # to Arrow, NaN is no null
    return frame[~unlabelled] if unlabelled.any() else frame


def unlabelled_notes(n_rows: int, n_labelled: int, options: ReadOptions) -> list[str]:
    if not n_labelled:
        raise ValueError(f"{options.file} has no row with a value for {options.target!r}")
    return [f"{n_rows - n_labelled:,} without {options.target!r} left out"] * (n_labelled < n_rows)
