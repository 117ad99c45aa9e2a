"""How a matrix is shared out among blocks and threads. Plain arithmetic, which touches no device."""

from __future__ import annotations

from typing import NamedTuple

from gpumi._engines.cuda.kernel import Hardware

WARP = 32
PACK_BYTES = 16
PACKED_TILE = WARP * PACK_BYTES
_PACKED_WIDTH = 4
_PACKED_CLASSES = 8
_PACKED_ROWS = 64  # of one class, for each warp: fewer would not repay draining the registers
_PACKS_PER_THREAD = 16  # at least, where there are that many, to repay a block's start and end
_BLOCKS_PER_MULTIPROCESSOR = 16  # so that the last wave of blocks is a small part of the work
_MOST_GRID_Y = 65_535
_MOST_BLOCK_ROWS = 1 << 31  # no 32-bit count can overflow


class Tiling(NamedTuple):
    grid: tuple[int, int]
    threads: int
    tile: int  # columns in a block
    slots: int = 0
    block_rows: int = 0
    shared_bytes: int = 0


class Work(NamedTuple):
    n_rows: int
    n_columns: int
    per_pack: int  # elements
    cells: int  # of one table
    slot_bytes: int  # for one column's limits and table


def ceil_div(top: int, bottom: int) -> int:
    return -(-top // bottom)


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def across(work: Work, hardware: Hardware) -> Tiling | None:
    """For contiguous rows; None if the tables do not fit in shared memory."""
    slots = _slots(work, hardware, wanted=max(min(power_of_two(work.n_columns), WARP * work.per_pack), WARP))
    if slots < work.per_pack:
        return None
    tile = min(slots, max(power_of_two(work.n_columns), work.per_pack))
    threads = _threads(work.n_rows * tile // work.per_pack)
    fewest_rows = max(_PACKS_PER_THREAD * threads * work.per_pack // tile, 4 * work.cells)
    return _share_rows(work, hardware, threads, tile, slots, fewest_rows)


def along(work: Work, hardware: Hardware) -> Tiling | None:
    """For contiguous columns: a block for a long one, a few threads for a short one. None as in `across`."""
    packs = ceil_div(work.n_rows, work.per_pack)
    team = min(max(power_of_two(packs // _PACKS_PER_THREAD), 2), 512)
    threads = max(_threads(packs * work.n_columns), team)
    tile = min(threads // team, power_of_two(work.n_columns))
    # A copy for each lane ends bank conflicts, but each must be cleared and added up.
    copies = min(threads // tile, WARP, power_of_two(work.n_rows // (2 * work.cells)))
    slots = _slots(work, hardware, wanted=tile * copies)
    if not slots:
        return None
    tile = max(slots // copies, 1)
    fewest_rows = max(_PACKS_PER_THREAD * threads * work.per_pack // tile, 4 * work.cells * slots // tile)
    return _share_rows(work, hardware, threads, tile, slots, fewest_rows)


def packed(n_rows: int, n_columns: int, width: int, n_classes: int, hardware: Hardware) -> Tiling | None:
    """For contiguous rows of bytes, in a window; None where packed counters would not pay."""
    cells = (width + 1) * n_classes
    warps = min(n_rows // (_PACKED_ROWS * n_classes), 8)
    is_small = width <= _PACKED_WIDTH and n_classes <= _PACKED_CLASSES
    if not (is_small and warps and 2 * n_columns >= PACKED_TILE and 4 * cells * PACKED_TILE <= hardware.shared_bytes):
        return None
    work, threads = Work(n_rows, n_columns, PACK_BYTES, cells, 4 * cells), WARP * power_of_two(warps)
    return _share_rows(work, hardware, threads, PACKED_TILE, PACKED_TILE, 2 * _PACKED_ROWS * warps * n_classes)


def walk(n_rows: int, n_columns: int, row_stride: int, hardware: Hardware) -> Tiling:
    """For the kernels of walk.cu."""
    threads = min(_threads(n_rows * n_columns), 256)
    team = min(power_of_two(n_rows // 4), threads) if row_stride == 1 else 1
    tile = min(threads // team, power_of_two(n_columns))
    tiles = ceil_div(n_columns, tile)
    chunks = min(_chunks_wanted(tiles, hardware), ceil_div(n_rows * tile, threads * _PACKS_PER_THREAD))
    return Tiling((tiles, chunks), threads, tile)


def _threads(loads: int) -> int:
    return min(max(power_of_two(loads // _PACKS_PER_THREAD), WARP), 512)


def _slots(work: Work, hardware: Hardware, wanted: int) -> int:
    """A power of two up to `wanted`. A warp's worth may fill shared memory; more must leave room for two blocks."""
    while wanted and wanted * work.slot_bytes > hardware.shared_bytes // (2 if wanted > WARP else 1):
        wanted //= 2
    return wanted


def _chunks_wanted(tiles: int, hardware: Hardware) -> int:
    return min(ceil_div(_BLOCKS_PER_MULTIPROCESSOR * hardware.multiprocessors, tiles), _MOST_GRID_Y)


def _share_rows(work: Work, hardware: Hardware, threads: int, tile: int, slots: int, fewest_rows: int) -> Tiling:
    tiles = ceil_div(work.n_columns, tile)
    block_rows = max(ceil_div(work.n_rows, _chunks_wanted(tiles, hardware)), fewest_rows)
    block_rows = min(ceil_div(block_rows, WARP) * WARP, _MOST_BLOCK_ROWS)
    grid = (tiles, ceil_div(work.n_rows, block_rows))
    return Tiling(grid, threads, tile, slots, block_rows, slots * work.slot_bytes)
