"""The `train` job. It imports torch only after it has checked the options."""

import importlib.util
import os
import pkgutil
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pc3d.errors import OptionError, missing_extra
from pc3d.io import models
from pc3d.io.staging import result_folder
from pc3d.options import PathLike
from pc3d.training.options import TRAIN_OPTIONS, SegmenterOptions, TrainOptions

CHECKPOINTS = ".pc3d-checkpoints"

_CLASSIFIER_PACKAGES = "torch_geometric", "timm", "sklearn"
_IMAGE_PACKAGES = ("segmentation_models_pytorch",)
# For each kind: the function that trains it, and the packages that only some kinds need.
_TRAINERS = {
    "segmenter": ("segmenter.fine_tuning:fine_tune", ()),
    "species": ("classifier.train:train_classifier", _CLASSIFIER_PACKAGES),
    "health": ("classifier.train:train_classifier", _CLASSIFIER_PACKAGES),
    "crowns": ("images.crowns:train_crowns", _IMAGE_PACKAGES),
    "mask": ("images.masks:train_mask", _IMAGE_PACKAGES),
    "defects": ("images.defects:train_defects", _IMAGE_PACKAGES),
}


def train(
    kind: str, data: PathLike | Iterable[PathLike], output: PathLike | None = None, **keywords: Any
) -> dict[str, Any]:
    """Train a model, test it on held-out data, write it to `output`, and return its card.

    `kind` is `segmenter`, `species`, `health`, `crowns`, `mask` or `defects`. The keywords are the
    options that `pc3d train KIND --help` lists. If the call is interrupted, the same call
    continues from the last checkpoint.
    """
    options = _parse_options(kind, keywords | {"output": output})
    if output is None:
        raise OptionError("give the folder for the model with -o")
    trainer, packages = _TRAINERS[kind]
    if not all(map(importlib.util.find_spec, ("torch", "onnx", "safetensors", *packages))):
        raise missing_extra("training", "learn")
    paths = [Path(data)] if isinstance(data, str | os.PathLike) else [Path(path) for path in data]
    checkpoints = Path(output, CHECKPOINTS)
    inputs = []
    if isinstance(options, SegmenterOptions):
        inputs.append(models.find_folder(options.model) / models.CARD_FILE)
    with result_folder(output, (), options.overwrite, inputs, models.CARD_FILE) as staging:
        model = pkgutil.resolve_name(f"pc3d.training.{trainer}")(paths, options, checkpoints)
        for name, content in model.files().items():
            staging.path_for(name).write_bytes(content)
    shutil.rmtree(checkpoints, ignore_errors=True)
    return model.card


def _parse_options(kind: str, keywords: dict[str, Any]) -> TrainOptions:
    if kind not in TRAIN_OPTIONS:
        kinds = ", ".join(TRAIN_OPTIONS)
        raise OptionError(f"the kind of model must be one of {kinds}, not {kind!r}")
    keywords = {name: value for name, value in keywords.items() if value is not None}
    for name in keywords:
        owners = [key for key, owner in TRAIN_OPTIONS.items() if name in owner.__dataclass_fields__]
        if owners and kind not in owners:
            raise OptionError(
                f"--{name.replace('_', '-')} does not apply to `pc3d train {kind}`. "
                f"The option is only for: {', '.join(owners)}"
            )
    return TRAIN_OPTIONS[kind].from_keywords(keywords)
