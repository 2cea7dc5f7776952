"""Whether files that cover the same ground, such as two seasons, agree on its elevation."""

from dataclasses import dataclass

import numpy as np

from pc3d.engine.store import COLUMN, COVER, ROW, SLAB, SLAB_BITS, Store
from pc3d.grid import lowest_in_cells, take_or
from pc3d.point_classes import UNUSED
from pc3d.voxels import BLOCK

_SHARED = 24  # of a block's 64 cells; files that only touch share fewer
_PAIRS, _BLOCKS = 12, 8  # of files, and of blocks for each, that are looked at
_CELL = 2  # metres
_ALIKE = 0.25  # metres


@dataclass(frozen=True)
class Step:
    first: int  # a file's number
    second: int
    metres: float  # that the second lies above the first


def shared_blocks(store: Store) -> dict[tuple[int, int], Store]:
    """For some pairs of files that overlap, some of the blocks that they share."""
    if len(store.files) < 2:
        return {}
    runs = store.runs  # by block, and within it by file
    keys = np.c_[runs[:, [ROW, COLUMN]], runs[:, SLAB] >> SLAB_BITS]
    starts = np.flatnonzero(np.r_[True, np.diff(keys, axis=0).any(1)][: len(runs)])
    keys, stops = keys[starts], np.r_[starts[1:], len(runs)]
    cover = np.bitwise_or.reduceat(runs[:, COVER], starts).view(np.uint64)
    both = np.bitwise_count(cover[1:] & cover[:-1]) * (keys[1:, :2] == keys[:-1, :2]).all(1)
    found = np.flatnonzero(both >= _SHARED)
    pairs, pair_of = np.unique(
        np.c_[keys[found, 2], keys[found + 1, 2]], axis=0, return_inverse=True
    )
    shared = {}
    for pair in np.argsort(-np.bincount(pair_of), kind="stable")[:_PAIRS]:
        own = found[pair_of == pair]
        rows = (runs[starts[at] : stops[at + 1]] for at in own[:: -(-len(own) // _BLOCKS)])
        shared[tuple(pairs[pair].tolist())] = store.only(np.concatenate([*rows]))
    return shared


def greatest_step(shared: dict[tuple[int, int], Store]) -> Step:
    steps = (Step(*pair, _step(*pair, store)) for pair, store in shared.items())
    return max(steps, key=lambda step: abs(step.metres))


def _step(first: int, second: int, store: Store) -> float:
    """0 unless it shows: one file may hide the ground, or hold nothing else."""
    numbers = store.runs[:, SLAB] >> SLAB_BITS
    ends = np.array(
        [_bottoms_and_tops(store.only(store.runs[numbers == n])) for n in (first, second)]
    )
    ends = ends[:, :, np.isfinite(ends).all((0, 1))]
    bottoms, tops = ends[1] - ends[0]
    if not len(bottoms) or (abs(bottoms) < _ALIKE).mean() > 0.15:
        return 0.0
    alike = abs(bottoms[:, None] - bottoms) < _ALIKE
    if alike.mean(1).max() > 0.3:
        return float(np.median(bottoms[alike[alike.sum(1).argmax()]]))
    # Under a normalised cloud the step follows the terrain, but whole trees are lifted by it.
    trees = (ends[:, 1] - ends[:, 0] > 3).all(0)
    lifted = trees & (abs(tops - bottoms) < 1)
    return float(np.median(bottoms[lifted])) if lifted.sum() > 5 + 0.4 * trees.sum() else 0.0


def _bottoms_and_tops(store: Store) -> np.ndarray:
    """(2, cells) of its blocks."""
    found = []
    for column, row in np.unique(store.runs[:, [COLUMN, ROW]], axis=0) * BLOCK:
        box = column, row, column + BLOCK, row + BLOCK
        points = store.fetch(store.runs_in(box), box, np.array([column, row]))
        xyz = points.xyz[points.roles != UNUSED]
        ends = (lowest_in_cells(xyz, up * xyz[:, 2], (BLOCK, BLOCK), _CELL) for up in (1, -1))
        found.append([take_or(xyz[:, 2], one.ravel(), np.nan) for one in ends])
    return np.concatenate(found, axis=1)
