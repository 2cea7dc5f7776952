"""Working out a survey's profile from its blocks, and from a sample of its points."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from pc3d.engine.lattice import is_canopy_height_model
from pc3d.engine.store import CLASSED, COLUMN, COVER, ROW, START, STOP, USABLE, Store
from pc3d.point_classes import GROUND, UNUSED
from pc3d.profile import Profile
from pc3d.voxels import BLOCK

_SAMPLE = 150_000  # points
_REGION = 32  # blocks: about half a kilometre


def without_strays(runs: np.ndarray) -> tuple[np.ndarray, int]:
    """Forget the odd point that lies a kilometre from the survey, and say how many there were."""
    sizes = runs[:, STOP] - runs[:, START]
    regions, region_of = np.unique(_keys(runs, _REGION), return_inverse=True)
    counts, around = np.bincount(region_of, sizes), np.zeros(len(regions))
    for step in (np.arange(-1, 2)[:, None] * 2**32 + np.arange(-1, 2)).ravel():
        at = np.searchsorted(regions, regions + step).clip(max=len(regions) - 1)
        around += counts[at] * (regions[at] == regions + step)
    stray = (around < min(100, around.max(initial=0) / 100))[region_of]
    return runs[~stray] if stray.any() else runs, int(sizes[stray].sum())


def sample_blocks(runs: np.ndarray, points: int, fewest: int, most: int) -> np.ndarray:
    """The runs of whole blocks from all over the survey, with about so many points."""
    blocks, block_of = np.unique(_keys(runs, 1), return_inverse=True)
    wanted = np.clip(len(blocks) * points // runs[:, USABLE].sum(), fewest, most)
    return runs[np.isin(block_of, np.random.default_rng(0).permutation(len(blocks))[:wanted])]


def profile_of(
    store: Store, multiple_returns: bool, run: Callable[[Callable[[], Profile]], Profile]
) -> Profile:
    """`run` calls what reads points, wherever that is done."""
    runs = store.runs[store.runs[:, USABLE] > 0]
    if not len(runs):
        return Profile(1.0, 0.0, multiple_returns, ground_class=False, normalised=False)
    sample, count = store.only(sample_blocks(runs, _SAMPLE, 6, 10_000)), runs[:, USABLE].sum()
    profile = run(partial(_from_sample, sample, int(count), _area(runs), multiple_returns))
    everywhere = _is_everywhere(runs, profile.density)
    return replace(profile, ground_class=profile.ground_class and everywhere)


def _from_sample(sample: Store, count: int, area: float, multiple_returns: bool) -> Profile:
    xyz, roles = _side_by_side(sample)
    distinct = len(np.unique(xyz.view(np.uint32) @ np.array([1, 2**21 + 7, 2**43 + 5], np.uint64)))
    density = count * distinct / len(xyz) / area

    # Cells wide enough to hold some ground, if the cloud has any.
    cell = np.clip(8 * density**-0.5, 4, BLOCK)
    _, cell_of = np.unique((xyz[:, :2] // cell).astype(np.int64) @ [1, 2**32], return_inverse=True)
    lowest = _lowest(cell_of, xyz[:, 2], np.ones(len(xyz), bool))
    near_zero = np.bincount(cell_of, abs(xyz[:, 2]) < 0.3) > 0
    lies_on_zero = near_zero.mean() > 0.6 and (abs(lowest[near_zero]) < 0.5).mean() > 0.85
    normalised = bool(lies_on_zero and _is_level(xyz[:, 2], cell_of, near_zero))
    if not normalised and not multiple_returns:
        highest = -_lowest(cell_of, -xyz[:, 2], np.ones(len(xyz), bool))
        normalised = is_canopy_height_model(xyz, np.bincount(cell_of), lowest, highest)
    return Profile(
        density=float(density),
        area=area,
        multiple_returns=multiple_returns,
        ground_class=_is_ground(xyz[:, 2], roles, cell_of, cell),
        normalised=normalised,
    )


def _keys(runs: np.ndarray, blocks: int) -> np.ndarray:
    return runs[:, ROW] // blocks * 2**32 + runs[:, COLUMN] // blocks


def _area(runs: np.ndarray) -> float:
    """The area of the finest cells that hold four points each, and so are seldom empty."""
    count = runs[:, USABLE].sum()
    firsts = np.unique(_keys(runs, 1), return_index=True)[1]
    cover = np.bitwise_or.reduceat(runs[:, COVER], firsts)
    bits = np.unpackbits(cover.view(np.uint8)).reshape(-1, 8, 8)
    for side in 1, 2, 4:
        cells = bits.reshape(-1, 8 // side, side, 8 // side, side).any((2, 4)).sum()
        if count >= 4 * cells:
            return float(cells * (2 * side) ** 2)
    for blocks in 1, 2, 4, 8, 16:
        cells = len(np.unique(_keys(runs, blocks)))
        if count >= 4 * cells:
            return float(cells * (BLOCK * blocks) ** 2)
    return float(len(cover) * BLOCK**2)


def _side_by_side(store: Store) -> tuple[np.ndarray, np.ndarray]:
    runs, place = store.runs.copy(), np.unique(_keys(store.runs, 1), return_inverse=True)[1]
    runs[:, ROW], runs[:, COLUMN] = np.divmod(place, 100)
    points = store.fetch(runs, (0, 0, 100 * BLOCK, 100 * BLOCK), np.zeros(2, np.int64))
    usable = points.roles != UNUSED
    return points.xyz[usable], points.roles[usable]


def _is_everywhere(runs: np.ndarray, density: float) -> bool:
    """Whether nearly every point has classified ground near it."""
    _, group = np.unique(_keys(runs, int(np.ceil(10 * density**-0.5 / BLOCK))), return_inverse=True)
    has_ground = np.bincount(group, runs[:, CLASSED]) > 0
    return bool(np.average(has_ground[group], weights=runs[:, USABLE]) > 0.97)


def _is_ground(z: np.ndarray, roles: np.ndarray, cell_of: np.ndarray, cell: float) -> bool:
    """Whether the ground class lies at the bottom of the cloud, and not all through it."""
    ground = roles == GROUND
    top = -_lowest(cell_of, -z, ground)
    bottom = _lowest(cell_of, z, np.ones(len(z), bool))
    seen = np.isfinite(top)
    return bool(seen.any() and (top[seen] - bottom[seen] < 2 + cell).mean() > 0.8)


def _is_level(z: np.ndarray, cell_of: np.ndarray, near_zero: np.ndarray) -> bool:
    """Whether the ground is at zero exactly, as it is not on low, flat land."""
    bottom = _lowest(cell_of, abs(z), np.ones(len(z), bool))
    return bool(np.median(bottom[near_zero]) < 0.03)


def _lowest(cell_of: np.ndarray, z: np.ndarray, counted: np.ndarray) -> np.ndarray:
    lowest = np.full(cell_of.max() + 1, np.inf, np.float32)
    np.minimum.at(lowest, cell_of[counted], z[counted])
    return lowest
