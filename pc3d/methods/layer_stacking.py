"""Layer stacking (Ayrey et al. 2017), on rasters instead of polygons."""

from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import Device
from cuda_ops.layers import LayerKMeans
from pc3d.canopy import Canopy
from pc3d.grid import Raster, dilate, smooth, take_or
from pc3d.methods.base import Labels, Method
from pc3d.methods.basins import find_basins, join_basins
from pc3d.methods.watershed import crown_sizes, watershed_crowns
from pc3d.options import option

_VOXEL = 0.5, 1  # metres of width and height
_FIRST_ANCHOR = 1.1  # m2 of returns that a watershed's top counts for in each of its clusters
_CORE_ANCHOR = 0.6  # m2 of returns that a core counts for in each of its clusters
_MIN_OVERLAP = 0.8  # weighted layers that must lie over a core
_BASE_DISTANCE = 0.5  # metres: the default core distance, before the crown's share is added
_DISTANCE_RADII = 0.25  # the share of the crown's radius that is added
_TOP_MARGIN = 0.75  # metres over the canopy around a core, up to which the core takes points
_BASE_REACH = 1.5  # metres from a seed to its points, before the crown's share is added
_REACH_RADII = 1.9  # the crown radii that are added
_MAX_REACH = 10  # metres


@dataclass(frozen=True)
class LayerStacking(Method):
    """Segment trees by layer stacking (Ayrey et al. 2017).

    The method clusters each 1 m layer of the cloud. A place where many clusters lie over each other
    is the core of a tree, and the layers are then clustered again around the cores.
    """

    name = "layer-stacking"
    kernel_seconds = 0.3

    cluster_buffer: float = option(
        0.5,
        "The distance by which each layer's clusters are widened before the layers are stacked.",
        unit="m",
        within=(0.1, 3),
        tries=(0.2, 0.35, 0.7, 1, 1.5),
    )
    core_distance: float | None = option(
        None,
        "Two cores, or places where many clusters stack up, are one tree if they are closer than "
        "this distance. By default the distance is longer where the crowns are wider.",
        unit="m",
        within=(0.1, 10),
        tries=(0.5, 1, 1.5, 2, 3, 4),
    )

    def __call__(self, canopy: Canopy, device: Device) -> Labels:
        chm, crowns = canopy.chm, watershed_crowns(canopy)
        heights, radii = crown_sizes(crowns, canopy)
        points, voxels = canopy.thinned(_VOXEL)
        layers = LayerKMeans(device, points, voxels.weight * canopy.spacing**2, canopy.extent)
        layers.fit(_seeds(chm, crowns.peaks, heights, radii), _FIRST_ANCHOR, iterations=2)

        local_top = Raster(dilate(chm.values), chm.cell)
        cells, overlap = np.flatnonzero(crowns.labels >= 0), np.zeros_like(chm.values)
        overlap.put(cells, layers.overlap(local_top.centres(cells), self.cluster_buffer))
        stack = Raster(smooth(overlap), chm.cell)
        maxima = find_basins(stack, _MIN_OVERLAP)
        crown_radii = take_or(radii, crowns.labels.take(maxima.peaks), 1)
        distances = _BASE_DISTANCE + _DISTANCE_RADII * crown_radii
        if self.core_distance:
            distances.fill(self.core_distance)
        cores = join_basins(maxima, stack, distances, np.ones(len(distances)), distances).peaks

        heights = dilate(local_top.values).take(cores) + _TOP_MARGIN
        seeds = _seeds(chm, cores, heights, take_or(radii, crowns.labels.take(cores), 1))
        layers.fit(seeds, _CORE_ANCHOR, iterations=1)
        return Labels(layers.labels().take(voxels.point_voxels))


def _seeds(chm: Raster, cells: np.ndarray, heights: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Return the seeds for `LayerKMeans.fit`, for crowns of these sizes at these cells."""
    reach = np.minimum(_BASE_REACH + _REACH_RADII * radii, _MAX_REACH)
    return np.column_stack([chm.centres(cells)[:, :2], heights, reach]).astype(np.float32)
