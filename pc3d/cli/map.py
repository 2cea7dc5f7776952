from typing import Any

import click

from pc3d.cli.common import Outcome, make_command, summarised
from pc3d.io.inputs import source_stem
from pc3d.jobs.map import job
from pc3d.reporting.pictures import describe_map


@make_command(
    "map",
    job.MapOptions,
    arguments=[click.Argument(["images"], nargs=-1, required=True, metavar="IMAGE...")],
    about="IMAGE is an orthophoto of any size, or photos or a folder of them. Writes mask.tif, "
    "polygons.gpkg, areas.csv and preview.png, by default in ./<name>_map. Several images get "
    "masks/ and pictures/ instead.",
)
def command(images: tuple[str, ...], **options: Any) -> Outcome:
    options = {"output": f"{source_stem(images[0])}_map", **options}
    return summarised(lambda: job.map(images, **options), describe_map)
