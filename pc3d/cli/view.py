"""The `pc3d view` command."""

from typing import Any

import click

from pc3d.cli.common import Summary, make_command
from pc3d.jobs.view import ViewOptions, format_legend, view
from pc3d.reporting.summary import format_rows


@make_command("view", ViewOptions)
@click.argument("folder", metavar="DIR")
def command(folder: str, **options: Any) -> Summary:
    """DIR is a folder of results from 'pc3d segment'. The command needs a display, and pc3d's
    open3d extra.

    Drag to turn the cloud, scroll to zoom, and drag with Ctrl to move. Press Q to close the window.
    """
    scene = view(folder, **options)
    shown = f"{len(scene.xyz):,} of {scene.total:,} points"
    lines = format_rows({"Shown": shown, "Colours": format_legend(scene.legend)})
    return {"points": scene.total, "shown": len(scene.xyz), "colours": scene.legend}, lines
