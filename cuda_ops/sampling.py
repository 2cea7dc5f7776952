"""Farthest-point sampling and ball query (Qi et al. 2017), over many small clouds at once."""

import numpy as np

from cuda_ops.kernel import Device, Kernel


@Kernel
def sample_farthest(i: int, clouds: np.ndarray, gaps: np.ndarray, chosen: np.ndarray) -> None:
    """From the cloud's first point on, take the one that is farthest from all those taken."""
    last = 0
    for j in range(clouds.shape[2]):
        gaps[i, j] = np.float32(1e30)
    for taken in range(chosen.shape[1]):
        chosen[i, taken] = last
        x, y, z = clouds[i, 0, last], clouds[i, 1, last], clouds[i, 2, last]
        for j in range(clouds.shape[2]):
            dx, dy, dz = clouds[i, 0, j] - x, clouds[i, 1, j] - y, clouds[i, 2, j] - z
            square = dx * dx + dy * dy + dz * dz
            gaps[i, j] = square if square < gaps[i, j] else gaps[i, j]
        widest = np.float32(-1)
        for j in range(clouds.shape[2]):
            if gaps[i, j] > widest:
                last, widest = j, gaps[i, j]


@Kernel
def query_ball(
    i: int, clouds: np.ndarray, centres: np.ndarray, radius: np.float32, found: np.ndarray
) -> None:
    """The first points within `radius` of a centre, which itself makes up any that are lacking."""
    cloud, number = i // centres.shape[1], i % centres.shape[1]
    centre, count = centres[cloud, number], 0
    x, y, z = clouds[cloud, 0, centre], clouds[cloud, 1, centre], clouds[cloud, 2, centre]
    for j in range(clouds.shape[2]):
        dx, dy, dz = clouds[cloud, 0, j] - x, clouds[cloud, 1, j] - y, clouds[cloud, 2, j] - z
        if dx * dx + dy * dy + dz * dz <= radius * radius:
            found[cloud, number, count] = j
            count += 1
            if count == found.shape[2]:
                break
    for rest in range(count, found.shape[2]):
        found[cloud, number, rest] = centre


def sample_and_group(
    device: Device, clouds: np.ndarray, count: int, radius: float, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """For (m, n, 3) clouds: (m, count) centres, and (m, count, size) neighbours of those."""
    columns = device.put(clouds.transpose(0, 2, 1).astype(np.float32))
    centres = device.empty((len(clouds), count), np.int32)
    found = device.empty((len(clouds), count, size), np.int32)
    gaps = device.empty(clouds.shape[:2], np.float32)
    device.run(sample_farthest, len(clouds), columns, gaps, centres)
    device.run(query_ball, len(clouds) * count, columns, centres, np.float32(radius), found)
    return device.get(centres), device.get(found)
