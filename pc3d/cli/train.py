from typing import Any

import click

from pc3d.cli.common import Outcome, make_command
from pc3d.reporting.pictures import describe_pixel_training
from pc3d.reporting.scores import describe_training
from pc3d.training.job import KINDS, train
from pc3d.training.options import TrainOptions


@make_command(
    "train",
    TrainOptions,
    arguments=[
        click.Argument(["kind"], type=click.Choice(KINDS)),
        click.Argument(["data"], nargs=-1, required=True),
    ],
    about="For segmenter and crowns, DATA are clouds, or folders of them, each with a "
    "<name>.reference.gpkg or .csv of crowns or boxes beside it; segmenter also takes field stems "
    "there, a treeID field or a <name>.reference.laz, and learns from clouds without labels too. "
    "For species and health, DATA is a labels.csv of single trees "
    "(file, label, site), or clouds and one table of field stems or crowns. For mask and "
    "defects, DATA is a labels.csv of pictures and masks (file, mask, site); mask also takes one "
    "of boxes, or orthophotos and their polygons. -o names the model's folder. "
    "After an interruption, the same command goes on from its checkpoint.",
)
def command(kind: str, data: tuple[str, ...], **options: Any) -> Outcome:
    card = train(kind, data, **options)
    describe = describe_pixel_training if kind in ("mask", "defects") else describe_training
    return card, describe(card, options["output"])
