"""Grows crowns as clumps of foliage, which give way to the crowns of their neighbours."""

import numpy as np
from scipy.spatial import KDTree

from pc3d.simulation.plants import stem_xy
from pc3d.simulation.stands import BROADLEAF

# A clump is an ellipsoid with a radius `r` across and `rz` up, whose `z` is above the plant's foot.
# `hits` says how many times, on average, the clump meets a pulse that passes through it.
CLUMP = np.dtype([("plant", "i4"), *((name, "f8") for name in ("x", "y", "z", "r", "rz", "hits"))])
LOBES = 1, 2, 3, 5  # the numbers of waves around a crown that make its outline ragged

_MAX_MEAN_RADIUS = 1.5  # metres, of a crown's clumps; so a wide crown needs more clumps
_RADIUS_LIMITS = 0.15, 2.2  # metres, of a single clump
_COUNT_LIMITS = 8, 260  # clumps in a crown
_COMPETITORS = 6  # the nearest plants, with which a crown competes for space
_HEIGHT_WEIGHT = 0.3  # height counts as distance, so that competitors are of a tree's own storey


def grow_foliage(plants: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the `CLUMP` records of all plants. A plant's first clump, the leader, is its top."""
    slenderness = np.clip(plants["length"] / plants["radius"], 1, 6)
    clump_ratio = np.minimum(plants["clump"], _MAX_MEAN_RADIUS / plants["radius"])
    filling = rng.uniform(0.9, 1.8) * np.where(plants["form"] == BROADLEAF, 1.6, 1)
    counts = (filling * (1 + slenderness / 2) / clump_ratio**2).clip(*_COUNT_LIMITS).astype(int)
    owner = np.repeat(np.arange(len(plants)), counts)
    tree, count = plants[owner], len(owner)
    leader = np.diff(owner, prepend=-1) > 0

    # Each clump lies at a depth in its crown, and at an angle and a distance from the stem.
    depth = rng.random(count) ** np.where(tree["form"] == BROADLEAF, 1.25, 0.8)
    angle = rng.uniform(0, 2 * np.pi, count)
    distance = _crown_radius(tree, depth)
    radius = clump_ratio[owner] * ((tree["radius"] + distance) / 2) * rng.lognormal(0, 0.25, count)
    radius = radius.clip(*_RADIUS_LIMITS)
    for lobes in LOBES:
        phase = rng.uniform(0, 2 * np.pi, len(plants))[owner]
        distance *= 1 + tree["raggedness"] * np.cos(lobes * angle + phase) / np.sqrt(lobes)
    # The low power puts most clumps near the crown's surface.
    distance *= rng.lognormal(0, tree["raggedness"]) * rng.random(count) ** 0.22
    distance = np.where(leader, 0, np.maximum(distance - 0.6 * radius, 0))

    # Some stands keep thin, dead branches on the stem below the crown.
    dead = ~leader & (rng.random(count) < rng.choice([0, 0.05, 0.15]))
    bare_stem = tree["height"] / tree["length"] - 1  # in crown lengths
    depth[dead] = (1 + bare_stem * rng.uniform(0, 0.9, count))[dead]
    distance[dead] = (0.6 * tree["radius"] * rng.random(count))[dead]
    radius[dead] *= 0.7

    clumps = np.zeros(count, CLUMP)
    clumps["plant"], clumps["r"] = owner, radius
    clumps["rz"] = np.minimum(radius * np.where(leader, 1.3, 0.8), tree["length"] / 2)
    depth[leader] = 0
    clumps["z"] = tree["height"] - np.maximum(depth * tree["length"], clumps["rz"])
    x, y = stem_xy(tree, clumps["z"])
    clumps["x"], clumps["y"] = x + distance * np.cos(angle), y + distance * np.sin(angle)
    cover = np.bincount(owner, radius**2, len(plants))[owner] / tree["radius"] ** 2
    clumps["hits"] = tree["leafiness"] / cover * np.where(leader, 1.5, rng.lognormal(0, 0.3, count))
    clumps["hits"][dead] *= 0.5
    return clumps[leader | wins_space(clumps, plants, rng)]


def _crown_radius(tree: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Return each crown's radius at `depth`, which is a share of its length from the top."""
    widest, power = tree["widest"], tree["fullness"]
    above = (1 - (1 - depth / widest).clip(0, 1) ** power) ** (1 / power)
    below = np.sqrt(1 - 0.75 * ((depth - widest) / (1 - widest)).clip(0, 1) ** 2)  # to half width
    return np.where(depth <= 1, tree["radius"] * above * below, 0)


def wins_space(clumps: np.ndarray, plants: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return False for the clumps that lie deeper inside a neighbour's crown than their own."""
    wins = np.ones(len(clumps), bool)
    if len(plants) <= _COMPETITORS:
        return wins

    def distance_in_radii(tree: np.ndarray) -> np.ndarray:
        """Return how far each clump is from the stem of `tree`, in crown radii at its height."""
        z = clumps["z"]
        dx, dy = (clumps[axis] - tree[axis] - tree[f"lean_{axis}"] * z for axis in "xy")
        radius = _crown_radius(tree, (tree["height"] - z) / tree["length"])
        return np.hypot(dx, dy) / (radius + 0.01)

    positions = np.c_[plants["x"], plants["y"], _HEIGHT_WEIGHT * plants["height"]]
    competitors = KDTree(positions).query(positions, _COMPETITORS + 1)[1][:, 1:]
    interlocking = rng.uniform(0.05, 0.45) * rng.random(len(clumps))
    to_own_stem = distance_in_radii(plants[clumps["plant"]]) * (1 - interlocking)
    for competitor in competitors.T:
        wins &= distance_in_radii(plants[competitor[clumps["plant"]]]) > np.minimum(to_own_stem, 1)
    return wins
