"""Adds up numbers for each row by the levels of sparse columns, for covariates and groups."""

import math
from collections.abc import Callable

import numpy as np

from gpumi._arrays import Array, Space
from gpumi._inputs.stored import Stored
from gpumi._statistics.target import Target


class EntrySummer:
    """A `LevelSummer`. Zero's sums are what the stored entries leave of each group's."""

    def __init__(self, stored: Stored, codes: Array, n_codes: int, zero_codes: Array) -> None:
        self._space = stored.space
        self._columns, self._rows, _ = stored.entries()
        self._codes = codes
        self._n_codes = n_codes
        self._zero_codes = zero_codes
        self._latest: tuple[Array, Callable[[Array], Array]] | None = None  # each row's group, and their adder

    def __call__(self, groups: Target, values: Array) -> Array:
        of_rows = self._space.full((len(values),), 0, "int64") + (0 if groups.codes is None else groups.codes)
        if self._latest is None or not (self._space.is_host and np.array_equal(of_rows, self._latest[0])):
            self._latest = of_rows, self._adder(of_rows, groups.n_classes)
        return self._latest[1](values)

    def _adder(self, of_rows: Array, n_groups: int) -> Callable[[Array], Array]:
        space = self._space
        shape = (len(self._zero_codes), n_groups, self._n_codes)
        tables = self._columns * n_groups + of_rows[self._rows] if n_groups > 1 else self._columns
        add_entries = _entry_adder(tables * self._n_codes + self._codes, self._rows, math.prod(shape), len(of_rows))
        has_zeros = space.bincount(tables, shape[0] * n_groups).reshape(shape[:2]) < space.bincount(of_rows, n_groups)

        def add(values: Array) -> Array:
            sums = add_entries(values).reshape(*shape, -1)
            left = space.sum_by_key(of_rows[:, None], n_groups, values) - sums.sum(axis=2)
            sums[space.arange(0, len(sums)), :, self._zero_codes] += left * has_zeros[:, :, None]
            return sums

        return add


def _entry_adder(keys: Array, rows: Array, size: int, n_rows: int) -> Callable[[Array], Array]:
    """A function of (rows, any) values that gives, for each key, the sum of those of its entries' rows."""
    space = Space.of(keys)
    if not space.is_host:
        return lambda values: space.sum_by_key(keys[:, None], size, values[rows])
    from scipy.sparse import coo_array

    return coo_array((np.ones(len(keys)), (keys, rows)), shape=(size, n_rows)).tocsr().dot  # type: ignore[no-any-return]
