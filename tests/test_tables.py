import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxdigits as jd
from jaxdigits.data.load import read_images

HEADINGS = [f"pixel{index}" for index in range(784)]


@pytest.fixture(scope="module")
def sample(mnist):
    return mnist.train.take(np.arange(30))


@pytest.fixture
def clean(sample):
    return [
        ",".join(map(str, [label, *image.ravel()])) for image, label in zip(sample.images, sample.labels, strict=True)
    ]


def load(folder, lines, **options):
    (folder / "table.csv").write_text("\n".join(lines), "utf-8")
    return jd.load_data(folder / "table.csv", **options)


@given(
    header=st.sampled_from([None, "label", "Label", " CLASS ", "Ziffer"]),
    headings=st.sampled_from(
        [HEADINGS, list(map(str, range(784))), [f"{r}x{c}" for r in range(1, 29) for c in range(1, 29)]]
    ),
    separator=st.sampled_from(",;\t"),
    flags=st.fixed_dictionaries(
        dict.fromkeys(
            ["last", "unit", "index", "comma", "bom", "gaps", "title", "crlf", "quoted", "trailing"], st.booleans()
        )
    ),
)
def test_every_way_of_saving_gives_the_same_arrays(tmp_path_factory, sample, header, headings, separator, flags):
    def pixel(value):
        text = f"{value / 255:.4f}" if flags["unit"] else str(value)
        return text.replace(".", ",") if flags["comma"] and separator != "," else text

    rows = [(str(i), str(sample.labels[i]), list(map(pixel, image.ravel()))) for i, image in enumerate(sample.images)]
    lines = []
    for index, label, pixels in [("", header, headings)] * bool(header) + rows:
        cells = [index] * flags["index"] + ([*pixels, label] if flags["last"] else [label, *pixels])
        lines.append(
            separator.join(f'"{cell}"' if flags["quoted"] else cell for cell in cells) + separator * flags["trailing"]
        )
    if flags["gaps"]:
        lines = ["", *lines[:5], separator * 784, " ", *lines[5:], "", ""]
    text = "\ufeff" * flags["bom"] + ("\r\n" if flags["crlf"] else "\n").join(
        ["My digits, 2026"] * flags["title"] + lines
    )
    (path := tmp_path_factory.mktemp("table") / "digits.CSV").write_bytes(text.encode())
    data = jd.load_data(path)
    np.testing.assert_array_equal(data.train.images, sample.images)
    np.testing.assert_array_equal(data.train.labels, sample.labels)
    assert data.test is None


@pytest.mark.parametrize("header", [[], [",".join(HEADINGS)], [",".join(map(str, range(784)))]])
def test_a_table_without_labels_can_be_classified_but_not_trained_on(tmp_path, sample, clean, header):
    with pytest.raises(jd.InputError, match="no labels"):
        load(tmp_path, header + [line.split(",", 1)[1] for line in clean])
    np.testing.assert_array_equal(read_images(tmp_path / "table.csv"), sample.images)


def test_a_kaggle_folder_trains_on_its_labelled_file(tmp_path, clean):
    (tmp_path / "train.csv.gz").write_bytes(gzip.compress("\n".join(clean).encode()))
    (tmp_path / "test.csv").write_text("\n".join(line.split(",", 1)[1] for line in clean))
    (tmp_path / "sample_submission.csv").write_text("ImageId,Label\n1,0\n")
    data = jd.load_data(tmp_path)
    assert (len(data.train), data.test) == (30, None)


def test_names_as_labels_and_a_group_column(tmp_path):
    data = load(tmp_path, ["Writer,label,p1,p0,p2,p3", 'ann,"cat, big",2,1,3,4', "bo,dog,6,5,7,8"], groups="writer")
    assert (data.class_names, data.train.groups.tolist()) == (("cat, big", "dog"), ["ann", "bo"])
    assert data.train.images.ravel().tolist() == list(range(1, 9))


def test_one_row_of_each_digit_is_not_taken_for_an_index(tmp_path, clean):
    assert load(
        tmp_path, [f"{digit},{clean[0].split(',', 1)[1]}" for digit in range(10)]
    ).train.labels.tolist() == list(range(10))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: [*lines[:3], "", lines[3][:700], *lines[4:]], "Line 5 .* columns"),
        (lambda lines: [*lines, "7,0,0"], "Line 31 .* 3 columns"),
        (lambda lines: ["7,0,0", *lines], "has 3"),
        (lambda lines: [lines[0], lines[1].replace(",0,0,0,", ",0,0,x,", 1)], "Line 2, column 4 .*'x'"),
        (lambda lines: [lines[0], lines[1].replace(",0,0,0,", ",0,0,nan,", 1)], "Line 2 .* not a number"),
        (lambda lines: [lines[0], lines[1][1:]], "Line 2 .* no label"),
        (lambda lines: [lines[0], f"-1{lines[1][1:]}"], "label -1"),
        (lambda lines: [line + ",0,0,0" for line in lines], "no square"),
        (
            lambda lines: [f"{line[:-2]},{index % 7 + 3}" for index, line in enumerate(lines)],
            "first column or the last",
        ),
        (lambda lines: [",".join(["label", *HEADINGS])], "no rows"),
        (lambda lines: [*lines[:3], lines[3][:-1] + '"0', *lines[4:]], "Line 4 .* quote"),
        (lambda lines: [*lines, f'"{lines[0]}'], "Line 31 .* quote"),
        (lambda lines: [], "not a table"),
    ],
)
def test_a_damaged_or_ambiguous_table_is_explained(tmp_path, clean, damage, message):
    with pytest.raises(jd.InputError, match=message):
        load(tmp_path, damage(clean))


@pytest.mark.parametrize("word", ["NA", "nan", "#DIV/0!", "mean", ""])
def test_a_stand_in_for_a_label_is_no_class(tmp_path, clean, word):
    with pytest.raises(jd.InputError, match=r"Line 1 .* no label"):
        load(tmp_path, [word + clean[0][1:], *clean[1:]])


def test_a_cut_off_last_row_is_not_taken_for_a_note(tmp_path, clean):
    named = [f"d{line}" for line in clean]
    assert len(load(tmp_path, [*named, "Exported by hand"]).train) == 30
    with pytest.raises(jd.InputError, match="Line 31"):
        load(tmp_path, [*named, "d5,0"])
