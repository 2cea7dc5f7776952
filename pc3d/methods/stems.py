"""Segmentation that starts from the trunks, after Tao et al. 2015."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cuda_ops.kernel import Device
from pc3d.canopy import Canopy
from pc3d.cylinders import RADIUS, axis_at
from pc3d.grid import group_argmax, take_or
from pc3d.methods.base import Labels, Method
from pc3d.methods.learned import Learned
from pc3d.methods.paths import nearest_source
from pc3d.options import option

_VOXEL = 0.5, 0.5  # metres of width and height
_AXIS_MARGIN = 0.45  # metres outside the bark within which a voxel is on a trunk's axis
_MAX_AXIS_DISTANCE = 1.5  # metres from an axis within which that voxel is sought
_Z_SCALE = 0.4  # what a metre upwards counts for in a path, since a crown is longer than wide
_MIN_DIAMETER = 0.06  # metres: a thinner trunk counts as this thick
_MAX_DIAMETER = 0.6  # metres: a thicker trunk counts as this thick
_USUAL_DIAMETER = 0.3  # metres: a path from such a trunk costs 1 for each metre
_RATE_EXPONENT = -0.25  # a thick trunk carries a wider crown, so its paths count as shorter
# A trunk is expected to reach a height of _BASE_HEIGHT plus _SLENDERNESS times its diameter.
_BASE_HEIGHT = 2  # metres
_SLENDERNESS = 90
_OVERREACH_COST = 0.5  # for each metre by which a path starts above that height

# These decide whether a trunk carries a crown that the learned method found.
_MIN_CROWN_HEIGHT = 2  # metres: a lower crown gets no axis of its own
_SEARCH_RADIUS = 10  # metres around a crown's centre in which trunks are tried
_BASE_OFFSET = 0.8  # metres that the axis may pass from the crown's centre, to which are added:
_OFFSET_PER_HEIGHT = 0.04
_OFFSET_PER_DIAMETER = 3
_BASE_MAX_HEIGHT = 3  # metres that the crown may be tall, to which is added:
_MAX_HEIGHT_PER_DIAMETER = 250


@dataclass(frozen=True)
class Stems(Method):
    """Segment trees by finding their trunks and growing crowns from them, after Tao et al. 2015.

    Each point joins the trunk that has the shortest path to it. The method needs a cloud that
    shows the trunks, such as a dense drone, leaf-off or mobile scan.
    """

    name = "stems"
    needs_trunks = True
    bytes_per_m2 = Learned.bytes_per_m2
    buffer = Learned.buffer

    longest_step: float = option(
        1.2,
        "The widest gap between points that a crown can grow across.",
        unit="m",
        within=(0.5, 3),
        tries=(0.75, 1, 1.6, 2),
    )

    @cached_property
    def fallback(self) -> Learned:
        """The method that finds the trees whose trunks are hidden."""
        return Learned()

    def prepare(self) -> None:
        """Load the model of the fallback method."""
        self.fallback.prepare()

    def __call__(self, canopy: Canopy, device: Device) -> Labels:
        from scipy.spatial import KDTree

        assert canopy.trunks
        trunks, crowns = canopy.trunks.cylinders, self.fallback(canopy, device).of_point
        axes = np.r_[trunks, _axes_of_trunkless_crowns(canopy, crowns, trunks)]
        points, voxels = canopy.thinned(_VOXEL)

        # A trunk goes on unseen into its crown, so paths start from every voxel on its axis.
        levels = np.arange(1, points[:, 2].max() + 1, _VOXEL[1])
        trees = np.arange(len(axes), dtype=np.int32).repeat(len(levels))
        places = axis_at(axes[trees], np.tile(levels, len(axes)))
        index = KDTree(points, balanced_tree=False)
        gaps, entries = index.query(places, distance_upper_bound=_MAX_AXIS_DISTANCE)
        on_axis = gaps < _AXIS_MARGIN + axes[trees, RADIUS]
        trees, entries, gaps = trees[on_axis], entries[on_axis], gaps[on_axis]

        diameters = (2 * axes[:, RADIUS]).clip(_MIN_DIAMETER, _MAX_DIAMETER)
        rates = (diameters / _USUAL_DIAMETER) ** _RATE_EXPONENT
        overreach = places[on_axis, 2] - _BASE_HEIGHT - _SLENDERNESS * diameters[trees]
        costs = gaps * rates[trees] + _OVERREACH_COST * overreach.clip(0)
        squashed = points * np.array([1, 1, _Z_SCALE], np.float32)
        labels = nearest_source(
            squashed, canopy.extent, entries, trees, costs, rates, self.longest_step
        )
        return Labels(labels.take(voxels.point_voxels), np.full(len(axes), np.nan))


def _axes_of_trunkless_crowns(canopy: Canopy, crowns: np.ndarray, trunks: np.ndarray) -> np.ndarray:
    """Return an upright cylinder for each crown that no trunk leads to.

    `crowns` has each point's crown, or -1.
    """
    from scipy.spatial import KDTree

    groups, (x, y, z) = crowns + 1, canopy.points.T
    sizes = np.bincount(groups).clip(1)
    heights = take_or(z, group_argmax(groups, len(sizes), z), 0)
    tops = np.c_[np.bincount(groups, x) / sizes, np.bincount(groups, y) / sizes, heights][1:]
    tops = tops[tops[:, 2] > _MIN_CROWN_HEIGHT]

    top_index, trunk_index = KDTree(tops[:, :2]), KDTree(trunks[:, :2])
    pairs = top_index.sparse_distance_matrix(trunk_index, _SEARCH_RADIUS, output_type="ndarray")
    top, trunk = tops[pairs["i"]], trunks[pairs["j"]]
    height, diameter = top[:, 2], np.minimum(2 * trunk[:, RADIUS], _MAX_DIAMETER)
    dx, dy, _ = (axis_at(trunk, height) - top).T
    max_offset = _BASE_OFFSET + _OFFSET_PER_HEIGHT * height + _OFFSET_PER_DIAMETER * diameter
    max_height = _BASE_MAX_HEIGHT + _MAX_HEIGHT_PER_DIAMETER * diameter
    carried = (np.hypot(dx, dy) < max_offset) & (height < max_height)
    tops = np.delete(tops, pairs["i"][carried], axis=0)
    return np.c_[tops[:, :2], tops[:, 2] / _SLENDERNESS / 2, np.zeros((len(tops), 3))]
