"""The `pc3d classify` command."""

from collections import Counter
from typing import Any

import click

from pc3d.cli.common import Summary, make_command
from pc3d.jobs.classify import ClassifyOptions, classify
from pc3d.reporting.summary import format_count, format_label_counts, format_rows


@make_command("classify", ClassifyOptions)
@click.argument("model")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
def command(model: str, files: tuple[str, ...], **options: Any) -> Summary:
    """MODEL is a folder from 'pc3d train species' or 'pc3d train health', or the word 'health' for
    the built-in model. Each FILE is the point cloud or the picture of one tree, a whole photo, or a
    folder of such files.

    The command writes a table with the columns file, label and confidence, by default to
    ./classified.csv.
    """
    output = options.setdefault("output", "classified.csv")
    table = classify(model, files, **options)
    counts = dict(Counter(table["label"].dropna()).most_common())
    written = f"{output}, {format_count(len(table), 'row')}"
    blank = format_count(len(table) - sum(counts.values()), "file")
    notes = [f"Too few points to choose a label in {blank}."] if table["label"].hasnans else []
    lines = format_rows({"Labels": format_label_counts(counts), "Written": written}, notes)
    return {"output": output, "files": len(table), "labels": counts}, lines
