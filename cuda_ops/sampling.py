"""Farthest-point sampling and ball query (Qi et al. 2017), over many small clouds at once."""

import numpy as np

from cuda_ops.kernel import Device, Kernel


@Kernel
def sample_farthest(i: int, clouds: np.ndarray, squares: np.ndarray, centres: np.ndarray) -> None:
    """Choose one cloud's centres: its first point, then always the point farthest from them all.

    `squares` is work space for each point's squared distance from the nearest centre.
    """
    centre = 0
    for j in range(clouds.shape[2]):
        squares[i, j] = np.float32(1e30)
    for number in range(centres.shape[1]):
        centres[i, number] = centre
        x, y, z = clouds[i, 0, centre], clouds[i, 1, centre], clouds[i, 2, centre]
        for j in range(clouds.shape[2]):
            dx, dy, dz = clouds[i, 0, j] - x, clouds[i, 1, j] - y, clouds[i, 2, j] - z
            square = dx * dx + dy * dy + dz * dz
            squares[i, j] = square if square < squares[i, j] else squares[i, j]
        max_square = np.float32(-1)
        for j in range(clouds.shape[2]):
            if squares[i, j] > max_square:
                centre, max_square = j, squares[i, j]


@Kernel
def query_ball(
    i: int, clouds: np.ndarray, centres: np.ndarray, radius: np.float32, neighbours: np.ndarray
) -> None:
    """List the first points within `radius` of one centre, and pad the list with the centre."""
    cloud, number = i // centres.shape[1], i % centres.shape[1]
    centre, count = centres[cloud, number], 0
    x, y, z = clouds[cloud, 0, centre], clouds[cloud, 1, centre], clouds[cloud, 2, centre]
    for j in range(clouds.shape[2]):
        dx, dy, dz = clouds[cloud, 0, j] - x, clouds[cloud, 1, j] - y, clouds[cloud, 2, j] - z
        if dx * dx + dy * dy + dz * dz <= radius * radius:
            neighbours[cloud, number, count] = j
            count += 1
            if count == neighbours.shape[2]:
                break
    for slot in range(count, neighbours.shape[2]):
        neighbours[cloud, number, slot] = centre


def sample_and_group(
    device: Device, clouds: np.ndarray, count: int, radius: float, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return (m, count) centres in (m, n, 3) clouds, and their (m, count, size) neighbours."""
    columns = device.put(clouds.transpose(0, 2, 1).astype(np.float32))
    centres = device.empty((len(clouds), count), np.int32)
    neighbours = device.empty((len(clouds), count, size), np.int32)
    squares = device.empty(clouds.shape[:2], np.float32)
    device.run(sample_farthest, len(clouds), columns, squares, centres)
    device.run(query_ball, len(clouds) * count, columns, centres, np.float32(radius), neighbours)
    return device.get(centres), device.get(neighbours)
