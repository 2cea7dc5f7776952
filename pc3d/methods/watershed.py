"""Local maxima and watershed on the canopy height model."""

from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import Device
from pc3d.canopy import Canopy
from pc3d.grid import Raster, cell_indices, dilate, raster_shape, smooth
from pc3d.methods.base import Labels, Method
from pc3d.methods.basins import Basins, find_basins, join_basins
from pc3d.options import option

_USUAL_SHARPNESS = 0.17
_WIDEST_WINDOW = 10  # metres of radius, which keeps a tree within a tile's buffer


@dataclass(frozen=True)
class Watershed(Method):
    """Floods the canopy height model from its tops. It is fast, and sees no understory."""

    name = "watershed"

    window: float | None = option(
        None,
        "Width of the window in which a top must be the highest. By default it grows with height, "
        "and shrinks where tops are sharp or the valleys between them deep.",
        unit="m",
        within=(0.5, 2 * _WIDEST_WINDOW),
        tries=(1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 11),
    )

    def __call__(self, canopy: Canopy, device: Device) -> Labels:
        return Labels(flood(canopy, self.window).labels.take(canopy.cells))


def first_basins(canopy: Canopy) -> tuple[Raster, Basins]:
    """The canopy height model, smoothed if it is fine, and a basin for each of its maxima."""
    chm = canopy.chm
    surface = Raster(smooth(chm.values) if chm.cell < 1 else chm.values, chm.cell)
    return surface, find_basins(surface, 0.5)


def flood(canopy: Canopy, window: float | None = None) -> Basins:
    surface, basins = first_basins(canopy)
    heights = canopy.chm.values.take(basins.peaks)
    depths = 0.6 + 0.003 * heights
    if window:
        radii = np.full(len(heights), window / 2)
        return join_basins(basins, surface, radii, depths, radii)
    radii = (3.0 + 0.035 * heights) * breadth_of(canopy, surface, basins.peaks).nearest(
        surface.centres(basins.peaks)
    )
    radii = np.minimum(radii, _WIDEST_WINDOW)
    # Sparse returns make valleys where there are none.
    return join_basins(basins, surface, radii, depths, 0.06 * radii + min(5 * canopy.spacing, 3))


def sizes_of(basins: Basins, canopy: Canopy) -> tuple[np.ndarray, np.ndarray]:
    """Each basin's height, and the radius of a circle of its area."""
    chm = canopy.chm
    cells = np.bincount(basins.labels[chm.values > 0] + 1, minlength=len(basins.peaks) + 1)[1:]
    return dilate(chm.values).take(basins.peaks), chm.cell * np.sqrt(cells / np.pi)


def breadth_of(canopy: Canopy, surface: Raster, peaks: np.ndarray) -> Raster:
    """How wide the crowns within about 8 m are likely to be for their height; 1 is usual.

    It goes by how far peaks rise over their surroundings: much among narrow conifers, and little
    where they are only bumps on broad crowns.
    """
    heights = canopy.chm.values.take(peaks)
    blurred = smooth(surface.values, max(1, round(1.25 / surface.cell**2)))
    rise = (surface.values.take(peaks) - blurred.take(peaks)) / (heights + 1) ** 0.85
    shape = raster_shape(canopy.extent, 4)
    cells, weights = cell_indices(surface.centres(peaks), shape, 4), heights**2 + 0.01
    total, weight = (
        smooth(np.bincount(cells, values, shape[0] * shape[1]).reshape(shape), 4)
        for values in (weights * rise, weights)
    )
    sharpness = np.maximum(total / np.maximum(weight, 1e-12), 0) + 0.02
    return Raster((sharpness / _USUAL_SHARPNESS) ** -0.6, 4)
