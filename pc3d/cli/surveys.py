"""What the `segment` and `ground` commands share."""

from typing import Any

from pc3d.cli.common import Outcome, PartialError
from pc3d.errors import IncompleteError
from pc3d.io.inputs import source_stem
from pc3d.jobs.options import GroundOptions
from pc3d.jobs.segment import write_only
from pc3d.reporting.survey_summary import describe_run


def run_survey(
    sources: tuple[str, ...], options_class: type[GroundOptions], keywords: dict[str, Any]
) -> Outcome:
    """Run `segment` or `ground` and summarise the run, even if some files or tiles failed."""
    keywords.setdefault("output", f"{source_stem(sources[0])}_pc3d")
    try:
        run = write_only(sources, options_class.from_keywords(keywords))
    except IncompleteError as error:
        raise PartialError(str(error), (error.result, describe_run(error.result))) from error
    return run, describe_run(run)
