import gzip
from pathlib import Path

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


def with_header(clean, **columns):
    """The table with further columns, each a function of the row's number."""
    rows = [",".join([*(str(cell(n)) for cell in columns.values()), line]) for n, line in enumerate(clean)]
    return [",".join([*columns, "label", *HEADINGS]), *rows]


@pytest.mark.parametrize(
    ("heading", "words"),
    [
        ("split", "train val test"),
        ("Usage", "Training PublicTest PrivateTest"),
        ("set", "TRAIN Dev Test"),
        ("data_split", "train valid test"),
    ],
)
def test_a_column_of_splits_is_kept(tmp_path, sample, clean, heading, words):
    data = load(tmp_path, with_header(clean, **{heading: lambda n: words.split()[(n > 24) + (n > 27)]}))
    assert [len(split) for split in data.splits.values()] == [25, 3, 2]
    np.testing.assert_array_equal(data.test.images, sample.images[28:])
    assert len(read_images(tmp_path / "table.csv")) == 30
    with pytest.raises(jd.InputError, match=r"Line 2 .* '0' under 'split'"):
        load(tmp_path, with_header(clean, split=lambda n: n % 2))


@given(st.integers(2, 12), st.integers(2, 12), st.sampled_from(["{0}x{1}", "px_{0}_{1}", "x{1}y{0}"]), st.randoms())
def test_headings_give_the_shape_and_the_order(tmp_path_factory, height, width, heading, random):
    random.shuffle(places := list(np.ndindex(height, width)))
    image = np.arange(100, 100 + height * width, dtype=np.uint8).reshape(height, width)
    lines = [[heading.format(row + 1, column + 1) for row, column in places], [str(image[place]) for place in places]]
    data = load(tmp_path_factory.mktemp("table"), [",".join([*lines[0], "label"]), ",".join([*lines[1], "a"])])
    np.testing.assert_array_equal(data.train.images[0, ..., 0], image)


@pytest.mark.parametrize(
    "columns",
    [
        {"x": lambda n: n % 3, "y": lambda n: n % 2},
        {"y": lambda n: n / 7},
        {"y": lambda n: n % 5 * 28},
        {"source": lambda n: "ab"[n % 2]},
    ],
)
def test_a_column_that_may_be_no_label_must_be_named(tmp_path, sample, clean, columns):
    lines = with_header(clean, **columns)
    np.testing.assert_array_equal(load(tmp_path, lines).train.labels, sample.labels)
    without = [",".join(cell for n, cell in enumerate(line.split(",")) if n != len(columns)) for line in lines]
    with pytest.raises(jd.InputError, match="--labels"):
        load(tmp_path, without)
    assert len(read_images(tmp_path / "table.csv")) == 30
    if "source" in columns:
        assert load(tmp_path, without, labels="Source").class_names == ("a", "b")


def labelled(clean, labels):
    return with_header([label + line[1:] for label, line in zip(labels, clean, strict=False)])


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["01", "1", "1e1", "10"], ("01", "1", "10", "1e1")),
        (["1.0", "1", "2.000000000000000000e+00"], ("1", "2")),
        (["five"] * 9 + ["Five", "five.", "six"], ("five", "six")),
        (["a", "A"] * 5, ("A", "a")),
        (["a", "b"] * 9 + ["A", "B", "."], (".", "A", "B", "a", "b")),
        (['"two\nwords"', "one", '"one\n"'], ("one", "two words")),
    ],
)
def test_labels_are_merged_only_where_they_are_one_class(tmp_path, clean, labels, classes):
    assert load(tmp_path, labelled(clean, labels)).class_names == classes


@pytest.mark.parametrize("labels", [["five", "Five"] * 5, ["a", "b"] * 9 + ["A"]])
def test_spellings_that_may_be_two_classes_are_refused(tmp_path, clean, labels):
    with pytest.raises(jd.InputError, match="Spell them alike"):
        load(tmp_path, labelled(clean, labels))


def test_a_flag_gives_the_split_and_a_stray_word_is_named(tmp_path, clean):
    assert len(load(tmp_path, with_header(clean, is_test=lambda n: n > 27)).test) == 2
    with pytest.raises(jd.InputError, match=r"Line 31 .* 'extra' under 'set'"):
        load(tmp_path, with_header(clean, set=lambda n: "extra" if n == 29 else "train"))
    with pytest.raises(jd.InputError, match=r"Line 2 .* 'O', and all other rows have numbers"):
        load(tmp_path, labelled(clean, ["O", *"012" * 5]))


def test_headings_that_only_count_the_columns(tmp_path, sample, clean):
    data = load(tmp_path, [",".join(f"V{n}" for n in range(1, 786)), *clean])
    np.testing.assert_array_equal(data.train.labels, sample.labels)


def test_class_names_name_a_tables_numbers(tmp_path, sample, clean):
    data = load(tmp_path, clean, class_names="abcdefghij")
    assert (data.class_names[0], data.train.labels.tolist()) == ("a", sample.labels.tolist())


@pytest.mark.parametrize("word", ["Total", "", "135"])
def test_a_row_of_totals_is_left_out(tmp_path, sample, clean, word):
    totals = ",".join([word, *map(str, sample.images.sum(axis=0).ravel())])
    np.testing.assert_array_equal(load(tmp_path, [*with_header(clean), totals]).train.images, sample.images)


def test_fer2013_has_all_pixels_in_one_cell(tmp_path, sample):
    usage = ["Training"] * 27 + ["PublicTest", "PrivateTest", "PrivateTest"]
    rows = [
        f'{y},"{" ".join(map(str, x.ravel()))}",{u}'
        for x, y, u in zip(sample.images, sample.labels, usage, strict=True)
    ]
    for lines in (rows, [row.replace('"', "") for row in rows]):
        data = load(tmp_path, ["Faces, 2013", "emotion,pixels,Usage", *lines])
        np.testing.assert_array_equal(data.train.images, sample.images[:27])
        assert (len(data.validation), data.test.labels.tolist()) == (1, sample.labels[28:].tolist())
    with pytest.raises(jd.InputError, match="Line 3"):
        load(tmp_path, ["emotion,pixels,Usage", rows[0], rows[1].replace("0 0 ", "", 1)])


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
@pytest.mark.parametrize("header", [False, True])
def test_rows_of_colour_images_in_either_order(tmp_path, sample, axes, header):
    images = sample.images // np.array([1, 2, 5], np.uint8)
    rows = np.column_stack([sample.labels, images.transpose(axes).reshape(30, -1)])
    lines = [["label", *(f"pixel{n}" for n in range(2352))]] * header + rows.astype(str).tolist()
    np.testing.assert_array_equal(load(tmp_path, map(",".join, lines)).train.images, images)


def test_colours_in_headings_decide_what_the_pixels_cannot(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(200, 5, 5, 3), dtype=np.uint8)
    rows = [",".join(["a", *map(str, image.transpose(2, 0, 1).ravel())]) for image in images]
    header = ",".join(["label", *(f"{colour}{n}" for colour in "RGB" for n in range(25))])
    np.testing.assert_array_equal(load(tmp_path, [header, *rows]).train.images, images)
    with pytest.raises(jd.InputError, match="RGBRGB"):
        load(tmp_path, rows)


def test_a_submission_has_a_label_for_a_blank_row(cli, sample):
    np.savetxt("test.csv", [sample.images[0].ravel(), np.zeros(784)], "%d", ",")
    assert "no ink" in cli("infer", "test.csv", "--out", "s.csv", "--format", "kaggle").err
    assert Path("s.csv").read_text() == "ImageId,Label\n1,5\n2,0\n"
