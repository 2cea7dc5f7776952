"""Samples from all over a survey, for the choices that are made once for the whole survey."""

import numpy as np

from pc3d.engine.store import COLUMN, ROW, USABLE, Points, Store, block_corners
from pc3d.grid import dilate, lowest_in_cells, take_or
from pc3d.point_classes import UNUSED

SQUARE_SIDE = 64  # metres
SURFACE_CELL = 0.5  # metres

_MAX_POINTS = 3_000_000  # in all sampled squares
_MIN_FILL = 0.3  # of the fullest square's points; emptier squares lie on the survey's edge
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
    corners = block_corners(runs)
    origin = corners.min(0)
    keys = (corners - origin) // SQUARE_SIDE @ [1, 2**32]
    squares, square_of_run = np.unique(keys, return_inverse=True)
    counts = np.bincount(square_of_run, runs[:, USABLE])
    filled = np.flatnonzero(counts >= _MIN_FILL * counts.max())
    count = int(np.clip(_MAX_POINTS / max(counts.max(), 1), 1, most))
    chosen = np.random.default_rng(0).permutation(filled)[:count]
    rows, columns = np.divmod(squares[chosen], 2**32)
    sample = store.subset(runs[np.isin(square_of_run, chosen)])
    return sample, np.column_stack([columns, rows]) * SQUARE_SIDE + origin


def surface_model(points: Points, spacing: float) -> np.ndarray:
    """Return a square's surface model, without gaps between points or pits that pulses made."""
    xyz = points.xyz[points.roles != UNUSED]
    highest = lowest_in_cells(xyz, -xyz[:, 2], (SQUARE_SIDE, SQUARE_SIDE), SURFACE_CELL)
    radius = 1 + int(1.5 * spacing)  # cells
    closed = -dilate(-dilate(take_or(xyz[:, 2], highest, _NO_DATA), radius), radius)
    return np.where(closed > _NO_DATA, closed, np.nan)
