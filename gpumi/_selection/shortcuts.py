"""Spares a search most of its regressions: of columns that plainly pass, and of columns that plainly cannot."""

from __future__ import annotations

import numpy as np

from gpumi._arrays import HostArray, to_host
from gpumi._counting.make_targets import host_codes, target_of_codes
from gpumi._scoring.job import Job
from gpumi._selection.greedy import Problem
from gpumi._selection.terms import corrected
from gpumi._statistics.covariates import Covariate, Fit
from gpumi._statistics.curves import rank_curves

_FEWEST_PICKS = 3  # fewer are quickly fitted
_MOST_MULTIPLIED = 8  # picks; as in the full fit, later ones get no products
_MOST_CATEGORIES = 16
_ROWS_PER_COLUMN = 20
_ROUNDING = 1e-6
_FAR = 0.6  # standard deviations of a residual; three levels cut there keep most of its information


class Sketch:
    """The picks as a few orthonormal columns, which grow with each and need no new fit."""

    def __init__(self, job: Job) -> None:
        self._classes = host_codes(job.call, job.labels[0])
        self._regression = Fit.of_nothing(np.ones(job.call.n_rows)).regression
        self._basis = np.empty((job.call.n_rows, 0))
        self._lines: list[HostArray] = []
        self._is_usable = job.call.weights is None and not job.is_adjusted

    def add(self, pick: list[Covariate]) -> None:
        self._is_usable &= all(map(_is_simple, pick)) and _ROWS_PER_COLUMN * self._basis.shape[1] < len(self._basis)
        for each in pick if self._is_usable else ():
            curves = _curves(each)
            own = np.eye(each.codes.max() + 1)[each.codes] if each.values is None else each.values[:, None]
            products = [line * curves[:, :1] for line in self._lines if len(self._lines) < _MOST_MULTIPLIED]
            columns = np.hstack([curves, own / np.abs(own).max(), *products])
            self._lines.append(curves[:, :1])
            left = self._left(self._regression.centred(columns))
            self._basis = np.c_[self._basis, self._regression.orthonormal(left[:, left.std(axis=0) > _ROUNDING])]

    def plainly_passes(self, candidate: list[Covariate], level: float) -> bool:
        """Whether the picks leave most of what the column's rank tells, and half of that would reach `level`."""
        from scipy.special import chdtrc

        column, *gaps = candidate
        if not self._is_usable or len(self._lines) < _FEWEST_PICKS or gaps or not _is_simple(column):
            return False
        line = _curves(column)[:, :1]
        sizes = np.bincount(self._classes)
        alone, left = (np.sum(np.bincount(self._classes, each[:, 0]) ** 2 / sizes) for each in (line, self._left(line)))
        return bool(left > alone / 2 and chdtrc(len(sizes) - 1, left / 2) < level)

    def _left(self, columns: HostArray) -> HostArray:
        return np.asarray(columns - self._basis @ (self._basis.T @ columns))


def _is_simple(column: Covariate) -> bool:
    """A quantity, or a few categories. Whole numbers that recur may be either."""
    return column.codes is None or (column.values is None and column.codes.max() < _MOST_CATEGORIES)


def _curves(column: Covariate) -> HostArray:
    codes = column.codes if column.values is None else np.unique(column.values, return_inverse=True)[1]
    return np.asarray(rank_curves(np.bincount(codes)).T[codes])


def promise(problem: Problem, residuals: HostArray) -> HostArray:
    """What each column says about any of some (rows, few) residuals, by a pass over its codes for each."""
    setting = problem.setting
    positions = to_host(problem.positions)
    most = np.full(len(positions), -np.inf)
    for each in residuals.T:
        levels = np.digitize(each, _FAR * each.std() * np.array([-1, 1]))
        target = target_of_codes(setting.call, np.unique(levels, return_inverse=True)[1])
        found = (setting.measure(group, target, lambda sums: [corrected(sums)]) for group in problem.groups)
        most[positions] = np.maximum(most[positions], np.concatenate([to_host(scores) for (scores,) in found]))
    return most
