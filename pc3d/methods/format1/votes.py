"""From what the network says of each point to segments, and the evidence for each."""

import math
from dataclasses import dataclass

import numpy as np

from cuda_ops import mean_shift
from cuda_ops.kernel import Device, serial
from pc3d.grid import Raster, group_argmax, take_or
from pc3d.methods.format1.features import EAST, IS_TREE, LOG_ERROR, LOG_RISE, NORTH, Tops
from pc3d.voxels import voxelize

_DEPTH = 0.6  # the cylinder's reach up and down, as a share of the top's height
_JOIN = 0.25  # modes within this share of the cylinder's radius are one
_ADOPT, _ADOPT_DEPTH = 0.87, 0.4  # a weak clump's reach, in shares of its radius and its height
_PROMINENT = 30  # voxels within 3 m of the canopy's top

EVIDENCE = 11  # columns

# A vote's fields; a segment has their means, weighted by SURE.
_X, _Y, _TOP, _RADIUS, _ERROR, _TREE, _SURE = range(7)
_COUNT, _HIGHEST, _SCATTER, _SPREAD = range(7, 11)


@dataclass(frozen=True)
class Gathered:
    labels: np.ndarray  # (n,) from 0, or -1
    evidence: np.ndarray  # (m, k), for a logistic model of whether a segment is a whole tree
    prominent: np.ndarray  # (m,) whether it is a sizeable part of the canopy seen from above


def gather_votes(
    points: np.ndarray, said: np.ndarray, tops: Tops, bandwidth: float, device: Device
) -> Gathered:
    """Each point votes for its tree's centre and top height; clumps of votes are trees."""
    extent = len(tops.wide), tops.wide.shape[1]
    votes = np.empty((len(points), 7), np.float32)
    scales = np.exp(said[:, LOG_RISE : LOG_ERROR + 1].clip(-4, 3))
    _cast(points, said, scales, extent[1] - 0.01, extent[0] - 0.01, votes)
    places = votes[:, :3].copy()
    # Votes fall close together, so a few voxels stand for many.
    voxels = voxelize(places, votes[:, _SURE].copy(), (0.25, 1.5), homes=points)
    seeds = votes.take(voxels.top, axis=0)
    cylinder = mean_shift.Cylinder(bandwidth * seeds[:, _RADIUS] / seeds[:, _TOP], _DEPTH, _DEPTH)
    found = mean_shift.cluster(device, seeds[:, :3].copy(), voxels.weight, extent, cylinder, _JOIN)
    labels = found.take(voxels.of_point)

    # A clump with too few votes for its crown's size is a part of a stronger one nearby.
    sums = _summarise(points, votes, labels)
    weak = sums[:, _SURE] < 10 * sums[:, _RADIUS] ** 1.6
    modes = sums[:, [_X, _Y, _TOP, _SURE]].astype(np.float32)
    reach = np.where(weak, _ADOPT * sums[:, _RADIUS], 0)
    labels = mean_shift.join_modes(device, modes, reach, _ADOPT_DEPTH, extent).take(labels)

    sums = _summarise(points, votes, labels)
    trees = np.where(sums[:, _TREE] > 0.5, np.arange(len(sums), dtype=np.int32), -1)
    belongs = (said[:, IS_TREE] > -2) & ~_are_overhanging(points, labels, tops, sums)
    labels = np.where(belongs, take_or(trees, labels, -1), -1)
    on_top = points[:, 2] > Raster(tops.wide, 1).nearest(points) - 3
    prominent = np.bincount(labels[on_top] + 1, minlength=len(sums) + 1)[1:] >= _PROMINENT
    return Gathered(labels, _evidence(sums), prominent)


def _are_overhanging(
    points: np.ndarray, labels: np.ndarray, tops: Tops, sums: np.ndarray
) -> np.ndarray:
    """A few points over the top that their segment voted for are a taller neighbour's branch."""
    over = points[:, 2] > (1.025 * sums[:, _TOP] + 0.45).astype(np.float32).take(labels)
    few = np.bincount(labels[over], minlength=len(sums)) < 0.15 * sums[:, _COUNT]
    highest = points[group_argmax(labels, len(sums), points[:, 2])]
    has_taller_neighbour = highest[:, 2] < Raster(tops.wide, 1).nearest(highest)
    return over & (few & has_taller_neighbour).take(labels)


def _summarise(points: np.ndarray, votes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    sums = np.zeros((labels.max() + 1, 11))
    _add_up(points, votes, labels, sums)
    sums[:, :_TREE] /= sums[:, [_SURE]]
    sums[:, _TREE] /= sums[:, _COUNT]
    centres = sums[:, _X] ** 2 + sums[:, _Y] ** 2
    sums[:, _SCATTER] = np.sqrt(np.maximum(sums[:, _SCATTER] / sums[:, _SURE] - centres, 0))
    sums[:, _SPREAD] = np.sqrt(sums[:, _SPREAD] / sums[:, _COUNT])
    return sums


def _evidence(sums: np.ndarray) -> np.ndarray:
    count, radius = np.log(sums[:, _COUNT]), sums[:, _RADIUS]
    return np.column_stack([
        np.ones(len(sums)),
        count,
        np.minimum(count, np.log(15)),
        np.log(radius),
        np.log(sums[:, _ERROR]),
        np.log(sums[:, _SURE] / sums[:, _COUNT]),
        np.log(sums[:, _SCATTER] / radius + 0.05),
        np.log(sums[:, _SPREAD] / radius + 0.05),
        np.log(sums[:, _HIGHEST]),
        np.abs(np.log(sums[:, _HIGHEST] / sums[:, _TOP])),
        sums[:, _TREE],
    ])  # fmt: skip


@serial
def _cast(
    points: np.ndarray,
    said: np.ndarray,
    scales: np.ndarray,
    east: float,
    north: float,
    votes: np.ndarray,
) -> None:
    for i in range(len(points)):
        # Whole millimetres are exact from any tile's origin.
        x = int(points[i, 0]) + 0.5 + np.rint(said[i, EAST] * 1024) / 1024
        y = int(points[i, 1]) + 0.5 + np.rint(said[i, NORTH] * 1024) / 1024
        votes[i, _X], votes[i, _Y] = min(max(x, 0), east), min(max(y, 0), north)
        votes[i, _TOP] = points[i, 2] * max(scales[i, 0], 1)
        votes[i, _RADIUS], votes[i, _ERROR] = min(scales[i, 1], 10), scales[i, 2]
        votes[i, _TREE] = 1 / (1 + math.exp(-said[i, IS_TREE]))
        votes[i, _SURE] = (0.01 + votes[i, _TREE]) * 0.3 / scales[i, 2]


@serial
def _add_up(points: np.ndarray, votes: np.ndarray, labels: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(points)):
        segment, sure = labels[i], np.float64(votes[i, _SURE])
        x, y = np.float64(votes[i, _X]), np.float64(votes[i, _Y])
        for field in range(_TREE):
            sums[segment, field] += sure * votes[i, field]
        sums[segment, _TREE] += votes[i, _TREE]
        sums[segment, _SURE] += sure
        sums[segment, _COUNT] += 1
        sums[segment, _HIGHEST] = max(sums[segment, _HIGHEST], points[i, 2])
        sums[segment, _SCATTER] += sure * (x * x + y * y)
        sums[segment, _SPREAD] += (x - points[i, 0]) ** 2 + (y - points[i, 1]) ** 2
