"""Launch shapes for inputs far larger than the emulator could run."""

import math

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

H100 = (132, 227 * 1024)
sizes = st.floats(0, 38).map(lambda bits: round(2**bits))


@pytest.fixture
def tiling(emulated):
    from gpumi._engines.cuda import tiling

    return tiling


@pytest.mark.parametrize("shape", [(100, 1_000_000), (100_000_000, 5), (50_000, 100_000), (1_000_000, 4096)])
def test_there_are_blocks_for_every_multiprocessor(tiling, shape):
    hardware, work = tiling.Hardware(*H100), tiling.Workload(*shape, per_pack=16, cells=8, tally_bytes=36)
    plans = [tiling.across(work, hardware), tiling.along(work, hardware), tiling.packed(*shape, 3, 2, hardware)]
    plans += [tiling.walk(*shape, row_stride, hardware) for row_stride in (1, shape[1])]
    assert min(math.prod(plan.grid) for plan in plans if plan) >= 4 * hardware.multiprocessors


@pytest.mark.parametrize("hardware", [(40, 64 * 1024), H100])
@given(sizes, st.integers(1, 2**20), st.sampled_from([2, 4, 8, 16]), st.integers(2, 5000))
def test_every_plan_covers_the_matrix_within_the_limits(tiling, hardware, n_rows, n_columns, per_pack, cells):
    hardware, work = tiling.Hardware(*hardware), tiling.Workload(n_rows, n_columns, per_pack, cells, 4 * cells + 8)
    plans = [tiling.across(work, hardware), tiling.along(work, hardware), tiling.packed(*work[:2], 3, 2, hardware)]
    for plan in filter(None, plans):
        assert plan.grid[0] * plan.tile >= n_columns
        assert plan.grid[1] * plan.block_rows >= n_rows
        assert plan.grid[1] <= 65_535
        assert plan.block_rows <= 2**31
        assert plan.threads in (32, 64, 128, 256, 512)
        assert plan.tallies % plan.tile == 0
        assert plan.shared_bytes <= hardware.shared_bytes


@pytest.mark.parametrize("hardware", [(40, 64 * 1024), H100])
@given(sizes, st.integers(1, 2**20), st.integers(2, 300), st.sampled_from([4, 16]), st.sampled_from([0, 4, 8]))
def test_grouped_plans_keep_to_the_limits(tiling, hardware, n_segments, n_columns, n_codes, cell_bytes, word):
    hardware, cut_bytes = tiling.Hardware(*hardware), word * max(n_codes, 17)
    assume(tiling.can_group(n_codes, cell_bytes, hardware))
    plan = tiling.grouped(n_columns, n_segments, n_codes, cell_bytes, cut_bytes, hardware)
    assert plan.grid[0] * plan.tile >= n_columns
    assert 1 <= plan.grid[1] <= 65_535
    assert plan.grid[1] * plan.threads // plan.tile <= 2**18  # terms of an exact sum
    assert plan.threads in range(32, 513, 32)
    assert 32 * (cut_bytes + n_codes * cell_bytes) <= plan.shared_bytes <= hardware.shared_bytes
    teams = tiling.teams(n_columns, n_segments, hardware)
    assert teams.grid[0] * teams.tile >= n_columns
    assert teams.threads in (32, 64, 128, 256, 512, 1024)


def test_automatic_bins_of_doubles_can_be_weighed_on_the_oldest_card(tiling):
    assert tiling.can_group(2 * 32 + 16 + 2, 16, tiling.Hardware(40, 64 * 1024))  # with 16 edges in the tails
