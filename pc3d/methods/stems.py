"""Stems first: crowns grow from the trunks by shortest path, after Tao et al. 2015."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cuda_ops.kernel import Device
from pc3d.canopy import Canopy
from pc3d.cylinders import RADIUS, axis_at
from pc3d.grid import group_argmax, take_or
from pc3d.methods.base import Labels, Method
from pc3d.methods.learned import Learned
from pc3d.methods.paths import spread
from pc3d.options import option

_VOXEL = 0.5, 0.5  # metres
_AXIS = 0.45  # metres outside the bark
_UPWARDS = 0.4  # what a metre up counts for, since a crown is longer than wide
_THINNEST, _THICKEST = 0.06, 0.6  # metres of diameter that are believed
_SLENDER = 90  # height over diameter; beyond it, a trunk loses its hold on its axis


@dataclass(frozen=True)
class Stems(Method):
    """Finds trunks, and grows crowns from them. For dense drone, leaf-off and mobile scans."""

    name = "stems"
    needs_trunks = True
    bytes_a_m2 = Learned.bytes_a_m2
    buffer = Learned.buffer

    longest_step: float = option(
        1.2,
        "The widest gap that a crown grows across.",
        unit="m",
        within=(0.5, 3),
        tries=(0.75, 1, 1.6, 2),
    )

    @cached_property
    def fallback(self) -> Learned:
        """For the trees whose trunks are hidden."""
        return Learned()

    def prepare(self) -> None:
        self.fallback.prepare()

    def __call__(self, canopy: Canopy, device: Device) -> Labels:
        from scipy.spatial import KDTree

        assert canopy.trunks
        trunks = canopy.trunks.cylinders
        axes = np.r_[
            trunks, _under_lone_crowns(canopy, self.fallback(canopy, device).of_point, trunks)
        ]
        points, voxels = canopy.thinned(_VOXEL)
        # A trunk goes on unseen into its crown, so every voxel on its axis is a start.
        heights = np.arange(1, points[:, 2].max() + 1, 0.5)
        tree = np.arange(len(axes), dtype=np.int32).repeat(len(heights))
        places = axis_at(axes[tree], np.tile(heights, len(axes)))
        apart, voxel = KDTree(points, balanced_tree=False).query(places, distance_upper_bound=1.5)
        near = apart < _AXIS + axes[tree, RADIUS]
        tree, voxel, apart, up = tree[near], voxel[near], apart[near], places[near, 2]
        # A thick trunk carries a wider crown, so its paths count as shorter.
        diameters = (2 * axes[:, RADIUS]).clip(_THINNEST, _THICKEST)
        tolls = (diameters / 0.3) ** -0.25
        costs = apart * tolls[tree] + (up - 2 - _SLENDER * diameters[tree]).clip(0) / 2
        squashed = points * np.array([1, 1, _UPWARDS], np.float32)
        labels = spread(squashed, canopy.extent, voxel, tree, costs, tolls, self.longest_step)
        return Labels(labels.take(voxels.of_point), np.full(len(axes), np.nan))


def _under_lone_crowns(canopy: Canopy, crowns: np.ndarray, trunks: np.ndarray) -> np.ndarray:
    """Upright axes for the crowns that no trunk leads to. `crowns` has each point's, or -1."""
    from scipy.spatial import KDTree

    sizes = np.bincount(crowns + 1)
    x, y = (np.bincount(crowns + 1, one) / sizes.clip(1) for one in canopy.points.T[:2])
    heights = take_or(
        canopy.points[:, 2], group_argmax(crowns + 1, len(sizes), canopy.points[:, 2]), 0
    )
    tops = np.c_[x, y, heights][1:][heights[1:] > 2]
    near = KDTree(tops[:, :2]).sparse_distance_matrix(
        KDTree(trunks[:, :2]), 10, output_type="ndarray"
    )
    top, trunk = tops[near["i"]], trunks[near["j"]]
    height, diameter = top[:, 2], np.minimum(2 * trunk[:, RADIUS], _THICKEST)
    carried = np.hypot(*(axis_at(trunk, height) - top).T[:2]) < 0.8 + 0.04 * height + 3 * diameter
    lone = np.delete(tops, near["i"][carried & (height < 3 + 250 * diameter)], axis=0)
    return np.c_[lone[:, :2], lone[:, 2] / _SLENDER / 2, np.zeros((len(lone), 3))]
