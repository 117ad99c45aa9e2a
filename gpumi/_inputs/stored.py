"""The entries of a sparse matrix, in NumPy or on a GPU: as they came, and column by column."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import array_api_compat as compat
import numpy as np

from gpumi._arrays import Array, HostArray, Space, to_host
from gpumi._inputs.block import Block


class Stored(NamedTuple):
    """The non-zero entries of some columns: those from `starts[j]` to `stops[j]` of `values` and `rows`."""

    values: Array  # of NumPy or CuPy
    rows: Array  # ascending within a column
    starts: HostArray
    stops: HostArray
    n_rows: int

    @classmethod
    def of_entries(cls, columns: Array, rows: Array, values: Array, shape: tuple[int, int]) -> Stored:
        """The columns of entries that come column by column."""
        space = Space.of(values)
        bounds = to_host(space.xp.searchsorted(columns, space.arange(0, shape[1] + 1)))
        return cls(values, rows, bounds[:-1], bounds[1:], shape[0])

    @classmethod
    def side_by_side(cls, parts: Sequence[Stored]) -> Stored:
        if len(parts) == 1:
            return parts[0]
        values, rows, starts, stops, n_rows = zip(*parts, strict=True)
        shifts = np.repeat(np.cumulative_sum(list(map(len, values)), include_initial=True)[:-1], list(map(len, starts)))
        join = parts[0].space.xp.concat
        return cls(join(values), join(rows), np.concat(starts) + shifts, np.concat(stops) + shifts, n_rows[0])

    @property
    def space(self) -> Space:
        return Space.of(self.values)

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, len(self.starts)

    @property
    def data(self) -> Array:
        """The values, as SciPy names them."""
        return self.values

    @property
    def lengths(self) -> HostArray:
        return np.asarray(self.stops - self.starts)

    def take(self, columns: HostArray | slice) -> Stored:
        return self._replace(starts=self.starts[columns], stops=self.stops[columns])

    def entries(self) -> tuple[Array, Array, Array]:
        """The column, row and value of each entry, column by column."""
        space = self.space
        ends = np.cumsum(self.lengths)
        columns = _owners(space.put(np.append(0, ends)), int(self.lengths.sum()))
        places = space.put(self.stops - ends)[columns] + space.arange(0, len(columns))
        return columns, self.rows[places], self.values[places]

    def dense(self, order: str) -> Array:
        columns, rows, values = self.entries()
        dense = self.space.xp.zeros(self.shape, dtype=values.dtype, order=order)
        dense[rows, columns] = values
        return dense

    def to_scipy(self) -> Any:
        columns, rows, values = self.entries()
        return Untidy(values, rows, columns, self.shape, "coo").to_scipy()


class Untidy(NamedTuple):
    """The arrays of a matrix of any library, whose entries may be in any order, repeated, or zero."""

    data: Array
    rows: Array  # in CSR, where each row starts
    columns: Array  # in CSC, where each column starts
    shape: tuple[int, int]
    format: Literal["csr", "csc", "coo"]

    @classmethod
    def of(cls, matrix: Any) -> Untidy:
        """The arrays of a matrix of PyTorch, CuPy or SciPy. CSR and CSC are not copied."""
        shape = (int(matrix.shape[0]), int(matrix.shape[1]))
        if not compat.is_torch_array(matrix):
            if matrix.format == "csr":
                return cls(matrix.data, matrix.indptr, matrix.indices, shape, "csr")
            if matrix.format == "csc":
                return cls(matrix.data, matrix.indices, matrix.indptr, shape, "csc")
            matrix = matrix.tocoo()
            return cls(matrix.data, matrix.row, matrix.col, shape, "coo")
        matrix = matrix.detach()
        if str(matrix.layout) == "torch.sparse_csr":
            return cls(matrix.values(), matrix.crow_indices(), matrix.col_indices(), shape, "csr")
        if str(matrix.layout) == "torch.sparse_csc":
            return cls(matrix.values(), matrix.row_indices(), matrix.ccol_indices(), shape, "csc")
        matrix = matrix.to_sparse().coalesce()
        rows, columns = matrix.indices()
        return cls(matrix.values(), rows, columns, shape, "coo")

    def to_scipy(self) -> Any:
        from scipy import sparse

        with Space.of(self.data).current():
            data = to_host(self.data if self._is_boolean else Block.of(self.data[:, None]).read()[:, 0])
            rows, columns = to_host(self.rows), to_host(self.columns)
        if self.format == "coo":
            return sparse.coo_array((data, (rows, columns)), shape=self.shape).tocsc()
        parts = (data, columns, rows) if self.format == "csr" else (data, rows, columns)
        matrix = getattr(sparse, f"{self.format}_array")(parts, shape=self.shape)
        matrix.check_format()  # or kernels could write outside their arrays
        return matrix

    def tidied(self, space: Space, kept_rows: HostArray | None, exact: Callable[[Array], Array]) -> Stored:
        """The entries by column, in CuPy's `space`. `exact` gives values in a type that CuPy does not round."""
        xp = space.xp
        n_rows, n_columns = self.shape
        keys = self._keys(space)
        values = space.put(Block.of(self.data[:, None]).read()[:, 0])
        if len(keys) > 1 and not xp.all(keys[1:] > keys[:-1]):
            order = xp.argsort(keys)
            keys = keys[order]
            values = values[order]
            del order
            keys, values = self._without_repeats(keys, values, exact)
        is_kept = exact(values) != 0
        rows = space.cast(keys % n_rows, "int32" if n_rows < 2**31 else "int64")
        if kept_rows is not None:
            numbers = np.full(n_rows, -1, rows.dtype)
            numbers[kept_rows] = np.arange(len(kept_rows))
            rows = space.put(numbers)[rows]
            is_kept &= rows >= 0
        places = xp.nonzero(is_kept)[0]
        shape = (n_rows if kept_rows is None else len(kept_rows), n_columns)
        return Stored.of_entries(keys[places] // n_rows, rows[places], values[places], shape)

    @property
    def _is_boolean(self) -> bool:
        return bool(self.data.dtype == Space.of(self.data).xp.bool)

    def _keys(self, space: Space) -> Array:
        """Each entry's place in the dense matrix, column by column."""
        n_rows, n_columns = self.shape
        rows, columns = space.put(self.rows), space.put(self.columns)
        rows = _owners(rows, len(self.data)) if self.format == "csr" else rows
        columns = _owners(columns, len(self.data)) if self.format == "csc" else columns
        # No library checks this by default, and kernels would write outside their arrays.
        if space.xp.any((rows < 0) | (rows >= n_rows) | (columns < 0) | (columns >= n_columns)):
            raise ValueError(f"the sparse matrix has entries outside its shape {self.shape}")
        return space.cast(columns, "int64") * n_rows + rows

    def _without_repeats(self, keys: Array, values: Array, exact: Callable[[Array], Array]) -> tuple[Array, Array]:
        """The values of equal keys, which are neighbours, added up."""
        space = Space.of(keys)
        xp = space.xp
        is_new = keys[1:] != keys[:-1]
        if xp.all(is_new):
            return keys, values
        runs = xp.cumulative_sum(is_new, dtype=xp.int64, include_initial=True)
        bounds = xp.searchsorted(runs, space.arange(0, int(runs[-1]) + 2))
        if values.dtype.kind == "f":
            sums = space.bincount(runs, len(bounds) - 1, exact(values))
        else:  # exact, and wrapping around as the type's own sums do
            sums = xp.diff(xp.cumulative_sum(space.cast(values, "int64"), include_initial=True)[bounds])
        sums = space.cast(sums != 0 if self._is_boolean else sums, values.dtype.name)
        firsts = bounds[:-1]
        return keys[firsts], xp.where(xp.diff(bounds) > 1, sums, values[firsts])


def _owners(starts: Array, n_entries: int) -> Array:
    """For each entry, the last of the ascending `starts` that is not after it."""
    space = Space.of(starts)
    if space.is_host:
        return np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    return space.xp.searchsorted(starts, space.arange(0, n_entries, starts.dtype.name), side="right") - 1
