"""Trained models on disk: a folder of ONNX graphs, with a card that says what they are."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pc3d import __version__
from pc3d.errors import Pc3dError
from pc3d.options import PathLike

CARD_FILE = "card.json"
FORMAT, FORMAT_VERSION = "pc3d-model", 2
# A card has the lowest version that describes its kind, so that older programs open what they can.
_VERSIONS = {"segmenter": 2}

_ROWS = re.compile(r"\[\n[-+.\de,\s]+\]")  # of numbers
_PACKAGE = Path(__file__).parents[1]
# Installing moves the checkout's models/ inside the package.
BUILT_IN_MODELS = (
    _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parent / "models"
)


@dataclass(frozen=True)
class Model:
    name: str  # as the user gave it
    card: dict[str, Any]
    graphs: dict[str, bytes]
    folder: Path | None = None

    def files(self) -> dict[str, bytes]:
        return {
            **self.graphs,
            CARD_FILE: (_ROWS.sub(_on_one_line, json.dumps(self.card, indent=2)) + "\n").encode(),
        }

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in self.files().items():
            (folder / name).write_bytes(content)

    def session(self, graph: str, threads: int = 1) -> Any:
        import onnxruntime

        settings = onnxruntime.SessionOptions()
        # Tiles already share out the cores, and one thread gives the same sums every time.
        settings.intra_op_num_threads, settings.inter_op_num_threads = threads, 1
        settings.enable_mem_pattern = False  # it would plan anew for each size of tile
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return onnxruntime.InferenceSession(self.graphs[graph], settings, ["CPUExecutionProvider"])


def _on_one_line(row: re.Match[str]) -> str:
    return json.dumps(json.loads(row[0]))


def package_model(kind: str, graphs: dict[str, bytes], about: dict[str, Any]) -> Model:
    card = {
        "format": FORMAT,
        "format_version": _VERSIONS.get(kind, 1),
        "kind": kind,
        "pc3d_version": __version__,
    }
    card["graphs"] = {name: digest(graph) for name, graph in graphs.items()}
    return Model(kind, card | about, graphs)


def digest(graph: bytes) -> str:
    return hashlib.sha256(graph).hexdigest()


def _is_shipped(name: PathLike) -> bool:
    return (
        isinstance(name, str)
        and name.isidentifier()
        and (BUILT_IN_MODELS / name / CARD_FILE).is_file()
    )


def locate(name: PathLike) -> Path:
    return BUILT_IN_MODELS / name if _is_shipped(name) else Path(name)


def portable_name(name: PathLike) -> PathLike:
    """A name that holds on another machine, and in another working folder."""
    return name if _is_shipped(name) else Path(name).absolute()


def open_model(name: PathLike, *kinds: str) -> Model:
    """`name` is a shipped model's, or the path of a model's folder or of a file in it."""
    path = locate(name)
    if not path.exists():
        raise Pc3dError(f"{name}: no such model")
    folder = path if path.is_dir() else path.parent
    foreign = Pc3dError(
        f"{name}: not a pc3d model; `pc3d train` makes one, as a folder with a {CARD_FILE}"
    )
    try:
        card = json.loads((folder / CARD_FILE).read_bytes())
        version, digests = int(card["format_version"]), dict(card["graphs"])
        ours = card["format"] == FORMAT and (path.is_dir() or path.name in (CARD_FILE, *digests))
    except (OSError, ValueError, KeyError, TypeError):
        raise foreign from None
    if not ours:
        raise foreign
    if version > FORMAT_VERSION:
        raise Pc3dError(f"{name}: the model has format {version}, and needs a newer pc3d")
    if card.get("kind") not in kinds:
        raise Pc3dError(
            f"{name}: a {card.get('kind')} model, where a {' or '.join(kinds)} model is needed"
        )
    graphs = {}
    for file, expected in digests.items():
        graph = folder / Path(file).name
        graphs[file] = graph.read_bytes() if graph.is_file() else b""
        if digest(graphs[file]) != expected:
            raise Pc3dError(f"{name}: the model's {file} is missing or damaged")
    return Model(str(name), card, graphs, folder)
