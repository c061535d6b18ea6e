import re
import shlex
import shutil

import numpy as np
import pytest

from pacsmooth.data.convert import _read
from pacsmooth.data.fingerprint import fingerprint
from pacsmooth.data.groups.relations import named_groups, names_a_group
from pacsmooth.runtime.errors import InputError

COUNT = 48
ALL = range(COUNT)
PETS = ["cat", "dog"]
# Image i is a cat or a dog of patient i // 4.
FOURS = {frozenset(range(start, start + 4)) for start in range(0, COUNT, 4)}


def pet(i):
    return PETS[i % 2]


def part(i):
    return "test" if i % 4 > 1 else "train"


@pytest.fixture
def read(tmp_path):
    return lambda path: _read(str(path), path, None, tmp_path)


@pytest.fixture
def groups(read):
    """The sets of related images, each image known by its pixel."""

    def groups(path, choice="auto"):
        collection = read(path)
        relation = named_groups(str(path), collection, choice)
        if relation is None:
            return None
        found = {}
        for position, _, image in collection.images:
            found.setdefault(relation.ids[position], set()).add(int(image.flat[0]))
        return {frozenset(members) for members in found.values() if len(members) > 1}

    return groups


@pytest.fixture
def answers(groups):
    """Check that a source raises a question, and give the groups that its first advice leads to."""

    def answers(path, subject):
        with pytest.raises(InputError) as refusal:
            groups(path)
        line = str(refusal.value).splitlines()[-1]
        assert subject in line
        first, *_, last = (shlex.split(option)[1] for option in re.findall(r"`(--group [^`]+)`", line))
        assert groups(path, last) is None
        return groups(path, first)

    return answers


@pytest.fixture
def table(scatter):
    """A table in reverse order, with a function of the image for each further column."""

    def table(columns, label="label"):
        lines = [",".join(["path", label, *columns])]
        for i in reversed(ALL):
            lines.append(",".join([f"im/{i}.png", pet(i), *(f'"{cell(i)}"' for cell in columns.values())]))
        return scatter([f"im/{i}.png" for i in ALL], **{"list.csv": lines}) / "list.csv"

    return table


@pytest.fixture
def npz(tmp_path):
    def npz(in_parts=False, **others):
        x, y = np.arange(COUNT, dtype=np.uint8).reshape(-1, 1, 1), np.arange(COUNT) % 2
        split = {"x_train": x[:30], "y_train": y[:30], "x_test": x[30:], "y_test": y[30:]}
        np.savez(tmp_path / "d.npz", **(split if in_parts else {"x": x, "y": y}), **others)
        return tmp_path / "d.npz"

    return npz


def test_titles_that_name_groups():
    named = "PatientID|patient-no|PATIENTID|pid|subj|mrn|video|Patient #|id_patient|StudyInstanceUID|groups"
    named += "|source_video|video_name|test_patient_ids|pat_id|lesion_id|duplicate_group|Case Number|series"
    assert [title for title in named.split("|") if not names_a_group(title)] == []
    others = (
        "patient_age|video_fps|age_group|blood_group|num_lesions|has_lesion|frame_in_video|age_of_patient"
    )
    others += "|label|id|p|sub_class|lesion_type|staircase|width|"
    assert list(filter(names_a_group, others.split("|"))) == []


@pytest.mark.parametrize("title", ["patient_id", "Subject", "video", "group", "lesion"])
def test_a_column_is_used_and_is_not_the_label(table, groups, read, title):
    path = table({title: lambda i: f"X{i // 4}"}, label="diagnosis")
    assert groups(path) == FOURS
    assert read(path).classes == ("cat", "dog")


def test_spellings_of_one_id_and_blanks(table, groups):
    cells = ["12", "12.0", " 12", "012", "1.2E+01", "P1", "p-01", "", "", "NA", "NA", "1,200", "1200", "-12"]
    cells += ["Mary\tAnn", "maryann", "1-23", "12-3"]
    path = table({"patient": lambda i: cells[i] if i < len(cells) else f"q{i}"})
    assert groups(path) == {frozenset(range(5)), frozenset({5, 6}), frozenset({11, 12}), frozenset({14, 15})}


def test_columns_are_joined_transitively(table, groups, read):
    path = table({"patient": lambda i: i // 2, "lesion": lambda i: f"L{i // 4}" if i % 4 in (1, 2) else ""})
    assert groups(path) == FOURS
    assert named_groups("", read(path), "auto").title == "'patient' or 'lesion'"


def test_numbers_within_a_patient_and_arms_join_no_patients(table, groups):
    columns = {"patient": lambda i: i // 4, "study": lambda i: i % 4, "group": lambda i: "ab"[i // 24]}
    assert groups(table(columns | {"src_id": lambda i: i // 2})) == FOURS


def test_ids_that_join_everything_raise_a_question(table, answers):
    assert answers(table({"video": lambda i: i // 4, "person": lambda i: i % 4}), "'person'") == FOURS


@pytest.mark.parametrize("title", ["patient_label", "patient_id_x", "video_title", "volume_id", "mouse"])
def test_a_title_that_may_name_groups_is_a_question(table, groups, title):
    with pytest.raises(InputError, match=f"--group {title}"):
        groups(table({title: lambda i: i // 8}))


def test_ordinary_columns_raise_no_question(table, groups):
    titles = "width age patient_age video_fps fine_label class_id breed timestamp comment url xmin heart_rate"
    columns = dict.fromkeys(titles.split(), lambda i: i // 4) | {
        "patient_id": lambda i: i,
        "age_group": lambda i: f"{i % 5}0s",
        "site": lambda i: f"S{i % 4}",
        "camera_id": lambda i: i % 3,
        "acquired": lambda i: f"2020-01-{i // 4 + 1:02}",
        "tilt": lambda i: i // 4 + 0.25,
        "texture": lambda i: ["rough", "soft", "wet", "dry", "odd"][i % 5],
        "animal": pet,
    }
    assert groups(table(columns)) is None


@pytest.mark.parametrize("title", ["owner", "src_id", "batch ref", "herd", "source"])
def test_an_unknown_column_of_ids_raises_a_question(table, answers, title):
    assert answers(table({title: lambda i: f"k{i // 4}"}), f"'{title}'") == FOURS


def test_a_group_of_two_values_raises_a_question(table, answers):
    path = table({"group": lambda i: ["control", "treated"][i // 24]})
    assert answers(path, "'group'") == {frozenset(range(24)), frozenset(range(24, 48))}


def test_a_choice_is_forgiven_its_spelling_and_leaves_the_notes(table, groups, read):
    path = table({"Taken On": lambda i: i // 4, "width": lambda i: i})
    assert groups(path, "taken_on") == FOURS
    assert named_groups("", read(path), "takenon").notes[0].startswith("Left 1 column(s) unused: 'width'.")
    assert named_groups("", read(table({"pid": lambda i: i // 4})), "auto").notes == []
    for choice in ("owner", "folders"):
        with pytest.raises(InputError, match="choose from 'pid', 'none'"):
            groups(path, choice)


def test_patients_are_not_silently_the_classes(table, groups):
    path = table({}, label="patient_id")
    with pytest.raises(InputError, match="'patient_id' names groups"):
        groups(path)
    assert groups(path, "none") is None


def test_the_tables_of_a_folder_share_their_ids(scatter, groups):
    tables = {
        f"{name}.csv": [f"id,path,label,{title}"]
        + [f"{row},{i}.png,{pet(i)},{i // 4}" for row, i in enumerate(i for i in ALL if part(i) == name)]
        for name, title in (("train", "patient_id"), ("test", "Subject"))
    }
    folder = scatter([f"{i}.png" for i in ALL], **tables)
    assert groups(folder) == groups(folder, "patient_id") == FOURS


@pytest.mark.parametrize("titles", ["patient_id", "patient_id,lesion_id"])
def test_a_second_table_may_give_only_the_groups(scatter, groups, titles):
    tables = {
        "labels.csv": ["path,label", *(f"{i}.png,{pet(i)}" for i in ALL)],
        "people.csv": [f"path,{titles}", *(f"{i}.png" + f",{i // 4}" * len(titles.split(",")) for i in ALL)],
    }
    assert groups(scatter([f"{i}.png" for i in ALL], **tables)) == FOURS


def test_a_table_beside_class_folders(scatter, groups, tmp_path):
    folder = scatter([f"{part(i)}/{pet(i)}/ISIC_{i}.png" for i in ALL])
    bare = fingerprint(str(folder))
    (folder / "sizes.csv").write_text("image,width\n" + "".join(f"ISIC_{i}.png,{i // 4}\n" for i in ALL))
    assert fingerprint(str(folder)) == bare != fingerprint(str(folder), group="width")
    rows = "".join(f"HAM_{i // 4},ISIC_{i},{pet(i)},histo,{i // 4}\n" for i in range(COUNT + 4))
    (folder / "HAM_metadata.csv").write_text("lesion_id,image_id,dx,dx_type,age\n" + rows)
    assert groups(folder) == FOURS
    assert fingerprint(str(folder)) != bare == fingerprint(str(folder), group="none")
    shutil.make_archive(tmp_path / "packed", "zip", folder)
    assert groups(tmp_path / "packed.zip") == FOURS
    (folder / "HAM_metadata.csv").write_text("lesion_id,image_id,dx,dx_type,age\n" + rows + "1,2,3,4,5,6")
    with pytest.raises(InputError, match="line 54 has 6 cells"):
        groups(folder)


def test_a_side_table_that_was_written_for_other_files(scatter, groups):
    rows = ["path,video", *(f"C:\\raw\\f{i}.jpg,{i // 4}.mp4" for i in ALL)]
    assert groups(scatter([f"images/{pet(i)}/f{i}.png" for i in ALL], **{"meta/info.csv": rows})) == FOURS


def test_a_long_video_still_holds_its_clips(table, groups):
    found = groups(table({"video": lambda i: max(i // 4, 7), "clip": lambda i: i // 2}))
    assert found == {frozenset(range(32))} | {four for four in FOURS if min(four) >= 32}


@pytest.mark.parametrize("labelled", [True, False])
def test_a_side_table_with_names_that_each_class_has(scatter, groups, labelled):
    rows = ["file,label,patient", *(f"{i // 2}.png,{pet(i) * labelled},{i // 4}{pet(i)}" for i in ALL)]
    found = groups(scatter([f"{pet(i)}/{i // 2}.png" for i in ALL], **{"info.csv": rows}))
    pairs = {frozenset({i, i + 2}) for i in ALL if i % 4 < 2}
    assert found == (pairs if labelled else FOURS)


def test_arrays(npz, groups, answers, read):
    ids = np.arange(COUNT) // 4
    assert groups(npz(subjects=ids.astype(float), subject_names=np.arange(12), ages=ids)) == FOURS
    path = npz(in_parts=True, train_patient_ids=ids[:30], patient_ids_test=ids[30:].astype("S"))
    assert groups(path) == groups(path, "patient_ids") == FOURS
    assert read(path).names[3] == "x_test[3]"
    assert answers(npz(owner=ids), "'owner'") == FOURS
    assert len(answers(npz(in_parts=True, groups_train=ids[:30]), "'groups_train'")) == 8
    with pytest.raises(InputError, match="48 values for 30 images"):
        groups(npz(in_parts=True, groups=ids))
    with pytest.raises(InputError, match="astype"):
        groups(npz(groups=ids.astype(object)))


def test_rows_that_hold_their_pixels(scatter, groups, read):
    rows = ["label,user,pixel0,pixel1,pixel2,pixel3", *(f"{pet(i)},{i // 4},{i},0,0,0" for i in ALL)]
    folder = scatter([], **{"digits.csv": rows})
    assert groups(folder / "digits.csv") == FOURS
    assert (read(folder / "digits.csv").names[15], read(folder).names[0]) == ("line 17", "digits.csv, line 2")


def paths(layout):
    return [
        layout.format(
            i=i, pet=pet(i), part=part(i), p=i // 4, k=i % 4, half=i % 4 // 2, side=["front", "back"][i // 24]
        )
        for i in ALL
    ]


NAMED_LAYOUTS = [
    "{pet}/patient_{p:02}/{i}.png",
    "{part}/{pet}/P{p:03}/{i}.png",
    "patient_{p}/{pet}/{i}.png",
    "all/{part}/sub-{p:02}/ses-{half}/{pet}/{i}.png",
    "{pet}/patient{p}/study{half}/{i}.png",
    "{pet}/videos/x{p}/{i}.png",
    "{pet}/case {p} view {half}/{i}.png",
    "{part}/{pet}/person{p}_virus_{k}.png",
    "{pet}/video{p:02}_frame{k:04}.png",
    "{pet}/img{k}-PatientID{p}.png",
]


@pytest.mark.parametrize("layout", NAMED_LAYOUTS)
def test_paths_that_name_groups(scatter, groups, read, layout):
    folder = scatter(paths(layout))
    assert groups(folder) == FOURS
    assert read(folder).classes == ("cat", "dog")
    assert sorted(read(folder).names) == sorted(paths(layout))


@pytest.mark.parametrize(
    "layout",
    [
        "{part}/{pet}/images/{i}.png",
        "animals/{pet}/{part}/{i}.png",
        "{pet}/site_{half}/{i}.png",
        "{pet}/x{i}/1.png",
        "{pet}/2020-01-{p:02}/{i}.png",
        "subject{p}/subject{p}_{k}.png",
        "{pet}{half}/animal_{p}.png",
        "{pet}{half}/p{p}.png",
        "{pet}/images_{half}/{i}.png",
        "lesion_{pet}/{side}/{i}.png",
    ],
)
def test_paths_that_relate_nothing(scatter, groups, layout):
    assert groups(scatter(paths(layout))) is None


@pytest.mark.parametrize(
    "layout",
    [
        "{pet}/a{p}/{i}.png",
        "{part}/{pet}/{p}/images/{i}.png",
        "{pet}/a{p}/{half}/{i}.png",
        "{pet}/frames_{p}/{i}.png",
    ],
)
def test_folders_that_say_nothing_raise_a_question(scatter, answers, layout):
    assert answers(scatter(paths(layout)), "the folders") == FOURS


def test_the_paths_of_a_table(scatter, answers, groups, read):
    names = paths("data/{p}/{pet}/{i}.png")
    folder = scatter(names)
    (folder / "list.csv").write_text("".join(f"{folder / name},{i % 2}\n" for i, name in enumerate(names)))
    assert answers(folder / "list.csv", "the folders") == FOURS
    assert sorted(read(folder / "list.csv").names) == sorted(names)


def test_one_test_patient_above_the_classes(scatter, groups, read):
    folder = scatter([f"{'test' if i < 4 else 'train'}/patient_{i // 4}/{pet(i)}/{i}.png" for i in ALL])
    assert read(folder).classes == ("cat", "dog")
    assert groups(folder) == FOURS
