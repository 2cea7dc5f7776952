"""Add the pages from outside docs/ to the site, so that their links work in both places."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the README as the home page, with the changelog, the licence and the models' pages."""
    for pattern in "README.md", "CHANGELOG.md", "LICENSE", "models/*/README.md":
        for path in ROOT.glob(pattern):
            name = path.relative_to(ROOT).as_posix()
            files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, **context: object) -> str:
    """Rewrite links into and out of docs/, whose pages lie beside the README in the site."""
    markdown = re.sub(r"\]\(((?:\.\./)*)docs/", r"](\1", markdown)
    return re.sub(r"\]\(\.\./(?=models/|README|CHANGELOG)", "](", markdown)
