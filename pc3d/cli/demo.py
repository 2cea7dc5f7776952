"""The `pc3d demo` command."""

from pathlib import Path
from typing import Any

from pc3d.cli.common import Summary, make_command
from pc3d.io.staging import REPORT_FILE
from pc3d.jobs.demo import demo
from pc3d.options import OutputOptions
from pc3d.reporting.run_summary import describe_run
from pc3d.reporting.summary import format_rows


@make_command("demo", OutputOptions)
def command(output: str = "demo_pc3d", **options: Any) -> Summary:
    """The command simulates a forest, finds its trees and writes a report, by default in
    ./demo_pc3d.
    """
    forest, result = demo(output, **options)
    canopy = (forest.trees["layer"] == "canopy").sum()
    truth = f"{canopy:,} canopy trees and {len(forest.trees) - canopy:,} understory trees"
    rows = {
        "Truth": f"{truth}, listed in {forest.folder}",
        "Look at": f"{Path(output, REPORT_FILE)}, in a web browser",
    }
    return result.run, describe_run(result.run) + format_rows(rows)
