"""The code in the README, the docs and the examples runs."""

import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    p for p in (ROOT / "README.md", *ROOT.glob("docs/*.md")) if BLOCK.search(p.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages_run(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(compile("\n".join(BLOCK.findall(page.read_text("utf-8"))), str(page), "exec"), {})


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_examples_draw(script, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib").use("agg")
    monkeypatch.setattr(sys, "argv", [str(script), str(tmp_path / "picture.png")])
    runpy.run_path(str(script))
    assert (tmp_path / "picture.png").stat().st_size > 10_000
