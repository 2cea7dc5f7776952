"""The `pc3d map` command."""

from typing import Any

import click

from pc3d.cli.common import Summary, make_command, run_and_describe
from pc3d.io.inputs import source_stem
from pc3d.jobs.map import job
from pc3d.reporting.run_summary import describe_map


@make_command("map", job.MapOptions)
@click.argument("images", nargs=-1, required=True, metavar="IMAGE...")
def command(images: tuple[str, ...], **options: Any) -> Summary:
    """Each IMAGE is an orthophoto of any size, a photo, or a folder of photos.

    The command writes mask.tif, polygons.gpkg, areas.csv and preview.png, by default in
    ./<image name>_map. For several images, the masks and previews go into the folders masks/ and
    pictures/ instead.
    """
    options.setdefault("output", f"{source_stem(images[0])}_map")
    return run_and_describe(lambda: job.map(images, **options), describe_map)
