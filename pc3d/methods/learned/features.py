"""The inputs of the segmenter's network: a raster of the canopy, and a row for each point.

Each point is spread over the cells around it by its exact distance from them. The raster
therefore changes little when a cloud is moved or turned, and so do the trees.

The numbers in the formulas scale each input to a byte, or to about -1 to 1. They are not settings:
the weights of every stored model depend on them.
"""

import math
from typing import NamedTuple

import numpy as np

from cuda_ops.kernel import HALF, ONE, TWO, ZERO, serial, shared
from pc3d.grid import Extent, raster_shape

CELL = 0.5  # metres: the cells of the surfaces and of the heat maps
BANDS = 8  # slices of the local canopy's height, in which points are counted
_PER_QUARTER = 6  # channels for each 0.5 m quarter of a 1 m cell
_FIRST_BAND = 4 * _PER_QUARTER
RASTER_CHANNELS = _FIRST_BAND + BANDS
POINT_CHANNELS = 12

_FOOTPRINT = np.float32(0.6)  # metres around a point that it covers; closes gaps at 2 points/m2
_DROOP = np.float32(2)  # metres that the cover falls for each square metre of distance
_FULL = np.float32(255)  # channels are bytes, so that the network can run in integers
_HALF_FULL_COUNT = 0.8  # the count of points that fills a channel half way


class Features(NamedTuple):
    """The network's input raster, and three grids of heights in 0.5 m cells that are 0 if empty."""

    raster: np.ndarray  # (rows, columns, RASTER_CHANNELS) uint8, in 1 m cells
    surface: np.ndarray  # the top of the canopy
    near: np.ndarray  # the highest surface within 1 m
    wide: np.ndarray  # the highest surface within 2.5 m


def describe_canopy(points: np.ndarray, extent: Extent) -> Features:
    """Rasterise (n, 3) points, whose third column is the height above ground."""
    rows, columns = raster_shape(extent, CELL)
    # With a rim of one cell, the loops need no test for the edge.
    surface = np.zeros((rows + 2, columns + 2), np.float32)
    _splat_surface(points, surface)
    near = _dilate_octagon(surface, passes=2)
    wide = _dilate_octagon(near, passes=3)
    upper = np.zeros((*surface.shape, 2), np.float32)
    bands = np.zeros((extent[0] + 2, extent[1] + 2, BANDS), np.float32)
    _count_points(points, near, wide, upper, bands)
    raster = np.empty((*extent, RASTER_CHANNELS), np.uint8)
    quarters = np.empty((_PER_QUARTER, columns), np.uint8)
    _encode_quarters(Features(raster, surface, near, wide), upper, quarters)
    _encode_bands(bands, raster)
    return Features(raster, surface[1:-1, 1:-1], near[1:-1, 1:-1], wide[1:-1, 1:-1])


def describe_points(points: np.ndarray, features: Features, context: np.ndarray) -> np.ndarray:
    """Return a row for each point: its 1 m cell's channels of `context`, then POINT_CHANNELS more.

    The further channels place the point in its cell and in the canopy.
    """
    rows = np.empty((len(points), context.shape[2] + POINT_CHANNELS), np.float32)
    _fill_rows(points, features, context, rows)
    return rows


def _dilate_octagon(grid: np.ndarray, passes: int) -> np.ndarray:
    """Dilate by crosses and squares in turn. They make an octagon, which is nearly round."""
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
def _splat_surface(points: np.ndarray, surface: np.ndarray) -> None:
    """Raise the surface to a small dome over each point."""
    for i in range(len(points)):
        x, y, height = points[i, 0], points[i, 1], points[i, 2]
        row, column = np.uint32(TWO * y), np.uint32(TWO * x)
        for r in range(3):
            dy = (np.float32(row + r) - HALF) * HALF - y
            for c in range(3):
                dx = (np.float32(column + c) - HALF) * HALF - x
                square = dx * dx + dy * dy
                covers = np.float32(square < _FOOTPRINT * _FOOTPRINT)  # a factor needs no branch
                cell = np.uint64(row + r), np.uint64(column + c)
                surface[cell] = max(surface[cell], covers * (height - _DROOP * square))


@shared
def _band_level(height: np.float32, canopy_height: np.float32) -> np.float32:
    """Return a height's position among the bands, from 0 to just under the last band."""
    return min(height / (canopy_height + HALF), np.float32(0.999)) * np.float32(BANDS - 1)


@serial
def _count_points(
    points: np.ndarray, near: np.ndarray, wide: np.ndarray, upper: np.ndarray, bands: np.ndarray
) -> None:
    """Count the points just under the surface and deeper down (`upper`), and in each band."""
    for i in range(len(points)):
        x, y, height = points[i, 0], points[i, 1], points[i, 2]
        cell = np.uint32(TWO * y + ONE), np.uint32(TWO * x + ONE)
        depth = max(near[cell] - height, ZERO) / (ONE + np.float32(0.06) * near[cell])
        shallow = max(ONE - depth, ZERO)
        deep = max(min(depth, (np.float32(5) - depth) * np.float32(0.25)), ZERO)
        for step in range(4):
            row, column, share = _corner(TWO * x + HALF, TWO * y + HALF, step)
            upper[row, column, 0] += share * shallow
            upper[row, column, 1] += share * deep
        level = _band_level(height, wide[cell])
        band = np.uint32(level)
        fraction = level - np.float32(band)
        for step in range(4):
            row, column, share = _corner(x + HALF, y + HALF, step)
            bands[row, column, band] += share * (ONE - fraction)
            bands[row, column, band + np.uint32(1)] += share * fraction


@shared
def _corner(x: np.float32, y: np.float32, step: int) -> tuple[np.uint32, np.uint32, np.float32]:
    """Return the row, column and bilinear weight of one of the four nodes around a place."""
    row, column = np.uint32(np.uint32(y) + step // 2), np.uint32(np.uint32(x) + step % 2)
    return row, column, (ONE - abs(y - np.float32(row))) * (ONE - abs(x - np.float32(column)))


@shared
def _falling_byte(value: np.float32, half_at: float) -> np.uint8:
    """Return 255 at 0, and half of that at `half_at`. Small values get the finest steps."""
    return np.uint8(_FULL * np.float32(half_at) / (np.float32(half_at) + value) + HALF)


@serial
def _encode_quarters(padded: Features, upper: np.ndarray, quarters: np.ndarray) -> None:
    """Write the raster's channels for each 0.5 m cell. `quarters` is work space for one row.

    The channels are the surface's height, its rise over its four neighbours, its depth under the
    near and the wide maximum, and the two counts in `upper`. The grids still have their rim.
    """
    raster, surface, near, wide = padded
    for row in range(surface.shape[0] - 2):
        south, middle, north = surface[row], surface[row + 1], surface[row + 2]
        near_row, wide_row, counts = near[row + 1], wide[row + 1], upper[row + 1]
        for c in range(quarters.shape[1]):
            top = middle[c + 1]
            quarters[0, c] = np.uint8(min(np.float32(26) * math.sqrt(top), _FULL))
            neighbours = middle[c] + middle[c + 2] + south[c + 1] + north[c + 1]
            rise = top - np.float32(0.25) * neighbours
            quarters[1, c] = np.uint8(np.float32(127.5) * (ONE + rise / (ONE + abs(rise))))
        for c in range(quarters.shape[1]):
            covered = np.uint8(middle[c + 1] > ZERO)  # a factor needs no branch
            quarters[2, c] = covered * _falling_byte(near_row[c + 1] - middle[c + 1], 1.0)
            quarters[3, c] = covered * _falling_byte(wide_row[c + 1] - middle[c + 1], 3.0)
        for c in range(quarters.shape[1]):
            quarters[4, c] = 255 - _falling_byte(counts[c + 1, 0], _HALF_FULL_COUNT)
            quarters[5, c] = 255 - _falling_byte(counts[c + 1, 1], _HALF_FULL_COUNT)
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
                byte = 255 - _falling_byte(bands[row + 1, column + 1, band], _HALF_FULL_COUNT)
                raster[row, column, _FIRST_BAND + band] = byte


@serial
def _fill_rows(
    points: np.ndarray, features: Features, context: np.ndarray, rows: np.ndarray
) -> None:
    raster, surface, near, wide = features
    three = np.float32(3)
    for i in range(len(points)):
        x, y, height = points[i, 0], points[i, 1], points[i, 2]
        channels, whole_row = context[np.uint32(y), np.uint32(x)], rows[i]
        for channel in range(len(channels)):
            whole_row[channel] = channels[channel]
        cell, row = (np.uint32(TWO * y), np.uint32(TWO * x)), whole_row[len(channels) :]
        row[0], row[1] = three * (x - np.floor(x) - HALF), three * (y - np.floor(y) - HALF)
        row[2] = math.sqrt(height) * np.float32(2 / 3) - TWO
        row[3] = TWO / (ONE + HALF * max(surface[cell] - height, ZERO)) - ONE
        row[4] = TWO / (ONE + HALF * max(near[cell] - height, ZERO)) - ONE
        row[5] = three * three / (three + max(wide[cell] - height, ZERO)) - HALF * three
        level = _band_level(height, wide[cell])
        row[6] = HALF * level - TWO
        row[7] = three * height / (near[cell] + HALF) - TWO
        # A tree's top has little above it, and a bare stem has little beside it.
        bands, nearest_band = raster[np.uint32(y), np.uint32(x), _FIRST_BAND:], int(level + HALF)
        for step in range(4):
            band = nearest_band + step - 1
            count = bands[min(max(band, 0), BANDS - 1)] * ((band >= 0) & (band < BANDS))
            row[8 + step] = np.float32(count) * np.float32(3 / 255) - ONE
