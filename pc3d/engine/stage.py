"""What a stage is, and the state of the job that the stages share."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import ClassVar

import shapely

from pc3d.engine.merge import MergedTiles
from pc3d.engine.options import EngineOptions
from pc3d.engine.runners import Runner
from pc3d.engine.survey import Survey
from pc3d.engine.tile import Tile
from pc3d.engine.tiling import TileCost
from pc3d.engine.workspace import Workspace
from pc3d.io.inputs import Input
from pc3d.io.records import RunRecord
from pc3d.io.staging import Staging
from pc3d.options import PathLike
from pc3d.tree_table import Columns


@dataclass
class Job:
    """One run of a list of stages. The fields are filled in from top to bottom as the job runs."""

    name: str  # of the input, for messages
    inputs: list[Input]
    options: EngineOptions
    stages: Sequence["Stage"]
    workspace: Workspace
    overwrite: bool
    cleanup: ExitStack  # closed when the job ends

    # Stages fill these in when they start.
    protected_paths: list[PathLike] = field(default_factory=list)  # other files that the job reads
    output_files: list[str] = field(default_factory=list)
    point_fields: set[str] = field(default_factory=set)  # LAS fields that the tiles need
    rereads_inputs: bool = False
    slow_imports: list[str] = field(default_factory=list)  # modules that writing will need

    staging: Staging = field(init=False)  # only a job with an output folder has one
    runner: Runner = field(init=False)
    survey: Survey = field(init=False)  # set by the first stage's `check`
    tile_activity: str = "Processing tiles"  # what the progress bar says
    area: shapely.Geometry | None = None  # in metres, if the job is limited to an area
    merged: MergedTiles = field(init=False)
    record: RunRecord = field(init=False)  # the content of run.json
    tables: dict[str, Columns] = field(default_factory=dict)  # other than the tree table, by name
    notes: list[str] = field(default_factory=list)


class Stage:
    """One step of a job. The engine calls the methods in this order; a stage overrides any of them.

    A stage decides its settings once for the survey (`start`, `check`, `prepare`), works on each
    tile (`process_tile`), and adds to the merged result (`merge`, `process_trees`, `write`,
    `finish`).
    """

    in_background: ClassVar[bool] = True  # False if `write` gives tasks to the runner

    def start(self, job: Job) -> None:
        """Declare what the stage reads and writes, before any point is read."""

    def check(self, job: Job) -> None:
        """Refuse an unsuited survey before any slow work. The first stage reads the survey here."""

    def prepare(self, job: Job) -> None:
        """Decide what is the same for every tile."""

    def merge(self, job: Job) -> None:
        """Check the merged tiles or fit a model to them, before anything is written."""

    def process_trees(self, job: Job, trees: Columns) -> Columns:
        """Return one batch of the merged tree table, with this stage's changes."""
        return trees

    def write(self, job: Job) -> None:
        """Write files. All stages write at the same time."""

    def finish(self, job: Job) -> None:
        """Complete the job's record and notes, after everything is written."""


@dataclass
class TileStage(Stage):
    """A stage that works on each tile.

    The stage is sent to the workers, so its fields must be small. Its `repr` decides whether the
    tiles of an interrupted run can be reused, so the fields must cover all that a tile depends on.
    """

    timer: ClassVar[str]  # the step that this stage's time counts under in run.json
    skipped: bool = field(default=False, init=False)  # `prepare` found that there is nothing to do

    def cost(self) -> TileCost:
        """Return the memory and the buffer that the stage needs in a tile."""
        return TileCost()

    def process_tile(self, tile: Tile) -> None:
        """Work on one tile. No setting may depend on the tile, or the cut would change results."""
        raise NotImplementedError
