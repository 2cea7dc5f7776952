"""Draws the plants of a stand: where each plant stands, and the size and shape of its crown."""

import numpy as np
from scipy.spatial import KDTree

from pc3d.simulation.stands import BROADLEAF, CONIFER, SHRUB, SNAG, Stand

_MEASURES = (
    "x",  # metres, of the stem's foot
    "y",
    "height",  # metres, of the plant
    "radius",  # metres, of its crown
    "length",  # metres, of its crown
    "widest",  # where the crown is widest, as a share of its length from the top
    "fullness",  # 1 for a cone, 2 for a dome
    "lean_x",  # metres across for each metre up
    "lean_y",
    "leafiness",  # how many times, on average, foliage meets a pulse through the crown
    "clump",  # the radius of a clump of foliage, as a share of the crown's radius
    "raggedness",  # how unevenly the branches reach out
)
PLANT = np.dtype([("form", "i1"), *((name, "f8") for name in _MEASURES)])

_CONIFER_RADIUS = np.poly1d([0.075, 0.45])  # the usual crown radius for a height, in metres
_BROADLEAF_RADIUS = np.poly1d([0.11, 0.7])  # the same for a broadleaf
_MAX_RADIUS = 15  # metres
_SNAG_LEAFINESS = 0.35  # of a living tree's leafiness
_LEAF_OFF_LEAFINESS = 0.15  # of a broadleaf's leafiness in summer
_GAP_WAVENUMBER = 0.18  # radians a metre, which makes gaps some tens of metres wide
_STOREY_DISTANCE = 1  # metres between the stems of trees whose crowns are in different storeys


def draw_plants(stand: Stand, size: float, rng: np.random.Generator) -> np.ndarray:
    """Return the trees and shrubs of a square of `size` metres, as `PLANT` records."""
    top = stand.top_height
    canopy = _draw_storey(stand, size, rng, stand.cover, top * (1 - stand.unevenness), top)
    if stand.rows:
        canopy = _plant_in_rows(canopy, size, rng)
    else:
        canopy = _open_gaps(canopy, stand.clumping, rng)
    understory_top = max(3.5, rng.uniform(0.25, 0.55) * top)
    understory = _draw_storey(stand, size, rng, stand.understory, 3, understory_top)
    trees = _thin(np.concatenate([canopy, understory]), stand.spacing)
    dead = rng.random(len(trees)) < stand.snag_share
    trees["form"][dead] = SNAG
    trees["radius"][dead] *= rng.uniform(0.3, 0.7, dead.sum())
    trees["leafiness"][dead] *= _SNAG_LEAFINESS
    shrub_top = np.clip(top / 9, 1.5, 3.2)
    shrubs = _draw_storey(stand, size, rng, 0.3 * stand.shrubs, 0.4, shrub_top)
    shrubs["form"], shrubs["fullness"], shrubs["clump"] = SHRUB, 2, 0.45
    shrubs["length"], shrubs["radius"] = shrubs["height"], rng.uniform(0.5, 1.8, len(shrubs))
    return np.concatenate([trees, shrubs])


def stem_xy(plants: np.ndarray, height: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Return the x and the y of the leaning stems, `height` metres above their feet."""
    return plants["x"] + plants["lean_x"] * height, plants["y"] + plants["lean_y"] * height


def _draw_storey(
    stand: Stand, size: float, rng: np.random.Generator, cover: float, low: float, high: float
) -> np.ndarray:
    """Draw trees of `low` to `high` metres at random places, until their crowns reach `cover`."""
    count = int(3 * cover * size**2 / (1 + 0.1 * low)) + 1  # more trees than the cover needs

    def vary(least: float, most: float, spread: float) -> np.ndarray:
        """Draw a value for the whole stand, and scatter it from tree to tree."""
        return rng.uniform(least, most) * rng.lognormal(0, spread, count)

    trees = np.zeros(count, PLANT)
    conifer = rng.random(count) < stand.conifer_share
    skew = rng.uniform(0.6, 2.2) if stand.unevenness > 0.5 else 0.8
    height = low + (high - low) * rng.random(count) ** skew
    trees["form"], trees["height"] = np.where(conifer, CONIFER, BROADLEAF), height
    trees["x"], trees["y"] = rng.uniform(0, size, (2, count))
    radius = np.where(conifer, _CONIFER_RADIUS(height), _BROADLEAF_RADIUS(height))
    radius *= np.where(conifer, stand.conifer_width, stand.broadleaf_width)
    radius *= rng.lognormal(0, 0.08 if stand.rows else 0.2, count)
    trees["radius"] = radius.clip(max=_MAX_RADIUS)
    crown_ratio = stand.crown_ratio * np.where(conifer, 1.1, 0.85) * rng.lognormal(0, 0.13, count)
    trees["length"] = height * crown_ratio.clip(0.15, 0.93)
    season = _LEAF_OFF_LEAFINESS if stand.leaf_off else 1
    for name, of_conifers, of_broadleaves in (
        ("widest", vary(0.6, 0.95, 0.1), vary(0.35, 0.7, 0.15)),
        ("fullness", vary(0.95, 1.7, 0.1), vary(1.6, 2.6, 0.1)),
        ("leafiness", vary(1.5, 5, 0.25), vary(2, 6, 0.25) * season),
        ("clump", vary(0.16, 0.3, 0.1), vary(0.17, 0.4, 0.15)),
        ("raggedness", vary(0.06, 0.22, 0.2), vary(0.06, 0.24, 0.2)),
    ):
        trees[name] = np.where(conifer, of_conifers, of_broadleaves)
    trees["widest"] = trees["widest"].clip(0.2, 0.95)
    lean_spread = rng.uniform(0.005, 0.035) * np.where(conifer, 1, 1.8)
    trees["lean_x"], trees["lean_y"] = rng.normal(0, 1, (2, count)) * lean_spread
    return trees[np.cumsum(np.pi * trees["radius"] ** 2) <= cover * size**2]


def _plant_in_rows(trees: np.ndarray, size: float, rng: np.random.Generator) -> np.ndarray:
    """Return about as many of the trees, on a turned grid in which a few places stay empty."""
    if not len(trees):
        return trees
    step, stretch = size / np.sqrt(len(trees)), rng.uniform(1, 1.35)
    reach = int(size / step * stretch) + 1
    along, across = np.mgrid[-reach:reach, -reach:reach].reshape(2, -1) * step
    nodes = (along / stretch + 1j * across * stretch) * np.exp(1j * rng.uniform(0, np.pi))
    xy = np.c_[nodes.real, nodes.imag] + size / 2 + rng.normal(0, 0.05 * step, (len(nodes), 2))
    survives = rng.random(len(xy)) > rng.uniform(0, 0.15)
    xy = xy[((xy >= 0) & (xy < size)).all(1) & survives]
    trees = rng.choice(trees, len(xy))
    trees["x"], trees["y"] = xy.T
    return trees


def _open_gaps(trees: np.ndarray, clumping: float, rng: np.random.Generator) -> np.ndarray:
    """Return the trees that are left when gaps open in the troughs of six random waves."""
    waves, phases = rng.normal(0, _GAP_WAVENUMBER, (2, 6)), rng.uniform(0, 2 * np.pi, 6)
    pattern = np.sin(np.c_[trees["x"], trees["y"]] @ waves + phases).sum(1)
    mortality = clumping / (1 + np.exp(2 * pattern + 1.5))
    return trees[rng.random(len(trees)) > mortality]


def _thin(trees: np.ndarray, spacing: float) -> np.ndarray:
    """Return the trees that find room, first come first served. Unequal trees need less room."""
    xy, radius, height = np.c_[trees["x"], trees["y"]], trees["radius"], trees["height"]
    pairs = KDTree(xy).query_pairs(2 * spacing * radius.max(initial=0), output_type="ndarray")
    pairs = pairs[np.argsort(pairs[:, 1], kind="stable")]
    shorter, taller = height[pairs].min(1), height[pairs].max(1)
    same_storey = shorter > (height - trees["length"])[pairs].max(1)
    needed = spacing * radius[pairs].sum(1) * (shorter / taller) ** 0.3
    dx, dy = (xy[pairs[:, 0]] - xy[pairs[:, 1]]).T
    crowded = np.hypot(dx, dy) < np.where(same_storey, needed, _STOREY_DISTANCE)
    has_room = [True] * len(trees)
    for earlier, later in pairs[crowded].tolist():
        if has_room[earlier]:
            has_room[later] = False
    return trees[np.array(has_room, bool)]
