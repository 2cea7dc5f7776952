"""A raster of a whole survey, held as its tiles' patches so that empty space costs nothing."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Patch:
    south: int  # in cells from the map's origin
    west: int
    values: np.ndarray  # row 0 in the south, NaN for no data


@dataclass(frozen=True)
class Mosaic:
    cell: float
    patches: list[Patch] = field(default_factory=list, repr=False)

    @cached_property
    def _box(self) -> tuple[int, int, int, int]:
        if not self.patches:
            return 0, 0, 1, 1
        west, south = np.min([(one.west, one.south) for one in self.patches], axis=0)
        ends = [
            (one.west + one.values.shape[1], one.south + len(one.values)) for one in self.patches
        ]
        east, north = np.max(ends, axis=0)
        return int(west), int(south), int(east), int(north)

    @property
    def bounds(self) -> tuple[float, ...]:
        """West, south, east and north, on the map."""
        return tuple(side * self.cell for side in self._box)

    @property
    def shape(self) -> tuple[int, int]:
        return self._box[3] - self._box[1], self._box[2] - self._box[0]

    def placed(self) -> Iterator[tuple[int, int, np.ndarray]]:
        """Each patch as in a picture, north at the top, after its first row and column."""
        for one in self.patches:
            yield (
                self._box[3] - one.south - len(one.values),
                one.west - self._box[0],
                one.values[::-1],
            )

    def read(self, rows: range | None = None, columns: range | None = None) -> np.ndarray:
        """The values, north at the top. By default all of them."""
        down = np.array(rows or range(self.shape[0]))
        across = np.array(columns or range(self.shape[1]))
        found = np.full((len(down), len(across)), np.nan, np.float32)
        for row, column, values in self.placed():
            r = slice(*np.searchsorted(down, [row, row + len(values)]))
            c = slice(*np.searchsorted(across, [column, column + values.shape[1]]))
            found[r, c] = values[down[r] - row][:, across[c] - column]
        return found

    def at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The values at places on the map, NaN where there are none."""
        found = np.full(len(x), np.nan, np.float32)
        for one in self.patches:
            rows, columns = (
                (y // self.cell - one.south).astype(int),
                (x // self.cell - one.west).astype(int),
            )
            height, width = one.values.shape
            inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
            found[inside] = one.values[rows[inside], columns[inside]]
        return found


def describe_box(bounds: tuple[float, ...]) -> str:
    digits = 4 if max(map(abs, bounds)) <= 360 else 0  # they may be degrees
    west, south, east, north = (f"{side:.{digits}f}" for side in bounds)
    return f"x {west} to {east}, y {south} to {north}"
