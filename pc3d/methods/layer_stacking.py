"""Layer stacking (Ayrey et al. 2017), on rasters instead of polygons."""

from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import Device
from cuda_ops.layers import Layers
from pc3d.canopy import Canopy
from pc3d.grid import Raster, dilate, smooth, take_or
from pc3d.methods.base import Labels, Method
from pc3d.methods.basins import find_basins, join_basins
from pc3d.methods.watershed import flood, sizes_of
from pc3d.options import option

_SHALLOWEST = 0.8  # weighted layers; a core is deeper
_FARTHEST = 10  # metres from a core to its clusters' points


@dataclass(frozen=True)
class LayerStacking(Method):
    """Clusters each 1 m layer, and finds trees where the clusters stack up."""

    name = "layer-stacking"
    kernel_seconds = 0.3

    cluster_buffer: float = option(
        0.5,
        "How far each cluster is widened before stacking.",
        unit="m",
        within=(0.1, 3),
        tries=(0.2, 0.35, 0.7, 1, 1.5),
    )
    core_distance: float | None = option(
        None,
        "Cores nearer than this are one tree. By default it follows the size of the crowns there.",
        unit="m",
        within=(0.1, 10),
        tries=(0.5, 1, 1.5, 2, 3, 4),
    )

    def __call__(self, canopy: Canopy, device: Device) -> Labels:
        chm, basins = canopy.chm, flood(canopy)
        heights, radii = sizes_of(basins, canopy)
        points, voxels = canopy.thinned((0.5, 1))
        layers = Layers(device, points, voxels.weight * canopy.spacing**2, canopy.extent)
        clusters = layers.cluster(_seeds(chm, basins.peaks, heights, radii), anchor=1.1, rounds=2)

        nearby_top = Raster(dilate(chm.values), chm.cell)
        crowns, overlap = np.flatnonzero(basins.labels >= 0), np.zeros_like(chm.values)
        overlap.put(
            crowns, layers.overlap(clusters, nearby_top.centres(crowns), self.cluster_buffer)
        )
        stack = Raster(smooth(overlap), chm.cell)
        cores = find_basins(stack, _SHALLOWEST)
        apart = 0.5 + 0.25 * take_or(radii, basins.labels.take(cores.peaks), 1)
        if self.core_distance:
            apart.fill(self.core_distance)
        peaks = join_basins(cores, stack, apart, np.ones(len(apart)), apart).peaks

        heights = dilate(nearby_top.values).take(peaks) + 0.75
        seeds = _seeds(chm, peaks, heights, take_or(radii, basins.labels.take(peaks), 1))
        return Labels(
            layers.labels(layers.cluster(seeds, anchor=0.6, rounds=1)).take(voxels.of_point)
        )


def _seeds(chm: Raster, cells: np.ndarray, heights: np.ndarray, radii: np.ndarray) -> np.ndarray:
    reach = np.minimum(1.5 + 1.9 * radii, _FARTHEST)
    return np.column_stack([chm.centres(cells)[:, :2], heights, reach]).astype(np.float32)
