"""Trained models on disk. A model is a folder of ONNX graphs with a card that describes them."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pc3d import __version__
from pc3d.errors import Pc3dError
from pc3d.io.cards import CardHeader, validate_card
from pc3d.io.schema import read_json, validate
from pc3d.options import PathLike

CARD_FILE = "card.json"
FORMAT = "pc3d-model"
FORMAT_VERSION = 2  # the newest that this program opens
# A card has the lowest version that describes its kind, so that older programs open what they can.
_KIND_VERSIONS = {"segmenter": 2}

_NUMBER_LIST = re.compile(r"\[\n[-+.\de,\s]+\]")
_PACKAGE = Path(__file__).parents[1]
# Installing moves the checkout's models/ inside the package.
BUILT_IN_MODELS = (_PACKAGE if (_PACKAGE / "models").is_dir() else _PACKAGE.parent) / "models"


@dataclass(frozen=True)
class Model:
    """A model's card, and its ONNX graphs by file name."""

    name: str  # as the user gave it
    card: dict[str, Any]
    graphs: dict[str, bytes]

    def files(self) -> dict[str, bytes]:
        """Return the content of each file of the model's folder."""
        text = json.dumps(self.card, indent=2)
        # Each list of numbers goes on one line, which keeps the card short enough to read.
        text = _NUMBER_LIST.sub(lambda match: json.dumps(json.loads(match[0])), text)
        return self.graphs | {CARD_FILE: f"{text}\n".encode()}

    def save(self, folder: Path) -> None:
        """Write the model's files into a folder."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in self.files().items():
            (folder / name).write_bytes(content)

    def session(self, graph: str, threads: int = 1) -> Any:
        """Return an ONNX Runtime session that runs one of the graphs on the CPU."""
        import onnxruntime

        # The caller may have imported ONNX Runtime before pc3d could turn its telemetry off.
        onnxruntime.disable_telemetry_events()
        settings = onnxruntime.SessionOptions()
        # Tiles already share out the cores, and one thread gives the same sums every time.
        settings.intra_op_num_threads, settings.inter_op_num_threads = threads, 1
        settings.enable_mem_pattern = False  # a pattern would be planned anew for each tile size
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return onnxruntime.InferenceSession(self.graphs[graph], settings, ["CPUExecutionProvider"])


def package_model(kind: str, graphs: dict[str, bytes], details: dict[str, Any]) -> Model:
    """Return a new model, whose card is the header of every card followed by the `details`."""
    header = {
        "format": FORMAT,
        "format_version": _KIND_VERSIONS.get(kind, 1),
        "kind": kind,
        "pc3d_version": __version__,
        "graphs": {name: hashlib.sha256(graph).hexdigest() for name, graph in graphs.items()},
    }
    return Model(kind, header | details, graphs)


def _is_built_in(name: PathLike) -> bool:
    is_word = isinstance(name, str) and name.isidentifier()
    return is_word and (BUILT_IN_MODELS / name / CARD_FILE).is_file()


def locate(name: PathLike) -> Path:
    """Return the path that a model's name stands for, whether or not the path exists."""
    return BUILT_IN_MODELS / name if _is_built_in(name) else Path(name)


def portable_name(name: PathLike) -> PathLike:
    """Return a name for the model that is valid on another machine and in another folder."""
    return name if _is_built_in(name) else Path(name).absolute()


def find_folder(name: PathLike) -> Path:
    """Return the folder of a model that is given by its name, its folder or one of its files."""
    path = locate(name)
    if not path.exists():
        raise Pc3dError(f"{name}: no such model. Give a folder that `pc3d train` wrote")
    return path if path.is_dir() else path.parent


def open_model(name: PathLike, *kinds: str) -> Model:
    """Read and check a model of one of the `kinds`, given by its name, folder or a file in it."""
    path, folder = locate(name), find_folder(name)
    card_path = folder / CARD_FILE
    not_a_model = Pc3dError(
        f"{name}: this is not a pc3d model. Give a folder that `pc3d train` wrote, which holds "
        f"a {CARD_FILE} that describes the model"
    )
    card = read_json(card_path, dict) if card_path.is_file() else {}
    if card.get("format") != FORMAT:
        raise not_a_model
    # A newer format may have another header, so its version is looked at first.
    version = card.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise Pc3dError(f"{name}: the model has format {version}, which needs a newer pc3d")
    validate(card, CardHeader, card_path)
    if path != folder and path.name not in (CARD_FILE, *card["graphs"]):
        raise not_a_model
    if card["kind"] not in kinds:
        raise Pc3dError(
            f"{name}: this is a {card['kind']} model, but a {' or '.join(kinds)} model is needed"
        )
    graphs = {}
    for file, digest in card["graphs"].items():
        graph_path = folder / Path(file).name
        graphs[file] = graph_path.read_bytes() if graph_path.is_file() else b""
        if hashlib.sha256(graphs[file]).hexdigest() != digest:
            raise Pc3dError(
                f"{name}: the model's {file} is missing or damaged. Copy the model's folder again"
            )
    validate_card(card, card_path)
    return Model(str(name), card, graphs)
