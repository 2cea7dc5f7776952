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
from pc3d.jobs.map import job as mapping
from pc3d.jobs.options import GroundOptions, SegmentOptions
from pc3d.jobs.report import ReportOptions
from pc3d.jobs.simulate import SimulateOptions
from pc3d.jobs.tune import TuneOptions
from pc3d.jobs.view import ViewOptions
from pc3d.methods import METHODS
from pc3d.options import Option
from pc3d.stages.allometry import equations
from pc3d.stages.classification import annotator
from pc3d.stages.imagery import colour
from pc3d.stages.plots import table
from pc3d.stages.stems import assignment
from pc3d.training.options import TrainOptions

_HEAD = """# Reference

Generated from the code by `make docs`. In Python and in settings files, `--min-height` is
`min_height`. Every command also takes `--json`, for a summary that a program can read, and
`--debug`, for a traceback. The exit status is 0, 1 for bad data or 2 for bad usage.
"""


def text() -> str:
    def beyond(options: type[InputOptions], base: type[InputOptions]) -> list[Option]:
        return [one for one in options.declared() if one not in base.declared()]

    parts = [_HEAD, _options("`info`", InputOptions.declared())]
    parts.append(_options("`ground`: those of `info`, and", beyond(GroundOptions, InputOptions)))
    parts.append(
        _options("`segment`: those of `ground`, and", beyond(SegmentOptions, GroundOptions))
    )
    for name, method in METHODS.items():
        parts.append(_options(f"`segment --method {name}`", method.declared()))
    parts.append(_options("`evaluate`", EvaluateOptions.declared()))
    parts.append(_options("`tune`: those of `segment`, and", beyond(TuneOptions, SegmentOptions)))
    parts.append(_options("`train`: those of `info`, and", beyond(TrainOptions, InputOptions)))
    parts.append(
        _options("`classify`: those of `info`, and", beyond(ClassifyOptions, InputOptions))
    )
    parts.append(_options("`map`", mapping.MapOptions.declared()))
    parts.append(_options("`inspect`", InspectOptions.declared()))
    parts.append(_options("`report`", ReportOptions.declared()))
    parts.append(_options("`view`", ViewOptions.declared()))
    own = [one for one in CompareOptions.declared() if one not in SegmentOptions.declared()]
    parts.append(_options("`compare`: those of `segment` that concern only the cloud, and", own))
    parts.append(_options("`simulate`", SimulateOptions.declared()))
    tables = {
        "`trees.csv`": tree_table.COLUMNS,
        "`trees.csv` that options add": equations.COLUMNS
        | assignment.COLUMNS
        | annotator.COLUMNS
        | colour.COLUMNS
        | table.TREE_COLUMNS,
        "`plots.csv`": table.COLUMNS,
        "`areas.csv`": mapping.COLUMNS,
        "`defects.csv`": defects.COLUMNS,
    }
    for title, columns in tables.items():
        rows = [(f"`{name}`", meaning) for name, meaning in columns.items()]
        parts.append(_table(f"Columns of {title}", ("Column", "Meaning"), rows))
    return "\n".join(parts)


def _options(title: str, options: Iterable[Option]) -> str:
    rows = [
        (
            f"`{one.flag}`",
            "" if one.default is None or one.kind is bool else one.shown_default,
            one.allowed,
            one.help,
        )
        for one in options
    ]
    return _table(title, ("Option", "Default", "Allowed", "Meaning"), rows)


def _table(title: str, headings: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = (f"| {' | '.join(row)} |" for row in (headings, ("---",) * len(headings), *rows))
    return f"## {title}\n\n" + "\n".join(lines) + "\n"


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/reference.md").write_text(text(), encoding="utf-8")
