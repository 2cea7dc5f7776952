"""Following smooth ground on to the top of a bank, whose corner a filter cuts."""

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import cell_indices, take_or

_FARTHEST, _IN_LINE = 12, 0.06  # cells that smooth ground is followed for; metres off its line


def reach_brinks(
    points: np.ndarray, lowest: np.ndarray, ground: np.ndarray, cell: float
) -> np.ndarray:
    """The indices of `ground`, and of the cells' `lowest` points that are in line with it."""
    waves = np.full(lowest.shape, _FARTHEST + 1, np.int8)
    waves.put(cell_indices(points.take(ground, axis=0), lowest.shape, cell), 0)
    _follow_planes(
        take_or(points[:, 2], lowest, np.inf), waves, np.empty(lowest.size + 1, np.int32)
    )
    return lowest[waves <= _FARTHEST]


@serial
def _follow_planes(z: np.ndarray, waves: np.ndarray, queue: np.ndarray) -> None:
    """From wave 0 on, takes each cell that is in line with two of earlier waves."""
    rows, columns = z.shape
    first = last = 0
    for at in range(z.size):
        queue[last] = at
        last += waves[at // columns, at % columns] == 0
    while first < last:
        row, column = queue[first] // columns, queue[first] % columns
        wave, first = waves[row, column], first + 1
        if wave == _FARTHEST or not (0 < row < rows - 1 and 0 < column < columns - 1):
            continue
        for north, east in ((0, 1), (1, 0), (0, -1), (-1, 0)):
            ahead, behind = (row + north, column + east), (row - north, column - east)
            bend = abs(z[ahead] + z[behind] - 2 * z[row, column])
            if (waves[ahead] > _FARTHEST) & (waves[behind] <= wave) & (bend < 2 * _IN_LINE):
                waves[ahead], queue[last] = wave + 1, ahead[0] * columns + ahead[1]
                last += 1
