"""Writing a job's files, side by side."""

import importlib
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lazrs

from pc3d import progress
from pc3d.io.folder import Staging
from pc3d.io.reading import Cloud
from pc3d.io.writing import Spool, write_points
from pc3d.survey.join import Joined
from pc3d.survey.scan import Survey

GROUND_FILES = "points.laz", "dtm.tif"
SEGMENT_FILES = "trees.csv", "points.laz", "crowns.gpkg", "chm.tif", "dtm.tif", "preview.png"


def import_writers() -> None:
    for module in "pc3d.io.tables", "pc3d.io.rasters", "pc3d.report.preview":
        importlib.import_module(module)


def write_outputs(
    staging: Staging,
    files: tuple[str, ...],
    cloud: Cloud,
    spool: Spool,
    survey: Survey,
    joined: Joined,
    new_crs: bool,
) -> None:
    from pyogrio.errors import DataLayerError, DataSourceError

    from pc3d.io.rasters import write_raster
    from pc3d.io.tables import write_crowns, write_csv
    from pc3d.report.preview import draw_preview

    crs, title = survey.frame.crs, cloud.path.name if cloud.path else ""
    writers: dict[str, Callable[[Path], None]] = {
        "chm.tif": lambda path: write_raster(path, joined.chm, crs),
        "crowns.gpkg": lambda path: write_crowns(path, joined.trees, joined.crowns, crs),
        "dtm.tif": lambda path: write_raster(path, joined.dtm, crs),
        "preview.png": lambda path: draw_preview(
            path, title, joined.chm, joined.trees, joined.crowns
        ),
        "trees.csv": lambda path: write_csv(path, joined.trees),
    }
    fields = {"treeID": joined.labels} if "trees.csv" in files else {}
    fields["HeightAboveGround"] = joined.heights
    with warnings.catch_warnings(), ThreadPoolExecutor(2) as pool:
        # The summary already says when there is no coordinate system.
        warnings.filterwarnings("ignore", ".*('crs' was not provided|identity)")
        others = [
            pool.submit(writers[name], staging.path_for(name)) for name in writers if name in files
        ]
        path = staging.path_for("points.laz")
        try:
            for done in write_points(
                path, cloud, spool, survey.tally, joined.classes, fields, crs if new_crs else None
            ):
                progress.report("Writing", done)
            for other in others:
                other.result()
        except (DataLayerError, DataSourceError, lazrs.LazrsError) as error:
            raise OSError(str(error)) from error
