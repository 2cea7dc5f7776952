"""A raster of a whole survey, as patches that are read when needed. Empty space costs nothing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from pc3d.io.frame import Frame, Unit

_SQUARE = 256  # cells; over this, a change of projection is as good as linear


@dataclass(frozen=True)
class Patch:
    box: tuple[int, int, int, int]  # west, south, east and north, in cells from the map's origin
    read: Callable[[], np.ndarray]  # row 0 in the south, NaN for no data

    @classmethod
    def of(cls, west: int, south: int, values: np.ndarray) -> "Patch":
        box = west, south, west + values.shape[1], south + len(values)
        return cls(box, partial(np.asarray, values))


@dataclass(frozen=True)
class Mosaic:
    cell: float
    patches: list[Patch] = field(default_factory=list, repr=False)

    @property
    def bounds(self) -> tuple[float, ...]:
        """West, south, east and north, on the map."""
        return tuple(side * self.cell for side in self._box)

    @property
    def shape(self) -> tuple[int, int]:
        return self._box[3] - self._box[1], self._box[2] - self._box[0]

    def read(self, rows: range | None = None, columns: range | None = None) -> np.ndarray:
        """The values, north at the top. By default all of them."""
        up = self._box[3] - 1 - np.array(rows or range(self.shape[0]))[::-1]
        across = self._box[0] + np.array(columns or range(self.shape[1]))
        return self._cells(up, across)[::-1]

    def resample(self, box: tuple[int, ...], cell: float) -> np.ndarray:
        """Its values at the middles of a box of other cells, with row 0 in the south."""
        up, across = ((np.arange(box[at], box[at + 2]) + 0.5) * cell // self.cell for at in (1, 0))
        return self._cells(up.astype(int), across.astype(int))

    def _cells(self, up: np.ndarray, across: np.ndarray) -> np.ndarray:
        found = np.full((len(up), len(across)), np.nan, np.float32)
        for one in self._touching(across[0], up[0], across[-1], up[-1]):
            west, south, east, north = one.box
            r = slice(*np.searchsorted(up, [south, north]))
            c = slice(*np.searchsorted(across, [west, east]))
            if found[r, c].size:
                found[r, c] = one.read()[up[r] - south].take(across[c] - west, axis=1)
        return found

    def nearest(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The values at places on the map, NaN where there are none."""
        found, across, up = np.full(len(x), np.nan, np.float32), x // self.cell, y // self.cell
        low = [np.fmin.reduce(one, initial=np.inf) for one in (across, up)]
        high = [np.fmax.reduce(one, initial=-np.inf) for one in (across, up)]
        for one in self._touching(*low, *high):
            west, south, east, north = one.box
            inside = (across >= west) & (across < east) & (up >= south) & (up < north)
            if inside.any():
                cells = (up[inside] - south).astype(int), (across[inside] - west).astype(int)
                found[inside] = one.read()[cells]
        return found

    def windows(self, side: int) -> Iterator[tuple[range, range]]:
        """The rows and columns of those squares that hold a patch, as in a picture."""
        west, _, _, north = self._box
        height, width = self.shape
        placed = (self._boxes - [west, north, west, north])[:, [3, 0, 1, 2]] * [-1, 1, -1, 1]
        for row, column in _squares(placed, side):
            yield range(row, min(row + side, height)), range(column, min(column + side, width))

    def in_unit(self, unit: Unit) -> "Mosaic":
        """Values in metres, in another unit."""
        scaled = [Patch(one.box, lambda one=one: one.read() / unit.metres) for one in self.patches]  # type: ignore[misc]
        return Mosaic(self.cell, scaled)

    def on_map(self, frame: Frame) -> "Mosaic":
        """A mosaic in metres, in the survey's own coordinates."""
        if frame.local is None or not self.patches:
            return replace(self, cell=self.cell / frame.xy.metres)
        x, y = frame.to_map(
            *(self._boxes[:, [[0, 0, 2, 2], [1, 3, 1, 3]]] * self.cell).swapaxes(0, 1)
        )
        # As tall as before. In degrees, that makes a cell narrower than before.
        cell = float(f"{(y[0, 1] - y[0, 0]) / (self._boxes[0, 3] - self._boxes[0, 1]):.3g}")
        boxes = np.floor(np.c_[x.min(1), y.min(1), x.max(1), y.max(1)] / cell) + np.r_[0, 0, 1, 1]
        low, high = boxes.min(0)[:2], boxes.max(0)[2:]
        patches = []
        for corner in _squares(boxes.astype(int), _SQUARE):
            box = np.r_[np.maximum(corner, low), np.minimum(np.add(corner, _SQUARE), high)]
            sides = tuple(box.astype(int).tolist())
            patches.append(Patch(sides, partial(self._resampled, frame, cell, sides)))
        return Mosaic(cell, patches)

    def _resampled(self, frame: Frame, cell: float, box: tuple[int, ...]) -> np.ndarray:
        west, south, east, north = box
        corners = np.array([[west, east, west], [south, south, north]]) * cell
        across, up = ((np.arange(size) + 0.5) / size for size in (east - west, north - south))
        x, y = (
            a + (b - a) * across + (c - a) * up[:, None] for a, b, c in frame.to_metres(*corners)
        )
        return self.nearest(x.ravel(), y.ravel()).reshape(x.shape)

    @cached_property
    def _boxes(self) -> np.ndarray:
        return np.array([one.box for one in self.patches], np.int64).reshape(-1, 4)

    @cached_property
    def _box(self) -> tuple[int, ...]:
        if not self.patches:
            return 0, 0, 1, 1
        return *self._boxes.min(0)[:2].tolist(), *self._boxes.max(0)[2:].tolist()

    def _touching(self, west: float, south: float, east: float, north: float) -> list[Patch]:
        near = (self._boxes[:, :2] <= [east, north]) & (self._boxes[:, 2:] > [west, south])
        return [self.patches[at] for at in np.flatnonzero(near.all(1))]


def _squares(boxes: np.ndarray, side: int) -> list[tuple[int, int]]:
    """The low corners of the squares that (n, 4) boxes reach into."""
    return sorted(
        {
            (first, second)
            for a, b, c, d in boxes.tolist()
            for first in range(a // side * side, c, side)
            for second in range(b // side * side, d, side)
        }
    )
