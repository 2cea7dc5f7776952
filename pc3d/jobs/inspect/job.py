"""The `inspect` job: find defects in photos and videos, and write a table and pictures."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pc3d import __version__, progress
from pc3d.errors import DamagedError, OptionError, Pc3dError, raise_if_incomplete
from pc3d.io.inputs import given_paths, unique_names
from pc3d.io.models import open_model
from pc3d.io.photos import PHOTO_SUFFIXES, list_files, read_photo
from pc3d.io.staging import RUN_FILE, Staging, result_folder
from pc3d.io.tables import append_csv
from pc3d.io.video import VIDEO_SUFFIXES, Video
from pc3d.jobs.inspect.detector import KIND, MIN_CONFIDENCE, Detector, measure_defect
from pc3d.jobs.inspect.table import Defect, as_columns
from pc3d.jobs.inspect.tracker import Keypoints, Track, Tracker, View
from pc3d.options import OutputOptions, PathLike, option, with_source_and_options
from pc3d.parallel import count_cores, ordered_map
from pc3d.vision.overlays import draw_captions, save_image

if TYPE_CHECKING:
    import pandas as pd

TABLE = "defects.csv"

_MAX_THREADS = 8  # each thread holds a whole image in memory


@dataclass(frozen=True)
class InspectOptions(OutputOptions):
    """The options of `pc3d inspect`."""

    _: KW_ONLY
    model: PathLike | None = option(
        None, "The model to run: a folder from `pc3d train defects`. This option is required."
    )
    distance: float | None = option(
        None,
        "The distance from the camera to the bark. Together with `--fov`, it gives sizes in mm.",
        unit="m",
        within=(0.01, 100),
    )
    fov: float | None = option(
        None, "The field of view along the picture's longer side.", unit="deg", within=(2, 170)
    )
    confidence: float = option(
        MIN_CONFIDENCE, "Defects with a lower confidence are left out.", within=(0.5, 1)
    )
    separate: bool = option(False, "Count each photo separately, even if photos overlap.")
    workers: int | None = option(
        None, "The number of threads. The default is one for each core.", within=(1, 1024)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model is None:
            raise OptionError("a model is needed: give --model a folder from `pc3d train defects`")
        if (self.distance is None) != (self.fov is None):
            raise OptionError("sizes in mm need both --distance and --fov")


@dataclass(frozen=True)
class Inspection:
    """The result of `inspect`.

    Attributes:
        defects: The rows of `defects.csv`, with one row for each defect.
        run: The contents of `run.json`.
        folder: The folder with the written files, or None if no files were written.
    """

    defects: "pd.DataFrame"
    run: dict[str, Any]
    folder: Path | None


@with_source_and_options(InspectOptions)
def inspect(source: PathLike | Sequence[PathLike], options: InspectOptions) -> Inspection:
    """Find and measure trunk defects in photos, videos or folders of them.

    Files are written only if `output` names a folder.
    """
    import pandas as pd

    started, output = time.perf_counter(), options.output
    paths = list_files(given_paths(source), (*PHOTO_SUFFIXES, *VIDEO_SUFFIXES), "photos or videos")
    inspector = _Inspector(paths, options)
    folder = result_folder(output, [TABLE], options.overwrite, paths) if output else nullcontext()
    with folder as staging:
        tracks = inspector.track_defects()
        if not inspector.views:
            raise Pc3dError(inspector.failed[0])
        defects = inspector.summarise(tracks)
        table = as_columns([defect.row() for defect in defects])
        if staging:
            append_csv(staging.path_for(TABLE), table)
            inspector.draw_pictures(defects, staging)
        run = inspector.describe_run(defects, flickers=len(tracks) - len(defects))
        run["files"] = sorted(staging.files) if staging else []
        run["seconds"] = round(time.perf_counter() - started, 2)
        if staging:
            staging.path_for(RUN_FILE).write_text(json.dumps(run, indent=2) + "\n", "utf-8")
    result = Inspection(pd.DataFrame(table), run, Path(output) if output else None)
    raise_if_incomplete(inspector.failed, result)
    return result


class _Inspector:
    """Inspects a list of files, and collects their views and their failures."""

    def __init__(self, paths: list[Path], options: InspectOptions) -> None:
        assert options.model
        self.detector = Detector(open_model(options.model, KIND), options.confidence)
        self.options = options
        self.stems = dict(zip(paths, unique_names(path.stem for path in paths), strict=True))
        self.threads = min(options.workers or count_cores(), _MAX_THREADS)
        self.videos = [path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES]
        self.photos = [path for path in paths if path.suffix.lower() not in VIDEO_SUFFIXES]
        self.views: list[View] = []
        self.failed: list[str] = []

    def track_defects(self) -> list[Track]:
        """Return the tracks of all files. The photos are one sequence, and each video another."""
        tracks = []
        for sequence in self._photo_views(), *map(self._video_views, self.videos):
            tracker = Tracker()
            for view, keypoints in sequence:
                tracker.add(view, keypoints)
                self.views.append(view)
            tracks += tracker.tracks
        return tracks

    def _detect(
        self, path: Path, frame: int | None, seconds: float, image: np.ndarray
    ) -> tuple[View, Keypoints | None]:
        detections = [measure_defect(defect, image.shape) for defect in self.detector(image)]
        stands_alone = frame is None and (self.options.separate or len(self.stems) == 1)
        keypoints = None if stands_alone else Keypoints.detect(image)
        number = "" if frame is None else f".{frame + 1:06}"
        picture = f"pictures/{self.stems[path]}{number}.jpg" if self.options.output else None
        return View(path, frame, seconds, image.shape, detections, picture), keypoints

    def _photo_views(self) -> Iterator[tuple[View, Keypoints | None]]:
        def detect(path: Path) -> tuple[View, Keypoints | None] | str:
            try:
                return self._detect(path, None, np.nan, read_photo(path))
            except DamagedError as error:
                return str(error)

        for done, outcome in enumerate(ordered_map(detect, self.photos, self.threads)):
            progress.report("Inspecting photos", done / len(self.photos))
            if isinstance(outcome, str):
                self.failed.append(outcome)
            else:
                yield outcome

    def _video_views(self, path: Path) -> Iterator[tuple[View, Keypoints | None]]:
        try:
            video = Video(path)
        except DamagedError as error:
            self.failed.append(str(error))
            return
        views = ordered_map(lambda frame: self._detect(path, *frame), video.frames(), self.threads)
        for done, outcome in enumerate(views):
            progress.report(f"Inspecting {path.name}", min(done / video.count, 1))
            yield outcome
        self.failed += video.faults()

    def summarise(self, tracks: list[Track]) -> list[Defect]:
        """Return a numbered defect for each track that is no flicker."""
        distance, fov = self.options.distance or np.nan, self.options.fov or np.nan
        span_mm = float(2000 * distance * np.tan(np.radians(fov) / 2))  # on bark facing the camera
        steady = enumerate((track for track in tracks if track.is_steady), 1)
        return [Defect(number, track, self.detector.classes, span_mm) for number, track in steady]

    def draw_pictures(self, defects: list[Defect], staging: Staging) -> None:
        """Annotate every photo, and the frames that the table names.

        The files are read a second time, because the defects get their numbers only at the end.
        """
        defect_of = {
            detection: defect for defect in defects for _, detection in defect.track.history
        }

        def views_to_draw() -> Iterator[tuple[View, np.ndarray | None]]:
            yield from ((view, None) for view in self.views if view.frame is None)
            named = [defect.view for defect in defects]
            for path in self.videos:
                if views := {view.frame: view for view in named if view.path == path}:
                    frames = islice(Video(path).frames(views), len(views))
                    yield from ((views[number], image) for number, _, image in frames)

        def draw(view_and_image: tuple[View, np.ndarray | None]) -> None:
            view, image = view_and_image
            marks = []
            for detection in view.detections:
                if defect := defect_of.get(detection):
                    class_number = self.detector.classes.index(defect.label) + 1
                    marks.append((detection.outline, class_number, defect.caption))
            image = read_photo(view.path) if image is None else image
            assert view.picture
            save_image(draw_captions(image, marks), staging.path_for(view.picture), view.picture)

        for done, _ in enumerate(ordered_map(draw, views_to_draw(), self.threads)):
            progress.report("Drawing", done / len(self.views))

    def describe_run(self, defects: list[Defect], flickers: int) -> dict[str, Any]:
        """Return the contents of `run.json`, apart from the list of files and the time."""
        photos, notes = sum(view.frame is None for view in self.views), []
        if defects and not self.options.fov:
            notes.append("Sizes are in pixels. Give --distance and --fov to get them in mm.")
        if flickers:
            notes.append(
                "Some detections were left out, because the model found them in only a few of the "
                f"frames that show their place. Their number is {flickers:,}."
            )
        counts = {"photos": photos, "frames": len(self.views) - photos, "defects": len(defects)}
        return {
            "pc3d_version": __version__,
            "command": "inspect",
            "settings": self.options.as_json(),
            "counts": counts,
            "labels": dict(Counter(defect.label for defect in defects).most_common()),
            "failed": self.failed,
            "notes": notes,
        }
