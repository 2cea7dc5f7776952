from typing import Any

import click

from pc3d.cli.common import Outcome, make_command
from pc3d.learning.training import KINDS, TrainOptions, train
from pc3d.report.scores import describe_training


@make_command(
    "train",
    TrainOptions,
    arguments=[
        click.Argument(["kind"], type=click.Choice(KINDS)),
        click.Argument(["data"], nargs=-1, required=True),
    ],
    about="DATA are clouds, or folders of them. Each has a treeID field, or has beside it a "
    "<name>.reference.laz, .gpkg or .csv of labelled points, crowns or boxes. -o names the "
    "model's folder. After an interruption, the same command goes on from its checkpoint.",
)
def command(kind: str, data: tuple[str, ...], **options: Any) -> Outcome:
    card = train(kind, data, **options)
    return card, describe_training(card, options["output"])
