"""A module that cuts columns into bins."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Literal, Self

import numpy as np
import torch

from gpumi._api.binning import bin_edges
from gpumi._inputs.block import Block
from gpumi._inputs.options import Auto, check_choice
from gpumi._inputs.read import read_features
from gpumi.torch._fitted import Fitted, check_width
from gpumi.torch._pooling import first_item
from gpumi.torch._sample import RowSample

_LOADER_ROWS = 1 << 15  # enough for the most bins that "auto" gives
_STEP_VALUES = 1 << 22


torch.fx.wrap("check_width")  # or symbolic tracing would stop at its condition


class Bins(Fitted):
    """Cuts each column of a (..., columns) tensor into bins. Make one with `fit`, or load a state into `Bins()`."""

    _numbers = ("n_codes", "out_features", "is_piecewise")

    def __init__(self) -> None:
        super().__init__()
        self.n_codes = self.out_features = self.is_piecewise = 0
        for name in ("edges", "opens", "missing_codes", "ramp_columns", "ramp_ends", "like_output"):
            self.register_buffer(name, torch.empty(0), persistent=name != "like_output")

    @classmethod
    def fit(cls, X: Any, bins: int | Auto = "auto", output: Literal["codes", "piecewise"] = "codes") -> Self:
        """Take the edges of `gpumi.bin_edges` for a tensor, any array, or the first item of a loader's batches.

        "codes" gives int64 below `n_codes`, for one `nn.Embedding`: each column's bins and NaN have their own.
        "piecewise" gives `out_features` floats: a ramp from 0 to 1 across each bin, then each column's flag for NaN.
        """
        check_choice("output", output, ("codes", "piecewise"))
        table = _as_table(X) if hasattr(X, "shape") else _sample_of(X)
        found = bin_edges(table, bins=bins)
        edges = table.new_tensor(found.values)
        opens = table.new_tensor(found.opens, dtype=torch.bool)
        counts = table.new_zeros((len(edges), edges.shape[1] + 1), dtype=torch.int64)
        for rows in table.split(max(_STEP_VALUES // len(edges), 1)):
            counts.scatter_add_(1, _search(edges, opens, rows), (~rows.T.isnan()).long())
        # An edge stays if it parts two rows. Those around a common value may have none on their far side.
        is_kept = (counts[:, :-1] > 0) & (counts.cumsum(1)[:, :-1] < counts.sum(1, keepdim=True))
        module: Self = cls().to(table.device)
        module.edges, order = edges.where(is_kept, torch.inf).sort(stable=True)
        module.opens = (opens & is_kept).gather(1, order)
        module.missing_codes = (is_kept.sum(1) + 2).cumsum(0) - 1
        least, greatest = _extremes(table)[:, :, None]
        knots = torch.hstack([least, edges.clamp(least, greatest), greatest])
        module.ramp_columns, places = (knots[:, :-1] < knots[:, 1:]).nonzero().T.contiguous()
        module.ramp_ends = knots[module.ramp_columns, torch.stack([places, places + 1])]
        module.n_codes = int(module.missing_codes[-1]) + 1
        module.is_piecewise = int(output == "piecewise")
        module.out_features = len(edges) + len(places) * module.is_piecewise
        return module

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        check_width(values.size(-1), self.edges.size(0), "" if self.n_codes else "; use Bins.fit, or load a state")
        # At the input's own precision, a common value such as 0.1 still equals its edges.
        values = _as_floats(values)
        if self.is_piecewise:
            low, high = self.ramp_ends.to(values.dtype).unbind()
            ramps = (values.index_select(-1, self.ramp_columns) - low) / (high - low).clamp(min=1e-37)
            return torch.cat([ramps.clamp(0, 1).nan_to_num(), values.isnan()], -1).to(self.like_output.dtype)
        places = _search(self.edges.to(values.dtype), self.opens, values.reshape(-1, values.size(-1)))
        first_codes = torch.nn.functional.pad(self.missing_codes[:-1] + 1, (1, 0))
        return torch.where(values.isnan(), self.missing_codes, places.T.reshape(values.shape) + first_codes)

    def _apply(self, convert: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """Edges follow a model to another device, but never to another type. Only the output's type follows."""
        self.like_output: torch.Tensor = convert(self.like_output)
        return super()._apply(lambda buffer: buffer.to(self.like_output.device), recurse)  # type: ignore[no-any-return]


def _search(edges: torch.Tensor, opens: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """How many edges each (columns, rows) value passes. It passes an equal edge only if that opens a bin."""
    lowered = edges.nextafter(torch.full_like(edges, -torch.inf))
    return torch.searchsorted(lowered.where(opens, edges), rows.T.contiguous())


def _extremes(table: torch.Tensor) -> torch.Tensor:
    """Two rows: each column's least and greatest finite value, or NaN."""
    least, negated = (each.nan_to_num(torch.inf, torch.inf, torch.inf).amin(0) for each in (table, -table))
    return torch.stack([least, -negated]).where(least.isfinite(), torch.nan)


def _as_floats(values: torch.Tensor) -> torch.Tensor:
    is_wide = values.dtype in (torch.float64, torch.int64, torch.int32)
    return values.double() if is_wide else values.float()


def _as_table(X: Any) -> torch.Tensor:
    if len(getattr(X, "shape", ())) < 2:
        raise ValueError("Bins.fit takes an array of shape (..., columns), or a loader whose batches start with one")
    features = read_features(X.reshape(-1, X.shape[-1]) if len(X.shape) > 2 else X, "X")
    if features.labels or features.unordered:
        raise ValueError(f"{features.describe(min({*features.labels, *features.unordered}))} must hold plain numbers")
    values = Block.join([Block(block.densified().read(), block.origin) for block in features.blocks]).values
    return _as_floats(torch.from_dlpack(np.require(values, None, ["C", "W"]) if features.home.is_host else values))


def _sample_of(loader: Iterable[Any]) -> torch.Tensor:
    """A sample of its rows, and if that is not all of them, the extremes of all, so that a rare flag keeps its bin."""
    sample = RowSample(_LOADER_ROWS)
    ends: list[torch.Tensor] = []
    for table in map(_as_table, map(first_item, loader)):
        sample.add(table)
        ends = [_extremes(torch.cat([table, *ends]))]
    (rows,) = sample.rows()
    return rows if len(rows) < _LOADER_ROWS else torch.cat([rows, *ends])
