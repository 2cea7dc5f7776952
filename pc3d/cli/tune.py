from dataclasses import asdict
from typing import Any

import click

from pc3d.cli.common import Outcome, make_command
from pc3d.io.inputs import source_stem
from pc3d.jobs.tune import TuneOptions, tune
from pc3d.methods import METHODS
from pc3d.reporting.scores import describe_tuning


@make_command(
    "tune",
    TuneOptions,
    *METHODS.values(),
    arguments=[click.Argument(["source"], metavar="INPUT"), click.Argument(["reference"])],
    about="REFERENCE is as for evaluate. Writes a settings file for segment --config, by default "
    "./<input name>_settings.toml. A setting that you give a value of its own is held at it.",
)
def command(source: str, reference: str, **options: Any) -> Outcome:
    options.setdefault("output", f"{source_stem(source)}_settings.toml")
    tuning = asdict(tune(source, reference, **options))
    return tuning, describe_tuning(tuning, options["output"])
