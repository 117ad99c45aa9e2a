"""Sparse matrices as features."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import array_api_compat as compat
import numpy as np

from gpumi._arrays import HOST, HostArray, Space, cuda_index, slices, to_host
from gpumi._inputs.arrays import check_shape, read_array
from gpumi._inputs.block import Block, Kind, readable_dtype
from gpumi._inputs.features import Features
from gpumi._inputs.stored import Stored, Untidy
from gpumi._lazy import lazy

_COLUMN_COST = 12  # a column takes about as long as this many entries
_ENTRIES_AT_ONCE = 1 << 22


def concatenated_ranges(starts: HostArray, lengths: HostArray) -> HostArray:
    shifts = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return np.asarray(shifts + np.arange(len(shifts)))


@dataclass(frozen=True)
class SparseBlock(Block):
    """`values` is a SciPy CSR or CSC matrix, or `Untidy` on a GPU; once tidied, it is `Stored`.

    It has no dense `read`; see `stored` and `densified`.
    """

    is_sparse = True
    is_worth_sampling = False
    _has_views = False

    @classmethod
    def stack(cls, blocks: Sequence[Block]) -> Block:
        from scipy import sparse

        return cls.of(sparse.vstack([block.values for block in blocks], format="csr"))

    @classmethod
    def join(cls, blocks: Sequence[Self]) -> Self:
        positions = np.concatenate([block.positions for block in blocks])
        order = np.argsort(positions)
        return cls(Stored.side_by_side([block.stored for block in blocks]).take(order), positions[order])

    @property
    def n_elements(self) -> int:
        return len(self.values.data) + _COLUMN_COST * self.shape[1]

    @property
    def n_bytes(self) -> int:
        return len(self.specimen) * (self.dtype.itemsize + 4)

    def in_numpy(self) -> None:
        return None

    def in_scipy(self) -> Any:
        return self.on_host().values

    def row_keys(self) -> Iterator[Any]:
        """One key, found without visiting the zeros: each row's place among the distinct rows.

        A row is a word with a letter for each entry, and then a 0. A letter has its code's sign, and is the larger the
        earlier its column, so that the words sort as the dense rows would.
        """
        columns, rows, codes = map(to_host, self.stored.entries())
        earliness = (self.shape[1] - columns) * (2 * int(np.abs(codes).max(initial=0)) + 1)
        letters = (np.sign(codes) * earliness + codes)[np.argsort(rows, kind="stable")]
        ends = np.cumsum(np.bincount(rows, minlength=self.shape[0]))
        text = (np.insert(letters, ends, 0) + 2**62).astype(">u8").tobytes()  # bytes that sort as the numbers do
        bounds = 8 * (ends + np.arange(1, len(ends) + 1))
        words = [text[start:stop] for start, stop in itertools.pairwise([0, *bounds.tolist()])]
        places = {word: place for place, word in enumerate(sorted(set(words)))}
        yield self.stored.space.put(np.array([places[word] for word in words]))

    @property
    def is_tidy(self) -> bool:
        return isinstance(self.values, Stored) and self.rows is None and not self.markers

    def on_host(self) -> Self:
        return replace(self, values=self.values.to_scipy()) if isinstance(self.values, Stored | Untidy) else self

    def tidied(self, by_columns: Callable[[Any], Any] = lambda matrix: matrix.tocsc()) -> Self:
        """The block with its rows chosen and its entries in order, which is best done once, before columns are taken.

        That is done on the host, unless an engine has done it elsewhere.
        """
        from scipy import sparse

        if self.is_tidy:
            return self
        given = self.on_host().values
        given = given if self.rows is None else given[self.rows, :]
        is_shared = given.format == "csc"
        matrix = given if is_shared else by_columns(given)
        # A new object, since SciPy caches its checks on the one that is asked.
        matrix = sparse.csc_array((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)
        if not (matrix.has_canonical_format and np.count_nonzero(matrix.data) == matrix.nnz):
            matrix = matrix.copy() if is_shared else matrix
            matrix.sum_duplicates()
            matrix.eliminate_zeros()
        values = np.ascontiguousarray(matrix.data, readable_dtype(matrix.data))
        bounds = matrix.indptr.astype(np.int64)
        return self._holding(Stored(values, matrix.indices, bounds[:-1], bounds[1:], matrix.shape[0]))

    def tidied_in(self, space: Space, exact: Callable[[Any], Any]) -> Self:
        """The same on a GPU; see `Untidy.tidied`."""
        if self.is_tidy and self.values.space == space:
            return self
        given = self.values if isinstance(self.values, Untidy) else Untidy.of(self.on_host().values)
        return self._holding(given.tidied(space, self.rows, exact))

    def _holding(self, stored: Stored) -> Self:
        """Markers are looked for only now, when repeated entries have been added up."""
        if self.markers:
            stored = stored._replace(values=Block.of(stored.values[:, None]).marked(self.markers).read()[:, 0])
        return replace(self, values=stored, rows=None, markers=())

    @lazy
    def stored(self) -> Stored:
        stored: Stored = self.tidied().values
        return stored if self.columns is None else stored.take(self.columns)

    def steps(self, most_entries: int) -> list[slice]:
        """Stretches of columns that each take about as much time and memory."""
        costs = np.cumsum(self.stored.lengths + _COLUMN_COST)
        cuts = np.searchsorted(costs, np.arange(most_entries, costs[-1], most_entries)).tolist()
        return [slice(*ends) for ends in itertools.pairwise(sorted({0, *cuts, self.shape[1]}))]

    def dense_parts(self, fewest_entries: int) -> Iterator[Block]:
        for place in np.flatnonzero(self.stored.lengths >= fewest_entries):
            yield self.take_columns(np.array([place])).densified()

    def copied(self, *, to_the_host: bool = False) -> Block:
        """A copy as CSR. The block must have all its columns."""
        block = (self.tidied() if self.markers else self).on_host()
        matrix = block.values if block.rows is None else block.values[block.rows, :]
        return self.of(matrix.tocsr(copy=True).astype(self.dtype, copy=False))

    def columns_where(self, test: Callable[[Any], Any]) -> HostArray:
        columns, _, values = self.stored.entries()
        return np.asarray(self.positions[np.unique(to_host(columns[test(values)]))])

    def nonzero_entries(self) -> Iterator[tuple[HostArray, HostArray]]:
        """A matrix that is stored by rows is read as it is, which spares turning it twice."""
        matrix = self.on_host().values
        if self.rows is None and self.columns is None and not self.markers and matrix.format == "csr":
            for rows in slices(self.shape[0], _ENTRIES_AT_ONCE * self.shape[0] // self.n_elements):
                entries = matrix[rows].tocoo()
                yield entries.row + rows.start, entries.data
            return
        for columns in self.steps(_ENTRIES_AT_ONCE):
            _, places, values = self.stored.take(columns).entries()
            yield to_host(places), to_host(values)

    @property
    def specimen(self) -> Any:
        return self.values.data[:, None]

    def densified(self) -> Block:
        """A dense copy, for a few columns at a time where the result is dense anyway."""
        return Block(self.stored.dense("F"), self.origin, self.kind)


def is_sparse(data: Any) -> bool:
    if compat.is_torch_array(data):
        return bool(data.layout != sys.modules["torch"].strided)
    return any(
        name in sys.modules and sys.modules[name].issparse(data) for name in ("scipy.sparse", "cupyx.scipy.sparse")
    )


def read_sparse(data: Any, argument: str) -> Features:
    from scipy import sparse

    check_shape(data.shape, argument)
    if "complex" in str(data.dtype):
        raise TypeError(f"{argument} is complex; pass its magnitude, or its two parts as columns")
    if len(data.shape) == 1 or data.shape[1] == 1:  # as small as a target
        return _read_column(data, argument)
    kind: Kind = "labels" if str(data.dtype).endswith("bool") else "numbers"
    if sparse.issparse(data):
        return Features(argument, [SparseBlock.of(_compressed(data, argument), kind)])
    matrix = Untidy.of(data)
    values = matrix.to_scipy() if cuda_index(matrix.data) is None else matrix
    return Features(argument, [SparseBlock.of(values, kind)], home=Space.of(matrix.data))


def _read_column(data: Any, argument: str) -> Features:
    if compat.is_torch_array(data):
        return read_array(data.to_dense(), argument)
    home = Space.of(data.data) if compat.is_cupy_array(getattr(data, "data", None)) else HOST
    return replace(read_array((data if home.is_host else data.get()).toarray(), argument), home=home)


def _compressed(matrix: Any, argument: str) -> Any:
    """A SciPy matrix as CSR or CSC."""
    if matrix.format not in ("csr", "csc"):
        matrix = matrix.tocsc() if matrix.format == "coo" else matrix.tocsr()
    # SciPy does not check this by default, and kernels would write outside their arrays.
    indices = matrix.indices[: matrix.nnz]
    if indices.view(f"u{indices.itemsize}").max(initial=0) >= matrix.shape[matrix.format == "csr"]:
        raise ValueError(
            f"{argument} has entries outside its shape {matrix.shape}; {argument}.check_format() says more"
        )
    return matrix
