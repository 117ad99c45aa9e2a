"""Kernels that sum over the joint tables of pairs of columns, without keeping the tables."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpumi._engines.numba.bitmap_counting import complete
from gpumi._engines.numba.compiling import kernel, small_kernel
from gpumi._engines.numba.reducing import add_terms
from gpumi._engines.numba.vectors import LANES, load, splat, store, to_float32


@small_kernel
def sum_tile(
    tables: Any, sizes: Any, unlisted: Any, margins: Any, terms: Any, extra_terms: Any, first: int,
    pair: Any, triple: Any, extra: Any,
) -> None:  # fmt: skip
    """Add the sums of `tables[strip, partner and its level and class and level, lane]`, from column `first` on.

    `extra_terms` may be empty. With one class, `triple` is unused, and the tables are left complete.
    """
    _, n_others, n_classes = sizes.shape
    n_levels = margins.shape[2]
    n_cells = n_others * n_classes * n_levels
    for strip in range(len(tables)):
        start = first + strip * LANES
        for partner in range(len(sizes)):
            cells = tables[strip, partner * n_cells : (partner + 1) * n_cells]
            complete(cells, sizes[partner], unlisted[partner], margins[strip])
            if n_classes > 1:
                add_terms(cells, terms, triple[partner], start)
                for other in range(n_others):  # each total takes the place of a cell that has been read
                    for level in range(n_levels):
                        at = (other * n_classes * n_levels + level) * LANES
                        total = load(cells, at)
                        for label in range(1, n_classes):
                            total = total + load(cells, at + label * n_levels * LANES)
                        store(cells, (other * n_levels + level) * LANES, total)
            add_terms(cells[: n_others * n_levels], terms, pair[partner], start)
            if len(extra_terms):
                add_terms(cells[: n_others * n_levels], extra_terms, extra[partner], start)


@small_kernel
def sum_curves(tables: Any, curves: Any, partner_curves: Any, first: int, squares: Any) -> None:
    """Sum the squares of the four products of each pair's curves, from complete tables of one class.

    Those are `curves[strip, level, 2, lane]` and `partner_curves[partner, level, 2]`.
    """
    zero = splat(np.float32(0))
    for strip in range(len(tables)):
        own = curves[strip]
        at = strip * tables[0].size
        for partner in range(len(partner_curves)):
            lines = line_parabola = parabola_line = parabolas = zero
            for other in partner_curves[partner]:
                line = parabola = zero
                for level in range(0, own.size, 2 * LANES):
                    count = to_float32(load(tables, at))
                    line = line + count * load(own, level)
                    parabola = parabola + count * load(own, level + LANES)
                    at += LANES
                lines = lines + line * other[0]
                line_parabola = line_parabola + line * other[1]
                parabola_line = parabola_line + parabola * other[0]
                parabolas = parabolas + parabola * other[1]
            mixed = line_parabola * line_parabola + parabola_line * parabola_line
            store(squares[partner], first + strip * LANES, lines * lines + mixed + parabolas * parabolas)


@kernel
def sum_listed(
    codes: Any, columns: Any, n_levels: int, partner_codes: Any, places: Any, classes: Any, n_classes: int,
    terms: Any, extra_terms: Any, scratch: Any, pair: Any, triple: Any, extra: Any,
) -> None:  # fmt: skip
    """The sums of `codes[columns[i]]` with `partner_codes[places[i]]`, by scattering into a zeroed table."""
    table, totals, offsets = scratch
    n_rows = codes.shape[1]
    for item in range(len(columns)):
        if item == 0 or places[item] != places[item - 1]:
            for row in range(n_rows):
                offsets[row] = partner_codes[places[item], row] * n_levels + classes[row] * len(totals)
        column = codes[columns[item]]
        for row in range(n_rows):
            table[np.uint32(offsets[row] + column[row])] += 1
        pair_sum = triple_sum = extra_sum = 0.0
        if len(table) <= 2 * n_rows:
            for label in range(n_classes):
                for cell in range(len(totals)):
                    at = np.uint64(label * len(totals) + cell)
                    triple_sum += terms[table[at]]
                    totals[cell] += table[at]
                    table[at] = 0
            for cell in range(len(totals)):
                pair_sum += terms[totals[cell]]
                extra_sum += extra_terms[totals[cell]] if len(extra_terms) else 0.0
                totals[cell] = 0
        else:  # most cells are empty: visit those of the rows, emptying each on the first visit
            for row in range(n_rows):
                at = np.uint64(offsets[row] + column[row])
                triple_sum += terms[table[at]]
                table[at] = 0
                totals[at - np.uint64(classes[row] * len(totals))] += 1
            for row in range(n_rows):
                at = np.uint64(offsets[row] + column[row] - classes[row] * len(totals))
                pair_sum += terms[totals[at]]
                extra_sum += extra_terms[totals[at]] if len(extra_terms) else 0.0
                totals[at] = 0
        pair[item] = pair_sum
        triple[item] = triple_sum
        extra[item] = extra_sum
