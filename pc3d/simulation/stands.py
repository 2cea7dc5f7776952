"""Where trees stand and how large they are, for each kind of stand."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

CONIFER, BROADLEAF, SNAG, SHRUB = range(4)
FORMS = "conifer", "broadleaf", "snag", "shrub"
_WIDEST_RADIUS = 15  # metres

PLANT = np.dtype(
    [("form", "i1")]
    + [
        (name, "f8")
        for name in (
            *("x", "y"),  # of the stem's foot
            *("height", "radius", "length"),  # of the tree, and of its crown
            "widest",  # where the crown is widest, as a share of its length from the top
            "fullness",  # 1 for a cone, 2 for a dome
            *("lean_x", "lean_y"),  # metres across for each metre up
            "leafiness",  # how many times, on average, foliage meets a pulse through the crown
            "clump",  # the radius of a clump of foliage, as a share of the crown's
            "raggedness",  # how unevenly the branches reach out
        )
    ]
)


@dataclass(frozen=True)
class Stand:
    top_height: float
    conifer_share: float
    cover: float  # crown area that is offered a place, over the ground's area
    unevenness: float  # the shortest canopy trees lack this share of the top height
    spacing: float  # stems keep this share of their summed crown radii apart
    conifer_width: float  # crown radius, as a multiple of the usual one for the height
    broadleaf_width: float
    crown_ratio: float  # crown length over height
    clumping: float = 0.0  # 0 for an even spread, 1 for groups and gaps
    understory: float = 0.0  # cover of small trees
    shrubs: float = 0.0
    snag_share: float = 0.0
    rows: bool = False
    leaf_off: bool = False
    fills_gaps: bool = False  # broadleaves spread until their crowns meet


def _natural(rng: np.random.Generator, conifer_share: float) -> Stand:
    cover = rng.uniform(0.3, 1.7)
    return Stand(
        top_height=rng.uniform(12, 45 if conifer_share > 0.5 else 36),
        conifer_share=conifer_share,
        cover=cover,
        unevenness=rng.uniform(0.2, 0.9),
        spacing=rng.uniform(0.45, 0.8),
        conifer_width=np.exp(rng.uniform(np.log(0.5), np.log(1.6))),
        broadleaf_width=rng.uniform(0.7, 1.7),
        crown_ratio=rng.uniform(0.55, 0.9) - 0.12 * cover,
        clumping=rng.uniform(0, 1),
        understory=rng.choice([0, 0.05, 0.15]),
        shrubs=rng.choice([0, 0.05, 0.25]),
        snag_share=rng.choice([0, 0.02, 0.08]),
        leaf_off=rng.random() < 0.15,
    )


def _broadleaf(rng: np.random.Generator) -> Stand:
    """Closed, with a few gaps. The ranges follow NEON's plots in the eastern United States."""
    return Stand(
        top_height=rng.uniform(10, 38),
        conifer_share=rng.choice([0, 0, 0, 0.1, 0.4]),
        cover=rng.uniform(1, 3.5),
        unevenness=rng.uniform(0.15, 0.7),
        spacing=rng.uniform(0.55, 0.85),
        conifer_width=rng.uniform(0.8, 1.4),
        broadleaf_width=rng.uniform(0.5, 1.2),
        crown_ratio=rng.uniform(0.4, 0.7),
        clumping=rng.uniform(0, 1) ** 2,
        understory=rng.uniform(0.05, 0.6),
        shrubs=rng.choice([0, 0.1, 0.4]),
        snag_share=rng.choice([0, 0.02]),
        leaf_off=rng.random() < 0.12,
        fills_gaps=True,
    )


def _giants(rng: np.random.Generator) -> Stand:
    """Old growth: very tall or very wide trees, over a lower storey."""
    is_conifer = rng.random() < 0.35
    return Stand(
        top_height=rng.uniform(55, 95) if is_conifer else rng.uniform(25, 70),
        conifer_share=float(is_conifer),
        cover=rng.uniform(0.4, 1.6),
        unevenness=rng.uniform(0.15, 0.6),
        spacing=rng.uniform(0.7, 1.1),
        conifer_width=rng.uniform(0.7, 1.3),
        broadleaf_width=rng.uniform(1.3, 2.8),
        crown_ratio=rng.uniform(0.3, 0.6),
        understory=rng.choice([0, 0.1, 0.4]),
        fills_gaps=rng.random() < 0.6,
    )


def _seedlings(rng: np.random.Generator) -> Stand:
    return Stand(
        top_height=rng.uniform(1.2, 4),
        conifer_share=rng.choice([1, 1, 0.5]),
        cover=rng.uniform(0.05, 0.6),
        unevenness=rng.uniform(0.2, 0.6),
        spacing=rng.uniform(0.9, 1.3),
        conifer_width=rng.uniform(0.55, 1.3),
        broadleaf_width=rng.uniform(0.5, 0.8),
        crown_ratio=rng.uniform(0.75, 0.9),
        rows=rng.random() < 0.5,
    )


def _layered(rng: np.random.Generator) -> Stand:
    """Uneven-aged: shade-bearing trees crowd between and under the tall ones."""
    return Stand(
        top_height=rng.uniform(20, 55),
        conifer_share=rng.choice([0.2, 0.5, 0.8, 1, 1]),
        cover=rng.uniform(0.6, 2.2),
        unevenness=rng.uniform(0.65, 0.92),
        spacing=rng.uniform(0.35, 0.65),
        conifer_width=rng.uniform(0.65, 1.4),
        broadleaf_width=rng.uniform(0.8, 1.5),
        crown_ratio=rng.uniform(0.5, 0.8),
        clumping=rng.uniform(0.2, 1),
        understory=rng.uniform(0.05, 0.5),
        shrubs=rng.choice([0, 0.1, 0.3]),
        snag_share=rng.choice([0, 0.03, 0.1]),
        leaf_off=rng.random() < 0.25,
    )


def _closed(rng: np.random.Generator) -> Stand:
    return Stand(
        top_height=rng.uniform(12, 34),
        conifer_share=rng.choice([0, 0.5, 1, 1]),
        cover=rng.uniform(2, 4),
        unevenness=rng.uniform(0.08, 0.35),
        spacing=rng.uniform(0.5, 0.75),
        conifer_width=np.exp(rng.uniform(np.log(0.5), np.log(1.5))),
        broadleaf_width=rng.uniform(0.6, 1.7),
        crown_ratio=rng.uniform(0.3, 0.55),
        understory=rng.choice([0, 0, 0.1]),
        shrubs=rng.choice([0, 0.2]),
        snag_share=rng.choice([0, 0.03]),
    )


def _open(rng: np.random.Generator) -> Stand:
    return Stand(
        top_height=rng.uniform(7, 24),
        conifer_share=rng.choice([0, 0, 0.3]),
        cover=rng.uniform(0.15, 0.6),
        unevenness=rng.uniform(0.3, 0.7),
        spacing=rng.uniform(0.6, 0.95),
        conifer_width=rng.uniform(1.3, 2.2),
        broadleaf_width=rng.uniform(1.7, 3.2),
        crown_ratio=rng.uniform(0.65, 0.85),
        clumping=rng.uniform(0, 0.7),
        shrubs=rng.choice([0, 0.03, 0.15]),
    )


def _plantation(rng: np.random.Generator) -> Stand:
    return Stand(
        top_height=rng.uniform(6, 30),
        conifer_share=rng.choice([1, 1, 0]),
        cover=rng.uniform(0.5, 1.4),
        unevenness=rng.uniform(0.08, 0.3),
        spacing=0.3,
        conifer_width=rng.uniform(0.8, 1.4),
        broadleaf_width=rng.uniform(0.7, 1.2),
        crown_ratio=rng.uniform(0.35, 0.75),
        rows=True,
    )


def _orchard(rng: np.random.Generator) -> Stand:
    return Stand(
        top_height=rng.uniform(3.5, 9),
        conifer_share=0,
        cover=rng.uniform(0.25, 0.85),
        unevenness=rng.uniform(0.1, 0.3),
        spacing=0.3,
        conifer_width=1,
        broadleaf_width=rng.uniform(1.1, 2.1),
        crown_ratio=rng.uniform(0.65, 0.85),
        rows=True,
    )


STANDS: dict[str, Callable[[np.random.Generator], Stand]] = {
    "mixed": lambda rng: _natural(rng, rng.uniform(0.25, 0.75)),
    "conifer": lambda rng: _natural(rng, 1),
    "broadleaf": _broadleaf,
    "layered": _layered,
    "closed": _closed,
    "open": _open,
    "plantation": _plantation,
    "orchard": _orchard,
    "giants": _giants,
    "seedlings": _seedlings,
}


def plant(stand: Stand, size: float, rng: np.random.Generator) -> np.ndarray:
    """The plants of a square of `size` metres, as `PLANT` records."""
    top = stand.top_height
    heights = top * (1 - stand.unevenness), top
    canopy = _storey(stand, size, rng, stand.cover, heights)
    if stand.rows:
        canopy = _in_rows(canopy, size, rng)
    else:
        canopy = canopy[_in_groups(canopy, stand.clumping, rng)]
    small = _storey(
        stand, size, rng, stand.understory, (3, max(3.5, rng.uniform(0.25, 0.55) * top))
    )
    trees = np.concatenate([canopy, small])
    trees = trees[_with_room(trees, stand.spacing)]
    dead = rng.random(len(trees)) < stand.snag_share
    trees["form"][dead] = SNAG
    trees["radius"][dead] *= rng.uniform(0.3, 0.7, dead.sum())
    trees["leafiness"][dead] *= 0.35
    shrubs = _storey(stand, size, rng, 0.3 * stand.shrubs, (0.4, np.clip(top / 9, 1.5, 3.2)))
    shrubs["form"], shrubs["fullness"], shrubs["clump"] = SHRUB, 2, 0.45
    shrubs["length"], shrubs["radius"] = shrubs["height"], rng.uniform(0.5, 1.8, len(shrubs))
    return np.concatenate([trees, shrubs])


def _storey(
    stand: Stand, size: float, rng: np.random.Generator, cover: float, heights: tuple[float, float]
) -> np.ndarray:
    """Trees at random places, until their crowns add up to `cover`."""
    count = int(3 * cover * size**2 / (1 + 0.1 * heights[0])) + 1

    def varied(low: float, high: float, spread: float) -> np.ndarray:
        """A value that the stand shares, give or take for each tree."""
        return rng.uniform(low, high) * rng.lognormal(0, spread, count)

    trees = np.zeros(count, PLANT)
    conifer = rng.random(count) < stand.conifer_share
    skew = rng.uniform(0.6, 2.2) if stand.unevenness > 0.5 else 0.8
    height = heights[0] + (heights[1] - heights[0]) * rng.random(count) ** skew
    trees["form"], trees["height"] = np.where(conifer, CONIFER, BROADLEAF), height
    trees["x"], trees["y"] = rng.uniform(0, size, (2, count))
    trees["radius"] = rng.lognormal(0, 0.08 if stand.rows else 0.2, count) * np.where(
        conifer,
        stand.conifer_width * (0.45 + 0.075 * height),
        stand.broadleaf_width * (0.7 + 0.11 * height),
    )
    trees["radius"] = trees["radius"].clip(max=_WIDEST_RADIUS)
    ratio = stand.crown_ratio * np.where(conifer, 1.1, 0.85) * rng.lognormal(0, 0.13, count)
    trees["length"] = height * ratio.clip(0.15, 0.93)
    for name, of_conifers, of_broadleaves in (
        ("widest", varied(0.6, 0.95, 0.1), varied(0.35, 0.7, 0.15)),
        ("fullness", varied(0.95, 1.7, 0.1), varied(1.6, 2.6, 0.1)),
        ("leafiness", varied(1.5, 5, 0.25), varied(2, 6, 0.25) * (0.15 if stand.leaf_off else 1)),
        ("clump", varied(0.16, 0.3, 0.1), varied(0.17, 0.4, 0.15)),
        ("raggedness", varied(0.06, 0.22, 0.2), varied(0.06, 0.24, 0.2)),
    ):
        trees[name] = np.where(conifer, of_conifers, of_broadleaves)
    trees["widest"] = trees["widest"].clip(0.2, 0.95)
    lean = rng.uniform(0.005, 0.035) * np.where(conifer, 1, 1.8)
    trees["lean_x"], trees["lean_y"] = rng.normal(0, 1, (2, count)) * lean
    return trees[np.cumsum(np.pi * trees["radius"] ** 2) <= cover * size**2]


def _in_rows(trees: np.ndarray, size: float, rng: np.random.Generator) -> np.ndarray:
    if not len(trees):
        return trees
    step, stretch = size / np.sqrt(len(trees)), rng.uniform(1, 1.35)
    reach = int(size / step * stretch) + 1
    along, across = np.mgrid[-reach:reach, -reach:reach].reshape(2, -1) * step
    places = (along / stretch + 1j * across * stretch) * np.exp(1j * rng.uniform(0, np.pi))
    xy = np.c_[places.real, places.imag] + size / 2 + rng.normal(0, 0.05 * step, (len(places), 2))
    xy = xy[((xy >= 0) & (xy < size)).all(1) & (rng.random(len(xy)) > rng.uniform(0, 0.15))]
    trees = rng.choice(trees, len(xy))
    trees["x"], trees["y"] = xy.T
    return trees


def _in_groups(trees: np.ndarray, clumping: float, rng: np.random.Generator) -> np.ndarray:
    """Which trees are left when gaps open in a pattern some tens of metres wide."""
    waves, phases = rng.normal(0, 0.18, (2, 6)), rng.uniform(0, 2 * np.pi, 6)
    pattern = np.sin(np.c_[trees["x"], trees["y"]] @ waves + phases).sum(1)
    return rng.random(len(trees)) > clumping / (1 + np.exp(2 * pattern + 1.5))


def _with_room(trees: np.ndarray, spacing: float) -> np.ndarray:
    """Which trees find room, first come first served. Crowns in different storeys need less."""
    xy, radius, height = np.c_[trees["x"], trees["y"]], trees["radius"], trees["height"]
    pairs = KDTree(xy).query_pairs(2 * spacing * radius.max(initial=0), output_type="ndarray")
    first, second = pairs[np.argsort(pairs[:, 1], kind="stable")].T
    base = height - trees["length"]
    level = np.minimum(height[first], height[second]) > np.maximum(base[first], base[second])
    likeness = np.minimum(height[first], height[second]) / np.maximum(height[first], height[second])
    needed = np.where(level, spacing * (radius[first] + radius[second]) * likeness**0.3, 1)
    crowded = np.hypot(*(xy[first] - xy[second]).T) < needed
    kept = [True] * len(trees)
    for earlier, later in zip(first[crowded].tolist(), second[crowded].tolist(), strict=True):
        if kept[earlier]:
            kept[later] = False
    return np.array(kept, bool)
