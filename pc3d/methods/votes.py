"""From what the network says of each point to segments, and the evidence for each."""

import math
from dataclasses import dataclass

import numpy as np

from cuda_ops import mean_shift
from cuda_ops.kernel import Device, serial
from pc3d.grid import Raster, highest_in, pick
from pc3d.methods.features import EAST, IS_TREE, LOG_ERROR, LOG_RISE, NORTH, Tops
from pc3d.voxels import thin

P = dict(
    depth=0.35,
    join=0.6,
    power=0.6,
    weak=1.0,
    adopt=0.85,
    adepth=0.55,
    fill=0.2,
    over=1.05,
    over0=0.5,
)

EVIDENCE = 11  # columns

# A vote's fields; a segment has their means, weighted by SURE.
_X, _Y, _TOP, _RADIUS, _ERROR, _TREE, _SURE = range(7)
_COUNT, _HIGHEST, _SCATTER, _SPREAD = range(7, 11)


@dataclass(frozen=True)
class Gathered:
    labels: np.ndarray  # (n,) from 0, or -1
    evidence: np.ndarray  # (m, k), for a logistic model of whether a segment is a whole tree


def gather_votes(
    points: np.ndarray, said: np.ndarray, tops: Tops, bandwidth: float, device: Device
) -> Gathered:
    """Each point votes for its tree's centre and top height; clumps of votes are trees."""
    extent = len(tops.wide), tops.wide.shape[1]
    votes = np.empty((len(points), 7), np.float32)
    scales = np.exp(said[:, LOG_RISE : LOG_ERROR + 1].clip(-4, 3))
    _cast(points, said, scales, extent[1] - 0.01, extent[0] - 0.01, votes, P["power"])
    places = votes[:, :3].copy()
    # Votes fall close together, so a few voxels stand for many.
    voxels = thin(places, votes[:, _SURE].copy(), (0.25, 1.5), homes=points)
    seeds = votes.take(voxels.top, axis=0)
    cylinder = mean_shift.Cylinder(
        bandwidth * seeds[:, _RADIUS] / seeds[:, _TOP], P["depth"], P["depth"]
    )
    found = mean_shift.cluster(
        device, seeds[:, :3].copy(), voxels.weight, extent, cylinder, P["join"]
    )
    labels = found.take(voxels.of_point)

    # A clump with too few votes for its crown's size is a part of a stronger one nearby.
    sums = _summarise(points, votes, labels)
    weak = sums[:, _SURE] < P["weak"] * 10 * (sums[:, _RADIUS] ** 2) ** P["fill"]
    modes = sums[:, [_X, _Y, _TOP, _SURE]].astype(np.float32)
    reach = np.where(weak, P["adopt"] * sums[:, _RADIUS], 0)
    labels = mean_shift.join_modes(device, modes, reach, P["adepth"], extent).take(labels)

    sums = _summarise(points, votes, labels)
    trees = np.where(sums[:, _TREE] > 0.5, np.arange(len(sums), dtype=np.int32), -1)
    # A point well over the top that its segment voted for is a branch of a taller neighbour,
    # unless nothing around is higher.
    highest = points[highest_in(labels, len(sums), points[:, 2])]
    is_apex = highest[:, 2] >= Raster(tops.wide, 1).at(highest)
    ceiling = np.where(is_apex, np.inf, P["over"] * sums[:, _TOP] + P["over0"]).astype(np.float32)
    belongs = (said[:, IS_TREE] > -2) & (points[:, 2] < ceiling.take(labels))
    labels = np.where(belongs, pick(trees, labels, -1), -1)
    return Gathered(labels, _evidence(sums))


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
    power,
) -> None:
    for i in range(len(points)):
        # Whole millimetres are exact from any tile's origin.
        x = int(points[i, 0]) + 0.5 + np.rint(said[i, EAST] * 1024) / 1024
        y = int(points[i, 1]) + 0.5 + np.rint(said[i, NORTH] * 1024) / 1024
        votes[i, _X], votes[i, _Y] = min(max(x, 0), east), min(max(y, 0), north)
        votes[i, _TOP] = points[i, 2] * max(scales[i, 0], 1)
        votes[i, _RADIUS], votes[i, _ERROR] = min(scales[i, 1], 10), scales[i, 2]
        votes[i, _TREE] = 1 / (1 + math.exp(-said[i, IS_TREE]))
        votes[i, _SURE] = (0.01 + votes[i, _TREE]) * (0.3 / scales[i, 2]) ** power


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
