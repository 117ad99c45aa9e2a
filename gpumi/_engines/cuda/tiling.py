"""How a matrix is shared out among blocks and threads. Plain arithmetic, which touches no device."""

from __future__ import annotations

from typing import NamedTuple

from gpumi._engines.cuda.kernel import Hardware

WARP = 32
PACK_BYTES = 16
PACKED_TILE = WARP * PACK_BYTES
STRIDE = 16  # these two as in groups.cuh
SEGMENT_ROWS = 1024
_PACKED_WIDTH = 4
_PACKED_CLASSES = 8
_PACKED_ROWS = 64  # of one class, for each warp: fewer would not repay draining the registers
_PACKS_PER_THREAD = 16  # at least, where there are that many, to repay a block's start and end
_BLOCKS_PER_MULTIPROCESSOR = 16  # so that the last wave of blocks is a small part of the work
_MOST_GRID_Y = 65_535
_MOST_BLOCK_ROWS = 1 << 31  # no 32-bit count can overflow
_MOST_GROUPED_CODES = 300  # each segment's counts are read through, which with more would take longer than counting
_GROUPED_BYTES = 75 << 10  # of shared memory: a multiprocessor of an H100 then runs three blocks, and an A100's two
_MOST_TERMS = 1 << 18  # that `add_exactly` takes


class Tiling(NamedTuple):
    grid: tuple[int, int]
    threads: int
    tile: int  # columns in a block
    tallies: int = 0
    block_rows: int = 0
    shared_bytes: int = 0


class Workload(NamedTuple):
    n_rows: int
    n_columns: int
    per_pack: int  # elements
    cells: int  # of one table
    tally_bytes: int  # for one column's limits and table


def ceil_div(top: int, bottom: int) -> int:
    return -(-top // bottom)


def power_of_two(least: int) -> int:
    return 1 << max(int(least) - 1, 0).bit_length()


def block_threads(wanted: int, most: int) -> int:
    """A power of two, from one warp up to `most`."""
    return min(max(power_of_two(wanted), WARP), most)


def across(work: Workload, hardware: Hardware) -> Tiling | None:
    """The tiling for contiguous rows; None if the tables do not fit in shared memory."""
    tallies = _tallies(work, hardware, wanted=max(min(power_of_two(work.n_columns), WARP * work.per_pack), WARP))
    if tallies < work.per_pack:
        return None
    tile = min(tallies, max(power_of_two(work.n_columns), work.per_pack))
    threads = _threads(work.n_rows * tile // work.per_pack)
    fewest_rows = max(_PACKS_PER_THREAD * threads * work.per_pack // tile, 4 * work.cells)
    return _share_rows(work, hardware, threads, tile, tallies, fewest_rows)


def along(work: Workload, hardware: Hardware) -> Tiling | None:
    """The tiling for contiguous columns: a block for a long one, a few threads for a short one. None as in `across`."""
    packs = ceil_div(work.n_rows, work.per_pack)
    team = min(max(power_of_two(packs // _PACKS_PER_THREAD), 2), 512)
    threads = max(_threads(packs * work.n_columns), team)
    tile = min(threads // team, power_of_two(work.n_columns))
    # A copy for each lane ends bank conflicts, but each must be cleared and added up.
    copies = min(threads // tile, WARP, power_of_two(work.n_rows // (2 * work.cells)))
    tallies = _tallies(work, hardware, wanted=tile * copies)
    if not tallies:
        return None
    tile = max(tallies // copies, 1)
    fewest_rows = max(_PACKS_PER_THREAD * threads * work.per_pack // tile, 4 * work.cells * tallies // tile)
    return _share_rows(work, hardware, threads, tile, tallies, fewest_rows)


def packed(n_rows: int, n_columns: int, width: int, n_classes: int, hardware: Hardware) -> Tiling | None:
    """The tiling for contiguous rows of bytes, in a window; None where packed counters would not pay."""
    cells = (width + 1) * n_classes
    warps = min(n_rows // (_PACKED_ROWS * n_classes), 8)
    is_small = width <= _PACKED_WIDTH and n_classes <= _PACKED_CLASSES
    if not (is_small and warps and 2 * n_columns >= PACKED_TILE and 4 * cells * PACKED_TILE <= hardware.shared_bytes):
        return None
    work = Workload(n_rows, n_columns, PACK_BYTES, cells, 4 * cells)
    threads = WARP * power_of_two(warps)
    return _share_rows(work, hardware, threads, PACKED_TILE, PACKED_TILE, 2 * _PACKED_ROWS * warps * n_classes)


def grouping(n_rows: int, n_classes: int) -> tuple[int, int, int]:
    """The blocks, threads and rows of a block for groups.cu. Each block reads every other's size for every class."""
    block_rows = ceil_div(n_rows, max(min(n_rows // 4096, (1 << 17) // n_classes, 128), 1))
    return ceil_div(n_rows, block_rows), block_threads(max(block_rows // 8, n_classes), 1024), block_rows


def can_group(n_codes: int, cell_bytes: int, hardware: Hardware) -> bool:
    """Whether one warp's counts fit beside edges of any type."""
    return n_codes <= _MOST_GROUPED_CODES and WARP * n_codes * (cell_bytes + 8) <= hardware.shared_bytes


def grouped(
    n_columns: int, n_segments: int, n_codes: int, cell_bytes: int, cut_bytes: int, hardware: Hardware
) -> Tiling:
    """For `count_grouped`. Edges seldom use over half of their codes, and warps that find no room stay idle."""
    tile = min(power_of_two(n_columns), WARP)
    warp_bytes = WARP * n_codes * cell_bytes
    room = max(min(_GROUPED_BYTES, hardware.shared_bytes), WARP * cut_bytes + warp_bytes)
    warps = min(ceil_div(n_segments * tile, WARP), (2 if cut_bytes else 1) * room // warp_bytes, 16)
    tiles = ceil_div(n_columns, tile)
    teams = warps * WARP // tile
    chunks = min(ceil_div(n_segments, teams), 2 * _chunks_wanted(tiles, hardware), _MOST_TERMS // teams, _MOST_GRID_Y)
    return Tiling((tiles, chunks), warps * WARP, tile, shared_bytes=min(room, WARP * cut_bytes + warps * warp_bytes))


def teams(n_columns: int, cells: int, hardware: Hardware) -> Tiling:
    """For `sum_tables`: a few threads for each column, or as many as it takes to fill the device."""
    team = min(power_of_two(cells), max(power_of_two(2048 * hardware.multiprocessors // n_columns), 8), 1024)
    threads = max(min(team * power_of_two(n_columns), 1024 if team > WARP else 256), WARP)
    return Tiling((ceil_div(n_columns, threads // team), 1), threads, threads // team, shared_bytes=8 * threads)


def walk(n_rows: int, n_columns: int, row_stride: int, hardware: Hardware) -> Tiling:
    """The tiling for the kernels of walk.cu."""
    threads = min(_threads(n_rows * n_columns), 256)
    team = min(power_of_two(n_rows // 4), threads) if row_stride == 1 else 1
    tile = min(threads // team, power_of_two(n_columns))
    tiles = ceil_div(n_columns, tile)
    chunks = min(_chunks_wanted(tiles, hardware), ceil_div(n_rows * tile, threads * _PACKS_PER_THREAD))
    return Tiling((tiles, chunks), threads, tile)


def _threads(loads: int) -> int:
    return block_threads(loads // _PACKS_PER_THREAD, 512)


def _tallies(work: Workload, hardware: Hardware, wanted: int) -> int:
    """A power of two up to `wanted`. A warp's worth may fill shared memory; more must leave room for two blocks."""
    while wanted and wanted * work.tally_bytes > hardware.shared_bytes // (2 if wanted > WARP else 1):
        wanted //= 2
    return wanted


def _chunks_wanted(tiles: int, hardware: Hardware) -> int:
    return min(ceil_div(_BLOCKS_PER_MULTIPROCESSOR * hardware.multiprocessors, tiles), _MOST_GRID_Y)


def _share_rows(work: Workload, hardware: Hardware, threads: int, tile: int, tallies: int, fewest_rows: int) -> Tiling:
    tiles = ceil_div(work.n_columns, tile)
    block_rows = max(ceil_div(work.n_rows, _chunks_wanted(tiles, hardware)), fewest_rows)
    block_rows = min(ceil_div(block_rows, WARP) * WARP, _MOST_BLOCK_ROWS)
    grid = (tiles, ceil_div(work.n_rows, block_rows))
    return Tiling(grid, threads, tile, tallies, block_rows, tallies * work.tally_bytes)
