"""The manual's links, and its Python."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize("name", ["README.md", "docs/python.md"])
def test_the_python_runs(name, real_checkpoint):
    code = "\n".join(re.findall(r"(?s)```python\n(.*?)```", (ROOT / name).read_text()))
    code = re.sub(r'"HuggingFaceTB/[\w.-]+"', repr(str(real_checkpoint)), code)
    run = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    assert run.stdout.split()[0] in ("shipping", "billing", "technical", "other")


def test_every_keyword_is_listed():
    from ratoon._options import DecisionEngineOptions

    page = (ROOT / "docs/python.md").read_text()
    assert [name for name in DecisionEngineOptions.__annotations__ if f"`{name}`" not in page] == []
