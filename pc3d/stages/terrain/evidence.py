"""Describes how a cloud lies on a terrain model, as the input of the terrain network.

Real ground is a thin, dense and smooth layer with nothing under it. The underside of foliage is
none of these. The description has one cell for each 4 by 4 columns (cells of the terrain model).
"""

from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import Extent, Raster, cell_indices, lowest_in_cells, take_or
from pc3d.profile import Profile
from pc3d.stages.terrain.surface import Surface

COLUMNS_PER_CELL = 4  # along each side
SOURCES = "filter", "class", "raster"  # where a terrain's ground points come from

# The heights in metres that part the layers in which points are counted.
_LAYER_TOPS = np.array([-2, -0.5, -0.15, 0.15, 0.5, 1, 2, 4, 10], np.float32)
_LAYERS = len(_LAYER_TOPS) + 1
# After the layers come these channels. Two count points, and the next eight count a cell's columns.
(
    _WENT_ON,  # returns whose pulse gave a later return
    _WENT_THROUGH,  # such returns that lie on the terrain, which real ground would have stopped
    _SCANNED,  # columns that hold a point
    _ON_TERRAIN,  # whose lowest point lies on the terrain
    _THIN,  # whose points form one thin layer, as all do in photogrammetry
    _BARE,  # that are both on the terrain and thin
    _FLOOR,  # whose lowest point is level with the lowest point of the cell
    _COVERED_FLOOR,  # that have foliage over such a point, which few roofs have
    _GROUND,  # that hold one of the terrain's ground points
    _REJECTED,  # that held a ground point which has been found false
    _DISTANCE,  # metres to the nearest ground point, on average
    _SLOPE,  # of the terrain
    _ROUGHNESS,  # decimetres by which the terrain bends from column to column
    _TERRAIN_BEND,  # decimetres by which the terrain bends from cell to cell
    _FLOOR_BEND,  # decimetres by which the cells' lowest points bend, in the straighter direction
    _FLOOR_HEIGHT,  # metres from the terrain up to the cell's lowest point
    _CANOPY_HEIGHT,  # metres from the terrain up to the cell's highest point
    _SURVEY,  # the first of the channels that are the same everywhere
) = range(_LAYERS, _LAYERS + 18)
CHANNELS = _SURVEY + 4 + len(SOURCES)

LEVEL = 0.3  # metres within which two points are level
_THICKNESS = 0.5  # metres; the points of a thin column lie within this range
_HEADROOM = 2  # metres from a floor up to the foliage that covers it
_GROUND_REACH = 0.7  # column widths from a column's centre, within which a point is in the column
_MAX_WEIGHT = np.float32(3)  # points that count in a voxel, so that all dense scans look alike
_FAR = 100  # stands for any greater value, and for an unknown value


@dataclass(frozen=True)
class LowPoints:
    """The points that could be ground: the lowest point of each voxel that is not noise."""

    xyz: np.ndarray
    weights: np.ndarray  # the number of points in each voxel
    went_on: np.ndarray  # whether the point's pulse gave a later return
    lowest: np.ndarray  # a grid with the index of each column's lowest point, or -1
    lowest_z: np.ndarray  # a grid with that point's elevation, or infinity
    extent: Extent
    profile: Profile


def gather_low_points(
    xyz: np.ndarray, weights: np.ndarray, went_on: np.ndarray, extent: Extent, profile: Profile
) -> LowPoints:
    """Return (n, 3) points together with the lowest point of each column."""
    lowest = lowest_in_cells(xyz, xyz[:, 2], extent, profile.terrain_cell)
    lowest_z = take_or(xyz[:, 2], lowest, np.inf)
    return LowPoints(xyz, weights, went_on, lowest, lowest_z, extent, profile)


def describe_fit(
    points: LowPoints, surface: Surface, source: str, rejected: np.ndarray | None = None
) -> np.ndarray:
    """Return the (rows, columns, CHANNELS) evidence. `rejected` are false ground points, (n, 3)."""
    z, cell, profile = surface.z.values, surface.z.cell, points.profile
    shape = len(z) // COLUMNS_PER_CELL, z.shape[1] // COLUMNS_PER_CELL
    evidence, highest = np.zeros((*shape, CHANNELS), np.float32), np.full_like(z, -np.inf)
    heights = points.xyz[:, 2] - surface.z.bilinear(points.xyz)
    _count_layers(points.xyz, heights, points.weights, points.went_on, 1 / cell, evidence, highest)
    levels = np.empty((2, *shape), np.float32)
    _count_columns(points.lowest_z, highest, z, surface.distance.values, cell, evidence, levels)
    _measure_bends(levels, evidence)
    if rejected is not None:
        columns = Raster(z, cell).centres(np.unique(cell_indices(rejected, z.shape, cell)))
        cells = cell_indices(columns, shape, COLUMNS_PER_CELL * cell)
        counts = np.bincount(cells, minlength=shape[0] * shape[1])
        evidence[:, :, _REJECTED] = counts.reshape(shape)
    is_source = [source == name for name in SOURCES]
    sensor = min(profile.density, _FAR), profile.last_returns, profile.lattice
    evidence[:, :, _SURVEY:] = *sensor, cell, *is_source
    return evidence


@serial
def _count_layers(
    xyz: np.ndarray,
    heights: np.ndarray,
    weights: np.ndarray,
    went_on: np.ndarray,
    per_metre: float,
    evidence: np.ndarray,
    highest: np.ndarray,
) -> None:
    """Count the points in each cell's layers, and keep each column's highest elevation."""
    for i in range(len(xyz)):
        row, column, layer = int(xyz[i, 1] * per_metre), int(xyz[i, 0] * per_metre), 0
        for top in range(_LAYERS - 1):
            layer += heights[i] > _LAYER_TOPS[top]
        out = evidence[row // COLUMNS_PER_CELL, column // COLUMNS_PER_CELL]
        out[layer] += min(weights[i], _MAX_WEIGHT)
        out[_WENT_ON] += went_on[i]
        out[_WENT_THROUGH] += went_on[i] & (heights[i] < LEVEL)
        highest[row, column] = max(highest[row, column], xyz[i, 2])


@serial
def _limit(value: float) -> float:
    return max(value, -_FAR) if value < _FAR else _FAR  # NaN too becomes _FAR


@serial
def _count_columns(
    lowest: np.ndarray,
    highest: np.ndarray,
    z: np.ndarray,
    distance: np.ndarray,
    width: float,
    evidence: np.ndarray,
    levels: np.ndarray,
) -> None:
    """Fill in the channels that come from columns. `levels` gets each cell's terrain and floor."""
    side, area = COLUMNS_PER_CELL, COLUMNS_PER_CELL**2
    for row in range(len(evidence)):
        for column in range(evidence.shape[1]):
            south, west, out = side * row, side * column, evidence[row, column]
            floor = floor_height = np.inf
            canopy_height = total_z = total_distance = bends = rises = 0.0
            for r in range(south, south + side):
                for c in range(west, west + side):
                    if lowest[r, c] < floor:
                        floor, floor_height = lowest[r, c], lowest[r, c] - z[r, c]
            scanned = on_terrain = thin = bare = on_floor = covered = ground = 0
            for r in range(south, south + side):
                for c in range(west, west + side):
                    low, high = lowest[r, c], highest[r, c]
                    is_scanned, is_on_terrain = low < np.inf, abs(low - z[r, c]) < LEVEL
                    is_thin, is_floor = is_scanned & (high - low < _THICKNESS), low - floor < LEVEL
                    scanned, thin = scanned + is_scanned, thin + is_thin
                    on_terrain, bare = on_terrain + is_on_terrain, bare + (is_on_terrain & is_thin)
                    on_floor += is_floor
                    covered += is_floor & (high - low > _HEADROOM)
                    ground += distance[r, c] < _GROUND_REACH * width
                    canopy_height = max(canopy_height, high - z[r, c])
                    total_z, total_distance = total_z + z[r, c], total_distance + distance[r, c]
            for r in range(south + 1, south + side - 1):
                for c in range(west + 1, west + side - 1):
                    bends += abs(z[r, c - 1] + z[r, c + 1] - 2 * z[r, c])
                    bends += abs(z[r - 1, c] + z[r + 1, c] - 2 * z[r, c])
                    east, north = z[r, c + 1] - z[r, c - 1], z[r + 1, c] - z[r - 1, c]
                    rises += np.sqrt(east * east + north * north)
            inner = (side - 2) ** 2
            out[_SCANNED], out[_ON_TERRAIN], out[_THIN], out[_BARE] = (
                scanned,
                on_terrain,
                thin,
                bare,
            )
            out[_FLOOR], out[_COVERED_FLOOR], out[_GROUND] = on_floor, covered, ground
            out[_DISTANCE] = _limit(total_distance / area)
            out[_SLOPE] = _limit(rises / inner / (2 * width))
            out[_ROUGHNESS] = _limit(10 * bends / inner)
            out[_FLOOR_HEIGHT] = _limit(floor_height) if scanned else 0
            out[_CANOPY_HEIGHT] = _limit(canopy_height)
            levels[0, row, column], levels[1, row, column] = total_z / area, floor


@serial
def _measure_bends(levels: np.ndarray, evidence: np.ndarray) -> None:
    """Fill in the second differences of the cells' terrain and floor, which `levels` holds."""
    _, rows, columns = levels.shape
    for row in range(rows):
        r = min(max(row, 1), rows - 2)
        for column in range(columns):
            c = min(max(column, 1), columns - 2)
            for layer in range(2):
                z = levels[layer]
                east = _limit(10 * (z[r, c - 1] + z[r, c + 1] - 2 * z[r, c]))
                north = _limit(10 * (z[r - 1, c] + z[r + 1, c] - 2 * z[r, c]))
                bend = min(abs(east), abs(north)) if layer else (east + north) / 2
                evidence[row, column, _TERRAIN_BEND + layer] = bend
