"""Running one tile: from the store to a file of its results. Threads and workers run the same."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from pc3d.grid import LARGEST_CELL, NUDGE, Raster
from pc3d.methods import Method
from pc3d.pipeline import Box, Found, Plan, Tile, is_within, process
from pc3d.progress import Clock
from pc3d.survey import devices
from pc3d.survey.cutting import widened
from pc3d.survey.given_terrain import GivenTerrain
from pc3d.survey.store import COLUMN, ROW, Points, Store
from pc3d.survey.tile_files import to_arrays
from pc3d.survey.workspace import save_arrays
from pc3d.terrain.classes import KEPT
from pc3d.voxels import BLOCK


@dataclass(frozen=True)
class Job:
    """What all tiles share."""

    key: str  # changes when the files of the method do
    plan: Plan
    terrain: GivenTerrain | None
    buffer: int
    stride: int  # every so many points go into a sample of the heights
    device: str
    cpu_seconds: float  # that its kernels would take in all
    threads: int  # for a tile's kernels


def run_tile(job: Job, store: Store, core: Box, area: shapely.Geometry | None, path: Path) -> None:
    """`store` has the tile's runs. With an `area`, only what lies in it is kept."""
    clock = Clock()
    about: dict[str, Any] = {}
    arrays: dict[str, np.ndarray] = {}
    if tile_and_points := _fetch(job, store, core):
        tile, points = tile_and_points
        clock.lap("fetch")
        name, device = devices.choose(job.device, job.cpu_seconds, job.threads)
        plan = replace(job.plan, method=job.plan.method and prepared(job.key, job.plan.method))
        found = process(tile, plan, device, clock)
        found = found if area is None else _clipped(found, tile, area)
        about, arrays = to_arrays(found, tile, points, job.stride)
        clock.lap("label")
        about |= {"device": name, "seconds": clock.seconds}
    save_arrays(path, about, arrays)


@lru_cache(4)
def prepared(key: str, method: Method) -> Method:
    """One copy for a process, so that its models are loaded once. The original can be sent."""
    copy = replace(method)
    copy.prepare()
    return copy


def _fetch(job: Job, store: Store, core: Box) -> tuple[Tile, Points] | None:
    box, profile = widened(core, job.buffer), job.plan.profile
    # The rasters end a little beyond the points, on multiples of the largest cell.
    blocks = store.runs[:, [COLUMN, ROW]] * BLOCK
    low, high = np.maximum(blocks.min(0), box[:2]), np.minimum(blocks.max(0) + BLOCK, box[2:])
    margin = int(np.ceil(profile.canopy_cell))
    corner = (low - margin) // LARGEST_CELL * LARGEST_CELL
    width, height = (-((corner - high - margin) // LARGEST_CELL) * LARGEST_CELL).tolist()
    points = store.fetch(store.runs, box, corner)
    local: Box = tuple((core - np.tile(corner, 2)).tolist())
    own, extent = np.flatnonzero(is_within(points.xyz, local)), (height, width)
    if not len(own):
        return None
    surface = job.terrain.surface(corner, extent, profile.terrain_cell) if job.terrain else None
    return Tile(points.xyz, points.roles, corner, extent, local, own, surface), points


def _clipped(found: Found, tile: Tile, area: shapely.Geometry) -> Found:
    """Trees whose tops are in the area stay whole. Other points outside stay as they were."""
    shapely.prepare(area)

    def inside(points: np.ndarray) -> np.ndarray:
        return shapely.intersects_xy(area, points[:, :2] + tile.corner - NUDGE)

    def mask(raster: Raster) -> Raster:
        cells = inside(raster.centres(np.arange(raster.values.size)))
        return Raster(cells.reshape(raster.values.shape), raster.cell)

    listed = inside(tile.points[found.tops])
    masks = {name: mask(raster) for name, raster in found.rasters.items()}
    kept = masks["chm"].at(tile.points[tile.own]) | np.append(listed, False)[found.labels]
    rasters = {
        name: Raster(np.where(masks[name].values, one.values, np.float32("nan")), one.cell)
        for name, one in found.rasters.items()
    }
    return Found(
        np.where(kept, found.heights, np.float32("nan")),
        np.where(kept, found.classes, np.uint8(KEPT)),
        found.labels,
        found.tops,
        found.owned[listed[found.owned]],
        {name: values[listed[found.owned]] for name, values in found.trees.items()},
        rasters,
    )
