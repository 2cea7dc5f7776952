"""The `pc3d evaluate` command."""

from typing import Any

import click

from pc3d.cli.common import Summary, make_command
from pc3d.jobs.evaluate import EvaluateOptions, evaluate
from pc3d.reporting.score_summary import describe_evaluation


@make_command("evaluate", EvaluateOptions)
@click.argument("result", metavar="DIR|INPUT")
@click.argument("reference")
def command(result: str, reference: str, **options: Any) -> Summary:
    """DIR is a folder of results from 'pc3d segment'. If you give a point cloud (INPUT) instead,
    pc3d runs the segmentation methods on it and ranks them.

    REFERENCE holds the true trees. It can be a LAS or LAZ file with a treeID field; a GeoPackage,
    Shapefile or GeoJSON of crowns or stems; or a CSV table of stems (x, y, height_m) or of boxes
    (xmin, ymin, xmax, ymax).

    With -o, the command writes evaluation.json and matches.csv.
    """
    scores = evaluate(result, reference, **options).scores
    return scores, describe_evaluation(scores)
