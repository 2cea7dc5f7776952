"""Neighbour search: points sorted into west-east strips, and along each strip.

The points near a place are then a few unbroken runs of the sorted arrays, which suits both vector
units and GPUs.
"""

import numpy as np

from cuda_ops.kernel import serial, shared

STEP = 0.5  # metres between the places along a strip where a run can start or end


def sort_into_strips(
    points: np.ndarray, extent: tuple[int, int], width: float
) -> tuple[np.ndarray, np.ndarray]:
    """The order that sorts (n, 3) points, and the table of where the runs start.

    The points of strip `s` from step `a` up to step `b` are `starts[s, a]:starts[s, b]`.
    """
    strips, steps = round(extent[0] / width), round(extent[1] / STEP) + 1
    groups = (points[:, 1] / width).astype(np.int32) * steps + (points[:, 0] / STEP).astype(
        np.int32
    )
    order, starts = sort_by(groups, strips * steps)
    return order, starts[:-1].reshape(strips, steps)


@shared
def window(
    starts: np.ndarray, width: float, x: np.float32, y: np.float32, radius: np.float32
) -> tuple[int, int, int, int]:
    """The strips, and the steps along them, that cover a circle. Both are half-open ranges."""
    south, north = max(int((y - radius) / width), 0), int((y + radius) / width) + 1
    west, east = max(int((x - radius) / STEP), 0), int((x + radius) / STEP) + 1
    return south, min(north, starts.shape[0]), west, min(east, starts.shape[1] - 1)


def sort_by(groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A stable order by group, and the `count + 1` places in it where the groups start and end."""
    starts, order = np.zeros(count + 2, np.int32), np.empty(len(groups), np.int32)
    _count_and_place(groups, starts, order)
    return order, starts[:-1]


@serial
def _count_and_place(groups: np.ndarray, starts: np.ndarray, order: np.ndarray) -> None:
    for i in range(len(groups)):
        starts[groups[i] + 2] += 1
    for group in range(2, len(starts)):
        starts[group] += starts[group - 1]
    for i in range(len(groups)):
        order[starts[groups[i] + 1]] = i
        starts[groups[i] + 1] += 1
