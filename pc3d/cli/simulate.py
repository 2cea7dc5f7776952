from typing import Any

from pc3d.cli.common import Outcome, make_command
from pc3d.jobs.simulate import SimulateOptions, simulate
from pc3d.reporting.summary import aligned


@make_command(
    "simulate",
    SimulateOptions,
    about="Writes forest.laz, and the truth as forest.reference.laz and forest.reference.csv, "
    "by default in ./simulated_pc3d.",
)
def command(**options: Any) -> Outcome:
    forest = simulate(**{"output": "simulated_pc3d", **options})
    rows = {
        "Points": f"{len(forest.labels):,}",
        "Trees": f"{len(forest.trees):,}",
        "Written": f"{forest.folder}: {', '.join(forest.run['files'])}",
    }
    return forest.run, aligned(rows, [])
