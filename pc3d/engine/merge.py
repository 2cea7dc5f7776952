"""Joining tiles' results: one id for each tree, from north to south. All stays on disk."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from pathlib import Path

import numpy as np

from pc3d.engine.store import SLAB_BITS
from pc3d.engine.tile_files import TileFile
from pc3d.engine.tiling import Cut
from pc3d.errors import Pc3dError
from pc3d.io.mosaic import Mosaic
from pc3d.tree_table import COLUMNS, Columns, empty_tree_table

MOST_TREES = 2**31 - 2  # treeID has 32 bits, and lidR takes the largest for no tree


@dataclass(frozen=True)
class Ids:
    """Where a tile's file is, and the id of each tree that its labels refer to."""

    tile: Path
    path: Path
    start: int
    count: int

    def read(self) -> np.ndarray:
        return np.fromfile(self.path, np.int32, self.count, offset=4 * self.start)


class Joined:
    def __init__(self, tiles: list[TileFile], cut: Cut, path: Path) -> None:
        """The ids are kept at `path`."""
        self.tiles = sorted(tiles, key=lambda one: (-one.core[1], one.core[0]))
        self._bands = [list(band) for _, band in groupby(self.tiles, lambda one: one.core[1])]
        self._firsts = np.cumsum([1, *(sum(t.about["trees"] for t in one) for one in self._bands)])
        self.count = int(self._firsts[-1]) - 1
        self.blank = sum(one.about["blank"] for one in tiles)  # trees without a height
        self.stems, self.diameters = (
            sum(one.about[name] for one in tiles) for name in ("stems", "diameters")
        )
        self.has_terrain = any(one.about["has_terrain"] for one in tiles)
        if self.count > MOST_TREES:
            raise Pc3dError(f"{self.count:,} trees; the limit is {MOST_TREES:,}. Use --area")
        self._points = np.zeros(self.count + 1, np.int32)
        self._ids: dict[Path, Ids] = {}
        self._number(path, cut.buffer)

    def parts(self, size: int) -> Iterator[Columns]:
        """The table, so many rows at a time, with each `crown` as WKB. There is at least one."""
        for first in range(1, max(self.count, 1) + 1, size):
            bands = np.searchsorted(self._firsts, [first, first + size - 1], "right") - 1
            tiles = [one for band in self._bands[bands[0] : bands[1] + 1] for one in band]
            yield self._rows(tiles, first, first + size)

    def within(self, boxes: np.ndarray) -> Columns:
        """The rows of all tiles that touch one of the (n, 4) boxes."""
        tiles = [
            one
            for one in self.tiles
            if ((boxes[:, :2] <= one.core[2:]) & (boxes[:, 2:] >= one.core[:2])).all(1).any()
        ]
        return self._rows(tiles, 1, self.count + 1)

    def middle(self) -> np.ndarray | None:
        """The x, y of a tree near the middle of them all."""
        if not (tiles := [one for one in self.tiles if one.about["trees"]]):
            return None
        tile = tiles[_most_central(np.array([one.core for one in tiles]))]
        tops = np.column_stack(tile.read("x", "y"))
        return tops[_most_central(tops)]

    def mosaic(self, name: str, otherwise: float = 1.0) -> Mosaic:
        """`otherwise` is the cell of one with no data."""
        tiles = [one for one in self.tiles if name in one.about["rasters"]]
        cell = tiles[0].about["rasters"][name][0] if tiles else otherwise
        return Mosaic(cell, [one.patch(name) for one in tiles])

    def own_ids(self, tile: TileFile) -> np.ndarray:
        return self._ids[tile.path].read()[tile.read("owned")[0]]

    def labels_of(self, file: int) -> dict[int, list[Ids]]:
        """For each slab of an input, the tiles that have labelled its points."""
        return dict(self._by_file[file])

    @cached_property
    def sample(self) -> list[np.ndarray]:
        """The heights and classes of some points from all over."""
        parts = [one.read("sampled_heights", "sampled_classes") for one in self.tiles]
        return [np.concatenate(each) for each in zip([np.empty(0)] * 2, *parts, strict=True)]

    @property
    def seconds(self) -> Counter[str]:
        """By stage, summed over tiles."""
        return sum((Counter(one.about["seconds"]) for one in self.tiles), Counter())

    @cached_property
    def _by_file(self) -> dict[int, dict[int, list[Ids]]]:
        found: dict[int, dict[int, list[Ids]]] = defaultdict(lambda: defaultdict(list))
        for tile in self.tiles:
            for key in tile.about["slabs"]:
                found[key >> SLAB_BITS][key].append(self._ids[tile.path])
        return found

    def _number(self, path: Path, buffer: int) -> None:
        """Band by band, since a tile sees only the trees of the bands within its buffer."""
        spans = np.array([band[0].core[1::2] for band in self._bands]).reshape(-1, 2)

        @lru_cache(12)
        def listed(band: int) -> tuple[np.ndarray, np.ndarray]:
            """The tops of a band's own trees, sorted, and their ids."""
            parts = [one.read("tops", "owned", "x", "y", "height_m") for one in self._bands[band]]
            owned = ([tops[own], *rest] for tops, own, *rest in parts)
            tops, x, y, heights = map(np.concatenate, zip(*owned, strict=True))
            tops = tops[np.lexsort((heights, x, -y))]
            return np.sort(tops), self._firsts[band] + np.argsort(tops)

        with path.open("wb") as stream:
            for band, (south, north) in zip(self._bands, spans, strict=True):
                near = np.flatnonzero(
                    (spans[:, 0] < north + buffer) & (spans[:, 1] > south - buffer)
                )
                for tile in band:
                    tops, counts = tile.read("tops", "counts")
                    ids = sum(_looked_up(tops, *listed(one)) for one in near.tolist())
                    self._points[ids] += counts * (ids > 0)
                    self._ids[tile.path] = Ids(tile.path, path, stream.tell() // 4, len(tops))
                    stream.write(np.asarray(ids, np.int32).data)

    def _rows(self, tiles: list[TileFile], first: int, stop: int) -> Columns:
        parts = []
        for tile in tiles:
            ids = self.own_ids(tile)
            if (wanted := (ids >= first) & (ids < stop)).any():
                parts.append(tile.rows(wanted) | {"tree_id": ids[wanted]})
        none = self.tiles[0].rows(np.s_[:0]) if self.tiles else empty_tree_table()
        parts = parts or [none | {"tree_id": np.empty(0, np.int32)}]
        order = np.argsort(np.concatenate([one["tree_id"] for one in parts]))
        trees = {name: np.concatenate([one[name] for one in parts])[order] for name in parts[0]}
        trees["points"] = self._points[trees["tree_id"]].astype(np.int64)
        return {name: trees[name] for name in (*COLUMNS, *trees)}


def _most_central(places: np.ndarray) -> int:
    return int(np.linalg.norm(places - np.median(places, axis=0), axis=1).argmin())


def _looked_up(tops: np.ndarray, listed: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """A top that its own tile did not take for one gets 0."""
    if not len(listed):
        return np.zeros(len(tops), np.int64)
    at = np.searchsorted(listed, tops).clip(max=len(listed) - 1)
    return ids[at] * (listed[at] == tops)
