"""Region-based hierarchical cross-section analysis (Zhao et al. 2017).

A plane comes down through the canopy height model. A section that appears is a new top. Where two
touch, they stay one tree if together they are small and round; else the watershed parts them.
"""

import math
from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import Device, serial
from pc3d.canopy import Canopy
from pc3d.methods.base import Labels, Method
from pc3d.methods.basins import LEVELS, find_saddles, highest_first, joined, root_of
from pc3d.methods.watershed import breadth_of, first_basins
from pc3d.options import option

_WIDEST = 20  # metres


@dataclass(frozen=True)
class Rhcsa(Method):
    """Cuts the canopy height model from the top down, and parts sections that are not round."""

    name = "rhcsa"

    roundness: float = option(
        0.6,
        "Sections that touch can be one tree if together they are this round: a disc is 1, and "
        "two equal discs are 0.67. Higher splits more.",
        within=(0, 1),
        tries=(0.3, 0.4, 0.5, 0.7, 0.8, 0.9),
    )
    section_width: float | None = option(
        None,
        "They are two trees if wider than this. By default it grows with height, and shrinks "
        "where tops are sharp.",
        unit="m",
        within=(0.5, _WIDEST),
        tries=(1.5, 2, 3, 4, 5, 6, 8, 11, 15),
    )

    def __call__(self, canopy: Canopy, device: Device) -> Labels:
        surface, basins = first_basins(canopy)
        peaks = surface.centres(basins.peaks)
        widths = np.full(len(peaks), self.section_width or 0, float)
        if not self.section_width:
            breadth = breadth_of(canopy, surface, basins.peaks).nearest(peaks)
            widths[:] = np.minimum((1 + 0.1 * peaks[:, 2]) * breadth + canopy.spacing, _WIDEST)
        cells = np.flatnonzero(basins.labels >= 0)
        levels = (surface.values.take(cells) * LEVELS).astype(np.int32)
        order = highest_first(levels)
        parents, sums = np.arange(len(peaks), dtype=np.int32), np.zeros((len(peaks), 4))
        limits = np.pi * (widths / 2 / surface.cell) ** 2, float(self.roundness)
        cut = cells.take(order), levels.take(order), basins.labels, find_saddles(basins, surface)
        _lower_plane(*cut, peaks[:, 2].copy(), *limits, sums, parents)
        return Labels(joined(basins, parents).labels.take(canopy.cells))


@serial
def _lower_plane(
    cells: np.ndarray,
    levels: np.ndarray,
    labels: np.ndarray,
    saddles: np.ndarray,
    heights: np.ndarray,
    largest: np.ndarray,
    roundness: float,
    sums: np.ndarray,
    parents: np.ndarray,
) -> None:
    """`sums` has each section's cells, and the sums of their x, y and squared distance from 0."""
    cut = 0
    for saddle in range(len(saddles)):
        while cut < len(cells) and levels[cut] >= saddles[saddle, 2]:
            y, x = cells[cut] // labels.shape[1], cells[cut] % labels.shape[1]
            own = sums[root_of(parents, labels[y, x])]
            own[0], own[1], own[2] = own[0] + 1, own[1] + x, own[2] + y
            own[3], cut = own[3] + x * x + y * y, cut + 1
        high, low = root_of(parents, saddles[saddle, 0]), root_of(parents, saddles[saddle, 1])
        if heights[high] < heights[low]:
            high, low = low, high
        area = sums[high, 0] + sums[low, 0]
        if high == low or area > largest[high]:
            continue
        x, y = sums[high, 1] + sums[low, 1], sums[high, 2] + sums[low, 2]
        # A disc has the least spread for its area; a cell's own is 1/6.
        spread = (area * (sums[high, 3] + sums[low, 3]) - x * x - y * y) / area**2 + 1 / 6
        if area >= roundness * 2 * math.pi * spread:
            parents[low] = high
            for at in range(4):
                sums[high, at] += sums[low, at]
