"""The watershed method, and the estimates of crown size that other methods take from it."""

from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import Device
from pc3d.canopy import Canopy
from pc3d.grid import Raster, cell_indices, dilate, label_counts, raster_shape, smooth
from pc3d.methods.base import Labels, Method
from pc3d.methods.basins import Basins, find_basins, join_basins
from pc3d.options import option

_MIN_HEIGHT = 0.5  # metres: lower cells belong to no basin
_BASE_RADIUS = 3.0  # metres: the window's radius at ground level, among usual crowns
_RADIUS_PER_METRE = 0.035  # of the top's height
_MAX_RADIUS = 10  # metres, which keeps a tree within a tile's buffer
_BASE_DEPTH = 0.6  # metres: the depth of a valley that narrows the window by half
_DEPTH_PER_METRE = 0.003  # of the top's height
_MIN_RADIUS_SHARE = 0.06  # of the window's radius, which the deepest valley leaves
# Sparse returns make valleys where there are none, so the deepest valley leaves more of the window.
_SPARSE_SPACINGS = 5  # point spacings that are added to the least radius
_MAX_SPARSE_RADIUS = 3  # metres that are added at most

_SURROUNDINGS = 1.25  # m2: twice the variance of the blur that gives a peak's surroundings
_HEIGHT_EXPONENT = 0.85  # sharpness is a peak's rise over this power of its height
_SHARPNESS_CELL = 4  # metres, in the raster that averages the sharpness
_MIN_SHARPNESS = 0.02  # added to the average, which keeps the width of flat crowns finite
_USUAL_SHARPNESS = 0.17  # gives a relative width of 1
_WIDTH_EXPONENT = -0.6  # the relative width is this power of the relative sharpness


@dataclass(frozen=True)
class Watershed(Method):
    """Segment trees by a watershed of the canopy height model, which starts from its local maxima.

    The method is fast, but it finds no understory.
    """

    name = "watershed"

    window: float | None = option(
        None,
        "The width of the window in which a tree top must be the highest point. By default the "
        "window is wider for taller trees, and narrower where the tops are sharp or the valleys "
        "between them are deep.",
        unit="m",
        within=(0.5, 2 * _MAX_RADIUS),
        tries=(1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 11),
    )

    def __call__(self, canopy: Canopy, device: Device) -> Labels:
        return Labels(watershed_crowns(canopy, self.window).labels.take(canopy.cells))


def canopy_basins(canopy: Canopy) -> tuple[Raster, Basins]:
    """Return the CHM, smoothed if its cells are under 1 m, and a basin for each of its maxima."""
    chm = canopy.chm
    surface = Raster(smooth(chm.values) if chm.cell < 1 else chm.values, chm.cell)
    return surface, find_basins(surface, _MIN_HEIGHT)


def watershed_crowns(canopy: Canopy, window: float | None = None) -> Basins:
    """Return one basin for each crown. `window` is the option of `Watershed`."""
    surface, basins = canopy_basins(canopy)
    heights = canopy.chm.values.take(basins.peaks)
    if window:
        radii = min_radii = np.full(len(heights), window / 2)
    else:
        widths = relative_widths(canopy, surface, basins).nearest(surface.centres(basins.peaks))
        radii = np.minimum((_BASE_RADIUS + _RADIUS_PER_METRE * heights) * widths, _MAX_RADIUS)
        sparse_radius = min(_SPARSE_SPACINGS * canopy.spacing, _MAX_SPARSE_RADIUS)
        min_radii = _MIN_RADIUS_SHARE * radii + sparse_radius
    return join_basins(basins, surface, radii, _BASE_DEPTH + _DEPTH_PER_METRE * heights, min_radii)


def crown_sizes(crowns: Basins, canopy: Canopy) -> tuple[np.ndarray, np.ndarray]:
    """Return each crown's height, and the radius of a circle that has the crown's area."""
    chm = canopy.chm
    cell_counts = label_counts(crowns.labels[chm.values > 0], len(crowns.peaks))
    return dilate(chm.values).take(crowns.peaks), chm.cell * np.sqrt(cell_counts / np.pi)


def relative_widths(canopy: Canopy, surface: Raster, basins: Basins) -> Raster:
    """Return how wide the crowns within about 8 m are likely to be for their height; 1 is usual.

    The estimate comes from the sharpness of the peaks, which is how far they rise over their
    surroundings. Narrow conifers are sharp, and the bumps on a broad crown are not.
    """
    peaks, heights = surface.centres(basins.peaks), canopy.chm.values.take(basins.peaks)
    blurred = smooth(surface.values, max(1, round(_SURROUNDINGS / surface.cell**2)))
    sharpness = (peaks[:, 2] - blurred.take(basins.peaks)) / (heights + 1) ** _HEIGHT_EXPONENT
    shape = raster_shape(canopy.extent, _SHARPNESS_CELL)
    cells, weights = cell_indices(peaks, shape, _SHARPNESS_CELL), heights**2 + 0.01

    def local_sum(values: np.ndarray) -> np.ndarray:
        return smooth(np.bincount(cells, values, shape[0] * shape[1]).reshape(shape), passes=4)

    mean = local_sum(weights * sharpness) / np.maximum(local_sum(weights), 1e-12)
    relative_sharpness = (np.maximum(mean, 0) + _MIN_SHARPNESS) / _USUAL_SHARPNESS
    return Raster(relative_sharpness**_WIDTH_EXPONENT, _SHARPNESS_CELL)
