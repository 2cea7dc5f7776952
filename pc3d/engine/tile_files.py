"""The file that a tile leaves: labels for its points, rows for its trees, and its rasters."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from cuda_ops.kernel import serial
from pc3d.engine.store import OFFSET_BITS, OFFSET_MASK
from pc3d.engine.tile import Tile
from pc3d.engine.workspace import read_arrays, read_summary, save_arrays
from pc3d.grid import NUDGE, Box
from pc3d.io.mosaic import Patch
from pc3d.point_classes import UNUSED
from pc3d.tree_table import Columns


class TileSummary(NamedTuple):
    """What is known about a finished tile without reading its arrays."""

    trees: int
    columns: dict[str, int]  # with the number of rows that have a value
    chunks: list[int]  # the keys of the chunks that the tile has labelled points of
    rasters: dict[str, tuple[float, list[int], float]]  # cell size, box in cells and valid m2
    device: str
    seconds: dict[str, float]


@dataclass(frozen=True)
class TileFile:
    """A finished tile on disk."""

    path: Path
    core: Box
    summary: TileSummary

    @classmethod
    def open(cls, path: Path, core: Box) -> "TileFile | None":
        """Return the finished tile at `path`, or None if the tile's core held no points."""
        if (summary := read_summary(path)) is None:
            raise OSError(f"{path.name} was finished, but cannot be read back")
        return cls(path, core, TileSummary(**summary)) if summary else None

    def read(self, *names: str) -> list[np.ndarray]:
        """Return the named arrays."""
        return read_arrays(self.path, names)

    def rows(self, selection: np.ndarray | slice) -> Columns:
        """Return some rows of the tile's own trees, with each `crown` as WKB."""
        *columns, crown_bytes = self.read(*self.summary.columns, "crown_bytes")
        trees = dict(zip(self.summary.columns, columns, strict=True))
        ends = trees.pop("crown")
        trees = {name: _restore_blanks(values[selection]) for name, values in trees.items()}
        crowns = split_bytes(crown_bytes, ends[:-1][selection], ends[1:][selection])
        return trees | {"crown": crowns}

    def patch(self, name: str) -> Patch:
        """Return the tile's part of a raster, which is read only when it is needed."""
        west, south, east, north = self.summary.rasters[name][1]
        return Patch((west, south, east, north), lambda: self.read(name)[0])


def save_tile(tile: Tile, stride: int, device: str, seconds: dict[str, float]) -> None:
    """Save a tile's results, with the height and class of every `stride`-th point as a sample."""
    labels_by_chunk, point_counts = _group_by_chunk(tile)
    patches, rasters = {}, {}
    for name, box, values in _crop_rasters(tile):
        cell = tile.rasters[name].cell
        patches[name], rasters[name] = values, (cell, box, _count_valid(values) * cell**2)
    columns = {name: _count_valid(values) for name, values in tile.trees.items()}
    summary = TileSummary(len(tile.owned), columns, [*labels_by_chunk], rasters, device, seconds)
    arrays = {
        "tops": tile.points.keys(tile.tops),  # all tiles know a tree by its highest point
        "point_counts": point_counts,
        "owned": tile.owned,
        "sampled_heights": tile.heights[::stride],
        "sampled_classes": tile.classes[::stride],
        "sampled_guesses": tile.is_guess[::stride],
        **_without_objects(tile.trees),
        **patches,
        **{str(key): labels for key, labels in labels_by_chunk.items()},
    }
    save_arrays(tile.path, summary._asdict(), arrays)


def split_bytes(joined: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return an array of the `bytes` objects between each start and stop."""
    data, spans = joined.data, zip(starts.tolist(), stops.tolist(), strict=True)
    return np.array([data[start:stop].tobytes() for start, stop in spans], object)


def _count_valid(values: np.ndarray) -> int:
    return int(np.isfinite(values).sum()) if values.dtype.kind == "f" else len(values)


def _without_objects(trees: Columns) -> Columns:
    """Turn labels into strings, and crowns into WKB that is laid end to end."""
    arrays = dict(trees)
    crowns = shapely.to_wkb(arrays.pop("crown")).tolist()
    for name, values in arrays.items():
        if values.dtype == object:
            arrays[name] = np.array([text or "" for text in values], str)
    ends = np.cumsum([0, *map(len, crowns)])
    return arrays | {"crown": ends, "crown_bytes": np.frombuffer(b"".join(crowns), np.uint8)}


def _restore_blanks(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "U":
        return values
    texts, inverse = np.unique(values, return_inverse=True)  # equal texts then share one object
    return np.array([text or None for text in texts.tolist()], object)[inverse]


def _group_by_chunk(tile: Tile) -> tuple[dict[int, np.ndarray], np.ndarray]:
    """Return the packed results of the core's points by chunk, and each tree's count of points."""
    index, chunks = tile.points.index.take(tile.core_points), tile.points.chunks.tolist()
    sizes = np.bincount(index >> OFFSET_BITS, minlength=len(chunks))
    ends = np.cumsum(sizes)
    packed, counts = np.empty((len(index), 3), np.int32), np.zeros(len(tile.tops), np.int64)
    heights = np.where(tile.is_guess, np.float32("nan"), tile.heights).view(np.int32)
    _pack(index, heights, tile.classes, tile.labels, ends - sizes, packed, counts)
    parts = zip(chunks, np.split(packed, ends[:-1]), strict=True)
    return {key: part for key, part in parts if len(part)}, counts


def _crop_rasters(tile: Tile) -> Iterator[tuple[str, list[int], np.ndarray]]:
    """Yield each raster's name, box in cells and values in the core, as far as the data reach."""
    bounds = np.array([[np.inf] * 2, [-np.inf] * 2])
    _grow_bounds(tile.points.xyz, tile.points.roles, bounds)
    if not np.isfinite(bounds).all():
        return
    bounds -= NUDGE
    if tile.area:
        low, high = np.reshape(tile.area.bounds, (2, 2)) - tile.corner
        bounds = bounds.clip(low, high)
    for name, raster in tile.rasters.items():
        core = np.ceil(np.reshape(tile.core, (2, 2)) / raster.cell - 0.5)
        west, south = np.maximum(core[0], bounds[0] // raster.cell).astype(int)
        east, north = np.minimum(core[1], bounds[1] // raster.cell + 1).astype(int)
        if west < east and south < north:
            origin = np.tile(tile.corner / raster.cell, 2).astype(int)
            box = np.array([west, south, east, north]) + origin
            yield name, box.tolist(), raster.values[south:north, west:east]


@serial
def _pack(
    index: np.ndarray,
    heights: np.ndarray,
    classes: np.ndarray,
    labels: np.ndarray,
    next_rows: np.ndarray,
    packed: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Write each point's offset with its class, its height and its label, chunk by chunk."""
    for i in range(len(index)):
        row = next_rows[index[i] >> OFFSET_BITS]
        next_rows[index[i] >> OFFSET_BITS] = row + 1
        packed[row, 0] = index[i] & OFFSET_MASK | int(classes[i]) << OFFSET_BITS
        packed[row, 1], packed[row, 2] = heights[i], labels[i]
        if labels[i] >= 0:
            counts[labels[i]] += 1


@serial
def _grow_bounds(xyz: np.ndarray, roles: np.ndarray, bounds: np.ndarray) -> None:
    west, south, east, north = bounds[0, 0], bounds[0, 1], bounds[1, 0], bounds[1, 1]
    for i in range(len(xyz)):
        if roles[i] != UNUSED:
            west, east = min(west, xyz[i, 0]), max(east, xyz[i, 0])
            south, north = min(south, xyz[i, 1]), max(north, xyz[i, 1])
    bounds[0, 0], bounds[0, 1], bounds[1, 0], bounds[1, 1] = west, south, east, north
