"""The `pc3d segment` command."""

from typing import Any

import click

from pc3d.cli.common import Summary, make_command
from pc3d.cli.surveys import run_survey
from pc3d.io.inputs import source_stem
from pc3d.jobs.options import SegmentOptions
from pc3d.jobs.segment import segment_stages
from pc3d.methods import METHODS


@make_command("segment", SegmentOptions, *METHODS.values())
@click.argument("sources", nargs=-1, required=True, metavar="INPUT...")
def command(sources: tuple[str, ...], **keywords: Any) -> Summary:
    """Each INPUT is a point cloud (LAS, LAZ, COPC, text, PLY, PCD, E57, BPF, EPT or a PDAL
    pipeline), a raster of canopy height or surface height, a folder of such files, or a .vpc file.
    Several inputs are processed together, as one survey.

    The command writes trees.csv, points.laz, crowns.gpkg, chm.tif, dtm.tif, preview.png and
    run.json, by default in ./<input name>_pc3d. If it is interrupted, run the same command again to
    continue from the finished tiles.
    """
    keywords.setdefault("output", f"{source_stem(sources[0])}_pc3d")
    options = SegmentOptions.from_keywords(keywords)
    return run_survey("segment", sources, options, segment_stages(options))
