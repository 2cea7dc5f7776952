"""The `pc3d info` command."""

from typing import Any

import click

import pc3d
from pc3d.cli.common import PartialError, Summary, make_command
from pc3d.io.options import InputOptions
from pc3d.reporting.run_summary import describe_info


@make_command("info", InputOptions)
@click.argument("sources", nargs=-1, required=True, metavar="INPUT...")
def command(sources: tuple[str, ...], **options: Any) -> Summary:
    """Each INPUT is a file or a folder of a kind that 'pc3d segment --help' lists, and gets its own
    summary. The command writes no results.
    """
    surveys = [pc3d.info(source, **options) for source in sources]
    text = "\n\n".join("\n".join(describe_info(survey)) for survey in surveys)
    summary = surveys if len(surveys) > 1 else surveys[0], [text]
    if failures := [failure for survey in surveys for failure in survey["failed"]]:
        raise PartialError(failures[0], summary)
    return summary
