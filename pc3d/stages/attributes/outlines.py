"""Crown polygons: a canopy tree's as seen from above, and a hull for a tree that is hidden."""

import numpy as np
import shapely

from cuda_ops.kernel import serial
from pc3d.canopy import Canopy
from pc3d.grid import Raster
from pc3d.methods.cleanup import Segments

MIN_CROWN_HEIGHT_RATIO = (
    0.4  # what is seen below this share of a tree's height is undergrowth, not its crown
)
_JUNCTION = (
    6  # of the nine cells around a cell, that crowns must own for the cell to lie between them
)


def outline_crowns(
    canopy: Canopy,
    segments: Segments,
    owners: np.ndarray,
    wanted: np.ndarray,
    covered: np.ndarray,
    seen: np.ndarray,
    corner: np.ndarray,
) -> np.ndarray:
    """Polygons in map coordinates for the `wanted` trees.

    `owners` has each cell's tree, or -1, and `seen` counts each tree's cells.
    """
    tops = np.where(covered, 0, canopy.cells[segments.tops])  # cell 0 is no tree's
    rounded = np.full_like(owners, -1)
    _round_off(owners, tops, rounded)
    _fill_junctions(owners, rounded.copy(), rounded)
    # Where the top is covered, or the crown is seen only in scraps, its outline says too little.
    least = np.maximum(0.35 * seen[wanted], 1)
    polygons = trace_patches(Raster(rounded, canopy.chm.cell), wanted, tops[wanted], least, corner)
    if (rest := shapely.is_missing(polygons)).any():
        polygons[rest] = _hulls(canopy, segments, owners, wanted[rest], covered, corner)
    return polygons


def trace_patches(
    owners: Raster, trees: np.ndarray, starts: np.ndarray, least: np.ndarray, corner: np.ndarray
) -> np.ndarray:
    """The outline of each tree's patch around the cell `starts`, or None under `least` cells."""
    count = len(trees)
    corners = np.empty((4 * np.count_nonzero(owners.values >= 0) + 2 * count + 8, 2))
    ends, areas = np.empty(count, np.int64), np.zeros(count)
    _trace(owners.values, trees.astype(np.int64), starts.astype(np.int64), corners, ends, areas)
    traced, lengths = areas > least, np.diff(ends, prepend=0)
    rings = corners[: lengths.sum()][traced.repeat(lengths)] * owners.cell + corner
    offsets = np.r_[0, lengths[traced].cumsum()], np.arange(traced.sum() + 1)
    polygons = np.empty(count, object)
    if traced.any():
        polygons[traced] = shapely.from_ragged_array(shapely.GeometryType.POLYGON, rings, offsets)
    return polygons


def _hulls(
    canopy: Canopy,
    segments: Segments,
    owners: np.ndarray,
    trees: np.ndarray,
    covered: np.ndarray,
    corner: np.ndarray,
) -> np.ndarray:
    """Convex hulls of the cells that hold the trees' points; of a canopy tree, the open ones."""
    numbers = np.full(len(segments.tops) + 1, -1, np.int32)
    numbers[trees] = np.arange(len(trees))
    number = numbers.take(segments.labels)
    points = np.flatnonzero(number >= 0)
    heights, size = canopy.points[segments.tops[trees], 2], canopy.chm.values.size
    points = points[canopy.points[points, 2] >= MIN_CROWN_HEIGHT_RATIO * heights[number[points]]]
    tree, owner = segments.labels[points], owners.take(canopy.cells[points])
    points = points[covered[tree] | (owner == tree) | (owner < 0)]
    pairs = np.unique(number[points].astype(np.int64) * size + canopy.cells[points])
    diamond = canopy.chm.cell / 2 * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
    rims = canopy.chm.centres(pairs % size)[:, None, :2] + diamond + corner
    lines = shapely.linestrings(rims.reshape(-1, 2), indices=(pairs // size).repeat(4))
    return shapely.convex_hull(lines)


@serial
def _round_off(owners: np.ndarray, tops: np.ndarray, rounded: np.ndarray) -> None:
    """A cell goes to the tree that has most of the nine around it, or whose top is beside it."""
    rows, columns = owners.shape
    for row in range(1, rows - 1):
        for column in range(1, columns - 1):
            tree, lead, alike = owners[row, column], np.int32(0), np.int32(0)
            for step in range(9):  # Boyer and Moore's majority vote
                owner = owners[row + step // 3 - 1, column + step % 3 - 1]
                tree = tree if lead else owner
                lead = np.int32(lead + (1 if owner == tree else -1))
            for step in range(9):
                alike = np.int32(
                    alike + (owners[row + step // 3 - 1, column + step % 3 - 1] == tree)
                )
            rounded[row, column] = tree if alike >= 5 else -1
    for tree in range(len(tops)):
        row, column = tops[tree] // columns, tops[tree] % columns
        for r in range(max(row - 1, 1), min(row + 2, rows - 1)):
            for c in range(max(column - 1, 1), min(column + 2, columns - 1)):
                rounded[r, c] = tree if owners[r, c] == tree else rounded[r, c]


@serial
def _fill_junctions(owners: np.ndarray, rounded: np.ndarray, filled: np.ndarray) -> None:
    """Where crowns meet, none has a majority. Such a cell joins a crown that it touches."""
    rows, columns = owners.shape
    for row in range(1, rows - 1):
        for column in range(1, columns - 1):
            if rounded[row, column] >= 0 or owners[row, column] < 0:
                continue
            sides = (
                rounded[row - 1, column], rounded[row, column - 1],
                rounded[row + 1, column], rounded[row, column + 1],
            )  # fmt: skip
            best, most, owned = -1, 0, 0
            for tree in sides:
                claim = 2 * (tree == owners[row, column])
                for other in sides:
                    claim += 3 * (other == tree)
                best, most = (tree, claim) if tree >= 0 and claim > most else (best, most)
            for step in range(9):
                owned += owners[row + step // 3 - 1, column + step % 3 - 1] >= 0
            # A spur that sticks out into a gap stays cut off.
            filled[row, column] = best if owned >= _JUNCTION else -1


@serial
def _trace(
    owners: np.ndarray,
    trees: np.ndarray,
    starts: np.ndarray,
    corners: np.ndarray,
    ends: np.ndarray,
    areas: np.ndarray,
) -> None:
    """Follows the outside of the patch that holds each top, through the middles of cell sides.

    Such a ring never touches itself. `owners` must be -1 along its border.
    """
    columns, end = owners.shape[1], 0
    for number in range(len(trees)):
        tree, begin = trees[number], end
        row, column = starts[number] // columns, starts[number] % columns
        # Go east to a shore. If it turns out to be a hole's, carry on to the next.
        for shore in range(column, columns - 1 if owners[row, column] == tree else 0):
            if owners[row, shore] != tree or owners[row, shore + 1] == tree:
                continue
            r, c, north, east = row, shore, 0, 1  # a cell, and the side that faces out
            end, last_x, last_y = begin, 0.0, 0.0
            while True:
                x, y = c + 0.5 + east / 2, r + 0.5 + north / 2
                ahead_r, ahead_c = r + east, c - north
                if owners[ahead_r + north, ahead_c + east] == tree:
                    r, c, north, east = ahead_r + north, ahead_c + east, -east, north
                elif owners[ahead_r, ahead_c] == tree:
                    r, c = ahead_r, ahead_c
                else:
                    north, east = east, -north
                dx, dy = c + 0.5 + east / 2 - x, r + 0.5 + north / 2 - y
                areas[number] += (x * dy - y * dx) / 2
                if dx != last_x or dy != last_y:
                    corners[end, 0], corners[end, 1], last_x, last_y = x, y, dx, dy
                    end += 1
                if r == row and c == shore and east == 1:
                    break
            corners[end, 0], corners[end, 1] = corners[begin, 0], corners[begin, 1]
            end += 1
            if areas[number] > 0:
                break
            areas[number] = 0
        ends[number] = end
