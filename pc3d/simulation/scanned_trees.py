"""Foliage copied from scans of single real trees, whose crowns are less regular than grown ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pc3d.simulation.crowns import CLUMP, holds_its_space
from pc3d.simulation.stands import SHRUB

_CLUMPS = 1500  # the most for one tree
_VOXELS_A_RADIUS = 7  # so that a scan's density has no say in where the foliage is
_LIKENESS = 0.35  # the usual log ratio of a plant's slenderness to that of its scan


@dataclass(frozen=True)
class ScannedTree:
    points: np.ndarray  # (n, 3): from the crown's centre in crown radii, and as a share of height
    slenderness: float  # height over crown radius

    @classmethod
    def from_cloud(cls, xyz: np.ndarray) -> "ScannedTree":
        """Take the shape of a cloud that holds one tree and no ground."""
        xyz = xyz - xyz.min(0)
        voxel = xyz[:, :2].max() / 2 / _VOXELS_A_RADIUS
        xyz = xyz[np.unique(xyz // voxel, axis=0, return_index=True)[1]]
        height = xyz[:, 2].max()
        across = xyz[:, :2] - xyz[xyz[:, 2] > 0.6 * height, :2].mean(0)
        radius = np.percentile(np.hypot(*across.T), 92)
        return cls(np.c_[across / radius, xyz[:, 2] / height], height / radius)


def copy_foliage(
    plants: np.ndarray, scans: Sequence[ScannedTree], rng: np.random.Generator
) -> np.ndarray:
    """Return `CLUMP` records that give each tree the shape of a scan, turned and scaled to fit."""
    slenderness = np.array([scan.slenderness for scan in scans])
    parts = [np.zeros(0, CLUMP)]
    for number in np.flatnonzero(plants["form"] != SHRUB):
        plant = plants[number]
        wanted = plant["height"] / plant["radius"] * rng.lognormal(0, _LIKENESS)
        shape = scans[abs(np.log(slenderness / wanted)).argmin()].points
        shape = shape[rng.permutation(len(shape))[:_CLUMPS]]
        across = shape[:, :2] @ [1, 1j] * plant["radius"] * np.exp(2j * np.pi * rng.random())
        clumps = np.zeros(len(shape), CLUMP)
        clumps["plant"], clumps["z"] = number, shape[:, 2] * plant["height"]
        clumps["x"] = plant["x"] + plant["lean_x"] * clumps["z"] + across.real
        clumps["y"] = plant["y"] + plant["lean_y"] * clumps["z"] + across.imag
        clumps["r"] = clumps["rz"] = 0.8 * plant["radius"] / _VOXELS_A_RADIUS
        clumps["hits"] = plant["leafiness"] * (plant["radius"] / clumps["r"]) ** 2 / len(shape)
        parts.append(clumps)
    clumps = np.concatenate(parts)
    return clumps[holds_its_space(clumps, plants, rng)]
