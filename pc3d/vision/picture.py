"""A picture on the grid of a tile, made from an orthophoto or from the colours of the points."""

from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import Extent, lowest_in_cells, power_of_two

CELL = 0.125  # metres; the usual pixel size to work at
DARK_OFFSET = np.float32(8)  # of 255; added to each band, so that dark pixels have stable ratios
MIN_SAMPLE_CELLS = 200  # a sample with fewer cells of both surface and picture is not used

_MAX_CLOUD_CELL = 0.5  # metres; the coarsest pixel of a picture that is made from points
_GAP_REACH = 1.5  # point spacings over which the colour of a point spreads into empty cells


@dataclass(frozen=True)
class Picture:
    """An RGBA image on the grid of a tile."""

    rgba: np.ndarray  # (rows, columns, 4) uint8, row 0 in the south; alpha is 255 where it has data
    cell: float  # metres

    @property
    def valid(self) -> np.ndarray:
        """Whether each pixel has data."""
        return self.rgba[..., 3] == 255

    def coarser(self, cell: float) -> "Picture":
        """Return the means of blocks of pixels. A block has data only if all its pixels do."""
        step = round(cell / self.cell)
        if step <= 1:
            return self
        rows = np.asarray(sum(self.rgba[row::step].astype(np.uint16) for row in range(step)))
        blocks = np.asarray(sum(rows[:, column::step] for column in range(step)))
        return Picture((blocks // step**2).astype(np.uint8), cell)


def cell_for_cloud(spacing: float) -> float:
    """Return the pixel size, in metres, of a picture made from points with this spacing."""
    return power_of_two(spacing, CELL, _MAX_CLOUD_CELL)


def picture_from_points(
    points: np.ndarray, colours: np.ndarray, extent: Extent, spacing: float
) -> Picture:
    """Return a picture in which each pixel has the RGBA colour of its highest point."""
    cell = cell_for_cloud(spacing)
    highest = lowest_in_cells(points, -points[:, 2], extent, cell)
    for _ in range(int(np.ceil(_GAP_REACH * spacing / cell))):
        _fill_gaps(highest.copy(), points, highest)
    packed = np.append(np.ascontiguousarray(colours).view(np.uint32), np.uint32(0))
    return Picture(packed.take(highest)[..., None].view(np.uint8), cell)


@serial
def _fill_gaps(highest: np.ndarray, points: np.ndarray, filled: np.ndarray) -> None:
    """Give each empty cell its neighbours' highest point, so that their order does not matter."""
    rows, columns = highest.shape
    for row in range(rows):
        for column in range(columns):
            if highest[row, column] >= 0:
                continue
            top = -np.inf
            for r in range(max(row - 1, 0), min(row + 2, rows)):
                for c in range(max(column - 1, 0), min(column + 2, columns)):
                    if highest[r, c] >= 0 and points[highest[r, c], 2] >= top:
                        top, filled[row, column] = points[highest[r, c], 2], highest[r, c]
