"""The seeds, or candidate trees: the peaks of the network's heat maps."""

import math

import numpy as np

from cuda_ops import mean_shift
from cuda_ops.kernel import Device, serial
from cuda_ops.seeds import RADIUS, TOP, X, Y
from pc3d.grid import group_argmax
from pc3d.methods.learned import outputs
from pc3d.methods.learned.features import CELL
from pc3d.methods.learned.network import NetworkOutput
from pc3d.methods.learned.outputs import GRAIN, HEAT_OF_SEED, STOREY, STOREYS

_FAINTEST = 0.07, 0.11  # the least heat of a peak in each storey
_WIDE = 6  # metres of radius, beyond which the lobes of one crown make peaks farther apart
_FARTHEST = 16  # metres between two peaks of one tree
_SAME_STOREY = 0.25  # two peaks can be one tree if their heights differ by less than this share
# A neighbour's weight: enough to hide the pattern of a cell's quarters, but not to join two peaks.
_BLUR = np.float32(0.2)
_RIM = 2  # cells around a heat map: one for the blur, and one for a peak's neighbours


def find_seeds(prediction: NetworkOutput, bandwidth: float, device: Device) -> np.ndarray:
    """Return (m, FIELDS): the peaks that have no hotter peak within `bandwidth` crown radii."""
    maps, near = prediction.maps, prediction.near
    heat, across, blurred = np.zeros((3, *np.add(near.shape, 2 * _RIM)), np.float32)
    peaks, count = np.empty((STOREYS * near.size // 4, outputs.FIELDS), np.float32), 0
    for storey, faintest in enumerate(_FAINTEST):
        logits = maps[:, :, 4 * storey : 4 * storey + 4]
        _lay_out_heat(np.exp(np.minimum(-logits, 30)), heat)
        _blur(heat.ravel(), 1, across.ravel())
        _blur(across.ravel(), heat.shape[1], blurred.ravel())
        count = _collect_peaks(blurred, faintest, maps, near, storey, peaks, count)
    peaks = peaks[:count]
    if not count:
        return peaks
    modes, radii = peaks[:, [X, Y, TOP, HEAT_OF_SEED]], peaks[:, RADIUS]
    reach = np.minimum(bandwidth * radii * np.sqrt(np.maximum(radii / _WIDE, 1)), _FARTHEST)
    extent = maps.shape[0], maps.shape[1]
    groups = mean_shift.join_modes(device, modes, reach, _SAME_STOREY, extent)
    return peaks[group_argmax(groups, groups.max() + 1, peaks[:, HEAT_OF_SEED])]


@serial
def _lay_out_heat(odds_against: np.ndarray, heat: np.ndarray) -> None:
    """Spread the four values of each 1 m cell over its cells of 0.5 m."""
    one = np.float32(1)
    for row in range(2 * odds_against.shape[0]):
        odds, line, first = odds_against[row // 2], heat[row + _RIM, _RIM:], 2 * (row % 2)
        for column in range(len(odds)):
            line[2 * column] = one / (one + odds[column, first])
            line[2 * column + 1] = one / (one + odds[column, first + 1])


@serial
def _blur(values: np.ndarray, step: int, blurred: np.ndarray) -> None:
    """Blur a flattened raster along the axis whose neighbours are `step` apart."""
    own, after, target = values[step:], values[2 * step :], blurred[step:]
    for i in range(len(after)):
        target[i] = own[i] + _BLUR * (values[i] + after[i] - own[i] - own[i])


@serial
def _collect_peaks(
    heat: np.ndarray,
    faintest: float,
    maps: np.ndarray,
    near: np.ndarray,
    storey: int,
    peaks: np.ndarray,
    count: int,
) -> int:
    for row in range(near.shape[0]):
        around = heat[row + _RIM - 1 :, _RIM - 1 :]
        south, own, north = around[0], around[1], around[2]
        for c in range(near.shape[1]):
            value = own[c + 1]
            if value < faintest:
                continue
            earlier = max(south[c], south[c + 1], south[c + 2], own[c])
            later = max(own[c + 2], north[c], north[c + 1], north[c + 2])
            if value <= earlier or value < later or near[row, c] == 0:
                continue
            # The top of a parabola through three cells, which is within half a cell of the middle.
            east = (own[c + 2] - own[c]) / (4 * value - 2 * own[c + 2] - 2 * own[c])
            up = (north[c + 1] - south[c + 1]) / (4 * value - 2 * north[c + 1] - 2 * south[c + 1])
            sizes = maps[row // 2, c // 2, 4 * storey + 2 * (row % 2) + c % 2 :]
            radius = math.exp(sizes[4 * STOREYS * outputs.SEED_LOG_RADIUS])
            ratio = math.exp(min(sizes[4 * STOREYS * outputs.SEED_LOG_HEIGHT], 1))
            peak = peaks[count]
            peak[X] = (c + 0.5) * CELL + int(0.99 * east * CELL * GRAIN) / GRAIN
            peak[Y] = (row + 0.5) * CELL + int(0.99 * up * CELL * GRAIN) / GRAIN
            peak[TOP] = max((near[row, c] + outputs.LOWEST_CANOPY) * ratio, outputs.LOWEST_CANOPY)
            peak[RADIUS] = min(max(radius, CELL / 2), outputs.WIDEST_RADIUS)
            peak[HEAT_OF_SEED], peak[STOREY] = value, storey
            count += 1
    return count
