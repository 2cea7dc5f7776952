"""Finds the ground points of a tile with one of the ground filters."""

import numpy as np

from cuda_ops.kernel import Device
from pc3d.stages.terrain.breaklines import extend_to_breaklines
from pc3d.stages.terrain.csf import cloth_simulation_filter
from pc3d.stages.terrain.evidence import LowPoints
from pc3d.stages.terrain.pits import find_pits
from pc3d.stages.terrain.ptd import progressive_tin_densification

FILTERS = {"csf": cloth_simulation_filter, "ptd": progressive_tin_densification}


def filter_ground(name: str, points: LowPoints, device: Device) -> np.ndarray:
    """Return the (n, 3) points that the filter called `name` takes for ground.

    Pits are removed first, since the filter would hang from them. Afterwards, the breaklines that
    the filter cut are restored.
    """
    xyz, lowest = points.xyz, points.lowest
    cell, spacing = points.profile.terrain_cell, points.profile.spacing
    usable = (lowest >= 0) & ~find_pits(points.lowest_z, cell, spacing)
    minima = lowest[usable if usable.any() else lowest >= 0]
    ground = minima[FILTERS[name](xyz.take(minima, axis=0), points.extent, cell, spacing, device)]
    return xyz.take(extend_to_breaklines(points, ground), axis=0)
