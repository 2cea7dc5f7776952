"""The schemas of model cards. Each lists the keys and graphs that pc3d reads from that kind.

A card may hold more, such as test scores and notes, which are there for people to read.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from msgspec import Meta

from pc3d.errors import Pc3dError
from pc3d.io.schema import validate

# The rows of the hidden layer of a segmenter's confidence model.
CONFIDENCE_ROWS = (
    "heat", "shaded_seed", "covered", "radius", "height", "top_misfit", "points", "spacing",
    "seen_area", "seen_tree_chance", "tree_chance", "vote_error", "vote_scatter", "vote_radius",
    "spread", "off_centre", "top_off_centre", "top_dominance", "margin", "alone", "depth",
    "planar", "bias",
)  # fmt: skip

_Positive = Annotated[float, Meta(gt=0)]
_Pixels = Annotated[int, Meta(gt=0)]
_Classes = Annotated[list[str], Meta(min_length=1)]
_InputName = Annotated[str, Meta(pattern=r"^(points|intensity|picture[1-9])$")]

_VotingGraphs = TypedDict("_VotingGraphs", {"encoder.onnx": str, "head.onnx": str})
_SegmenterGraphs = TypedDict(
    "_SegmenterGraphs",
    {"encoder.onnx": str, "encoder_int8.onnx": str, "cell_head.onnx": str, "point_head.onnx": str},
)
_CrownsGraphs = TypedDict("_CrownsGraphs", {"crowns.onnx": str})
_MaskGraphs = TypedDict("_MaskGraphs", {"mask.onnx": str})
_DefectsGraphs = TypedDict("_DefectsGraphs", {"detector.onnx": str, "outliner.onnx": str})


class CardHeader(TypedDict):
    """The keys that every card has. `graphs` holds the SHA-256 of each ONNX file."""

    format_version: Annotated[int, Meta(ge=1)]
    kind: str
    graphs: dict[str, str]


class _TrainingFile(TypedDict):
    file: str


class _TrainingSplit(TypedDict):
    train: list[_TrainingFile]


class _ConfidenceLayers(TypedDict):
    hidden: dict[str, list[float]]
    output: list[float]


class VotingSegmenterCard(TypedDict):
    """The card of a segmenter in format 1, which pc3d 0.2 wrote."""

    graphs: _VotingGraphs
    split: _TrainingSplit
    confidence: Annotated[list[float], Meta(min_length=11, max_length=11)]


class SegmenterCard(TypedDict):
    """The card of a segmenter in format 2."""

    graphs: _SegmenterGraphs
    split: _TrainingSplit
    confidence: _ConfidenceLayers
    credits: NotRequired[list[str]]


class _LinearModel(TypedDict):
    most_novel: float
    mean: list[float]
    spread: list[float]
    weights: list[list[float]]  # a row for each feature, and a column for each class
    bias: list[float]


class ClassifierCard(TypedDict):
    """The card of a species model or a health model."""

    classes: _Classes
    masked: bool
    whole_photos: NotRequired[bool]
    pixel_m: _Positive | None
    intensity_levels: list[float] | None
    inputs: Annotated[dict[_InputName, _LinearModel], Meta(min_length=1)]
    weights: dict[str, dict[str, float]]  # for each set of inputs, the weight of each branch
    prior: list[float]
    favour: float


class _ImagerySignature(TypedDict):
    mean: list[float]
    spread: list[float]


class CrownsCard(TypedDict):
    """The card of a model that refines crown outlines."""

    graphs: _CrownsGraphs
    imagery: _ImagerySignature


class MaskCard(TypedDict):
    """The card of a model that maps crowns or areas from images."""

    graphs: _MaskGraphs
    classes: _Classes
    shapes: Literal["crowns", "areas"]
    pixel_m: _Positive | None
    shrink: _Positive
    smallest_px: int
    window_px: _Pixels


class DefectsCard(TypedDict):
    """The card of a model that finds trunk defects."""

    graphs: _DefectsGraphs
    classes: _Classes
    frame_px: _Pixels
    outline_px: _Pixels
    smallest_px: int


_SCHEMAS: dict[str, type] = {
    "segmenter": SegmenterCard,
    "species": ClassifierCard,
    "health": ClassifierCard,
    "crowns": CrownsCard,
    "mask": MaskCard,
    "defects": DefectsCard,
}


def validate_card(card: dict[str, Any], path: Path) -> None:
    """Raise an error that names the file, unless the card has all that its kind of model needs."""
    schema = _SCHEMAS[card["kind"]]
    if schema is SegmenterCard and card["format_version"] == 1:
        schema = VotingSegmenterCard
    remedy = "The model is incomplete: copy its folder again, or train it again"
    try:
        validate(card, schema, path)
    except Pc3dError as error:
        raise Pc3dError(f"{error}. {remedy}") from error
    if (schema is SegmenterCard and not _confidence_fits(card["confidence"])) or (
        schema is ClassifierCard and not _classifier_fits(card)
    ):
        raise Pc3dError(f"{path}: the weights in the file do not fit each other. {remedy}")


def _confidence_fits(layers: _ConfidenceLayers) -> bool:
    units = len(layers["output"]) - 1
    return all(len(layers["hidden"].get(row, ())) == units > 0 for row in CONFIDENCE_ROWS)


def _classifier_fits(card: dict[str, Any]) -> bool:
    for linear in card["inputs"].values():
        rows = *linear["weights"], linear["bias"], card["prior"]
        if {len(row) for row in rows} != {len(card["classes"])}:
            return False
        if not len(linear["mean"]) == len(linear["spread"]) == len(linear["weights"]):
            return False
    branches = {f"{name} measures" for name in card["inputs"]}
    branches |= {f"{name} network" for name in card["inputs"] if f"{name}.onnx" in card["graphs"]}
    return all(weights.keys() <= branches for weights in card["weights"].values())
