import ast
import graphlib
import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def layers():
    """As the architecture page lists them, from the top."""
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    rows = re.findall(r"^\| \d+ \|(.*?)\|", page, re.M)
    return {name: depth for depth, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}


def place_of(module):
    """The package or module directly under pc3d, or cuda_ops, that a dotted name is in."""
    package, *rest = module.split(".")
    return rest[0] if package == "pc3d" and rest else package


def test_imports_point_down_the_layers_and_never_in_a_circle():
    depth, graph = layers(), {}
    sources = {*ROOT.glob("pc3d/**/*.py"), *ROOT.glob("cuda_ops/*.py")} - {*ROOT.glob("pc3d/__*")}
    for path in sources:
        place = place_of(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for name in imports(path):
            is_ours = name.startswith(("pc3d.", "cuda_ops"))
            if is_ours and place_of(name) not in (place, "__version__"):
                assert depth[place_of(name)] >= depth[place], f"{path} imports {name}"
                graph.setdefault(place, set()).add(place_of(name))
    graphlib.TopologicalSorter(graph).prepare()
    assert "cuda_ops" not in graph and not graph["engine"] & {"methods", "vision", "reporting"}


@pytest.mark.parametrize(
    ("module", "allowed"), [("torch", "pc3d/training/"), ("numba_cuda_mlir", "cuda_ops/gpu.py")]
)
def test_extras_stay_in_their_place(module, allowed):
    for path in *ROOT.glob("pc3d/**/*.py"), *ROOT.glob("cuda_ops/*.py"):
        if any(name.split(".")[0] == module for name in imports(path)):
            assert path.relative_to(ROOT).as_posix().startswith(allowed)


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    packages = [path.parent.relative_to(ROOT).parts for path in ROOT.glob("pc3d/**/__init__.py")]
    packages += [
        ("pc3d", *path.parent.relative_to(ROOT).parts) for path in ROOT.glob("models/*/card.json")
    ]
    assert {".".join(parts) for parts in packages} | {"cuda_ops"} == set(listed)
