"""A picture in a tile's own frame: from an orthophoto, or from the colours of the points."""

from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import Extent, lowest_in_cells, power_of_two

CELL = 0.125  # metres; the usual pixel to work at


@dataclass(frozen=True)
class Picture:
    rgba: np.ndarray  # (rows, columns, 4) uint8, row 0 in the south; alpha is 255 where it has data
    cell: float

    @property
    def valid(self) -> np.ndarray:
        return self.rgba[..., 3] == 255

    def coarser(self, cell: float) -> "Picture":
        """With means of whole pixels. Where some lack data, the mean does too."""
        step, rgba = round(cell / self.cell), self.rgba
        if step <= 1:
            return self
        rows = sum(rgba[at::step].astype(np.uint16) for at in range(step))
        sums = sum(np.asarray(rows)[:, at::step] for at in range(step))
        return Picture((np.asarray(sums) // step**2).astype(np.uint8), cell)


def cell_for_cloud(spacing: float) -> float:
    return power_of_two(spacing, CELL, 0.5)


def picture_from_points(
    points: np.ndarray, colours: np.ndarray, extent: Extent, spacing: float
) -> Picture:
    """Each cell has the colour of its highest point. `colours` are (n, 4) as in a picture."""
    cell = cell_for_cloud(spacing)
    seen = lowest_in_cells(points, -points[:, 2], extent, cell)
    for _ in range(int(np.ceil(1.5 * spacing / cell))):
        _widen(seen.copy(), points, seen)
    packed = np.append(np.ascontiguousarray(colours).view(np.uint32), np.uint32(0))
    return Picture(packed.take(seen)[..., None].view(np.uint8), cell)


@serial
def _widen(seen: np.ndarray, points: np.ndarray, widened: np.ndarray) -> None:
    """An empty cell takes a neighbour's point: the highest, so that order has no say."""
    rows, columns = seen.shape
    for row in range(rows):
        for column in range(columns):
            if seen[row, column] >= 0:
                continue
            best = -np.inf
            for r in range(max(row - 1, 0), min(row + 2, rows)):
                for c in range(max(column - 1, 0), min(column + 2, columns)):
                    if seen[r, c] >= 0 and points[seen[r, c], 2] >= best:
                        best, widened[row, column] = points[seen[r, c], 2], seen[r, c]
