"""Joins other files, of targets and covariates, to the rows of the first."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from gpumi._files.contents import Contents
from gpumi._files.options import ReadOptions, UnknownName
from gpumi._files.plink import MISSING_PHENOTYPE
from gpumi._files.samples import Names, paired_rows
from gpumi._files.text_columns import read_text

Reader = Callable[[ReadOptions], Contents]
_LAYOUT = ("sep", "skip_rows", "skip_footer", "no_header", "header_rows", "quotes")


def read_with_labels(options: ReadOptions, read: Reader, *, is_text: bool) -> Contents:
    """Flags on the layout of text are for the first file, if that `is_text`."""
    main = read(options)
    drops_zeros = main.is_genotypes and options.target is not None and "0" in options.na
    if drops_zeros:  # of the targets alone, since 0 is also a covariate's usual code
        options = replace(options, na=[each for each in options.na if each != "0"])
        main = replace(main, options=replace(main.options, na=options.na))
    files = [_read_labels(replace(options, file=path), read, is_text=is_text) for path in options.labels]
    header = list(dict.fromkeys(name for labels in files for name in labels.frame))
    found = options.matched(header)  # first, since a role means the labels' column where both files have its name
    found = replace(found, labels=(), ignore=main.options.ignore, categories=main.options.categories)
    try:
        found = found.matched(list(dict.fromkeys([*header, *main.frame, *((main.table and main.table.names) or ())])))
    except UnknownName as error:
        shown = ", ".join(repr(each[:40]) for each in header[:8])
        raise ValueError(f"{error} (the first row of {' and '.join(map(str, options.labels))} names {shown})") from None
    all_rows = main.frame.index
    unused = list(main.unused)
    taken: set[str] = set()
    for labels in files:
        places, our_keys, their_keys, notes = paired_rows(main, labels, all_rows)
        frame = main.frame[places >= 0]
        added = _typed(labels, their_keys, main).iloc[places[places >= 0]].set_axis(frame.index)
        for name in taken.intersection(added):
            if not Names(frame[[name]]).exact.equals(Names(added[[name]]).exact):
                raise ValueError(f"two files of --labels differ in {name!r}; rename one, or pass --ignore {name!r}")
        unused += [name for name in our_keys if name != found.time]
        taken.update(added)
        frame = pd.concat([frame.drop(columns=list(added), errors="ignore"), added], axis=1)
        annotations = list(dict.fromkeys([*main.annotations, *added]))
        main = replace(main, frame=frame, annotations=annotations, notes=[*main.notes, *labels.notes, *notes])
    unused = [name for name in dict.fromkeys(unused) if name in main.frame and name not in main.annotations]
    frame = _without_zeros(main.frame, found, is_asked=drops_zeros) if main.is_genotypes else main.frame
    return replace(main, options=found, frame=frame, unused=unused)


def _read_labels(options: ReadOptions, read: Reader, *, is_text: bool) -> Contents:
    plain = {flag: getattr(ReadOptions, flag) for flag in _LAYOUT if is_text}
    own = replace(options, transpose=False, layer=None, **plain)
    try:
        labels = is_text and options.no_header and _without_header(own, options.sep, read)
        labels = labels or read(replace(own, header_rows=1) if options.header_rows == 1 else own)
    except ValueError as error:
        is_misleading = is_text and any(f"--{flag.replace('_', '-')}" in str(error) for flag in _LAYOUT)
        raise ValueError(
            f"--labels: {error}" + " (edit the file, since such flags apply to the first one)" * is_misleading
        ) from None
    if labels.table is not None and not labels.annotations:
        raise ValueError(f"{options.file} holds a matrix; save each target or covariate as a column with a name")
    return labels


def _without_header(options: ReadOptions, separator: str | None, read: Reader) -> Contents | None:
    """Reads labels as y0, y1, ... if their first row is data: it has a number or a label that recurs, and no role."""
    tries = (read(replace(options, no_header=True, sep=each, ignore=(), categories=())) for each in (None, separator))
    labels = max(tries, key=lambda each: each.frame.shape[1])
    first = labels.frame.astype(object).iloc[0]
    is_data = pd.to_numeric(first, errors="coerce").notna().any() or (labels.frame.eq(first).sum() > 1).any()
    if not (labels.is_text and is_data) or options.roles & set(map(str, first)):
        return None
    frame = labels.frame.rename(columns=lambda name: f"y{name[1:]}")
    return replace(labels, options=options.matched(list(frame)), frame=frame)


def _typed(labels: Contents, keys: Sequence[str], main: Contents) -> Any:
    """The columns to add. One without a role gives way to a feature of its name, and is left out if it is in doubt."""
    options = labels.options
    features = set(main.frame) - set(main.annotations)
    frame = labels.frame.drop(columns=[*keys, *labels.unused, *options.ignore], errors="ignore")
    columns = {}
    for name in frame:
        if name in options.roles or name not in features:
            with contextlib.suppress(*[ValueError] * (name not in options.roles)):
                columns[name] = (read_text(frame[[name]], options) if labels.is_text else frame)[name]
    added = pd.DataFrame(columns, index=frame.index)
    return added.mask(added.isin([MISSING_PHENOTYPE, str(MISSING_PHENOTYPE)])) if main.is_genotypes else added


def _without_zeros(frame: Any, options: ReadOptions, *, is_asked: bool) -> Any:
    """PLINK takes a phenotype of 0 beside 1 and 2 for missing, where other programs take it for a class."""
    for name in filter(frame.__contains__, [options.target, *options.more_targets]):
        if is_asked:
            frame = frame.assign(**{str(name): frame[name].mask(frame[name].isin([0, "0"]))})
        elif "0" not in options.not_na and set(frame[name].dropna()) == {0, 1, 2}:
            raise ValueError(
                f"{name!r} holds 0, 1 and 2; pass --na 0 if 0 means missing, as it does to PLINK, "
                "or --not-na 0 if it is a class"
            )
    return frame
