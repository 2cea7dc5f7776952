from typing import Any

import click

from pc3d.cli.common import Outcome, make_command
from pc3d.io.inputs import source_stem
from pc3d.jobs.compare.job import compare
from pc3d.jobs.compare.sides import CompareOptions
from pc3d.methods import METHODS
from pc3d.reporting.scores import describe_comparison


@make_command(
    "compare",
    CompareOptions,
    *METHODS.values(),
    arguments=[click.Argument(["lidar"]), click.Argument(["dap"])],
    about="LIDAR and DAP are each a cloud, a survey's folder or .vpc, or a result's folder; they "
    "may be two dates of one sensor. DAP is shifted onto LIDAR, and takes its terrain. Writes "
    "comparison.json, pairs.csv, pairs.gpkg, chm_difference.tif, report.html and both "
    "segmentations, by default in ./<LIDAR name>_compared.",
)
def command(lidar: str, dap: str, **options: Any) -> Outcome:
    scores = compare(lidar, dap, **{"output": f"{source_stem(lidar)}_compared", **options}).scores
    return scores, describe_comparison(scores)
