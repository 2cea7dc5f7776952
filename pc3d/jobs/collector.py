"""Keeping a job's results for a Python caller. What is large is kept in temporary files."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from pc3d.engine.point_labels import Labelling
from pc3d.io.mosaic import Mosaic, Patch
from pc3d.tree_table import Columns

_MOST = 48_000_000  # bytes of one array that are held in memory
_CROWN_BYTES = 600


@dataclass
class Gathered:
    points: dict[str, np.ndarray] = field(default_factory=dict)
    rasters: dict[str, Mosaic] = field(default_factory=dict)
    measured: dict[str, Mosaic] = field(default_factory=dict)  # in metres, for a comparison
    trees: Columns = field(default_factory=dict)
    plots: Columns | None = None
    crowns: tuple[np.ndarray, np.ndarray] | None = None  # as WKB, end to end, and where each ends


class _Shelf:
    """One long array, put together part by part."""

    def __init__(self, kind: str, on_disk: bool) -> None:
        self._kind, self._bytes = kind, bytearray()
        self._file = tempfile.TemporaryFile() if on_disk else None  # noqa: SIM115

    def add(self, part: np.ndarray | bytes) -> None:
        data = part if isinstance(part, bytes) else np.ascontiguousarray(part).data
        (self._file.write if self._file else self._bytes.extend)(data)

    def array(self) -> np.ndarray:
        if self._file is None:
            return np.frombuffer(self._bytes, self._kind)
        with self._file:
            self._file.flush()
            return np.asarray(np.memmap(self._file, self._kind, "c"))


class Gatherer:
    def __init__(self, room: int, measures: bool) -> None:
        self.measures = measures
        self._most, self._gathered = min(room // 40, _MOST), Gathered()
        self._parts: list[Columns] = []
        self._crowns: _Shelf | None = None
        self._lengths = [np.zeros(1, np.int64)]

    def take_labels(self, labellings: Iterable[Labelling], count: int) -> None:
        kinds = {"classes": "u1", "treeID": "i4", "HeightAboveGround": "f4"}
        shelves = {name: _Shelf(kind, 4 * count > self._most) for name, kind in kinds.items()}
        for added in (added for one in labellings for added in one.slabs()):
            for name, shelf in shelves.items():
                shelf.add(added[name])
        self._gathered.points = {name: shelf.array() for name, shelf in shelves.items()}

    def take_raster(self, name: str, mosaic: Mosaic, in_metres: bool = False) -> None:
        shapes = [
            (north - south, east - west)
            for west, south, east, north in (one.box for one in mosaic.patches)
        ]
        ends = np.cumsum([0, *(rows * columns for rows, columns in shapes)])
        shelf = _Shelf("f4", 4 * ends[-1] > self._most)
        for one in mosaic.patches:
            shelf.add(one.read())
        parts = zip(mosaic.patches, np.split(shelf.array(), ends[1:]), shapes, strict=False)
        patches = [Patch.of(*one.box[:2], values.reshape(shape)) for one, values, shape in parts]
        (self._gathered.measured if in_metres else self._gathered.rasters)[name] = Mosaic(
            mosaic.cell, patches
        )

    def take_trees(self, part: Columns, crowns: np.ndarray, count: int) -> None:
        """`count` is that of all parts."""
        self._crowns = self._crowns or _Shelf("u1", _CROWN_BYTES * count > self._most)
        self._crowns.add(b"".join(crowns))
        self._lengths.append(np.fromiter(map(len, crowns), np.int64))
        self._parts.append(part)

    def gathered(self, plots: Columns | None) -> Gathered:
        self._gathered.plots = plots
        if self._crowns:
            self._gathered.crowns = self._crowns.array(), np.cumsum(np.concatenate(self._lengths))
            for name in [*self._parts[0]]:
                self._gathered.trees[name] = np.concatenate([one.pop(name) for one in self._parts])
        return self._gathered
