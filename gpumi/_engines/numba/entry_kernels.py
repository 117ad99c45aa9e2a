"""Kernels over sparse columns. Unsigned indices spare Numba its test for negative ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpumi._engines.numba.compiling import inline, kernel

_at = np.uint64
_PARTIAL_SUM = 256  # terms; millions of like ones would drift in a single sum


@kernel
def count_bands(columns: Any, first: int, last: int, shift: int, counts: Any) -> None:
    """How many entries fall in each band of 2**shift columns."""
    for entry in range(first, last):
        counts[_at(columns[_at(entry)] >> shift)] += 1


@kernel
def deal_into_bands(csr: Any, first: int, last: int, shift: int, cursors: Any, out: Any, offsets: Any) -> None:
    """Rows `first` to `last`, moved to their bands. `offsets` takes each entry's column within its band."""
    values, columns, indptr = csr
    out_values, out_rows = out
    mask = (1 << shift) - 1
    for row in range(first, last):
        for entry in range(indptr[row], indptr[row + 1]):
            column = columns[_at(entry)]
            band = _at(column >> shift)
            place = _at(cursors[band])
            cursors[band] += 1
            out_values[place] = values[_at(entry)]
            out_rows[place] = row
            offsets[place] = column & mask


@kernel
def sort_band(entries: Any, offsets: Any, first: int, last: int, scratch: Any, ends: Any) -> None:
    """A stable counting sort of one band by column, in place. `ends` starts as zeros and takes where columns end."""
    values, rows = entries
    old_values, old_rows = scratch
    for entry in range(first, last):
        ends[offsets[_at(entry)]] += 1
        old_values[_at(entry - first)] = values[_at(entry)]
        old_rows[_at(entry - first)] = rows[_at(entry)]
    start = first
    for column in range(len(ends)):
        ends[column], start = start, start + ends[column]
    for entry in range(first, last):
        column = offsets[_at(entry)]
        place = _at(ends[column])
        ends[column] += 1
        values[place] = old_values[_at(entry - first)]
        rows[place] = old_rows[_at(entry - first)]


@kernel
def find_fractions(values: Any, starts: Any, stops: Any, found: Any) -> None:
    for column in range(len(starts)):
        for entry in range(starts[column], stops[column]):
            if np.floor(values[_at(entry)]) < values[_at(entry)]:
                found[column] = True
                break


@kernel
def copy_ranges(items: Any, starts: Any, lengths: Any, rectangle: Any) -> None:
    for row in range(len(starts)):
        for place in range(lengths[row]):
            rectangle[row, _at(place)] = items[_at(starts[row] + place)]


@kernel
def list_values(values: Any, starts: Any, stops: Any, most: int, listed: Any, firsts: Any, counts: Any) -> None:
    """Zero and each column's other values, ascending, one list after another; no list if there are over `most`."""
    first = 0
    for column in range(len(starts)):
        listed[first] = 0
        count = 1
        before = listed[first]
        for entry in range(starts[column], stops[column]):
            value = values[_at(entry)]
            if value == before or value != value:
                continue
            before = value
            place = first
            length = count
            while length > 1:
                half = length >> 1
                place += half * (listed[_at(place + half)] <= value)
                length -= half
            if listed[_at(place)] == value:
                continue
            if count == most:
                count = 0
                break
            place = first + count
            while place > first and listed[_at(place - 1)] > value:
                listed[_at(place)] = listed[_at(place - 1)]
                place -= 1
            listed[_at(place)] = value
            count += 1
        firsts[column] = first
        counts[column] = count
        first += count


@inline
def _code(value: Any, limits: Any, opens: Any, column: int) -> int:
    """The code of one value, as `Edges` defines it."""
    length = limits.shape[1]
    found = 0
    if value != value:
        return int(length + 1)
    while length > 0:
        half = (length + 1) >> 1
        place = _at(found + half - 1)
        limit = limits[column, place]
        found += half * ((value > limit) | ((value == limit) & opens[column, place]))
        length -= half
    return found


@kernel
def encode(values: Any, starts: Any, stops: Any, limits: Any, opens: Any, codes: Any) -> None:
    done = 0
    for column in range(len(starts)):
        for entry in range(starts[column], stops[column]):
            codes[_at(done)] = _code(values[_at(entry)], limits, opens, column)
            done += 1


@kernel
def count_columns(stored: Any, limits: Any, opens: Any, classes: Any, class_counts: Any, tables: Any) -> None:
    """Fills `tables[column, class, code]`. Each class starts whole in zero's level, and its entries move out."""
    values, rows, starts, stops, _ = stored
    for column in range(len(starts)):
        zero_code = _at(_code(values.dtype.type(0), limits, opens, column))
        for label in range(len(class_counts)):
            tables[column, label, zero_code] = class_counts[label]
        for entry in range(starts[column], stops[column]):
            label = classes[_at(rows[_at(entry)])]
            tables[column, label, _at(_code(values[_at(entry)], limits, opens, column))] += 1
            tables[column, label, zero_code] -= 1


@kernel
def reduce_columns(
    stored: Any,
    limits: Any,
    opens: Any,
    classes: Any,
    class_counts: Any,
    terms: Any,
    shift: int,
    scratch: Any,
    out: Any,
) -> None:
    """Each column's level counts, and its sum of n log n over cells less that of an empty column.

    A cell is `code << shift | class`. Only the cells that a column touches are visited, and left at 0 again.
    """
    values, rows, starts, stops, n_rows = stored
    sums, level_counts = out
    table, cells, by_class, touched = scratch
    for column in range(len(starts)):
        n_cells = 0
        for entry in range(starts[column], stops[column]):
            code = _code(values[_at(entry)], limits, opens, column)
            cell = _at((code << shift) | np.int64(classes[_at(rows[_at(entry)])]))
            cells[_at(n_cells)] = cell
            n_cells += table[cell] == 0
            table[cell] += 1

        zero_code = _code(values.dtype.type(0), limits, opens, column)
        total = 0.0
        partial = 0.0
        n_touched = 0
        apart = 0
        for place in range(n_cells):
            at = int(cells[_at(place)])
            code = at >> shift
            label = _at(at & ((1 << shift) - 1))
            count = table[_at(at)]
            table[_at(at)] = 0
            if code == zero_code:
                continue
            level_counts[column, _at(code)] += count
            apart += count
            touched[_at(n_touched)] = label
            n_touched += by_class[label] == 0
            by_class[label] += count
            partial += terms[_at(count)]
            if place % _PARTIAL_SUM == _PARTIAL_SUM - 1:
                total += partial
                partial = 0.0

        for place in range(n_touched):
            label = _at(touched[_at(place)])
            partial += terms[_at(class_counts[label] - by_class[label])] - terms[_at(class_counts[label])]
            by_class[label] = 0
            if place % _PARTIAL_SUM == _PARTIAL_SUM - 1:
                total += partial
                partial = 0.0
        level_counts[column, _at(zero_code)] = n_rows - apart
        sums[column] = total + partial
