"""The jobs as functions. Each takes the options of its command, as keywords."""

from pathlib import Path
from typing import Any

import numpy as np

from pc3d.io.reading import Source, open_cloud
from pc3d.methods import DEFAULT_METHOD
from pc3d.options import taking_source_and
from pc3d.result import Ground, Segmentation
from pc3d.settings import GroundOptions, InputOptions, SegmentOptions
from pc3d.survey import checks
from pc3d.survey.devices import count_cores
from pc3d.survey.job import describe, run_job
from pc3d.survey.scan import scan
from pc3d.survey.tiles import cut


@taking_source_and(SegmentOptions)
def segment(source: Source, options: SegmentOptions) -> Segmentation:
    """Find the trees in a LAS or LAZ file, an (n, 3) array or a `laspy.LasData`.

    Files are written only if `output` names a folder.
    """
    joined, crs, run = run_job(source, options)
    import pandas as pd

    common = joined.heights, joined.classes, joined.dtm, crs, run, _folder(options)
    return Segmentation(
        *common, pd.DataFrame(joined.trees), joined.crowns, joined.labels, joined.chm
    )


@taking_source_and(GroundOptions)
def ground(source: Source, options: GroundOptions) -> Ground:
    """Find the ground, the terrain and each point's height above it."""
    joined, crs, run = run_job(source, options)
    return Ground(joined.heights, joined.classes, joined.dtm, crs, run, _folder(options))


@taking_source_and(InputOptions)
def info(source: Source, options: InputOptions) -> dict[str, Any]:
    """What a cloud holds, and what `segment` will make of it."""
    with open_cloud(source) as cloud:
        survey = scan(cloud, options, count_cores(), None, strict=False)
    header, profile = cloud.header, survey.profile
    plan = {
        "ground": checks.choose_ground(profile),
        "method": DEFAULT_METHOD if profile.shows_crowns else None,
        "tiles": len(cut(survey.store, profile, None)),
        "chm_cell": profile.canopy_cell,
        "dtm_cell": profile.terrain_cell,
    }
    if survey.objection:  # what was measured in other units would mislead
        plan = dict.fromkeys([*plan, "density", "area"])
    return {
        "input": cloud.name,
        "version": str(header.version),
        "point_format": header.point_format.id,
        "points": len(survey.classes),
        "classes": {str(code): int(n) for code, n in enumerate(np.bincount(survey.classes)) if n},
        "extra_fields": list(header.point_format.extra_dimension_names),
        **describe(survey),
        **plan,
        "refusal": survey.objection,
        "notes": checks.notes_on_input(survey, wants_trees=True),
    }


def _folder(options: GroundOptions) -> Path | None:
    return None if options.output is None else Path(options.output)
