"""How points lie to the facets of a triangulation."""

import math

import numpy as np

from cuda_ops.kernel import Device, Kernel, shared


@shared
def _is_left(vertices: np.ndarray, a: int, b: int, x: np.float32, y: np.float32) -> bool:
    """A point on an edge is left of it in just one direction, so just one facet owns it."""
    dx, dy = vertices[b, 0] - vertices[a, 0], vertices[b, 1] - vertices[a, 1]
    side = np.float64(dx) * (y - vertices[a, 1]) - np.float64(dy) * (x - vertices[a, 0])
    return side > 0 or (side == 0 and (dy > 0 or (dy == 0 and dx > 0)))


@Kernel
def measure_facet(
    i: int,
    vertices: np.ndarray,
    facets: np.ndarray,
    since: int,
    points: np.ndarray,
    grid: np.ndarray,
    cell: np.float32,
    found: np.ndarray,
) -> None:
    a, b, c = facets[i, 0], facets[i, 1], facets[i, 2]
    if max(a, max(b, c)) < since:
        return
    ax, ay, az = vertices[a, 0], vertices[a, 1], vertices[a, 2]
    bx, by, bz = vertices[b, 0] - ax, vertices[b, 1] - ay, vertices[b, 2] - az
    cx, cy, cz = vertices[c, 0] - ax, vertices[c, 1] - ay, vertices[c, 2] - az
    east, north = (
        (bz * cy - cz * by) / (bx * cy - cx * by),
        (cz * bx - bz * cx) / (bx * cy - cx * by),
    )
    slope = math.sqrt(east * east + north * north)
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
                z, near, least = points[j, 2], a, np.float32(np.inf)
                for corner in range(3):
                    k = facets[i, corner]
                    apart = (vertices[k, 0] - x) ** 2 + (vertices[k, 1] - y) ** 2
                    near, least = k if apart < least else near, min(apart, least)
                found[row, column, 1] = slope
                found[row, column, 0] = z - az - east * (x - ax) - north * (y - ay)
                for axis in range(3):
                    found[row, column, 2 + axis] = vertices[near, axis] - points[j, axis]


def offsets_from_facets(
    device: Device,
    vertices: np.ndarray,
    facets: np.ndarray,
    since: int,
    points: np.ndarray,
    grid: np.ndarray,
    cell: float,
) -> np.ndarray:
    """(rows, columns, 5): rise over the facet, its slope, and x, y, z to its nearest corner.

    `grid` has each cell's point, or -1. Facets run anticlockwise. Only those with a vertex numbered
    `since` or higher are looked at; elsewhere the result is NaN.
    """
    found = device.put(np.full((*grid.shape, 5), np.nan, np.float32))
    mesh, cloud = map(device.put, (vertices, facets)), map(device.put, (points, grid))
    device.run(measure_facet, len(facets), *mesh, since, *cloud, np.float32(cell), found)
    return device.get(found)
