"""Polygons from each window's pixels, joined where windows cut them."""

from dataclasses import dataclass

import numpy as np
import shapely
from rasterio import features
from rasterio.transform import Affine
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pc3d.imagery.masks import Sheet
from pc3d.io.scenes import Box, Shape

_SAME_CROWN = 6  # pixels between the middles that two windows see
_MOST_CORNERS = 400_000  # that wait for the next row of windows; beyond, the largest area is cut


@dataclass(frozen=True)
class Piece:
    shape: shapely.Geometry  # in the model's pixels
    kind: int  # from 1
    chance: float
    middle: np.ndarray  # of its whole crown; 0 for an area, which joins any that it touches


def pieces_of(sheet: Sheet, outer: Box, core: Box, crowns: bool) -> list[Piece]:
    """Those in the `core` of a sheet that covers `outer`."""
    count, middles = sheet.shapes.max() + 1, np.zeros((sheet.shapes.max() + 1, 2))
    if crowns:
        rows, columns = np.nonzero(sheet.shapes)
        whole = sheet.shapes[rows, columns]
        sums = np.c_[np.bincount(whole, columns, count), np.bincount(whole, rows, count)]
        middles = sums / np.bincount(whole, minlength=count).clip(1)[:, None] + outer[:2]
    numbers, kinds = np.ascontiguousarray(sheet.shapes[core.within(outer)]), np.zeros(count, int)
    kinds[numbers] = sheet.classes[core.within(outer)]
    chances = np.bincount(numbers.ravel(), sheet.chance[core.within(outer)].ravel(), count)
    chances /= np.bincount(numbers.ravel(), minlength=count).clip(1)
    # With a flip, since GDAL takes a transform that does nothing for a missing one.
    traced = features.shapes(
        numbers, numbers > 0, transform=Affine(1, 0, core.left, 0, -1, -core.top)
    )
    return [
        Piece(_polygon(shape["coordinates"]), kinds[at := int(number)], chances[at], middles[at])
        for shape, number in traced
    ]


def _polygon(rings: list[list[tuple[float, float]]]) -> shapely.Geometry:
    shell, *holes = (np.array(ring) * [1, -1] for ring in rings)
    return shapely.Polygon(shell, holes)


class Joiner:
    """Takes windows row by row, and holds only the pieces that may yet go on."""

    def __init__(self, grid: Shape) -> None:
        self._grid = grid
        self._groups: list[list[Piece]] = []
        self.cut = 0  # areas that were too intricate to be kept whole

    def add(self, pieces: list[Piece], core: Box) -> list[Piece]:
        """The shapes that are now whole."""
        seams = np.where(np.equal(core, [0, 0, *self._grid[::-1]]), -1, core)
        whole = []
        for one in pieces:
            if (seams == one.shape.bounds).any():
                self._groups.append([one])
            else:
                whole.append(one)
        return whole + (self._close(core) if core.right == self._grid[1] and self._groups else [])

    def _close(self, row: Box) -> list[Piece]:
        front = [
            (at, one)
            for at, group in enumerate(self._groups)
            for one in group
            if one.shape.bounds[3] >= row.top
        ]
        owners = np.array([at for at, _ in front])
        shapes, kinds, middles = (
            np.array([getattr(one, name) for _, one in front])
            for name in ("shape", "kind", "middle")
        )
        first, second = shapely.STRtree(shapes).query(shapes, "intersects")
        alike = (first < second) & (np.hypot(*(middles[first] - middles[second]).T) < _SAME_CROWN)
        alike &= (kinds[first] == kinds[second]) | middles[first].any(1)
        # Along a side, and not just at a corner.
        alike[alike] = shapely.relate_pattern(
            shapes[first[alike]], shapes[second[alike]], "****1****"
        )
        size = len(self._groups), len(self._groups)
        links = sparse.coo_array(
            (np.ones(alike.sum()), (owners[first[alike]], owners[second[alike]])), size
        )
        joined: dict[int, list[Piece]] = {}
        for number, group in zip(
            connected_components(links, directed=False)[1], self._groups, strict=True
        ):
            joined.setdefault(number, []).extend(group)
        self._groups, whole = [], []
        for group in joined.values():
            parts = [one.shape for one in group]
            goes_on = shapely.total_bounds(parts)[3] == row.bottom < self._grid[0]
            if goes_on and shapely.get_num_coordinates(parts).sum() < _MOST_CORNERS:
                self._groups.append(group)
                continue
            self.cut += bool(goes_on)
            areas = shapely.area(parts)
            largest, chance = (
                group[areas.argmax()],
                np.average([one.chance for one in group], weights=areas),
            )
            whole.append(Piece(shapely.union_all(parts), largest.kind, chance, largest.middle))
        return whole
