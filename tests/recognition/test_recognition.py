"""The ready-made model, calibration, and rows of digits."""

import json
from copy import replace
from pathlib import Path

import numpy as np
import pytest
from drawings import photographed, row, strokes
from helpers import quick, write_pictures
from PIL import Image, ImageDraw, ImageOps

import jaxdigits as jd
from jaxdigits.inference.calibration import temperature
from jaxdigits.inference.classifier import softmax
from jaxdigits.recognition import paper
from jaxdigits.storage.model_file import READY_MADE


def test_the_ready_made_model_is_small_and_reads_mnist(ready, mnist):
    assert READY_MADE.stat().st_size < 2_000_000
    assert jd.evaluate(ready, replace(mnist, test=mnist.test.take(np.arange(2000)))).accuracy > 0.99


def test_a_scribble_is_doubtful_and_a_digit_is_not(ready):
    ImageDraw.Draw(zigzag := Image.new("L", (280, 280))).line([40, 60, 90, 220, 140, 90, 190, 220, 240, 60], 255, 10)
    assert jd.predict(ready, [zigzag, strokes(), Image.new("L", (9, 9))]).doubtful.tolist() == [True, False, False]


@pytest.mark.parametrize("true", [0.4, 2.5])
def test_the_temperature_that_made_the_labels_is_found(true):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2 * true, (20_000, 10))
    labels = (logits / true + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert temperature(logits, labels) == pytest.approx(true, rel=0.03)


def test_a_few_right_answers_do_not_become_certainty():
    logits = 3 * np.eye(2)[labels := np.array([0, 1, 0, 1])]
    assert softmax(logits / temperature(logits, labels)).max() == pytest.approx(11 / 12, abs=0.01)


def test_the_default_run_is_calibrated_and_stays_so_in_its_file(trained, model_file, mnist):
    result = jd.evaluate(jd.load(model_file), mnist)
    assert abs(result.probabilities.max(axis=1).mean() - result.accuracy) < 0.01
    assert jd.evaluate(replace(trained, temperature=1), mnist).probabilities.max(axis=1).mean() < 0.95


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("2457", {}),
        ("1141", {"step": 90}),
        ("7524575", {"slope": 0.1}),
        ("2727", {"step": 88}),
        ("274", {"step": 330, "size": 50, "width": 4}),
        ("4", {}),
        ("5", {}),
    ],
)
def test_a_row_is_read_from_left_to_right(text, options, ready):
    mask = row(text, **options)
    for picture in (mask, photographed(mask), ImageOps.invert(mask.crop(mask.getbbox()))):
        assert jd.read_number(ready, picture).label == text


def test_a_faint_digit_beside_dark_ones_is_read(ready):
    mask = np.array(row("275", step=150))
    mask[:, 190:340] //= 5
    assert jd.read_number(ready, Image.fromarray(mask)).label == "275"


def test_a_dot_or_a_dash_is_no_digit(ready):
    dot, dash = Image.new("L", (400, 280)), Image.new("L", (400, 280))
    ImageDraw.Draw(dot).ellipse((99, 99, 109, 109), 255)
    ImageDraw.Draw(dash).line((60, 99, 300, 101), 255, 8)
    assert [jd.read_number(ready, picture).label for picture in (dot, dash)] == [None, None]


@pytest.mark.parametrize("how", ["asked for", "inherited"])
def test_training_on_paper_takes_the_ink_path_that_the_model_will(how, cli, digits):
    pages = 255 - np.pad(digits.train.images[:300], ((0, 0), (30, 0), (0, 9), (0, 0)))
    write_pictures(Path("paper"), {f"{digits.train.labels[i]}/{i}.png": page for i, page in enumerate(pages)})
    jd.save(jd.fit(quick(), digits), "start")
    options = ("--model", "start") if how == "inherited" else ("--model", "mlp", "--preprocess", "ink")
    trained = json.loads(cli("train", "--data", "paper", "--epochs", 7, *options, "--out", "run", "--json").out)
    scored = json.loads(cli("evaluate", "--model", "run", "--data", "paper", "--json").out)
    assert (scored["accuracy"], jd.load("run").preprocessing) == (trained["validation_accuracy"], "ink")
    assert jd.evaluate(jd.load("run"), digits).accuracy > 0.6
    Path("start").unlink()
    assert cli("train", "--resume", "run").status == 0


def test_boxes_are_in_the_pixels_of_the_upright_picture(ready, tmp_path):
    large = ImageOps.invert(row("27", step=300)).resize((4500, 2000))
    (exif := Image.Exif())[0x0112] = 6
    large.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.jpg", exif=exif)
    number = jd.read_number(ready, tmp_path / "a.jpg")
    np.testing.assert_allclose(number.boxes[0], 5 * np.array(row("2").getbbox()), atol=15)
    assert number.top(1) == [("27", pytest.approx(number.digits.probabilities.max(axis=1).prod()))]


def test_infer_names_the_ready_made_model_and_reads_numbers(cli):
    row("245").save("a.png")
    Image.new("L", (99, 99)).save("blank.png")
    Path("bad.png").write_text("?")
    result = cli("infer", "--number", "--json", "bad.png", "a.png", "blank.png", "--save-inputs", "seen")
    bad, good, blank = map(json.loads, result.out.splitlines())
    assert (result.status, bad["label"], good["label"], blank["label"], blank["error"]) == (1, None, "245", None, None)
    assert ([box["label"] for box in good["boxes"]], good["model"]) == (["2", "4", "5"], "ready-made digits")
    assert Image.open("seen/a.png.png").size == (3 * 28, 28)
    assert "4 (" in cli("infer", "--number", "a.png").out.splitlines()[2]
    assert "MNIST-like" in cli("infer", "--number", "--preprocess", "fit", "a.png").err


def test_preprocess_decides_what_the_model_sees_and_nothing_is_overwritten(cli):
    ImageOps.invert(strokes()).save("a.png")
    for how in ("ink", "fit"):
        assert "ready-made" in cli("infer", "a.png", "--preprocess", how, "--save-inputs", ".").err
    assert [Image.open(name).getpixel((0, 0)) for name in ("a.png.png", "a.png-2.png")] == [0, 255]
    assert cli("infer", "a.png", "--preprocess", "other").status == 2


def test_a_long_strip_is_reduced_like_any_large_picture():
    assert paper.ink_map(np.zeros((2, 190_000, 1), np.uint8)).shape[1] < 2 * paper.WORKING_SIDE
