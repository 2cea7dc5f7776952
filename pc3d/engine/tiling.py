"""Cutting a survey into buffered tiles that fit the memory budget."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import shapely

from pc3d.engine.store import COLUMN, ROW, START, STOP, USABLE, Store
from pc3d.engine.survey import Survey
from pc3d.errors import Pc3dError
from pc3d.grid import LARGEST_CELL, Box, buffer_box
from pc3d.jobs.pipeline import Plan
from pc3d.memory import describe_size
from pc3d.methods import Method
from pc3d.profile import Profile
from pc3d.stages.imagery.source import ImagerySource
from pc3d.voxels import BLOCK

REACH = 16  # metres from a top; no crown is wider

_POINTS_A_TILE = 300_000
_SMALLEST, _LARGEST = 96, 288  # metres, for tiles that the user does not size
_SHRUNK = 256, 224, 192, 160, 128, 96, 64, 48, 32, 16  # likewise, where memory is short
_DENSE = 30  # points a m2
_ALONE = 300_000  # points that are not worth cutting
_POINT_BYTES, _VOXEL_BYTES, _CELL_BYTES = 36, 70, 45  # at a tile's peak
_SLICE_BYTES = 80  # for a point, where trunks are sought
_U_NET = 160_000_000
_MOST_VOXELS = 45  # a m2


@dataclass(frozen=True)
class Cut:
    cores: list[Box]
    sizes: list[int]  # the bytes that each needs
    buffer: int

    @property
    def side(self) -> int:
        west, south, east, north = self.cores[0] if self.cores else (0, 0, 0, 0)
        return max(east - west, north - south)


def buffer_for(profile: Profile, method: Method | None) -> int:
    """Wide enough for a crown and its neighbours; sparse clouds need more for the terrain."""
    return int(np.clip(48 * profile.spacing, (method or Method).buffer, 64))


def cut_to_fit(
    survey: Survey,
    plan: Plan,
    sights: ImagerySource,
    side: float | None,
    area: shapely.Geometry | None,
    budget: int,
    held: int,
) -> Cut:
    """Tiles shrink only if a single one would not fit, so few budgets have a say in them.

    `held` are the bytes of the budget that are taken already.
    """
    store, buffer = survey.store, buffer_for(survey.profile, plan.method)
    sides, limit = [side] if side else [None, *_SHRUNK], np.inf
    for side in sides:
        if side and side >= limit:
            continue
        cores = cut(store, survey.profile, side)
        if len(cores) > 1000 and survey.count < 10 * len(cores):
            raise Pc3dError(f"{survey.name}: its points are scattered at random; it is damaged")
        if area is not None and cores:
            near = shapely.dwithin(area, shapely.box(*np.transpose(cores)), REACH)
            cores = [core for core, wanted in zip(cores, near, strict=True) if wanted]
        found = Cut(
            cores, [_size(store, buffer_box(core, buffer), plan, sights) for core in cores], buffer
        )
        if max(found.sizes, default=0) <= budget - held:
            return found
        limit = found.side
    advice = "use a smaller --tile-size, or " * (len(sides) == 1)
    raise Pc3dError(
        f"{survey.name}: a tile of {limit} m does not fit in memory; "
        f"{advice}allow --memory {describe_size(held + max(found.sizes))}"
    )


def _size(store: Store, box: Box, plan: Plan, sights: ImagerySource) -> int:
    runs = store.runs_in(box)
    if not len(runs):
        return 0
    points = int((runs[:, STOP] - runs[:, START]).sum())
    spans = np.minimum(np.ptp(runs[:, [COLUMN, ROW]], axis=0) * BLOCK + BLOCK, box[2] - box[0])
    area, method = int((spans + LARGEST_CELL).prod()), plan.method.bytes_a_m2 if plan.method else 0
    networks = (
        0 if plan.interpreter is None else _U_NET if plan.interpreter.models.crowns else _U_NET // 4
    )
    rasters = area * (_CELL_BYTES / plan.profile.canopy_cell**2 + method + sights.bytes_a_m2)
    return int(
        (_POINT_BYTES + 30 * store.has_extras + _SLICE_BYTES * plan.measures_stems) * points
        + _VOXEL_BYTES * min(points, _MOST_VOXELS * area)
        + rasters
        + networks
    )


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
