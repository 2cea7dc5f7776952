"""The `pc3d ground` command."""

from typing import Any

import click

from pc3d.cli.common import Summary, make_command
from pc3d.cli.surveys import run_survey
from pc3d.io.inputs import source_stem
from pc3d.jobs.ground import ground_stages
from pc3d.jobs.options import GroundOptions


@make_command("ground", GroundOptions)
@click.argument("sources", nargs=-1, required=True, metavar="INPUT...")
def command(sources: tuple[str, ...], **keywords: Any) -> Summary:
    """Each INPUT is a file or a folder of a kind that 'pc3d segment --help' lists. Several inputs
    are processed together, as one survey.

    The command writes points.laz, dtm.tif and run.json, by default in ./<input name>_pc3d. If it is
    interrupted, run the same command again to continue from the finished tiles.
    """
    keywords.setdefault("output", f"{source_stem(sources[0])}_pc3d")
    options = GroundOptions.from_keywords(keywords)
    return run_survey("ground", sources, options, ground_stages(options))
