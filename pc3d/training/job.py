"""The `train` job. torch is imported only once the job is known to be sound."""

import importlib.util
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pc3d.errors import OptionError, missing_extra
from pc3d.io import models
from pc3d.io.folder import result_folder
from pc3d.options import PathLike, with_two_sources_and_options
from pc3d.training.options import TrainOptions

KINDS = "segmenter", "species", "health", "crowns", "mask", "defects"
CHECKPOINTS = ".pc3d-checkpoints"

_NEEDED = "torch", "onnx", "safetensors"
_ALSO: dict[str, tuple[str, ...]] = {"segmenter": ()}
_ALSO |= dict.fromkeys(("crowns", "mask", "defects"), ("segmentation_models_pytorch",))
_TO_CLASSIFY = "torch_geometric", "timm", "sklearn"


@with_two_sources_and_options(TrainOptions)
def train(kind: str, data: PathLike | Iterable[PathLike], options: TrainOptions) -> dict[str, Any]:
    """Train a model, test it on what was left out, write it to `output`, and return its card.

    The same call, repeated after an interruption, goes on from its last checkpoint.
    """
    if kind not in KINDS:
        raise OptionError(f"the kind of model must be one of {', '.join(KINDS)}, not {kind!r}")
    if options.output is None:
        raise OptionError("give the folder for the model with -o")
    if not all(map(importlib.util.find_spec, (*_NEEDED, *_ALSO.get(kind, _TO_CLASSIFY)))):
        raise missing_extra("training", "learn")
    paths = [*map(Path, [data] if isinstance(data, str | os.PathLike) else data)]
    base = models.open_model(options.model, kind) if kind == "segmenter" else None
    work = Path(options.output, CHECKPOINTS)
    inputs = [base.folder / models.CARD_FILE] if base and base.folder else []
    with result_folder(options.output, (), options.overwrite, inputs, models.CARD_FILE) as staging:
        if base:
            from pc3d.training.segmenter.fine_tuning import fine_tune

            model = fine_tune(base, paths, options, work)
        elif kind == "crowns":
            from pc3d.training.images.crowns import train_crowns

            model = train_crowns(paths, options, work)
        elif kind == "mask":
            from pc3d.training.images.masks import train_mask

            model = train_mask(paths, options, work)
        elif kind == "defects":
            from pc3d.training.images.defects import train_defects

            model = train_defects(paths, options, work)
        else:
            from pc3d.training.classifier.train import train_classifier

            model = train_classifier(kind, paths, options, work)
        for name, content in model.files().items():
            staging.path_for(name).write_bytes(content)
    shutil.rmtree(work, ignore_errors=True)
    return model.card
