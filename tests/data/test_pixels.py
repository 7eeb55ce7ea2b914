"""One scale for a data set, which its model applies to all that it is given."""

import struct
import zlib

import jax
import numpy as np
import pytest
from helpers import write_pictures
from hypothesis import given
from hypothesis.extra.numpy import arrays, floating_dtypes, integer_dtypes, unsigned_integer_dtypes
from PIL import Image

import jaxdigits as jd

IMAGES = np.random.default_rng(0).integers(256, size=(40, 8, 8, 1), dtype=np.uint8)
LABELS = np.arange(40) % 2
SMALL = jd.get_recipe("mlp", model=jd.get_model("mlp", input_shape=(8, 8, 1)), epochs=1, validation=0)
FORMS = {
    "10 bits": np.rint(IMAGES * (1023 / 255)).astype(np.uint16),
    "12 bits": np.rint(IMAGES * (4095 / 255)).astype(np.int32),
    "offset": IMAGES.astype(np.uint16) * 4 + 30_000,
    "signed": IMAGES / 127.5 - 1,
    "standardised": (IMAGES - IMAGES.mean()) / IMAGES.std(),
    "percent": (IMAGES / 2550 * 100).astype(np.float32),
    "int8": (IMAGES - 128.0).astype(np.int8),
}


def worst(a, b):
    return abs(a.astype(int) - b).max()


@pytest.mark.parametrize("form", FORMS)
def test_any_range_keeps_its_detail_and_is_applied_again(form, tmp_path):
    data = jd.load_data((values := FORMS[form], LABELS))
    assert worst(data.train.images, IMAGES) <= 1
    jd.save(jd.fit(SMALL, data), tmp_path / "m")
    model, dim = jd.load(tmp_path / "m"), np.sort(values.ravel())[:64].reshape(1, 8, 8, 1)
    assert np.array_equal(jd.predict(model, values).inputs, data.train.images)
    assert np.array_equal(jd.predict(model, IMAGES).inputs, IMAGES)
    alone, among = (jd.predict(model, each).inputs[0] for each in (dim, np.concatenate([dim, values])))
    assert np.array_equal(alone, among)
    assert alone.max() < 16
    scored = jd.evaluate(model, jd.load_data((dim, [0])))
    np.testing.assert_allclose(scored.probabilities, jd.predict(model, dim).probabilities, atol=0.02)
    jd.export(model, tmp_path / "m.jax")
    exported = jax.export.deserialize(bytearray((tmp_path / "m.jax").read_bytes()))
    expected = jd.predict(model, values).probabilities
    np.testing.assert_allclose(exported.call(values.astype(np.float32))[1], expected, atol=0.005)
    np.testing.assert_allclose(exported.call(jd.preprocess(model, values))[1], expected, atol=1e-5)


@pytest.mark.parametrize("values", [FORMS["signed"].astype(np.float32), IMAGES // 15 - IMAGES // 255])
def test_onnx_applies_the_scale(values, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    jd.export(run := jd.fit(SMALL, (values, LABELS)), tmp_path / "m.onnx")
    (found,) = runtime.InferenceSession(tmp_path / "m.onnx").run(["probabilities"], {"images": np.float32(values)})
    np.testing.assert_allclose(found, jd.predict(run, values).probabilities, atol=0.005)


def test_a_stray_value_does_not_set_the_scale():
    (values := FORMS["signed"].copy())[3, 2, 1] = 40
    assert np.count_nonzero(jd.load_data((values, LABELS)).train.images != IMAGES) == 1


@pytest.mark.parametrize("bright", [IMAGES, IMAGES * np.uint16(257), IMAGES * 0.999])
def test_a_dim_test_split_has_the_scale_of_the_rest(bright):
    dim = (bright / 255).astype(bright.dtype)
    assert jd.load_data((bright, LABELS), test=(dim, LABELS)).test.images.max() == 1


def test_rare_bright_spots_are_kept_and_a_stuck_pixel_is_not():
    spots, stuck = np.tile(IMAGES.astype(np.uint16) + 400, (1, 16, 16, 1)), FORMS["10 bits"].copy()
    spots[::2, 5, 5], stuck[:, 0, 0] = 4000, 65535
    assert np.count_nonzero(jd.load_data((spots, LABELS)).train.images > 200) == 20
    assert worst(jd.load_data((stuck, LABELS)).train.images[:, 1:], IMAGES[:, 1:]) <= 1


def test_a_model_takes_flat_rows_like_its_data_and_floats_up_to_one():
    run = jd.fit(jd.get_recipe("mlp", epochs=1), (FORMS["signed"].reshape(40, 64), LABELS))
    assert np.array_equal(jd.predict(run, IMAGES.reshape(40, 64) / 255).inputs, jd.predict(run, IMAGES).inputs)


def test_splits_in_two_usual_forms_agree():
    for train, test in ((IMAGES, IMAGES / 255), (IMAGES / 255, IMAGES), (IMAGES * 1.0, IMAGES / 255)):
        data = jd.load_data((train, LABELS), test=(test, LABELS))
        assert np.array_equal(data.train.images, data.test.images)


@pytest.mark.parametrize(
    ("name", "factor", "dtype"), [("png", 4, np.uint16), ("tiff", 16, np.uint16), ("tiff", 0.004, "f4")]
)
def test_deep_pictures_keep_their_detail_on_one_scale(tmp_path, name, factor, dtype):
    shown = np.concatenate([IMAGES[:-1], IMAGES[-1:] // 20])
    write_pictures(
        tmp_path, {f"{i // 20}/{i:02}.{name}": (x * float(factor)).astype(dtype) for i, x in enumerate(shown)}
    )
    data = jd.load_data(tmp_path)
    assert worst(data.train.images, shown) <= 5
    assert np.array_equal(jd.predict(jd.fit(SMALL, data), data.train.files).inputs, data.train.images)


def test_deep_colour_keeps_its_detail(tmp_path):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    colours = IMAGES[:3, ..., 0].transpose(1, 2, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in colours.astype(int) * 4)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0))
    (tmp_path / "a").mkdir()
    (tmp_path / "a/1.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )
    assert worst(jd.load_data(tmp_path).train.images[0], colours) <= 1


@pytest.mark.parametrize("dtype", [float, np.uint8])
def test_digits_from_0_to_16_give_the_same_answers(dtype, digits, ready):
    coarse = np.rint(digits.test.images / 255 * 16)
    same = np.rint(coarse * 255 / 16).astype(np.uint8)
    assert np.array_equal(jd.load_data((coarse.astype(dtype), digits.test.labels)).train.images, same)
    assert jd.predict(ready, coarse.astype(dtype)).labels == jd.predict(ready, same).labels


def test_values_that_fit_no_scale_are_refused():
    run = jd.fit(SMALL, (FORMS["10 bits"], LABELS))
    with pytest.raises(jd.InputError, match="0 to 4095, but the training images ran from 0 to 1023"):
        jd.predict(run, FORMS["12 bits"])
    with pytest.raises(jd.InputError, match="Scale them"):
        jd.predict(jd.fit(SMALL, (IMAGES, LABELS)), FORMS["10 bits"])


def test_batches_share_the_scale_of_the_first():
    run = jd.fit(SMALL, [(FORMS["10 bits"], LABELS)], validation=(FORMS["10 bits"] // 8, LABELS))
    assert (run.reading.scale[:2], run.validation.images.max()) == ((0, 1023), 32)


def test_auto_tells_classes_apart_by_brightness():
    labels = np.arange(150) % 3
    images = np.random.default_rng(0).normal(60 + 60 * labels[:, None, None], 15, (150, 12, 12)).clip(0, 255)
    assert jd.fit(jd.get_recipe("auto", epochs=10), (images.astype(np.uint8), labels)).validation_accuracy == 1


def test_an_image_has_one_answer_however_it_arrives(ready, digits, tmp_path):
    images = np.stack([np.roll(image, (i % 7 - 3, 4), (0, 1)) for i, image in enumerate(digits.test.images[:20])])
    write_pictures(tmp_path, {f"{i:02}.png": x for i, x in enumerate(images)})
    expected = jd.predict(ready, sorted(tmp_path.iterdir()))
    assert np.mean(np.array(expected.labels, int) == digits.test.labels[:20]) > 0.9
    for batch in (images, images / 255, np.concatenate([images, 255 - images]), images[:1]):
        assert np.array_equal(jd.predict(ready, batch).inputs[:20], expected.inputs[: len(batch)])


@pytest.mark.parametrize("name", ["a.tiff", "a.png", "a.webp"])
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_a_turned_picture_is_sized_upright(tmp_path, name, compression):
    upright, exif = np.hstack(IMAGES[:12, ..., 0]), Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "class").mkdir()
    Image.fromarray(np.rot90(upright)).save(
        tmp_path / "class" / name, exif=exif, compression=compression, lossless=True
    )
    assert jd.load_data(tmp_path).shape == (8, 48, 1)
    assert np.array_equal(jd.load_data(tmp_path, shape=(8, 96, 1)).train.images[0, ..., 0], upright)


@given(arrays(integer_dtypes() | unsigned_integer_dtypes() | floating_dtypes(), (3, 2, 2)))
def test_any_finite_values_keep_their_order(values):
    if not np.isfinite(values).all() or abs(values.astype(float)).max() > 1e30:
        return
    levels = jd.load_data((values, [0, 1, 0])).train.images.ravel()
    assert (np.diff(levels[values.ravel().argsort()].astype(int)) >= 0).all()
