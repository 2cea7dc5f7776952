"""Searching a survey for flight strips and overlapping clouds that do not line up."""

from functools import partial

import numpy as np

from pc3d.engine.overlaps import shared_blocks
from pc3d.engine.runners import Runner, Task
from pc3d.engine.sampling import block_keys, fetch_thinned, fullest_square
from pc3d.engine.store import CHUNK, CHUNK_BITS, COLUMN, ROW, USABLE, Store, block_corners
from pc3d.engine.survey import Survey
from pc3d.stages.checks import ghosts, strips
from pc3d.stages.reading import describe_offset
from pc3d.voxels import BLOCK

_MAX_FILE_OFFSET = 1  # metres of elevation between two files that overlap
_MAX_PAIRS = 3  # of overlapping files that are matched
_FOLIAGE_DENSITY = 12  # points per m2, which are enough to match crowns
_GROUND_DENSITY = 30  # the same to see the ground under a dense canopy

# A large survey is screened in one block of every 17, on a lattice with blocks about 66 m apart.
_LATTICES = (1, 0), (2, 1), (5, 2), (10, 3), (17, 4)  # the period, and the step from row to row
_SCREENED_POINTS = 250_000  # a finer lattice is used if it holds no more
_BATCH_BLOCKS = 16  # along each side of the batch that one task screens
_POINT_BYTES = 80  # that screening takes at its peak
_SURROUNDINGS = 2  # blocks on each side of a suspect
_MAX_SUSPECTS = 2  # whose surroundings are looked at

_OVERRIDE = "or pass --allow-misaligned to go on as it is"


def find_misalignment(survey: Survey, runs: np.ndarray, runner: Runner) -> str | None:
    """Return the cause and the remedy, if parts of a survey within some runs do not line up."""
    store = Store(survey.store.files, runs, survey.store.has_extras)
    return (
        _files_apart(survey, store, runner)
        or _strips_apart(survey, store, runner)
        or _crowns_twice(survey, store, runner)
    )


def _files_apart(survey: Survey, store: Store, runner: Runner) -> str | None:
    remedy = "or use `pc3d compare`, which measures the shift"
    for pair, shared in [*shared_blocks(store, None).items()][:_MAX_PAIRS]:
        square = store.subset(fullest_square(shared.runs))
        if (shift := runner.run(partial(_shift_between_files, square, pair))) is not None:
            first, second = (survey.files[number].name for number in pair)
            return (
                f"{second} is shifted {_describe_shift(shift)} from {first} where they overlap, "
                f"which would blur the trees; align the files, {remedy}, {_OVERRIDE}"
            )
    if survey.offset and abs(survey.offset.metres) > _MAX_FILE_OFFSET:
        return (
            f"{describe_offset(survey)}, so one file is normalised or on another vertical datum; "
            f"bring the files to one level, {remedy}, {_OVERRIDE}"
        )
    return None


def _shift_between_files(square: Store, pair: tuple[int, int]) -> np.ndarray | None:
    corner, numbers = block_corners(square.runs).min(0), square.runs[:, CHUNK] >> CHUNK_BITS
    stores = (square.subset(square.runs[numbers == number]) for number in pair)
    first, second = (fetch_thinned(store, _FOLIAGE_DENSITY, corner) for store in stores)
    return ghosts.shift_between(_window(first, first), _window(second, first))


def _strips_apart(survey: Survey, store: Store, runner: Runner) -> str | None:
    runs, points = store.runs, store.runs[:, USABLE].sum()
    fine_enough = (each for each in _LATTICES if points / each[0] < _SCREENED_POINTS)
    period, step = next(fine_enough, _LATTICES[-1])
    phases = (runs[:, COLUMN] + step * runs[:, ROW]) % period
    screened = runs[phases == phases[runs[:, USABLE].argmax()]]
    _, block_of_run = np.unique(block_keys(screened), return_inverse=True)
    blocks = int(block_of_run.max()) + 1
    batches = np.split(screened, np.flatnonzero(np.diff(block_of_run // _BATCH_BLOCKS**2)) + 1)
    tasks = [Task(partial(_screen, store.subset(batch)), _batch_bytes(batch)) for batch in batches]
    suspects = [found for batch in runner.run_all("", tasks, len(tasks)) for found in batch]
    for suspect, place in sorted(suspects, key=lambda found: -found[0].score)[:_MAX_SUSPECTS]:
        around = runs[(abs(runs[:, [COLUMN, ROW]] - place) <= _SURROUNDINGS).all(1)]
        if offset := runner.run(partial(_confirm, store.subset(around), suspect, blocks)):
            return _describe_strips(survey, "ground", offset, place)
    return None


def _batch_bytes(runs: np.ndarray) -> int:
    most = _GROUND_DENSITY * (BLOCK * _BATCH_BLOCKS) ** 2
    return _POINT_BYTES * int(min(runs[:, USABLE].sum(), most))


def _screen(store: Store) -> list[tuple[strips.Suspect, np.ndarray]]:
    """Return the suspects among scattered blocks, each with its column and row in the survey."""
    runs = store.runs.copy()
    _, firsts, block_of_run = np.unique(block_keys(runs), return_index=True, return_inverse=True)
    runs[:, ROW], runs[:, COLUMN] = np.divmod(block_of_run, _BATCH_BLOCKS)
    xyz = fetch_thinned(store.subset(runs), _GROUND_DENSITY)
    if not len(xyz):
        return []
    columns, rows = ((xyz[:, axis] / BLOCK).astype(np.int32) for axis in (0, 1))
    # An empty cell between two blocks keeps each from taking the other for its neighbour.
    xyz[:, 0] += (strips.CELL * columns).astype(np.float32)
    xyz[:, 1] += (strips.CELL * rows).astype(np.float32)
    suspects = strips.find_suspects(xyz, rows * _BATCH_BLOCKS + columns)
    return [(suspect, store.runs[firsts[suspect.block], [COLUMN, ROW]]) for suspect in suspects]


def _confirm(store: Store, suspect: strips.Suspect, screened: int) -> float | None:
    return strips.strip_offset(fetch_thinned(store, _GROUND_DENSITY), suspect, screened)


def _crowns_twice(survey: Survey, store: Store, runner: Runner) -> str | None:
    """Where two clouds overlap, the points are densest, so the fullest square is looked at."""
    square = store.subset(fullest_square(store.runs))
    shift = runner.run(partial(_ghost_shift, square, survey.profile.multiple_returns))
    if shift is None:
        return None
    place = np.median(square.runs[:, [COLUMN, ROW]], axis=0)
    if np.hypot(*shift[:2]) < 1:
        return _describe_strips(survey, "canopy", abs(shift[2]), place)
    return (
        f"every crown near {_describe_place(survey, place)} appears twice, with a shift of "
        f"{_describe_shift(shift if shift[0] > 0 else -shift)}, so the cloud holds two scans or "
        f"flight strips that do not line up; align them or keep only one, {_OVERRIDE}"
    )


def _ghost_shift(square: Store, multiple_returns: bool) -> np.ndarray | None:
    xyz = fetch_thinned(square, _FOLIAGE_DENSITY)
    return ghosts.ghost_shift(_window(xyz, xyz), multiple_returns)


def _window(xyz: np.ndarray, guide: np.ndarray) -> np.ndarray:
    """Return the points in the window that is centred on the `guide` points."""
    x, y = (
        abs(xyz[:, axis] - guide[:, axis].sum(dtype=float) / max(len(guide), 1)) for axis in (0, 1)
    )
    return xyz.compress(np.maximum(x, y) < ghosts.WINDOW / 2, axis=0)


def _describe_strips(survey: Survey, part: str, offset: float, place: np.ndarray) -> str:
    return (
        f"the {part} near {_describe_place(survey, place)} appears twice, {offset:.1f} m apart in "
        "height, so flight strips or scans lie at different levels; adjust the strips to each "
        f"other or keep only one strip where they overlap, {_OVERRIDE}"
    )


def _describe_shift(shift: np.ndarray) -> str:
    east, north = shift[:2] + 0.0  # + 0.0 turns -0 into 0
    return f"about {np.hypot(east, north):.1f} m (x {east:+.1f} m, y {north:+.1f} m)"


def _describe_place(survey: Survey, block: np.ndarray) -> str:
    x, y = survey.frame.to_map(*((block + 0.5) * BLOCK))
    decimals = max(survey.frame.decimals - 4, 0)
    return f"x {x:.{decimals}f}, y {y:.{decimals}f}"
