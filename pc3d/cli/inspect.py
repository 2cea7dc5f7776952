from typing import Any

import click

from pc3d.cli.common import Outcome, make_command, summarised
from pc3d.io.inputs import source_stem
from pc3d.jobs.inspect.job import InspectOptions, inspect
from pc3d.reporting.pictures import describe_inspection


@make_command(
    "inspect",
    InspectOptions,
    arguments=[click.Argument(["sources"], nargs=-1, required=True, metavar="PHOTOS|VIDEO...")],
    about="Takes photos, videos or folders of them. A defect that is seen in many frames, or in "
    "photos that overlap, is one row. Writes defects.csv and annotated pictures, by default in "
    "./<name>_defects.",
)
def command(sources: tuple[str, ...], **options: Any) -> Outcome:
    options = {"output": f"{source_stem(sources[0])}_defects", **options}
    return summarised(lambda: inspect(sources, **options), describe_inspection)
