"""The `pc3d tune` command."""

from dataclasses import asdict
from typing import Any

import click

from pc3d.cli.common import Summary, make_command
from pc3d.io.inputs import source_stem
from pc3d.jobs.tune import TuneOptions, tune
from pc3d.methods import METHODS
from pc3d.reporting.score_summary import describe_tuning


@make_command("tune", TuneOptions, *METHODS.values())
@click.argument("source", metavar="INPUT")
@click.argument("reference")
def command(source: str, reference: str, **options: Any) -> Summary:
    """INPUT is a point cloud. REFERENCE holds its true trees, in a format that 'pc3d evaluate
    --help' lists. A setting is not tuned if you give it a value other than its default.

    The command writes a settings file for 'pc3d segment --config', by default
    ./<input name>_settings.toml.
    """
    output = options.setdefault("output", f"{source_stem(source)}_settings.toml")
    tuning = asdict(tune(source, reference, **options))
    return tuning, describe_tuning(tuning, output)
