"""Progressive TIN densification (Axelsson 2000), seeded as by Zhao et al. 2016.

The TIN takes the lowest points of wide cells first and of narrower ones later, and in each round
all that fit. So it grows alike in every tile that holds a place.
"""

import math

import numpy as np

from cuda_ops.facets import offsets_from_facets
from cuda_ops.kernel import Device
from pc3d.errors import Pc3dError
from pc3d.grid import Extent, Raster, cell_indices, dilate, lowest_in_cells, raster_shape, take_or
from pc3d.stages.terrain.surface import fit_surface

_WIDEST = 8  # metres: the cells of the seeds, and the step between made-up points
# Cells to each side, and the metres that a seed may stand above that opening. The wide one is for
# large roofs.
_OPENINGS = (1, 0.3), (3, 4)
_SPIKE = 2.0  # metres that a seed may stand above its neighbours' plane
_FARTHEST = 3.0  # metres from a facet
_ANGLE, _GIVE = 0.22, 0.25  # the tangent towards a facet's corner; more for each unit of its slope
_MIRRORED = 0.05  # the same tangent for a mirrored point
_PASSES, _ROUNDS = 4, 3  # a pass starts from a new border, and tries all facets again


def densify(
    nodes: np.ndarray, extent: Extent, cell: float, spacing: float, device: Device
) -> np.ndarray:
    """The indices of the (n, 3) nodes, one at most in a cell, that become vertices of the TIN."""
    if not len(nodes):
        return np.empty(0, np.int64)
    tin = _Tin(nodes, extent)
    tin.add(_find_seeds(nodes, extent))
    for level in reversed(range(round(math.log2(_WIDEST / cell)) + 1)):
        size = cell * 2**level
        lowest = lowest_in_cells(nodes, nodes[:, 2], extent, size)
        for _ in range(_PASSES):
            if not _grow(tin, lowest, size, device):
                break
    return np.flatnonzero(tin.taken)


def _grow(tin: "_Tin", lowest: np.ndarray, size: float, device: Device) -> bool:
    """One pass over the `lowest` nodes of cells of `size`. Whether more may be left to add."""
    surface, since = tin.lay_border(size), 0
    for _ in range(_ROUNDS):
        lowest[take_or(tin.taken, lowest, True)] = -1
        tried, found = tin.offsets(lowest, size, since, device)
        rise, slope, to_corner = found[:, 0], found[:, 1], found[:, 2:]
        run = np.hypot(to_corner[:, 0], to_corner[:, 1])
        allowed = np.minimum((_ANGLE + _GIVE * np.minimum(slope, 0.5)) * run, _FARTHEST)
        # Before a break, ground is far from its facet, but in line with the facets behind.
        mirrored = tin.nodes[tried] + 2 * to_corner
        mirrored[:, :2] = mirrored[:, :2].clip(0, None)
        in_line = abs(mirrored[:, 2] - surface.bilinear(mirrored)) < _MIRRORED * run
        fits = ((rise < allowed) & (rise > -2 * allowed)) | (in_line & (run < 2 * size))
        if not fits.any():
            return since > 0
        since = len(tin.vertices)
        tin.add(tried[fits])
    return True


def _find_seeds(nodes: np.ndarray, extent: Extent) -> np.ndarray:
    """Cells that a morphological opening leaves as they are, if in plane with their neighbours."""
    lowest = lowest_in_cells(nodes, nodes[:, 2], extent, _WIDEST)
    z = take_or(nodes[:, 2], lowest, np.inf)
    low = lowest >= 0
    for reach, slack in _OPENINGS:
        low &= z <= dilate(np.where(lowest >= 0, -dilate(-z, reach), -np.inf), reach) + slack
    seeds = lowest[low]
    points = nodes[seeds]
    rise = points[:, 2] - fit_surface(points, extent, 2 * _WIDEST).z.bilinear(points)
    return seeds[rise <= max(_SPIKE, rise.min())]


class _Tin:
    """Made-up points, beyond the data and in its holes, keep every node within a facet."""

    def __init__(self, nodes: np.ndarray, extent: Extent) -> None:
        try:
            import startinpy
        except ImportError:  # it has no wheel for Linux on Arm
            raise Pc3dError("--ground ptd needs startinpy here: pip install startinpy") from None
        self.nodes, self._extent = nodes, extent
        self.taken = np.zeros(len(nodes), bool)
        empty = np.ones(raster_shape(extent, _WIDEST), bool)
        empty.put(cell_indices(nodes, empty.shape, _WIDEST), False)
        rows, columns = np.nonzero(np.pad(empty, 1, constant_values=True))
        self._made_up = len(rows)
        self._library = startinpy.DT()
        self._library.snap_tolerance = 1e-6
        # The library's vertex 0 is at infinity.
        self.vertices = np.zeros((1, 3), np.float32)
        self._insert(np.c_[columns - 0.5, rows - 0.5, 0 * rows] * _WIDEST)

    def add(self, chosen: np.ndarray) -> None:
        self.taken[chosen] = True
        self._insert(self.nodes[chosen])

    def lay_border(self, cell: float) -> Raster:
        """Put the made-up points in line with the ground so far, and return that as a raster."""
        border, ground = np.split(self.vertices[1:], [self._made_up])
        surface = fit_surface(ground, self._extent, cell).z
        border[:, 2] = surface.bilinear(border.clip(0, None))
        return surface

    def offsets(
        self, lowest: np.ndarray, cell: float, since: int, device: Device
    ) -> tuple[np.ndarray, np.ndarray]:
        """The nodes of `lowest` in facets that are new `since` a vertex, and their offsets."""
        facets = self._library.triangles.astype(np.int32)
        found = offsets_from_facets(device, self.vertices, facets, since, self.nodes, lowest, cell)
        tried = ~np.isnan(found[:, :, 0])
        return lowest[tried], found[tried]

    def _insert(self, points: np.ndarray) -> None:
        self._library.insert(points.astype(float))
        self.vertices = np.concatenate([self.vertices, points], dtype=np.float32)
