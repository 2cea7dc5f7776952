"""Progressive TIN densification (Axelsson 2000), seeded as by Zhao et al. 2016.

The TIN takes the lowest points of wide cells first and of narrower cells later. In each round it
takes all the points that fit, so it grows alike in every tile that holds a place.
"""

import math

import numpy as np

from cuda_ops.facets import offsets_from_facets
from cuda_ops.kernel import Device
from pc3d.errors import Pc3dError
from pc3d.grid import Extent, Raster, cell_indices, dilate, lowest_in_cells, raster_shape, take_or
from pc3d.stages.terrain.surface import fit_surface

_SEED_CELL = 8  # metres: the cells of the seeds, and the step between virtual points
# The radius of an opening in cells, and the metres that a seed may stand above that opening.
_OPENINGS = (1, 0.3), (3, 4)  # the wide opening removes large roofs
_MAX_SEED_RISE = 2.0  # metres that a seed may stand above the plane of its neighbours
_MAX_RISE = 3.0  # metres that a point may stand above a facet; twice as far below is allowed
_MAX_TANGENT = 0.22  # of the angle between a level facet and a point, seen from a corner
_TANGENT_PER_SLOPE = 0.25  # added to that tangent for each unit of the facet's slope
_MAX_SLOPE = 0.5  # rise over run; a steeper facet allows no wider angle
_MAX_MIRRORED_TANGENT = 0.05  # of the same angle, for a point mirrored through the corner
_PASSES = 4  # for each cell size; a pass lays a new border, and tries all facets again
_ROUNDS = 3  # in a pass; a later round tries only the new facets


def progressive_tin_densification(
    points: np.ndarray, extent: Extent, cell: float, spacing: float, device: Device
) -> np.ndarray:
    """Return the indices of the ground among (n, 3) points, of which a cell holds one at most."""
    if not len(points):
        return np.empty(0, np.int64)
    tin = _Tin(points, extent)
    tin.add(_find_seeds(points, extent))
    for level in reversed(range(round(math.log2(_SEED_CELL / cell)) + 1)):
        size = cell * 2**level
        lowest = lowest_in_cells(points, points[:, 2], extent, size)
        for _ in range(_PASSES):
            if not tin.densify(lowest, size, device):
                break
    return np.flatnonzero(tin.is_vertex)


def _find_seeds(points: np.ndarray, extent: Extent) -> np.ndarray:
    """Return the cell minima that survive the openings and are in plane with their neighbours."""
    lowest = lowest_in_cells(points, points[:, 2], extent, _SEED_CELL)
    z, is_seed = take_or(points[:, 2], lowest, np.inf), lowest >= 0
    for radius, tolerance in _OPENINGS:
        eroded = np.where(lowest >= 0, -dilate(-z, radius), -np.inf)
        is_seed &= z <= dilate(eroded, radius) + tolerance
    seeds = points[lowest[is_seed]]
    rise = seeds[:, 2] - fit_surface(seeds, extent, 2 * _SEED_CELL).z.bilinear(seeds)
    return lowest[is_seed][rise <= max(_MAX_SEED_RISE, rise.min())]


class _Tin:
    """The triangulated ground so far.

    A border of virtual points, beyond the data and in its holes, keeps every point within a facet.
    """

    def __init__(self, points: np.ndarray, extent: Extent) -> None:
        try:
            import startinpy
        except ImportError:  # startinpy has no wheel for Linux on Arm
            message = "--ground ptd needs the package startinpy. Run: pip install startinpy"
            raise Pc3dError(message) from None
        self._points, self._extent = points, extent
        self.is_vertex = np.zeros(len(points), bool)
        empty = np.ones(raster_shape(extent, _SEED_CELL), bool)
        empty.put(cell_indices(points, empty.shape, _SEED_CELL), False)
        rows, columns = np.nonzero(np.pad(empty, 1, constant_values=True))
        self._virtual_count = len(rows)
        self._delaunay = startinpy.DT()
        self._delaunay.snap_tolerance = 1e-6
        self._vertices = np.zeros((1, 3), np.float32)  # startinpy's vertex 0 is at infinity
        self._insert(np.c_[columns - 0.5, rows - 0.5, np.zeros(len(rows))] * _SEED_CELL)

    def add(self, indices: np.ndarray) -> None:
        """Make vertices of the points at `indices`."""
        self.is_vertex[indices] = True
        self._insert(self._points[indices])

    def densify(self, lowest: np.ndarray, cell: float, device: Device) -> bool:
        """Add those of the cells' `lowest` points that fit. Return whether any were added."""
        surface, points, first_new = self._lay_border(cell), self._points, 0
        for _ in range(_ROUNDS):
            lowest[take_or(self.is_vertex, lowest, True)] = -1
            vertices, facets = self._vertices, self._delaunay.triangles.astype(np.int32)
            offsets = offsets_from_facets(device, vertices, facets, first_new, points, lowest, cell)
            in_new_facet = ~np.isnan(offsets[:, :, 0])
            candidates = lowest[in_new_facet]
            fits = _fit_facets(points[candidates], offsets[in_new_facet], surface, cell)
            if not fits.any():
                return first_new > 0
            first_new = len(vertices)
            self.add(candidates[fits])
        return True

    def _lay_border(self, cell: float) -> Raster:
        """Put the virtual points in line with the ground so far, and return that ground."""
        border, ground = np.split(self._vertices[1:], [self._virtual_count])
        surface = fit_surface(ground, self._extent, cell).z
        border[:, 2] = surface.bilinear(border.clip(0, None))
        return surface

    def _insert(self, points: np.ndarray) -> None:
        self._delaunay.insert(points.astype(float))
        self._vertices = np.concatenate([self._vertices, points], dtype=np.float32)


def _fit_facets(points: np.ndarray, offsets: np.ndarray, ground: Raster, cell: float) -> np.ndarray:
    """Return a mask of the points that are ground, judged by their `offsets` from their facets."""
    rise, slope, to_corner = offsets[:, 0], offsets[:, 1], offsets[:, 2:]
    run = np.hypot(to_corner[:, 0], to_corner[:, 1])
    tangent = _MAX_TANGENT + _TANGENT_PER_SLOPE * np.minimum(slope, _MAX_SLOPE)
    allowed = np.minimum(tangent * run, _MAX_RISE)
    # Just before a breakline, ground is far from its facet, but in line with the facets behind.
    mirrored = points + 2 * to_corner
    mirrored[:, :2] = mirrored[:, :2].clip(0, None)
    in_line = abs(mirrored[:, 2] - ground.bilinear(mirrored)) < _MAX_MIRRORED_TANGENT * run
    return ((rise < allowed) & (rise > -2 * allowed)) | (in_line & (run < 2 * cell))
