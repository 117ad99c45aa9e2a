"""Tells which rows of sparse codes are equal, without visiting their zeros."""

from __future__ import annotations

import numpy as np

from gpumi._arrays import HostArray


def rank_rows(columns: HostArray, rows: HostArray, codes: HostArray, n_rows: int) -> HostArray:
    """Each row's place among the distinct rows, in the order that they would sort if dense.

    A row is a word whose letters are its entries, which come column by column. A letter has its code's sign, and is
    the larger the earlier its column; that leaves 0 for the end of a word. Neighbouring letters merge into one until
    one is left.
    """
    order = np.argsort(rows, kind="stable")
    earliness = (columns.max(initial=0) + 1 - columns) * (2 * int(np.abs(codes).max(initial=0)) + 1)
    letters, rows = _signed_ranks(np.sign(codes) * earliness + codes)[order], rows[order]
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


def _signed_ranks(keys: HostArray) -> HostArray:
    """Small integers with the order and the signs of `keys`, none of which is 0."""
    distinct, ranks = np.unique(keys, return_inverse=True)
    return np.asarray(ranks - np.searchsorted(distinct, 0) + (keys > 0))
