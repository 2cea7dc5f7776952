from typing import Any

from pc3d.cli.common import Outcome, make_command
from pc3d.cli.surveys import ABOUT, INPUT, run_survey
from pc3d.jobs.options import SegmentOptions
from pc3d.methods import METHODS


@make_command(
    "segment",
    SegmentOptions,
    *METHODS.values(),
    arguments=[INPUT],
    about=f"{ABOUT} Writes trees.csv, points.laz, crowns.gpkg, chm.tif, dtm.tif, preview.png "
    "and run.json, by default in ./<input name>_pc3d.",
)
def command(sources: tuple[str, ...], **options: Any) -> Outcome:
    return run_survey(sources, SegmentOptions, options)
