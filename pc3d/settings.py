"""The options of the `ground` and `segment` jobs."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self

from pc3d.errors import OptionError, Pc3dError
from pc3d.io.config import read_config
from pc3d.methods import DEFAULT_METHOD, METHODS, Method
from pc3d.options import Options, OutputOptions, PathLike, option
from pc3d.trees.allometry import ALLOMETRIES


@dataclass(frozen=True, kw_only=True)
class InputOptions(Options):
    crs: str | None = option(
        None, "The coordinate system, such as EPSG:32632, in place of what the file says."
    )
    units: Literal["auto", "m"] = option(
        "auto", "`m` says that the coordinates are metres, whatever they or the file suggest."
    )
    ignore_classes: Sequence[int] = option(
        (6, 7, 9, 13, 14, 17, 18), "Classes that are never trees.", within=(0, 255)
    )


@dataclass(frozen=True)
class GroundOptions(InputOptions, OutputOptions):
    _: KW_ONLY
    ground: Literal["auto", "csf", "keep", "none"] = option(
        "auto",
        "`keep` uses the file's ground class, `csf` finds the ground anew, and `none` takes Z for "
        "height above ground. `auto` picks among them.",
    )
    dtm: PathLike | None = option(None, "A terrain raster to use instead of the cloud's ground.")
    device: Literal["auto", "cpu", "cuda"] = option(
        "auto", "Where kernels run. `auto` takes a GPU only for jobs long enough to gain from it."
    )
    workers: int | None = option(None, "Threads. By default, one a core.", within=(1, 1024))
    tile_size: float | None = option(
        None,
        "Side of the tiles that the work is cut into. By default it follows the point density.",
        unit="m",
        within=(20, 4000),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dtm is not None and self.ground != "auto":
            raise OptionError(f"--dtm and --ground {self.ground} both give the terrain: choose one")


@dataclass(frozen=True, kw_only=True)
class SegmentOptions(GroundOptions):
    method: str | Method = option(DEFAULT_METHOD, "How trees are told apart.", choices=[*METHODS])
    min_height: float = option(2.0, "The lowest tree.", unit="m", within=(0.5, 100))
    allometry: str | None = option(
        None, "Equations that add stem diameter and biomass.", choices=[*ALLOMETRIES]
    )

    config: PathLike | None = option(
        None, "A TOML file of these options, as `pc3d tune` writes. Those given beside it win."
    )

    @property
    def segmenter(self) -> Method:
        return METHODS[self.method]() if isinstance(self.method, str) else self.method

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """As the flags do, this takes the method's own options among the others."""
        rest, own = dict(keywords), {}
        if rest.get("config") is not None:
            stored = read_config(rest["config"])
            try:
                cls.from_keywords(stored)
            except OptionError as error:
                raise Pc3dError(f"{rest['config']}: {error}") from error
            tuned = METHODS[stored.get("method", DEFAULT_METHOD)]
            if rest.get("method", tuned.name) != tuned.name:  # its settings go with it
                dropped = [one.name for one in tuned.declared()]
                stored = {name: value for name, value in stored.items() if name not in dropped}
            rest = stored | rest
        name = rest.get("method", DEFAULT_METHOD)
        if not isinstance(name, str) or name not in METHODS:
            return super().from_keywords(rest)
        for method in sorted(METHODS.values(), key=lambda method: method.name != name):
            for declared in method.declared():
                if declared.name not in rest:
                    continue
                if method.name != name:
                    raise OptionError(f"{declared.flag} is for --method {method.name}, not {name}")
                own[declared.name] = rest.pop(declared.name)
        return super().from_keywords({**rest, "method": METHODS[name](**own)})

    def as_json(self) -> dict[str, Any]:
        return {**super().as_json(), "method": self.segmenter.name, **self.segmenter.as_json()}
