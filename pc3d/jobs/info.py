"""The `info` job: what a cloud holds, and what `segment` will make of the cloud."""

from typing import Any

import numpy as np

from pc3d.engine.catalog import build_catalog
from pc3d.engine.runners import thread_runner
from pc3d.engine.survey import scan_survey
from pc3d.engine.tiling import cut_cores
from pc3d.engine.workspace import open_workspace
from pc3d.io.inputs import Source, list_inputs, source_name
from pc3d.io.options import InputOptions
from pc3d.methods import DEFAULT_METHOD
from pc3d.options import with_source_and_options
from pc3d.parallel import count_cores
from pc3d.stages.checks.stage import find_fault
from pc3d.stages.reading import DEGREES_REFUSAL, describe_input
from pc3d.stages.segmentation import describe_sparseness
from pc3d.stages.terrain.stage import choose_ground


@with_source_and_options(InputOptions)
def info(source: Source, options: InputOptions) -> dict[str, Any]:
    """Return what a cloud or a survey holds, and the settings that `segment` will choose for it."""
    inputs = list_inputs(source)
    with open_workspace(None) as workspace, thread_runner(count_cores(), None) as runner:
        catalog = build_catalog(source_name(source), inputs, options, workspace, runner)
        survey = scan_survey(catalog, workspace, runner)
        refusal = DEGREES_REFUSAL if survey.in_degrees else find_fault(survey, options, runner)
    profile, files = survey.profile, [*survey.files.values()]
    plan: dict[str, Any] = {
        "ground": choose_ground(profile),
        "method": DEFAULT_METHOD if profile.shows_crowns else None,
        "tiles": len(cut_cores(survey.store, profile, None)),
        "chm_cell": profile.canopy_cell,
        "dtm_cell": profile.terrain_cell,
    }
    notes = describe_input(survey) + describe_sparseness(profile)
    if survey.in_degrees:  # figures that were measured as if in metres would mislead
        plan, notes = dict.fromkeys([*plan, "density", "area"]), []
    class_counts = np.sum([file.class_counts for file in files], axis=0)
    return {
        "input": survey.name,
        "files": len(files),
        **files[0].header.description,
        "points": survey.count,
        "classes": {str(code): int(count) for code, count in enumerate(class_counts) if count},
        **survey.describe(),
        **plan,
        "refusal": refusal,
        "failed": [*survey.failures.values()],
        "notes": notes,
    }
