"""Grows the foliage of stands whose crowns spread until they meet, as mature broadleaves do.

Each tree offers a dome wider than its crown. Wherever domes overlap, the highest dome bears the
leaves, so crowns take irregular shapes and only shallow valleys part them.
"""

import numpy as np
from scipy.spatial import KDTree

from pc3d.simulation.crowns import CLUMP, LOBES, grow_foliage
from pc3d.simulation.plants import stem_xy
from pc3d.simulation.stands import BROADLEAF

_CLUMP_SPACING = 0.7  # metres between the clumps of the leafy shell
_MAX_REACH = 1.5  # how far a crown can grow into a gap, in crown radii
_STOREY_GAP = 2.5  # metres that a shaded crown keeps clear below the crown above it
_MAX_STOREYS = 3  # crowns that can lie one above another
_INNER_TOP = 0.8  # of a broadleaf's height, under which its inner branches lie
_SHELL_LEAFINESS = 0.3  # of a tree's leafiness, that one clump of the shell has
_BUMP_WAVES = 4  # plane waves whose sum gives the bumps on a dome


def grow_closed_canopy(plants: np.ndarray, size: float, rng: np.random.Generator) -> np.ndarray:
    """Return the `CLUMP` records of all plants in a square of `size` metres."""
    is_broadleaf = plants["form"] == BROADLEAF
    free_grown = grow_foliage(plants, rng)
    is_leader = np.diff(free_grown["plant"], prepend=-1) > 0
    # A broadleaf keeps its top, and a few inner branches for the pulses that get through.
    inner = rng.random(len(free_grown)) < rng.uniform(0.03, 0.3)
    inner &= free_grown["z"] < _INNER_TOP * plants["height"][free_grown["plant"]]
    retained = free_grown[~is_broadleaf[free_grown["plant"]] | is_leader | inner]
    return np.concatenate([retained, _grow_shells(plants, size, rng)])


def _grow_shells(plants: np.ndarray, size: float, rng: np.random.Generator) -> np.ndarray:
    """Return clumps that line the domes of the broadleaves, wherever a dome is in the light."""
    places = np.mgrid[0:size:_CLUMP_SPACING, 0:size:_CLUMP_SPACING].reshape(2, -1).T
    places = places + rng.uniform(0, _CLUMP_SPACING, places.shape)
    place, plant, heights = _dome_heights(plants, places, rng)
    order = np.lexsort((-heights, place))
    place, plant, heights = place[order], plant[order], heights[order]
    storey = np.arange(len(place)) - np.searchsorted(place, place)
    headroom = -np.diff(heights, prepend=np.inf)
    lit = (storey == 0) | ((storey < _MAX_STOREYS) & (headroom > _STOREY_GAP))
    # Crowns that sway against each other leave a narrow gap between them.
    contested = np.append((storey[1:] == 1) & (headroom[1:] < rng.uniform(0, 0.3)), False)
    leafy = lit & ~contested & (rng.random(len(place)) > rng.uniform(0, 0.25))
    leafy &= plants["form"][plant] == BROADLEAF

    clumps = np.zeros(leafy.sum(), CLUMP)
    clumps["plant"] = plant[leafy]
    clumps["x"], clumps["y"] = places[place[leafy]].T
    clumps["r"] = _CLUMP_SPACING * rng.lognormal(-0.1, 0.2, len(clumps))
    clumps["rz"] = rng.uniform(0.4, 1.5) * rng.lognormal(0, 0.25, len(plants))[plant[leafy]]
    sunk = rng.exponential(rng.uniform(0.05, 0.5), len(clumps))
    clumps["z"] = heights[leafy] - clumps["rz"] - sunk
    leafiness = _SHELL_LEAFINESS * plants["leafiness"][plant[leafy]]
    clumps["hits"] = leafiness * rng.lognormal(0, 0.4, len(clumps))
    return clumps


def _dome_heights(
    plants: np.ndarray, places: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each pair of a place and a plant that reaches it, and the dome's height there."""
    tops = np.column_stack(stem_xy(plants, plants["height"]))
    # A lobe reaches farther than the mean radius, so the search goes a fifth farther too.
    near = KDTree(places).query_ball_point(tops, 1.2 * _MAX_REACH * plants["radius"])
    plant = np.repeat(np.arange(len(plants)), [len(indices) for indices in near])
    place = np.concatenate([[], *near]).astype(int)
    tree = plants[plant]
    offset = (places[place] - tops[plant]) @ [1, 1j]
    outward = abs(offset) / tree["radius"]  # 0 at the top and 1 at the rim
    for lobes in LOBES:
        phase = rng.uniform(0, 2 * np.pi, len(plants))[plant]
        outward *= 1 + tree["raggedness"] * np.cos(lobes * np.angle(offset) + phase) / lobes**0.7
    # The drop from top to rim, in crown radii: flat in some stands, and rounded in others.
    relief = rng.uniform(0.3, 1.1) * rng.lognormal(0, 0.25, len(plants))[plant]
    drop = relief * tree["radius"] * outward ** tree["fullness"]
    drop = np.where(tree["form"] == BROADLEAF, drop, 0.7 * tree["length"] * outward)
    # Main branches raise bumps on a crown, which are easily taken for trees.
    wavelength = np.sqrt(tree["radius"]) * rng.uniform(1.3, 2.4)
    bumps = np.zeros(len(plant))
    for _ in range(_BUMP_WAVES):
        heading, phase = rng.uniform(0, 2 * np.pi, (2, len(plants)))[:, plant]
        bumps += np.sin(2 * np.pi * (offset * np.exp(1j * heading)).real / wavelength + phase)
    drop += rng.uniform(0.04, 0.18) * tree["radius"] * (bumps + 1.5) * outward.clip(max=0.7)
    reached = (outward < _MAX_REACH) & (drop < tree["length"])
    return place[reached], plant[reached], (tree["height"] - drop.clip(0))[reached]
