"""Every kind of picture of a digit gives that digit."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

import jaxdigits as jd
from jaxdigits.data import pictures
from jaxdigits.recognition.inputs import from_array, from_picture

STROKES = {
    "2": [[(0.1, 0.25), (0.25, 0.05), (0.5, 0), (0.7, 0.15), (0.65, 0.45), (0.05, 1), (0.8, 0.97)]],
    "4": [[(0.25, 0), (0.05, 0.58), (0.5, 0.55)], [(0.62, 0.05), (0.58, 1)]],
    "5": [[(0.15, 0.08), (0.1, 0.45), (0.45, 0.42), (0.65, 0.65), (0.5, 0.95), (0.05, 0.95)], [(0.3, 0.02), (0.8, 0)]],
    "7": [[(0, 0.02), (0.7, 0), (0.3, 1)]],
}


def strokes(digit="2", canvas=(280, 280), corner=(70, 50), size=180, width=14):
    """White on black, as a mask."""
    mask = Image.new("L", canvas)
    for line in STROKES[digit]:
        ImageDraw.Draw(mask).line([(corner[0] + size * x, corner[1] + size * y) for x, y in line], 255, width, "curve")
    return mask


def painted(mask, ink, paper, mode="RGB"):
    return Image.composite(Image.new(mode, mask.size, ink), Image.new(mode, mask.size, paper), mask)


def photographed(mask, ruled=False):
    """Pencil on grainy paper under a shadow, with specks."""
    rng, (width, height) = np.random.default_rng(0), mask.size
    down, across = np.mgrid[:height, :width]
    paper = 220 - 110 / (1 + np.exp((across + down / 2 - 0.6 * width) / 15))
    ink = np.maximum(np.asarray(mask) / 255, 0.5 * ruled * ((down + across // 40) % (height // 9) < 3))
    for row, column in rng.integers(0, (height, width), (12, 2)):
        ink[row : row + 3, column : column + 3] = 1
    return Image.fromarray((paper * (1 - 0.6 * ink) + rng.normal(0, 5, paper.shape)).clip(0, 255).astype(np.uint8))


def transparent_palette():
    picture = strokes().point(lambda level: level > 0).convert("P")
    picture.putpalette([0, 0, 0, 0, 0, 0])
    picture.info["transparency"] = 0
    return picture


KINDS = {
    "light on dark.png": strokes,
    "blue.jpg": lambda: painted(strokes(), "blue", "ivory"),
    "pencil.webp": lambda: painted(strokes(), "#bbb", "#eee"),
    "only alpha.png": lambda: painted(strokes(), (0, 0, 0, 255), (0, 0, 0, 0), "RGBA"),
    "white on transparent.png": lambda: painted(strokes(), (255, 255, 255, 255), (255, 255, 255, 0), "RGBA"),
    "grey and alpha.png": lambda: painted(strokes(), (0, 255), (0, 0), "LA"),
    "palette.png": transparent_palette,
    "cmyk.jpg": lambda: painted(strokes(), "black", "white").convert("CMYK"),
    "one bit.bmp": lambda: ImageOps.invert(strokes()).convert("1"),
    "16 bits.png": lambda: Image.fromarray(60_000 - np.asarray(strokes()).astype(np.uint16) * 200),
    "16 bits.tiff": lambda: Image.fromarray(60_000 - np.asarray(strokes()).astype(np.uint16) * 200),
    "hairline.png": lambda: ImageOps.invert(strokes(width=2)),
    "fat marker.png": lambda: ImageOps.invert(strokes(width=42)),
    "corner.png": lambda: ImageOps.invert(strokes(canvas=(900, 700), corner=(8, 6), size=50, width=4)),
    "no margin.png": lambda: ImageOps.invert(strokes().crop(strokes().getbbox())),
}


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_file_is_read(name, trained, tmp_path):
    KINDS[name]().save(tmp_path / name)
    assert jd.predict(trained, tmp_path / name).labels == ["2"]


@pytest.mark.parametrize("digit", STROKES)
@pytest.mark.parametrize("ruled", [False, True])
def test_shadow_grain_specks_and_rules_are_dropped_and_two_strokes_kept(digit, ruled, trained):
    mask = strokes(digit, canvas=(900, 700), corner=(200, 330), size=150, width=6)
    seen, clean = (from_picture(trained, picture).ravel() for picture in (photographed(mask, ruled), mask))
    assert np.corrcoef(seen, clean)[0, 1] > 0.75
    assert jd.predict(trained, photographed(mask, ruled)).labels == [digit]


def test_part_of_a_neighbour_is_dropped(trained):
    crowded = strokes("7")
    crowded.paste(strokes("2").crop((150, 0, 210, 280)).resize((35, 280)), (0, 0))
    np.testing.assert_array_equal(from_picture(trained, crowded), from_picture(trained, strokes("7")))


def test_the_result_has_the_form_of_mnist(trained):
    image = from_picture(trained, KINDS["corner.png"]())[..., 0]
    assert np.count_nonzero(image.any(axis=1)) == 20
    assert all(abs(np.average(range(28), weights=image.sum(axis=axis)) - 14) <= 0.5 for axis in (0, 1))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_undone(orientation, tmp_path):
    upright = strokes(canvas=(280, 240))
    undo = {
        2: "FLIP_LEFT_RIGHT",
        3: "ROTATE_180",
        4: "FLIP_TOP_BOTTOM",
        5: "TRANSPOSE",
        6: "ROTATE_90",
        7: "TRANSVERSE",
        8: "ROTATE_270",
    }
    stored = upright.transpose(Image.Transpose[undo[orientation]]) if orientation > 1 else upright
    (exif := Image.Exif())[0x0112] = orientation
    stored.save(tmp_path / "a.jpg", exif=exif)
    assert pictures.picture_size(tmp_path / "a.jpg") == (240, 280)
    assert np.abs(pictures.read_picture(tmp_path / "a.jpg", 999)[..., 0] - np.asarray(upright, int)).mean() < 2


def test_an_mnist_image_gives_the_same_answer_as_its_array(trained, mnist):
    images = mnist.test.images[:256]
    from_files = jd.predict(trained, [Image.fromarray(image[..., 0]) for image in images])
    np.testing.assert_array_equal(from_files.probabilities, jd.predict(trained, images).probabilities)


def test_arrays_in_other_forms_give_the_same_answer(trained, mnist):
    images, expected = mnist.test.images[:4], ["7", "2", "1", "0"]
    for form in (
        images / 255,
        images * 1.0,
        images[..., 0],
        images.reshape(4, -1),
        images.transpose(0, 3, 1, 2),
        255 - images,
    ):
        assert jd.predict(trained, form).labels == expected
    assert jd.predict(trained, images[0]).labels == jd.predict(trained, images[0, ..., 0]).labels == ["7"]


def test_a_blank_picture_gives_no_digit(trained):
    blanks = [
        Image.new("RGB", (50, 50), "white"),
        Image.new("RGBA", (50, 50)),
        Image.new("L", (28, 28)),
        Image.new("L", (1, 1)),
    ]
    blanks += [photographed(Image.new("L", (900, 700)), ruled) for ruled in (False, True)]
    assert jd.predict(trained, blanks).labels == [None] * 6


def test_unusable_files_are_named(trained, tmp_path, monkeypatch):
    strokes().save(tmp_path / "big.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "big.png").read_bytes()[:300])
    (tmp_path / "text.png").write_text("hello")
    for name in ("cut.png", "text.png", "missing.png"):
        with pytest.raises(jd.InputError, match=name):
            jd.predict(trained, tmp_path / name)
    monkeypatch.setattr(pictures, "MOST_PIXELS", 1000)
    with pytest.raises(jd.InputError, match=r"big\.png has 280 x 280 pixels"):
        jd.predict(trained, tmp_path / "big.png")


def test_a_turned_heic_is_read_upright(trained):
    path = Path(__file__).parent / "files" / "seven-turned.heic"
    assert pictures.read_picture(path, 999).shape == (*pictures.picture_size(path), 3) == (160, 128, 3)
    assert jd.predict(trained, path).labels == ["7"]


@pytest.mark.parametrize(
    ("shape", "count"), [((3, 32, 32), 1), ((32, 32, 3), 1), ((50, 60, 4), 1), ((5, 32, 32), 5), ((300, 784), 300)]
)
def test_arrays_are_counted_rightly_for_a_colour_model(shape, count):
    classifier = jd.Classifier(jd.get_model("mlp", input_shape=(32, 32, 3), classes=2), {}, ("a", "b"))
    assert from_array(classifier, np.full(shape, 9, np.uint8)).shape == (count, 32, 32, 3)
