"""Squares from all over a survey, for what is decided once from a look at its points."""

import numpy as np

from pc3d.engine.store import COLUMN, ROW, USABLE, Points, Store
from pc3d.grid import dilate, lowest_in_cells, take_or
from pc3d.point_classes import UNUSED
from pc3d.voxels import BLOCK

SIDE, CELL = 64, 0.5  # metres, of a square and of its surface

_POINTS = 3_000_000


def sample_squares(store: Store, runs: np.ndarray, most: int = 6) -> tuple[Store, np.ndarray]:
    """Well-filled squares from all over `runs`: their store, and their corners."""
    blocks = runs[:, [COLUMN, ROW]] * BLOCK
    squares, square_of = np.unique(
        (blocks - blocks.min(0)) // SIDE @ [1, 2**32], return_inverse=True
    )
    counts = np.bincount(square_of, runs[:, USABLE])
    full = np.random.default_rng(0).permutation(np.flatnonzero(counts >= 0.3 * counts.max()))
    chosen = full[: int(np.clip(_POINTS / max(counts.max(), 1), 1, most))]
    corners = np.column_stack(np.divmod(squares[chosen], 2**32)[::-1]) * SIDE + blocks.min(0)
    return store.only(runs[np.isin(square_of, chosen)]), corners


def fetch_square(store: Store, corner: np.ndarray) -> Points:
    box = (*corner.tolist(), *(corner + SIDE).tolist())
    return store.fetch(store.runs_in(box), box, corner)


def surface_of(points: Points, spacing: float) -> np.ndarray:
    xyz = points.xyz[points.roles != UNUSED]
    highest = lowest_in_cells(xyz, -xyz[:, 2], (SIDE, SIDE), CELL)
    return _filled(take_or(xyz[:, 2], highest, np.nan), 1 + int(1.5 * spacing))


def _filled(surface: np.ndarray, passes: int) -> np.ndarray:
    """Without the gaps between points, and the pits where a pulse slipped through."""
    low = np.nan_to_num(surface, nan=-1e6)
    closed = -dilate(-dilate(low, passes), passes)
    return np.where(closed > -1e6, closed, np.nan)
