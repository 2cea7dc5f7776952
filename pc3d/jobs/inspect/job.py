"""The `inspect` job: a defect model over photos and videos, to a table and annotated pictures."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pc3d import __version__, progress
from pc3d.errors import DamagedError, OptionError, Pc3dError, raise_if_incomplete
from pc3d.io.folder import RUN_FILE, Staging, result_folder
from pc3d.io.inputs import given_paths, unique_names
from pc3d.io.models import open_model
from pc3d.io.photos import PHOTO_SUFFIXES, list_files, read_photo
from pc3d.io.tables import append_csv
from pc3d.io.video import VIDEO_SUFFIXES, Video
from pc3d.jobs.inspect.detections import measure
from pc3d.jobs.inspect.detector import CONFIDENCE, KIND, Detector
from pc3d.jobs.inspect.table import Row, as_columns
from pc3d.jobs.inspect.tracker import Landmarks, Track, Tracker, View
from pc3d.options import OutputOptions, PathLike, option, with_source_and_options
from pc3d.parallel import count_cores, ordered_map
from pc3d.vision.overlays import captioned, save_picture

if TYPE_CHECKING:
    import pandas as pd

TABLE = "defects.csv"

_MOST_THREADS = 8  # each holds a whole picture


@dataclass(frozen=True)
class InspectOptions(OutputOptions):
    _: KW_ONLY
    model: PathLike | None = option(None, "A folder from `pc3d train defects`. Required.")
    distance: float | None = option(
        None, "From the camera to the bark, for sizes in mm.", unit="m", within=(0.01, 100)
    )
    fov: float | None = option(
        None, "The field of view along the picture's longer side.", unit="deg", within=(2, 170)
    )
    confidence: float = option(CONFIDENCE, "The least that a defect must have.", within=(0.5, 1))
    separate: bool = option(False, "Never take defects in two photos for the same one.")
    workers: int | None = option(None, "Threads. By default, one a core.", within=(1, 1024))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model is None:
            raise OptionError("give --model, a folder from `pc3d train defects`")
        if (self.distance is None) != (self.fov is None):
            raise OptionError("sizes in mm need both --distance and --fov")


@dataclass(frozen=True)
class Inspection:
    defects: "pd.DataFrame"  # the rows of defects.csv
    run: dict[str, Any]  # as in run.json
    folder: Path | None


@with_source_and_options(InspectOptions)
def inspect(source: PathLike | Sequence[PathLike], options: InspectOptions) -> Inspection:
    """Find and measure trunk defects in photos, videos or folders of them.

    Files are written only if `output` names a folder.
    """
    import pandas as pd

    started, output = time.perf_counter(), options.output
    job = _Job(
        list_files(given_paths(source), (*PHOTO_SUFFIXES, *VIDEO_SUFFIXES), "photos or videos"),
        options,
    )
    folder = (
        result_folder(output, [TABLE], options.overwrite, job.paths) if output else nullcontext()
    )
    with folder as staging:
        tracks = job.follow()
        if not job.views:
            raise Pc3dError(job.failed[0])
        camera = (options.distance, options.fov) if options.distance and options.fov else None
        steady = (one for one in tracks if one.is_steady)
        rows = [Row.of(at, one, job.finder.classes, camera) for at, one in enumerate(steady, 1)]
        pictures = (job.picture_of(one.view) if staging else None for one in rows)
        files = (str(job.paths[one.view.source]) for one in rows)
        table = as_columns([*map(Row.cells, rows, files, pictures)])
        run = job.describe(rows, len(tracks) - len(rows))
        if staging:
            append_csv(staging.path_for(TABLE), table)
            job.annotate(rows, staging)
        run |= {"files": sorted(staging.files) if staging else []}
        run |= {"seconds": round(time.perf_counter() - started, 2)}
        if staging:
            staging.path_for(RUN_FILE).write_text(
                json.dumps(run, indent=2) + "\n", encoding="utf-8"
            )
    found = Inspection(pd.DataFrame(table), run, Path(output) if output else None)
    raise_if_incomplete(job.failed, found)
    return found


class _Job:
    def __init__(self, paths: list[Path], options: InspectOptions) -> None:
        assert options.model
        self.finder = Detector(open_model(options.model, KIND), options.confidence)
        self.paths, self.stems, self.options = (
            paths,
            unique_names(one.stem for one in paths),
            options,
        )
        self.threads = min(options.workers or count_cores(), _MOST_THREADS)
        self.videos = [at for at, one in enumerate(paths) if one.suffix.lower() in VIDEO_SUFFIXES]
        self.views: list[View] = []
        self.failed: list[str] = []

    def follow(self) -> list[Track]:
        """The photos are one sequence, and each video another."""
        tracks = []
        for sequence in self._photos(), *map(self._frames, self.videos):
            follower = Tracker()
            for view, landmarks in sequence:
                follower.add(view, landmarks)
                self.views.append(view)
            tracks += follower.tracks
        return tracks

    def _look(
        self, source: int, frame: int | None, time: float, picture: np.ndarray
    ) -> tuple[View, Landmarks | None]:
        sightings = [measure(one, picture.shape) for one in self.finder(picture)]
        is_alone = frame is None and (self.options.separate or len(self.paths) == 1)
        landmarks = None if is_alone else Landmarks.of(picture)
        return View(source, frame, time, picture.shape, sightings), landmarks

    def _photos(self) -> Iterator[tuple[View, Landmarks | None]]:
        def look(source: int) -> tuple[View, Landmarks | None] | str:
            try:
                return self._look(source, None, np.nan, read_photo(self.paths[source]))
            except DamagedError as error:
                return str(error)

        photos = sorted({*range(len(self.paths))} - {*self.videos})
        for at, seen in enumerate(ordered_map(look, photos, self.threads)):
            progress.report("Inspecting photos", at / len(photos))
            if isinstance(seen, str):
                self.failed.append(seen)
            else:
                yield seen

    def _frames(self, source: int) -> Iterator[tuple[View, Landmarks | None]]:
        try:
            video = Video(self.paths[source])
        except DamagedError as error:
            self.failed.append(str(error))
            return
        looks = ordered_map(lambda frame: self._look(source, *frame), video.frames(), self.threads)
        for at, seen in enumerate(looks):
            progress.report(f"Inspecting {video.path.name}", min(at / video.count, 1))
            yield seen
        self.failed += video.faults()

    def picture_of(self, view: View) -> str:
        frame = "" if view.frame is None else f".{view.frame + 1:06}"
        return f"pictures/{self.stems[view.source]}{frame}.jpg"

    def annotate(self, rows: list[Row], staging: Staging) -> None:
        """Every photo, and the frames that the table names. Numbers are known only by now."""
        row_of = {id(sighting): row for row in rows for _, sighting in row.track.seen}

        def pictures() -> Iterator[tuple[View, np.ndarray | None]]:
            yield from ((one, None) for one in self.views if one.frame is None)
            for source in self.videos:
                if named := {one.view.frame: one.view for one in rows if one.view.source == source}:
                    frames = Video(self.paths[source]).frames(named)
                    yield from (
                        (named[at], rgb) for (at, _, rgb), _ in zip(frames, named, strict=False)
                    )

        def draw(given: tuple[View, np.ndarray | None]) -> None:
            view, picture = given
            kept = [(one, row_of[id(one)]) for one in view.sightings if id(one) in row_of]
            marks = [
                (one.outline, self.finder.classes.index(row.label) + 1, row.caption)
                for one, row in kept
            ]
            picture = read_photo(self.paths[view.source]) if picture is None else picture
            name = self.picture_of(view)
            save_picture(captioned(picture, marks), staging.path_for(name), name)

        for at, _ in enumerate(ordered_map(draw, pictures(), self.threads)):
            progress.report("Drawing", at / len(self.views))

    def describe(self, rows: list[Row], flickers: int) -> dict[str, Any]:
        photos = sum(one.frame is None for one in self.views)
        notes = ["Sizes are in pixels; --distance and --fov give them in mm."] * (
            bool(rows) and not self.options.fov
        )
        notes += [
            f"Left out, as found in few of the frames that show their places: {flickers:,}."
        ] * bool(flickers)
        return {
            "pc3d_version": __version__,
            "command": "inspect",
            "settings": self.options.as_json(),
            "counts": {"photos": photos, "frames": len(self.views) - photos, "defects": len(rows)},
            "labels": dict(Counter(one.label for one in rows).most_common()),
            "failed": self.failed,
            "notes": notes,
        }
