"""Tracing polygons in each window, and stitching those that the windows cut."""

from dataclasses import dataclass, replace

import numpy as np
import shapely
from rasterio import features
from rasterio.transform import Affine
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pc3d.io.images import Shape, Window
from pc3d.vision.masks import MaskPrediction, MaskPredictor

_MAX_VERTICES = 400_000  # of an area that waits for the next row of windows; a larger one is cut


@dataclass(frozen=True)
class Piece:
    """A crown or an area, or the part of it that lies in one window."""

    polygon: shapely.Geometry  # in the model's pixels
    class_number: int  # counted from 1
    probability: float
    core: Window  # of the window that the piece comes from


def trace_pieces(prediction: MaskPrediction, core: Window, context: Window) -> list[Piece]:
    """Return the polygons in the `core` of a prediction that covers `context`."""
    count, inner = prediction.instances.max() + 1, core.within(context)
    instances = np.ascontiguousarray(prediction.instances[inner])
    inside = instances > 0
    numbers, classes = instances[inside], np.zeros(count, int)
    classes[numbers] = prediction.classes[inner][inside]
    sums = np.bincount(numbers, prediction.probability[inner][inside], count)
    probabilities = sums / np.bincount(numbers, minlength=count).clip(1)
    # GDAL mistakes the identity for a missing transform, so y is flipped here and back below.
    flipped = Affine(1, 0, core.left, 0, -1, -core.top)
    pieces = []
    for geometry, value in features.shapes(instances, inside, transform=flipped):
        shell, *holes = (np.array(ring) * [1, -1] for ring in geometry["coordinates"])
        polygon = shapely.Polygon(shell, holes)
        pieces.append(Piece(polygon, classes[int(value)], probabilities[int(value)], core))
    return pieces


class PolygonStitcher:
    """Joins pieces across windows, which come row by row. It holds only unfinished polygons."""

    def __init__(self, grid: Shape, predictor: MaskPredictor) -> None:
        self._rows, self._columns = grid
        self._predictor = predictor
        self._unfinished: list[list[Piece]] = []
        self.has_cut_areas = False

    def add(self, pieces: list[Piece], core: Window) -> list[Piece]:
        """Take the pieces of the next window, and return the polygons that are now whole."""
        seams = np.where(np.equal(core, [0, 0, self._columns, self._rows]), -1, core)
        whole = []
        for piece in pieces:
            if (seams == piece.polygon.bounds).any():
                self._unfinished.append([piece])
            else:
                whole.append(piece)
        if core.right == self._columns and self._unfinished:
            whole += self._finish_row(core)
        return whole

    def _finish_row(self, row: Window) -> list[Piece]:
        groups, self._unfinished, whole = self._joined_groups(row), [], []
        for group in groups:
            polygons = [piece.polygon for piece in group]
            continues = shapely.total_bounds(polygons)[3] == row.bottom < self._rows
            if continues and shapely.get_num_coordinates(polygons).sum() < _MAX_VERTICES:
                self._unfinished.append(group)
                continue
            self.has_cut_areas |= bool(continues)
            areas, union = shapely.area(polygons), shapely.union_all(polygons)
            probability = np.average([piece.probability for piece in group], weights=areas)
            whole.append(replace(group[areas.argmax()], polygon=union, probability=probability))
        return whole

    def _joined_groups(self, row: Window) -> list[list[Piece]]:
        """Merge the unfinished groups whose pieces meet at the seams of this row of windows."""
        pieces, group_of_piece = [], []
        for index, group in enumerate(self._unfinished):
            in_row = [piece for piece in group if piece.polygon.bounds[3] >= row.top]
            pieces += in_row
            group_of_piece += [index] * len(in_row)
        first, second = np.array(group_of_piece)[self._matching_pairs(pieces)]
        count = len(self._unfinished)
        links = sparse.coo_array((np.ones(len(first)), (first, second)), (count, count))
        joined: dict[int, list[Piece]] = {}
        for index, component in enumerate(connected_components(links, directed=False)[1]):
            joined.setdefault(component, []).extend(self._unfinished[index])
        return [*joined.values()]

    def _matching_pairs(self, pieces: list[Piece]) -> np.ndarray:
        """Return (2, n): the pairs of pieces that are one shape on the two sides of a seam."""
        polygons = np.array([piece.polygon for piece in pieces])
        cores = np.array([piece.core for piece in pieces])
        pairs = shapely.STRtree(polygons).query(polygons, "intersects")
        pairs = pairs[:, (pairs[0] < pairs[1]) & (cores[pairs[0]] != cores[pairs[1]]).any(1)]
        shared = shapely.length(shapely.intersection(polygons[pairs[0]], polygons[pairs[1]]))
        if not self._predictor.splits_crowns:
            classes = np.array([piece.class_number for piece in pieces])
            return pairs[:, (shared > 0) & (classes[pairs[0]] == classes[pairs[1]])]
        # The halves of one crown match along the seam. Neighbours share only a pixel or two of it.
        other_cores = shapely.box(*cores.T)[pairs[::-1]]
        matches = shared > shapely.length(shapely.intersection(polygons[pairs], other_cores)) / 2
        is_sliver = shapely.area(polygons[pairs]) < self._predictor.min_area
        return pairs[:, matches.all(0) | (matches & is_sliver).any(0)]
