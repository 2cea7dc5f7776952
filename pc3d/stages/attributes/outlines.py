"""Draws crown polygons: the outline seen from above, or a convex hull for a hidden tree."""

import numpy as np
import shapely

from cuda_ops.kernel import serial
from pc3d.canopy import Canopy
from pc3d.engine.tile import Tile
from pc3d.grid import Raster
from pc3d.methods.cleanup import Segments

MIN_CROWN_HEIGHT_RATIO = 0.4  # of a tree's height; what is lower is undergrowth, not crown

_MIN_PATCH_SHARE = 0.35  # of a crown's cells, that the patch around its top must hold
_MAJORITY = 5  # of the nine cells around a cell
_JUNCTION_CELLS = 6  # of those nine, that crowns must own for the cell to lie between them


def outline_crowns(
    tile: Tile, owners: np.ndarray, covered: np.ndarray, cell_counts: np.ndarray
) -> np.ndarray:
    """Return the polygons of the tile's own trees, in the survey's metres.

    `owners` has each cell's tree, or -1. For each tree, `covered` says whether another crown covers
    its top, and `cell_counts` says how many cells it owns.
    """
    canopy, segments, wanted = tile.get(Canopy), tile.get(Segments), tile.owned
    top_cells = np.where(covered, 0, canopy.cells[segments.tops])  # cell 0 is no tree's
    smoothed = np.full_like(owners, -1)
    _majority_filter(owners, top_cells, smoothed)
    _fill_junctions(owners, smoothed.copy(), smoothed)
    # Where the top is covered, or the crown is seen only in scraps, its outline says too little.
    min_cells = np.maximum(_MIN_PATCH_SHARE * cell_counts[wanted], 1)
    patches = Raster(smoothed, canopy.chm.cell)
    polygons = trace_patches(patches, wanted, top_cells[wanted], min_cells, tile.corner)
    if (missing := shapely.is_missing(polygons)).any():
        polygons[missing] = _hulls(tile, owners, wanted[missing], covered)
    return polygons


def trace_patches(
    owners: Raster, trees: np.ndarray, starts: np.ndarray, least: np.ndarray, corner: np.ndarray
) -> np.ndarray:
    """Return, for each of the `trees`, the outline of its patch around its cell in `starts`.

    A patch that covers no more than `least` cells gives None.
    """
    count = len(trees)
    vertices = np.empty((4 * np.count_nonzero(owners.values >= 0) + 2 * count + 8, 2))
    ends, areas = np.empty(count, np.int64), np.zeros(count)
    _trace(owners.values, trees.astype(np.int64), starts.astype(np.int64), vertices, ends, areas)
    traced, lengths = areas > least, np.diff(ends, prepend=0)
    rings = vertices[: lengths.sum()][traced.repeat(lengths)] * owners.cell + corner
    offsets = np.r_[0, lengths[traced].cumsum()], np.arange(traced.sum() + 1)
    polygons = np.empty(count, object)
    if traced.any():
        polygons[traced] = shapely.from_ragged_array(shapely.GeometryType.POLYGON, rings, offsets)
    return polygons


def _hulls(tile: Tile, owners: np.ndarray, trees: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """Return the convex hulls of the cells that hold the trees' crown points.

    The hull of a canopy tree leaves out the cells in which another tree is seen.
    """
    canopy, segments = tile.get(Canopy), tile.get(Segments)
    row_of_tree = np.full(len(segments.tops) + 1, -1, np.int32)
    row_of_tree[trees] = np.arange(len(trees))
    row = row_of_tree.take(segments.labels)
    points = np.flatnonzero(row >= 0)
    heights, size = canopy.points[segments.tops[trees], 2], canopy.chm.values.size
    points = points[canopy.points[points, 2] >= MIN_CROWN_HEIGHT_RATIO * heights[row[points]]]
    tree, owner = segments.labels[points], owners.take(canopy.cells[points])
    points = points[covered[tree] | (owner == tree) | (owner < 0)]
    pairs = np.unique(row[points].astype(np.int64) * size + canopy.cells[points])
    diamond = canopy.chm.cell / 2 * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
    rims = canopy.chm.centres(pairs % size)[:, None, :2] + diamond + tile.corner
    lines = shapely.linestrings(rims.reshape(-1, 2), indices=(pairs // size).repeat(4))
    return shapely.convex_hull(lines)


@serial
def _majority_filter(owners: np.ndarray, top_cells: np.ndarray, smoothed: np.ndarray) -> None:
    """Give each cell to the tree that owns most of the nine around it. A top keeps its cells."""
    rows, columns = owners.shape
    for row in range(1, rows - 1):
        for column in range(1, columns - 1):
            tree, lead, votes = owners[row, column], np.int32(0), np.int32(0)
            for step in range(9):  # Boyer and Moore's majority vote
                owner = owners[row + step // 3 - 1, column + step % 3 - 1]
                tree = tree if lead else owner
                lead = np.int32(lead + (1 if owner == tree else -1))
            for step in range(9):
                owner = owners[row + step // 3 - 1, column + step % 3 - 1]
                votes = np.int32(votes + (owner == tree))
            smoothed[row, column] = tree if votes >= _MAJORITY else -1
    for tree in range(len(top_cells)):
        row, column = top_cells[tree] // columns, top_cells[tree] % columns
        for r in range(max(row - 1, 1), min(row + 2, rows - 1)):
            for c in range(max(column - 1, 1), min(column + 2, columns - 1)):
                smoothed[r, c] = tree if owners[r, c] == tree else smoothed[r, c]


@serial
def _fill_junctions(owners: np.ndarray, smoothed: np.ndarray, filled: np.ndarray) -> None:
    """Fill the cells where crowns meet, and where no crown has a majority.

    Such a cell joins the crown that touches most of its sides. A tie goes to the cell's owner.
    """
    rows, columns = owners.shape
    for row in range(1, rows - 1):
        for column in range(1, columns - 1):
            if smoothed[row, column] >= 0 or owners[row, column] < 0:
                continue
            south, north = smoothed[row - 1, column], smoothed[row + 1, column]
            sides = south, smoothed[row, column - 1], north, smoothed[row, column + 1]
            best, best_claim, owned = -1, 0, 0
            for tree in sides:
                claim = 2 * (tree == owners[row, column])
                for other in sides:
                    claim += 3 * (other == tree)
                if tree >= 0 and claim > best_claim:
                    best, best_claim = tree, claim
            for step in range(9):
                owned += owners[row + step // 3 - 1, column + step % 3 - 1] >= 0
            # A spur that sticks out into a gap stays cut off.
            filled[row, column] = best if owned >= _JUNCTION_CELLS else -1


@serial
def _trace(
    owners: np.ndarray,
    trees: np.ndarray,
    starts: np.ndarray,
    vertices: np.ndarray,
    ends: np.ndarray,
    areas: np.ndarray,
) -> None:
    """Follow the outside of the patch that holds each start, through the middles of cell sides.

    Such a ring never touches itself. The rings follow each other in `vertices`, and `ends` says
    where each ring ends. `owners` must be -1 along its border.
    """
    columns, end = owners.shape[1], 0
    for ring in range(len(trees)):
        tree, begin = trees[ring], end
        row, column = starts[ring] // columns, starts[ring] % columns
        # Go east to the patch's border. If that is the border of a hole, carry on to the next.
        for border in range(column, columns - 1 if owners[row, column] == tree else 0):
            if owners[row, border] != tree or owners[row, border + 1] == tree:
                continue
            r, c, north, east = row, border, 0, 1  # a cell, and the side that faces out
            end, last_dx, last_dy = begin, 0.0, 0.0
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
                areas[ring] += (x * dy - y * dx) / 2
                if dx != last_dx or dy != last_dy:
                    vertices[end, 0], vertices[end, 1], last_dx, last_dy = x, y, dx, dy
                    end += 1
                if r == row and c == border and east == 1:
                    break
            vertices[end, 0], vertices[end, 1] = vertices[begin, 0], vertices[begin, 1]
            end += 1
            if areas[ring] > 0:
                break
            areas[ring] = 0
        ends[ring] = end
