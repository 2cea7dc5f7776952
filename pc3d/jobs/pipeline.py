"""One tile, from points to trees. No I/O, and no choice that depends on the tile."""

from dataclasses import dataclass, field, replace

import numpy as np

from cuda_ops.kernel import Device
from pc3d.canopy import model_canopy
from pc3d.grid import Box, Extent, Raster, is_within
from pc3d.methods.base import Labels, Method
from pc3d.methods.cleanup import clean_up
from pc3d.point_classes import FREE, GROUND, UNUSED, WATER
from pc3d.profile import Profile
from pc3d.progress import Clock
from pc3d.stages.attributes.measures import measure_trees
from pc3d.stages.classification.annotator import TilePoints, TreeAnnotator
from pc3d.stages.imagery.refinement import refine_crowns
from pc3d.stages.stems.assignment import describe_stems
from pc3d.stages.stems.search import SLICE_TOP, find_trunks
from pc3d.stages.stems.tops import place_tops
from pc3d.stages.terrain import ground
from pc3d.stages.terrain.classification import classify_points
from pc3d.stages.terrain.coverage import find_coverage
from pc3d.stages.terrain.outliers import find_floating
from pc3d.stages.terrain.surface import Surface, fit_surface
from pc3d.tree_table import Columns
from pc3d.vision.picture import Picture
from pc3d.voxels import VOXEL, voxelize


@dataclass(frozen=True)
class Plan:
    """What is the same for every tile."""

    profile: Profile
    ground: str  # a filter's name, keep, none or dtm
    method: Method | None  # None finds no trees
    min_height: float
    interpreter: TreeAnnotator | None = None
    measures_stems: bool = False
    # For comparisons:
    own_ground: str | None = None  # how to find the terrain that it would have had without a dtm
    with_surface: bool = False


@dataclass(frozen=True)
class Tile:
    points: np.ndarray  # (n, 3) float32, from `corner`, block by block
    roles: np.ndarray  # (n,) FREE, GROUND, WATER or UNUSED
    corner: np.ndarray  # (2,) on the map
    extent: Extent
    core: Box  # from `corner`
    held: Box  # the core and its buffer
    own: np.ndarray  # the indices of the core's points
    surface: Surface | None = None  # the terrain, where the user gave one
    pictures: list[Picture] = field(default_factory=list)
    intensities: np.ndarray | None = None


@dataclass(frozen=True)
class Found:
    # For each point of the core:
    heights: np.ndarray  # NaN where the terrain is a guess
    classes: np.ndarray
    labels: np.ndarray  # an index into `tops`, or -1
    # For each tree, the buffer's included:
    tops: np.ndarray  # the index of its highest point
    owned: np.ndarray  # the trees whose tops are in the core
    trees: Columns  # their rows
    rasters: dict[str, Raster]  # dtm, chm, and 1 where it was scanned; NaN for no data


def process(tile: Tile, plan: Plan, device: Device, clock: Clock) -> Found:
    extent, spacing = tile.extent, plan.profile.spacing
    voxels = voxelize(tile.points, np.ones(len(tile.points), np.float32), VOXEL, tile.roles)
    tops, roles = tile.points.take(voxels.top, axis=0), tile.roles.take(voxels.top)
    coverage = find_coverage(tops.compress(roles != UNUSED, axis=0), extent, spacing)
    clock.lap("thin")

    terrain = _find_terrain(tile, voxels.bottom, voxels.weight, roles, plan, device)
    clock.lap("ground")

    tops[:, 2] -= terrain.z.bilinear(tops)
    free = (roles == FREE) | ((roles == GROUND) & (plan.ground in ground.FILTERS))
    floating = find_floating(tops, tops[:, 2], voxels.weight * (roles != UNUSED), extent, spacing)
    clock.lap("noise")

    floor = min(1, plan.min_height / 2)
    wood = np.flatnonzero(
        free & ~floating & (tops[:, 2] > np.fmax(floor, terrain.band.nearest(tops)))
    )
    cell = plan.profile.canopy_cell
    canopy = model_canopy(tops.take(wood, axis=0), voxels.weight.take(wood), extent, cell, spacing)
    elevations = tile.points[:, 2][voxels.top.take(wood)]
    canopy = replace(canopy, held=tile.held, elevations=elevations)
    clock.lap("canopy")

    if plan.measures_stems:
        usable = (free & ~floating & (tops[:, 2] < SLICE_TOP + 1)).take(voxels.of_point)
        low, by_laser = tile.points.compress(usable, axis=0), plan.profile.multiple_returns
        trunks = find_trunks(low, terrain.z, canopy.chm, extent, by_laser)
        canopy = replace(canopy, trunks=trunks)
        clock.lap("trunks")

    nothing = Labels(np.full(len(wood), -1, np.int32))
    found = plan.method(canopy, device) if plan.method and len(wood) else nothing
    clock.lap("segment")

    segments = clean_up(canopy, found, elevations, plan.min_height)
    interpreter, drawn = plan.interpreter, None
    if interpreter and (propose := interpreter.models.proposer) and len(segments.tops):
        crowns = propose(tile.pictures[0], canopy.chm, tile.corner)
        placing = tile.corner, interpreter.lean
        segments, drawn = refine_crowns(
            canopy, segments, crowns, elevations, plan.min_height, *placing
        )
        clock.lap("refine")
    owned = np.flatnonzero(is_within(canopy.points[segments.tops], tile.core))
    trees, seen = measure_trees(canopy, segments, terrain, coverage.edge, owned, tile.corner, drawn)
    grown = bool(plan.method and plan.method.needs_trunks)
    if canopy.trunks:
        trees |= describe_stems(canopy, segments, terrain, owned, tile.corner, grown)
    if grown:
        trees |= place_tops(canopy, segments, terrain, owned, seen, tile.corner)
    clock.lap("crowns")

    if plan.own_ground:
        alone = replace(tile, surface=None), voxels.bottom, voxels.weight, roles
        own = _find_terrain(*alone, replace(plan, ground=plan.own_ground), device)
        highest = tile.points[voxels.top[wood[segments.tops[owned]]]]
        heights = highest[:, 2] - own.z.bilinear(highest) + 0 * own.known.nearest(highest)
        trees["height_own_terrain_m"] = heights.astype(float)
        clock.lap("own ground")

    label_of = np.full(len(tops), -1, np.int32)
    label_of[wood] = segments.labels
    if interpreter:
        given = tile.intensities, voxels.of_point, label_of, terrain.known, canopy.chm, tile.corner
        points = TilePoints(tile.points, *given)
        trees |= interpreter.describe(
            trees, drawn, owned, Raster(seen, cell), tile.pictures, points, device
        )
        clock.lap("classify")

    anew = plan.ground in ground.FILTERS or (
        plan.ground != "keep" and not plan.profile.ground_class
    )
    heights, classes, labels = classify_points(
        tile.points, tile.own, voxels.of_point, (roles, floating, label_of), terrain, anew, floor
    )
    dtm = coverage.mask(terrain.known)
    scanned = Raster(np.ones(coverage.scanned.values.shape, np.float32), coverage.scanned.cell)
    rasters = {"dtm": dtm, "chm": coverage.mask(canopy.chm, dtm), "scanned": coverage.mask(scanned)}
    if plan.with_surface:
        under = terrain.z.bilinear(canopy.chm.centres(np.arange(canopy.chm.values.size)))
        rasters["surface"] = coverage.mask(
            Raster(canopy.chm.values + under.reshape(canopy.chm.values.shape), cell)
        )
    clock.lap("label")
    return Found(heights, classes, labels, voxels.top[wood[segments.tops]], owned, trees, rasters)


def _find_terrain(
    tile: Tile,
    bottoms: np.ndarray,
    weights: np.ndarray,
    roles: np.ndarray,
    plan: Plan,
    device: Device,
) -> ground.Terrain:
    usable, cell = roles != UNUSED, plan.profile.terrain_cell
    points = tile.points.take(bottoms[usable], axis=0)
    if tile.surface:
        surface = tile.surface
    elif plan.ground == "none":
        surface = ground.flat_surface(tile.extent, cell)
    elif plan.ground == "keep":
        classed = (tile.roles == GROUND) | (tile.roles == WATER)
        surface = fit_surface(tile.points.compress(classed, axis=0), tile.extent, cell)
    else:
        given = points, weights[usable], tile.extent, plan.profile, device
        surface = ground.filter_ground(plan.ground, *given)
    return ground.complete_terrain(surface, points, tile.extent, plan.profile.spacing)
