"""Joins a second file, of targets and covariates, to the rows of the first."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from gpumi._files.contents import Contents
from gpumi._files.options import ReadOptions, UnknownName
from gpumi._files.plink import MISSING_PHENOTYPE
from gpumi._files.samples import paired_rows
from gpumi._files.text_columns import read_text

Reader = Callable[[ReadOptions], Contents]
_LAYOUT: dict[str, Any] = {"sep": None, "skip_rows": 0, "skip_footer": 0, "no_header": False, "quotes": None}


def read_with_labels(options: ReadOptions, path: Path, read: Reader, *, is_text: bool) -> Contents:
    """Flags on the layout of text are for the first file, if that `is_text`."""
    own = replace(options, file=path, labels=None, transpose=False, layer=None, **(_LAYOUT if is_text else {}))
    try:
        first_look = read(own.within([]))
        if first_look.table is not None and not first_look.annotations:
            raise ValueError(f"{path} holds a matrix; save each target or covariate as a column with a name")
        header = list(first_look.frame)
        labels = read(own.within(header))
    except ValueError as error:
        is_misleading = is_text and any(f"--{flag.replace('_', '-')}" in str(error) for flag in _LAYOUT)
        raise ValueError(
            f"--labels: {error}" + f" (edit the file, since such flags apply to {options.file})" * is_misleading
        ) from None
    try:
        main = read(options.without(header))
    except UnknownName as error:
        shown = ", ".join(repr(each[:40]) for each in header[:8])
        raise ValueError(f"{error} (the first row of {path} names {shown})") from None
    places, our_keys, their_keys, notes = paired_rows(main, labels)
    added = _typed(labels, their_keys, main)
    frame = main.frame.drop(columns=list(added), errors="ignore")[places >= 0]
    return replace(
        main,
        options=main.options.joined(labels.options),
        frame=pd.concat([frame, added.iloc[places[places >= 0]].set_axis(frame.index)], axis=1),
        annotations=list(dict.fromkeys([*main.annotations, *added])),
        unused=[name for name in dict.fromkeys([*main.unused, *our_keys]) if name not in added],
        notes=[*main.notes, *labels.notes, *notes],
    )


def _typed(labels: Contents, keys: Sequence[str], main: Contents) -> Any:
    """The columns to add. One without a role gives way to a feature of its name, and is left out if it is in doubt."""
    options, features = labels.options, set(main.frame) - set(main.annotations)
    frame, columns = labels.frame.drop(columns=[*keys, *labels.unused, *options.ignore], errors="ignore"), {}
    for name in frame:
        if name in options.roles or name not in features:
            with contextlib.suppress(*[ValueError] * (name not in options.roles)):
                columns[name] = (read_text(frame[[name]], options) if labels.is_text else frame)[name]
    added = pd.DataFrame(columns, index=frame.index)
    return _as_plink_means(added, options) if main.is_genotypes else added


def _as_plink_means(frame: Any, options: ReadOptions) -> Any:
    frame = frame.mask(frame.isin([MISSING_PHENOTYPE, str(MISSING_PHENOTYPE)]))
    is_settled = options.target is None or "0" in (*options.na, *options.not_na)
    if not is_settled and set(frame[options.target].dropna()) == {0, 1, 2}:
        raise ValueError(
            f"{options.target!r} in {options.file} holds 0, 1 and 2; pass --na 0 if 0 means missing, as it does to "
            "PLINK, or --not-na 0 if it is a class"
        )
    return frame
