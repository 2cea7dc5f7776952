from typing import Any

from pc3d.cli.common import Outcome, make_command
from pc3d.cli.surveys import ABOUT, INPUT, run_survey
from pc3d.jobs.options import GroundOptions


@make_command(
    "ground",
    GroundOptions,
    arguments=[INPUT],
    about=f"{ABOUT} Writes points.laz, dtm.tif and run.json, by default in ./<input name>_pc3d.",
)
def command(sources: tuple[str, ...], **options: Any) -> Outcome:
    return run_survey(sources, GroundOptions, options)
