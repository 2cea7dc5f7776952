from typing import Any

import click

from pc3d.cli.common import Outcome, make_command
from pc3d.jobs.view import ViewOptions, view
from pc3d.reporting.summary import aligned


@make_command(
    "view",
    ViewOptions,
    arguments=[click.Argument(["folder"], metavar="DIR")],
    about="Drag to turn, scroll to zoom, drag with Ctrl to move, and press Q to close. "
    "It needs the open3d extra and a display.",
)
def command(folder: str, **options: Any) -> Outcome:
    scene = view(folder, **options)
    rows = {
        "Shown": f"{len(scene.xyz):,} of {scene.total:,} points",
        "Colours": ", ".join(f"{name}: {label}" for label, name in scene.legend.items()),
    }
    summary = {"points": scene.total, "shown": len(scene.xyz), "colours": scene.legend}
    return summary, aligned(rows, [])
