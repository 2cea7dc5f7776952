"""The inputs of the segmenter's network: a raster of the canopy, and a row for each point.

Each point is spread over the cells around it by its exact distance from them. The raster
therefore changes little when a cloud is moved or turned, and so do the trees.
"""

import math
from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial, shared
from pc3d.grid import Extent, raster_shape

CELL = 0.5  # metres: the cells of the surfaces and of the heat maps
BANDS = 8  # slices of the local canopy's height, in which points are counted
_PER_QUARTER = 6  # channels for each 0.5 m quarter of a 1 m cell
_FIRST_BAND = 4 * _PER_QUARTER
RASTER_CHANNELS = _FIRST_BAND + BANDS
POINT_CHANNELS = 12

_FOOTPRINT = np.float32(0.6)  # metres around a point that it covers, which closes gaps at 2/m2
_DROOP = np.float32(2)  # metres that the cover falls for each square metre from its point
_ZERO, _HALF, _ONE, _TWO = np.float32(0), np.float32(0.5), np.float32(1), np.float32(2)
_FULL = np.float32(255)  # channels are bytes, so that the network can run in integers


@dataclass(frozen=True)
class Features:
    raster: np.ndarray  # (rows, columns, RASTER_CHANNELS) uint8, in 1 m cells
    # Heights in 0.5 m cells, which are 0 where there is no point:
    surface: np.ndarray  # the top of the canopy
    near: np.ndarray  # the highest surface within 1 m
    wide: np.ndarray  # the highest surface within 2.5 m


def describe_canopy(points: np.ndarray, extent: Extent) -> Features:
    """Rasterise (n, 3) points, whose third column is the height above ground."""
    rows, columns = raster_shape(extent, CELL)
    # A rim of one cell spares the loops a test for the edge.
    surface = np.zeros((rows + 2, columns + 2), np.float32)
    _cover(points, surface)
    near = _dilate_round(surface, 2)
    wide = _dilate_round(near, 3)
    upper = np.zeros((*surface.shape, 2), np.float32)
    bands = np.zeros((extent[0] + 2, extent[1] + 2, BANDS), np.float32)
    _count(points, near, wide, upper, bands)
    quarters = np.empty((_PER_QUARTER, columns), np.uint8)
    raster = np.empty((*extent, RASTER_CHANNELS), np.uint8)
    _encode_quarters(surface, near, wide, upper, quarters, raster)
    _encode_bands(bands, raster)
    return Features(raster, *(grid[1:-1, 1:-1] for grid in (surface, near, wide)))


def describe_points(points: np.ndarray, features: Features, context: np.ndarray) -> np.ndarray:
    """Return a row for each point: its 1 m cell's channels of `context`, then POINT_CHANNELS more.

    The further channels place the point in its cell and in the canopy.
    """
    rows = np.empty((len(points), context.shape[2] + POINT_CHANNELS), np.float32)
    surfaces = features.surface, features.near, features.wide
    _fill_rows(points, context, features.raster, *surfaces, rows)
    return rows


def _dilate_round(grid: np.ndarray, passes: int) -> np.ndarray:
    """Crosses and squares in turn make an octagon, which is nearly the same from any side."""
    for number in range(passes):
        source, grid = grid, np.zeros_like(grid)
        _dilate(source, np.float32(number % 2), grid)
    return grid


@serial
def _dilate(grid: np.ndarray, corner_weight: np.float32, dilated: np.ndarray) -> None:
    for row in range(grid.shape[0] - 2):
        south, middle, north, out = grid[row], grid[row + 1], grid[row + 2], dilated[row + 1]
        for c in range(grid.shape[1] - 2):
            cross = max(middle[c], middle[c + 1], middle[c + 2], south[c + 1], north[c + 1])
            corners = max(south[c], south[c + 2], north[c], north[c + 2])
            out[c + 1] = max(cross, corner_weight * corners)


@serial
def _cover(points: np.ndarray, surface: np.ndarray) -> None:
    for i in range(len(points)):
        x, y, height = points[i, 0], points[i, 1], points[i, 2]
        row, column = np.uint32(_TWO * y), np.uint32(_TWO * x)
        for r in range(3):
            dy = (np.float32(row + r) - _HALF) * _HALF - y
            for c in range(3):
                dx = (np.float32(column + c) - _HALF) * _HALF - x
                square = dx * dx + dy * dy
                covers = np.float32(square < _FOOTPRINT * _FOOTPRINT)
                cell = np.uint64(row + r), np.uint64(column + c)
                surface[cell] = max(surface[cell], covers * (height - _DROOP * square))


@shared
def _band_of(height: np.float32, widest: np.float32) -> np.float32:
    return min(height / (widest + _HALF), np.float32(0.999)) * np.float32(BANDS - 1)


@serial
def _count(
    points: np.ndarray, near: np.ndarray, wide: np.ndarray, upper: np.ndarray, bands: np.ndarray
) -> None:
    """Count points just under the surface, deeper in the crown, and in each band of height."""
    for i in range(len(points)):
        x, y, height = points[i, 0], points[i, 1], points[i, 2]
        own = np.uint32(_TWO * y + _ONE), np.uint32(_TWO * x + _ONE)
        depth = max(near[own] - height, _ZERO) / (_ONE + np.float32(0.06) * near[own])
        shallow = max(_ONE - depth, _ZERO)
        deep = max(min(depth, (np.float32(5) - depth) * np.float32(0.25)), _ZERO)
        east, north = _TWO * x + _HALF, _TWO * y + _HALF
        for step in range(4):
            row, column, share = _corner(east, north, step)
            upper[row, column, 0] += share * shallow
            upper[row, column, 1] += share * deep
        level = _band_of(height, wide[own])
        band = np.uint32(level)
        higher = level - np.float32(band)
        for step in range(4):
            row, column, share = _corner(x + _HALF, y + _HALF, step)
            bands[row, column, band] += share * (_ONE - higher)
            bands[row, column, band + np.uint32(1)] += share * higher


@shared
def _corner(x: np.float32, y: np.float32, step: int) -> tuple[np.uint32, np.uint32, np.float32]:
    """One of the four nodes around a place, and its bilinear weight."""
    row, column = np.uint32(np.uint32(y) + step // 2), np.uint32(np.uint32(x) + step % 2)
    return row, column, (_ONE - abs(y - np.float32(row))) * (_ONE - abs(x - np.float32(column)))


@shared
def _falling(value: np.float32, half_at: float) -> np.uint8:
    """255 at 0, and half of that at `half_at`: fine steps where small differences matter."""
    return np.uint8(_FULL * np.float32(half_at) / (np.float32(half_at) + value) + _HALF)


@serial
def _encode_quarters(
    surface: np.ndarray,
    near: np.ndarray,
    wide: np.ndarray,
    upper: np.ndarray,
    quarters: np.ndarray,
    raster: np.ndarray,
) -> None:
    for row in range(surface.shape[0] - 2):
        south, middle, north = surface[row], surface[row + 1], surface[row + 2]
        nearby, around, counts = near[row + 1], wide[row + 1], upper[row + 1]
        for c in range(quarters.shape[1]):
            top = middle[c + 1]
            quarters[0, c] = np.uint8(min(np.float32(26) * math.sqrt(top), _FULL))
            rise = top - np.float32(0.25) * (
                middle[c] + middle[c + 2] + south[c + 1] + north[c + 1]
            )
            quarters[1, c] = np.uint8(np.float32(127.5) * (_ONE + rise / (_ONE + abs(rise))))
        for c in range(quarters.shape[1]):
            covered = np.uint8(middle[c + 1] > _ZERO)
            quarters[2, c] = covered * _falling(nearby[c + 1] - middle[c + 1], 1.0)
            quarters[3, c] = covered * _falling(around[c + 1] - middle[c + 1], 3.0)
        for c in range(quarters.shape[1]):
            quarters[4, c] = 255 - _falling(counts[c + 1, 0], 0.8)
            quarters[5, c] = 255 - _falling(counts[c + 1, 1], 0.8)
        cells, first = raster[row // 2], 2 * _PER_QUARTER * (row % 2)
        for column in range(cells.shape[0]):
            cell = cells[column, first:]
            for channel in range(_PER_QUARTER):
                cell[channel] = quarters[channel, 2 * column]
                cell[_PER_QUARTER + channel] = quarters[channel, 2 * column + 1]


@serial
def _encode_bands(bands: np.ndarray, raster: np.ndarray) -> None:
    for row in range(raster.shape[0]):
        for column in range(raster.shape[1]):
            for band in range(BANDS):
                count = bands[row + 1, column + 1, band]
                raster[row, column, _FIRST_BAND + band] = 255 - _falling(count, 0.8)


@serial
def _fill_rows(
    points: np.ndarray,
    context: np.ndarray,
    raster: np.ndarray,
    surface: np.ndarray,
    near: np.ndarray,
    wide: np.ndarray,
    rows: np.ndarray,
) -> None:
    """The constants bring each value to about -1 to 1."""
    three = np.float32(3)
    for i in range(len(points)):
        x, y, height = points[i, 0], points[i, 1], points[i, 2]
        cell, whole_row = context[np.uint32(y), np.uint32(x)], rows[i]
        for channel in range(len(cell)):
            whole_row[channel] = cell[channel]
        own, row = (np.uint32(_TWO * y), np.uint32(_TWO * x)), whole_row[len(cell) :]
        row[0], row[1] = three * (x - np.floor(x) - _HALF), three * (y - np.floor(y) - _HALF)
        row[2] = math.sqrt(height) * np.float32(2 / 3) - _TWO
        row[3] = _TWO / (_ONE + _HALF * max(surface[own] - height, _ZERO)) - _ONE
        row[4] = _TWO / (_ONE + _HALF * max(near[own] - height, _ZERO)) - _ONE
        row[5] = three * three / (three + max(wide[own] - height, _ZERO)) - _HALF * three
        level = _band_of(height, wide[own])
        row[6] = _HALF * level - _TWO
        row[7] = three * height / (near[own] + _HALF) - _TWO
        # A tree's top has little above it, and a bare stem has little beside it.
        bands, band = raster[np.uint32(y), np.uint32(x), _FIRST_BAND:], int(level + _HALF)
        for step in range(4):
            other = band + step - 1
            count = bands[min(max(other, 0), BANDS - 1)] * ((other >= 0) & (other < BANDS))
            row[8 + step] = np.float32(count) * np.float32(3 / 255) - _ONE
