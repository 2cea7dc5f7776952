"""Extends smooth ground up to breaklines, such as the top of a bank, which a filter cuts off."""

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import cell_indices
from pc3d.stages.terrain.evidence import LowPoints

_MAX_STEPS = 12  # cells for which smooth ground is followed
_MAX_DEVIATION = 0.06  # metres that a cell may lie off the line between its two neighbours


def extend_to_breaklines(points: LowPoints, ground: np.ndarray) -> np.ndarray:
    """Return the indices of the cells' lowest points that are `ground` or in line with it."""
    lowest, cell = points.lowest, points.profile.terrain_cell
    steps = np.full(lowest.shape, _MAX_STEPS + 1, np.int8)
    steps.put(cell_indices(points.xyz.take(ground, axis=0), lowest.shape, cell), 0)
    queue = np.empty(lowest.size + 1, np.int32)
    _follow_planes(points.lowest_z, steps, queue)
    return lowest[steps <= _MAX_STEPS]


@serial
def _follow_planes(z: np.ndarray, steps: np.ndarray, queue: np.ndarray) -> None:
    """Search breadth first from the cells at step 0, for cells in line with two earlier cells."""
    rows, columns = z.shape
    head = tail = 0
    for index in range(z.size):
        queue[tail] = index
        tail += steps[index // columns, index % columns] == 0
    while head < tail:
        row, column = queue[head] // columns, queue[head] % columns
        step, head = steps[row, column], head + 1
        if step == _MAX_STEPS or not (0 < row < rows - 1 and 0 < column < columns - 1):
            continue
        for north, east in ((0, 1), (1, 0), (0, -1), (-1, 0)):
            ahead, behind = (row + north, column + east), (row - north, column - east)
            bend = abs(z[ahead] + z[behind] - 2 * z[row, column])
            if (steps[ahead] > _MAX_STEPS) & (steps[behind] <= step) & (bend < 2 * _MAX_DEVIATION):
                steps[ahead], queue[tail] = step + 1, ahead[0] * columns + ahead[1]
                tail += 1
