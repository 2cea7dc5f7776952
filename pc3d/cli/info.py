from typing import Any

import click

from pc3d.cli.common import Outcome, PartialError, make_command
from pc3d.io.options import InputOptions
from pc3d.jobs.segment import info
from pc3d.reporting.summary import describe


@make_command(
    "info",
    InputOptions,
    arguments=[click.Argument(["sources"], nargs=-1, required=True, metavar="INPUT...")],
)
def command(sources: tuple[str, ...], **options: Any) -> Outcome:
    found = [info(source, **options) for source in sources]
    lines = [line for one in found for line in (*describe(one), "")]
    outcome = found if len(found) > 1 else found[0], lines[:-1]
    for failure in (failure for one in found for failure in one["failed"]):
        raise PartialError(failure, outcome)
    return outcome
