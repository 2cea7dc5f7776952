"""Adaptive mean shift in 3D (Ferraz et al. 2012, 2016), calibrated by a first watershed."""

from dataclasses import dataclass

import numpy as np

from cuda_ops import mean_shift
from cuda_ops.kernel import Device
from pc3d.canopy import Canopy
from pc3d.grid import Raster, smooth, take_or
from pc3d.methods.base import Labels, Method
from pc3d.methods.watershed import flood, sizes_of
from pc3d.options import option

_JOIN = 0.55  # modes within this share of the cylinder's radius are one tree
_WIDEST = 8  # metres of radius


@dataclass(frozen=True)
class Ams3d(Method):
    """Moves points uphill to the densest place in their crown."""

    name = "ams3d"
    kernel_seconds = 0.3

    crown_width: float | None = option(
        None,
        "The cylinder's diameter as a share of height. By default it is 1.2 times that of the "
        "crowns which a first watershed finds nearby.",
        within=(0.02, 2),
        tries=(0.1, 0.14, 0.18, 0.23, 0.3, 0.4, 0.55, 0.8),
    )
    crown_depth: float = option(
        0.9,
        "How far the cylinder reaches up, as a share of height.",
        within=(0.05, 2),
        tries=(0.15, 0.25, 0.4, 0.6, 1.3),
    )

    def __call__(self, canopy: Canopy, device: Device) -> Labels:
        points, voxels = canopy.thinned((0.5, 1))
        if self.crown_width:
            radius = np.full(len(points), self.crown_width / 2, np.float32)
        else:
            radius = 1.2 * _radius_over_height(canopy).bilinear(points)
        radius = np.minimum(radius, _WIDEST / canopy.chm.nearest(points).clip(1))
        cylinder = mean_shift.Cylinder(radius, 0.15 * self.crown_depth, self.crown_depth)
        # Voxels count alike, or the side of a crown that faced the sensor would draw the mode.
        weights = np.ones(len(points), np.float32)
        labels = mean_shift.cluster(device, points, weights, canopy.extent, cylinder, _JOIN)
        return Labels(labels.take(voxels.of_point))


def _radius_over_height(canopy: Canopy) -> Raster:
    """Of the watershed's crowns, averaged over about 5 m."""
    basins = flood(canopy)
    heights, radii = sizes_of(basins, canopy)
    step = max(1, round(2 / canopy.chm.cell))
    labels = basins.labels[step // 2 :: step, step // 2 :: step]
    ratios = take_or((radii / np.maximum(heights, 2)).astype(np.float32), labels, 0)
    # A lone crown that the samples miss gets a usual ratio.
    mean = (smooth(ratios, 3) + 0.001 * 0.15) / (
        smooth((labels >= 0).astype(np.float32), 3) + 0.001
    )
    return Raster(mean, step * canopy.chm.cell)
