"""The offsets of points from the facets of a triangulated irregular network (TIN)."""

import math

import numpy as np

from cuda_ops.kernel import Device, Kernel, shared


@shared
def _is_left(vertices: np.ndarray, a: int, b: int, x: np.float32, y: np.float32) -> bool:
    """Return whether a point is left of the edge from vertex `a` to vertex `b`.

    A point on the edge is left of it in just one direction, so just one facet owns the point.
    """
    dx, dy = vertices[b, 0] - vertices[a, 0], vertices[b, 1] - vertices[a, 1]
    side = np.float64(dx) * (y - vertices[a, 1]) - np.float64(dy) * (x - vertices[a, 0])
    return side > 0 or (side == 0 and (dy > 0 or (dy == 0 and dx > 0)))


@Kernel
def measure_facet(
    i: int,
    vertices: np.ndarray,
    facets: np.ndarray,
    first_new: int,
    points: np.ndarray,
    grid: np.ndarray,
    cell: np.float32,
    offsets: np.ndarray,
) -> None:
    """Write the offsets of the points that lie in one facet, as `offsets_from_facets` says."""
    a, b, c = facets[i, 0], facets[i, 1], facets[i, 2]
    if max(a, max(b, c)) < first_new:
        return
    ax, ay, az = vertices[a, 0], vertices[a, 1], vertices[a, 2]
    bx, by, bz = vertices[b, 0] - ax, vertices[b, 1] - ay, vertices[b, 2] - az
    cx, cy, cz = vertices[c, 0] - ax, vertices[c, 1] - ay, vertices[c, 2] - az
    slope_x = (bz * cy - cz * by) / (bx * cy - cx * by)
    slope_y = (cz * bx - bz * cx) / (bx * cy - cx * by)
    slope = math.sqrt(slope_x * slope_x + slope_y * slope_y)
    first_row = max(int((ay + min(min(by, cy), 0)) / cell), 0)
    last_row = min(int((ay + max(max(by, cy), 0)) / cell), grid.shape[0] - 1)
    first_column = max(int((ax + min(min(bx, cx), 0)) / cell), 0)
    last_column = min(int((ax + max(max(bx, cx), 0)) / cell), grid.shape[1] - 1)
    for row in range(first_row, last_row + 1):
        for column in range(first_column, last_column + 1):
            j = grid[row, column]
            if j < 0:
                continue
            x, y = points[j, 0], points[j, 1]
            if (
                _is_left(vertices, a, b, x, y)
                and _is_left(vertices, b, c, x, y)
                and _is_left(vertices, c, a, x, y)
            ):
                z, nearest, min_square = points[j, 2], a, np.float32(np.inf)
                for corner in range(3):
                    k = facets[i, corner]
                    square = (vertices[k, 0] - x) ** 2 + (vertices[k, 1] - y) ** 2
                    nearest = k if square < min_square else nearest
                    min_square = min(square, min_square)
                offsets[row, column, 1] = slope
                offsets[row, column, 0] = z - az - slope_x * (x - ax) - slope_y * (y - ay)
                for axis in range(3):
                    offsets[row, column, 2 + axis] = vertices[nearest, axis] - points[j, axis]


def offsets_from_facets(
    device: Device,
    vertices: np.ndarray,
    facets: np.ndarray,
    first_new: int,
    points: np.ndarray,
    grid: np.ndarray,
    cell: float,
) -> np.ndarray:
    """Return (rows, columns, 5) offsets of each cell's point from the facet that it lies in.

    The five values are the point's height over the facet, the facet's slope, and the x, y and z
    from the point to the facet's nearest corner. `grid` has the index of each cell's point, or -1.
    Facets run anticlockwise. Only facets with a vertex numbered `first_new` or higher are
    measured; elsewhere the result is NaN.
    """
    count, size = len(facets), np.float32(cell)
    offsets = device.put(np.full((*grid.shape, 5), np.nan, np.float32))
    vertices, facets, points, grid = map(device.put, (vertices, facets, points, grid))
    device.run(measure_facet, count, vertices, facets, first_new, points, grid, size, offsets)
    return device.get(offsets)
