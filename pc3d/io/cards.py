"""The schemas of model cards. Each lists the keys that pc3d reads from that kind of card.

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

    split: _TrainingSplit
    confidence: Annotated[list[float], Meta(min_length=11, max_length=11)]


class SegmenterCard(TypedDict):
    """The card of a segmenter in format 2."""

    split: _TrainingSplit
    confidence: _ConfidenceLayers
    credits: NotRequired[list[str]]


class _Distribution(TypedDict):
    mean: list[float]
    spread: list[float]


class _LinearModel(_Distribution):
    most_novel: float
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


class CrownsCard(TypedDict):
    """The card of a model that refines crown outlines."""

    imagery: _Distribution


class MaskCard(TypedDict):
    """The card of a model that maps crowns or areas from images."""

    classes: _Classes
    shapes: Literal["crowns", "areas"]
    pixel_m: _Positive | None
    shrink: _Positive
    smallest_px: int
    window_px: _Pixels


class DefectsCard(TypedDict):
    """The card of a model that finds trunk defects."""

    classes: _Classes
    frame_px: _Pixels
    outline_px: _Pixels
    smallest_px: int


# For each kind of model: the schema of its card, and the graphs that it must have.
_KINDS: dict[str, tuple[type, list[str]]] = {
    "segmenter": (SegmenterCard, ["encoder", "encoder_int8", "cell_head", "point_head"]),
    "species": (ClassifierCard, []),
    "health": (ClassifierCard, []),
    "crowns": (CrownsCard, ["crowns"]),
    "mask": (MaskCard, ["mask"]),
    "defects": (DefectsCard, ["detector", "outliner"]),
    "terrain": (CardHeader, ["terrain"]),
}


def validate_card(card: dict[str, Any], path: Path) -> None:
    """Raise an error that names the file, unless the card has all that its kind of model needs."""
    schema, graphs = _KINDS[card["kind"]]
    if schema is SegmenterCard and card["format_version"] == 1:
        schema, graphs = VotingSegmenterCard, ["encoder", "head"]
    remedy = "The model is incomplete: copy its folder again, or train it again"
    if missing := [graph for graph in graphs if f"{graph}.onnx" not in card["graphs"]]:
        raise Pc3dError(f"{path}: the file does not list {missing[0]}.onnx. {remedy}")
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
