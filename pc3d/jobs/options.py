"""The options of the `ground` and `segment` jobs."""

import difflib
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pc3d.engine.options import EngineOptions
from pc3d.errors import OptionError, Pc3dError
from pc3d.io.column_names import ColumnOptions
from pc3d.io.config import read_config
from pc3d.io.inputs import given_paths
from pc3d.io.options import InputOptions
from pc3d.methods import DEFAULT_METHOD, METHODS, Method
from pc3d.options import OutputOptions, PathLike, option
from pc3d.stages.allometry.equations import ALLOMETRIES, parse_allometries
from pc3d.stages.classification.samples import PICTURES

_FILES = "trees.csv", "points.laz", "crowns.gpkg", "chm.tif", "dtm.tif", "preview.png"
_ALWAYS_WRITTEN = {"run", "run.json", "plots", "plots.csv"}  # --outputs may name these too
_MAX_ORTHO_SHIFT = 100  # metres


@dataclass(frozen=True)
class _TerrainOptions(InputOptions, OutputOptions):
    _: KW_ONLY
    ground: Literal["auto", "csf", "ptd", "keep", "none"] = option(
        "auto",
        "Where the ground comes from. `keep` uses the file's own ground class. `csf` (cloth "
        "simulation) and `ptd` (progressive TIN densification) find the ground anew. `none` takes "
        "Z as height above ground. `auto` chooses from what the file holds.",
    )
    dtm: PathLike | None = option(
        None, "A terrain raster, or a LiDAR cloud, to use instead of the cloud's own ground."
    )
    dtm_offset: float | None = option(
        None,
        "The height to add to the terrain of `--dtm`. By default pc3d measures this offset on "
        "bare ground.",
        unit="m",
        within=(-9000, 9000),
    )
    area: PathLike | None = option(None, "A file of polygons. The job covers only these polygons.")
    outputs: str | Sequence[str] | None = option(
        None,
        "The files to write, separated by commas: `trees`, `points`, `crowns`, `chm`, `dtm` or "
        "`preview`. `ground` has only `points` and `dtm`. By default every file is written.",
    )


@dataclass(frozen=True)
class GroundOptions(EngineOptions, _TerrainOptions):
    """The options of `pc3d ground`."""

    _OUTPUTS: ClassVar[tuple[str, ...]] = "points", "dtm"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dtm is not None and self.ground != "auto":
            raise OptionError(f"--dtm and --ground {self.ground} both give the terrain: choose one")
        if self.dtm is None and self.dtm_offset is not None:
            raise OptionError("--dtm-offset needs --dtm")
        self.output_names()

    def output_names(self) -> list[str]:
        """Return the short names of the files that `--outputs` asks for."""
        if self.outputs is None:
            return [*self._OUTPUTS]
        text = self.outputs if isinstance(self.outputs, str) else ",".join(map(str, self.outputs))
        words = {*text.lower().replace(",", " ").split()} - _ALWAYS_WRITTEN
        names = {Path(word).stem if word in _FILES else word for word in words}
        for name in sorted(names - {*self._OUTPUTS}):
            raise OptionError(f"--outputs must be among {', '.join(self._OUTPUTS)}; not {name!r}")
        return [name for name in self._OUTPUTS if name in names]

    def as_json(self) -> dict[str, Any]:
        return {**super().as_json(), "outputs": self.output_names()}


@dataclass(frozen=True, kw_only=True)
class SegmentOptions(ColumnOptions, GroundOptions):
    """The options of `pc3d segment`."""

    _OUTPUTS: ClassVar[tuple[str, ...]] = tuple(Path(file).stem for file in _FILES)

    method: str | Method = option(
        DEFAULT_METHOD, "The method that tells the trees apart.", choices=[*METHODS]
    )
    min_height: float = option(
        2.0, "The height of the lowest tree to list.", unit="m", within=(0.5, 100)
    )
    measure_stems: bool = option(
        False, "Look for trunks, and measure the diameter of each trunk that the cloud shows well."
    )
    ortho: PathLike | Sequence[PathLike] | None = option(
        None,
        "An orthophoto, which adds colour and health and can sharpen the crowns. Repeat the option "
        "for other seasons. Without an orthophoto, pc3d uses any colours in the cloud.",
    )
    ortho_shift: str | Sequence[float] | None = option(
        None,
        "The metres east and north by which to move each orthophoto, such as `1.5,-2`. By default "
        "pc3d measures the shift.",
    )
    ortho_bands: Sequence[int] | None = option(
        None,
        "The numbers of the red, green and blue bands, for an orthophoto that does not name them.",
        within=(1, 1000),
    )
    species: PathLike | None = option(
        None, "The model that labels species: a folder from `pc3d train species` or `train mask`."
    )
    health: PathLike = option(
        "auto",
        "The model that labels health: a folder from `pc3d train health` or `train mask`, `auto` "
        "or `none`. `auto` uses the built-in model if the imagery is fine enough.",
    )
    crowns: PathLike = option(
        "auto",
        "The model that refines crown outlines from the orthophoto: a folder from `pc3d train "
        "crowns`, `auto` or `none`. `auto` uses the built-in model if it suits the orthophoto.",
    )
    chips: PathLike | None = option(
        None, "A folder in which to write each tree's points and picture as files of their own."
    )
    allometry: PathLike | None = option(
        None,
        "Add stem diameter and biomass. Give a table of your own field stems to fit equations to, "
        "or name an equation: `jucker-conifer`, `jucker-broadleaf`, or a regional equation such as "
        "`jucker-palearctic-boreal-conifer`. Each species can have its own equation, as in "
        "`PIAB=jucker-conifer,jucker-broadleaf`.",
    )
    plots: PathLike | None = option(
        None,
        "A file of plots, as polygons or as centres with radii. Each tree then gets a `plot_id`, "
        "and pc3d writes plots.csv.",
    )
    plot_radius: float | None = option(
        None,
        "The radius for plots that have none in the `--plots` file.",
        unit="m",
        within=(0.5, 1000),
    )
    config: PathLike | None = option(
        None,
        "A TOML file of options, such as `pc3d tune` writes. An option that you also give directly "
        "overrides the file.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.plots is None and self.plot_radius is not None:
            raise OptionError("--plot-radius needs --plots")
        if self.allometry is not None:
            _check_allometry(str(self.allometry))
        if self.ortho_bands is not None and len(self.ortho_bands) != 3:
            raise OptionError("--ortho-bands needs three bands: red, green and blue")
        if len(self.orthos) > len(PICTURES):
            raise OptionError(f"--ortho can be given {len(PICTURES)} times at most")
        if (self.ortho_shifts or self.ortho_bands) and not self.orthos:
            raise OptionError("--ortho-shift and --ortho-bands need --ortho")

    @property
    def orthos(self) -> list[Path]:
        """The paths of the orthophotos."""
        return given_paths(self.ortho) if self.ortho else []

    @property
    def ortho_shifts(self) -> list[tuple[float, float]]:
        """One shift for each orthophoto, or none if the shifts are to be measured."""
        if (shift := self.ortho_shift) is None:
            return []
        try:
            values = [*map(float, shift.split(",") if isinstance(shift, str) else shift)]
        except (ValueError, TypeError):
            values = []
        has_all = len(values) == 2 * max(len(self.orthos), 1)
        if not (has_all and math.hypot(*values) <= _MAX_ORTHO_SHIFT):
            raise OptionError(
                "--ortho-shift needs metres east and north for each orthophoto, as in 1.5,-2; "
                f"not {shift!r}"
            )
        return [*zip(values[::2], values[1::2], strict=True)]

    @property
    def segmenter(self) -> Method:
        """The method, with its own options."""
        return METHODS[self.method]() if isinstance(self.method, str) else self.method

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Make the options from keywords, which may name a settings file and a method's options."""
        keywords = dict(keywords)
        if keywords.get("config") is not None:
            keywords = cls._read_settings(keywords["config"], keywords.get("method")) | keywords
        name = keywords.get("method", DEFAULT_METHOD)
        if isinstance(name, Method):
            return super().from_keywords(keywords)
        if not isinstance(name, str) or name not in METHODS:
            raise OptionError(f"--method must be one of {', '.join(METHODS)}, not {name!r}")
        owners = {
            item.name: method.name for method in METHODS.values() for item in method.declared()
        }
        method_options = {key: keywords.pop(key) for key in owners if key in keywords}
        chosen = {key: value for key, value in method_options.items() if owners[key] == name}
        # A mistyped keyword is refused first, or another method's option would get the blame.
        options = super().from_keywords({**keywords, "method": METHODS[name](**chosen)})
        for key in sorted(method_options.keys() - chosen.keys()):
            raise OptionError(
                f"--{key.replace('_', '-')} is for --method {owners[key]}, not {name}"
            )
        return options

    def as_json(self) -> dict[str, Any]:
        return {**super().as_json(), "method": self.segmenter.name, **self.segmenter.as_json()}

    def non_default(self) -> dict[str, Any]:
        """Return the keywords that are not at their defaults, except those about the output."""
        values, keywords = self.as_json() | {"outputs": self.outputs}, {}
        for declared in (*self.declared(), *self.segmenter.declared()):
            value = values[declared.name]
            is_default = (tuple(value) if isinstance(value, list) else value) == declared.default
            if not is_default and declared.name not in ("output", "overwrite", "config"):
                keywords[declared.name] = value
        return keywords

    @classmethod
    def _read_settings(cls, path: PathLike, method: str | Method | None) -> dict[str, Any]:
        """Return a settings file's options, without its method's if the user chose another."""
        settings = read_config(path)
        try:
            tuned = cls.from_keywords(settings).segmenter
        except OptionError as error:
            raise Pc3dError(f"{path}: {error}") from error
        if method not in (None, tuned.name):
            for declared in tuned.declared():
                settings.pop(declared.name, None)
        return settings


def _check_allometry(text: str) -> None:
    if parse_allometries(text) or Path(text).suffix:
        return
    names = (part.rpartition("=")[2].strip() for part in text.split(","))
    wrong = next(name for name in names if name.lower() not in ALLOMETRIES)
    close = difflib.get_close_matches(wrong.lower(), ALLOMETRIES, 2, 0.3) or [*ALLOMETRIES][:2]
    raise OptionError(
        f"--allometry must be a table of stems or an equation, not {wrong!r}; try "
        f"{' or '.join(close)}, or see docs/plots.md for every equation"
    )
