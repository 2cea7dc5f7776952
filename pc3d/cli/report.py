from typing import Any

import click

from pc3d.cli.common import Outcome, make_command
from pc3d.jobs.report import ReportOptions, report
from pc3d.reporting.summary import aligned


@make_command(
    "report",
    ReportOptions,
    arguments=[click.Argument(["folder"], metavar="DIR")],
    about="DIR holds the results of segment, evaluate or compare. The page is one file that needs "
    "no network, and names none of your folders.",
)
def command(folder: str, **options: Any) -> Outcome:
    written = report(folder, **options)
    size = written.path.stat().st_size
    summary = {"report": str(written.path), "bytes": size, "notes": written.notes}
    return summary, aligned({"Written": f"{written.path} ({size / 1e6:.1f} MB)"}, written.notes)
