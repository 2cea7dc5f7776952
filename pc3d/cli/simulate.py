"""The `pc3d simulate` command."""

from typing import Any

from pc3d.cli.common import Summary, make_command
from pc3d.jobs.simulate import SimulateOptions, simulate
from pc3d.reporting.summary import format_rows


@make_command("simulate", SimulateOptions)
def command(output: str = "simulated_pc3d", **options: Any) -> Summary:
    """The command writes the scan as forest.laz, and the true trees as forest.reference.laz and
    forest.reference.csv, by default in ./simulated_pc3d.
    """
    forest = simulate(output, **options)
    rows = {
        "Points": f"{len(forest.labels):,}",
        "Trees": f"{len(forest.trees):,}",
        "Written": f"{forest.folder}: {', '.join(forest.run['files'])}",
    }
    return forest.run, format_rows(rows)
