"""What a job with many targets settles once for all of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpumi._counting.call import Call, Keywords
from gpumi._counting.targets import read_job_levels, target_of
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features, class_names, quantity_error
from gpumi._inputs.job import JobInput
from gpumi._memory import check_fits
from gpumi._scoring.job import Job

_BYTES_PER_PAIR = 64


def target_jobs(data: JobInput, keywords: Keywords) -> tuple[Features, Iterator[Job]]:
    """The targets as a table, and a job for each."""
    Y = _each_class(data, keywords) if data.y.is_vector else data.y
    what = f"{data.X.n_columns} features against {Y.n_columns} targets"
    check_fits(_BYTES_PER_PAIR * data.X.n_columns * Y.n_columns, what, "pass some targets at a time")
    quiet = replace(keywords, placement=replace(keywords.placement, progress=False))
    return Y, (Job.start(data._replace(y=y), quiet) for y in Y.columns())


def _each_class(data: JobInput, keywords: Keywords) -> Features:
    """A column for each class: 1 in its rows, and missing where the class is."""
    y = data.y
    call = Call.start(data.X, replace(keywords, **data.weights), [y, *data.covariates])
    levels = read_job_levels(call, call.reading(y, "target", "y", is_main=False))[0]
    if levels.is_binned:
        raise quantity_error(y.argument)
    classes = target_of(call, levels)
    check_fits(8 * call.n_rows * classes.n_classes, f"{classes.n_classes} classes as targets", "join rare classes")
    import numpy as np

    from gpumi._counting.targets import host_codes

    marks = np.full((y.n_rows, classes.n_classes), np.nan, np.float32)
    marks[slice(None) if call.rows is None else call.rows] = host_codes(call, classes)[:, None] == np.arange(
        classes.n_classes
    )
    return Features(y.argument, [Block.of(marks, "labels")], names=class_names(next(levels.values(y))))
