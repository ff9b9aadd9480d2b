"""Builds the manual as a site in build/site, with a page of signatures and docstrings for each public module.

A broken link, a page that the contents lack, or a docstring that does not parse fails the build.
"""

import importlib
import logging
import re
import shutil
from pathlib import Path

import griffe
from mkdocs.commands.build import build
from mkdocs.config import load_config

from framework.typing import Shared, Tensor

ROOT = Path(__file__).parent.parent
PAGES = ROOT / "build" / "pages"


class FenceExamples(griffe.Extension):
    """Shows a docstring's examples as code. To Markdown, a line that starts with >>> is a quotation."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            obj.docstring.value = re.sub(r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", obj.docstring.value, flags=re.M)


def gather_pages() -> None:
    """The pages keep their places in the repository, so that the same links work there and on the site."""
    shutil.rmtree(PAGES, ignore_errors=True)
    for folder in ("docs", "examples"):
        shutil.copytree(ROOT / folder, PAGES / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("README.md", "CHANGELOG.md", "LICENSE"):
        shutil.copy(ROOT / file, PAGES)


def write_reference() -> list[dict[str, str]]:
    """A page for each module in the index of public names. A name that several export is on the first one's page."""
    index = PAGES / "docs" / "reference.md"
    heading = re.compile(r"^## `([\w.]+)`$", re.MULTILINE)
    modules = heading.findall(index.read_text("utf-8"))
    index.write_text(heading.sub(r"## [`\1`](\1.md)", index.read_text("utf-8")), "utf-8")
    shown = {id(Shared), id(Tensor)}  # which are PyTensor's
    for module in map(importlib.import_module, modules):
        names = [name for name in module.__all__ if id(getattr(module, name)) not in shown]
        shown |= {id(getattr(module, name)) for name in names}
        entries = [f"::: {module.__name__}.{name}" for name in names]
        index.with_name(f"{module.__name__}.md").write_text("\n\n".join([f"# {module.__name__}", *entries]), "utf-8")
    return [{module: f"docs/{module}.md"} for module in modules]


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    gather_pages()
    signatures = write_reference()
    config = load_config(str(ROOT / "mkdocs.yml"))
    config.nav.append({"Signatures": signatures})
    config.plugins.on_startup(command="build", dirty=False)
    build(config)
    print(f"Open {Path(config.site_dir) / 'index.html'}")
