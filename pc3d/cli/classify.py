from collections import Counter
from typing import Any

import click

from pc3d.cli.common import Outcome, make_command
from pc3d.jobs.classify import ClassifyOptions, classify
from pc3d.reporting.summary import aligned


@make_command(
    "classify",
    ClassifyOptions,
    arguments=[
        click.Argument(["model"]),
        click.Argument(["files"], nargs=-1, required=True, metavar="FILE..."),
    ],
    about="MODEL is a folder from train species or train health, or the shipped model 'health'. "
    "Each FILE is one tree's cloud or picture, a whole photo, or a folder of them. Writes file, "
    "label and confidence, by default to ./classified.csv.",
)
def command(
    model: str, files: tuple[str, ...], output: str = "classified.csv", **options: Any
) -> Outcome:
    table = classify(model, files, output, **options)
    counts = dict(Counter(table["label"].dropna()).most_common())
    blank = len(table) - sum(counts.values())
    rows = {
        "Labels": ", ".join(f"{count:,} {label}" for label, count in counts.items()),
        "Written": f"{output}, {len(table):,} row" + "s" * (len(table) > 1),
    }
    notes = [f"{blank:,} have too few points to tell, and are blank."] * bool(blank)
    return {"output": output, "files": len(table), "labels": counts}, aligned(rows, notes)
