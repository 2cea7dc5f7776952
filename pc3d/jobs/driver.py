"""The `ground` and `segment` jobs from end to end: read, run the tiles, join, write."""

import json
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from pc3d import memory, progress
from pc3d.engine import checks, devices, scheduling
from pc3d.engine import survey as surveys
from pc3d.engine.runners import Runner, thread_runner
from pc3d.engine.survey import Survey
from pc3d.engine.workspace import Workspace, key_of, stamp, workspace
from pc3d.errors import OptionError, Pc3dError, raise_if_incomplete
from pc3d.io.folder import RUN_FILE, result_folder
from pc3d.io.frame import Frame
from pc3d.io.inputs import Input, Source, given_paths, list_inputs, output_names, source_name
from pc3d.io.layers import Layer
from pc3d.jobs import record
from pc3d.jobs.collector import Gathered, Gatherer
from pc3d.jobs.compare.coregistration import ReferenceSurvey, lay_beside
from pc3d.jobs.options import MACHINE_OPTIONS, GroundOptions, SegmentOptions
from pc3d.jobs.outputs import INCOMPLETE, Outputs, file_names
from pc3d.parallel import count_cores
from pc3d.stages.field_data import NEAR, FieldData
from pc3d.stages.imagery import model_selection
from pc3d.stages.imagery.chip_folder import chip_folder, collect_chips
from pc3d.stages.terrain.external import GivenTerrain, fit_terrain, is_cloud

_SAMPLE = 1_000_000  # points that a side of a comparison keeps, for looking at
_LONG = 20_000_000  # points; the work on so many is kept even after a refusal


@dataclass(frozen=True)
class Finished:
    run: dict[str, Any]  # as in run.json
    frame: Frame
    gathered: Gathered | None

    def check(self, result: Any) -> None:
        raise_if_incomplete(self.run["failed"], result)


@dataclass(frozen=True)
class Part:
    """What a job is told when it is a part of another."""

    within: Layer | None = None  # stands in for `--area`
    otherwise: Frame | None = None  # the frame of files that state none
    beside: ReferenceSurvey | None = None  # the survey to lay this one on
    measures: bool = False  # whether to gather what a comparison needs


def run_job(
    source: Source, options: GroundOptions, gather: bool = False, part: Part | None = None
) -> Finished:
    """With `gather`, the results are also returned."""
    part = part or Part()
    clock, inputs, name = progress.Clock(), list_inputs(source), source_name(source)
    field, method = FieldData(options, part.within), scheduling.checked_method(options)
    named = model_selection.named_models(options)
    with ExitStack() as stack:
        work = stack.enter_context(workspace(options.output))
        # What this very command left incomplete, it may replace.
        mark = work.folder / f"wrote-{key_of(_command(source, options))}"
        staging = None
        if options.output is not None:
            read = [
                *(one.path for one in inputs),
                options.dtm,
                *field.paths,
                *getattr(options, "orthos", ()),
            ]
            wanted, overwrite = file_names(options, inputs), options.overwrite or mark.exists()
            staging = stack.enter_context(result_folder(options.output, wanted, overwrite, read))
        chips = stack.enter_context(chip_folder(options, inputs, overwrite=mark.exists()))
        runner = stack.enter_context(runner_for(options, inputs, work))

        seen = surveys.build_catalog(name, inputs, options, work, runner, part.otherwise)
        coloured = isinstance(options, SegmentOptions) and not options.orthos
        coloured &= any(one.may_have_colour for one in seen.headings.values())
        extras = coloured or model_selection.needs_intensity(options, named)
        will_write = bool(staging) and "points" in options.wanted
        scan = partial(surveys.scan, options=options, work=work, runner=runner, extras=extras)
        if part.beside:
            survey, area = lay_beside(
                part.beside, seen, field, partial(scan, will_write=True), runner
            )
        else:
            area = field.area_in(seen.frame)
            survey = scan(field.near(seen, area), will_write=will_write)
        work.is_needed = survey.count > _LONG
        checks.check_survey(survey, options)
        field.check_overlap(survey)
        terrain = part.beside.under() if part.beside else _terrain(options, survey, work, runner)
        looked = model_selection.look(options, named, survey, runner)
        memory.trim()
        clock.lap("read")

        plan = scheduling.plan_for(survey, options, method, looked)
        if part.beside and terrain:
            plan = replace(plan, ground="dtm", own_ground=plan.ground)
        plan = replace(plan, with_surface=part.measures and not part.beside)
        tiled = scheduling.run_tiles(
            survey, plan, terrain, looked.sights, area, options, work, runner
        )
        if area is not None and not tiled.scanned_m2 and area.area > 50:
            raise field.area_missed(survey.frame, name, survey.bounds[:, :2].ravel())
        checks.check_heights(survey, options, terrain, tiled.joined)
        checks.check_trunks(survey, options, tiled.joined)
        memory.trim()
        clock.lap("tiles")

        gatherer = Gatherer(runner.room, part.measures) if gather else None
        stride = survey.count // _SAMPLE + 1 if part.measures else 1
        outputs = Outputs(survey, tiled, field, options, staging, gatherer, stride)
        written = outputs.write(output_names(inputs), runner)
        if chips:
            collect_chips(tiled.joined, chips)
        clock.lap("write")
        run = record.describe_run(source, options, survey, terrain, looked, tiled, written, clock)
        if staging:
            if run["failed"]:
                lines = "This result is incomplete. These parts are missing:", "", *run["failed"]
                staging.path_for(INCOMPLETE).write_text("\n".join(lines) + "\n", encoding="utf-8")
            order = {name: at for at, name in enumerate(wanted)}
            run |= {"sample_stride": stride} if stride > 1 else {}
            run["files"] = sorted(
                staging.files, key=lambda name: (order.get(name, len(order)), name)
            )
            staging.path_for(RUN_FILE).write_text(
                json.dumps(run, indent=2) + "\n", encoding="utf-8"
            )
            work.keep_only("wrote", ())
            mark.touch()
        work.is_needed = bool(run["failed"])
        return Finished(run, survey.frame, gatherer.gathered(written.plots) if gatherer else None)


def runner_for(
    options: GroundOptions, inputs: list[Input], work: Workspace
) -> AbstractContextManager[Runner]:
    budget = None if options.memory is None else memory.parse_size(options.memory)
    if options.scheduler is None:
        devices.require(options.device)
        return thread_runner(options.workers or count_cores(), budget)
    if options.output is None or not inputs[0].path:
        raise OptionError(
            "--scheduler needs input files and an output folder that workers can reach"
        )
    from pc3d.engine.cluster import on_cluster

    present = next((one.path for one in inputs if one.path and one.path.exists()), work.folder)
    return on_cluster(options.scheduler, budget, [work.folder, present])


def _command(source: Source, options: GroundOptions) -> Any:
    settings = options.as_json()
    for name in "output", "overwrite", *MACHINE_OPTIONS:
        del settings[name]
    return [one.resolve() for one in given_paths(source)], settings


def _terrain(
    options: GroundOptions, survey: Survey, work: Workspace, runner: Runner
) -> GivenTerrain | None:
    if options.dtm is None or not survey.profile.area:
        return None
    path = Path(options.dtm).absolute()
    if is_cloud(path):
        path = _terrain_of_cloud(options, survey, work) / "dtm.tif"
    return fit_terrain(str(options.dtm), path, options.dtm_offset, survey, runner)


def _terrain_of_cloud(options: GroundOptions, survey: Survey, work: Workspace) -> Path:
    """The `ground` job, on the part of that cloud which is under this one."""
    assert options.dtm
    frame, bounds = survey.frame, survey.bounds[:, :2].ravel()
    stamps = [stamp(one.source) for one in list_inputs(options.dtm) if one.path]
    folder = work.folder / f"terrain-{key_of(stamps, bounds.tolist(), frame.as_json())}"
    work.keep_only("terrain", [folder])
    if (folder / RUN_FILE).exists() and not (folder / INCOMPLETE).exists():
        return folder
    within = Layer(
        survey.name, np.array([shapely.box(*bounds)]), {}, frame.crs and frame.crs.to_2d(), NEAR
    )
    kept = {name: getattr(options, name) for name in MACHINE_OPTIONS}
    ground = GroundOptions(folder, overwrite=True, outputs="dtm", **kept)
    run = run_job(options.dtm, ground, part=Part(within, frame)).run
    if run["failed"]:
        raise Pc3dError(run["failed"][0])
    if run["settings"]["ground"] == "none":
        raise Pc3dError(f"{options.dtm}: its Z is height above ground, so it shows no terrain")
    return folder
