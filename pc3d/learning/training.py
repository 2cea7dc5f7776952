"""The `train` job. torch is imported only once the job is known to be sound."""

import hashlib
import importlib.util
import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pc3d import progress
from pc3d.api import segment
from pc3d.assess.candidate import from_memory
from pc3d.assess.matching import MatchOptions, matcher_for
from pc3d.assess.scores import Score, score
from pc3d.errors import OptionError, missing_extra
from pc3d.io import models
from pc3d.io.folder import result_folder
from pc3d.learning.plots import Site, find_files, read_site
from pc3d.learning.splits import Part, split
from pc3d.methods.learned import ENCODER, HEAD, KIND, Learned
from pc3d.options import OutputOptions, PathLike, option, taking_two_and
from pc3d.settings import InputOptions

KINDS = (KIND,)

_CHECKPOINT = ".pc3d-checkpoint.safetensors"
_REAL_SHARE = 0.5  # of the crops; the rest are simulated, so that the model does not forget
_RATE = 0.001
_SEEDS = 1_000_000  # of simulated plots, beyond any that a shipped model has seen


@dataclass(frozen=True, kw_only=True)
class TrainOptions(InputOptions, OutputOptions):
    model: PathLike = option(KIND, "The model to start from.")
    steps: int = option(600, "Training steps, of 12 crops each.", within=(1, 10_000_000))
    seed: int = option(0, "Picks the split and the crops.", within=(0, 2**32))
    device: Literal["auto", "cpu", "cuda"] = option("auto", "`auto` takes a GPU if there is one.")


@taking_two_and(TrainOptions)
def train(kind: str, data: PathLike | Iterable[PathLike], options: TrainOptions) -> dict[str, Any]:
    """Fine-tune a model on labelled plots, write it to `output`, and return its card.

    The same call, repeated after an interruption, goes on from its last checkpoint.
    """
    if kind not in KINDS:
        raise OptionError(f"the kind of model must be one of {', '.join(KINDS)}, not {kind!r}")
    if options.output is None:
        raise OptionError("give the folder for the model with -o")
    if not all(map(importlib.util.find_spec, ("torch", "onnx", "safetensors"))):
        raise missing_extra("training", "learn")
    base = models.open_model(options.model, kind)
    files = find_files([data] if isinstance(data, str | os.PathLike) else data)
    checkpoint, inputs = (
        Path(options.output, _CHECKPOINT),
        [base.folder and base.folder / models.CARD],
    )
    with result_folder(
        options.output, (ENCODER, HEAD), options.overwrite, inputs, models.CARD
    ) as staging:
        sites: list[Site] = []
        for cloud, reference in files:
            progress.report("Reading plots", len(sites) / len(files))
            with progress.muted():
                sites.append(read_site(cloud, reference, options))
        model = _fine_tune(base, *split(sites, options.seed), checkpoint, options)
        for name, content in model.files().items():
            staging.path_for(name).write_bytes(content)
    checkpoint.unlink(missing_ok=True)
    return model.card


def score_model(model: PathLike, parts: Iterable[Part], options: InputOptions) -> dict[str, Score]:
    """By the rules of `pc3d evaluate`, pooled for each kind of reference."""
    scores: dict[str, Score] = {}
    method = Learned(model)
    for part in parts:
        cloud, truth = part.site.cloud, part.site.reference
        with progress.muted():
            found = from_memory(segment(cloud, method=method, **options.of(InputOptions)), cloud)
        matching = matcher_for(found, truth, MatchOptions())(None)
        own = score(matching, part.holds(truth.trees), part.holds(found.trees))
        scores[truth.kind] = scores.get(truth.kind, Score()) + own
    return scores


def _fine_tune(
    base: models.Model,
    how: str,
    taught: list[Part],
    tested: list[Part],
    checkpoint: Path,
    options: TrainOptions,
) -> models.Model:
    from pc3d.learning import loop, segmenter

    device = loop.choose_device(options.device)
    plots = [part.plot() for part in taught]
    identity = hashlib.sha256(b"".join(base.graphs.values()))
    for plot in plots:
        identity.update(plot.points.tobytes() + plot.labels.tobytes())
    count = min(300, 10 + options.steps // 2)
    simulated = segmenter.simulate_plots(range(_SEEDS, _SEEDS + count + 60))
    network = segmenter.load(base)
    schedule = loop.Schedule(options.steps, segmenter.BATCH, _RATE, options.seed)
    groups = (_REAL_SHARE, plots), (1 - _REAL_SHARE, simulated[:count])
    segmenter.fit(network, groups, schedule, checkpoint, identity.hexdigest(), device)

    progress.report("Testing", 0)
    about = {
        "started_from": Path(options.model).name,
        "credits": base.card.get("credits", []),
        "training": {"steps": options.steps, "seed": options.seed, "device": device},
        "split": {
            "how": how,
            "train": [part.as_json() for part in taught],
            "test": [part.as_json() for part in tested],
        },
    }
    model = segmenter.package(network, simulated[count:], about)
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder))
        for name, scored in ("test", folder), ("test_before", options.model):
            scores = score_model(scored, tested, options)
            model.card[name] = {kind: one.as_json() for kind, one in scores.items()}
    return model
