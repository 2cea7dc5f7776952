"""What the `segment` and `ground` commands share."""

from pc3d.cli.common import PartialError, Summary
from pc3d.engine.run import run_job
from pc3d.engine.stage import Stage
from pc3d.errors import describe_failures
from pc3d.jobs.options import GroundOptions
from pc3d.reporting.run_summary import describe_run


def run_survey(
    command: str, sources: tuple[str, ...], options: GroundOptions, stages: list[Stage]
) -> Summary:
    """Run `segment` or `ground` and summarise the run, even if some files or tiles failed."""
    record = run_job(command, sources, options, stages).record
    if record["failed"]:
        raise PartialError(describe_failures(record["failed"]), (record, describe_run(record)))
    return record, describe_run(record)
