"""Copies foliage from scans of real trees, whose crowns are less regular than simulated crowns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pc3d.simulation.crowns import CLUMP, wins_space
from pc3d.simulation.plants import stem_xy
from pc3d.simulation.stands import SHRUB

_MAX_CLUMPS = 1500  # for one tree
_VOXELS_PER_RADIUS = 7  # so that a scan's density has no say in where the foliage is
_MATCH_SPREAD = 0.35  # the usual log ratio of a plant's slenderness to that of its scan
_UPPER_CROWN = 0.6  # of a scan's height; the points above this give the crown's centre
_RADIUS_PERCENTILE = 92  # of the points' distances from that centre, taken as the crown's radius
_CLUMP_RADIUS = 0.8  # voxels


@dataclass(frozen=True)
class ScannedTree:
    """The shape of one real tree, whatever its size."""

    points: np.ndarray  # (n, 3): from the crown's centre in crown radii, and as a share of height
    slenderness: float  # height over crown radius

    @classmethod
    def from_cloud(cls, xyz: np.ndarray) -> "ScannedTree":
        """Take the shape of a cloud that holds one tree and no ground."""
        xyz = xyz - xyz.min(0)
        voxel = xyz[:, :2].max() / 2 / _VOXELS_PER_RADIUS
        xyz = xyz[np.unique(xyz // voxel, axis=0, return_index=True)[1]]
        height = xyz[:, 2].max()
        across = xyz[:, :2] - xyz[xyz[:, 2] > _UPPER_CROWN * height, :2].mean(0)
        radius = np.percentile(np.hypot(*across.T), _RADIUS_PERCENTILE)
        return cls(np.c_[across / radius, xyz[:, 2] / height], height / radius)


def copy_foliage(
    plants: np.ndarray, scans: Sequence[ScannedTree], rng: np.random.Generator
) -> np.ndarray:
    """Return `CLUMP` records that give each tree the shape of a scan, turned and scaled to fit."""
    slenderness = np.array([scan.slenderness for scan in scans])
    parts = [np.zeros(0, CLUMP)]
    for index in np.flatnonzero(plants["form"] != SHRUB):
        plant = plants[index]
        target = plant["height"] / plant["radius"] * rng.lognormal(0, _MATCH_SPREAD)
        shape = scans[abs(np.log(slenderness / target)).argmin()].points
        shape = shape[rng.permutation(len(shape))[:_MAX_CLUMPS]]
        across = shape[:, :2] @ [1, 1j] * plant["radius"] * np.exp(2j * np.pi * rng.random())
        clumps = np.zeros(len(shape), CLUMP)
        clumps["plant"], clumps["z"] = index, shape[:, 2] * plant["height"]
        x, y = stem_xy(plant, clumps["z"])
        clumps["x"], clumps["y"] = x + across.real, y + across.imag
        clumps["r"] = clumps["rz"] = _CLUMP_RADIUS * plant["radius"] / _VOXELS_PER_RADIUS
        clumps["hits"] = plant["leafiness"] * (plant["radius"] / clumps["r"]) ** 2 / len(shape)
        parts.append(clumps)
    clumps = np.concatenate(parts)
    return clumps[wins_space(clumps, plants, rng)]
