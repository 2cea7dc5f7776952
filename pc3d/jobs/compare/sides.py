"""What `compare` is given: its options, and each side as a cloud or a finished result."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from pc3d.engine.runners import thread_runner
from pc3d.engine.survey import build_catalog
from pc3d.engine.workspace import workspace
from pc3d.errors import OptionError, Pc3dError
from pc3d.io.folder import RUN_FILE
from pc3d.io.foreign import is_foreign
from pc3d.io.frame import Frame
from pc3d.io.inputs import Source, given_paths, list_inputs, source_name
from pc3d.io.layers import Layer
from pc3d.io.options import InputOptions
from pc3d.jobs.compare.coregistration import MAX_SHIFT, Shift
from pc3d.jobs.options import SegmentOptions
from pc3d.methods import METHODS
from pc3d.options import Option, PathLike, option

# An orthophoto would draw both sides' crowns, and make them seem alike.
_NOT_COMPARED = "ortho", "ortho_shift", "ortho_bands", "species", "health", "crowns", "chips"
_NOT_COMPARED += "plots", "plot_radius", "outputs"  # type: ignore[assignment]
_RIM = 30  # metres beyond the other survey, so that the crowns along its edge are whole


@dataclass(frozen=True, kw_only=True)
class CompareOptions(SegmentOptions):
    shift: str | Sequence[float] | None = option(
        None,
        "Metres to add to the second survey: `X,Y,Z`, or `X,Y` or `Z` alone. What is not given is "
        "measured.",
    )
    reference: PathLike | None = option(None, "Field stems, crowns or boxes to score both against.")

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.given_shift

    @classmethod
    def declared(cls) -> Iterator[Option]:
        return (one for one in super().declared() if one.name not in _NOT_COMPARED)

    @property
    def given_shift(self) -> Shift:
        if self.shift is None:
            return None, None, None
        try:
            words = (
                self.shift.replace(",", " ").split()
                if isinstance(self.shift, str)
                else np.ravel(self.shift)
            )
            values = [*map(float, words)]
        except (ValueError, TypeError):
            values = []
        if not 1 <= len(values) <= 3 or not math.hypot(*values) < 10_000:
            raise OptionError(
                f"--shift needs metres as X,Y,Z, such as 1.5,-2,47; not {self.shift!r}"
            )
        x, y, z, *_ = (None, None, *values) if len(values) == 1 else (*values, None)
        return x, y, z


@dataclass(frozen=True)
class ComparedInput:
    name: str
    source: Source
    reading: dict[str, Any]  # the options that its result was read with, and its terrain and area
    method: dict[str, Any]  # and segmented with


def open_compared_input(source: Source, which: str) -> ComparedInput:
    paths = given_paths(source)
    if len(paths) != 1 or not (paths[0] / RUN_FILE).is_file():
        return ComparedInput(source_name(source) if paths else f"the {which} cloud", source, {}, {})
    folder = paths[0]
    try:
        run = json.loads((folder / RUN_FILE).read_bytes())
        settings = run["settings"]
        if run["command"] == "simulate":
            raise Pc3dError(f"{folder}: this is a simulated forest; give {folder / 'forest.laz'}")
        inputs = run.get("inputs") or [{"file": run["input"], "output": "points.laz"}]
        reading = {
            one.name: settings[one.name] for one in InputOptions.declared() if one.name in settings
        }
        kept = "area", *(("dtm", "dtm_offset") if settings.get("dtm") else ("ground",))
        reading |= {name: settings[name] for name in kept if settings.get(name) is not None}
        names = (
            "min_height",
            "method",
            *(one.name for one in METHODS[settings.get("method", "learned")].declared()),
        )
        method = {name: settings[name] for name in names if settings.get(name) is not None}
        own = [Path(one["file"] or "") for one in inputs]
        written = [folder / (one["output"] or "") for one in inputs]
    except (ValueError, KeyError, TypeError):
        raise Pc3dError(f"{folder}: its {RUN_FILE} is not as `pc3d segment` wrote it") from None
    if not run.get("complete", True):
        raise Pc3dError(f"{folder}: this result is incomplete; finish it first")
    # The input gives the very same trees again. The written points have ground and noise classed.
    made = (folder / RUN_FILE).stat().st_mtime
    if all(one.is_file() and one.stat().st_mtime <= made for one in own) and _holds(own, run):
        return ComparedInput(str(folder), own, reading, method)
    if not all(one.is_file() for one in written):
        raise Pc3dError(f"{folder}: it has no points, and its input is gone; give the cloud")
    return ComparedInput(str(folder), written, reading, method)


def _holds(files: list[Path], run: dict[str, Any]) -> bool:
    """Whether they are the result's own inputs, and not others of the same relative names."""
    found = header_extent(ComparedInput("", files, {}, {}), InputOptions())
    low = run["detected"]["min"][:2]
    return found is not None and bool(
        np.allclose(shapely.total_bounds(found[0].shapes)[:2], low, rtol=1e-7)
    )


def header_extent(side: ComparedInput, options: InputOptions) -> tuple[Layer, Frame] | None:
    """By its headers, where those are quick to read and can be trusted."""
    inputs = list_inputs(side.source)
    if any(not one.path or is_foreign(one.path) for one in inputs):
        return None
    with workspace(None) as work, thread_runner(2, None) as runner:
        seen = build_catalog(side.name, inputs, options, work, runner)
    filled = [one.bounds for one in seen.headings.values() if one.count]
    boxes = [one for one in filled if one is not None]
    if not boxes or len(boxes) < len(filled):
        return None
    crs = seen.frame.crs and seen.frame.crs.to_2d()
    return Layer(
        side.name, shapely.box(*np.transpose(boxes)), {}, crs, _RIM + MAX_SHIFT
    ), seen.frame
