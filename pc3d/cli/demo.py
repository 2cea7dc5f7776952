from pathlib import Path
from typing import Any

from pc3d.cli.common import Outcome, make_command
from pc3d.io.folder import REPORT_FILE
from pc3d.jobs.demo import demo
from pc3d.options import OutputOptions
from pc3d.reporting.summary import aligned, summarise


@make_command("demo", OutputOptions, about="Writes the results by default in ./demo_pc3d.")
def command(output: str = "demo_pc3d", **options: Any) -> Outcome:
    forest, result = demo(output, **options)
    layers = forest.trees["layer"]
    rows = {
        "Truth": f"{(layers == 'canopy').sum():,} canopy and {(layers != 'canopy').sum():,} "
        f"understory trees, in {forest.folder}",
        "Look at": f"{Path(output, REPORT_FILE)}, in a web browser",
    }
    return result.run, summarise(result.run) + aligned(rows, [])
