"""Refusing what would give wrong results."""

import numpy as np
import shapely

from pc3d.engine.merge import Joined
from pc3d.engine.store import CLASSED, COLUMN, ROW
from pc3d.engine.survey import WIDEST, Survey
from pc3d.errors import Pc3dError, UnsuitedError
from pc3d.jobs.options import GroundOptions, SegmentOptions
from pc3d.methods import DEFAULT_METHOD
from pc3d.point_classes import OTHER
from pc3d.profile import format_significant
from pc3d.stages.terrain.external import GivenTerrain, no_overlap
from pc3d.tree_table import MAX_TREE_HEIGHT
from pc3d.voxels import BLOCK

MOST_CELLS = 4 * 10**11  # in the rectangle of a raster, whose file has an index of all its blocks

_CLIFF = 60  # metres between two files that touch
_STEP = 1  # metres between two that overlap
_TRUNKLESS = 5  # points a m2
_FEW_TRUNKS = 0.25  # the share of the trees; a third of that will do if they are measured
_TOO_TALL = 65  # metres; a canopy this high is far likelier to be 65 feet


def check_survey(survey: Survey, options: GroundOptions) -> None:
    name, runs = survey.name, survey.store.runs
    if survey.objection:
        raise Pc3dError(f"{name}: {survey.objection}")
    if not len(runs):
        return
    check_trunks(survey, options)
    spans = (np.ptp(runs[:, [COLUMN, ROW]], axis=0) + 1.0) * BLOCK
    if spans.max() > WIDEST:
        raise Pc3dError(
            f"{name}: it spans {spans.max() / 1000:,.0f} km; the limit is {WIDEST // 1000:,} km. "
            "If it should be smaller, it is damaged or in mixed coordinate systems"
        )
    cell = survey.profile.canopy_cell if "chm" in options.wanted else survey.profile.terrain_cell
    written = options.output is not None and {"chm", "dtm"} & {*options.wanted}
    if written and options.area is None and (cells := spans.prod() / cell**2) > MOST_CELLS:
        raise Pc3dError(
            f"{name}: its rasters would have {cells:.1e} cells; the limit is {MOST_CELLS:.0e}. "
            "Take it in parts with --area, or leave chm and dtm out of --outputs"
        )
    _check_seams(survey)
    if survey.step and abs(survey.step.metres) > _STEP:
        raise Pc3dError(
            f"{survey.misfit}, so one is normalised or on another vertical datum. Bring them to "
            "one level to segment them as one, or use `pc3d compare`, which measures the shift"
        )
    if options.ground == "keep" and not runs[:, CLASSED].any():
        raise Pc3dError(f"{name}: --ground keep needs points of class 2, and there are none")


def _check_seams(survey: Survey) -> None:
    """Files that touch share some elevations, unless one is normalised or in another unit."""
    files = [one for one in survey.files.values() if one.heading.count > 1000]
    if len(files) < 2:
        return
    low, high = np.array([(one.tally.low, one.tally.high) for one in files]).swapaxes(0, 1)
    boxes = shapely.box(*low.T[:2], *high.T[:2])
    lower, upper = shapely.STRtree(boxes).query(boxes, "dwithin", 2 / survey.frame.xy.metres)
    for pair in np.flatnonzero((low[upper, 2] - high[lower, 2]) * survey.frame.z.metres > _CLIFF):
        a, b = (files[one[pair]] for one in (lower, upper))
        raise Pc3dError(
            f"{a.heading.given.name} reaches up to Z {a.tally.high[2]:.0f}, but its neighbour "
            f"{b.heading.given.name} starts at {b.tally.low[2]:.0f}; is one of them normalised?"
        )


def check_trunks(survey: Survey, options: GroundOptions, joined: Joined | None = None) -> None:
    """Before the tiles by the density, and after them by what they found."""
    if not (isinstance(options, SegmentOptions) and options.segmenter.needs_trunks):
        return
    profile, instead = survey.profile, f"use --method {DEFAULT_METHOD}, which goes by the crowns"
    if profile.area and profile.density < _TRUNKLESS:
        raise UnsuitedError(
            f"{survey.name}: at {format_significant(profile.density, 2)} points/m2 it shows no trunks; {instead}"
        )
    if joined and max(joined.stems, 3 * joined.diameters) < _FEW_TRUNKS * joined.count:
        seen = f"trunks under only {joined.stems:,}" if joined.stems else "no trunks under any"
        raise UnsuitedError(f"{survey.name}: it shows {seen} of {joined.count:,} tops; {instead}")


def check_heights(
    survey: Survey, options: GroundOptions, terrain: GivenTerrain | None, joined: Joined
) -> None:
    """Heights that no forest has mean wrong units or a wrong terrain."""
    heights, classes = joined.sample
    known = heights[~np.isnan(heights)]
    if terrain and terrain.survey:
        if len(known) and (np.median(known) < -2 or np.percentile(known, 2) > 45):
            raise Pc3dError(
                f"{survey.name}: with that --shift it lies {np.median(known):+.0f} m from the "
                f"terrain of {terrain.survey}; the shift is what to add to it"
            )
        return
    if terrain and not joined.has_terrain:
        missed = no_overlap(str(options.dtm), terrain.path, survey)
        raise Pc3dError(f"{missed}. Values beyond -500 to 9,000 m count as no data")
    if terrain and survey.profile.normalised and abs(np.nanmedian(heights)) > MAX_TREE_HEIGHT / 2:
        raise Pc3dError(
            f"{survey.name}: its Z is height above ground already, so it needs no --dtm"
        )
    if not len(known):
        return
    low, middle = np.percentile(known, [2, 50])
    if terrain and (middle < -2 or low > 45):
        shown = (
            "even with that --dtm-offset"
            if options.dtm_offset is not None
            else (
                "and no bare ground shows the offset of their datums; "
                "if it is a terrain model, give --dtm-offset"
            )
        )
        raise Pc3dError(
            f"{options.dtm}: the cloud lies {abs(middle):.0f} m "
            f"{'below' if middle < 0 else 'above'} this terrain, {shown}"
        )
    if options.ground == "none" and (middle < -2 or low > MAX_TREE_HEIGHT / 2):
        raise Pc3dError(
            f"{survey.name}: --ground none needs heights above ground, but Z is near {middle:.0f}"
        )
    wood = heights[(heights > 2) & (classes == OTHER)]
    unsaid = survey.frame.is_unstated and options.units == options.z_units == "auto"
    if unsaid and len(wood) > 100 and (top := np.percentile(wood, 98)) > _TOO_TALL:
        raise Pc3dError(
            f"{survey.name}: it has no coordinate system, and a canopy {top:.0f} high looks like "
            "feet; pass --units ft or us-ft, --z-units ft if only Z is, or --units m for metres"
        )
