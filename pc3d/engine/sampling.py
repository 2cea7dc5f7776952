"""Samples from all over a survey, for the choices that are made once for the whole survey."""

import numpy as np

from pc3d.engine.store import COLUMN, COVER, ROW, START, STOP, USABLE, Points, Store, block_corners
from pc3d.grid import dilate, lowest_in_cells, take_or
from pc3d.point_classes import UNUSED
from pc3d.voxels import BLOCK

SQUARE_SIDE = 64  # metres
SURFACE_CELL = 0.5  # metres

_MAX_POINTS = 3_000_000  # in all sampled squares
_MIN_FILL = 0.3  # of the fullest square's points; emptier squares lie on the survey's edge
_PART = 250_000  # points that are read at a time
_MIN_COVER = 0.25  # of a block; a wall covers next to nothing, but must keep some points
_NO_DATA = -1e6


def block_keys(runs: np.ndarray, group: int = 1) -> np.ndarray:
    """Return a key for the square of `group` by `group` blocks that holds each run."""
    return runs[:, ROW] // group * 2**32 + runs[:, COLUMN] // group


def sample_blocks(runs: np.ndarray, points: int, fewest: int, most: int) -> np.ndarray:
    """Return the runs of random whole blocks, which together hold about so many points."""
    blocks, block_of_run = np.unique(block_keys(runs), return_inverse=True)
    count = np.clip(len(blocks) * points // runs[:, USABLE].sum(), fewest, most)
    return runs[np.isin(block_of_run, np.random.default_rng(0).permutation(len(blocks))[:count])]


def sample_squares(store: Store, runs: np.ndarray, most: int = 6) -> tuple[Store, np.ndarray]:
    """Return a store of random, well-filled squares among the `runs`, and the squares' corners."""
    corners, counts, square_of_run = _squares(runs)
    filled = np.flatnonzero(counts >= _MIN_FILL * counts.max())
    count = int(np.clip(_MAX_POINTS / max(counts.max(), 1), 1, most))
    chosen = np.random.default_rng(0).permutation(filled)[:count]
    return store.subset(runs[np.isin(square_of_run, chosen)]), corners[chosen]


def fullest_square(runs: np.ndarray) -> np.ndarray:
    """Return the runs of the square that holds the most points."""
    _, counts, square_of_run = _squares(runs)
    return runs[square_of_run == counts.argmax()]


def _squares(runs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the corners of the squares that hold runs, their points, and each run's square."""
    corners = block_corners(runs)
    origin = corners.min(0)
    keys = (corners - origin) // SQUARE_SIDE @ [1, 2**32]
    squares, square_of_run = np.unique(keys, return_inverse=True)
    rows, columns = np.divmod(squares, 2**32)
    counts = np.bincount(square_of_run, runs[:, USABLE])
    return np.column_stack([columns, rows]) * SQUARE_SIDE + origin, counts, square_of_run


def fetch_thinned(store: Store, density: float, corner: np.ndarray | None = None) -> np.ndarray:
    """Return a store's usable points, from a corner, with at most about so many on a m2.

    Each block is thinned by itself, so the dense middle of a terrestrial scan does not crowd out
    its rim. The points are read in parts, and the memory does not grow with their number.
    """
    runs, corners = store.runs, block_corners(store.runs)
    corner = corners.min(0) if corner is None else corner
    box = (*corner.tolist(), *(corners.max(0) + BLOCK).tolist())
    _, firsts, block_of_run = np.unique(block_keys(runs), return_index=True, return_inverse=True)
    cover = np.bitwise_count(np.bitwise_or.reduceat(runs[:, COVER], firsts).view(np.uint64))
    most = density * BLOCK**2 * np.maximum(cover / 64, _MIN_COVER)
    strides = np.ceil(np.bincount(block_of_run, runs[:, USABLE]) / most).astype(int)[block_of_run]
    parts = [np.empty((0, 3), np.float32)]
    for stride in np.unique(strides[strides > 0]).tolist():
        for part in _in_parts(runs[strides == stride]):
            points = store.fetch(part, box, corner)
            xyz, roles = points.xyz[::stride], points.roles[::stride]
            parts.append(xyz.compress(roles != UNUSED, axis=0))
    return np.concatenate(parts)


def _in_parts(runs: np.ndarray) -> list[np.ndarray]:
    """Cut runs into groups of under two times `_PART` points."""
    pieces = -((runs[:, START] - runs[:, STOP]) // _PART)
    runs = np.repeat(runs, pieces, axis=0)
    runs[:, START] += _PART * (np.arange(len(runs)) - np.repeat(np.cumsum(pieces) - pieces, pieces))
    runs[:, STOP] = np.minimum(runs[:, STOP], runs[:, START] + _PART)
    groups = np.cumsum(runs[:, STOP] - runs[:, START]) // _PART
    return np.split(runs, np.flatnonzero(np.diff(groups)) + 1)


def surface_model(points: Points, spacing: float) -> np.ndarray:
    """Return a square's surface model, without gaps between points or pits that pulses made."""
    xyz = points.xyz[points.roles != UNUSED]
    highest = lowest_in_cells(xyz, -xyz[:, 2], (SQUARE_SIDE, SQUARE_SIDE), SURFACE_CELL)
    radius = 1 + int(1.5 * spacing)  # cells
    closed = -dilate(-dilate(take_or(xyz[:, 2], highest, _NO_DATA), radius), radius)
    return np.where(closed > _NO_DATA, closed, np.nan)
