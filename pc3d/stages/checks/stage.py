"""The stage that refuses a survey which cannot be a forest as its files declare it."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from pc3d.engine.runners import Runner
from pc3d.engine.sampling import SQUARE_SIDE, fetch_thinned, sample_squares
from pc3d.engine.stage import Job, Stage
from pc3d.engine.store import USABLE, Store
from pc3d.engine.survey import Survey
from pc3d.errors import Pc3dError
from pc3d.grid import Box, buffer_box
from pc3d.io.frame import FOOT, OPTION_UNITS, US_FOOT, Frame
from pc3d.io.options import InputOptions
from pc3d.stages.checks.alignment import find_misalignment
from pc3d.stages.checks.stretch import find_tall_trees
from pc3d.stages.checks.upright import UPRIGHT, find_up, has_floor
from pc3d.stages.noise.echoes import measure_echo_rate

_SQUARES = 2  # that show the unit and the axes
_DENSITY = 40  # points per m2, which are enough to show the floor of a small plot
_CUBE_REACH = 32  # metres
_PROBES = 1000  # points that show how deep a square is
_USUAL_HEIGHT = 25  # metres
_LIKELY_HEIGHTS = 1, 70  # metres; a unit is suggested if it gives the trees such a height


class CheckForest(Stage):
    """Refuses a wrong axis, a wrong unit of Z, and strips or clouds that do not line up."""

    def check(self, job: Job) -> None:
        refuse_unless_forest(job, job.survey)


def refuse_unless_forest(job: Job, survey: Survey) -> None:
    """Raise an error with the cause and the remedy, if the job's part of a survey has a fault."""
    bounds = None if job.area is None else job.area.bounds
    if fault := find_fault(survey, job.options, job.runner, bounds):
        raise Pc3dError(f"{survey.name}: {fault}")


def find_fault(
    survey: Survey, options: InputOptions, runner: Runner, bounds: tuple[float, ...] | None = None
) -> str | None:
    """Return the cause and the remedy of a survey's fault, or None if the survey seems sound."""
    store = survey.store
    runs = store.runs_under(bounds) if bounds else store.runs[store.runs[:, USABLE] > 0]
    if not len(runs) or survey.in_degrees:
        return None
    _, corners = sample_squares(store, runs, _SQUARES)
    boxes = [tuple(box) for box in np.c_[corners, corners + SQUARE_SIDE].tolist()]
    wide = [store.subset(store.runs_in(buffer_box(box, _CUBE_REACH))) for box in boxes]
    frame, multiple_returns = survey.frame, survey.profile.multiple_returns
    fault = runner.run(partial(_wrong_frame, wide, boxes, frame, options, multiple_returns))
    if fault and fault != _describe_axis(["-z"]):
        return fault
    if not fault and not options.allow_misaligned:
        fault = find_misalignment(survey, runs, runner)
    # False echoes under the ground look like a second ground, or like trees that hang from it.
    return fault if fault and not measure_echo_rate(survey, runner) else None


def _wrong_frame(
    stores: list[Store],
    boxes: list[Box],
    frame: Frame,
    options: InputOptions,
    multiple_returns: bool,
) -> str | None:
    squares = [
        fetch_thinned(store.subset(store.runs_in(box)), _DENSITY, np.array(box[:2]))
        for store, box in zip(stores, boxes, strict=True)
    ]
    if not all(map(len, squares)):  # the thinning met only points that are not used
        return None
    stands = []
    if options.units == options.z_units == "auto":
        stands = [trees for xyz in squares if (trees := find_tall_trees(xyz))]
        stands.sort(key=lambda trees: -trees.height)
    stretched = next((trees for trees in stands if trees.is_stretched(multiple_returns)), None)
    ups = _agreed_up(map(_cube, squares, stores, boxes)) if options.up == "auto" else UPRIGHT
    if stretched and ups and ups != UPRIGHT:  # a slice of a stretched cloud can seem to lie
        squeeze = np.array([1, 1, _USUAL_HEIGHT / stretched.height], np.float32)
        squeezed = [xyz * squeeze for xyz in squares]
        if any(map(has_floor, squeezed)) or (len(ups) > 1 and _agreed_up(squeezed) == UPRIGHT):
            ups = UPRIGHT
    if ups and ups != UPRIGHT:
        return _describe_axis(ups)
    if stretched:
        return _describe_stretch(stretched.height, frame)
    in_feet = next((trees for trees in stands if frame.is_unstated and trees.may_be_feet), None)
    return _describe_unstated(in_feet.height) if in_feet else None


def _cube(square: np.ndarray, store: Store, box: Box) -> np.ndarray:
    """Return a cube of points around the middle of a square's points.

    A square of a survey that lies on its side may be a thin slice of the forest, of any length.
    """
    probes = square[:: len(square) // _PROBES + 1]
    z = np.sort(probes[:, 2])
    middle, depth = z[len(z) // 2], z[len(z) * 9 // 10] - z[len(z) // 10]
    centre = probes[abs(probes[:, 2] - middle) < _CUBE_REACH, :2].mean(0, dtype=float) + box[:2]
    runs = store.runs_under((*(centre - _CUBE_REACH), *(centre + _CUBE_REACH)))
    xyz = fetch_thinned(store.subset(runs), _DENSITY * max(depth / _CUBE_REACH, 1))
    return xyz.compress(abs(xyz[:, 2] - middle) < 2 * _CUBE_REACH, axis=0)


def _agreed_up(cubes: Iterable[np.ndarray]) -> list[str]:
    """One cube may hold only a cliff, so a cube that has a floor under Z outweighs the others."""
    verdicts = []
    for xyz in cubes:
        if (ups := find_up(xyz)) == UPRIGHT:
            return UPRIGHT
        verdicts += [ups] if ups else []
    return min(verdicts, key=len, default=[])


def _describe_axis(ups: list[str]) -> str:
    lies = "is upside down" if ups == ["-z"] else "lies on its side"
    axes, flags = " or ".join(map(str.upper, ups)), " or ".join(f"--up {up}" for up in ups)
    return (
        f"the cloud {lies}: {axes} is up, and not Z; pass {flags} to turn the cloud "
        "upright, or --up z if it is upright already"
    )


def _describe_stretch(height: float, frame: Frame) -> str:
    unit = frame.z
    all_axes = (
        ", the same with --units if x and y are in that unit too" if frame.is_unstated else ""
    )
    declared = next((flag for flag, known in OPTION_UNITS.items() if known == unit), "m")
    return (
        f"the trees would be {height:,.0f} m tall, which is too tall for the width and the spacing "
        f"of their crowns, so Z is not in {unit.plural}; pass "
        f"{_suggest_units('--z-units', height / unit.metres)}{all_axes}, or --z-units {declared} "
        "if the heights are right"
    )


def _describe_unstated(height: float) -> str:
    return (
        f"the cloud has no coordinate system, and a canopy {height:,.0f} units high is seldom in "
        f"metres; pass {_suggest_units('--units', height)}, the same with --z-units if only Z is "
        "in that unit, or --units m for metres"
    )


def _suggest_units(flag: str, height: float) -> str:
    """Return the flags for the units in which a height, as the file has it, suits a forest."""
    low, high = _LIKELY_HEIGHTS
    flags = [
        f"{flag} {name} for trees of {height * unit.metres:.0f} m"
        for name, unit in OPTION_UNITS.items()
        if unit.metres <= FOOT.metres and unit != US_FOOT and low < height * unit.metres < high
    ]
    return ", ".join(flags) or f"the unit with {flag}"
