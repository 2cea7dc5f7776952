"""Writing a job's files side by side, each as a stream."""

import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from pc3d import memory, progress
from pc3d.engine.point_labels import Labelling, finish_file
from pc3d.engine.runners import Runner, Task
from pc3d.engine.scan import bytes_for
from pc3d.engine.scheduling import Tiled
from pc3d.engine.survey import Survey
from pc3d.io.folder import Staging
from pc3d.io.frame import METRE, Frame
from pc3d.io.inputs import Input, output_names
from pc3d.io.layers import BOX_COLUMNS
from pc3d.io.mosaic import Mosaic
from pc3d.jobs.collector import Gatherer
from pc3d.jobs.options import FILES, GroundOptions, SegmentOptions
from pc3d.point_classes import KEPT, NOISE
from pc3d.stages.allometry.equations import Allometries, model_stems
from pc3d.stages.classification.classifier import KINDS
from pc3d.stages.field_data import FieldData
from pc3d.stages.imagery.model_selection import columns_without_points
from pc3d.tree_table import COLUMNS, Columns

PLOTS, INCOMPLETE = "plots.csv", "INCOMPLETE.txt"

_MOST_ROWS, _ROW_BYTES = 120_000, 2500  # of the tree table at a time


@dataclass
class Written:
    counts: Counter[str] = field(default_factory=Counter)
    points: dict[int, str] = field(default_factory=dict)  # each input's file
    heights: list[np.ndarray] = field(default_factory=list)  # of the trees
    labels: dict[str, Counter[str]] = field(default_factory=dict)  # of species and health
    plots: Columns | None = None
    fit: dict[str, Any] | None = None  # of the allometry


def file_names(options: GroundOptions, inputs: list[Input]) -> list[str]:
    names = [[FILES[one]] if one != "points" else output_names(inputs) for one in options.wanted]
    has_plots = isinstance(options, SegmentOptions) and options.plots is not None
    return [name for some in names for name in some] + [PLOTS] * has_plots


@dataclass(frozen=True)
class Outputs:
    survey: Survey
    tiled: Tiled
    field: FieldData
    options: GroundOptions
    staging: Staging | None
    gatherer: Gatherer | None
    stride: int = 1  # above 1, only a sample of the points is written

    def write(self, names: list[str], runner: Runner) -> Written:
        """`names` are those of the inputs' labelled files."""
        runner = runner.less(memory.GDAL)
        written, jobs = Written(), [self._write_pictures]
        if isinstance(self.options, SegmentOptions):
            allometry, written.fit = self.field.allometry(self.survey.frame, self.tiled.joined)
            rows = min(max(runner.room, 10**7) // 3 // _ROW_BYTES, _MOST_ROWS)
            jobs.append(partial(self._write_tables, allometry, rows, written))
        progress.report("Writing", 0)
        with warnings.catch_warnings(), ThreadPoolExecutor(2) as pool:
            # The summary already says when there is no coordinate system.
            warnings.filterwarnings("ignore", ".*('crs' was not provided|identity)")
            others = [pool.submit(job) for job in jobs]
            counts = self._write_points(names, runner, written)
            for other in others:
                other.result()
        written.counts.update(counts)
        return written

    def _path(self, output: str, name: str | None = None) -> Path | None:
        if self.staging is None or output not in self.options.wanted:
            return None
        return self.staging.path_for(name or FILES[output]).absolute()

    def _write_points(self, names: list[str], runner: Runner, written: Written) -> Counter[str]:
        survey, tiled, tasks, labellings = self.survey, self.tiled, [], []
        # Where every tile has run, a point that none took is a stray.
        untaken = KEPT if tiled.is_limited or tiled.failed else NOISE
        fields = ["treeID"] * isinstance(self.options, SegmentOptions) + ["HeightAboveGround"]
        crs = (survey.read_in or survey.frame).crs if self.options.crs is not None else None
        for number, scanned in survey.files.items():
            labellings.append(
                Labelling(scanned, number, tiled.joined.labels_of(number), untaken, self.stride)
            )
            name = (
                names[number] if self.stride == 1 else names[number].replace("points", "sample", 1)
            )
            if (path := self._path("points", name)) and self.stride == 1:
                written.points[number] = names[number]
            size = bytes_for(scanned.heading, scanned.batch) * 2  # the tables need room too
            tasks.append(Task(partial(finish_file, labellings[-1], path, fields, crs), size))
        counts = Counter[str]()
        for one in runner.each("Writing", tasks, len(tasks)):
            counts.update(one)
        if self.gatherer:
            self.gatherer.take_labels(labellings, survey.count)
        return counts

    def _write_tables(self, allometry: Allometries | None, rows: int, written: Written) -> None:
        frame, joined = self.survey.frame, self.tiled.joined
        plots = self.field.plots_in(frame)
        table, layers = self._path("trees"), self._path("crowns")
        if self.staging:
            from pc3d.io.tables import append_crowns, append_csv
        for part in joined.parts(rows):
            part = {name: _rounded(name, values) for name, values in part.items()}
            part |= {} if joined.tiles else columns_without_points(self.options)
            if allometry:  # its columns come first of those that options add
                stems = model_stems(allometry, part)
                part = {name: part[name] for name in COLUMNS} | stems | part | stems
            part |= {"plot_id": plots.take(part)} if plots else {}
            part = _on_map(part, frame)
            crowns = part.pop("crown")
            if table:
                append_csv(table, part)
            if layers:
                append_crowns(layers, part, crowns, frame.crs)
            if self.gatherer:
                self.gatherer.take_trees(part, crowns, joined.count)
            for kind in filter(part.__contains__, KINDS):
                written.labels.setdefault(kind, Counter()).update(filter(None, part[kind]))
            written.heights.append(part["height_m"].astype(np.float32))
            written.counts["understory_trees"] += int((part["layer"] == "understory").sum())
            written.counts["trees_at_edge"] += int(part["at_edge"].sum())
        if plots:
            written.plots = plots.table(joined.mosaic("scanned"))
            if self.staging:
                append_csv(self.staging.path_for(PLOTS), written.plots)

    def _write_pictures(self) -> None:
        frame, profile, joined = self.survey.frame, self.survey.profile, self.tiled.joined
        chm = joined.mosaic("chm", profile.canopy_cell)
        rasters: dict[str, tuple[Mosaic, Any]] = {
            "chm": (chm.on_map(frame), METRE),
            "dtm": (
                joined.mosaic("dtm", profile.terrain_cell).in_unit(frame.z).on_map(frame),
                frame.z,
            ),
        }
        for name, (mosaic, unit) in rasters.items():
            if path := self._path(name):
                from pc3d.io.rasters import write_raster

                write_raster(path, mosaic, frame.crs, unit)
            if self.gatherer:
                self.gatherer.take_raster(name, mosaic)
        if self.gatherer and self.gatherer.measures:
            for name in "scanned", "dtm", "surface":
                self.gatherer.take_raster(name, joined.mosaic(name), in_metres=True)
        if path := self._path("preview"):
            from pc3d.reporting.preview import draw_preview

            draw_preview(path, self._heading(), chm, joined.middle(), joined.within)

    def _heading(self) -> str:
        joined = self.tiled.joined
        named = any(one.heading.given.path for one in self.survey.files.values())
        heading = f"{Path(self.survey.name).absolute().name}: " * named
        heading += f"{joined.count:,} tree" + "s" * (joined.count != 1)
        heading += f", {joined.blank:,} in grey with no ground seen" * bool(joined.blank)
        return "Incomplete! " * bool(self.survey.failed or self.tiled.failed) + heading


def _rounded(name: str, values: np.ndarray) -> np.ndarray:
    fine = name.partition("_")[0] in ("x", "y", "stem", *BOX_COLUMNS, "gcc", "exg", "ngrdi")
    return values.round(3 if fine else 2) if values.dtype.kind == "f" else values


def _on_map(trees: Columns, frame: Frame) -> Columns:
    trees = trees | {"ground_z": (trees["ground_z"] / frame.z.metres).round(2)}
    if frame.is_metric:
        return trees
    crowns = frame.shapes_to_map(shapely.from_wkb(trees["crown"]))
    places = *frame.to_map(trees["x"], trees["y"]), *shapely.bounds(crowns).reshape(-1, 4).T
    moved = {
        name: one.round(frame.digits)
        for name, one in zip(("x", "y", *BOX_COLUMNS), places, strict=True)
    }
    if "stem_x" in trees:
        stems = np.round(frame.to_map(trees["stem_x"], trees["stem_y"]), frame.digits)
        moved["stem_x"], moved["stem_y"] = np.where(np.isnan(trees["stem_x"]), np.nan, stems)
    return trees | moved | {"crown": shapely.to_wkb(crowns)}
