"""The `pc3d inspect` command."""

from typing import Any

import click

from pc3d.cli.common import Summary, make_command, run_and_describe
from pc3d.io.inputs import source_stem
from pc3d.jobs.inspect.job import InspectOptions, inspect
from pc3d.reporting.run_summary import describe_inspection


@make_command("inspect", InspectOptions)
@click.argument("sources", nargs=-1, required=True, metavar="PHOTOS|VIDEO...")
def command(sources: tuple[str, ...], **options: Any) -> Summary:
    """Give photos, videos or folders of them. A defect that appears in many frames, or in
    overlapping photos, gets one row in the table.

    The command writes defects.csv and annotated pictures, by default in ./<input name>_defects.
    """
    options.setdefault("output", f"{source_stem(sources[0])}_defects")
    return run_and_describe(lambda: inspect(sources, **options), describe_inspection)
