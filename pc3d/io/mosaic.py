"""A survey's raster is held as patches that are read when needed, so empty space costs nothing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product

import numpy as np

from pc3d.io.frame import Frame, Unit

_LINEAR_CELLS = 256  # over this many cells, a change of projection is as good as linear


@dataclass(frozen=True)
class Patch:
    """A rectangle of a mosaic, with the function that reads its values."""

    box: tuple[int, int, int, int]  # west, south, east and north, in cells from the map's origin
    read: Callable[[], np.ndarray]  # gives row 0 in the south, and NaN for no data

    @classmethod
    def of(cls, west: int, south: int, values: np.ndarray) -> "Patch":
        """Return a patch of values that are already in memory."""
        box = west, south, west + values.shape[1], south + len(values)
        return cls(box, partial(np.asarray, values))


@dataclass(frozen=True)
class Mosaic:
    """A raster that is made of patches. `cell` is the side of a cell, in map units."""

    cell: float
    patches: list[Patch] = field(default_factory=list, repr=False)

    @property
    def bounds(self) -> tuple[float, ...]:
        """Return west, south, east and north, in map coordinates."""
        return tuple(side * self.cell for side in self._box)

    @property
    def shape(self) -> tuple[int, int]:
        """Return the number of rows and of columns."""
        return self._box[3] - self._box[1], self._box[2] - self._box[0]

    def read(self, rows: range | None = None, columns: range | None = None) -> np.ndarray:
        """Return the values of some rows and columns, or of all, with north at the top."""
        y_cells = self._box[3] - 1 - np.array(rows or range(self.shape[0]))[::-1]
        x_cells = self._box[0] + np.array(columns or range(self.shape[1]))
        return self._read_cells(x_cells, y_cells)[::-1]

    def resample(self, box: tuple[int, ...], cell: float) -> np.ndarray:
        """Return the values at the centres of a box of other cells, with row 0 in the south."""
        x, y = (np.arange(box[0], box[2]) + 0.5) * cell, (np.arange(box[1], box[3]) + 0.5) * cell
        return self._read_cells((x // self.cell).astype(int), (y // self.cell).astype(int))

    def nearest(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the values of the cells at some map coordinates, or NaN where there is no data."""
        values = np.full(len(x), np.nan, np.float32)
        x_cells, y_cells = x // self.cell, y // self.cell
        for patch in self._patches_near(x_cells, y_cells):
            west, south, east, north = patch.box
            inside = (x_cells >= west) & (x_cells < east) & (y_cells >= south) & (y_cells < north)
            if inside.any():
                cells = (y_cells[inside] - south).astype(int), (x_cells[inside] - west).astype(int)
                values[inside] = patch.read()[cells]
        return values

    def windows(self, side: int) -> Iterator[tuple[range, range]]:
        """Yield the rows and columns, as `read` counts them, of each square that holds a patch."""
        west, south, east, north = (self._boxes - np.tile([self._box[0], self._box[3]], 2)).T
        height, width = self.shape
        for row, column in _covering_squares(np.c_[-north, west, -south, east], side):
            yield range(row, min(row + side, height)), range(column, min(column + side, width))

    def in_unit(self, unit: Unit) -> "Mosaic":
        """Return this mosaic with its values converted from metres to `unit`."""

        def convert(patch: Patch) -> Patch:
            return Patch(patch.box, lambda: patch.read() / unit.metres)

        return Mosaic(self.cell, [convert(patch) for patch in self.patches])

    def on_map(self, frame: Frame) -> "Mosaic":
        """Return this mosaic, whose grid is in working metres, on a grid in map coordinates."""
        if frame.local_crs is None or not self.patches:
            return replace(self, cell=self.cell / frame.xy.metres)
        sides = self._boxes * self.cell
        x, y = frame.to_map(sides[:, [0, 0, 2, 2]], sides[:, [1, 3, 1, 3]])
        # A cell keeps its length from south to north. In degrees, that makes the cell narrower.
        cell = float(f"{(y[0, 1] - y[0, 0]) / (self._boxes[0, 3] - self._boxes[0, 1]):.3g}")
        boxes = np.floor(np.c_[x.min(1), y.min(1), x.max(1), y.max(1)] / cell) + np.r_[0, 0, 1, 1]
        low, high = boxes.min(0)[:2], boxes.max(0)[2:]
        patches = []
        for corner in np.array(_covering_squares(boxes.astype(int), _LINEAR_CELLS)):
            square = np.r_[np.maximum(corner, low), np.minimum(corner + _LINEAR_CELLS, high)]
            box = tuple(square.astype(int).tolist())
            patches.append(Patch(box, partial(self._reproject, frame, cell, box)))
        return Mosaic(cell, patches)

    def _reproject(self, frame: Frame, cell: float, box: tuple[int, ...]) -> np.ndarray:
        """Return the values for a box of map cells, by interpolating between three corners."""
        west, south, east, north = box
        corners = np.array([[west, east, west], [south, south, north]]) * cell
        across, up = ((np.arange(size) + 0.5) / size for size in (east - west, north - south))
        x, y = (
            origin + (south_east - origin) * across + (north_west - origin) * up[:, None]
            for origin, south_east, north_west in frame.to_metres(corners[0], corners[1])
        )
        return self.nearest(x.ravel(), y.ravel()).reshape(x.shape)

    def _read_cells(self, x_cells: np.ndarray, y_cells: np.ndarray) -> np.ndarray:
        values = np.full((len(y_cells), len(x_cells)), np.nan, np.float32)
        for patch in self._patches_near(x_cells, y_cells):
            west, south, east, north = patch.box
            rows = slice(*np.searchsorted(y_cells, [south, north]))
            columns = slice(*np.searchsorted(x_cells, [west, east]))
            if values[rows, columns].size:
                strip = patch.read()[y_cells[rows] - south]
                values[rows, columns] = strip.take(x_cells[columns] - west, axis=1)
        return values

    def _patches_near(self, x_cells: np.ndarray, y_cells: np.ndarray) -> list[Patch]:
        """Return the patches that touch the bounding box of some cells, of which any may be NaN."""
        low = [np.fmin.reduce(cells, dtype=float, initial=np.inf) for cells in (x_cells, y_cells)]
        high = [np.fmax.reduce(cells, dtype=float, initial=-np.inf) for cells in (x_cells, y_cells)]
        touches = (self._boxes[:, :2] <= high) & (self._boxes[:, 2:] > low)
        return [self.patches[index] for index in np.flatnonzero(touches.all(1))]

    @cached_property
    def _boxes(self) -> np.ndarray:
        return np.array([patch.box for patch in self.patches], np.int64).reshape(-1, 4)

    @cached_property
    def _box(self) -> tuple[int, ...]:
        if not self.patches:
            return 0, 0, 1, 1
        return *self._boxes.min(0)[:2].tolist(), *self._boxes.max(0)[2:].tolist()


def _covering_squares(boxes: np.ndarray, side: int) -> list[tuple[int, int]]:
    """Return the low corners of the grid squares that (n, 4) boxes reach into."""
    corners: set[tuple[int, int]] = set()
    for x0, y0, x1, y1 in boxes.tolist():
        corners.update(product(range(x0 - x0 % side, x1, side), range(y0 - y0 % side, y1, side)))
    return sorted(corners)
