"""The stages that write the canopy height model, the terrain model and the preview."""

from pathlib import Path

import numpy as np

from pc3d.engine.stage import Job
from pc3d.engine.store import block_corners
from pc3d.errors import Pc3dError
from pc3d.io.frame import METRE
from pc3d.io.mosaic import Mosaic
from pc3d.stages.writers.tables import FileWriter
from pc3d.voxels import BLOCK

_MAX_CELLS = 4 * 10**11  # in a raster's rectangle; the file has an index of all its blocks


def raster_on_map(job: Job, name: str) -> Mosaic:
    """Return the raster `chm` or `dtm` in the survey's coordinates. Elevations are in Z's unit."""
    mosaic, frame = job.merged.mosaic(name, _cell_of(job, name)), job.survey.frame
    return (mosaic.in_unit(frame.z) if name == "dtm" else mosaic).on_map(frame)


class WriteRaster(FileWriter):
    """Writes the raster `chm` or `dtm` as a GeoTIFF."""

    module = "pc3d.io.rasters"

    def __init__(self, name: str) -> None:
        self.name, self.file = name, f"{name}.tif"

    def check(self, job: Job) -> None:
        if job.area is not None or not len(runs := job.survey.store.runs):
            return
        spans = np.ptp(block_corners(runs), axis=0).astype(float) + BLOCK
        if (cells := spans.prod() / _cell_of(job, self.name) ** 2) > _MAX_CELLS:
            raise Pc3dError(
                f"{job.name}: the survey's rasters would have {cells:.1e} cells, and the limit is "
                f"{_MAX_CELLS:.0e}. Process the survey in parts with --area, or leave chm and dtm "
                "out of --outputs"
            )

    def write(self, job: Job) -> None:
        from pc3d.io.rasters import write_raster

        frame, path = job.survey.frame, job.staging.path_for(self.file).absolute()
        is_elevation = self.name == "dtm"
        unit = frame.z if is_elevation else METRE
        write_raster(path, raster_on_map(job, self.name), frame.crs, unit, is_elevation)


class WritePreview(FileWriter):
    """Draws the crowns on the canopy height model."""

    file, module = "preview.png", "pc3d.reporting.preview"

    def write(self, job: Job) -> None:
        from pc3d.reporting.preview import draw_preview

        merged, path = job.merged, job.staging.path_for(self.file)
        title = f"{merged.tree_count:,} {'tree' if merged.tree_count == 1 else 'trees'}"
        if any(file.header.input.path for file in job.survey.files.values()):
            title = f"{Path(job.name).absolute().name}: {title}"
        if blank := merged.tree_count - merged.valid_rows("height_m"):
            title += f", {blank:,} in grey with no ground seen"
        if job.survey.failures or merged.failures:
            title = f"Incomplete! {title}"
        chm = merged.mosaic("chm", job.survey.profile.canopy_cell)
        draw_preview(path, title, chm, merged.central_tree(), merged.trees_near)


def _cell_of(job: Job, name: str) -> float:
    return job.survey.profile.terrain_cell if name == "dtm" else job.survey.profile.canopy_cell
