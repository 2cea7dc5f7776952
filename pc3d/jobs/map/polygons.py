"""Polygons from each window's pixels, joined where windows cut them."""

from dataclasses import dataclass, replace

import numpy as np
import shapely
from rasterio import features
from rasterio.transform import Affine
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pc3d.io.scenes import Shape, Window
from pc3d.vision.masks import Mapper, Sheet

_MOST_CORNERS = 400_000  # that wait for the next row of windows; beyond, the largest area is cut


@dataclass(frozen=True)
class Piece:
    shape: shapely.Geometry  # in the model's pixels
    kind: int  # from 1
    chance: float
    core: Window  # of its window


def pieces_of(sheet: Sheet, outer: Window, core: Window) -> list[Piece]:
    """Those in the `core` of a sheet that covers `outer`."""
    count, inner = sheet.shapes.max() + 1, core.within(outer)
    numbers, kinds = np.ascontiguousarray(sheet.shapes[inner]), np.zeros(count, int)
    inside = numbers > 0
    kinds[own := numbers[inside]] = sheet.classes[inner][inside]
    sums = np.bincount(own, sheet.chance[inner][inside], count)
    chances = sums / np.bincount(own, minlength=count).clip(1)
    # With a flip, since GDAL takes a transform that does nothing for a missing one.
    flipped = Affine(1, 0, core.left, 0, -1, -core.top)
    return [
        Piece(_polygon(shape["coordinates"]), kinds[int(number)], chances[int(number)], core)
        for shape, number in features.shapes(numbers, inside, transform=flipped)
    ]


def _polygon(rings: list[list[tuple[float, float]]]) -> shapely.Geometry:
    shell, *holes = (np.array(ring) * [1, -1] for ring in rings)
    return shapely.Polygon(shell, holes)


class Joiner:
    """Takes windows row by row, and holds only the pieces that may yet go on."""

    def __init__(self, grid: Shape, mapper: Mapper) -> None:
        self._grid, self._crowns, self._smallest = grid, mapper.parts_crowns, mapper.smallest
        self._groups: list[list[Piece]] = []
        self.cut = 0  # areas that were too intricate to be kept whole

    def add(self, pieces: list[Piece], core: Window) -> list[Piece]:
        """The shapes that are now whole."""
        seams = np.where(np.equal(core, [0, 0, *self._grid[::-1]]), -1, core)
        whole = []
        for one in pieces:
            if (seams == one.shape.bounds).any():
                self._groups.append([one])
            else:
                whole.append(one)
        return whole + (self._close(core) if core.right == self._grid[1] and self._groups else [])

    def _close(self, row: Window) -> list[Piece]:
        owned = [(at, one) for at, group in enumerate(self._groups) for one in group]
        owners, front = zip(
            *(one for one in owned if one[1].shape.bounds[3] >= row.top), strict=True
        )
        first, second = np.array(owners)[self._continued(front)]
        links = sparse.coo_array((np.ones(len(first)), (first, second)), (len(self._groups),) * 2)
        joined: dict[int, list[Piece]] = {}
        for number, group in zip(connected_components(links, False)[1], self._groups, strict=True):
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
            chance = np.average([one.chance for one in group], weights=areas)
            whole.append(
                replace(group[areas.argmax()], shape=shapely.union_all(parts), chance=chance)
            )
        return whole

    def _continued(self, pieces: tuple[Piece, ...]) -> np.ndarray:
        """(2, n): the pairs that are one shape, on both sides of a seam."""
        shapes, kinds, cores = (
            np.array([getattr(one, name) for one in pieces]) for name in ("shape", "kind", "core")
        )
        pairs = shapely.STRtree(shapes).query(shapes, "intersects")
        pairs = pairs[:, (pairs[0] < pairs[1]) & (cores[pairs[0]] != cores[pairs[1]]).any(1)]
        shared = shapely.length(shapely.intersection(*shapes[pairs]))
        if not self._crowns:
            return pairs[:, (shared > 0) & np.equal(*kinds[pairs])]
        # The halves of a crown match along the seam; neighbours share a pixel or two of it.
        beyond = shapely.box(*np.moveaxis(cores[pairs[::-1]], 2, 0))
        matched = shared > shapely.length(shapely.intersection(shapes[pairs], beyond)) / 2
        is_scrap = shapely.area(shapes[pairs]) < self._smallest
        return pairs[:, matched.all(0) | (matched & is_scrap).any(0)]
