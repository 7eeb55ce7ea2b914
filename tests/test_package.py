import ast
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import write_pictures

import jaxdigits as jd

ROOT = Path(__file__).parents[1]
SNIPPETS = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
LEVELS = {
    "errors": 0,
    "nn": 1,
    "data": 1,
    "storage": 2,
    "gradients": 2,
    "recognition": 3,
    "training": 4,
    "reports": 5,
    "app": 6,
    "cli": 7,
}


def test_imports_run_one_way():
    for path in (ROOT / "jaxdigits").glob("*/**/*.py"):
        owner = path.relative_to(ROOT).parts[1]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxdigits."):
                used = node.module.split(".")[1]
                assert used == owner or LEVELS[used] < LEVELS[owner], f"{path} imports {node.module}"


def test_importing_is_light():
    code = """
import sys, jaxdigits, jaxdigits.cli
assert "jax" not in sys.modules
from jaxdigits import *
import jax
assert not jax.live_arrays() and not {"matplotlib", "scipy.ndimage", "pooch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_public_name_is_documented():
    manual = (ROOT / "docs" / "library.md").read_text("utf-8")
    assert [name for name in jd.__all__ if not (getattr(jd, name).__doc__ and re.search(rf"`{name}\b", manual))] == []


@pytest.mark.parametrize("example", sorted(path.name for path in (ROOT / "examples").glob("*.py")))
def test_examples_run(example, capsys, monkeypatch, tmp_path, mnist):
    """Each example ends by saying OK, after checks of its own. Digits stand in for CK+, under its file names."""
    train = mnist.train.take(np.flatnonzero(mnist.train.labels < 2)[:20])
    names = [f"{label}/S{index:03}_001_00000001.png" for index, label in enumerate(train.labels)]
    monkeypatch.setattr(
        sys, "argv", [example, str(write_pictures(tmp_path, dict(zip(names, train.images, strict=True))))]
    )
    runpy.run_path(str(ROOT / "examples" / example))
    assert "OK: " in capsys.readouterr().out


@pytest.mark.parametrize("page", [name for name, code in SNIPPETS.items() if code])
def test_code_in_the_docs_runs(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(SNIPPETS[page]), {})
    assert re.search("on 10,000 test images|goes wrong at square1", capsys.readouterr().out)
