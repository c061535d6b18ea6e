"""The keys that relate images without a test: the declared ones, and those with a group's title."""

import shutil

import numpy as np
import pytest
from studies import fingerprint

from pacsmooth.data.convert import read_source
from pacsmooth.data.fingerprint import source_fingerprints
from pacsmooth.data.groups.grouping import Grouping
from pacsmooth.data.tables.table import ColumnRoles, group_noun
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.stages import DataSettings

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
    return lambda path, **roles: read_source(str(path), DataSettings(**roles), tmp_path)[0]


@pytest.fixture
def groups(read):
    """The sets of related images, each image known by its pixel."""

    def groups(path, choice="auto", **roles):
        collection = read(path, group=choice, **roles)
        grouping = Grouping.of(collection, np.zeros(COUNT, int), ColumnRoles(group=choice, **roles))
        found, members = grouping.groups(None, np.arange(COUNT)), {}
        for position, _, image in collection.read(collection.names):
            members.setdefault(found.ids[position], set()).add(int(image.flat[0]))
        return {frozenset(each) for each in members.values() if len(each) > 1} or None

    return groups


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
    named = (
        "PatientID|patient-no|PATIENTID|video|Patient #|id_patient|StudyInstanceUID|groups|anon_subject_id"
    )
    named += "|source_video|video_name|test_patient_ids|lesion_id|Case Number|person|session"
    assert [title for title in named.split("|") if not group_noun(title)] == []
    others = (
        "patient_age|video_fps|age_group|blood_group|num_lesions|has_lesion|frame_in_video|age_of_patient"
    )
    others += "|label|id|p|sub_class|lesion_type|staircase|width|"
    assert list(filter(group_noun, others.split("|"))) == []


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


def test_columns_are_joined_transitively(table, groups):
    path = table({"patient": lambda i: i // 2, "lesion": lambda i: f"L{i // 4}" if i % 4 in (1, 2) else ""})
    assert groups(path) == FOURS


def test_numbers_within_a_patient_join_no_patients(table, groups):
    assert groups(table({"patient": lambda i: i // 4, "study": lambda i: i % 4})) == FOURS


def test_a_titled_column_counts_however_few_groups_it_leaves(table, groups):
    path = table({"video": lambda i: i // 4, "person": lambda i: i % 4})
    assert groups(path) == {frozenset(ALL)}
    assert groups(path, "video") == groups(path, ignore=("person",)) == FOURS
    assert len(groups(table({"patient": lambda i: f"P{i % 2}"}))) == 2


def test_other_columns_do_not_count_by_their_titles(table, groups):
    titles = ["width", "patient_age", "video_fps", "class_id", "owner", "src_id", "patient_label"]
    columns = dict.fromkeys(titles, lambda i: i // 4) | {"patient_id": lambda i: i, "lesion": pet}
    assert groups(table(columns)) is None


def test_a_declared_column_joins_the_titled_ones(table, groups):
    path = table({"patient": lambda i: i // 2, "batch": lambda i: f"L{i // 4}" if i % 4 in (1, 2) else ""})
    assert groups(path, "batch") == FOURS
    assert groups(path, "none") is None


def test_a_choice_is_forgiven_its_spelling(table, groups):
    path = table({"Taken On": lambda i: i // 4})
    assert groups(path, "taken_on") == groups(path, "takenon") == FOURS
    with pytest.raises(InputError, match="choose from: 'Taken On', names, none"):
        groups(path, "owner")


def test_patients_are_the_classes_only_if_declared(scatter, read):
    path = scatter(
        [f"{i}.png" for i in ALL], **{"t.csv": ["path,patient_id", *(f"{i}.png,P{i % 3}" for i in ALL)]}
    )
    with pytest.raises(InputError, match=r"no column of labels.*--label"):
        read(path / "t.csv")
    assert read(path / "t.csv", label="patient_id").classes == ("P0", "P1", "P2")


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
    assert groups(folder, "width") == FOURS
    with_sizes = fingerprint(str(folder))
    rows = "".join(f"HAM_{i // 4},ISIC_{i},{pet(i)},histo,{i // 4}\n" for i in range(COUNT + 4))
    (folder / "HAM_metadata.csv").write_text("lesion_id,image_id,dx,dx_type,age\n" + rows)
    assert groups(folder) == FOURS
    now, *earlier = source_fingerprints(str(folder), ColumnRoles())
    assert len({now, bare, with_sizes}) == 3
    assert {bare, with_sizes} <= set(earlier)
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


def test_arrays(npz, groups, read):
    ids = np.arange(COUNT) // 4
    assert groups(npz(subjects=ids.astype(float), subject_names=np.arange(12), ages=ids)) == FOURS
    path = npz(in_parts=True, train_patient_ids=ids[:30], patient_ids_test=ids[30:].astype("S"))
    assert groups(path) == groups(path, "patient_ids") == FOURS
    assert read(path).names[3] == "x_test[3]"
    assert groups(npz(owner=ids), "owner") == FOURS
    with pytest.raises(
        InputError, match=r"No test image has a value of 'groups_train'.*--group groups_train"
    ):
        groups(path := npz(in_parts=True, groups_train=ids[:30]))
    assert len(groups(path, "groups_train")) == 8
    with pytest.raises(InputError, match="48 values for 30 images"):
        groups(npz(in_parts=True, groups=ids))
    with pytest.raises(InputError, match="astype"):
        groups(npz(groups=ids.astype(object)))


def test_rows_that_hold_their_pixels(scatter, groups, read):
    rows = ["label,subject,pixel0,pixel1,pixel2,pixel3", *(f"{pet(i)},{i // 4},{i},0,0,0" for i in ALL)]
    folder = scatter([], **{"digits.csv": rows})
    assert groups(folder / "digits.csv") == FOURS
    assert (read(folder / "digits.csv").names[15], read(folder).names[0]) == ("line 17", "digits.csv, line 2")


def paths(layout):
    return [
        layout.format(
            i=i,
            kind=["person", "video"][i % 2],
            pet=pet(i),
            part=part(i),
            p=i // 4,
            k=i % 4,
            half=i % 4 // 2,
            side=["front", "back"][i // 24],
        )
        for i in ALL
    ]


NAMED_LAYOUTS = [
    "{pet}/patient_{p:02}/{i}.png",
    "{part}/{pet}/Subject{p:03}/{i}.png",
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
        "{pet}{half}/p{p}.png",
        "{part}/{kind}/{kind}_{p}.png",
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
def test_folders_that_say_nothing_can_be_declared(scatter, groups, layout):
    assert groups(scatter(paths(layout)), "folders") == FOURS


def test_names_can_be_declared(scatter, groups):
    assert groups(scatter(paths("{pet}/IMG_{p}_{k}.png")), "names") == FOURS


def test_the_paths_of_a_table(scatter, groups, read):
    names = paths("data/{p}/{pet}/{i}.png")
    folder = scatter(names)
    (folder / "list.csv").write_text("".join(f"{folder / name},{i % 2}\n" for i, name in enumerate(names)))
    assert groups(folder / "list.csv", "folders") == FOURS
    assert sorted(read(folder / "list.csv").names) == sorted(names)


def test_one_test_patient_above_the_classes(scatter, groups, read):
    folder = scatter([f"{'test' if i < 4 else 'train'}/patient_{i // 4}/{pet(i)}/{i}.png" for i in ALL])
    assert read(folder).classes == ("cat", "dog")
    assert groups(folder) == FOURS
