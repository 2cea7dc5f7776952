"""The `pc3d report` command."""

from typing import Any

import click

from pc3d.cli.common import Summary, make_command
from pc3d.jobs.report import ReportOptions, report
from pc3d.reporting.summary import format_rows


@make_command("report", ReportOptions)
@click.argument("folder", metavar="DIR")
def command(folder: str, **options: Any) -> Summary:
    """DIR is a folder of results from 'pc3d segment', 'pc3d evaluate' or 'pc3d compare'. The report
    is one file that opens without a network. It does not show the names of your folders.
    """
    result = report(folder, **options)
    size = result.path.stat().st_size
    lines = format_rows({"Written": f"{result.path} ({size / 1e6:.1f} MB)"}, result.notes)
    return {"report": str(result.path), "bytes": size, "notes": result.notes}, lines
