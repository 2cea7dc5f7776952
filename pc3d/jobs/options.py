"""The options of the `ground` and `segment` jobs."""

import difflib
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pc3d.errors import OptionError, Pc3dError
from pc3d.io.config import read_config
from pc3d.io.inputs import given_paths
from pc3d.io.options import InputOptions
from pc3d.memory import parse_size
from pc3d.methods import DEFAULT_METHOD, METHODS, Method
from pc3d.options import OutputOptions, PathLike, option
from pc3d.stages.allometry.equations import ALLOMETRIES, parse_allometries

FILES = {"trees": "trees.csv", "points": "points.laz", "crowns": "crowns.gpkg"}
FILES |= {"chm": "chm.tif", "dtm": "dtm.tif", "preview": "preview.png"}
MAX_ORTHOS = 6
MACHINE_OPTIONS = "workers", "memory", "scheduler", "device"  # options that say where, and not what


@dataclass(frozen=True)
class GroundOptions(InputOptions, OutputOptions):
    _OUTPUTS: ClassVar[tuple[str, ...]] = "points", "dtm"

    _: KW_ONLY
    ground: Literal["auto", "csf", "ptd", "keep", "none"] = option(
        "auto",
        "`keep` uses the file's ground class, `csf` (a cloth) and `ptd` (a growing TIN) find the "
        "ground anew, and `none` takes Z for height above ground. `auto` picks among them.",
    )
    dtm: PathLike | None = option(
        None, "A terrain raster, or a LiDAR cloud, to use instead of the cloud's own ground."
    )
    dtm_offset: float | None = option(
        None,
        "What to add to that terrain. By default it is measured on bare ground.",
        unit="m",
        within=(-9000, 9000),
    )
    area: PathLike | None = option(None, "Polygons that the job is limited to.")
    outputs: str | Sequence[str] | None = option(
        None,
        "The files to write, with commas between: `trees`, `points`, `crowns`, `chm`, `dtm`, "
        "`preview`. By default, all that the command has.",
    )
    device: Literal["auto", "cpu", "cuda"] = option(
        "auto", "Where kernels run. `auto` takes a GPU only for jobs long enough to gain from it."
    )
    workers: int | None = option(None, "Threads. By default, one a core.", within=(1, 1024))
    memory: str | int | None = option(
        None,
        "The most that the job, or each Dask worker, may take, such as `4GB`. By default, half of "
        "the machine's, or 70% of the worker's limit.",
    )
    scheduler: str | None = option(
        None, "Run on the Dask cluster at this address, or in this scheduler file."
    )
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
        if self.dtm is None and self.dtm_offset is not None:
            raise OptionError("--dtm-offset needs --dtm")
        if self.memory is not None:
            parse_size(self.memory)
        _ = self.wanted

    @property
    def wanted(self) -> tuple[str, ...]:
        """The outputs, by their short names."""
        if self.outputs is None:
            return self._OUTPUTS
        text = self.outputs if isinstance(self.outputs, str) else ",".join(map(str, self.outputs))
        words = {*text.lower().replace(",", " ").split()} - {
            "run",
            "run.json",
            "plots",
            "plots.csv",
        }
        known = {word: name for name in self._OUTPUTS for word in (name, FILES[name])}
        for word in sorted(words - known.keys()):
            raise OptionError(f"--outputs are among {', '.join(self._OUTPUTS)}; not {word!r}")
        return tuple(name for name in self._OUTPUTS if {name, FILES[name]} & words)


@dataclass(frozen=True, kw_only=True)
class SegmentOptions(GroundOptions):
    _OUTPUTS: ClassVar[tuple[str, ...]] = tuple(FILES)

    method: str | Method = option(DEFAULT_METHOD, "How trees are told apart.", choices=[*METHODS])
    min_height: float = option(2.0, "The lowest tree.", unit="m", within=(0.5, 100))
    measure_stems: bool = option(
        False, "Look for trunks, as `--method stems` does, and measure those that are seen well."
    )
    ortho: PathLike | Sequence[PathLike] | None = option(
        None,
        "An orthophoto, for colour, health and sharper crowns. Repeat it for other seasons. "
        "Without one, the cloud's own colour serves, if it has any.",
    )
    ortho_shift: str | Sequence[float] | None = option(
        None, "Metres east and north to move each by, as in `1.5,-2`. By default measured."
    )
    ortho_bands: Sequence[int] | None = option(
        None, "Its red, green and blue bands, if it does not name them.", within=(1, 1000)
    )
    species: PathLike | None = option(None, "A model from `pc3d train species` or `mask`.")
    health: PathLike = option(
        "auto",
        "A model from `pc3d train health` or `mask`, or `none`. `auto` takes the shipped one where "
        "it fits.",
    )
    crowns: PathLike = option("auto", "Likewise, from `pc3d train crowns`.")
    chips: PathLike | None = option(None, "A folder to write each tree's points and picture to.")
    allometry: PathLike | None = option(
        None,
        "Adds stem diameter and biomass: a table of your own field stems to fit them to, or "
        "an equation: `jucker-conifer`, `jucker-broadleaf`, or a regional one such as "
        "`jucker-palearctic-boreal-conifer`. Those can follow the species, as in "
        "`PIAB=jucker-conifer,jucker-broadleaf`.",
    )
    plots: PathLike | None = option(
        None, "Polygons, or centres with radii. Adds each tree's `plot_id`, and plots.csv."
    )
    plot_radius: float | None = option(
        None, "The radius of centres that have none.", unit="m", within=(0.5, 1000)
    )
    config: PathLike | None = option(
        None, "A TOML file of these options, as `pc3d tune` writes. Those given beside it win."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.plots is None and self.plot_radius is not None:
            raise OptionError("--plot-radius needs --plots")
        named = self.allometry is None or parse_allometries(str(self.allometry))
        if not named and not Path(str(self.allometry)).suffix:
            names = (one.rpartition("=")[2].strip() for one in str(self.allometry).split(","))
            wrong = next(one for one in names if one.lower() not in ALLOMETRIES)
            close = difflib.get_close_matches(wrong.lower(), ALLOMETRIES, 2, 0.3)
            raise OptionError(
                f"--allometry must be a table of stems or an equation, not {wrong!r}; try "
                f"{' or '.join(close or [*ALLOMETRIES][:2])}, or see docs/plots.md for them all"
            )
        if self.ortho_bands is not None and len(self.ortho_bands) != 3:
            raise OptionError("--ortho-bands needs three bands: red, green and blue")
        if len(self.orthos) > MAX_ORTHOS:
            raise OptionError(f"--ortho can be given {MAX_ORTHOS} times at most")
        if (self.ortho_offsets or self.ortho_bands) and not self.orthos:
            raise OptionError("--ortho-shift and --ortho-bands need --ortho")

    @property
    def wants_trunks(self) -> bool:
        return self.measure_stems or self.segmenter.needs_trunks

    @property
    def orthos(self) -> list[Path]:
        return [] if not self.ortho else given_paths(self.ortho)

    @property
    def ortho_offsets(self) -> list[tuple[float, float]]:
        """One for each orthophoto, or none."""
        if (given := self.ortho_shift) is None:
            return []
        try:
            values = [*map(float, given.split(",") if isinstance(given, str) else given)]
        except (ValueError, TypeError):
            values = []
        if len(values) != 2 * max(len(self.orthos), 1) or not math.hypot(*values) <= 100:
            raise OptionError(
                "--ortho-shift needs metres east and north for each orthophoto, as in 1.5,-2; "
                f"not {given!r}"
            )
        return [*zip(values[::2], values[1::2], strict=True)]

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

    def given(self) -> dict[str, Any]:
        """The keywords that are not at their defaults, less those that say where to write."""
        values, found = self.as_json(), {}
        for one in (*self.declared(), *self.segmenter.declared()):
            value = values[one.name]
            if (tuple(value) if isinstance(value, list) else value) != one.default:
                found[one.name] = value
        return {
            name: one
            for name, one in found.items()
            if name not in ("output", "overwrite", "config")
        }
