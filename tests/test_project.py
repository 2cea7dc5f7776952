import ast
import re
import shlex
import tomllib
from pathlib import Path

import pytest

from tools import reference

ROOT = Path(__file__).parents[1]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield node.module
        elif isinstance(node, ast.Import):
            yield from (one.name for one in node.names)


@pytest.mark.parametrize(
    ("module", "allowed"),
    [
        ("pc3d", ("pc3d/",)),
        ("torch", ("pc3d/learning/",)),
        ("numba_cuda_mlir", ("cuda_ops/gpu.py",)),
        ("pc3d.cli", ("pc3d/cli/", "pc3d/__main__.py")),
        (
            "pc3d.survey",
            (
                "pc3d/survey/",
                "pc3d/api.py",
                "pc3d/learning/",
                "pc3d/comparing/",
            ),
        ),
    ],
)
def test_imports_point_one_way(module, allowed):
    for path in *ROOT.glob("pc3d/**/*.py"), *ROOT.glob("cuda_ops/*.py"):
        if any(f"{name}.".startswith(f"{module}.") for name in imports(path)):
            assert path.relative_to(ROOT).as_posix().startswith(allowed)


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = [path.parent.relative_to(ROOT).parts for path in ROOT.glob("pc3d/**/__init__.py")]
    found += [
        ("pc3d", *path.parent.relative_to(ROOT).parts) for path in ROOT.glob("models/*/card.json")
    ]
    assert {".".join(parts) for parts in found} | {"cuda_ops"} == set(listed)


def test_the_reference_is_current():
    assert (ROOT / "docs/reference.md").read_text(encoding="utf-8") == reference.text(), (
        "run: make docs"
    )


def test_the_python_examples_run(run, plot):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text("utf-8"), re.S)
    names = {}
    exec("\n".join(blocks), names)
    assert len(names["result"].trees) == 5


@pytest.mark.parametrize("page", ["evaluate", "compare"])
def test_the_examples_run(run, page):
    lines = re.findall(r"^pc3d (.*)", (ROOT / f"docs/{page}.md").read_text("utf-8"), re.M)
    assert len(lines) >= 3
    for line in lines:
        assert run(*shlex.split(line, comments=True)).exit_code == 0, line


def test_the_species_walk_through_runs(run):
    pytest.importorskip("torch_geometric")
    for line in re.findall(r"^pc3d (.*)", (ROOT / "docs/species.md").read_text("utf-8"), re.M):
        quick = ["--steps", "5"] * line.startswith("train")
        assert (done := run(*shlex.split(line), *quick)).exit_code == 0, done.output
    assert "conifer" in Path("species.csv").read_text()
