"""The options of `train`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pc3d.io.inputs import given_paths
from pc3d.options import OutputOptions, PathLike, option
from pc3d.settings import InputOptions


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
        "That of crown pictures, so that coarser imagery can be refused.",
        unit="m",
        within=(0.001, 5),
    )
    steps: int | None = option(
        None,
        "Training steps for each network. By default 600 for `segmenter`, 700 for `crowns`, and "
        "for the others, by the number of trees.",
        within=(1, 10_000_000),
    )
    seed: int = option(0, "Picks the split and the samples.", within=(0, 2**32 - 1))
    device: Literal["auto", "cpu", "cuda"] = option("auto", "`auto` takes a GPU if there is one.")


def orthos_for(cloud: Path, options: TrainOptions) -> list[Path]:
    if options.ortho:
        return given_paths(options.ortho)
    beside = (cloud.with_suffix(suffix) for suffix in (".tif", ".tiff", ".TIF"))
    return [one for one in beside if one.exists()][:1]
