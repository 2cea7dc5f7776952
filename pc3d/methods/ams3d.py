"""Adaptive mean shift in 3D (Ferraz et al. 2012, 2016), calibrated by a first watershed."""

from dataclasses import dataclass

import numpy as np

from cuda_ops import mean_shift
from cuda_ops.kernel import Device
from pc3d.canopy import Canopy
from pc3d.grid import Raster, smooth, take_or
from pc3d.methods.base import Labels, Method
from pc3d.methods.watershed import crown_sizes, watershed_crowns
from pc3d.options import option

_VOXEL = 0.5, 1  # metres of width and height
_WIDENING = 1.2  # the cylinder's radius over that of the watershed's crowns
_MAX_RADIUS = 8  # metres, of the cylinder
_DOWNWARD_REACH = 0.15  # how far the cylinder reaches down, as a share of its reach upwards
_JOIN_RADII = 0.55  # modes within this share of the cylinder's radius are one tree
_SAMPLE_CELL = 2  # metres between the places where the watershed's crowns are sampled
_MIN_CROWN_HEIGHT = 2  # metres: lower crowns count as this tall, which bounds their ratio
_USUAL_RATIO = 0.15  # of a crown's radius to its height, for a lone crown that the samples miss
_USUAL_WEIGHT = 0.001  # samples that the usual ratio counts for


@dataclass(frozen=True)
class Ams3d(Method):
    """Segment trees by adaptive mean shift in 3D (Ferraz et al. 2012, 2016).

    Each point moves to the mean of the points in a cylinder around it, again and again, until it
    reaches the densest place in its crown. Points that end in the same place are one tree.
    """

    name = "ams3d"
    kernel_seconds = 0.3

    crown_width: float | None = option(
        None,
        "The diameter of the cylinder in which points are averaged, as a share of the height above "
        f"ground. By default the cylinder is {_WIDENING} times as wide as the crowns that a first "
        "watershed finds nearby.",
        within=(0.02, 2),
        tries=(0.1, 0.14, 0.18, 0.23, 0.3, 0.4, 0.55, 0.8),
    )
    crown_depth: float = option(
        0.9,
        "How far the cylinder reaches above a point, as a share of the point's height.",
        within=(0.05, 2),
        tries=(0.15, 0.25, 0.4, 0.6, 1.3),
    )

    def __call__(self, canopy: Canopy, device: Device) -> Labels:
        points, voxels = canopy.thinned(_VOXEL)
        if self.crown_width:
            radius = np.full(len(points), self.crown_width / 2, np.float32)
        else:
            radius = _WIDENING * _radius_over_height(canopy).bilinear(points)
        radius = np.minimum(radius, _MAX_RADIUS / canopy.chm.nearest(points).clip(1))
        cylinder = mean_shift.Cylinder(radius, _DOWNWARD_REACH * self.crown_depth, self.crown_depth)
        # With unequal weights, the side of a crown that faced the sensor would attract the mode.
        weights = np.ones(len(points), np.float32)
        labels = mean_shift.cluster(device, points, weights, canopy.extent, cylinder, _JOIN_RADII)
        return Labels(labels.take(voxels.point_voxels))


def _radius_over_height(canopy: Canopy) -> Raster:
    """Return the ratio of radius to height of the watershed's crowns, averaged over about 5 m."""
    crowns = watershed_crowns(canopy)
    heights, radii = crown_sizes(crowns, canopy)
    ratios = (radii / np.maximum(heights, _MIN_CROWN_HEIGHT)).astype(np.float32)
    step = max(1, round(_SAMPLE_CELL / canopy.chm.cell))
    labels = crowns.labels[step // 2 :: step, step // 2 :: step]
    total = smooth(take_or(ratios, labels, 0), passes=3) + _USUAL_WEIGHT * _USUAL_RATIO
    weight = smooth((labels >= 0).astype(np.float32), passes=3) + _USUAL_WEIGHT
    return Raster(total / weight, step * canopy.chm.cell)
