"""The jobs as functions. Each takes the options of its command, as keywords."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from pc3d.engine import notes
from pc3d.engine import survey as surveys
from pc3d.engine.runners import thread_runner
from pc3d.engine.scheduling import choose_ground
from pc3d.engine.tile_files import split_bytes
from pc3d.engine.tiling import cut
from pc3d.engine.workspace import workspace
from pc3d.io.inputs import Source, list_inputs, source_name
from pc3d.io.layers import Layer
from pc3d.io.options import InputOptions
from pc3d.jobs.driver import Finished, Part, run_job
from pc3d.jobs.options import GroundOptions, SegmentOptions
from pc3d.jobs.record import describe_survey
from pc3d.methods import DEFAULT_METHOD
from pc3d.options import PathLike, with_source_and_options
from pc3d.parallel import count_cores
from pc3d.result import Ground, Segmentation


@with_source_and_options(SegmentOptions)
def segment(source: Source, options: SegmentOptions) -> Segmentation:
    """Find the trees in clouds: files, a folder, a `.vpc`, an (n, 3) array or a `laspy.LasData`.

    Files are written only if `output` names a folder.
    """
    return segment_within(source, options, None)


def segment_within(source: Source, options: SegmentOptions, area: Layer | None) -> Segmentation:
    finished = run_job(source, options, gather=True, part=Part(area))
    finished.check(result := segmentation_of(finished, options.output))
    return result


def segmentation_of(finished: Finished, folder: PathLike | None) -> Segmentation:
    import pandas as pd

    kept = finished.gathered
    assert kept and kept.crowns
    return Segmentation(
        *_common(finished, folder),
        pd.DataFrame(kept.trees, copy=False),
        kept.points["treeID"],
        kept.rasters["chm"],
        pd.DataFrame(kept.plots) if kept.plots else None,
        partial(_polygons, *kept.crowns),
    )


@with_source_and_options(GroundOptions)
def ground(source: Source, options: GroundOptions) -> Ground:
    """Find the ground, the terrain and each point's height above it."""
    finished = run_job(source, options, gather=True)
    finished.check(result := Ground(*_common(finished, options.output)))
    return result


def write_only(source: Source, options: GroundOptions) -> dict[str, Any]:
    """Either job as its command runs it: nothing is kept but the content of `run.json`."""
    finished = run_job(source, options)
    finished.check(finished.run)
    return finished.run


@with_source_and_options(InputOptions)
def info(source: Source, options: InputOptions) -> dict[str, Any]:
    """What a cloud or a survey holds, and what `segment` will make of it."""
    inputs = list_inputs(source)
    with workspace(None) as work, thread_runner(count_cores(), None) as runner:
        seen = surveys.build_catalog(source_name(source), inputs, options, work, runner)
        survey = surveys.scan(seen, options, work, runner, will_write=False)
    profile, files = survey.profile, [*survey.files.values()]
    plan = {
        "ground": choose_ground(profile),
        "method": DEFAULT_METHOD if profile.shows_crowns else None,
        "tiles": len(cut(survey.store, profile, None)),
        "chm_cell": profile.canopy_cell,
        "dtm_cell": profile.terrain_cell,
    }
    if survey.objection:  # what was measured in other units would mislead
        plan = dict.fromkeys([*plan, "density", "area"])
    classes = np.sum([one.classes for one in files], axis=0)
    return {
        "input": survey.name,
        "files": len(files),
        **files[0].heading.about,
        "points": survey.count,
        "classes": {str(code): int(count) for code, count in enumerate(classes) if count},
        **describe_survey(survey),
        **plan,
        "refusal": survey.objection,
        "failed": [*survey.failed.values()],
        "notes": notes.on_input(survey, wants_trees=True),
    }


def _common(finished: Finished, output: PathLike | None) -> tuple[Any, Any, Any, Any, Any, Any]:
    kept, folder = finished.gathered, None if output is None else Path(output)
    assert kept
    heights, classes = kept.points["HeightAboveGround"], kept.points["classes"]
    return heights, classes, kept.rasters["dtm"], finished.frame.crs, finished.run, folder


def _polygons(joined: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return shapely.from_wkb(split_bytes(joined, ends[:-1], ends[1:]))
