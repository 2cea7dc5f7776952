"""Cutting a survey into buffered tiles, and running one of them."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pyproj

from cuda_ops.kernel import Device, serial
from pc3d.grid import LARGEST_CELL, Raster, dilate, shape_of
from pc3d.io.mosaic import Patch
from pc3d.options import PathLike
from pc3d.pipeline import Box, Plan, Tile, is_within, process
from pc3d.profile import Profile
from pc3d.progress import Clock
from pc3d.survey.store import COLUMN, ROW, USABLE, Points, Store
from pc3d.terrain.surface import Surface, fit_surface
from pc3d.trees.attributes import Columns
from pc3d.voxels import BLOCK, UNUSED

_POINTS_A_TILE = 300_000
_SMALLEST, _LARGEST = 96, 288  # metres, for tiles that the user does not size
_DENSE = 30  # points a m2
_ALONE = 300_000  # points that are not worth cutting


@dataclass(frozen=True)
class TileResult:
    # For each point of the core:
    index: np.ndarray  # its place in the input
    heights: np.ndarray
    classes: np.ndarray
    labels: np.ndarray  # an index into `tops`, or -1
    # A tree is known across tiles by the place of its highest point in the input.
    tops: np.ndarray
    trees: Columns  # those whose tops are in the core, with that place as `top`
    dtm: Patch | None
    chm: Patch | None
    clock: Clock


def buffer_for(profile: Profile) -> int:
    """Wide enough for a crown and its neighbours; sparse clouds need more for the terrain."""
    return int(np.clip(48 * profile.spacing, 24, 64))


def cut(store: Store, profile: Profile, size: float | None) -> list[Box]:
    """The cores of the tiles that hold points. The number of threads has no say in them."""
    if not len(store.runs):
        return []
    corners = store.runs[:, [COLUMN, ROW]] * BLOCK
    # Rasters are whole numbers of the largest cell, so tiles of other sizes waste work on them.
    # In a dense cloud the points are the work, and even shares matter more.
    step = LARGEST_CELL if profile.density < _DENSE else 1
    low = corners.min(0) // step * step
    span = corners.max(0) + BLOCK - low
    if size:
        sides = np.full(2, round(size))
    else:
        points = store.runs[:, USABLE].sum()
        side = np.clip(profile.spacing * _POINTS_A_TILE**0.5, _SMALLEST, _LARGEST)
        across = np.maximum(np.round(span / side), 1)
        if across.prod() == 1 and points > _ALONE and span.max() > _SMALLEST:
            across[span.argmax()] = 2
        sides = np.ceil(span / across / step).astype(int) * step
    # A block can straddle the tiles of all four of its corners.
    spots = [
        (corners - low + shift) // sides @ [1, 2**32] for shift in product((0, BLOCK - 1), repeat=2)
    ]
    rows, columns = np.divmod(np.unique(spots), 2**32)
    starts = low + np.column_stack([columns, rows]) * sides
    return [tuple(box) for box in np.hstack([starts, starts + sides]).tolist()]


def run_tile(
    store: Store,
    core: Box,
    plan: Plan,
    device: Device,
    dtm: PathLike | None,
    crs: pyproj.CRS | None,
) -> TileResult | None:
    clock = Clock()
    reach = buffer_for(plan.profile) * np.array([-1, -1, 1, 1])
    box: Box = tuple((core + reach).tolist())
    runs = store.runs_in(box)
    # The rasters end a little beyond the points, on multiples of the largest cell.
    blocks = runs[:, [COLUMN, ROW]] * BLOCK
    low, high = np.maximum(blocks.min(0), box[:2]), np.minimum(blocks.max(0) + BLOCK, box[2:])
    margin = int(np.ceil(plan.profile.canopy_cell))
    corner = (low - margin) // LARGEST_CELL * LARGEST_CELL
    width, height = (-((corner - high - margin) // LARGEST_CELL) * LARGEST_CELL).tolist()
    points = store.fetch(runs, box, corner)
    local: Box = tuple((core - np.tile(corner, 2)).tolist())
    inside = is_within(points.xyz, local)
    if not inside.any():
        return None
    own = np.flatnonzero(inside)
    surface = (
        _given_terrain(dtm, crs, points.xyz, corner, (height, width), plan.profile) if dtm else None
    )
    tile = Tile(points.xyz, points.roles, corner, (height, width), local, own, surface)
    clock.lap("fetch")

    found = process(tile, plan, device, clock)
    tops = points.index[found.tops]
    trees = {**found.trees, "top": tops[found.owned]}
    data = _bounds(points)
    patches = (_crop(raster, tile, data) for raster in (found.dtm, found.chm))
    per_point = points.index.take(own), found.heights, found.classes, found.labels
    clock.lap("label")
    return TileResult(*per_point, tops, trees, next(patches), next(patches), clock)


def _bounds(points: Points) -> np.ndarray | None:
    """The corners of the box around the usable points."""
    box = np.array([[np.inf] * 2, [-np.inf] * 2])
    _grow(points.xyz, points.roles, box)
    return box if np.isfinite(box).all() else None


@serial
def _grow(xyz: np.ndarray, roles: np.ndarray, box: np.ndarray) -> None:
    west, south, east, north = box[0, 0], box[0, 1], box[1, 0], box[1, 1]
    for i in range(len(xyz)):
        if roles[i] != UNUSED:
            west, east = min(west, xyz[i, 0]), max(east, xyz[i, 0])
            south, north = min(south, xyz[i, 1]), max(north, xyz[i, 1])
    box[0, 0], box[0, 1], box[1, 0], box[1, 1] = west, south, east, north


def _crop(raster: Raster, tile: Tile, data: np.ndarray | None) -> Patch | None:
    """The cells whose centres are in the core, as far as the data reaches."""
    if data is None:
        return None
    core = np.ceil(np.reshape(tile.core, (2, 2)) / raster.cell - 0.5)
    west, south = np.maximum(core[0], data[0] // raster.cell).astype(int)
    east, north = np.minimum(core[1], data[1] // raster.cell + 1).astype(int)
    if west >= east or south >= north:
        return None
    column, row = (tile.corner / raster.cell).astype(int)
    return Patch(int(row + south), int(column + west), raster.values[south:north, west:east].copy())


def _given_terrain(
    path: PathLike,
    crs: pyproj.CRS | None,
    xyz: np.ndarray,
    corner: np.ndarray,
    extent: tuple[int, int],
    profile: Profile,
) -> Surface:
    from pc3d.io.rasters import read_terrain

    cell = profile.terrain_cell
    given = Raster(read_terrain(path, crs, corner, shape_of(extent, cell), cell), cell)
    has_data = np.isfinite(given.values)
    # Zero is sea level only where the cloud is near it; elsewhere it is a gap, with blurred edges.
    if np.percentile(xyz[:: len(xyz) // 999 + 1, 2], 1) > 45:
        has_data &= ~dilate(given.values == 0, 3)
    filled = fit_surface(given.centres(np.flatnonzero(has_data)), extent, cell)
    return Surface(Raster(np.where(has_data, given.values, filled.z.values), cell), filled.distance)
