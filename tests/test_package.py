import ast
import doctest
import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from helpers import KEY, MLP, NESTED, ROOT, quick, write_pictures
from PIL import Image

import jaxdigits as jd

SNIPPETS = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
LEVELS = {
    "errors": 0,
    "nn": 1,
    "data": 1,
    "tuned": 2,
    "foreign": 2,
    "recognition": 2,
    "compiled": 3,
    "functional": 3,
    "statistics": 4,
    "gradients": 5,
    "inference": 5,
    "storage": 6,
    "training": 7,
    "reports": 8,
    "app": 9,
    "cli": 10,
}


def test_imports_run_one_way():
    for path in (ROOT / "jaxdigits").glob("**/[!_]*.py"):
        owner = path.relative_to(ROOT).parts[1].removesuffix(".py")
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


@pytest.mark.parametrize("name", jd.__all__)
def test_examples_in_docstrings(name, mnist, tmp_path, monkeypatch):
    """Every public function has one. They share a small `model`, its `params`, and four `images` and `labels`."""
    monkeypatch.chdir(tmp_path)
    params, public = jd.init(MLP, KEY), getattr(jd, name)
    names = {"jd": jd, "jax": jax, "np": np, "optax": optax, "Path": Path, "Image": Image, "mnist": mnist}
    names |= {"model": MLP, "params": params, "classifier": jd.Classifier(MLP, params, mnist.class_names)}
    names |= {"images": mnist.test.images[:4], "labels": mnist.test.labels[:4]}
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(public.__doc__, names, name, None, None))
    assert not result.failed
    assert result.attempted or inspect.isclass(public)


def test_public_objects_have_short_reprs(mnist, digits):
    run, state = jd.fit(quick(), digits), jd.init_state(jd.init(NESTED, KEY), optax.adam(0.1))
    images = digits.test.images
    objects = [mnist, mnist.train, NESTED, *NESTED.layers, state, run, run.recipe, jd.load(), jd.Ensemble.of([run])]
    objects += [jd.predict(run, images), jd.evaluate(run, digits), jd.read_number(run, Image.new("L", (9, 9)))]
    objects += [jd.cross_validate(quick(), digits, 2), jd.Augmentation(), jd.Optimizer(), run.exposure, run.reading]
    assert [text for text in map(repr, objects) if len(text) > 120] == []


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
    assert re.search(
        "on 10,000 test images|goes wrong at square1|export reads 7|tuned convolution", capsys.readouterr().out
    )
