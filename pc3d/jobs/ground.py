"""The `ground` job: the terrain, and each point's height above the terrain."""

import contextlib
from pathlib import Path

import numpy as np
import shapely

from pc3d.engine.catalog import CONTEXT
from pc3d.engine.options import MACHINE_OPTIONS
from pc3d.engine.run import INCOMPLETE_FILE, run_job
from pc3d.engine.stage import Job, Stage
from pc3d.engine.workspace import cache_key, file_stamp
from pc3d.errors import Pc3dError, raise_if_incomplete
from pc3d.io.formats import needs_conversion
from pc3d.io.inputs import Source, list_inputs
from pc3d.io.layers import Layer
from pc3d.io.records import RunRecord
from pc3d.io.schema import read_json
from pc3d.io.staging import RUN_FILE
from pc3d.jobs.options import GroundOptions
from pc3d.options import with_source_and_options
from pc3d.result import Ground
from pc3d.stages.checks.stage import CheckForest
from pc3d.stages.noise.stage import FindStrays
from pc3d.stages.noise.towers import JudgeTowers
from pc3d.stages.normalisation import LabelPoints, Normalise
from pc3d.stages.reading import ReadSurvey, read_area
from pc3d.stages.terrain.external import ReadTerrain
from pc3d.stages.terrain.stage import FindTerrain
from pc3d.stages.thinning import Thin
from pc3d.stages.writers.memory import KeepGround
from pc3d.stages.writers.points import CountClasses, WritePoints
from pc3d.stages.writers.rasters import WritePreview, WriteRaster
from pc3d.stages.writers.tables import WriteCrowns, WriteTrees


@with_source_and_options(GroundOptions)
def ground(source: Source, options: GroundOptions) -> Ground:
    """Find the ground points, the terrain model and each point's height above ground.

    The source is a file, a list of files, a folder, a `.vpc`, an (n, 3) array or a `laspy.LasData`.
    The keywords are the options of `pc3d ground`. Files are written only if `output` is given.
    """
    keeper = KeepGround()
    job = run_job("ground", source, options, [*ground_stages(options), keeper])
    raise_if_incomplete(job.record["failed"], result := keeper.result(job))
    return result


def ground_stages(options: GroundOptions, reader: ReadSurvey | None = None) -> list[Stage]:
    """Return the stages of the `ground` job."""
    return [
        *([reader] if reader else [ReadSurvey(read_area(options.area)), CheckForest()]),
        JudgeTowers(),
        Thin(),
        FindStrays(),
        terrain_stage(options),
        Normalise(),
        LabelPoints(),
        *writer_stages(options, ["HeightAboveGround"]),
    ]


def terrain_stage(options: GroundOptions) -> FindTerrain:
    """Return the stage for the source of the terrain that the options name."""
    if options.dtm is None:
        return FindTerrain(options.ground)
    stage = _ReadTerrainOfCloud if _is_cloud(Path(options.dtm)) else ReadTerrain
    return stage(options.dtm, options.dtm_offset)


def writer_stages(options: GroundOptions, point_fields: list[str]) -> list[Stage]:
    """Return a stage for each file that the options ask for."""
    writers = {
        "trees": WriteTrees(),
        "points": WritePoints(point_fields),
        "crowns": WriteCrowns(),
        "chm": WriteRaster("chm"),
        "dtm": WriteRaster("dtm"),
        "preview": WritePreview(),
    }
    names = [] if options.output is None else options.output_names()
    stages = [writers[name] for name in names]
    return stages if "points" in names else [*stages, CountClasses()]


class _ReadTerrainOfCloud(ReadTerrain):
    """Makes the terrain model by a `ground` job on the part of another cloud under the survey."""

    def raster_path(self, job: Job) -> Path:
        frame, bounds = job.survey.frame, job.survey.bounds
        stamps = [file_stamp(item.path) for item in list_inputs(self.path) if item.path]
        folder = job.workspace.folder / f"terrain-{cache_key(stamps, bounds, frame.as_json())}"
        job.workspace.keep_only("terrain", [folder])
        if (folder / RUN_FILE).exists() and not (folder / INCOMPLETE_FILE).exists():
            record = read_json(folder / RUN_FILE, RunRecord)
        else:
            crs = frame.crs and frame.crs.to_2d()
            area = Layer(job.name, np.array([shapely.box(*bounds)]), {}, crs, CONTEXT)
            machine = {name: getattr(job.options, name) for name in MACHINE_OPTIONS}
            options = GroundOptions(folder, overwrite=True, outputs="dtm", **machine)
            stages = ground_stages(options, ReadSurvey(area, frame))
            record = run_job("ground", self.path, options, stages).record
        if record["failed"]:
            raise Pc3dError(record["failed"][0])
        if record["settings"]["ground"] == "none":
            raise Pc3dError(
                f"{self.path}: Z is height above ground, so this cloud shows no terrain"
            )
        return folder / "dtm.tif"


def _is_cloud(path: Path) -> bool:
    """A text file or a folder can be a cloud or a raster. It is a raster if GDAL opens it."""
    from pc3d.io.rasters import open_raster

    if not (path.is_dir() or needs_conversion(path)):
        return path.suffix.lower() in (".las", ".laz", ".vpc")
    with contextlib.suppress(Pc3dError), open_raster(path.absolute()):
        return False
    return True
