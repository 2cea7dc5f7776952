"""The `map` job: a mask model over orthophotos or photos, to masks, polygons and a table."""

import json
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyogrio.raw
import shapely

from pc3d import __version__, progress
from pc3d.errors import DamagedError, OptionError, Pc3dError, raise_if_incomplete
from pc3d.io.crs import common_frame
from pc3d.io.folder import RUN_FILE, Staging, result_folder
from pc3d.io.frame import Frame
from pc3d.io.inputs import given_paths, unique_names
from pc3d.io.models import open_model
from pc3d.io.photos import list_files
from pc3d.io.scenes import IMAGE_SUFFIXES, RasterImage, Shape, moved, open_image
from pc3d.io.tables import append_csv, write_layer
from pc3d.jobs.map.mask_file import writing_mask
from pc3d.jobs.map.polygons import Joiner, Piece
from pc3d.jobs.map.windows import preview_shape, sweep
from pc3d.options import OutputOptions, PathLike, option, with_source_and_options
from pc3d.parallel import count_cores
from pc3d.vision.masks import KIND, NO_DATA, Mapper
from pc3d.vision.overlays import save_picture

if TYPE_CHECKING:
    import pandas as pd

TABLE, POLYGONS, LAYER = "areas.csv", "polygons.gpkg", "polygons"
COLUMNS = {
    "id": "From 1, the same in `polygons.gpkg`.",
    "file": "The image that it is in.",
    "label": "Its class.",
    "confidence": "The mean chance, 0.5 to 1, that the model gives its pixels.",
    "area_m2": "Blank for a photo without `--pixel-size`.",
    "area_px": "In the image's own pixels.",
    "x": "Its centroid: on the map, or for a photo, in pixels from the top left.",
    "y": "Likewise.",
    **dict.fromkeys(("xmin", "ymin", "xmax", "ymax"), "Its box, likewise."),
    "at_edge": "Whether the side of the image cuts it.",
}

_BATCH = 5000  # rows that are written at once
_NO_SYSTEM = "The image names no system, so its unit is taken for metres; --crs gives one."
_NO_BANDS = "The first three bands are taken for red, green and blue; --ortho-bands sets others."


@dataclass(frozen=True)
class MapOptions(OutputOptions):
    _: KW_ONLY
    model: PathLike | None = option(None, "A folder from `pc3d train mask`. Required.")
    pixel_size: float | None = option(
        None,
        "That of photos without map coordinates, for their scale and for areas in m2.",
        unit="m",
        within=(0.001, 100),
    )
    crs: str | None = option(None, "The coordinate system, in place of what the file says.")
    ortho_bands: Sequence[int] | None = option(
        None, "The red, green and blue bands, if the file does not name them.", within=(1, 1000)
    )
    workers: int | None = option(None, "Threads. By default, one a core.", within=(1, 1024))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model is None:
            raise OptionError("give --model, a folder from `pc3d train mask`")
        if self.ortho_bands is not None and len(self.ortho_bands) != 3:
            raise OptionError("--ortho-bands needs three bands: red, green and blue")


@dataclass(frozen=True)
class Map:
    """What `map` found. Its table and polygons are read when they are first asked for."""

    run: dict[str, Any]  # as in run.json
    folder: Path | None
    _read: Callable[[], Any] = field(repr=False)

    @cached_property
    def table(self) -> "pd.DataFrame":
        """The rows of `areas.csv`."""
        import pandas as pd

        return pd.DataFrame(dict(zip(self._read()[0]["fields"], self._read()[3], strict=True)))

    @cached_property
    def polygons(self) -> np.ndarray:
        """One for each row."""
        return shapely.from_wkb(self._read()[2])


@with_source_and_options(MapOptions)
def map(image: PathLike | Sequence[PathLike], options: MapOptions) -> Map:
    """Find crowns, a species or areas in an orthophoto, or in photos or folders of them.

    Files are written only if `output` names a folder.
    """
    assert options.model
    started, threads = time.perf_counter(), options.workers or count_cores()
    mapper = Mapper(open_model(options.model, KIND), threads)
    paths = list_files(given_paths(image), IMAGE_SUFFIXES, "pictures")
    names = [
        (f"masks/{stem}.tif", f"pictures/{stem}.jpg")
        for stem in unique_names(one.stem for one in paths)
    ]
    if len(paths) == 1 and not given_paths(image)[0].is_dir():
        names = [("mask.tif", "preview.png")]
    wanted = [TABLE, POLYGONS, *(name for pair in names for name in pair)]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.output or scratch).absolute()
        with result_folder(options.output or scratch, wanted, options.overwrite, paths) as staging:
            job = _Job(mapper, options, staging, threads)
            for number, (path, pair) in enumerate(zip(paths, names, strict=True)):
                with progress.within("Mapping", number, len(paths)):
                    job.take(path, *pair)
            if len(job.failed) == len(paths):
                raise Pc3dError(job.failed[0])
            run = job.finish() | {"seconds": round(time.perf_counter() - started, 2)}
            staging.path_for(RUN_FILE).write_text(
                json.dumps(run, indent=2) + "\n", encoding="utf-8"
            )
        read = cache(partial(pyogrio.raw.read, folder / POLYGONS))
        if not options.output:
            read()  # while it is there
    found = Map(run, folder if options.output else None, read)
    raise_if_incomplete(job.failed, found)
    return found


class _Job:
    def __init__(self, mapper: Mapper, options: MapOptions, staging: Staging, threads: int) -> None:
        self.mapper, self.options, self.staging, self.threads = mapper, options, staging, threads
        self.first: RasterImage | None = None
        self.images: list[dict[str, Any]] = []
        self.failed: list[str] = []
        self.notes: dict[str, None] = {}
        self.rows: list[dict[str, np.ndarray]] = []  # that wait to be written
        self.counts: Counter[str] = Counter()
        self.areas = {name: np.zeros(2) for name in mapper.classes}  # in m2 and in pixels

    def take(self, path: Path, mask: str, preview: str) -> None:
        options = self.options
        try:
            scene = open_image(
                path, options.crs, options.pixel_size, tuple(options.ortho_bands or ()) or None
            )
        except DamagedError as error:
            self.failed.append(str(error))
            return
        self._check(scene)
        grid = scene.grid(self.mapper.pixel, self.mapper.shrink)
        joiner, picture, valid = (
            Joiner(grid, self.mapper),
            np.zeros((*preview_shape(scene), 3), np.uint8),
            0,
        )
        with writing_mask(self.staging.path_for(mask), scene, grid, self.mapper.classes) as write:
            for seen in sweep(scene, grid, self.mapper, self.threads):
                write(seen.core, seen.classes)
                picture[seen.place.within()] = seen.preview
                valid += int((seen.classes != NO_DATA).sum())
                self._add(joiner.add(seen.pieces, seen.core), scene, grid)
                done = seen.core.top * grid[1] + seen.core.right * seen.core.shape[0]
                progress.report("Mapping", done / np.prod(grid))
        save_picture(picture, self.staging.path_for(preview), preview)
        if not valid:
            self.notes[f"{path} is blank."] = None
        if joiner.cut:
            self.notes["The most intricate areas are cut into several polygons."] = None
        pixel, valid = scene.pixel_m, round(valid * scene.from_grid(grid).determinant)
        about = {
            "file": str(path),
            "mask": mask,
            "pixel_m": pixel and round(pixel, 4),
            "valid_px": valid,
        }
        self.images.append(about | {"size": scene.shape[::-1], "worked_at": grid[::-1]})

    def _check(self, scene: RasterImage) -> None:
        first = self.first = self.first or RasterImage(
            scene.path, scene.shape, scene.pixel, frame=scene.frame
        )
        if bool(first.frame) != bool(scene.frame):
            raise Pc3dError(
                f"only one of {first.path} and {scene.path} has map coordinates; map them apart"
            )
        if first.frame and scene.frame:
            common_frame({str(first.path): first.frame, str(scene.path): scene.frame})
        if scene.frame and not scene.frame.crs:
            self.notes[_NO_SYSTEM] = None
        if scene.ortho and not scene.ortho.is_named:
            self.notes[_NO_BANDS] = None
        self.notes |= dict.fromkeys(self.mapper.notes_on(str(scene.path), scene.pixel_m))

    def _add(self, pieces: list[Piece], scene: RasterImage, grid: Shape) -> None:
        own = np.array([one.shape for one in pieces], object)
        at_edge = (shapely.bounds(own) == [0, 0, *grid[::-1]]).any(1)
        in_pixels = shapely.area(own := moved(own, scene.from_grid(grid)))
        shapes, frame = moved(own, scene.transform), scene.frame
        in_metres = (
            shapely.area(frame.shapes_to_metres(shapes))
            if frame
            else in_pixels * (scene.pixel_m or np.nan) ** 2
        )
        labels = np.array([self.mapper.classes[one.kind - 1] for one in pieces], object)
        places = np.c_[shapely.get_coordinates(shapely.centroid(shapes)), shapely.bounds(shapes)]
        values = (
            self.counts.total() + 1 + np.arange(len(pieces)),
            np.full(len(pieces), str(scene.path), object),
            labels,
            np.round([one.chance for one in pieces], 2),
            in_metres.round(4),
            in_pixels.round().astype(np.int64),
            *places.T.round(frame.digits if frame else 1),
            at_edge,
        )
        self.rows.append(
            dict(zip(COLUMNS, values, strict=True)) | {"shape": shapely.to_wkb(shapes)}
        )
        self.counts.update(labels)
        for label in {*labels}:
            self.areas[label] += in_metres[labels == label].sum(), in_pixels[labels == label].sum()
        if sum(len(one["id"]) for one in self.rows) > _BATCH or len(self.rows) > 100:
            self._write()

    def _write(self) -> None:
        assert self.first
        columns = {name: np.concatenate([one[name] for one in self.rows]) for name in self.rows[0]}
        shapes, self.rows, path = columns.pop("shape"), [], self.staging.path_for(POLYGONS)
        append_csv(self.staging.path_for(TABLE), columns)
        crs = (self.first.frame or Frame()).crs
        write_layer(path, LAYER, "Polygon", shapes, columns, crs, path.exists())

    def finish(self) -> dict[str, Any]:
        if self.rows:
            self._write()
        is_metric = all(one["pixel_m"] for one in self.images)
        return {
            "pc3d_version": __version__,
            "command": "map",
            "settings": self.options.as_json(),
            "shapes": "crowns" if self.mapper.parts_crowns else "areas",
            "classes": {
                name: {
                    "value": at,
                    "count": self.counts[name],
                    "area_m2": round(metres, 2) if is_metric else None,
                    "area_px": round(pixels),
                }
                for at, (name, (metres, pixels)) in enumerate(self.areas.items(), 1)
            },
            "images": self.images,
            "failed": self.failed,
            "notes": [*self.notes],
            "files": [*self.staging.files],
        }
