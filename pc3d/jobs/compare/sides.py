"""The options of `compare`, and its two inputs, each of which is a cloud or a finished result."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import shapely

from pc3d.engine.catalog import build_catalog
from pc3d.engine.runners import thread_runner
from pc3d.engine.workspace import open_workspace
from pc3d.errors import OptionError, Pc3dError
from pc3d.io.formats import needs_conversion
from pc3d.io.frame import Frame
from pc3d.io.inputs import Source, given_paths, list_inputs, source_name
from pc3d.io.layers import Layer
from pc3d.io.options import InputOptions
from pc3d.io.results import StoredResult
from pc3d.io.schema import validate
from pc3d.io.staging import RUN_FILE
from pc3d.jobs.compare.coregistration import MAX_SHIFT, Shift
from pc3d.jobs.options import SegmentOptions
from pc3d.methods import METHODS
from pc3d.options import Option, PathLike, option

# An orthophoto would draw the crowns of both surveys, and so make them seem alike.
_IMAGERY_OPTIONS = "ortho", "ortho_shift", "ortho_bands", "species", "health", "crowns", "chips"
_UNUSED_OPTIONS = *_IMAGERY_OPTIONS, "plots", "plot_radius", "outputs"
_EDGE_MARGIN_M = 30  # segmented beyond the other survey, so that crowns along its edge are whole
_MAX_GIVEN_SHIFT_M = 10_000  # a longer --shift is refused


@dataclass(frozen=True, kw_only=True)
class CompareOptions(SegmentOptions):
    """The options of `pc3d.compare`."""

    shift: str | Sequence[float] | None = option(
        None,
        "The metres to add to the second survey's coordinates: `X,Y,Z`, or only `X,Y` or `Z`. "
        "pc3d measures the parts that you leave out.",
    )
    reference: PathLike | None = option(
        None, "A file of field stems, crowns or boxes to score both surveys against."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.given_shift  # so that a bad --shift fails at once

    @classmethod
    def declared(cls) -> Iterator[Option]:
        """Yield the options, without those of `segment` that a comparison does not use."""
        return (declared for declared in super().declared() if declared.name not in _UNUSED_OPTIONS)

    @property
    def given_shift(self) -> Shift:
        """The x, y and z of `--shift`, with None for each part that is to be measured."""
        if (shift := self.shift) is None:
            return None, None, None
        try:
            parts = shift.replace(",", " ").split() if isinstance(shift, str) else np.ravel(shift)
            values = [float(part) for part in parts]
        except (ValueError, TypeError):
            values = []
        if not 1 <= len(values) <= 3 or not math.hypot(*values) < _MAX_GIVEN_SHIFT_M:
            raise OptionError(f"--shift must be X,Y,Z in metres, such as 1.5,-2,47, not {shift!r}")
        if len(values) == 1:
            return None, None, values[0]
        return values[0], values[1], values[2] if len(values) == 3 else None


@dataclass(frozen=True)
class ComparedInput:
    """One survey of a comparison. If it is a result, it comes with the settings that made it."""

    name: str
    source: Source
    input_settings: dict[str, Any] = field(default_factory=dict)  # input options, terrain and area
    method: dict[str, Any] = field(default_factory=dict)  # the method and its settings
    record: Path | None = None  # the result's run.json

    def files(self) -> list[Path | None]:
        """Return the files that the survey is read from, which the comparison must not replace."""
        settings = (self.input_settings.get(name, "") for name in ("area", "dtm"))
        others = [path for setting in settings if setting for path in given_paths(setting)]
        return [self.record, *(cloud.path for cloud in list_inputs(self.source)), *others]


class _NamedSettings(TypedDict, total=False):
    """The stored settings whose types the options themselves do not check."""

    area: str
    dtm: str | list[str]
    method: str
    model: str


def open_compared_input(source: Source, ordinal: str) -> ComparedInput:
    """Return the cloud to segment for one survey. `ordinal` is "first" or "second"."""
    paths = given_paths(source)
    if len(paths) != 1 or not (paths[0] / RUN_FILE).is_file():
        return ComparedInput(source_name(source) if paths else f"the {ordinal} cloud", source)
    stored = StoredResult.read(paths[0], needs_trees=False)
    reading, method = _reusable_settings(stored)
    if not stored.run.get("complete", True):
        raise Pc3dError(f"{stored.folder}: this result is incomplete; finish it before you compare")
    # The input gives the very same trees again, but the written points have new classes.
    clouds = [Path(entry["file"] or "") for entry in stored.inputs]
    if not _is_unchanged_input(clouds, stored):
        clouds = [stored.folder / (entry["output"] or "") for entry in stored.inputs]
        reading.pop("up", None)  # the written points are upright
    if not all(cloud.is_file() for cloud in clouds):
        raise Pc3dError(
            f"{stored.folder}: the result has no points file, and its input has changed or is "
            "gone; give the point cloud instead"
        )
    return ComparedInput(str(stored.folder), clouds, reading, method, stored.folder / RUN_FILE)


def _reusable_settings(stored: StoredResult) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the settings that a result was read with, and those that it was segmented with."""
    path = stored.folder / RUN_FILE
    settings = {name: value for name, value in stored.run["settings"].items() if value is not None}
    method = METHODS.get(validate(settings, _NamedSettings, path).get("method", "learned"))
    if method is None:
        raise Pc3dError(f"{path}: there is no method {settings['method']!r}; give the point cloud")
    if settings.get("ground") == "dtm":  # which is no value of --ground
        del settings["ground"]
    terrain = ["dtm", "dtm_offset"] if settings.get("dtm") else ["ground"]
    reading = [*(declared.name for declared in InputOptions.declared()), "area", *terrain]
    segmenting = ["min_height", "method", *(declared.name for declared in method.declared())]
    try:
        for declared in *SegmentOptions.declared(), *method.declared():
            if declared.name in settings and declared.name in (*reading, *segmenting):
                declared.check(settings[declared.name])
    except OptionError as error:
        raise Pc3dError(f"{path}: a stored setting is not valid: {error}") from error
    return (
        {name: settings[name] for name in reading if name in settings},
        {name: settings[name] for name in segmenting if name in settings},
    )


def _is_unchanged_input(clouds: list[Path], stored: StoredResult) -> bool:
    """Tell whether these files are the result's input, and not others with the same names."""
    finished = (stored.folder / RUN_FILE).stat().st_mtime
    if not all(cloud.is_file() and cloud.stat().st_mtime <= finished for cloud in clouds):
        return False
    extent = header_extent(ComparedInput("", clouds), InputOptions())
    if extent is None:
        return False
    corner = shapely.total_bounds(extent[0].shapes)[:2]
    return np.allclose(corner, stored.run["detected"]["min"][:2], rtol=1e-7)


def header_extent(side: ComparedInput, options: InputOptions) -> tuple[Layer, Frame] | None:
    """Return a survey's extent and frame, if its headers are quick to read and can be trusted."""
    inputs = list_inputs(side.source)
    if any(not cloud.path or needs_conversion(cloud.path) for cloud in inputs):
        return None
    with open_workspace(None) as work, thread_runner(2, None) as runner:
        catalog = build_catalog(side.name, inputs, options, work, runner)
    bounds = [header.bounds for header in catalog.headers.values() if header.count]
    if not bounds or any(box is None for box in bounds):
        return None
    boxes = shapely.box(*np.array(bounds).T)
    crs = catalog.frame.crs and catalog.frame.crs.to_2d()
    return Layer(side.name, boxes, {}, crs, _EDGE_MARGIN_M + MAX_SHIFT), catalog.frame
