"""Region-based hierarchical cross-section analysis (Zhao et al. 2017)."""

import math
from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import Device, serial
from cuda_ops.union_find import find_root
from pc3d.canopy import Canopy
from pc3d.methods.base import Labels, Method
from pc3d.methods.basins import LEVELS, find_saddles, highest_first
from pc3d.methods.watershed import canopy_basins, relative_widths
from pc3d.options import option

_BASE_WIDTH = 1  # metres: the default section width at ground level, among usual crowns
_WIDTH_PER_METRE = 0.1  # of the top's height
_MAX_WIDTH = 20  # metres

# The moments of a section: its count of cells, and the sums of their x, y and x^2 + y^2.
_AREA, _X, _Y, _SQUARE = range(4)


@dataclass(frozen=True)
class Rhcsa(Method):
    """Segment trees by region-based hierarchical cross-section analysis (Zhao et al. 2017).

    A horizontal plane moves down through the canopy height model, and each cross-section that
    appears is a new tree top. Two sections that touch are one tree if together they are small and
    round. Otherwise a watershed divides them.
    """

    name = "rhcsa"

    roundness: float = option(
        0.6,
        "Two cross-sections that touch can be one tree only if together they are at least this "
        "round. One disc has a roundness of 1, and two equal discs have 0.67. A higher value gives "
        "more trees.",
        within=(0, 1),
        tries=(0.3, 0.4, 0.5, 0.7, 0.8, 0.9),
    )
    section_width: float | None = option(
        None,
        "Two cross-sections that touch are two trees if together they are wider than this width. "
        "By default the width is larger for taller trees, and smaller where the tops are sharp.",
        unit="m",
        within=(0.5, _MAX_WIDTH),
        tries=(1.5, 2, 3, 4, 5, 6, 8, 11, 15),
    )

    def __call__(self, canopy: Canopy, device: Device) -> Labels:
        surface, basins = canopy_basins(canopy)
        peaks, labels = surface.centres(basins.peaks), basins.labels
        heights = peaks[:, 2].copy()
        if self.section_width:
            widths = np.full(len(peaks), self.section_width, float)
        else:
            relative = relative_widths(canopy, surface, basins).nearest(peaks)
            widths = (_BASE_WIDTH + _WIDTH_PER_METRE * heights) * relative
            widths = np.minimum(widths + canopy.spacing, _MAX_WIDTH)
        max_areas, roundness = np.pi * (widths / 2 / surface.cell) ** 2, float(self.roundness)

        cells = np.flatnonzero(labels >= 0)
        levels = (surface.values.take(cells) * LEVELS).astype(np.int32)
        order, saddles = highest_first(levels), find_saddles(basins, surface)
        cells, levels = cells.take(order), levels.take(order)
        parents, sums = np.arange(len(peaks), dtype=np.int32), np.zeros((len(peaks), 4))
        _lower_plane(cells, levels, labels, saddles, heights, max_areas, roundness, sums, parents)
        return Labels(basins.merged(parents).labels.take(canopy.cells))


@serial
def _lower_plane(
    cells: np.ndarray,
    levels: np.ndarray,
    labels: np.ndarray,
    saddles: np.ndarray,
    heights: np.ndarray,
    max_areas: np.ndarray,
    roundness: float,
    sums: np.ndarray,
    parents: np.ndarray,
) -> None:
    """Lower the plane from saddle to saddle, and join the sections that are small and round.

    `cells` and their `levels` are sorted from the highest down. `sums` gathers the moments.
    """
    i = 0
    for saddle in range(len(saddles)):
        while i < len(cells) and levels[i] >= saddles[saddle, 2]:
            y, x = cells[i] // labels.shape[1], cells[i] % labels.shape[1]
            section = sums[find_root(parents, labels[y, x])]
            section[_AREA] += 1
            section[_X] += x
            section[_Y] += y
            section[_SQUARE] += x * x + y * y
            i += 1
        high, low = find_root(parents, saddles[saddle, 0]), find_root(parents, saddles[saddle, 1])
        if heights[high] < heights[low]:
            high, low = low, high
        area = sums[high, _AREA] + sums[low, _AREA]
        if high == low or area > max_areas[high]:
            continue
        x, y = sums[high, _X] + sums[low, _X], sums[high, _Y] + sums[low, _Y]
        squares = sums[high, _SQUARE] + sums[low, _SQUARE]
        # A disc has the least variance for its area. The variance within one cell is 1/6.
        variance = (area * squares - x * x - y * y) / area**2 + 1 / 6
        if area >= roundness * 2 * math.pi * variance:
            parents[low] = high
            for moment in range(4):
                sums[high, moment] += sums[low, moment]
