"""The options of each kind of training. A class's docstring is its command's help."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from pc3d.io.column_names import ColumnOptions
from pc3d.io.inputs import given_paths
from pc3d.io.options import InputOptions
from pc3d.options import OutputOptions, PathLike, option
from pc3d.training.encoders import RESNETS


def _steps_option(default: int | None, text: str = "The number of training steps.") -> Any:
    return option(default, text, within=(1, 10_000_000))


def _min_count_option(noun: str) -> Any:
    return option(10, f"A class with fewer {noun} than this is not learned.", within=(4, 100_000))


def _pixel_size_option() -> Any:
    text = "The size of a pixel on the ground, for pictures that have no map coordinates."
    return option(None, text, unit="m", within=(0.001, 5))


@dataclass(frozen=True)
class TrainOptions(ColumnOptions, OutputOptions):
    """The options that every kind of training has."""

    output: PathLike | None = option(None, "The folder for the model. This option is required.")
    _: KW_ONLY
    overwrite: bool = option(False, "Replace the model that is already in the output folder.")
    steps: int | None = _steps_option(
        None, "The training steps for each network. By default, more data gets more steps."
    )
    seed: int = option(
        0, "The random seed, which picks the test data and the samples.", within=(0, 2**32 - 1)
    )
    device: Literal["auto", "cpu", "cuda"] = option(
        "auto", "The processor to train on. `auto` uses a GPU if the computer has one."
    )


@dataclass(frozen=True, kw_only=True)
class SegmenterOptions(InputOptions, TrainOptions):
    """Teach the default method to find your kind of tree.

    DATA is one or more point clouds, or folders of clouds. The labels of plot.laz are in its own
    treeID field, in plot.reference.laz, or in plot.reference.gpkg or plot.reference.csv, which
    hold crown polygons, boxes or field stems. The model also learns from clouds without labels.
    """

    steps: int = _steps_option(600)
    model: PathLike = option("segmenter", "The model that the training starts from.")


@dataclass(frozen=True, kw_only=True)
class CrownsOptions(InputOptions, TrainOptions):
    """Train a model that refines crown outlines from an orthophoto.

    DATA is one or more point clouds, or folders of clouds. Beside plot.laz, put its orthophoto as
    plot.tif, and its crown polygons or boxes as plot.reference.gpkg or plot.reference.csv.
    """

    steps: int = _steps_option(700)
    ortho: PathLike | Sequence[PathLike] | None = option(
        None, "The orthophoto of the clouds. By default, pc3d uses `plot.tif` for `plot.laz`."
    )


@dataclass(frozen=True, kw_only=True)
class ClassifierOptions(InputOptions, TrainOptions):
    """The options that species models and health models share."""

    kind: ClassVar[str]
    ortho: PathLike | Sequence[PathLike] | None = option(
        None,
        "The orthophoto of the clouds. Repeat the option to add other seasons. By default, pc3d "
        "uses `plot.tif` for `plot.laz`, if that file exists.",
    )
    dtm: PathLike | None = option(
        None, "The terrain under the clouds: a raster, or another cloud that shows the ground."
    )
    label: str | None = option(
        None, "The column that holds the classes, if pc3d does not recognise the column's name."
    )
    min_count: int = _min_count_option("trees")
    pixel_size: float | None = _pixel_size_option()
    pictures: Literal["auto", "crowns", "photos"] = option(
        "auto", "Whether each picture in a table of files shows one crown or is a whole photo."
    )


@dataclass(frozen=True, kw_only=True)
class SpeciesOptions(ClassifierOptions):
    """Train a model that names each tree's species from its points and pictures.

    DATA is a labels.csv that lists the files of single trees, with the columns file, label and
    site. DATA can also be whole point clouds and one table of field stems or crowns.
    """

    kind = "species"


@dataclass(frozen=True, kw_only=True)
class HealthOptions(ClassifierOptions):
    """Train a model that judges health from pictures of crowns or from whole photos.

    DATA is a labels.csv that lists pictures, with the columns file, label and site. DATA can also
    be whole point clouds with orthophotos, and one table of field stems or crowns.
    """

    kind = "health"


@dataclass(frozen=True, kw_only=True)
class ImageOptions(TrainOptions):
    """The options that mask models and defect models share."""

    crs: str | None = option(
        None, "The coordinate system of the images, such as EPSG:32632. It replaces their own."
    )
    target: str | None = option(
        None, "The labels to find, with commas between them. By default, all labels are found."
    )
    classes: str | None = option(
        None, "Names for the values above 0 in the masks, lowest first, such as `hole,crack`."
    )
    encoder: str = option(
        "resnet18", "The pretrained encoder of the network that draws outlines.", choices=[*RESNETS]
    )
    augment: Literal["all", "turns", "none"] = option(
        "all",
        "How the training varies the pictures. `turns` varies their angle and size, and `all` also "
        "varies their light.",
    )


@dataclass(frozen=True, kw_only=True)
class MaskOptions(ImageOptions):
    """Train a model that maps crowns, a species or areas from images alone.

    DATA is one or more orthophotos and the polygons that were drawn on them. DATA can also be a
    labels.csv that lists pictures with masks (file, mask, site) or with boxes (file, xmin, ymin,
    xmax, ymax).
    """

    ortho: PathLike | Sequence[PathLike] | None = option(
        None, "An orthophoto to learn from. You can also give the orthophoto as part of DATA."
    )
    label: str | None = option(
        None, "The column that holds the classes, if pc3d does not recognise the column's name."
    )
    min_count: int = _min_count_option("crowns")
    pixel_size: float | None = _pixel_size_option()
    shapes: Literal["auto", "crowns", "areas"] = option(
        "auto", "Whether you drew `crowns`, which are separated where they touch, or `areas`."
    )
    area: PathLike | None = option(
        None, "Polygons around the parts of the orthophoto that you labelled completely."
    )
    resolution: float | None = option(
        None,
        "The pixel size that the model works at. By default, it follows the size of the shapes.",
        unit="m",
        within=(0.001, 100),
    )
    network: Literal["unet", "unet++", "deeplabv3+"] = option(
        "unet", "The architecture of the network."
    )


@dataclass(frozen=True, kw_only=True)
class DefectsOptions(ImageOptions):
    """Train a model that finds and outlines defects in photos of trunks.

    DATA is a labels.csv that lists photos and their masks, with the columns file, mask and site.
    """

    frame_size: int = option(
        416,
        "The detector shrinks each photo to the area of a square with this side.",
        unit="px",
        within=(128, 2048),
    )
    # The reader of annotations asks for these, but a table of masks has no use for them.
    ortho = label = area = pixel_size = None


TRAIN_OPTIONS: dict[str, type[TrainOptions]] = {
    "segmenter": SegmenterOptions,
    "species": SpeciesOptions,
    "health": HealthOptions,
    "crowns": CrownsOptions,
    "mask": MaskOptions,
    "defects": DefectsOptions,
}


def orthos_for(cloud: Path, options: CrownsOptions | ClassifierOptions) -> list[Path]:
    """Return the orthophotos from `--ortho`, or else the GeoTIFF that has the cloud's name."""
    if options.ortho:
        return given_paths(options.ortho)
    candidates = (cloud.with_suffix(suffix) for suffix in (".tif", ".tiff", ".TIF"))
    return [path for path in candidates if path.exists()][:1]
