"""The training loop that every kind of model shares."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import nn

from pc3d import progress
from pc3d.errors import Pc3dError

Sample = dict[str, np.ndarray]

_CHECKPOINT_EVERY = 30  # seconds


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int
    rate: float
    seed: int = 0

    def rate_at(self, step: int) -> float:
        """A short rise, a level stretch, and a straight fall to nothing."""
        done = step / self.steps
        return self.rate * min((step + 1) / 50, 1, (1 - done) / 0.7)


def choose_device(wanted: str) -> str:
    if wanted == "cuda" and not torch.cuda.is_available():
        raise Pc3dError("--device cuda: torch finds no CUDA GPU; use --device cpu or auto")
    return "cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu"


def channels_last(network: Any) -> nn.Module:
    """The layout in which convolutions are fastest on a CPU."""
    return network.to(memory_format=torch.channels_last)


def fit(
    model: nn.Module,
    draw: Callable[[np.random.Generator], Sample],
    schedule: Schedule,
    checkpoint: Path,
    identity: str,
    device: str = "cpu",
) -> list[float]:
    """Train `model`, whose call on a batch gives the loss, on samples from `draw`.

    A run resumes from `checkpoint` if that has the same `identity`, and ends as an unbroken run
    would. Returns each step's loss.
    """
    model.to(device).train()
    optimisers = _optimisers(model)
    identity = f"{identity} {schedule}"
    losses, saved = _resume(checkpoint, identity, model, optimisers), time.monotonic()
    # Half precision is several times faster where the processor has it, and slower where not.
    half = device == "cuda" or bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    for step in range(len(losses), schedule.steps):
        rng = np.random.default_rng([schedule.seed, step])
        samples = [draw(rng) for _ in range(schedule.batch)]
        batch = {
            name: torch.from_numpy(np.stack([one[name] for one in samples])).to(device)
            for name in samples[0]
        }
        with torch.autocast(device, torch.bfloat16, enabled=half):
            loss = model(batch)
        model.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = schedule.rate_at(step)
            optimiser.step()
        losses.append(round(loss.item(), 4))
        progress.report(
            f"Training, loss {np.mean(losses[-100:]):.3f}", len(losses) / schedule.steps
        )
        if time.monotonic() - saved > _CHECKPOINT_EVERY or len(losses) == schedule.steps:
            _save(checkpoint, identity, model, optimisers, losses)
            saved = time.monotonic()
    model.cpu().eval()
    return losses


def _optimisers(model: nn.Module) -> list[torch.optim.Optimizer]:
    """Muon for the hidden matrices, AdamW for the rest."""
    hidden = [one for one in model.parameters() if one.ndim == 2 and min(one.shape) >= 16]
    rest = [one for one in model.parameters() if not any(one is other for other in hidden)]
    adam = torch.optim.AdamW(rest, weight_decay=0)
    if not hidden:
        return [adam]
    return [torch.optim.Muon(hidden, weight_decay=0.03, adjust_lr_fn="match_rms_adamw"), adam]


def _save(
    path: Path,
    identity: str,
    model: nn.Module,
    optimisers: list[torch.optim.Optimizer],
    losses: list[float],
) -> None:
    tensors = {f"model/{name}": one.contiguous() for name, one in model.state_dict().items()}
    for number, optimiser in enumerate(optimisers):
        for parameter, state in optimiser.state_dict()["state"].items():
            tensors |= {
                f"{number}/{parameter}/{name}": one.contiguous() for name, one in state.items()
            }
    partial = path.with_suffix(".part")
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, partial, {"identity": identity, "losses": json.dumps(losses)})
    partial.replace(path)


def _resume(
    path: Path, identity: str, model: nn.Module, optimisers: list[torch.optim.Optimizer]
) -> list[float]:
    if not path.exists():
        return []
    with safe_open(path, "pt") as saved:
        about = saved.metadata()
        if about["identity"] != identity:
            return []
        tensors = {tuple(name.split("/")): saved.get_tensor(name).clone() for name in saved.keys()}  # noqa: SIM118
    model.load_state_dict({key[1]: one for key, one in tensors.items() if key[0] == "model"})
    for number, optimiser in enumerate(optimisers):
        state = optimiser.state_dict()
        for key, one in tensors.items():
            if key[0] == str(number):
                state["state"].setdefault(int(key[1]), {})[key[2]] = one
        optimiser.load_state_dict(state)
    return json.loads(about["losses"])
