from typing import Any

import click

import pc3d
from pc3d.cli.common import Outcome, default_folder, make_command
from pc3d.report.summary import summarise
from pc3d.settings import GroundOptions


@make_command(
    "ground",
    GroundOptions,
    arguments=[click.Argument(["source"], metavar="INPUT")],
    about="Writes points.laz, dtm.tif and run.json, by default in ./<input name>_pc3d.",
)
def command(source: str, **options: Any) -> Outcome:
    result = pc3d.ground(source, **{"output": default_folder(source), **options})
    return result.run, summarise(result)
