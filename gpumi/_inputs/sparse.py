"""Sparse matrices as features."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import array_api_compat as compat
import numpy as np

from gpumi._arrays import HOST, HostArray, Space, to_host
from gpumi._inputs.arrays import check_shape, read_array
from gpumi._inputs.block import Block, readable_dtype
from gpumi._inputs.features import Features
from gpumi._inputs.row_ranks import rank_rows
from gpumi._lazy import lazy

_COLUMN_COST = 12  # a column takes about as long as this many entries
_STEP_COST = 1 << 21


class Stored(NamedTuple):
    """The non-zero entries of some columns: those from `starts[j]` to `stops[j]` of `values` and `rows`."""

    values: HostArray
    rows: HostArray  # ascending within a column
    starts: HostArray
    stops: HostArray
    n_rows: int

    @property
    def lengths(self) -> HostArray:
        return np.asarray(self.stops - self.starts)

    def take(self, columns: HostArray | slice) -> Stored:
        return self._replace(starts=self.starts[columns], stops=self.stops[columns])

    def entries(self) -> tuple[HostArray, HostArray, HostArray]:
        """The column, row and value of each entry, column by column."""
        places = concatenated_ranges(self.starts, self.lengths)
        return np.repeat(np.arange(len(self.starts)), self.lengths), self.rows[places], self.values[places]


def concatenated_ranges(starts: HostArray, lengths: HostArray) -> HostArray:
    shifts = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return np.asarray(shifts + np.arange(len(shifts)))


@dataclass(frozen=True)
class SparseBlock(Block):
    """`values` is a SciPy CSR or CSC matrix. It has no dense `read`; see `stored` and `densified`."""

    is_tidy: bool = False  # CSC, in a readable dtype, without duplicate entries or stored zeros
    is_sparse: ClassVar[bool] = True

    @classmethod
    def stack(cls, blocks: Sequence[Block]) -> Block:
        from scipy import sparse

        return cls.of(sparse.vstack([block.values for block in blocks], format="csr"))

    @lazy
    def dtype(self) -> np.dtype[Any]:
        return readable_dtype(self.values.data)

    @property
    def n_elements(self) -> int:
        return int(self.values.nnz) + _COLUMN_COST * self.shape[1]

    @property
    def _has_views(self) -> bool:
        return False

    @staticmethod
    def _side_by_side(parts: list[Any], order: HostArray | None) -> Any:
        from scipy import sparse

        joined = sparse.hstack(parts, format="csc")
        return joined if order is None else joined[:, order]

    def probe(self) -> None:
        return None

    def sample(self, step: int) -> None:
        return None

    def gather(self, rows: slice | None = None) -> Any:
        """A sparse matrix of all the rows."""
        matrix = self.tidied().values
        return matrix if self.columns is None else matrix[:, self.columns]

    def row_keys(self) -> Iterator[HostArray]:
        yield rank_rows(*self.stored.entries(), self.shape[0])

    def tidied(self, by_columns: Callable[[Any], Any] = lambda matrix: matrix.tocsc()) -> Self:
        """With its rows chosen and its entries in order, which is best done once, before columns are taken."""
        from scipy import sparse

        if self.is_tidy and self.rows is None:
            return self
        given = self.values if self.rows is None else self.values[self.rows, :]
        is_shared = given.format == "csc"
        matrix = given if is_shared else by_columns(given)
        # A new object, since SciPy caches its checks on the one that is asked.
        matrix = sparse.csc_array((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)
        if not (matrix.has_canonical_format and np.count_nonzero(matrix.data) == matrix.nnz):
            matrix = matrix.copy() if is_shared else matrix
            matrix.sum_duplicates()
            matrix.eliminate_zeros()
        matrix.data = np.ascontiguousarray(matrix.data, self.dtype)
        return replace(self, values=matrix, rows=None, is_tidy=True)

    @lazy
    def stored(self) -> Stored:
        matrix = self.tidied().values
        columns = slice(None) if self.columns is None else self.columns
        starts, stops = (each[columns].astype(np.int64) for each in (matrix.indptr[:-1], matrix.indptr[1:]))
        return Stored(matrix.data, matrix.indices, starts, stops, matrix.shape[0])

    def steps(self) -> list[slice]:
        """Stretches of columns that each take about as much time and memory."""
        costs = np.cumsum(self.stored.lengths + _COLUMN_COST)
        cuts = np.searchsorted(costs, np.arange(_STEP_COST, costs[-1], _STEP_COST)).tolist()
        return [slice(*ends) for ends in itertools.pairwise(sorted({0, *cuts, self.shape[1]}))]

    def dense_parts(self, fewest_entries: int) -> Iterator[Block]:
        for place in np.flatnonzero(self.stored.lengths >= fewest_entries):
            yield self.take_columns(np.array([place])).densified()

    def copied(self, *, to_the_host: bool = False) -> Block:
        """As CSR. It must have all its columns."""
        matrix = self.values if self.rows is None else self.values[self.rows, :]
        return self.of(matrix.tocsr(copy=True).astype(self.dtype, copy=False))

    def columns_where(self, test: Callable[[Any], Any]) -> HostArray:
        columns, _, values = self.stored.entries()
        return np.asarray(self.positions[np.unique(columns[test(values)])])

    @property
    def specimen(self) -> Any:
        return self.values.data[:, None]

    def marked(self, markers: tuple[Any, ...]) -> Self:
        matrix = self.gather()
        values = Block.of(matrix.data[:, None]).marked(markers).read()[:, 0]
        matrix = type(matrix)((values, matrix.indices, matrix.indptr), shape=matrix.shape)
        return replace(self, values=matrix, rows=None, columns=None, is_tidy=True)

    def densified(self) -> Block:
        """For a few columns at a time, where the result is dense anyway."""
        columns, rows, values = self.stored.entries()
        dense = np.zeros(self.shape, self.dtype, order="F")
        dense[rows, columns] = values
        return Block(dense, self.origin, self.kind)


def is_sparse(data: Any) -> bool:
    if compat.is_torch_array(data):
        return bool(data.layout != sys.modules["torch"].strided)
    return any(
        name in sys.modules and sys.modules[name].issparse(data) for name in ("scipy.sparse", "cupyx.scipy.sparse")
    )


def read_sparse(data: Any, argument: str) -> Features:
    check_shape(data.shape, argument)
    matrix, home = _on_host(data)
    if matrix.ndim == 1 or matrix.shape[1] == 1:  # as small as a target
        return replace(read_array(matrix.toarray(), argument), home=home)
    if matrix.dtype.kind == "c":
        raise TypeError(f"{argument} is complex; pass its magnitude, or its two parts as columns")
    if matrix.format not in ("csr", "csc"):
        matrix = matrix.tocsc() if matrix.format == "coo" else matrix.tocsr()
    # SciPy does not check this by default, and kernels would write outside their arrays.
    indices = matrix.indices[: matrix.nnz]
    if indices.view(f"u{indices.itemsize}").max(initial=0) >= matrix.shape[matrix.format == "csr"]:
        raise ValueError(
            f"{argument} has entries outside its shape {matrix.shape}; {argument}.check_format() says more"
        )
    return Features(argument, [SparseBlock.of(matrix, "labels" if matrix.dtype == bool else "numbers")], home=home)


def _on_host(data: Any) -> tuple[Any, Space]:
    """A SciPy matrix, and where results belong."""
    from scipy import sparse

    if sparse.issparse(data):
        return data, HOST
    if not compat.is_torch_array(data):
        return data.get(), Space.of(data.data)
    entries = data.detach().to_sparse().coalesce()
    values = entries.values()
    numbers = to_host(Block.of(values[:, None]).read())[:, 0]
    return sparse.coo_array((numbers, tuple(to_host(entries.indices()))), shape=tuple(data.shape)), Space.of(values)
