"""Running one tile: from the store to a file of its results. Threads and workers run the same."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import shapely

from pc3d.engine import devices
from pc3d.engine.store import COLUMN, ROW, Points, Store
from pc3d.engine.tile_files import to_arrays
from pc3d.engine.workspace import making, save_arrays
from pc3d.grid import LARGEST_CELL, NUDGE, Box, Raster, buffer_box, is_within
from pc3d.jobs.pipeline import Found, Plan, Tile, process
from pc3d.point_classes import KEPT
from pc3d.progress import Clock
from pc3d.stages.classification.annotator import CHIP, SPECIMEN
from pc3d.stages.imagery.source import ImagerySource
from pc3d.stages.model_cache import prepared
from pc3d.stages.terrain.external import GivenTerrain
from pc3d.voxels import BLOCK


@dataclass(frozen=True)
class Job:
    """What all tiles share."""

    plan: Plan
    terrain: GivenTerrain | None
    sights: ImagerySource
    crs: pyproj.CRS | None  # of the metres that it works in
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
        found = process(tile, _loaded(job.plan), device, clock)
        found = found if area is None else _clipped(found, tile, area)
        if CHIP in found.trees:
            _write_chips(found, path, job.crs)
        about, arrays = to_arrays(found, tile, points, job.stride, area.bounds if area else None)
        clock.lap("label")
        about |= {"device": name, "seconds": clock.seconds}
    save_arrays(path, about, arrays)


def _loaded(plan: Plan) -> Plan:
    interpreter = plan.interpreter and replace(
        plan.interpreter, models=prepared(plan.interpreter.models)
    )
    return replace(plan, method=plan.method and prepared(plan.method), interpreter=interpreter)


def chips_of(tile: Path) -> Path:
    """The folder with a tile's chips, numbered as its own trees are."""
    return tile.with_name(f"{tile.name}.chips")


def _write_chips(found: Found, path: Path, crs: pyproj.CRS | None) -> None:
    from pc3d.stages.classification.chips import write_chip

    trees = zip(found.trees.pop(SPECIMEN), found.trees.pop(CHIP), strict=True)
    with making(chips_of(path)) as folder:
        folder.mkdir()
        for number, (specimen, points) in enumerate(trees):
            write_chip(folder, str(number), specimen, points, crs)


def _fetch(job: Job, store: Store, core: Box) -> tuple[Tile, Points] | None:
    box, profile = buffer_box(core, job.buffer), job.plan.profile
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
    pictures = job.sights.pictures(points, corner, extent)
    seen = surface, pictures, points.intensities if store.has_extras else None
    held = buffer_box(local, job.buffer)
    return Tile(points.xyz, points.roles, corner, extent, local, held, own, *seen), points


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
    kept = masks["chm"].nearest(tile.points[tile.own]) | np.append(listed, False)[found.labels]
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
