"""Co-registration: moving a survey into the frame of another, onto its canopy and its ground."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import shapely
from shapely import affinity

from pc3d import correlation
from pc3d.engine.catalog import Catalog
from pc3d.engine.sampling import SQUARE_SIDE, SURFACE_CELL, sample_squares, surface_model
from pc3d.engine.stage import Job
from pc3d.engine.store import USABLE, Store
from pc3d.engine.survey import Survey
from pc3d.errors import Pc3dError
from pc3d.grid import Raster
from pc3d.io.crs import align_frame
from pc3d.io.frame import Frame, describe_box
from pc3d.io.layers import Layer
from pc3d.io.mosaic import Mosaic
from pc3d.profile import Profile
from pc3d.stages.checks.stage import refuse_unless_forest
from pc3d.stages.reading import ReadSurvey
from pc3d.stages.terrain.datum import estimate_datum

Shift = tuple[float | None, float | None, float | None]  # metres; None is to be measured

MAX_SHIFT = 5  # metres across that can be measured

_MAX_VERTICAL_SHIFT = 101  # metres; the geoid lies no farther from the ellipsoid
_MIN_SHIFT = 0.1  # metres; a smaller shift cannot be measured, and only moves points on the grid
_SAMPLES = 24  # squares
_MARGIN = 8  # metres around a sampled square
_RIM = 24  # metres beyond the first survey, so that the crowns along its edge are whole
_MIN_SHARED_CELLS = 200  # in a square
_MIN_CORRELATION = 0.35
_RIVAL_DISTANCE = 2  # metres from the best shift, beyond which another good shift is a rival
_MAX_RIVAL = 0.88  # of the best correlation


@dataclass(frozen=True)
class ReferenceSurvey:
    """The first survey of a comparison. Its rasters are in metres."""

    name: str
    frame: Frame
    surface: Mosaic  # the elevation of the canopy
    ground: Mosaic
    is_normalised: bool


class ReadCoregistered(ReadSurvey):
    """Reads a survey into the frame of a reference survey, shifted to meet that survey."""

    def __init__(self, area: Layer | None, reference: ReferenceSurvey, shift: Shift) -> None:
        super().__init__(area, reference.frame)
        self.reference, self.shift = reference, shift

    def start(self, job: Job) -> None:
        super().start(job)
        job.rereads_inputs = True

    def read(self, job: Job, catalog: Catalog) -> Survey:
        reference, is_known = self.reference, None not in self.shift
        x, y, z = (metres or 0.0 for metres in self.shift)
        frame = align_frame(catalog.name, catalog.frame, reference.frame)
        extent = shapely.box(*reference.surface.bounds)
        unshifted = affinity.translate(extent, -x, -y)
        catalog = replace(catalog, frame=replace(frame, shift=(x, y, z)) if is_known else frame)
        if not (nearby := catalog.near(unshifted)).headers:
            raise self._no_overlap(catalog.name, frame, catalog.bounds.tolist())
        survey = self.scan(job, nearby)
        refuse_unless_forest(job, survey)  # before a fault is mistaken for a shift
        self._check_levels(survey)
        if not len(survey.store.runs_under((extent if is_known else unshifted).bounds)):
            raise self._no_overlap(catalog.name, frame, survey.bounds)
        if not is_known and not survey.in_degrees and any(shift := self._find_shift(job, survey)):
            survey = self.scan(job, replace(nearby, frame=replace(frame, shift=shift)), survey)

        around = extent.buffer(_RIM, join_style="mitre")
        usable_runs = np.count_nonzero(survey.store.runs[:, USABLE])
        if self.area:
            job.area = self.area_in(reference.frame)
        elif len(survey.store.runs_under(around.bounds)) < usable_runs:
            job.area = around
        self.points_frame = survey.frame
        return replace(survey, frame=reference.frame)

    def finish(self, job: Job) -> None:
        job.record["points_frame"] = self.points_frame.as_json()
        job.record["shift_m"] = [*self.points_frame.shift]

    def _check_levels(self, survey: Survey) -> None:
        if not survey.profile.area:
            raise Pc3dError(f"{survey.name}: the cloud has no usable points")
        if survey.profile.normalised != self.reference.is_normalised:
            names = survey.name, self.reference.name
            normalised, raw = names if survey.profile.normalised else names[::-1]
            raise Pc3dError(
                f"{normalised} has heights above ground for Z, and {raw} has elevations; give "
                f"{normalised} as it was before it was normalised"
            )

    def _no_overlap(self, name: str, frame: Frame, bounds: list[float]) -> Pc3dError:
        reference, to_map = self.reference, self.reference.frame.shapes_to_map
        second = describe_box(to_map(frame.shapes_to_metres(shapely.box(*bounds))).bounds)
        first = describe_box(to_map(shapely.box(*reference.surface.bounds)).bounds)
        return Pc3dError(
            f"{name}: the cloud does not overlap {reference.name}: it covers {second}, "
            f"and {reference.name} covers {first}"
        )

    def _find_shift(self, job: Job, survey: Survey) -> tuple[float, float, float]:
        """Return the metres to add to the survey, and measure those that the user did not give."""
        (x, y, z), reference, run = self.shift, self.reference, job.runner.run
        whole_metres = np.round([x or 0, y or 0])
        runs = survey.store.runs_under(tuple(reference.surface.bounds - np.tile(whole_metres, 2)))
        store, corners = sample_squares(survey.store, runs, _SAMPLES)
        if x is not None and y is not None:
            across = np.array([x, y]) - whole_metres
        else:
            surfaces = [_window(reference.surface, corner + whole_metres) for corner in corners]
            match = run(partial(_match_canopies, store, corners, surfaces, survey.profile))
            if match is None:
                raise Pc3dError(
                    f"the canopies of {reference.name} and {survey.name} match at no single shift "
                    f"within {MAX_SHIFT} m; give the metres to add to the second with --shift X,Y,Z"
                )
            across = match
        east = north = 0.0
        if x is not None or np.hypot(*across) > _MIN_SHIFT:
            east, north = ((across + whole_metres).round(2) + 0.0).tolist()  # + 0.0 turns -0 into 0
        if z is not None:
            return east, north, z
        grounds = [_window(reference.ground, corner + whole_metres) for corner in corners]
        up = run(partial(_match_ground, store, corners, grounds, survey.profile, across))
        if up is None or abs(up) > _MAX_VERTICAL_SHIFT:
            cause = "they share no bare ground" if up is None else f"it seems to be {up:.0f} m"
            raise Pc3dError(
                f"the shift in height between {reference.name} and {survey.name} cannot be told, "
                f"because {cause}; give it with --shift {east:g},{north:g},Z, where Z is 0 if the "
                "surveys share a vertical datum"
            )
        return east, north, up if abs(up) > _MIN_SHIFT else 0.0


def _window(mosaic: Mosaic, corner: np.ndarray) -> np.ndarray:
    """Return a mosaic's values over a sampled square and its margin."""
    steps = np.arange(SURFACE_CELL / 2 - _MARGIN, SQUARE_SIDE + _MARGIN, SURFACE_CELL)
    x, y = np.meshgrid(corner[0] + steps, corner[1] + steps)
    # Average between the cells' centres, or a coarse terrain on a slope would be a flight of steps.
    reach = max(mosaic.cell - SURFACE_CELL, 0) / 2
    offsets = {-reach, reach}
    values = [mosaic.nearest(x.ravel() + dx, y.ravel() + dy) for dx in offsets for dy in offsets]
    return np.mean(values, axis=0).reshape(x.shape)


def _match_ground(
    store: Store,
    corners: np.ndarray,
    grounds: list[np.ndarray],
    profile: Profile,
    across: np.ndarray,
) -> float | None:
    """Return the vertical shift. Only bare ground counts, since canopies differ between surveys."""
    squares = []
    for corner, ground in zip(corners, grounds, strict=True):
        xyz = store.fetch_square(corner, SQUARE_SIDE).select_for_terrain(profile.ground_class)
        moved = xyz + np.append(across + _MARGIN, 0).astype(np.float32)
        xyz[:, 2] -= Raster(ground, SURFACE_CELL).bilinear(moved)
        squares.append(xyz)
    datum = estimate_datum(squares, SQUARE_SIDE, profile)
    return -datum.offset if datum.support else None


def _match_canopies(
    store: Store, corners: np.ndarray, surfaces: list[np.ndarray], profile: Profile
) -> np.ndarray | None:
    """Return the horizontal shift by normalised cross-correlation, or None if it is not clear."""
    steps, margin = round((MAX_SHIFT + 1) / SURFACE_CELL), round(_MARGIN / SURFACE_CELL)
    sums = np.zeros((3, 2 * steps + 1, 2 * steps + 1))
    for corner, fixed in zip(corners, surfaces, strict=True):
        moving = surface_model(store.fetch_square(corner, SQUARE_SIDE), profile.spacing)
        moving = np.pad(moving, margin, constant_values=np.nan)
        has_fixed, has_moving = np.isfinite(fixed), np.isfinite(moving)
        if (has_fixed & has_moving).sum() < _MIN_SHARED_CELLS:
            continue
        fixed = correlation.high_pass(np.nan_to_num(fixed), has_fixed)
        moving = correlation.high_pass(np.nan_to_num(moving), has_moving)
        sums[0] += correlation.correlate(fixed, moving, steps)
        sums[1] += correlation.correlate(fixed * fixed, has_moving, steps)
        sums[2] += correlation.correlate(has_fixed, moving * moving, steps)
    match = sums[0] / np.sqrt((sums[1] * sums[2]).clip(1))
    if (peak := correlation.subpixel_peak(match)) is None or match.max() < _MIN_CORRELATION:
        return None
    # In a plantation, the canopies match again at every row.
    rows, columns = np.mgrid[-steps : steps + 1, -steps : steps + 1]
    is_far = np.hypot(columns - peak[0], rows - peak[1]) * SURFACE_CELL > _RIVAL_DISTANCE
    return peak * SURFACE_CELL if match[is_far].max() < _MAX_RIVAL * match.max() else None
