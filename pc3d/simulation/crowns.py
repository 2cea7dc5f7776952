"""Crowns as clumps of foliage, which give way to their neighbours."""

import numpy as np
from scipy.spatial import KDTree

from pc3d.simulation.stands import BROADLEAF

# An ellipsoid. `z` is above the plant's foot, and `hits` is per pulse through it, on average.
CLUMP = np.dtype([("plant", "i4"), *((name, "f8") for name in ("x", "y", "z", "r", "rz", "hits"))])

_RIVALS = 6


def grow_foliage(plants: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The `CLUMP` records of all plants. Each has one clump that touches its top."""
    slender = np.clip(plants["length"] / plants["radius"], 1, 6)
    # Clumps have a largest size, so wide crowns need more of them.
    share = np.minimum(plants["clump"], 1.5 / plants["radius"])
    filled = rng.uniform(0.9, 1.8) * np.where(plants["form"] == BROADLEAF, 1.6, 1)
    counts = np.clip(filled * (1 + slender / 2) / share**2, 8, 260).astype(int)
    owner = np.repeat(np.arange(len(plants)), counts)
    tree, count = plants[owner], len(owner)
    leader = np.diff(owner, prepend=-1) > 0

    depth = rng.random(count) ** np.where(tree["form"] == BROADLEAF, 1.25, 0.8)
    angle = rng.uniform(0, 2 * np.pi, count)
    reach = _profile(tree, depth)
    r = share[owner] * (0.5 * tree["radius"] + 0.5 * reach) * rng.lognormal(0, 0.25, count)
    r = r.clip(0.15, 2.2)
    for lobes in (1, 2, 3, 5):
        phase = rng.uniform(0, 2 * np.pi, len(plants))[owner]
        reach *= 1 + tree["raggedness"] * np.cos(lobes * angle + phase) / np.sqrt(lobes)
    reach *= rng.lognormal(0, tree["raggedness"]) * rng.random(count) ** 0.22
    reach = np.where(leader, 0, np.maximum(reach - 0.6 * r, 0))

    # Some stands keep thin, dead branches on the stem below the crown.
    dead = ~leader & (rng.random(count) < rng.choice([0, 0.05, 0.15]))
    stem = tree["height"] / tree["length"] - 1
    depth[dead] = (1 + stem * rng.uniform(0, 0.9, count))[dead]
    reach[dead], r[dead] = (0.6 * tree["radius"] * rng.random(count))[dead], 0.7 * r[dead]

    clumps = np.zeros(count, CLUMP)
    clumps["plant"], clumps["r"] = owner, r
    clumps["rz"] = np.minimum(r * np.where(leader, 1.3, 0.8), tree["length"] / 2)
    clumps["z"] = tree["height"] - np.maximum(~leader * depth * tree["length"], clumps["rz"])
    clumps["x"] = tree["x"] + tree["lean_x"] * clumps["z"] + reach * np.cos(angle)
    clumps["y"] = tree["y"] + tree["lean_y"] * clumps["z"] + reach * np.sin(angle)
    shade = np.bincount(owner, r**2, len(plants))[owner] / tree["radius"] ** 2
    clumps["hits"] = tree["leafiness"] / shade * np.where(leader, 1.5, rng.lognormal(0, 0.3, count))
    clumps["hits"][dead] *= 0.5
    return clumps[leader | holds_its_space(clumps, plants, rng)]


def _profile(tree: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """The crown's radius at `depth`, a share of its length from the top."""
    widest, power = tree["widest"], tree["fullness"]
    above = (1 - (1 - depth / widest).clip(0, 1) ** power) ** (1 / power)
    below = np.sqrt(1 - 0.75 * ((depth - widest) / (1 - widest)).clip(0, 1) ** 2)
    return tree["radius"] * above * below * (depth <= 1)


def holds_its_space(clumps: np.ndarray, plants: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """False for clumps that lie deeper inside a neighbour's crown than inside their own."""
    holds = np.ones(len(clumps), bool)
    if len(plants) <= _RIVALS:
        return holds

    def remoteness(tree: np.ndarray) -> np.ndarray:
        z = clumps["z"]
        dx, dy = (clumps[axis] - tree[axis] - tree[f"lean_{axis}"] * z for axis in "xy")
        return np.hypot(dx, dy) / (_profile(tree, (tree["height"] - z) / tree["length"]) + 0.01)

    # Height counts as distance, so that a tree's rivals are those of its own storey.
    places = np.c_[plants["x"], plants["y"], 0.3 * plants["height"]]
    rivals = KDTree(places).query(places, _RIVALS + 1)[1]
    interlocking = rng.uniform(0.05, 0.45)
    own = remoteness(plants[clumps["plant"]]) * (1 - interlocking * rng.random(len(clumps)))
    for rival in rivals.T[1:]:
        holds &= remoteness(plants[rival[clumps["plant"]]]) > np.minimum(own, 1)
    return holds
