"""Kernels that sum over the joint tables of pairs of columns, without keeping the tables.

Few levels are packed as `planes[strip, word, level, lane]`: one bit for each row, with rows grouped by class. A
cell is then popcount(a & b). The last level has no plane; its cells follow from `counts[strip, class, level, lane]`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpumi._engines.numba.compiling import inline, kernel
from gpumi._engines.numba.reducing import add_terms
from gpumi._engines.numba.vectors import LANES, load, popcount, prefetch, splat, store, where


@kernel
def pack_planes(
    data: Any, strides: Any, n_columns: int, rows: Any, ends: Any, strips: Any, block: Any, planes: Any, counts: Any
) -> None:
    """`rows` lists LANES rows for each word, -1 being none; `ends` is the word at which each class ends."""
    n_words, n_planes = planes.shape[1:3]
    label = 0
    for word in range(n_words):
        while ends[label] <= word:
            label += 1
        for strip in range(strips[0], strips[1]):
            n_rows = _read_block(data, strides, n_columns, rows, word, strip, block)
            at = (strip * counts.shape[1] + label) * (n_planes + 1) * LANES
            rest = splat(np.uint32(n_rows))
            for level in range(n_planes):
                bits = splat(np.uint32(0))
                for row in range(n_rows):
                    bits = where(load(block, row * LANES) == level, bits | (1 << row), bits)
                store(planes, ((strip * n_words + word) * n_planes + level) * LANES, bits)
                store(counts, at, load(counts, at) + popcount(bits))
                rest, at = rest - popcount(bits), at + LANES
            store(counts, at, load(counts, at) + rest)


@inline
def _read_block(data: Any, strides: Any, n_columns: int, rows: Any, word: int, strip: int, block: Any) -> int:
    width = min(LANES, n_columns - strip * LANES)
    for place in range(LANES):
        row = rows[word * LANES + place]
        if row < 0:
            return place
        at = row * strides[0] + strip * LANES * strides[1]
        if strides[1] == 1 and width == LANES:
            prefetch(data, at + 8 * LANES)
            store(block, place * LANES, load(data, at))
        else:
            for lane in range(width):
                block[place * LANES + lane] = data[np.uint64(at + lane * strides[1])]
    return LANES


@inline
def count_cells(planes: Any, strip: int, partner: Any, first: int, last: int, cells: Any) -> None:
    """Fill `cells[level, partner's level]` from some words, two levels of each at a time."""
    n_words, n_planes = planes.shape[1:3]
    n_others, row = partner.shape[1], cells.shape[1] * LANES
    start = strip * n_words * n_planes * LANES
    if n_planes == 1 and n_others == 1:
        both = splat(np.uint32(0))
        for word in range(first, last):
            both = both + popcount(load(planes, start + word * LANES) & partner[np.uint64(word), 0])
        store(cells, 0, both)
        return
    for a in range(0, n_planes, 2):
        for b in range(0, n_others, 2):
            next_a, next_b = min(a + 1, n_planes - 1), min(b + 1, n_others - 1)
            ab = ab2 = a2b = a2b2 = splat(np.uint32(0))
            for word in range(first, last):
                at = start + word * n_planes * LANES
                x, x2 = load(planes, at + a * LANES), load(planes, at + next_a * LANES)
                w, w2 = partner[np.uint64(word), np.uint64(b)], partner[np.uint64(word), np.uint64(next_b)]
                ab, ab2 = ab + popcount(x & w), ab2 + popcount(x & w2)
                a2b, a2b2 = a2b + popcount(x2 & w), a2b2 + popcount(x2 & w2)
            store(cells, a * row + b * LANES, ab)
            store(cells, a * row + next_b * LANES, ab2)
            store(cells, next_a * row + b * LANES, a2b)
            store(cells, next_a * row + next_b * LANES, a2b2)


@inline
def complete_cells(cells: Any, counts: Any, at: int, partner_counts: Any, partner_at: int) -> None:
    """The last row and column, from the margins."""
    n_levels, n_others = cells.shape[:2]
    for a in range(n_levels - 1):
        rest = load(counts, at + a * LANES)
        for b in range(n_others - 1):
            rest = rest - load(cells, (a * n_others + b) * LANES)
        store(cells, ((a + 1) * n_others - 1) * LANES, rest)
    for b in range(n_others):
        rest = splat(partner_counts[partner_at + b * LANES])
        for a in range(n_levels - 1):
            rest = rest - load(cells, (a * n_others + b) * LANES)
        store(cells, ((n_levels - 1) * n_others + b) * LANES, rest)


@kernel
def sum_tile(
    planes: Any, counts: Any, strips: Any, partner_planes: Any, partner_counts: Any, places: Any, ends: Any,
    terms: Any, extra_terms: Any, scratch: Any, first_strip: int, pair: Any, triple: Any, extra: Any,
) -> None:  # fmt: skip
    """Add the sums of some strips with each partner. `extra_terms` may be empty; with one class, `triple` is unused."""
    partner, cells, flat_cells, totals = scratch
    n_classes, (n_levels, n_others) = len(ends), cells.shape[:2]
    for row in range(len(places)):
        home, lane = places[row] // LANES, places[row] % LANES
        for word in range(partner.shape[0]):
            for level in range(partner.shape[1]):
                partner[word, level] = partner_planes[home, word, level, lane]
        for strip in range(strips[0], strips[1]):
            start = (strip - first_strip) * LANES
            for label in range(n_classes):
                count_cells(planes, strip, partner, ends[label - 1] if label else 0, ends[label], cells)
                at, partner_at = (strip * n_classes + label) * n_levels, (home * n_classes + label) * n_others
                complete_cells(cells, counts, at * LANES, partner_counts, partner_at * LANES + lane)
                if n_classes > 1:
                    add_terms(flat_cells, terms, triple[row], start)
                for cell in range(0, totals.size, LANES):
                    store(totals, cell, load(totals, cell) + load(cells, cell) if label else load(cells, cell))
            add_terms(totals, terms, pair[row], start)
            if len(extra_terms):
                add_terms(totals, extra_terms, extra[row], start)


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
        pair[item], triple[item], extra[item] = pair_sum, triple_sum, extra_sum
