"""What every method starts from: the points that may be trees, and the canopy height model."""

from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial
from pc3d.cylinders import Trunks
from pc3d.grid import Extent, Raster, cell_indices, group_argmax, raster_shape, take_or
from pc3d.voxels import Voxels, voxelize

_FOOTPRINT = 0.6  # the radius that a return covers, in point spacings
_PIT_DEPTH, _PIT_WALLS = 2.5, 5  # a pit is this many metres below this many of its 8 neighbours


@dataclass(frozen=True)
class Canopy:
    points: np.ndarray  # (n, 3) float32: x, y and height above ground
    weights: np.ndarray  # (n,) float32: how many returns each stands for
    cells: np.ndarray  # (n,) flat index into the rasters
    chm: Raster  # 0 where the canopy is open
    seen: np.ndarray  # (rows, columns): the point seen from above in each cell, or -1
    extent: Extent
    spacing: float  # metres between returns
    held: tuple[int, int, int, int] | None = None  # the box of the tile and its buffer
    trunks: Trunks | None = None  # where the job looks for them
    elevations: np.ndarray | None = None  # (n,) of the points, if the ground is not level

    def with_elevations(self) -> np.ndarray:
        """The points, with their elevations in place of their heights above ground."""
        points = self.points.copy()
        if self.elevations is not None:
            points[:, 2] = self.elevations
        return points

    def thinned(self, size: tuple[float, float]) -> tuple[np.ndarray, Voxels]:
        """The highest point of each coarser voxel, and those voxels."""
        voxels = voxelize(self.points, self.weights, size)
        return self.points.take(voxels.top, axis=0), voxels


def are_covered(
    canopy: Canopy, labels: np.ndarray, cells: np.ndarray, heights: np.ndarray
) -> np.ndarray:
    """Whether taller trees are seen in each top's cell, or in most of the nine around it."""
    steps = (np.arange(-1, 2)[:, None] * canopy.seen.shape[1] + np.arange(-1, 2)).ravel()
    seen = canopy.seen.take(cells[:, None] + steps, mode="clip")
    taller = take_or(heights, np.where(seen >= 0, labels[seen], -1), 0) > heights[:, None]
    return taller[:, 4] | (taller.sum(1) >= 5)


def model_canopy(
    points: np.ndarray, weights: np.ndarray, extent: Extent, cell: float, spacing: float
) -> Canopy:
    """A canopy height model without the pits where a pulse slipped through, or none fell."""
    shape = raster_shape(extent, cell)
    cells = cell_indices(points, shape, cell)
    highest = group_argmax(cells, shape[0] * shape[1], points[:, 2]).reshape(shape)
    spread, heights = highest.copy(), take_or(points[:, 2], highest, 0)
    _spread(points, highest, cell, _FOOTPRINT * spacing, spread, heights)
    seen, filled = spread.copy(), heights.copy()
    _fill_pits(spread, heights, seen, filled)
    return Canopy(points, weights, cells, Raster(filled, cell), seen, extent, spacing)


@serial
def _spread(
    points: np.ndarray,
    highest: np.ndarray,
    cell: float,
    radius: float,
    seen: np.ndarray,
    heights: np.ndarray,
) -> None:
    """Each cell's highest point also covers the cells whose centres lie within `radius`."""
    rows, columns = highest.shape
    for row in range(rows):
        for column in range(columns):
            i = highest[row, column]
            if i < 0:
                continue
            for r in range(max(row - 1, 0), min(row + 2, rows)):
                for c in range(max(column - 1, 0), min(column + 2, columns)):
                    dx, dy = (c + 0.5) * cell - points[i, 0], (r + 0.5) * cell - points[i, 1]
                    covers = (dx * dx + dy * dy < radius * radius) & (points[i, 2] > heights[r, c])
                    seen[r, c] = i if covers else seen[r, c]
                    heights[r, c] = points[i, 2] if covers else heights[r, c]


@serial
def _fill_pits(
    seen: np.ndarray, heights: np.ndarray, new_seen: np.ndarray, new_heights: np.ndarray
) -> None:
    """A cell far below most of its neighbours takes the lowest of those."""
    rows, columns = heights.shape
    for row in range(1, rows - 1):
        for column in range(1, columns - 1):
            rim, walls = heights[row, column] + _PIT_DEPTH, 0
            for step in range(9):
                walls += heights[row + step // 3 - 1, column + step % 3 - 1] > rim
            if walls < _PIT_WALLS:
                continue
            new_heights[row, column] = np.inf
            for r in range(row - 1, row + 2):
                for c in range(column - 1, column + 2):
                    if rim < heights[r, c] < new_heights[row, column]:
                        new_heights[row, column], new_seen[row, column] = heights[r, c], seen[r, c]
