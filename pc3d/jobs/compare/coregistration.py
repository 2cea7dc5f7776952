"""Laying a survey on another: into its frame, and shifted to meet its canopy and its ground."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import shapely
from shapely import affinity

from pc3d import correlation
from pc3d.engine.runners import Runner
from pc3d.engine.sampling import CELL, SIDE, fetch_square, sample_squares, surface_of
from pc3d.engine.store import USABLE, Store
from pc3d.engine.survey import Catalog, Survey, near
from pc3d.errors import Pc3dError
from pc3d.grid import Raster, cell_indices, power_of_two, raster_shape
from pc3d.io.crs import frame_onto
from pc3d.io.frame import Frame, describe_box
from pc3d.io.mosaic import Mosaic
from pc3d.point_classes import GROUND, UNUSED
from pc3d.profile import Profile
from pc3d.stages.field_data import NEAR, FieldData
from pc3d.stages.terrain.datum import estimate_datum
from pc3d.stages.terrain.external import GivenTerrain

Shift = tuple[float | None, float | None, float | None]

MAX_SHIFT, HIGHEST = 5, 100  # metres of shift, across and up

_MARGIN = 8  # metres around a sample
_RIM = 24  # metres beyond the first survey, so that the crowns along its edge are whole
_SAMPLES = 24
_LEAST_MATCH = 0.35  # of correlation
_FINEST = 0.1  # metres
_RIVAL = 0.88  # of the best match, that one over 2 m away may reach


@dataclass(frozen=True)
class ReferenceSurvey:
    """The first survey of a comparison. Its mosaics are in metres."""

    name: str
    frame: Frame
    surface: Mosaic  # the elevation of its canopy
    ground: Mosaic
    terrain: Path | None  # that as a file, if it has any
    given: Shift
    is_normalised: bool

    def under(self) -> GivenTerrain | None:
        return (
            GivenTerrain(
                self.terrain, self.frame, self.frame.z.metres, is_measured=True, survey=self.name
            )
            if self.terrain
            else None
        )

    def shift_for(self, survey: Survey, runner: Runner) -> tuple[float, float, float]:
        """What to add to the survey's metres."""
        x, y, z = self.given
        if x is not None and y is not None and z is not None:
            return x, y, z
        away = np.round([x or 0, y or 0])
        runs = survey.store.runs_under(tuple(self.surface.bounds - np.tile(away, 2)))
        store, corners = sample_squares(survey.store, runs, _SAMPLES)
        seen = [
            (_around(self.surface, one + away), _around(self.ground, one + away)) for one in corners
        ]
        across = None if x is None or y is None else np.array([x, y]) - away
        across, up = runner.one(partial(_measure, store, corners, seen, survey.profile, across))
        if across is None:
            raise Pc3dError(
                f"the canopies of {self.name} and {survey.name} match at no one shift within "
                f"{MAX_SHIFT} m; give the metres to add to the second with --shift X,Y,Z"
            )
        # Less than can be measured is no shift, and would only move points on the grid.
        x, y = ((across + away) * (x is not None or np.hypot(*across) > _FINEST)).round(2).tolist()
        if z is None and (up is None or abs(up) > HIGHEST + 1):
            cause = (
                "no bare ground of one lies level with the other's"
                if up is None
                else f"it seems {up:.0f} m"
            )
            raise Pc3dError(
                f"the shift in height between {self.name} and {survey.name} cannot be told: "
                f"{cause}; give it with --shift {x:g},{y:g},Z (Z is 0 if they share a datum)"
            )
        return x + 0.0, y + 0.0, z if z is not None else up if up and abs(up) > _FINEST else 0.0


def lay_beside(
    first: ReferenceSurvey,
    seen: Catalog,
    field: FieldData,
    scan: Callable[..., Survey],
    runner: Runner,
) -> tuple[Survey, shapely.Geometry | None]:
    """The survey in the first's frame, and the area to limit it to if it reaches farther."""
    x, y, z = (one or 0.0 for one in first.given)
    frame, known = frame_onto(seen.name, seen.frame, first.frame), None not in first.given
    extent = shapely.box(*first.surface.bounds)
    unshifted = affinity.translate(extent, -x, -y)
    seen = replace(seen, frame=replace(frame, shift=(x, y, z)) if known else frame)
    survey = scan(nearby) if (nearby := near(seen, unshifted, NEAR)).headings else None
    if survey and not survey.profile.area:
        raise Pc3dError(f"{seen.name}: it has no usable points")
    if survey and survey.profile.normalised != first.is_normalised:
        level, raw = (first.name, seen.name)[:: 1 if first.is_normalised else -1]
        raise Pc3dError(
            f"{level} has heights above ground for Z, and {raw} elevations; give "
            f"{level} as it was before it was normalised"
        )
    if not survey or not len(survey.store.runs_under((extent if known else unshifted).bounds)):
        bounds = survey.bounds[:, :2].ravel() if survey else seen.bounds
        boxes = first.frame.shapes_to_map(
            np.array([frame.shapes_to_metres(shapely.box(*bounds)), extent])
        )
        own, other = map(describe_box, shapely.bounds(boxes))
        raise Pc3dError(
            f"{seen.name}: it does not overlap {first.name}: it covers {own}, "
            f"and {first.name} {other}"
        )
    if not known and not survey.objection and any(shift := first.shift_for(survey, runner)):
        survey = scan(replace(nearby, frame=replace(frame, shift=shift)), earlier=survey)
    area, around = field.area_in(first.frame), extent.buffer(_RIM, join_style="mitre")
    if (
        area is None
        and len(survey.store.runs_under(around.bounds))
        < survey.store.runs[:, USABLE].astype(bool).sum()
    ):
        area = around
    return replace(survey, frame=first.frame, read_in=survey.frame), area


def _around(mosaic: Mosaic, corner: np.ndarray) -> np.ndarray:
    steps = np.arange(CELL / 2 - _MARGIN, SIDE + _MARGIN, CELL)
    x, y = np.meshgrid(corner[0] + steps, corner[1] + steps)
    # Between the cells' middles, or a coarse terrain on a slope would be a flight of steps.
    offsets = np.array([-1, 1]) * (mosaic.cell / 2 - CELL / 2) * (mosaic.cell > CELL)
    near = [
        mosaic.nearest((x + a).ravel(), (y + b).ravel()) for a in {*offsets} for b in {*offsets}
    ]
    return np.mean(near, axis=0).reshape(x.shape)


def _measure(
    store: Store,
    corners: np.ndarray,
    seen: list[tuple[np.ndarray, np.ndarray]],
    profile: Profile,
    across: np.ndarray | None,
) -> tuple[np.ndarray | None, float | None]:
    samples = [fetch_square(store, one) for one in corners]
    if across is None:
        surfaces = [surface_of(one, profile.spacing) for one in samples]
        if (across := _across([one for one, _ in seen], surfaces)) is None:
            return None, None
    # From bare ground only: the canopy has grown, or a camera has rounded it off.
    cell, heights, cells = power_of_two(2 * profile.spacing, 1, 8), [], []
    shape = raster_shape((SIDE, SIDE), cell)
    for number, (points, (_, ground)) in enumerate(zip(samples, seen, strict=True)):
        xyz = points.xyz[points.roles == GROUND if profile.ground_class else points.roles != UNUSED]
        moved = xyz + np.append(across + _MARGIN, 0).astype(np.float32)
        heights.append(xyz[:, 2] - Raster(ground, CELL).bilinear(moved))
        cells.append(cell_indices(xyz, shape, cell) + number * shape[0] ** 2)
    reaches = profile.multiple_returns or profile.ground_class
    datum = estimate_datum(np.concatenate(heights), np.concatenate(cells), reaches)
    return across, -datum.offset if datum.support else None


def _across(fixed: list[np.ndarray], moved: list[np.ndarray]) -> np.ndarray | None:
    steps, rim = round((MAX_SHIFT + 1) / CELL), round(_MARGIN / CELL)
    sums = np.zeros((3, 2 * steps + 1, 2 * steps + 1))
    for first, second in zip(fixed, moved, strict=True):
        second = np.pad(second, rim, constant_values=np.nan)
        here, there = np.isfinite(first), np.isfinite(second)
        if (here & there).sum() < 200:
            continue
        a, b = (
            correlation.high_pass(np.nan_to_num(first), here),
            correlation.high_pass(np.nan_to_num(second), there),
        )
        sums += [
            correlation.correlate(one, other, steps)
            for one, other in ((a, b), (a * a, there), (here, b * b))
        ]
    match = sums[0] / np.sqrt((sums[1] * sums[2]).clip(1))
    if (peak := correlation.subpixel_peak(match)) is None or match.max() < _LEAST_MATCH:
        return None
    # Planted rows match at every row.
    rows, columns = np.mgrid[-steps : steps + 1, -steps : steps + 1]
    apart = np.hypot(columns - peak[0], rows - peak[1]) * CELL > 2
    return peak * CELL if match[apart].max() < _RIVAL * match.max() else None
