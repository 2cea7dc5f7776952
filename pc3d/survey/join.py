"""Joining tiles' results: one id for each tree, and labels in the input's order."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from cuda_ops.kernel import serial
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


def join(results: Iterable[TileResult], count: int, profile: Profile) -> Joined:
    # A point that no tile takes is a stray.
    heights, classes = np.full(count, np.nan, np.float32), np.full(count, NOISE, np.uint8)
    labels, tiles, gone = np.zeros(count, np.int32), [], np.empty(0)
    # Until all trees are known, a label is a place in the tiles' lists of tops, end to end.
    tops, sizes, first = [np.array([-1])], [np.array([0])], 1
    for tile in results:
        counts = np.zeros(len(tile.tops), np.int64)
        given = tile.index, tile.heights, tile.classes, tile.labels
        _scatter(*given, first, heights, classes, labels, counts)
        tops.append(tile.tops)
        sizes.append(counts)
        first += len(counts)
        tiles.append(replace(tile, index=gone, heights=gone, classes=gone, labels=gone))

    parts = [tile.trees for tile in tiles] or [{**no_trees(), "top": np.empty(0, np.int32)}]
    trees = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = np.lexsort((trees["height_m"], trees["x"], -trees["y"]))
    trees = {name: values[order] for name, values in trees.items()}
    ids = _ids_of(np.concatenate(tops), trees["top"])
    for part in np.array_split(labels, count // 250_000 + 1):
        part[:] = ids.take(part)
    points = np.bincount(ids, np.concatenate(sizes), len(order) + 1)[1:].astype(np.int64)
    trees |= {"tree_id": np.arange(1, len(order) + 1, dtype=np.int32), "points": points}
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


def _ids_of(tops: np.ndarray, listed: np.ndarray) -> np.ndarray:
    """Each top's row in `listed`, from 1. One that its own tile did not take for a top gets 0."""
    order = np.argsort(listed)
    at = np.searchsorted(listed[order], tops)
    found = np.append(listed[order], -2)[at] == tops
    return (np.append(order + 1, 0)[at] * found).astype(np.int32)


@serial
def _scatter(
    index: np.ndarray,
    heights: np.ndarray,
    classes: np.ndarray,
    labels: np.ndarray,
    first: int,
    all_heights: np.ndarray,
    all_classes: np.ndarray,
    all_labels: np.ndarray,
    counts: np.ndarray,
) -> None:
    for i in range(len(index)):
        all_heights[index[i]], all_classes[index[i]] = heights[i], classes[i]
        if labels[i] >= 0:
            all_labels[index[i]] = first + labels[i]
            counts[labels[i]] += 1
