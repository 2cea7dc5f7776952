"""What the `segment` and `ground` commands share."""

from typing import Any

import click

from pc3d.cli.common import Outcome, PartialError
from pc3d.errors import IncompleteError
from pc3d.io.inputs import source_stem
from pc3d.jobs.options import GroundOptions
from pc3d.jobs.segment import write_only
from pc3d.reporting.summary import summarise

INPUT = click.Argument(["sources"], nargs=-1, required=True, metavar="INPUT...")
ABOUT = (
    "INPUT is clouds (LAS, LAZ, COPC, text, PLY, PCD, E57, BPF, EPT or a PDAL pipeline), canopy "
    "height or surface rasters, a folder of either, or a .vpc; together they are one survey. After "
    "an interruption, the same command goes on from the finished tiles."
)


def run_survey(
    sources: tuple[str, ...], kind: type[GroundOptions], given: dict[str, Any]
) -> Outcome:
    options = kind.from_keywords({"output": f"{source_stem(sources[0])}_pc3d", **given})
    try:
        run = write_only(sources, options)
    except IncompleteError as error:
        raise PartialError(str(error), (error.result, summarise(error.result))) from error
    return run, summarise(run)
