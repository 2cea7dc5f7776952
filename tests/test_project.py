import ast
import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{one.name}" for one in node.names)
        elif isinstance(node, ast.Import):
            yield from (one.name for one in node.names)


def layers():
    """As the architecture page lists them, from the top."""
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    rows = re.findall(r"^\| \d+ \|(.*?)\|", page, re.M)
    return {name: at for at, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}


def test_imports_point_down_the_layers():
    depth, paths = layers(), [*ROOT.glob("pc3d/**/*.py"), *ROOT.glob("cuda_ops/*.py")]
    for path in {*paths} - {*ROOT.glob("pc3d/__*")}:
        own = next(one for one in path.relative_to(ROOT).with_suffix("").parts if one != "pc3d")
        for name in imports(path):
            package, *rest = name.split(".")
            other = rest[0] if package == "pc3d" else package
            if package in ("pc3d", "cuda_ops") and other not in (own, "__version__"):
                assert depth[other] > depth[own], f"{path} imports {name}"


@pytest.mark.parametrize(
    ("module", "allowed"), [("torch", "pc3d/learning/"), ("numba_cuda_mlir", "cuda_ops/gpu.py")]
)
def test_extras_stay_in_their_place(module, allowed):
    for path in *ROOT.glob("pc3d/**/*.py"), *ROOT.glob("cuda_ops/*.py"):
        if any(name.split(".")[0] == module for name in imports(path)):
            assert path.relative_to(ROOT).as_posix().startswith(allowed)


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = [path.parent.relative_to(ROOT).parts for path in ROOT.glob("pc3d/**/__init__.py")]
    found += [
        ("pc3d", *path.parent.relative_to(ROOT).parts) for path in ROOT.glob("models/*/card.json")
    ]
    assert {".".join(parts) for parts in found} | {"cuda_ops"} == set(listed)
