"""Telling real ground from canopy, in clouds that cannot see through foliage.

A cloth always settles on something. Real ground is smooth over a wide enough patch, or in line
with a patch that is.
"""

import numpy as np

from pc3d.grid import (
    Extent,
    Raster,
    cell_indices,
    dilate,
    lowest_in_cells,
    raster_shape,
    smooth,
    take_or,
)
from pc3d.stages.terrain.surface import fit_surface

_ROUGHEST = 0.13  # metres, root mean square, about a surface four cells smooth
_LEAST_SHARE = 0.5  # of the cells around, that the cloth must rest on
_SOLID = 0.3  # the share of the cells around that must pass too
_HEADROOM, _FLAT = 10, 0.4  # metres
_GROWTH_STEPS, _GROWTH_CELLS = 5, 12


def find_supported(
    resting: np.ndarray, points: np.ndarray, extent: Extent, cell: float, spacing: float
) -> np.ndarray:
    """Which of the cloth's (m, 3) `resting` points, one at most in a cell, are real ground."""
    shape = raster_shape(extent, cell)
    cells = cell_indices(resting, shape, cell)

    def around(places: np.ndarray, values: np.ndarray | float) -> np.ndarray:
        raster = np.zeros(shape, np.float32)
        raster.ravel()[places] = values
        return Raster(smooth(raster, 6), cell).nearest(resting)

    bumps = resting[:, 2] - fit_surface(resting, extent, 4 * cell).z.bilinear(resting)
    count = around(cells, 1)
    roughness = np.sqrt(around(cells, bumps**2) / count)
    wide = count > _LEAST_SHARE * np.maximum(
        around(cell_indices(points, shape, cell), 1), min(0.5, 0.25 * (cell / spacing) ** 2)
    )
    leeway = max(1, 2.4 * spacing)  # sparse points follow real ground less closely
    real = wide & (roughness < _ROUGHEST * leeway)
    real &= around(cells, real) > _SOLID * min(1, (cell / spacing) ** 2 / 2)
    # A surface under unbroken foliage was seen through it, and may be rougher and more patchy.
    tops = take_or(points[:, 2], lowest_in_cells(points, -points[:, 2], extent, cell), -np.inf)
    roofed = -dilate(-tops, 2).take(cells) > resting[:, 2] + _HEADROOM
    real |= (around(cells, roofed) > 0.2) & (roughness < 2.5 * _ROUGHEST * leeway)
    # So is the floor of a small gap, if the cloud is dense enough to show that it is flat.
    if spacing < 0.35 * cell:
        floor = (tops.take(cells) < resting[:, 2] + _FLAT) & (
            dilate(tops, 3).take(cells) > resting[:, 2] + 4
        )
        real |= floor & (around(cells, floor) > 0.1) & (roughness < 2 * _ROUGHEST)
    for _ in range(_GROWTH_STEPS):
        doubtful = resting[~real]
        surface = fit_surface(resting[real], extent, cell)
        distance, rise = (
            surface.distance.nearest(doubtful),
            doubtful[:, 2] - surface.z.bilinear(doubtful),
        )
        in_line = (distance < _GROWTH_CELLS * cell) & (rise < (0.3 + 0.1 * distance) * leeway**2)
        real[~real] = in_line
        if in_line.all() or not in_line.any():
            break
    return real
