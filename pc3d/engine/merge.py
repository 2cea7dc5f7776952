"""Merging the tiles' results, which stay on disk. Trees get their ids from north to south."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pc3d.engine.store import CHUNK_BITS
from pc3d.engine.tile_files import TileFile
from pc3d.engine.tiling import Tiling
from pc3d.errors import Pc3dError
from pc3d.io.mosaic import Mosaic
from pc3d.tree_table import COLUMNS, Columns, empty_tree_table

MAX_TREES = 2**31 - 2  # treeID has 32 bits, and lidR takes the largest value for no tree


@dataclass(frozen=True)
class TileIds:
    """Where to find the id of each tree that a tile's labels refer to."""

    tile_path: Path
    ids_path: Path
    start: int
    count: int

    def read(self) -> np.ndarray:
        """Return the ids, with 0 for a tree that is not in the tree table."""
        return np.fromfile(self.ids_path, np.int32, self.count, offset=4 * self.start)


class PointSample(NamedTuple):
    """The results for some points, by which the stages check a job as a whole."""

    heights: np.ndarray  # NaN where there is no terrain
    classes: np.ndarray
    is_guess: np.ndarray  # the height is blank in the outputs, because it may be wrong


class MergedTiles:
    """The results of all tiles, as one table of trees and one raster of each name."""

    def __init__(
        self,
        tiles: list[TileFile],
        tiling: Tiling,
        ids_path: Path,
        resumed: int,
        failures: list[str],
    ) -> None:
        self.tiles = sorted(tiles, key=lambda tile: (-tile.core[1], tile.core[0]))
        self.tiling, self.resumed, self.failures = tiling, resumed, failures
        # A band is a row of tiles from west to east.
        self._bands = [list(band) for _, band in groupby(self.tiles, lambda tile: tile.core[1])]
        band_sizes = (sum(tile.summary.trees for tile in band) for band in self._bands)
        self._first_ids = np.cumsum([1, *band_sizes])
        self.tree_count = int(self._first_ids[-1]) - 1
        if self.tree_count > MAX_TREES:
            raise Pc3dError(
                f"the survey has {self.tree_count:,} trees, and the limit is {MAX_TREES:,}; "
                "process the survey in parts with --area"
            )
        self._point_counts = np.zeros(self.tree_count + 1, np.int32)
        self.ids: dict[Path, TileIds] = {}  # by the tile's path
        self._assign_ids(ids_path)

    def batches(self, size: int) -> Iterator[Columns]:
        """Yield the tree table in at least one batch of rows, with each `crown` as WKB."""
        for first in range(1, max(self.tree_count, 1) + 1, size):
            low, high = np.searchsorted(self._first_ids, [first, first + size - 1], "right") - 1
            tiles = [tile for band in self._bands[low : high + 1] for tile in band]
            yield self._rows(tiles, first, first + size)

    def trees_near(self, boxes: np.ndarray) -> Columns:
        """Return the trees of all tiles that touch one of the (n, 4) boxes."""
        tiles = [
            tile
            for tile in self.tiles
            if ((boxes[:, :2] <= tile.core[2:]) & (boxes[:, 2:] >= tile.core[:2])).all(1).any()
        ]
        return self._rows(tiles, 1, self.tree_count + 1)

    def central_tree(self) -> np.ndarray | None:
        """Return the x and y of a tree near the middle of all trees, or None if there are none."""
        if not (tiles := [tile for tile in self.tiles if tile.summary.trees]):
            return None
        tile = tiles[_most_central(np.array([tile.core for tile in tiles]))]
        tops = np.column_stack(tile.read("x", "y"))
        return tops[_most_central(tops)]

    def mosaic(self, name: str, empty_cell: float = 1.0) -> Mosaic:
        """Return a raster of the whole survey. A raster without data has cells of `empty_cell`."""
        tiles = [tile for tile in self.tiles if name in tile.summary.rasters]
        cell = tiles[0].summary.rasters[name][0] if tiles else empty_cell
        return Mosaic(cell, [tile.patch(name) for tile in tiles])

    def valid_area(self, raster: str) -> float:
        """Return the square metres in which a raster has data."""
        rasters = (tile.summary.rasters for tile in self.tiles)
        return float(sum(summary[raster][2] for summary in rasters if raster in summary))

    def valid_rows(self, column: str) -> int:
        """Return the number of trees that have a value in a column."""
        return sum(tile.summary.columns.get(column, 0) for tile in self.tiles)

    @cached_property
    def sample(self) -> PointSample:
        """Some points from all over the survey."""
        names = "sampled_heights", "sampled_classes", "sampled_guesses"
        samples = [[np.empty(0, bool)] * 3, *(tile.read(*names) for tile in self.tiles)]
        return PointSample(*map(np.concatenate, zip(*samples, strict=True)))

    @property
    def seconds(self) -> Counter[str]:
        """The time of each step, summed over the tiles."""
        return sum((Counter(tile.summary.seconds) for tile in self.tiles), Counter())

    @cached_property
    def tiles_by_chunk(self) -> dict[int, dict[int, list[TileIds]]]:
        """The tiles that have labelled points of each chunk, by file and then by chunk."""
        by_file: dict[int, dict[int, list[TileIds]]] = defaultdict(dict)
        for tile in self.tiles:
            for key in tile.summary.chunks:
                by_file[key >> CHUNK_BITS].setdefault(key, []).append(self.ids[tile.path])
        return by_file

    def _assign_ids(self, path: Path) -> None:
        """Work band by band, since a tile sees only the trees of the bands within its buffer."""
        spans = np.array([band[0].core[1::2] for band in self._bands]).reshape(-1, 2)
        buffer = self.tiling.buffer

        @lru_cache(12)
        def listed_trees(band: int) -> tuple[np.ndarray, np.ndarray]:
            """Return the sorted keys of the tops that a band owns, and their ids."""
            parts = [tile.read("tops", "owned", "x", "y", "height_m") for tile in self._bands[band]]
            columns = ([tops[owned], *rest] for tops, owned, *rest in parts)
            tops, x, y, heights = map(np.concatenate, zip(*columns, strict=True))
            tops = tops[np.lexsort((heights, x, -y))]
            return np.sort(tops), self._first_ids[band] + np.argsort(tops)

        with path.open("wb") as stream:
            for band, (south, north) in zip(self._bands, spans, strict=True):
                is_near = (spans[:, 0] < north + buffer) & (spans[:, 1] > south - buffer)
                for tile in band:
                    tops, point_counts = tile.read("tops", "point_counts")
                    ids = np.zeros(len(tops), np.int32)  # stays 0 for a top that no tile lists
                    for listed, listed_ids in map(listed_trees, np.flatnonzero(is_near).tolist()):
                        if len(listed):
                            index = np.searchsorted(listed, tops).clip(max=len(listed) - 1)
                            is_match = listed[index] == tops
                            ids[is_match] = listed_ids[index[is_match]]
                    self._point_counts[ids] += point_counts
                    self.ids[tile.path] = TileIds(tile.path, path, stream.tell() // 4, len(tops))
                    stream.write(ids.data)

    def _rows(self, tiles: list[TileFile], first_id: int, stop_id: int) -> Columns:
        parts = []
        for tile in tiles:
            ids = self.ids[tile.path].read()[tile.read("owned")[0]]
            if (is_wanted := (ids >= first_id) & (ids < stop_id)).any():
                parts.append(tile.rows(is_wanted) | {"tree_id": ids[is_wanted]})
        if not parts:
            empty = self.tiles[0].rows(np.s_[:0]) if self.tiles else empty_tree_table()
            parts = [empty | {"tree_id": np.empty(0, np.int32)}]
        order = np.argsort(np.concatenate([part["tree_id"] for part in parts]))
        trees = {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
        trees["points"] = self._point_counts[trees["tree_id"]].astype(np.int64)
        return {name: trees[name] for name in (*COLUMNS, *trees)}


def _most_central(positions: np.ndarray) -> int:
    return int(np.linalg.norm(positions - np.median(positions, axis=0), axis=1).argmin())
