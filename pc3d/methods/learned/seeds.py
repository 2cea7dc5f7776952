"""The search for seeds, or candidate trees, which are the peaks of the network's heat maps."""

import math

import numpy as np

from cuda_ops import mean_shift
from cuda_ops.kernel import ONE, Device, serial
from cuda_ops.seeds import RADIUS, TOP, X, Y
from pc3d.grid import group_argmax
from pc3d.methods.learned import outputs
from pc3d.methods.learned.features import CELL
from pc3d.methods.learned.network import NetworkOutput
from pc3d.methods.learned.outputs import GRAIN, LOWEST_CANOPY, SEED_HEAT, STOREY, STOREYS

_MIN_HEAT = 0.07, 0.11  # of a peak, in the open storey and in the shaded storey
_WIDE_RADIUS = 6  # metres; the lobes of a wider crown make peaks that are farther apart
_MAX_REACH = 16  # metres between two peaks of one tree
_HEIGHT_TOLERANCE = 0.25  # two peaks can be one tree if their heights differ by under this share
# A neighbour's weight: enough to hide the pattern of a cell's quarters, but not to join two peaks.
_BLUR_WEIGHT = np.float32(0.2)
_RIM = 2  # cells around a heat map: one for the blur, and one for a peak's neighbours


def find_seeds(prediction: NetworkOutput, bandwidth: float, device: Device) -> np.ndarray:
    """Return (m, FIELDS) seeds: the peaks with no hotter peak within `bandwidth` crown radii."""
    maps, near = prediction.maps, prediction.near
    heat, half_blurred, blurred = np.zeros((3, *np.add(near.shape, 2 * _RIM)), np.float32)
    peaks, count = np.empty((STOREYS * near.size // 4, outputs.FIELDS), np.float32), 0
    for storey in range(STOREYS):
        logits = maps[:, :, 4 * storey : 4 * storey + 4]
        _unpack_heat(np.exp(np.minimum(-logits, 30)), heat)  # the limit prevents an overflow
        _blur(heat.ravel(), 1, half_blurred.ravel())
        _blur(half_blurred.ravel(), heat.shape[1], blurred.ravel())
        count += _collect_peaks(blurred, maps, near, storey, peaks[count:])
    peaks = peaks[:count]
    if not count:
        return peaks
    modes, radii = peaks[:, [X, Y, TOP, SEED_HEAT]], peaks[:, RADIUS]
    reach = np.minimum(bandwidth * radii * np.sqrt(np.maximum(radii / _WIDE_RADIUS, 1)), _MAX_REACH)
    groups = mean_shift.join_modes(device, modes, reach, _HEIGHT_TOLERANCE, maps.shape[:2])
    return peaks[group_argmax(groups, groups.max() + 1, peaks[:, SEED_HEAT])]


@serial
def _unpack_heat(odds_against: np.ndarray, heat: np.ndarray) -> None:
    """Turn the four odds of each 1 m cell into the heat of its four cells of 0.5 m."""
    for row in range(2 * odds_against.shape[0]):
        odds, heat_row, first = odds_against[row // 2], heat[row + _RIM, _RIM:], 2 * (row % 2)
        for column in range(len(odds)):
            heat_row[2 * column] = ONE / (ONE + odds[column, first])
            heat_row[2 * column + 1] = ONE / (ONE + odds[column, first + 1])


@serial
def _blur(values: np.ndarray, step: int, blurred: np.ndarray) -> None:
    """Blur a flattened raster along the axis whose neighbours are `step` apart."""
    middle, after, out = values[step:], values[2 * step :], blurred[step:]
    for i in range(len(after)):
        out[i] = middle[i] + _BLUR_WEIGHT * (values[i] + after[i] - middle[i] - middle[i])


@serial
def _collect_peaks(
    heat: np.ndarray, maps: np.ndarray, near: np.ndarray, storey: int, peaks: np.ndarray
) -> int:
    """Write a seed into `peaks` for each local maximum of a storey's heat, and return the count."""
    count, min_heat = 0, _MIN_HEAT[storey]
    for row in range(near.shape[0]):
        rows = heat[row + _RIM - 1 :, _RIM - 1 :]
        south, middle, north = rows[0], rows[1], rows[2]
        for c in range(near.shape[1]):
            value = middle[c + 1]
            if value < min_heat:
                continue
            earlier = max(south[c], south[c + 1], south[c + 2], middle[c])
            later = max(middle[c + 2], north[c], north[c + 1], north[c + 2])
            if value <= earlier or value < later or near[row, c] == 0:
                continue
            # The top of a parabola through three cells is within half a cell of the middle cell.
            dx = (middle[c + 2] - middle[c]) / (4 * value - 2 * middle[c + 2] - 2 * middle[c])
            dy = (north[c + 1] - south[c + 1]) / (4 * value - 2 * north[c + 1] - 2 * south[c + 1])
            channels = maps[row // 2, c // 2, 4 * storey + 2 * (row % 2) + c % 2 :]
            radius = math.exp(channels[4 * STOREYS * outputs.SEED_LOG_RADIUS])
            ratio = math.exp(min(channels[4 * STOREYS * outputs.SEED_LOG_HEIGHT], 1))
            peak = peaks[count]
            peak[X] = (c + 0.5) * CELL + int(0.99 * dx * CELL * GRAIN) / GRAIN  # inside the cell
            peak[Y] = (row + 0.5) * CELL + int(0.99 * dy * CELL * GRAIN) / GRAIN
            peak[TOP] = max((near[row, c] + LOWEST_CANOPY) * ratio, LOWEST_CANOPY)
            peak[RADIUS] = min(max(radius, CELL / 2), outputs.MAX_RADIUS)
            peak[SEED_HEAT], peak[STOREY] = value, storey
            count += 1
    return count
