"""Every kind of picture of a digit gives that digit."""

import numpy as np
import pillow_heif
import pytest
from drawings import STROKES, painted, photographed, strokes
from helpers import FILES
from PIL import Image, ImageDraw, ImageOps

import jaxdigits as jd
from jaxdigits.data import pictures
from jaxdigits.inference.inputs import from_array, from_picture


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
def test_every_kind_of_file_is_read(name, ready, tmp_path):
    KINDS[name]().save(tmp_path / name)
    assert jd.predict(ready, tmp_path / name).labels == ["2"]


@pytest.mark.parametrize("digit", STROKES)
@pytest.mark.parametrize("ruled", [False, True])
def test_shadow_grain_specks_and_rules_are_dropped_and_two_strokes_kept(digit, ruled, ready):
    mask = strokes(digit, canvas=(900, 700), corner=(200, 330), size=150, width=6)
    seen, clean = (from_picture(ready, picture).ravel() for picture in (photographed(mask, ruled), mask))
    assert np.corrcoef(seen, clean)[0, 1] > (0.5 if digit == "1" else 0.75)  # one pixel aside halves a thin line
    assert jd.predict(ready, photographed(mask, ruled)).labels == [digit]


def test_part_of_a_neighbour_is_dropped(ready):
    crowded = strokes("7")
    crowded.paste(strokes("2").crop((150, 0, 210, 280)).resize((35, 280)), (0, 0))
    np.testing.assert_array_equal(from_picture(ready, crowded), from_picture(ready, strokes("7")))


def test_the_result_has_the_form_of_mnist(ready):
    image = from_picture(ready, KINDS["corner.png"]())[..., 0]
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


def test_an_mnist_image_gives_the_same_answer_as_its_array(ready, mnist):
    images = mnist.test.images[:256]
    from_files = jd.predict(ready, [Image.fromarray(image[..., 0]) for image in images])
    np.testing.assert_array_equal(from_files.probabilities, jd.predict(ready, images).probabilities)


def test_arrays_in_other_forms_give_the_same_answer(ready, mnist):
    images, expected = mnist.test.images[:4], ["7", "2", "1", "0"]
    for form in (
        images / 255,
        images * 1.0,
        images[..., 0],
        images.reshape(4, -1),
        images.transpose(0, 3, 1, 2),
        255 - images,
    ):
        assert jd.predict(ready, form).labels == expected
    assert jd.predict(ready, images[0]).labels == jd.predict(ready, images[0, ..., 0]).labels == ["7"]


def test_a_blank_picture_gives_no_digit(ready):
    blanks = [
        Image.new("RGB", (50, 50), "white"),
        Image.new("RGBA", (50, 50)),
        Image.new("L", (28, 28)),
        Image.new("L", (1, 1)),
    ]
    blanks += [photographed(Image.new("L", (900, 700)), ruled) for ruled in (False, True)]
    assert jd.predict(ready, blanks).labels == [None] * 6


def test_unusable_files_are_named(ready, tmp_path, monkeypatch):
    strokes().save(tmp_path / "big.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "big.png").read_bytes()[:300])
    (tmp_path / "text.png").write_text("hello")
    for name in ("cut.png", "text.png", "missing.png"):
        with pytest.raises(jd.InputError, match=name):
            jd.predict(ready, tmp_path / name)
    monkeypatch.setattr(pictures, "MAX_PIXELS", 1000)
    with pytest.raises(jd.InputError, match=r"big\.png has 280 x 280 pixels"):
        jd.predict(ready, tmp_path / "big.png")


def test_a_turned_heic_is_read_upright(ready):
    path = FILES / "seven-turned.heic"
    assert pictures.read_picture(path, 999).shape == (*pictures.picture_size(path), 3) == (160, 128, 3)
    assert jd.predict(ready, path).labels == ["7"]


def test_a_heic_is_read_at_full_size_and_not_from_its_thumbnail(tmp_path):
    pillow_heif.from_pillow(strokes().convert("RGB")).save(tmp_path / "a.heic", thumbnails=[64])
    assert pillow_heif.open_heif(tmp_path / "a.heic").info["thumbnails"] == [64]
    assert pictures.read_picture(tmp_path / "a.heic", 32).shape == (280, 280, 3)


@pytest.mark.parametrize(
    ("shape", "count"), [((3, 32, 32), 1), ((32, 32, 3), 1), ((50, 60, 4), 1), ((5, 32, 32), 5), ((300, 784), 300)]
)
def test_arrays_are_counted_rightly_for_a_colour_model(shape, count):
    classifier = jd.Classifier(jd.get_model("mlp", input_shape=(32, 32, 3), classes=2), {}, ("a", "b"))
    assert from_array(classifier, np.full(shape, 9, np.uint8)).shape == (count, 32, 32, 3)


@pytest.mark.parametrize("digit", STROKES)
def test_a_stroke_across_the_whole_canvas_is_no_rule(digit, ready):
    large = strokes(digit, canvas=(230, 280), corner=(20, 10), size=260, width=10)
    assert jd.predict(ready, [large, large.resize((280, 280))]).labels == [digit] * 2


def test_the_box_of_a_form_is_dropped(ready):
    boxed = strokes("2", canvas=(90, 90), corner=(28, 22), size=45, width=3)
    plain = from_picture(ready, boxed)
    ImageDraw.Draw(boxed).rectangle((6, 6, 83, 83), outline=255, width=2)
    np.testing.assert_array_equal(from_picture(ready, boxed), plain)


def test_a_model_trained_on_mnist_takes_the_same_path(trained):
    assert jd.predict(trained, photographed(strokes("2", canvas=(900, 700), width=6))).labels == ["2"]
