"""The `map` job: run a mask model over orthophotos or photos, and write masks and polygons."""

import json
import tempfile
import time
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
from pc3d.io.frame import Frame
from pc3d.io.images import IMAGE_SUFFIXES, RasterImage, open_image
from pc3d.io.inputs import given_paths, unique_names
from pc3d.io.models import open_model
from pc3d.io.paths import call_pyogrio
from pc3d.io.photos import list_files
from pc3d.io.staging import RUN_FILE, Staging, result_folder
from pc3d.jobs.map.mask_file import mask_writer
from pc3d.jobs.map.polygons import PolygonStitcher
from pc3d.jobs.map.prediction import predict_windows
from pc3d.jobs.map.table import POLYGONS, TABLE, AreaTable
from pc3d.options import OutputOptions, PathLike, option, with_source_and_options
from pc3d.parallel import count_cores
from pc3d.vision.masks import KIND, NO_DATA, MaskPredictor
from pc3d.vision.overlays import PREVIEW_SIZE, save_image

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class MapOptions(OutputOptions):
    """The options of `pc3d map`."""

    _: KW_ONLY
    model: PathLike | None = option(
        None, "The model to run: a folder from `pc3d train mask`. This option is required."
    )
    pixel_size: float | None = option(
        None,
        "The size of a pixel in photos without map coordinates. It sets the scale for the model, "
        "and gives areas in m2.",
        unit="m",
        within=(0.001, 100),
    )
    crs: str | None = option(None, "The coordinate system to use instead of the one in the file.")
    ortho_bands: Sequence[int] | None = option(
        None,
        "The numbers of the red, green and blue bands, if the file does not name them.",
        within=(1, 1000),
    )
    workers: int | None = option(
        None, "The number of threads. The default is one for each core.", within=(1, 1024)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model is None:
            raise OptionError("a model is needed: give --model a folder from `pc3d train mask`")
        if self.ortho_bands is not None and len(self.ortho_bands) != 3:
            raise OptionError("--ortho-bands needs three bands: red, green and blue")


@dataclass(frozen=True)
class Map:
    """The result of `map`. The table and the polygons are read when they are first used.

    Attributes:
        run: The contents of `run.json`.
        folder: The folder with the written files, or None if no files were written.
    """

    run: dict[str, Any]
    folder: Path | None
    _read_layer: Callable[[], Any] = field(repr=False)

    @cached_property
    def table(self) -> "pd.DataFrame":
        """The rows of `areas.csv`, with one row for each crown or area."""
        import pandas as pd

        metadata, _, _, columns = self._read_layer()
        return pd.DataFrame(dict(zip(metadata["fields"], columns, strict=True)))

    @cached_property
    def polygons(self) -> np.ndarray:
        """The Shapely polygon of each row of the table."""
        return shapely.from_wkb(self._read_layer()[2])


@with_source_and_options(MapOptions)
def map(image: PathLike | Sequence[PathLike], options: MapOptions) -> Map:
    """Find crowns, a species or areas in orthophotos, photos or folders of photos.

    Files are written only if `output` names a folder.
    """
    started = time.perf_counter()
    mapper = _ImageMapper(options)
    paths = list_files(given_paths(image), IMAGE_SUFFIXES, "pictures")
    stems = unique_names(path.stem for path in paths)
    masks = [f"masks/{stem}.tif" for stem in stems]
    previews = [f"pictures/{stem}.jpg" for stem in stems]
    if len(paths) == 1 and not given_paths(image)[0].is_dir():
        masks, previews = ["mask.tif"], ["preview.png"]
    names = [TABLE, POLYGONS, *masks, *previews]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.output or scratch)
        with result_folder(folder, names, options.overwrite, paths) as staging:
            table = AreaTable(staging, mapper.predictor.classes)
            for index, path in enumerate(paths):
                with progress.within("Mapping", index, len(paths)):
                    mapper.map_image(path, staging, masks[index], previews[index], table)
            if not mapper.images:
                raise Pc3dError(mapper.failed[0])
            table.flush()
            is_metric = all(record["pixel_m"] for record in mapper.images)
            run = {
                "pc3d_version": __version__,
                "command": "map",
                "settings": options.as_json(),
                "shapes": "crowns" if mapper.predictor.splits_crowns else "areas",
                "classes": table.totals(is_metric),
                "images": mapper.images,
                "failed": mapper.failed,
                "notes": [*dict.fromkeys(mapper.notes)],
                "files": [*staging.files],
                "seconds": round(time.perf_counter() - started, 2),
            }
            staging.path_for(RUN_FILE).write_text(json.dumps(run, indent=2) + "\n", "utf-8")
        read_layer = cache(partial(call_pyogrio, pyogrio.raw.read, folder.absolute() / POLYGONS))
        if not options.output:
            read_layer()  # before the scratch folder is deleted
    result = Map(run, folder.absolute() if options.output else None, read_layer)
    raise_if_incomplete(mapper.failed, result)
    return result


class _ImageMapper:
    """Maps one image after another, and collects what `run.json` says about them."""

    def __init__(self, options: MapOptions) -> None:
        assert options.model
        self.options = options
        self.threads = options.workers or count_cores()
        self.predictor = MaskPredictor(open_model(options.model, KIND), self.threads)
        self.images: list[dict[str, Any]] = []
        self.failed: list[str] = []
        self.notes: list[str] = []
        self._first: tuple[Path, Frame | None] | None = None

    def map_image(
        self, path: Path, staging: Staging, mask_name: str, preview_name: str, table: AreaTable
    ) -> None:
        """Write the mask and the preview of one image, and add its polygons to the table."""
        options, predictor = self.options, self.predictor
        bands = tuple(options.ortho_bands) if options.ortho_bands else None
        try:
            image = open_image(path, options.crs, options.pixel_size, bands)
        except DamagedError as error:
            self.failed.append(str(error))
            return
        self._check(image)
        image = image.resampled(predictor.pixel_m, predictor.shrink)
        grid, valid_cells = image.grid, 0
        stitcher = PolygonStitcher(grid, predictor)
        preview_shape = image.resampled(None, max(max(image.shape) / PREVIEW_SIZE, 1)).grid
        preview = np.zeros((*preview_shape, 3), np.uint8)
        with mask_writer(staging.path_for(mask_name), image, predictor.classes) as mask:
            for core, classes, pieces in predict_windows(image, predictor, preview, self.threads):
                mask.write(classes, 1, window=core.within())
                valid_cells += int((classes != NO_DATA).sum())
                table.add(stitcher.add(pieces, core), image)
                done = core.top * grid[1] + core.right * core.shape[0]
                progress.report("Mapping", done / np.prod(grid))
        save_image(preview, staging.path_for(preview_name), preview_name)
        if not valid_cells:
            self.notes.append(f"The image {path} is blank.")
        if stitcher.has_cut_areas:
            self.notes.append(
                "Some areas have such long outlines that pc3d cut them into several polygons."
            )
        self.images.append({
            "file": str(path),
            "mask": mask_name,
            "pixel_m": image.pixel_m and round(image.pixel_m, 4),
            "valid_px": round(valid_cells * image.from_grid.determinant),
            "size": image.shape[::-1],
            "worked_at": grid[::-1],
        })  # fmt: skip

    def _check(self, image: RasterImage) -> None:
        """Refuse an image that does not fit the first image or the model, and note assumptions."""
        self._first = self._first or (image.path, image.frame)
        first_path, first_frame = self._first
        if first_frame and image.frame:
            common_frame({str(first_path): first_frame, str(image.path): image.frame})
        elif first_frame or image.frame:
            raise Pc3dError(
                f"{image.path}: only one of this image and {first_path} has map coordinates. "
                "Map them in separate runs."
            )
        if image.frame and not image.frame.crs:
            self.notes.append(
                "The image has no coordinate system, so pc3d assumes metres. Use --crs to give one."
            )
        if image.ortho and not image.ortho.has_known_bands:
            self.notes.append(
                "pc3d assumes that the first three bands are red, green and blue. Use "
                "--ortho-bands to choose other bands."
            )
        self.notes += self.predictor.check_scale(str(image.path), image.pixel_m)
