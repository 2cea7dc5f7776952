"""Whether files that cover the same ground, such as two seasons, agree on its elevation."""

import math
from dataclasses import dataclass

import numpy as np

from pc3d.engine.store import CHUNK, CHUNK_BITS, COLUMN, COVER, ROW, Store, block_corners
from pc3d.grid import lowest_in_cells, take_or
from pc3d.point_classes import UNUSED
from pc3d.voxels import BLOCK

_MIN_SHARED_CELLS = 24  # of a block's 64 cells; files that only touch share fewer
_MAX_PAIRS = 12  # of files that are compared
_MAX_BLOCKS = 8  # that are compared for each pair
_CELL = 2  # metres
_TOLERANCE = 0.25  # metres within which two elevations agree
_SAME_LEVEL = 0.15  # if this share of the cells' lowest points agree, the files are on one level
_COMMON_OFFSET = 0.3  # the share of cells that must show the same offset
_TREE_HEIGHT = 3  # metres of relief in a cell that holds a tree


@dataclass(frozen=True)
class VerticalOffset:
    """How far one file lies above another where the two files overlap."""

    first: int  # a file's number
    second: int
    metres: float  # that the second lies above the first


def shared_blocks(store: Store, most: int | None = _MAX_BLOCKS) -> dict[tuple[int, int], Store]:
    """Return some or all of the blocks that overlapping files share, by pair of file numbers."""
    if len(store.files) < 2:
        return {}
    runs = store.runs  # by block, and within a block by file
    keys = np.c_[runs[:, [ROW, COLUMN]], runs[:, CHUNK] >> CHUNK_BITS]
    starts = np.flatnonzero(np.r_[True, np.diff(keys, axis=0).any(1)][: len(runs)])
    keys, stops = keys[starts], np.r_[starts[1:], len(runs)]
    cover = np.bitwise_or.reduceat(runs[:, COVER], starts).view(np.uint64)
    shared_cells = np.bitwise_count(cover[1:] & cover[:-1]) * (keys[1:, :2] == keys[:-1, :2]).all(1)
    overlaps = np.flatnonzero(shared_cells >= _MIN_SHARED_CELLS)
    pairs, pair_of = np.unique(
        np.c_[keys[overlaps, 2], keys[overlaps + 1, 2]], axis=0, return_inverse=True
    )
    shared = {}
    for pair in np.argsort(-np.bincount(pair_of), kind="stable")[:_MAX_PAIRS]:
        blocks = overlaps[pair_of == pair]
        stride = math.ceil(len(blocks) / most) if most else 1
        rows = (runs[starts[block] : stops[block + 1]] for block in blocks[::stride])
        shared[tuple(pairs[pair].tolist())] = store.subset(np.concatenate([*rows]))
    return shared


def largest_offset(shared: dict[tuple[int, int], Store]) -> VerticalOffset:
    """Return the largest vertical offset among the pairs of files."""
    offsets = (VerticalOffset(*pair, _offset(*pair, store)) for pair, store in shared.items())
    return max(offsets, key=lambda offset: abs(offset.metres))


def _offset(first: int, second: int, store: Store) -> float:
    """Return 0 unless an offset is evident: a file may hide the ground, or hold only ground."""
    numbers = store.runs[:, CHUNK] >> CHUNK_BITS
    extremes = np.array(
        [_bottoms_and_tops(store.subset(store.runs[numbers == n])) for n in (first, second)]
    )
    extremes = extremes[:, :, np.isfinite(extremes).all((0, 1))]
    bottoms, tops = extremes[1] - extremes[0]
    if not len(bottoms) or (abs(bottoms) < _TOLERANCE).mean() > _SAME_LEVEL:
        return 0.0
    agree = abs(bottoms[:, None] - bottoms) < _TOLERANCE
    if agree.mean(1).max() > _COMMON_OFFSET:
        return float(np.median(bottoms[agree[agree.sum(1).argmax()]]))
    # Under a normalised cloud the offset follows the terrain, but it lifts each tree as a whole.
    trees = (extremes[:, 1] - extremes[:, 0] > _TREE_HEIGHT).all(0)
    lifted = trees & (abs(tops - bottoms) < 1)
    return float(np.median(bottoms[lifted])) if lifted.sum() > 5 + 0.4 * trees.sum() else 0.0


def _bottoms_and_tops(store: Store) -> np.ndarray:
    """Return the (2, cells) lowest and highest elevations in the cells of the store's blocks."""
    blocks = []
    for corner in np.unique(block_corners(store.runs), axis=0):
        points = store.fetch_square(corner, BLOCK)
        xyz = points.xyz[points.roles != UNUSED]
        extremes = (lowest_in_cells(xyz, z, (BLOCK, BLOCK), _CELL) for z in (xyz[:, 2], -xyz[:, 2]))
        blocks.append([take_or(xyz[:, 2], index.ravel(), np.nan) for index in extremes])
    return np.concatenate(blocks, axis=1)
