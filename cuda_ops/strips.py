"""Neighbour search by sorting points into west-east strips, and along each strip.

The points near a place are then a few unbroken runs of the sorted arrays, which suits both vector
units and GPUs.
"""

import numpy as np

from cuda_ops.kernel import serial, shared

_STEP = 0.5  # metres between the places along a strip where a run can start or end


def sort_into_strips(
    points: np.ndarray, extent: tuple[int, int], width: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the order that sorts points into strips `width` metres wide, and a table of runs.

    The sorted points of strip `s` from step `a` up to step `b` are `starts[s, a]:starts[s, b]`.
    """
    strips, steps = round(extent[0] / width), round(extent[1] / _STEP) + 1
    strip, step = (points[:, 1] / width).astype(np.int32), (points[:, 0] / _STEP).astype(np.int32)
    order, starts = sort_by(strip * steps + step, strips * steps)
    return order, starts[:-1].reshape(strips, steps)


@shared
def window(
    starts: np.ndarray, width: float, x: np.float32, y: np.float32, radius: np.float32
) -> tuple[int, int, int, int]:
    """Return the half-open ranges of the strips, and of the steps on them, that cover a circle."""
    south, north = max(int((y - radius) / width), 0), int((y + radius) / width) + 1
    west, east = max(int((x - radius) / _STEP), 0), int((x + radius) / _STEP) + 1
    return south, min(north, starts.shape[0]), west, min(east, starts.shape[1] - 1)


def sort_by(groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a stable order by group, and the `count + 1` bounds of the groups in that order."""
    starts, order = np.zeros(count + 2, np.int32), np.empty(len(groups), np.int32)
    _counting_sort(groups, starts, order)
    return order, starts[:-1]


def unsort(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return sorted values in the order that they had before `order` sorted them."""
    unsorted = np.empty_like(values)
    unsorted[order] = values
    return unsorted


@serial
def _counting_sort(groups: np.ndarray, starts: np.ndarray, order: np.ndarray) -> None:
    for i in range(len(groups)):
        starts[groups[i] + 2] += 1
    for group in range(2, len(starts)):
        starts[group] += starts[group - 1]
    for i in range(len(groups)):
        order[starts[groups[i] + 1]] = i
        starts[groups[i] + 1] += 1
