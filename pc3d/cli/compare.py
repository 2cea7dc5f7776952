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
@click.argument("lidar")
@click.argument("dap")
def command(lidar: str, dap: str, **options: Any) -> Summary:
    """LIDAR is the first survey. DAP is the second: a cloud from digital aerial photogrammetry, or
    a scan from another date. Each can be a point cloud, a folder of tiles, a .vpc file or a folder
    of results. pc3d shifts DAP onto LIDAR, and uses the terrain of LIDAR for both.

    The command writes comparison.json, pairs.csv, pairs.gpkg, chm_difference.tif, report.html and
    the results for each survey, by default in ./<LIDAR name>_compared.
    """
    options.setdefault("output", f"{source_stem(lidar)}_compared")
    scores = compare(lidar, dap, **options).scores
    return scores, describe_comparison(scores)
