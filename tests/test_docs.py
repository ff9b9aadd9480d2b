"""The manual's examples run, its links lead somewhere, and its reference lists the public names."""

import importlib
import re
import shutil
from pathlib import Path

import pytest

from tests.pretrained import tiny

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def program(page):
    """The page's Python blocks at their own line numbers, so that a traceback points into the page."""
    lines, inside = [], False
    for line in page.read_text(encoding="utf-8").splitlines():
        fence = line.startswith("```")
        lines.append(line if inside and not fence else "")
        inside = line == "```python" if fence else inside
    return "\n".join(lines)


def put_tiny_model(folder):
    folder.parent.mkdir()
    tiny.with_words(tiny.write(folder, "llama"), tokenizer_config={"chat_template": "{{ messages[0].content }}"})


@pytest.mark.parametrize("page", [page for page in PAGES if program(page).strip()], ids=lambda page: page.name)
def test_examples_run(page, run_script, tmp_path):
    shutil.copy(ROOT / "examples/data/penguins-raw.csv", tmp_path)  # as the tutorial asks
    put_tiny_model(tmp_path / "HuggingFaceTB/SmolLM2-135M-Instruct")  # a folder of that name spares the download
    script = tmp_path / f"{page.stem}_md.py"
    script.write_text(program(page), encoding="utf-8")
    assert "Traceback" not in run_script(script)  # the pages make their own assertions


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_lists_exactly_the_public_names():
    sections = re.split(
        r"^## `([\w.]+)`$", (ROOT / "docs/reference.md").read_text(encoding="utf-8"), flags=re.MULTILINE
    )
    assert len(sections) > 10
    for module, text in zip(sections[1::2], sections[2::2], strict=True):
        entries = re.findall(r"^- (`[^:\n]*)", text, re.MULTILINE)
        listed = {name for entry in entries for name in re.findall(r"`(\w+)`", entry)}
        assert listed == set(importlib.import_module(module).__all__), module
