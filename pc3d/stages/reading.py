"""The first stage of every job: reading the survey, and refusing an inconsistent survey."""

import numpy as np
import shapely

from pc3d.engine.catalog import Catalog, build_catalog
from pc3d.engine.stage import Job, Stage
from pc3d.engine.store import block_corners
from pc3d.engine.survey import MAX_SPAN, Survey, scan_survey
from pc3d.errors import Pc3dError
from pc3d.io.frame import Frame
from pc3d.io.layers import BOX_COLUMNS, Layer, read_layer
from pc3d.options import PathLike
from pc3d.voxels import BLOCK

DEGREES_REFUSAL = (
    "the cloud has no coordinate system, and its coordinates can only be in degrees; name the "
    "system, for example with --crs EPSG:4326, or pass --units m if they are metres after all"
)

_LONG_JOB = 20_000_000  # points; the work on so many is kept even after a refusal
_MIN_AREA = 50  # m2; a smaller area may lie between the points by chance
_MAX_SEAM = 60  # metres of elevation between two files that touch; no cliff follows a file's edge
_NOTED_OFFSET = 0.3  # metres
_NEAR_GROUND = 3  # metres; many canopy height models leave out what is under 2 m


def read_area(path: PathLike | None) -> Layer | None:
    """Return the polygons of `--area`, if it was given."""
    if path is None:
        return None
    area = read_layer(path, (), ("area", "boundary", "stands"), [BOX_COLUMNS])
    if not area.has_polygons:
        raise Pc3dError(f"{path}: --area needs polygons, and this file holds none")
    return area


class ReadSurvey(Stage):
    """Reads the inputs, or only the files that lie near an area."""

    def __init__(self, area: Layer | None, default_frame: Frame | None = None) -> None:
        self.area, self.default_frame = area, default_frame

    def start(self, job: Job) -> None:
        if self.area:
            job.protected_paths.append(self.area.name)

    def check(self, job: Job) -> None:
        catalog = build_catalog(
            job.name, job.inputs, job.options, job.workspace, job.runner, self.default_frame
        )
        job.survey = self.read(job, catalog)
        job.workspace.keep = job.survey.count > _LONG_JOB
        _check(job.survey)
        job.notes += describe_input(job.survey)
        if self.area:
            job.notes += self.area.notes_in(job.survey.frame)

    def read(self, job: Job, catalog: Catalog) -> Survey:
        """Return the survey of a catalog's files, and set the area that the job is limited to."""
        if not self.area:
            return self.scan(job, catalog)
        job.area = self.area_in(catalog.frame)
        if not (nearby := catalog.near(job.area)).headers:
            raise self.area.no_overlap_error(catalog.frame, catalog.name, [*catalog.bounds])
        return self.scan(job, nearby)

    def scan(self, job: Job, catalog: Catalog, previous: Survey | None = None) -> Survey:
        """Sort a catalog's points into a store, with the fields that the job's stages need."""
        with_extras = any(job.point_fields & header.fields for header in catalog.headers.values())
        keep_records = job.rereads_inputs
        return scan_survey(catalog, job.workspace, job.runner, keep_records, with_extras, previous)

    def area_in(self, frame: Frame) -> shapely.Geometry:
        """Return the area as one shape in a frame's metres."""
        assert self.area
        area = shapely.union_all(shapely.make_valid(self.area.in_metres(frame)))
        shapely.prepare(area)
        return area

    def merge(self, job: Job) -> None:
        if job.area is None or job.area.area <= _MIN_AREA or job.merged.valid_area("scanned"):
            return
        if self.area:
            raise self.area.no_overlap_error(job.survey.frame, job.name, job.survey.bounds)
        raise Pc3dError(
            f"{job.name}: the cloud has no points in the area that the job is limited to"
        )


def describe_input(survey: Survey) -> list[str]:
    """Return the notes on what the user should know about a survey's files."""
    frame, notes = survey.frame, []
    if not survey.profile.area:
        return ["The cloud has no usable points." if survey.count else "The cloud has no points."]
    unstated = [f.name for f in survey.files.values() if f.header.count and not f.header.frame.crs]
    if frame.crs is None:
        notes.append(
            f"No coordinate system is known, so the units are taken as {frame.xy.plural}. "
            "--crs sets a system."
        )
    elif unstated:
        more = f" and {len(unstated) - 1} more files" if len(unstated) > 1 else ""
        notes.append(
            f"No coordinate system is named in {unstated[0]}{more}, so pc3d uses the system of the "
            "other files."
        )
    if survey.offset and abs(survey.offset.metres) > _NOTED_OFFSET:
        notes.append(f"{describe_offset(survey)}, so heights may be off by that much.")
    lowest = survey.corners[0, 2] * frame.z.metres
    if survey.profile.normalised and lowest > _NEAR_GROUND:
        notes.append(
            f"No value is below {lowest:.0f} m, so the values are taken as heights above a "
            "ground that the file leaves out. If they are elevations, pass a terrain model with "
            "--dtm."
        )
    if survey.strays:
        notes.append(f"Points far from all the rest are taken for noise: {survey.strays:,}.")
    return notes


def _check(survey: Survey) -> None:
    if survey.in_degrees:
        raise Pc3dError(f"{survey.name}: {DEGREES_REFUSAL}")
    if not len(survey.store.runs):
        return
    if (span := np.ptp(block_corners(survey.store.runs), axis=0).max() + BLOCK) > MAX_SPAN:
        raise Pc3dError(
            f"{survey.name}: the survey spans {span / 1000:,.0f} km, and the limit is "
            f"{MAX_SPAN // 1000:,} km. If the survey should be smaller, a file is damaged or the "
            "files are in different coordinate systems"
        )
    _check_seams(survey)


def _check_seams(survey: Survey) -> None:
    """Files that touch share some elevations, unless one is normalised or in another unit."""
    files = [file for file in survey.files.values() if file.header.count > 1000]
    if len(files) < 2:
        return
    low = np.array([file.statistics.low for file in files])
    high = np.array([file.statistics.high for file in files])
    boxes = shapely.box(low[:, 0], low[:, 1], high[:, 0], high[:, 1])
    neighbours = shapely.STRtree(boxes).query(boxes, "dwithin", 2 / survey.frame.xy.metres)
    for lower, upper in neighbours.T:
        if (low[upper, 2] - high[lower, 2]) * survey.frame.z.metres > _MAX_SEAM:
            raise Pc3dError(
                f"{files[lower].name} reaches up to Z {high[lower, 2]:.0f}, but its neighbour "
                f"{files[upper].name} starts at {low[upper, 2]:.0f}; is one file normalised?"
            )


def describe_offset(survey: Survey) -> str:
    """Return the words for the vertical offset between two files of a survey."""
    assert survey.offset
    first, second = survey.files[survey.offset.first].name, survey.files[survey.offset.second].name
    side = "above" if survey.offset.metres > 0 else "below"
    return f"{second} lies {abs(survey.offset.metres):.1f} m {side} {first} where they overlap"
