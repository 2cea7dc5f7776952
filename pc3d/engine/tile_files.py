"""What a tile leaves on disk: labels for its points, rows for its trees, and its rasters."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from cuda_ops.kernel import serial
from pc3d.engine.store import PLACE, PLACE_BITS, Points
from pc3d.engine.workspace import read_arrays
from pc3d.grid import NUDGE, Box, Raster
from pc3d.io.mosaic import Patch
from pc3d.jobs.pipeline import Found, Tile
from pc3d.point_classes import UNUSED
from pc3d.tree_table import Columns

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class TileFile:
    path: Path
    core: Box
    about: dict[str, Any]

    def read(self, *names: str) -> list[np.ndarray]:
        return read_arrays(self.path, names)

    def rows(self, wanted: np.ndarray | slice) -> Columns:
        """Those of its own trees, with each `crown` as WKB."""
        *columns, shapes = self.read(*self.about["columns"], "crown_bytes")
        trees = dict(zip(self.about["columns"], columns, strict=True))
        ends = trees.pop("crown")
        trees = {name: _with_blanks(values[wanted]) for name, values in trees.items()}
        return trees | {"crown": split_bytes(shapes, ends[:-1][wanted], ends[1:][wanted])}

    def patch(self, name: str) -> Patch:
        return Patch(tuple(self.about["rasters"][name][1:]), partial(_read_one, self.path, name))


def split_bytes(joined: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    whole = joined.data
    spans = zip(starts.tolist(), stops.tolist(), strict=True)
    return np.array([whole[start:stop].tobytes() for start, stop in spans], object)


def _with_blanks(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "U":
        return values
    texts, text_of = np.unique(values, return_inverse=True)  # one object for each text
    return np.array([one or None for one in texts.tolist()], object)[text_of]


def _read_one(path: Path, name: str) -> np.ndarray:
    return read_arrays(path, [name])[0]


def to_arrays(
    found: Found, tile: Tile, points: Points, stride: int, limits: tuple[float, ...] | None
) -> tuple[dict[str, Any], Arrays]:
    index = points.index.take(tile.own)
    sizes = np.bincount(index >> PLACE_BITS, minlength=len(points.slabs))
    labelled, counts = np.empty((len(index), 3), np.int32), np.zeros(len(found.tops), np.int64)
    given = found.heights.view(np.int32), found.classes, found.labels
    _pack(index, *given, np.cumsum(sizes) - sizes, labelled, counts)
    slabs = zip(points.slabs.tolist(), np.split(labelled, np.cumsum(sizes)[:-1]), strict=True)
    by_slab = {key: part for key, part in slabs if len(part)}
    data = _bounds(points)
    if data is not None and limits:
        data = data.clip(*(np.reshape(limits, (2, 2)) - tile.corner))
    crops = {name: _crop(raster, tile, data) for name, raster in found.rasters.items()}
    patches = {name: one for name, one in crops.items() if one}
    about = {
        "trees": len(found.owned),
        "blank": int(np.isnan(found.trees["height_m"]).sum()),
        "stems": _count(found.trees, "stem_x"),
        "diameters": _count(found.trees, "dbh_cm"),
        "has_terrain": "dtm" in patches and bool(np.isfinite(patches["dtm"][1]).any()),
        "columns": [*found.trees],
        "slabs": [*by_slab],
        "rasters": {name: [found.rasters[name].cell, *box] for name, (box, _) in patches.items()},
        "scanned_m2": float(np.nansum(patches["scanned"][1])) * found.rasters["scanned"].cell ** 2
        if "scanned" in patches
        else 0.0,
    }
    return about, {
        # A tree is known across tiles by its highest point.
        "tops": points.keys(found.tops),
        "counts": counts,
        "owned": found.owned,
        "sampled_heights": found.heights[::stride],
        "sampled_classes": found.classes[::stride],
        **_flat(found.trees),
        **{name: values for name, (_, values) in patches.items()},
        **{str(key): part for key, part in by_slab.items()},
    }


def _count(trees: Columns, name: str) -> int:
    return int(np.isfinite(trees.get(name, [])).sum())


def _flat(trees: Columns) -> Arrays:
    """Without objects: crowns become WKB, end to end, and labels become strings."""
    shapes = shapely.to_wkb(trees["crown"]).tolist()
    return {
        name: np.array([text or "" for text in one], str) if one.dtype == object else one
        for name, one in trees.items()
        if name != "crown"
    } | {
        "crown": np.cumsum([0, *map(len, shapes)]),
        "crown_bytes": np.frombuffer(b"".join(shapes), np.uint8),
    }


@serial
def _pack(
    index: np.ndarray,
    heights: np.ndarray,
    classes: np.ndarray,
    labels: np.ndarray,
    places: np.ndarray,
    labelled: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Slab by slab: each point's place with its class, its height and its label."""
    for i in range(len(index)):
        at = places[index[i] >> PLACE_BITS]
        places[index[i] >> PLACE_BITS] = at + 1
        labelled[at, 0] = index[i] & PLACE | int(classes[i]) << PLACE_BITS
        labelled[at, 1], labelled[at, 2] = heights[i], labels[i]
        if labels[i] >= 0:
            counts[labels[i]] += 1


def _bounds(points: Points) -> np.ndarray | None:
    """The corners of the box around the usable points."""
    box = np.array([[np.inf] * 2, [-np.inf] * 2])
    _grow(points.xyz, points.roles, box)
    return box - NUDGE if np.isfinite(box).all() else None


@serial
def _grow(xyz: np.ndarray, roles: np.ndarray, box: np.ndarray) -> None:
    west, south, east, north = box[0, 0], box[0, 1], box[1, 0], box[1, 1]
    for i in range(len(xyz)):
        if roles[i] != UNUSED:
            west, east = min(west, xyz[i, 0]), max(east, xyz[i, 0])
            south, north = min(south, xyz[i, 1]), max(north, xyz[i, 1])
    box[0, 0], box[0, 1], box[1, 0], box[1, 1] = west, south, east, north


def _crop(
    raster: Raster, tile: Tile, data: np.ndarray | None
) -> tuple[list[int], np.ndarray] | None:
    """The cells whose centres are in the core, as far as the data reaches, and their box."""
    if data is None:
        return None
    core = np.ceil(np.reshape(tile.core, (2, 2)) / raster.cell - 0.5)
    west, south = np.maximum(core[0], data[0] // raster.cell).astype(int)
    east, north = np.minimum(core[1], data[1] // raster.cell + 1).astype(int)
    if west >= east or south >= north:
        return None
    box = np.array([west, south, east, north]) + np.tile(tile.corner / raster.cell, 2).astype(int)
    return box.tolist(), raster.values[south:north, west:east]
