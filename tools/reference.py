"""Write docs/reference.md from the options and columns that the code declares."""

from collections.abc import Iterable
from pathlib import Path

from pc3d import tree_table
from pc3d.io.options import InputOptions
from pc3d.jobs.classify import ClassifyOptions
from pc3d.jobs.compare.sides import CompareOptions
from pc3d.jobs.evaluate import EvaluateOptions
from pc3d.jobs.inspect import table as defects
from pc3d.jobs.inspect.job import InspectOptions
from pc3d.jobs.map import table as areas
from pc3d.jobs.map.job import MapOptions
from pc3d.jobs.options import GroundOptions, SegmentOptions
from pc3d.jobs.report import ReportOptions
from pc3d.jobs.simulate import SimulateOptions
from pc3d.jobs.tune import TuneOptions
from pc3d.jobs.view import ViewOptions
from pc3d.methods import METHODS
from pc3d.options import Options
from pc3d.stages.allometry import equations
from pc3d.stages.classification import stage as classification
from pc3d.stages.imagery import colour
from pc3d.stages.plots import table
from pc3d.stages.stems import assignment
from pc3d.training.options import TRAIN_OPTIONS, TrainOptions

_INTRODUCTION = """# Options and columns

This page lists every option of every command, and the columns of the main result tables.
`pc3d COMMAND --help` also shows a command's options. `make docs` generates this page from the code.

- In Python and in settings files, write an option with underscores: `--min-height` is `min_height`.
- Every command also takes `--json`, which prints the summary in a form that a program can read, and
  `--debug`, which shows a traceback after an error.
- The exit status is 0 for success, 1 for bad data, and 2 for a mistake in the command.
"""

# Each command's options, and the command whose options it shares and does not list again.
_COMMANDS: dict[str, tuple[type[Options], str | None]] = {
    "info": (InputOptions, None),
    "ground": (GroundOptions, "info"),
    "segment": (SegmentOptions, "ground"),
    "evaluate": (EvaluateOptions, "info"),
    "tune": (TuneOptions, "segment"),
    "compare": (CompareOptions, "segment"),
    "classify": (ClassifyOptions, "info"),
    "map": (MapOptions, None),
    "inspect": (InspectOptions, None),
    "report": (ReportOptions, None),
    "view": (ViewOptions, None),
    "simulate": (SimulateOptions, None),
    "train KIND": (TrainOptions, None),
    **{f"train {kind}": (options, "train KIND") for kind, options in TRAIN_OPTIONS.items()},
}
_COLUMNS = {
    "Columns of `trees.csv`": tree_table.COLUMNS,
    "Optional columns of `trees.csv`": equations.COLUMNS
    | assignment.COLUMNS
    | classification.COLUMNS
    | colour.COLUMNS
    | table.TREE_COLUMNS,
    "Columns of `plots.csv`": table.COLUMNS,
    "Columns of `areas.csv`": areas.COLUMNS,
    "Columns of `defects.csv`": defects.COLUMNS,
}


def render_reference() -> str:
    """Return the text of docs/reference.md."""
    blocks = [_INTRODUCTION, "## Options of each command\n"]
    for command, (options, parent) in _COMMANDS.items():
        blocks += [f"### `pc3d {command}`\n", _options_table(options, parent)]
    blocks.append("## Options of each method\n")
    for name, method in METHODS.items():
        blocks += [f"### `--method {name}`\n", _options_table(method, None)]
    for heading, columns in _COLUMNS.items():
        rows = [(f"`{name}`", meaning) for name, meaning in columns.items()]
        blocks += [f"## {heading}\n", _table(("Column", "Meaning"), rows)]
    return "\n".join(blocks)


def _options_table(options: type[Options], parent: str | None) -> str:
    shared = list(_COMMANDS[parent][0].declared()) if parent else []
    rows = []
    for option in options.declared():
        if option not in shared:
            has_default = option.default is not None and option.kind is not bool
            default = option.shown_default if has_default else ""
            rows.append((f"`{option.flag}`", default, option.allowed, option.help))
    text = _table(("Option", "Default", "Allowed", "Meaning"), rows)
    if not parent:
        return text
    flags = {option.flag for option in options.declared()}
    missing = ", ".join(f"`{option.flag}`" for option in shared if option.flag not in flags)
    exceptions = f", except {missing}" if missing else ""
    return f"This command also takes all options of `pc3d {parent}`{exceptions}.\n\n{text}"


def _table(headings: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    rule = ("---",) * len(headings)
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, rule, *rows))


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/reference.md").write_text(render_reference(), "utf-8")
