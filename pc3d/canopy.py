"""The input of every segmentation method: the points that may be trees, and their CHM.

The CHM, or canopy height model, is a raster of the vegetation's height above the ground.
"""

from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial
from pc3d.cylinders import Trunks
from pc3d.grid import Box, Extent, Raster, locate_tops, take_around, take_or
from pc3d.voxels import Voxels, voxelize

_FOOTPRINT = 0.6  # point spacings: the radius that a return covers in the CHM
_PIT_DEPTH = 2.5  # metres by which a pit is lower than its walls
_PIT_WALLS = 5  # of a cell's 8 neighbours must be walls for the cell to be a pit


@dataclass(frozen=True)
class Canopy:
    """The vegetation of one buffered tile, as thinned points and as a canopy height model."""

    points: np.ndarray  # (n, 3) float32: x, y and height above ground
    weights: np.ndarray  # (n,) float32: the number of returns that each point stands for
    cells: np.ndarray  # (n,) each point's flat index into the rasters
    chm: Raster  # 0 where the canopy is open
    visible_points: np.ndarray  # (rows, columns): the point seen from above in each cell, or -1
    extent: Extent
    spacing: float  # metres between returns
    elevations: np.ndarray  # (n,) of the points
    buffered_box: Box  # the box of the tile and its buffer
    trunks: Trunks | None = None  # None unless the job looks for trunks

    def with_elevations(self) -> np.ndarray:
        """Return the points with their elevations in place of their heights above ground."""
        points = self.points.copy()
        points[:, 2] = self.elevations
        return points

    def thinned(self, size: tuple[float, float]) -> tuple[np.ndarray, Voxels]:
        """Return the highest point in each voxel of `size` (width, height), and the voxels."""
        voxels = voxelize(self.points, self.weights, size)
        return self.points.take(voxels.top, axis=0), voxels


def are_covered(
    canopy: Canopy, labels: np.ndarray, cells: np.ndarray, heights: np.ndarray
) -> np.ndarray:
    """Return whether each tree's top is hidden under a taller tree.

    `labels` has each point's tree. `cells` and `heights` are those of the trees' tops. A top is
    hidden if a taller tree is visible in its cell, or in most of the 3 x 3 cells there.
    """
    visible = take_around(canopy.visible_points, cells, 1)
    taller = take_or(heights, np.where(visible >= 0, labels[visible], -1), 0) > heights[:, None]
    return taller[:, 4] | (taller.sum(1) >= 5)


def model_canopy(
    points: np.ndarray, weights: np.ndarray, extent: Extent, cell: float, spacing: float
) -> Canopy:
    """Return the canopy of (n, 3) points, whose third column is the height above ground.

    The CHM has no pits where a pulse slipped through a crown, or where no pulse fell. The canopy
    stands on level ground and fills its extent, until a job replaces those two fields.
    """
    cells, highest = locate_tops(points, extent, cell)
    visible, heights = highest.copy(), take_or(points[:, 2], highest, 0)
    _spread_footprints(points, highest, cell, _FOOTPRINT * spacing, visible, heights)
    _fill_pits(visible.copy(), heights.copy(), visible, heights)
    chm, box = Raster(heights, cell), (0, 0, extent[1], extent[0])
    return Canopy(points, weights, cells, chm, visible, extent, spacing, points[:, 2], box)


@serial
def _spread_footprints(
    points: np.ndarray,
    highest: np.ndarray,
    cell: float,
    radius: float,
    visible: np.ndarray,
    heights: np.ndarray,
) -> None:
    """Let each cell's highest point also cover the cells whose centres lie within `radius`."""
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
                    visible[r, c] = i if covers else visible[r, c]
                    heights[r, c] = points[i, 2] if covers else heights[r, c]


@serial
def _fill_pits(
    visible: np.ndarray, heights: np.ndarray, new_visible: np.ndarray, filled: np.ndarray
) -> None:
    """Give each pit the height and the visible point of its lowest wall."""
    rows, columns = heights.shape
    for row in range(1, rows - 1):
        for column in range(1, columns - 1):
            rim, walls = heights[row, column] + _PIT_DEPTH, 0
            for step in range(9):
                walls += heights[row + step // 3 - 1, column + step % 3 - 1] > rim
            if walls < _PIT_WALLS:
                continue
            filled[row, column] = np.inf
            for r in range(row - 1, row + 2):
                for c in range(column - 1, column + 2):
                    if rim < heights[r, c] < filled[row, column]:
                        filled[row, column], new_visible[row, column] = heights[r, c], visible[r, c]
