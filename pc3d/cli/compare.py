"""The `pc3d compare` command."""

from typing import Any

import click

from pc3d.cli.common import Summary, make_command
from pc3d.io.inputs import source_stem
from pc3d.jobs.compare.job import compare
from pc3d.jobs.compare.sides import CompareOptions
from pc3d.methods import METHODS
from pc3d.reporting.score_summary import describe_comparison


@make_command("compare", CompareOptions, *METHODS.values())
@click.argument("first")
@click.argument("second")
def command(first: str, second: str, **options: Any) -> Summary:
    """FIRST is a LiDAR survey. SECOND is a survey by photogrammetry, or a scan from another date.
    Each can be a point cloud, a folder of tiles, a .vpc file or a folder of results. pc3d aligns
    SECOND with FIRST, and uses the terrain of FIRST for both.

    The command writes comparison.json, pairs.csv, pairs.gpkg, chm_difference.tif, report.html and
    the results for each survey, by default in ./<FIRST name>_compared.
    """
    options.setdefault("output", f"{source_stem(first)}_compared")
    scores = compare(first, second, **options).scores
    return scores, describe_comparison(scores)
