"""The training loop that every kind of model shares."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import nn, optim

from pc3d import progress
from pc3d.errors import Pc3dError
from pc3d.io.paths import move

Sample = dict[str, np.ndarray]

_CHECKPOINT_SECONDS = 30  # the most work that an interruption loses
_WARM_UP_STEPS = 50  # over which the learning rate rises
_DECAY_SHARE = 0.7  # the last share of the steps, over which the learning rate falls to zero
_MIN_MUON_SIDE = 16  # a matrix with a shorter side is left to AdamW
_MUON_WEIGHT_DECAY = 0.03


@dataclass(frozen=True)
class Schedule:
    """The length, batch size, highest learning rate and random seed of a training run."""

    steps: int
    batch: int
    rate: float
    seed: int = 0

    def rate_at(self, step: int) -> float:
        """Return a step's learning rate, which rises, stays level, and then falls to zero."""
        remaining = 1 - step / self.steps
        return self.rate * min((step + 1) / _WARM_UP_STEPS, 1, remaining / _DECAY_SHARE)


def choose_device(wanted: str) -> str:
    """Return the torch device for a value of `--device`."""
    if wanted == "cuda" and not torch.cuda.is_available():
        raise Pc3dError("--device cuda: torch finds no CUDA GPU. Use --device cpu or --device auto")
    return "cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu"


def channels_last(network: Any) -> nn.Module:
    """Give a network the memory layout in which convolutions are fastest on a CPU."""
    return network.to(memory_format=torch.channels_last)


def fit(
    model: nn.Module,
    draw: Callable[[np.random.Generator], Sample],
    schedule: Schedule,
    checkpoint: Path,
    identity: str,
    device: str = "cpu",
) -> list[float]:
    """Train a model on samples from `draw`, and return each step's loss.

    Calling the model on a batch must give the loss. A run resumes from the `checkpoint` if that
    was saved with the same `identity`, and then ends as an unbroken run would.
    """
    model.to(device).train()
    optimisers, identity = _make_optimisers(model), f"{identity} {schedule}"
    try:
        losses = _resume(checkpoint, identity, model, optimisers)
    except (SafetensorError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise Pc3dError(
            f"{checkpoint}: this checkpoint is damaged; delete it, and run the same command again"
        ) from error
    saved_at = time.monotonic()
    # Half precision is several times faster where the processor has it, and slower elsewhere.
    use_half = device == "cuda" or bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    for step in range(len(losses), schedule.steps):
        rng = np.random.default_rng([schedule.seed, step])
        samples = [draw(rng) for _ in range(schedule.batch)]
        arrays = {name: np.stack([sample[name] for sample in samples]) for name in samples[0]}
        batch = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
        with torch.autocast(device, torch.bfloat16, enabled=use_half):
            loss = model(batch)
        model.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = schedule.rate_at(step)
            optimiser.step()
        losses.append(round(loss.item(), 4))
        progress.report(f"Training, loss {np.mean(losses[-100:]):.3f}", (step + 1) / schedule.steps)
        if time.monotonic() - saved_at > _CHECKPOINT_SECONDS or len(losses) == schedule.steps:
            metadata = {"identity": identity, "losses": json.dumps(losses)}
            _save(checkpoint, metadata, model, optimisers)
            saved_at = time.monotonic()
    model.cpu().eval()
    return losses


def _make_optimisers(model: nn.Module) -> list[optim.Optimizer]:
    """Return Muon for the hidden matrices, and AdamW for all other weights."""
    matrices, others = [], []
    for weights in model.parameters():
        if weights.ndim == 2 and min(weights.shape) >= _MIN_MUON_SIDE:
            matrices.append(weights)
        else:
            others.append(weights)
    adam = optim.AdamW(others, weight_decay=0)
    if not matrices:
        return [adam]
    muon = optim.Muon(matrices, weight_decay=_MUON_WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw")
    return [muon, adam]


def _save(
    path: Path, metadata: dict[str, str], model: nn.Module, optimisers: list[optim.Optimizer]
) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for number, optimiser in enumerate(optimisers):
        for parameter, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{number}/{parameter}/{name}": tensor for name, tensor in state.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".part")
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, unfinished, metadata)
    move(unfinished, path)


def _resume(
    path: Path, identity: str, model: nn.Module, optimisers: list[optim.Optimizer]
) -> list[float]:
    """Load a checkpoint of the same run, if there is one, and return the losses of its steps."""
    if not path.exists():
        return []
    weights, states = {}, [optimiser.state_dict() for optimiser in optimisers]
    with safe_open(path, "pt") as checkpoint:
        metadata = checkpoint.metadata()
        if metadata["identity"] != identity:
            return []
        for key in checkpoint.keys():  # noqa: SIM118
            (owner, *names), tensor = key.split("/"), checkpoint.get_tensor(key).clone()
            if owner == "model":
                weights[names[0]] = tensor
            else:
                states[int(owner)]["state"].setdefault(int(names[0]), {})[names[1]] = tensor
    model.load_state_dict(weights)
    for optimiser, state in zip(optimisers, states, strict=True):
        optimiser.load_state_dict(state)
    return json.loads(metadata["losses"])
