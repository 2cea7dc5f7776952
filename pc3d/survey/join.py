"""Joining tiles' results: one id for each tree, and labels in the input's order."""

from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from pc3d.io.mosaic import Mosaic
from pc3d.profile import Profile
from pc3d.survey.tiles import TileResult
from pc3d.terrain.classes import NOISE
from pc3d.trees.attributes import COLUMNS, Columns, no_trees

_COORDINATES = "x", "y", "xmin", "ymin", "xmax", "ymax"


@dataclass(frozen=True)
class Joined:
    trees: Columns
    crowns: np.ndarray
    labels: np.ndarray
    heights: np.ndarray
    classes: np.ndarray
    dtm: Mosaic
    chm: Mosaic
    seconds: Counter[str]  # by stage, summed over tiles


def join(results: Iterable[TileResult], count: int, profile: Profile, pool: Executor) -> Joined:
    # A point that no tile takes is a stray.
    heights, classes = np.full(count, np.nan, np.float32), np.full(count, NOISE, np.uint8)
    tiles = []
    for tile in results:
        heights[tile.index], classes[tile.index] = tile.heights, tile.classes
        tiles.append(replace(tile, heights=np.empty(0), classes=np.empty(0)))

    parts = [tile.trees for tile in tiles] or [{**no_trees(), "top": np.empty(0, np.int32)}]
    trees = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = np.lexsort((trees["height_m"], trees["x"], -trees["y"]))
    trees = {name: values[order] for name, values in trees.items()}
    by_top = np.argsort(trees["top"])
    tops, ids = np.append(trees["top"][by_top], count), np.append(by_top + 1, 0).astype(np.int32)
    labels = np.zeros(count, np.int32)

    def label(tile: TileResult) -> tuple[np.ndarray, np.ndarray]:
        # A top that its own tile did not take for one has no id.
        at = np.searchsorted(tops, tile.tops)
        id_of = np.append(np.int32(0), ids[at] * (tops[at] == tile.tops))
        labels[tile.index] = id_of.take(tile.labels + 1)
        return id_of, np.bincount(tile.labels + 1, minlength=len(id_of))

    points = np.zeros(len(ids), np.int64)
    for id_of, counts in pool.map(label, tiles):
        np.add.at(points, id_of, counts)
    trees |= {"tree_id": np.arange(1, len(ids), dtype=np.int32), "points": points[1:]}
    return Joined(
        {name: _rounded(name, trees[name]) for name in COLUMNS},
        trees["crown"],
        labels,
        heights,
        classes,
        Mosaic(profile.terrain_cell, [tile.dtm for tile in tiles if tile.dtm]),
        Mosaic(profile.canopy_cell, [tile.chm for tile in tiles if tile.chm]),
        sum((tile.clock.seconds for tile in tiles), Counter()),
    )


def _rounded(name: str, values: np.ndarray) -> np.ndarray:
    return values.round(3 if name in _COORDINATES else 2) if values.dtype.kind == "f" else values
