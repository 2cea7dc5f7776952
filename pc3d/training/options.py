"""The options of `train`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pc3d.io.inputs import given_paths
from pc3d.io.options import InputOptions
from pc3d.options import OutputOptions, PathLike, option
from pc3d.training.encoders import RESNETS


@dataclass(frozen=True, kw_only=True)
class TrainOptions(InputOptions, OutputOptions):
    model: PathLike = option("segmenter", "For `segmenter`: the model to start from.")
    ortho: PathLike | Sequence[PathLike] | None = option(
        None,
        "The clouds' orthophoto. Repeat it for other seasons. By default, a `.tif` of each cloud's "
        "name, if it has one.",
    )
    dtm: PathLike | None = option(None, "For `species` and `health` from clouds: as for `segment`.")
    label: str | None = option(None, "The column with the classes, if it has no usual name.")
    min_count: int = option(10, "Classes with fewer trees are left out.", within=(4, 100_000))
    pixel_size: float | None = option(
        None,
        "That of pictures without map coordinates, so that the model knows its scale.",
        unit="m",
        within=(0.001, 5),
    )
    pictures: Literal["auto", "crowns", "photos"] = option(
        "auto", "For `health`: whether loose pictures are of single crowns, or are whole photos."
    )
    target: str | None = option(
        None, "For `mask` and `defects`: the labels to find, with commas between. By default, all."
    )
    classes: str | None = option(
        None, "Names for the values of masks, from the lowest above 0, as in `hole,crack`."
    )
    shapes: Literal["auto", "crowns", "areas"] = option(
        "auto", "For `mask`: `crowns` that touch are parted, and `areas` are not."
    )
    area: PathLike | None = option(
        None, "For `mask`: polygons around the parts of the orthophoto that are fully drawn."
    )
    resolution: float | None = option(
        None,
        "For `mask`: the pixel that the model works at. By default it follows the shapes' size.",
        unit="m",
        within=(0.001, 100),
    )
    network: Literal["unet", "unet++", "deeplabv3+"] = option("unet", "For `mask`.")
    encoder: str = option(
        "resnet18", "For `mask`, and what outlines `defects`.", choices=[*RESNETS]
    )
    augment: Literal["all", "turns", "none"] = option(
        "all", "For `mask` and `defects`: `turns` varies angle and size, and `all` the light too."
    )
    frame_size: int = option(
        416,
        "For `defects`: the detector sees as many pixels as a square of this side has.",
        unit="px",
        within=(128, 2048),
    )
    steps: int | None = option(
        None,
        "Training steps for each network. By default 600 for `segmenter`, 700 for `crowns`, and "
        "for the others, by the amount of data.",
        within=(1, 10_000_000),
    )
    seed: int = option(0, "Picks the split and the samples.", within=(0, 2**32 - 1))
    device: Literal["auto", "cpu", "cuda"] = option("auto", "`auto` takes a GPU if there is one.")


def orthos_for(cloud: Path, options: TrainOptions) -> list[Path]:
    if options.ortho:
        return given_paths(options.ortho)
    beside = (cloud.with_suffix(suffix) for suffix in (".tif", ".tiff", ".TIF"))
    return [one for one in beside if one.exists()][:1]
