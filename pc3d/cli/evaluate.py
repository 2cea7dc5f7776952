from typing import Any

import click

from pc3d.cli.common import Outcome, make_command
from pc3d.jobs.evaluate import EvaluateOptions, evaluate
from pc3d.reporting.scores import describe_evaluation


@make_command(
    "evaluate",
    EvaluateOptions,
    arguments=[click.Argument(["result"], metavar="DIR|INPUT"), click.Argument(["reference"])],
    about="DIR is a result of segment. Given a cloud instead, it runs the methods on it and ranks "
    "them. REFERENCE is a LAS or LAZ file with a treeID field, a GeoPackage, Shapefile or GeoJSON "
    "of crowns or stems, or a CSV of stems (x, y, height_m) or boxes (xmin, ymin, xmax, ymax). "
    "With -o it writes evaluation.json and matches.csv.",
)
def command(result: str, reference: str, **options: Any) -> Outcome:
    scores = evaluate(result, reference, **options).scores
    return scores, describe_evaluation(scores)
