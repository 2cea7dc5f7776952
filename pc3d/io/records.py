"""The schemas of `run.json`, `evaluation.json` and `comparison.json`.

The records stay plain dictionaries, which `pc3d.io.schema` checks when a file is read. A key is
`NotRequired` if some runs leave it out, or if an earlier version of pc3d did not write it.
"""

from typing import Annotated, Any, NotRequired, TypedDict

from msgspec import Meta

FORMAT_VERSION = 1

Count = Annotated[int, Meta(ge=0)]
Xy = Annotated[list[float], Meta(min_length=2, max_length=2)]
Xyz = Annotated[list[float], Meta(min_length=3, max_length=3)]
UnitRecord = tuple[str, Annotated[float, Meta(gt=0)]]  # the unit's name, and its length in metres


class FrameRecord(TypedDict):
    """A coordinate system and its units, as `Frame.as_json` writes them."""

    wkt: str | None
    xy_unit: UnitRecord
    z_unit: UnitRecord
    worked_in_wkt: str | None


class DetectedRecord(TypedDict):
    """The properties of the input that pc3d detected."""

    crs: str | None
    xy_unit: str
    z_unit: str
    worked_in: NotRequired[str | None]
    min: Xyz
    max: Xyz
    colour_bits: NotRequired[int | None]
    density: float
    area: float
    multiple_returns: bool
    ground_class: bool
    normalised: bool


class InputRecord(TypedDict):
    """An input file, and the labelled cloud that was written for it."""

    file: str | None
    points: NotRequired[int]
    output: str | None


class OrthophotoRecord(TypedDict):
    """An orthophoto, and the way in which it was read."""

    file: str
    shift_m: Xy
    bands: list[int]
    white: float


class ImageryRecord(TypedDict):
    """The imagery of a run, and the models that were applied to it."""

    # Each is an `OrthophotoRecord`, or has no `file` and stands for the cloud's own colours.
    pictures: list[dict[str, Any]]
    cell_m: float | None
    crowns: str | None
    health: str | None
    species: str | None


class AllometryFitRecord(TypedDict):
    """The part of a DBH equation's fit to field stems that pc3d reads back."""

    matched: int
    held_out_rmse_cm: float


class RunRecord(TypedDict):
    """The content of the `run.json` that `segment` and `ground` write."""

    format_version: NotRequired[int]
    pc3d_version: str
    command: str
    date: NotRequired[str]
    complete: NotRequired[bool]
    failed: NotRequired[list[str]]
    input: str | list[str] | None
    inputs: NotRequired[list[InputRecord]]
    settings: dict[str, Any]
    detected: DetectedRecord
    frame: NotRequired[FrameRecord]
    points_frame: NotRequired[FrameRecord]  # only for the second survey of a comparison
    shift_m: NotRequired[Xyz]  # only for the second survey of a comparison
    counts: dict[str, Count]
    resumed_tiles: NotRequired[int]
    area_m2: NotRequired[float]
    height_m: NotRequired[dict[str, float] | None]
    imagery: NotRequired[ImageryRecord | None]
    labels: NotRequired[dict[str, dict[str, int]]]
    allometry_fit: NotRequired[AllometryFitRecord | None]
    notes: NotRequired[list[str]]
    files: list[str]
    seconds: NotRequired[dict[str, float]]
    tile_seconds: NotRequired[dict[str, float]]
    sample_stride: NotRequired[Annotated[int, Meta(ge=1)]]


class ScoreRecord(TypedDict):
    """Detection scores against a reference, as `Score.as_json` writes them."""

    precision: float | None
    recall: float | None
    f1: float
    reference: int
    recalled: int
    found: int


class ErrorRecord(TypedDict):
    """The bias and RMSE of a measurement over matched trees."""

    bias: float | None
    rmse: float | None
    trees: int
    r2: NotRequired[float | None]  # only in a comparison


class RankedMethodRecord(ScoreRecord):
    """The scores of a segmentation method in a ranking."""

    method: str


class EvaluationRecord(ScoreRecord):
    """The part of `evaluation.json` that pc3d reads back."""

    reference_file: str
    kind: str
    settings: dict[str, Any]
    # Each is a `RankedMethodRecord`, or has only the keys `method` and `refusal`.
    ranking: NotRequired[list[dict[str, Any]]]
    chance_f1: float
    height_error_m: ErrorRecord | None
    crown_diameter_error_m: ErrorRecord | None
    by_height: dict[str, ScoreRecord]
    by_layer: dict[str, ScoreRecord]
    reference_outside: NotRequired[int]
    frame: NotRequired[FrameRecord]


class DetectionRecord(TypedDict):
    """The numbers of trees in a class that each of two surveys found, and that both found."""

    first: int
    second: int
    matched: int
    detected: float | None  # the share of the first survey's trees that are matched


class CanopyErrorRecord(TypedDict):
    """The agreement of two canopy height models, cell by cell."""

    cells: int
    bias: float
    rmse: float
    r2: float | None


class ComparisonRecord(TypedDict):
    """The part of `comparison.json` that pc3d reads back."""

    first: str
    second: str
    shift_m: Xyz
    area_m2: float
    trees_first: int
    trees_second: int
    matched: int
    only_first: int
    only_second: int
    split: int
    merged: int
    errors: dict[str, ErrorRecord | None]
    by_height: dict[str, DetectionRecord]
    by_layer: dict[str, DetectionRecord]
    own_terrain: ErrorRecord | None
    canopy_model: CanopyErrorRecord | None
    reference: dict[str, ScoreRecord] | None
    findings: list[str]
    notes: list[str]
    settings: dict[str, Any]
