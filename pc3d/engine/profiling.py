"""Working out a survey's profile from its blocks, and from a sample of its points."""

from dataclasses import replace
from functools import partial

import numpy as np

from pc3d.engine.lattice import is_canopy_height_model, is_lattice
from pc3d.engine.level_cut import could_be_cut, is_cut_level
from pc3d.engine.runners import Runner
from pc3d.engine.sampling import block_keys, sample_blocks
from pc3d.engine.store import (
    COLUMN,
    COVER,
    GROUND_POINTS,
    ROW,
    START,
    STOP,
    USABLE,
    Points,
    Store,
    block_corners,
)
from pc3d.point_classes import GROUND, UNUSED
from pc3d.profile import Profile
from pc3d.voxels import BLOCK

_SAMPLED_POINTS = 150_000
_SAMPLE_SIDE = 100  # blocks along the side of the square into which the sample is moved
_REGION = 32  # blocks: about half a kilometre
_MAX_STRAYS = 100  # points in a region and its neighbours that can be strays
_POINTS_PER_CELL = 4  # cells that hold so many points on average are seldom empty by chance

_NEAR_ZERO = 0.3  # metres; a normalised cloud has a point this near to zero in most cells
_CELLS_NEAR_ZERO = 0.6  # the share of the cells that counts as most
_LOWEST_NEAR_ZERO = 0.85  # the share of those cells whose lowest point is within 0.5 m of zero
_EXACTLY_ZERO = 0.03  # metres; low, flat land is near zero too, but not so near
_GROUND_AT_BOTTOM = 0.8  # the share of cells in which a true ground class stays near the bottom
_GROUND_NEARBY = 0.97  # the share of the points that must have classed ground near them


def drop_strays(runs: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the runs without the odd points that lie far from the survey, and count those."""
    sizes = runs[:, STOP] - runs[:, START]
    regions, region_of_run = np.unique(block_keys(runs, _REGION), return_inverse=True)
    counts, nearby = np.bincount(region_of_run, sizes), np.zeros(len(regions))
    for step in (np.arange(-1, 2)[:, None] * 2**32 + np.arange(-1, 2)).ravel():
        index = np.searchsorted(regions, regions + step).clip(max=len(regions) - 1)
        nearby += np.where(regions[index] == regions + step, counts[index], 0)
    is_stray = (nearby < min(_MAX_STRAYS, nearby.max(initial=0) / 100))[region_of_run]
    return runs[~is_stray] if is_stray.any() else runs, int(sizes[is_stray].sum())


def measure_profile(store: Store, multiple_returns: bool, runner: Runner) -> Profile:
    """Return the profile of the survey whose points are in the store."""
    runs = store.runs[store.runs[:, USABLE] > 0]
    if not len(runs):
        return Profile(1.0, 0.0, multiple_returns, ground_class=False, normalised=False)
    sample = store.subset(sample_blocks(runs, _SAMPLED_POINTS, 6, _SAMPLE_SIDE**2))
    count, area = int(runs[:, USABLE].sum()), _covered_area(runs)
    profile = runner.run(partial(_profile_of_sample, sample, count, area, multiple_returns))
    is_everywhere = _has_ground_everywhere(runs, profile.spacing)
    return replace(profile, ground_class=profile.ground_class and is_everywhere)


def _profile_of_sample(sample: Store, count: int, area: float, multiple_returns: bool) -> Profile:
    points = _fetch_side_by_side(sample)
    xyz, roles = points.xyz[points.roles != UNUSED], points.roles[points.roles != UNUSED]
    hashes = xyz.view(np.uint32) @ np.array([1, 2**21 + 7, 2**43 + 5], np.uint64)
    density = count * len(np.unique(hashes)) / len(xyz) / area  # duplicates do not count

    cell = np.clip(8 * density**-0.5, 4, BLOCK)  # wide enough to hold ground, if the cloud has any
    _, cells = np.unique((xyz[:, :2] // cell).astype(np.int64) @ [1, 2**32], return_inverse=True)
    z = xyz[:, 2]
    lowest = _cell_minima(cells, z)
    normalised = _lies_on_zero(lowest, _cell_minima(cells, abs(z)))
    lattice = not multiple_returns and is_lattice(xyz[:, :2])
    if lattice and not normalised:
        highest = -_cell_minima(cells, -z)
        normalised = is_canopy_height_model(xyz, np.bincount(cells), lowest, highest)

    # A true ground class lies at the bottom of the cloud, and not all through the cloud.
    ground_tops = -_cell_minima(cells, np.where(roles == GROUND, -z, np.float32("inf")))
    depths = (ground_tops - lowest)[np.isfinite(ground_tops)]
    ground_class = bool(len(depths) and (depths < 2 + cell).mean() > _GROUND_AT_BOTTOM)
    if not normalised and not ground_class and could_be_cut(z):
        normalised = is_cut_level(_move_back(xyz, sample), lowest[cells])
    last_returns = multiple_returns and bool(points.went_on.any())
    return Profile(
        float(density), area, multiple_returns, ground_class, normalised, lattice, last_returns
    )


def _lies_on_zero(lowest: np.ndarray, distance_to_zero: np.ndarray) -> bool:
    is_near = distance_to_zero < _NEAR_ZERO
    return bool(
        is_near.mean() > _CELLS_NEAR_ZERO
        and (abs(lowest[is_near]) < 0.5).mean() > _LOWEST_NEAR_ZERO
        and np.median(distance_to_zero[is_near]) < _EXACTLY_ZERO
    )


def _covered_area(runs: np.ndarray) -> float:
    """Return the area of the occupied cells, at the finest size that is seldom empty by chance."""
    count = runs[:, USABLE].sum()
    firsts = np.unique(block_keys(runs), return_index=True)[1]
    cover = np.bitwise_or.reduceat(runs[:, COVER], firsts)
    bits = np.unpackbits(cover.view(np.uint8)).reshape(-1, 8, 8)
    for side in 1, 2, 4:
        cells = bits.reshape(-1, 8 // side, side, 8 // side, side).any((2, 4)).sum()
        if count >= _POINTS_PER_CELL * cells:
            return float(cells * (2 * side) ** 2)
    for blocks in 1, 2, 4, 8, 16:
        cells = len(np.unique(block_keys(runs, blocks)))
        if count >= _POINTS_PER_CELL * cells:
            return float(cells * (BLOCK * blocks) ** 2)
    return float(len(cover) * BLOCK**2)


def _fetch_side_by_side(store: Store) -> Points:
    """Return a store's points, with the scattered blocks moved together."""
    runs = store.runs.copy()
    _, block_of_run = np.unique(block_keys(runs), return_inverse=True)
    runs[:, ROW], runs[:, COLUMN] = np.divmod(block_of_run, _SAMPLE_SIDE)
    side = _SAMPLE_SIDE * BLOCK
    return store.fetch(runs, (0, 0, side, side), np.zeros(2, np.int64))


def _move_back(xyz: np.ndarray, store: Store) -> np.ndarray:
    """Return the points of `_fetch_side_by_side` at their places in the survey."""
    corners = block_corners(store.runs[np.unique(block_keys(store.runs), return_index=True)[1]])
    places, within = np.divmod(xyz[:, :2], BLOCK)
    return np.c_[corners[places.astype(int) @ [1, _SAMPLE_SIDE]] + within, xyz[:, 2]]


def _has_ground_everywhere(runs: np.ndarray, spacing: float) -> bool:
    _, groups = np.unique(block_keys(runs, int(np.ceil(10 * spacing / BLOCK))), return_inverse=True)
    has_ground = np.bincount(groups, runs[:, GROUND_POINTS]) > 0
    return bool(np.average(has_ground[groups], weights=runs[:, USABLE]) > _GROUND_NEARBY)


def _cell_minima(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    minima = np.full(cells.max() + 1, np.inf, np.float32)
    np.minimum.at(minima, cells, values)
    return minima
