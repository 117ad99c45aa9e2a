"""Tells which rows of sparse codes are equal, without visiting their zeros."""

from __future__ import annotations

import numpy as np

from gpumi._arrays import HostArray
from gpumi._counting.sparse_codes import SparseCodes


def rank_rows(codes: SparseCodes, n_rows: int) -> HostArray:
    """Each row's place among the distinct rows, in the order that their dense levels would sort.

    A row is a word whose letters are its entries. Neighbouring letters merge into one until one is left.
    """
    order = np.argsort(codes.rows, kind="stable")
    letters, rows = _letters(codes)[order], codes.rows[order]
    lengths = np.bincount(rows, minlength=n_rows)
    places = np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
    while places.any():
        firsts = np.flatnonzero(places % 2 == 0)
        seconds = np.where(np.append(places, 0)[firsts + 1] > 0, np.append(letters, 0)[firsts + 1], 0)
        letters = _signed_ranks(letters[firsts] * (2 * np.abs(letters).max() + 1) + seconds)
        rows, places = rows[firsts], places[firsts] // 2
    words = np.zeros(n_rows, np.int64)
    words[rows] = letters
    return np.unique(words, return_inverse=True)[1]


def _letters(codes: SparseCodes) -> HostArray:
    """Levels below zero's are negative and the others positive, the more so the earlier their column.

    That leaves 0 for the end of a word.
    """
    n_below, n_above = codes.n_below, codes.n_levels - 1 - codes.n_below
    below_after, above_after = (each.sum() - np.cumsum(each) for each in (n_below, n_above))
    columns = np.repeat(np.arange(len(n_below)), np.diff(codes.indptr))
    above = codes.codes - n_below[columns]
    return np.asarray(np.where(above > 0, above + above_after[columns], above - 1 - below_after[columns]))


def _signed_ranks(keys: HostArray) -> HostArray:
    """Small integers with the order and the signs of `keys`, none of which is 0."""
    distinct, ranks = np.unique(keys, return_inverse=True)
    return np.asarray(ranks - np.searchsorted(distinct, 0) + (keys > 0))
