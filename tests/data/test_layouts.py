"""Pictures are labelled by their real classes, wherever those are written, or are refused."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import write_pictures
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxdigits as jd

PETS = {"a1": "cat", "a2": "dog", "a3": "cat", "a4": "dog"}


def write(root, *names):
    """A picture's pixels follow from its name without the folders."""
    pixels = {name: np.random.default_rng([*Path(name).stem.encode()]).integers(256, size=(6, 6)) for name in names}
    return write_pictures(root, {name: each.astype(np.uint8) for name, each in pixels.items()})


def read(source, **options):
    data = jd.load_data(source, **options)
    return {
        part: {Path(file).stem: data.class_names[label] for file, label in zip(split.files, split.labels, strict=True)}
        for part, split in data.splits.items()
    }


@pytest.mark.parametrize(
    "names",
    [
        ("cat/1.png", "dog/2.png", "test/cat/3.png"),
        ("seg_train/seg_train/cat/1.png", "seg_train/seg_train/dog/2.png", "seg_test/seg_test/cat/3.png"),
        ("train/cat/1.png", "train/dog/2.png", "test/cat/3.png", "seg_pred/seg_pred/4.png", "val/val/5.png"),
        ("cat/train/1.png", "dog/train/2.png", "cat/test/3.png"),
        ("data/cat/1.png", "data/dog/2.png", "test/cat/3.png"),
        ("wrapper/train/images/cat/1.png", "wrapper/train/images/dog/2.png", "wrapper/test/images/cat/3.png"),
    ],
)
def test_a_split_is_never_a_class(tmp_path, names):
    assert read(write(tmp_path, *names)) == {"train": {"1": "cat", "2": "dog"}, "test": {"3": "cat"}}


@pytest.mark.parametrize(
    "names",
    [
        ("cat/1.png", "dog/2.png", "test/3.png"),
        ("images_part_1/1.png", "images_part_2/2.png"),
        ("train/1.png", "test/2.png", "unlabeled/3.png"),
        ("cat/1.png", "dog/2.png", "unlabelled/3.png"),
        ("ann/0/1.png", "ann/1/2.png", "bo/0/3.png", "bo/1/4.png"),
        ("cat/1.png", "dog/2.png", "more/cat/3.png", "more/dog/4.png"),
        ("trainset/1.png", "testset/2.png"),
        ("0/1.png", "1/2.png", "my_test/3.png"),
        ("car/saloon/1.png", "train/steam/2.png"),
        ("S005/001/S005_001_00000001.png", "S010/001/S010_001_00000001.png"),
    ],
)
def test_folders_that_may_be_no_classes_are_refused_unless_the_user_says_so(tmp_path, names):
    with pytest.raises(jd.InputError, match=r"--labels|Move it"):
        jd.load_data(write(tmp_path, *names))
    if "more" not in names[-1]:
        assert set(jd.load_data(tmp_path, labels="folders").class_names) == {Path(name).parts[0] for name in names}


def test_the_pattern_in_the_message_takes_the_inner_folders(tmp_path):
    write(tmp_path, "ann/0/1.png", "ann/1/2.png", "bo/0/3.png", "bo/1/4.png")
    assert read(tmp_path, labels="/([^/]+)/[^/]+$") == {"train": {"1": "0", "2": "1", "3": "0", "4": "1"}}


@pytest.mark.parametrize("places", [("CK+48", "ck/CK+48"), (".", "CK+48"), ("CK+48", "CK+48/CK+48")])
def test_ck_plus_that_lies_there_twice_is_read_once(tmp_path, places):
    names = "anger/S010_004_00000017.png", "happy/S011_006_00000013.png"
    data = jd.load_data(write(tmp_path, *(f"{place}/{name}" for place in places for name in names)))
    assert (data.class_names, data.train.groups.tolist()) == (("anger", "happy"), ["S010", "S011"])


def test_ck_plus_as_distributed_gives_the_last_frames_by_subject(tmp_path):
    clips = {("S005", "001"): 3, ("S010", "002"): 7, ("S010", "001"): None}
    for (subject, clip), emotion in clips.items():
        write(tmp_path, *(f"cohn-kanade-images/{subject}/{clip}/{subject}_{clip}_{n:08}.png" for n in range(1, 12)))
        (folder := tmp_path / "Emotion" / subject / clip).mkdir(parents=True)
        if emotion:
            (folder / f"{subject}_{clip}_00000011_emotion.txt").write_text(f"   {emotion:.7e}\n")
    data = jd.load_data(tmp_path)
    assert (data.class_names, data.train.groups.tolist()) == (("disgust", "surprise"), ["S005"] * 3 + ["S010"] * 3)
    assert [int(Path(file).stem[-2:]) for file in data.train.files] == [9, 10, 11] * 2


@settings(max_examples=60)
@given(
    header=st.sampled_from([None, ("file", "label"), ("Image_ID", "Breed"), ("Datei", "Klasse")]),
    cell=st.sampled_from(
        ["{stem}", "{stem}.png", "{stem}.PNG", "{folder}/{stem}.png", "C:\\Ann\\{folder}\\{stem}.png"]
    ),
    separator=st.sampled_from(",;\t"),
    flags=st.fixed_dictionaries(dict.fromkeys(["swap", "title", "gaps", "quoted", "named"], st.booleans())),
)
def test_a_table_of_names_however_it_is_written(tmp_path_factory, header, cell, separator, flags):
    folders = {stem: f"images_part_{1 + index // 2}" for index, stem in enumerate(PETS)}
    root = write(tmp_path_factory.mktemp("listed"), *(f"{folder}/{stem}.png" for stem, folder in folders.items()))
    rows = [header] * bool(header) + [(cell.format(stem=stem, folder=folders[stem]), PETS[stem]) for stem in PETS]
    lines = [separator.join(f'"{x}"' if flags["quoted"] else x for x in row[:: 1 - 2 * flags["swap"]]) for row in rows]
    lines = ["Our pets"] * flags["title"] + lines[:2] + ["", separator] * flags["gaps"] + lines[2:]
    (root / "labels.csv").write_text("\n".join(lines), "utf-8")
    assert read(root / "labels.csv" if flags["named"] else root) == {"train": PETS}


def test_a_table_of_names_gives_splits_and_groups_and_needs_a_plain_label(tmp_path):
    rows = [f"{stem},{label},{n},p{n},{'test' if n == 3 else 'train'}" for n, (stem, label) in enumerate(PETS.items())]
    (write(tmp_path, *(f"x/{stem}.png" for stem in PETS)) / "meta.csv").write_text(
        "\n".join(["id,dx,age,who,split", *rows])
    )
    with pytest.raises(jd.InputError, match=r"'dx', 'age', 'who'.*--labels"):
        jd.load_data(tmp_path)
    assert read(tmp_path, labels="dx")["test"] == {"a4": "dog"}
    assert jd.load_data(tmp_path, labels="dx", groups="who").train.groups.tolist() == ["p0", "p1", "p2"]


def test_a_competitions_folder(tmp_path):
    write(tmp_path, *(f"{part}/{n}.png" for part in ("train", "test") for n in range(3)))
    (tmp_path / "train.csv").write_text("id,label\n0,2\n1,0\n2,2\n")
    (tmp_path / "test.csv").write_text("id\n0\n1\n2\n")
    (tmp_path / "sample_submission.csv").write_text("id,label\n0,0\n1,0\n2,0\n")
    assert read(tmp_path) == {"train": {"0": "2", "1": "0", "2": "2"}}
    assert all(Path(file).parent.name == "train" for file in jd.load_data(tmp_path).train.files)


def test_class_folders_keep_their_names_beside_a_table_that_numbers_them(tmp_path):
    write(tmp_path, *(f"{label}/{stem}.png" for stem, label in PETS.items()))
    (tmp_path / "info.csv").write_text("file,label\na1.png,0\na2.png,1\na3.png,0\na4.png,1\n")
    assert read(tmp_path) == {"train": PETS}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a0.png,cat\na1.png,cat\na2.png,dog", "Line 2 .*'a0.png', which is not below"),
        ("a1.png,cat\na2.png,\n", "Line 3 .* no label"),
        ("a1.png,cat\na2.png,dog,big\n", "Line 3 .* 3 columns"),
        ("a1.png,cat\ntwin.png,dog\n", "Line 3 .* could be"),
    ],
)
def test_a_wrong_row_in_a_table_of_names_is_named(tmp_path, rows, message):
    (write(tmp_path, "part1/a1.png", "part1/a2.png", "part1/twin.png", "part2/twin.png") / "t.csv").write_text(
        f"file,label\n{rows}"
    )
    with pytest.raises(jd.InputError, match=message):
        jd.load_data(tmp_path)


def test_a_table_that_contradicts_class_folders_is_refused_and_notes_are_passed_over(tmp_path):
    write(tmp_path, *(f"{label}/{stem}.png" for stem, label in PETS.items()))
    (tmp_path / "sizes.csv").write_text("file,width,height\na1.png,6,6\na2.png,6,6\n")
    (tmp_path / "notes.txt").write_bytes("Voilà a1.png".encode("cp1252"))
    (tmp_path / "answers.csv").write_text("input,label,probability,doubtful,error\na1.png,dog,0.9,false,\n")
    assert read(tmp_path) == {"train": PETS}
    (tmp_path / "sources.csv").write_text("file,photographer\na1.png,Ann\na2.png,Ann\na3.png,Bo\na4.png,Bo\n")
    with pytest.raises(jd.InputError, match=r"its folders, or the column 'photographer'"):
        jd.load_data(tmp_path)
    assert read(tmp_path, labels="folders") == {"train": PETS}
    assert jd.load_data(tmp_path / "sources.csv").class_names == ("Ann", "Bo")


@pytest.mark.parametrize("labels", [("00000", "00001"), ("invalid", "valid")])
def test_class_folders_with_a_table_in_each_or_with_a_name_like_a_split(tmp_path, labels):
    for label in labels:
        write(tmp_path, f"{label}/1.png")
        if label.isdecimal():
            (tmp_path / label / "GT.csv").write_text(f"Filename;Width;ClassId\n1.png;6;{int(label)}\n")
    assert jd.load_data(tmp_path).class_names == labels


def test_labels_in_file_names_are_recorded_and_used_again(cli):
    write(Path("pets"), *(f"train/{label}.{n}.png" for label in ("cat", "dog") for n in range(5)), "test/1.png")
    write(Path("more"), "cat.7.png", "dog.8.png")
    write(Path("sorted"), "cat/9.png")
    trained = cli("train", "--data", "pets", "--labels", r"^([a-z]+)\.", "--recipe", "mlp", "--epochs", 1, "--out", "r")
    assert (
        r"2 classes (cat, dog) from the pattern '^([a-z]+)\\.'; 28x28x1 images; pixels from 0 to 255; 10 train"
        in trained.err
    )
    assert cli("train", "--resume", "r").status == 0
    for folder, count in (("more", 2), ("sorted", 1)):
        assert json.loads(cli("evaluate", "--model", "r", "--data", folder, "--json").out)["count"] == count
    with pytest.raises(jd.InputError, match=r"does not match .*dog\.8"):
        jd.load_data("more", labels="cat")


@pytest.mark.parametrize(
    ("command", "name"), [("train", "report.html"), ("sweep", "runs.csv"), ("train", "start.safetensors")]
)
def test_a_run_never_overwrites_the_users_files(cli, command, name):
    Path(name).write_text("mine")
    result = cli(command, "--model", "mlp", "--epochs", 0.1, "--out", ".")
    assert (result.status, name in result.err) == (1, True)
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]
