"""Foliage for stands whose crowns have grown until they meet, as mature broadleaves do.

Each tree offers a dome wider than its crown. Wherever domes overlap, the highest one bears the
leaves, so crowns take irregular shapes and only shallow valleys part them.
"""

import numpy as np
from scipy.spatial import KDTree

from pc3d.simulation.crowns import CLUMP, grow_foliage
from pc3d.simulation.stands import BROADLEAF

_SPACING = 0.7  # metres between the clumps of the leafy shell
_REACH = 1.5  # how far a crown can grow into a gap, in crown radii
_STOREY_GAP = 2.5  # metres that a shaded crown keeps clear below the crown above it
_LEVELS = 3  # crowns that can lie one above another


def grow_closed_canopy(plants: np.ndarray, size: float, rng: np.random.Generator) -> np.ndarray:
    """Return the `CLUMP` records of all plants in a square of `size` metres."""
    is_broadleaf = plants["form"] == BROADLEAF
    free_grown = grow_foliage(plants, rng)
    is_leader = np.diff(free_grown["plant"], prepend=-1) > 0
    # A broadleaf keeps its top, and a few inner branches for the pulses that get through.
    inner = rng.random(len(free_grown)) < rng.uniform(0.03, 0.3)
    inner &= free_grown["z"] < 0.8 * plants["height"][free_grown["plant"]]
    kept = free_grown[~is_broadleaf[free_grown["plant"]] | is_leader | inner]
    return np.concatenate([kept, _grow_shells(plants, size, rng)])


def _grow_shells(plants: np.ndarray, size: float, rng: np.random.Generator) -> np.ndarray:
    places = np.mgrid[0:size:_SPACING, 0:size:_SPACING].reshape(2, -1).T
    places = places + rng.uniform(0, _SPACING, places.shape)
    place, plant, heights = _dome_heights(plants, places, rng)
    order = np.lexsort((-heights, place))
    place, plant, heights = place[order], plant[order], heights[order]
    level = np.arange(len(place)) - np.searchsorted(place, place)
    headroom = -np.diff(heights, prepend=np.inf)
    lit = (level == 0) | ((level < _LEVELS) & (headroom > _STOREY_GAP))
    # Crowns that sway against each other leave a narrow gap between them.
    contested = (np.append(level[1:], 0) == 1) & (np.append(headroom[1:], 9) < rng.uniform(0, 0.3))
    leafy = lit & ~contested & (rng.random(len(place)) > rng.uniform(0, 0.25))
    leafy &= plants["form"][plant] == BROADLEAF

    clumps = np.zeros(leafy.sum(), CLUMP)
    clumps["plant"] = plant[leafy]
    clumps["x"], clumps["y"] = places[place[leafy]].T
    clumps["r"] = _SPACING * rng.lognormal(-0.1, 0.2, len(clumps))
    clumps["rz"] = rng.uniform(0.4, 1.5) * rng.lognormal(0, 0.25, len(plants))[plant[leafy]]
    sunk = rng.exponential(rng.uniform(0.05, 0.5), len(clumps))
    clumps["z"] = heights[leafy] - clumps["rz"] - sunk
    clumps["hits"] = 0.3 * plants["leafiness"][plant[leafy]] * rng.lognormal(0, 0.4, len(clumps))
    return clumps


def _dome_heights(
    plants: np.ndarray, places: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each pair of a place and a plant that reaches it, and the dome's height there."""
    tops = np.column_stack(
        [plants[axis] + plants[f"lean_{axis}"] * plants["height"] for axis in "xy"]
    )
    near = KDTree(places).query_ball_point(tops, 1.2 * _REACH * plants["radius"])
    plant = np.repeat(np.arange(len(plants)), [len(found) for found in near])
    place = np.concatenate([[], *near]).astype(int)
    tree = plants[plant]
    offset = (places[place] - tops[plant]) @ [1, 1j]
    outward = abs(offset) / tree["radius"]
    for lobes in (1, 2, 3, 5):
        phase = rng.uniform(0, 2 * np.pi, len(plants))[plant]
        outward *= 1 + tree["raggedness"] * np.cos(lobes * np.angle(offset) + phase) / lobes**0.7
    # The drop from top to rim, in crown radii: flat in some stands, and rounded in others.
    relief = rng.uniform(0.3, 1.1) * rng.lognormal(0, 0.25, len(plants))[plant]
    drop = relief * tree["radius"] * outward ** tree["fullness"]
    drop = np.where(tree["form"] == BROADLEAF, drop, 0.7 * tree["length"] * outward)
    # Main branches raise bumps on a crown, which are easily taken for trees.
    wavelength = np.sqrt(tree["radius"]) * rng.uniform(1.3, 2.4)
    bumps = np.zeros(len(plant))
    for _ in range(4):
        heading, phase = rng.uniform(0, 2 * np.pi, (2, len(plants)))[:, plant]
        bumps += np.sin(2 * np.pi * (offset * np.exp(1j * heading)).real / wavelength + phase)
    drop += rng.uniform(0.04, 0.18) * tree["radius"] * (bumps + 1.5) * outward.clip(max=0.7)
    reached = (outward < _REACH) & (drop < tree["length"])
    return place[reached], plant[reached], (tree["height"] - drop.clip(0))[reached]
