"""Cutting a survey into buffered tiles that fit the memory budget."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import shapely

from pc3d.engine.runners import Runner
from pc3d.engine.store import START, STOP, USABLE, Store, block_corners
from pc3d.engine.survey import Survey
from pc3d.errors import Pc3dError
from pc3d.grid import LARGEST_CELL, Box, buffer_box
from pc3d.memory import format_size
from pc3d.profile import Profile
from pc3d.voxels import BLOCK

_CROWN_REACH = 16  # metres from a top; no crown is wider
_MIN_BUFFER = 24  # metres: a crown and its neighbours
_MAX_BUFFER = 64  # metres
_TERRAIN_BUFFER = 48  # point spacings; a sparse cloud needs a wider buffer for its terrain

_POINTS_PER_TILE = 430_000
_MIN_POINTS_TO_CUT = 300_000  # a smaller cloud gains nothing from a second thread
_MIN_SIDE, _MAX_SIDE = 96, 320  # metres, for tiles that the user does not size
_FALLBACK_SIDES = 256, 224, 192, 160, 128, 96, 64, 48, 32, 16  # metres, where memory is short
_DENSE = 30  # points per m2

# What every tile takes at its peak.
_POINT_BYTES, _VOXEL_BYTES, _CELL_BYTES = 36, 70, 45
_EXTRAS_BYTES = 30  # more for each point, if the store has colour and intensity
_MAX_VOXELS_PER_M2 = 45


@dataclass(frozen=True)
class TileCost:
    """What stages need in a tile, beyond what every tile takes."""

    bytes_per_point: float = 0
    bytes_per_m2: float = 0
    fixed_bytes: float = 0
    kernel_seconds: float = 0  # of one core for a million voxels, in kernels that a GPU can run
    buffer: int = _MIN_BUFFER  # metres

    def __add__(self, other: "TileCost") -> "TileCost":
        return TileCost(
            self.bytes_per_point + other.bytes_per_point,
            self.bytes_per_m2 + other.bytes_per_m2,
            max(self.fixed_bytes, other.fixed_bytes),  # a stage frees this before the next runs
            self.kernel_seconds + other.kernel_seconds,
            max(self.buffer, other.buffer),
        )


@dataclass(frozen=True)
class Tiling:
    """The tiles of a survey."""

    cores: dict[Box, int]  # with the bytes that each tile needs
    buffer: int  # metres

    @property
    def side(self) -> int:
        """The longer side of a core, in metres."""
        west, south, east, north = next(iter(self.cores), (0, 0, 0, 0))
        return max(east - west, north - south)


def fit_tiling(
    survey: Survey,
    cost: TileCost,
    side: float | None,
    area: shapely.Geometry | None,
    runner: Runner,
) -> Tiling:
    """Return tiles of the given side, or else the usual tiles, that fit the runner's memory.

    Tiles shrink only if a single tile would not fit, so most budgets give the same tiles.
    """
    buffer = int(np.clip(_TERRAIN_BUFFER * survey.profile.spacing, cost.buffer, _MAX_BUFFER))
    too_large = np.inf
    for candidate in [side] if side else [None, *_FALLBACK_SIDES]:
        if candidate and candidate >= too_large:
            continue
        cores = cut_cores(survey.store, survey.profile, candidate)
        if len(cores) > 1000 and survey.count < 10 * len(cores):
            raise Pc3dError(
                f"{survey.name}: the points are scattered at random, so the file is damaged"
            )
        if area is not None and cores:
            is_near = shapely.dwithin(area, shapely.box(*np.transpose(cores)), _CROWN_REACH)
            cores = [core for core, is_wanted in zip(cores, is_near, strict=True) if is_wanted]
        sizes = {core: _tile_bytes(survey, buffer_box(core, buffer), cost) for core in cores}
        tiling, peak = Tiling(sizes, buffer), max(sizes.values(), default=0)
        if peak <= runner.free_bytes:
            return tiling
        too_large = tiling.side
    advice = "use a smaller --tile-size, or allow" if side else "allow"
    raise Pc3dError(
        f"{survey.name}: a tile of {too_large} m does not fit in memory; "
        f"{advice} --memory {format_size(runner.reserved + peak)}"
    )


def cut_cores(store: Store, profile: Profile, side: float | None) -> list[Box]:
    """Return the cores of the tiles that hold points, whatever the number of threads."""
    if not len(store.runs):
        return []
    corners = block_corners(store.runs)
    # Rasters are whole multiples of the largest cell, so tiles of other sizes waste work on them.
    # In a dense cloud the points are the work, and tiles of equal size matter more.
    step = LARGEST_CELL if profile.density < _DENSE else 1
    origin = corners.min(0) // step * step
    span = corners.max(0) + BLOCK - origin
    if side:
        sides = np.full(2, round(side))
    else:
        ideal_side = np.clip(profile.spacing * _POINTS_PER_TILE**0.5, _MIN_SIDE, _MAX_SIDE)
        counts = np.maximum(np.round(span / ideal_side), 1)
        is_worth_cutting = (
            store.runs[:, USABLE].sum() > _MIN_POINTS_TO_CUT and span.max() > _MIN_SIDE
        )
        if counts.prod() == 1 and is_worth_cutting:
            counts[span.argmax()] = 2
        sides = np.ceil(span / counts / step).astype(int) * step
    # A block can straddle the tiles of all four of its corners.
    shifts = product((0, BLOCK - 1), repeat=2)
    keys = [(corners - origin + shift) // sides @ [1, 2**32] for shift in shifts]
    rows, columns = np.divmod(np.unique(keys), 2**32)
    starts = origin + np.column_stack([columns, rows]) * sides
    return [tuple(box) for box in np.hstack([starts, starts + sides]).tolist()]


def _tile_bytes(survey: Survey, box: Box, cost: TileCost) -> int:
    runs = survey.store.runs_in(box)
    if not len(runs):
        return 0
    points = int((runs[:, STOP] - runs[:, START]).sum())
    spans = np.minimum(np.ptp(block_corners(runs), axis=0) + BLOCK, box[2] - box[0])
    area = int((spans + LARGEST_CELL).prod())
    extras = _EXTRAS_BYTES if survey.store.has_extras else 0
    return int(
        points * (_POINT_BYTES + extras + cost.bytes_per_point)
        + min(points, _MAX_VOXELS_PER_M2 * area) * _VOXEL_BYTES
        + area * (_CELL_BYTES / survey.profile.canopy_cell**2 + cost.bytes_per_m2)
        + cost.fixed_bytes
    )
