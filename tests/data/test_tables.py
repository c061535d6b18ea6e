"""The tables that competitions, labelling tools and Hugging Face hand out."""

import io
import json
import shutil
import sys

import numpy as np
import pytest
from PIL import Image
from studies import fingerprint

from pacsmooth.data.fingerprint import source_fingerprints
from pacsmooth.data.seen_parts import ONLY_TRAINING
from pacsmooth.data.tables.table import ColumnRoles

ALL = {0: "a", 1: "b", 2: "a", 3: "b"}


def rows(header, row, numbers=range(4)):
    return [header, *(row.format(i=i, c="ab"[i % 2], a=1 - i % 2, b=i % 2) for i in numbers)]


def images(pattern, numbers=range(4)):
    return [pattern.format(i=i, c="ab"[i % 2]) for i in numbers]


@pytest.mark.parametrize(
    ("pattern", "header", "row"),
    [
        ("x{i}.png", "id,label", "x{i},{c}"),
        ("train/{i}.png", "id_code;diagnosis", "{i};{c}"),
        ("train_images/{i}.jpg", "image_id,label", "{i}.jpg,{c}"),
        ("images/images/{i}.JPG", ",id,breed", "{i},{i},{c}"),
        ("images/{c}/x{i}.png", "", "x{i} {c}"),
        ("{i}.png", "filename,x,y,w,h,class_name", "{i}.png,1,{i},4,4,{c}"),
        ("{i}.png", "filename,center_y,class_weight,predicted_label,true_label", "{i}.png,{i},1,a,{c}"),
        ("{i}.png", "filename,width,height,breed", "{i}.png,1,1,{c}"),
        ("{i}.png", "filename, a, b", "{i}.png, {a}, {b}"),
        ("{i}.png", "image,a,b,target,y", "{i},{a}.0,{b}.0,0,0"),
        ("{i}.png", "filename,a,b\n-,flag,flag", "{i}.png,{a},{b}"),
    ],
)
def test_layouts(scatter, load, seen, pattern, header, row):
    folder = scatter(images(pattern), **{"t.csv": rows(header, row)})
    assert seen(load(folder / "t.csv")) == (ALL, {})


@pytest.mark.parametrize(
    ("header", "row", "classes"),
    [
        ("file,dog,cat", "{i}.png,{a},{b}", ("dog", "cat")),
        ("file,car,train", "{i}.png,{a},{b}", ("car", "train")),
        ("file,0,1,2", "{i}.png,{a},{b},0", ("0", "1", "2")),
        ("file,class_name,class_id", "{i}.png,{a}x,{b}", ("0", "1")),
    ],
)
def test_the_table_gives_the_indices(scatter, load, header, row, classes):
    dataset = load(scatter(images("{i}.png"), **{"t.csv": rows(header, row)}) / "t.csv")
    assert dataset.classes == classes
    assert (dataset.train.images.ravel() % 2 == dataset.train.labels).all()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            [*rows("file,a,b,Target_Spot", "{i}.png,{a},{b},0"), "4.png,1,1,0"],
            "line 6 marks 2 of the columns",
        ),
        ([*rows("file,a,b,c", "{i}.png,{a},{b},0"), "4.png,0,0,0"], "line 6 marks 0 of the columns"),
        ([*rows("file,a,b,c", "{i}.png,{a},{b},0"), "4.png,0,?,0"], "line 6: 'b' holds '\\?'"),
        ([*rows("file,a,b,c", "{i}.png,{a},{b},0"), "Total,2,2,0"], "line 6: there is no image 'Total'"),
        (rows("file,breed,male,female", "{i}.png,{c},{a},{b}"), "which column holds the labels"),
        (["file,phase", "0.png,train", "1.png,test"], "has no column of labels"),
        (rows("file_name,text", "{i}.png,picture {i}"), "has no column of labels"),
        (rows("id,label", "{i},{c}", [9, 1, 2]), "line 2: there is no image '9'"),
        ([*rows("id,label", "{i},c", [9]), "1,a", "2,b"], "line 2: there is no image '9'"),
        (rows("file", "{i}.png"), "lists images but no labels"),
    ],
)
def test_refusals(scatter, refused, lines, message):
    refused(scatter(images("{i}.png", range(5)), **{"t.csv": lines}) / "t.csv", message)


def test_ids_that_several_folders_hold(scatter, load, seen, refused):
    lines = rows("id,label", "{i},{c}")
    folder = scatter(images("train/{i}.png") + images("test/{i}.png"), **{"train.csv": lines, "t.csv": lines})
    assert seen(load(folder / "train.csv")) == (ALL, {})
    refused(folder / "t.csv", "line 2: '0' could be 'test/0.png', 'train/0.png'")
    (folder / "train/2.png").unlink()
    refused(folder / "train.csv", "line 4: there is no image '2'")


@pytest.mark.parametrize("packed", [False, True])
def test_a_competitions_folder(scatter, load, seen, packed):
    tables = {
        "train.csv": rows("id,site,target", "{i},x,{c}"),
        "test.csv": rows("id,site", "{i},{c}", [4, 5]),
        "sample_submission.csv": rows("id,target", "{i},{c}", [4, 5]),
    }
    folder = scatter(images("train_images/{i}.png") + images("test_images/{i}.png", [4, 5]), **tables)
    dataset = load(shutil.make_archive(folder, "zip", folder.parent, folder.name) if packed else folder)
    assert seen(dataset) == (ALL, {})
    assert ONLY_TRAINING in dataset.notes.sentences
    assert "Left out 2 image(s) that no table labels" in " ".join(dataset.notes.sentences)


def test_test_rows_without_labels(scatter, load, seen):
    lines = [*rows("file,label,split", "{i}.png,{c},train"), "4.png,,test"]
    dataset = load(scatter(images("{i}.png", range(5)), **{"t.csv": lines}) / "t.csv")
    assert seen(dataset) == (ALL, {})
    assert ONLY_TRAINING in dataset.notes.sentences


def test_hugging_faces_metadata(scatter, load, seen, refused):
    jsonl = [json.dumps({"file_name": f"{i}.png", "label": "ab"[i % 2]}) for i in range(4)]
    tables = {
        "train/metadata.csv": rows("file_name,label", "{i}.png,{c}"),
        "train/metadata.jsonl": jsonl,
        "test/metadata.jsonl": jsonl[:2],
    }
    folder = scatter(images("train/{i}.png") + images("test/{i}.png", [0, 1]), **tables)
    assert seen(load(folder)) == (ALL, {4: "a", 5: "b"})
    assert seen(load(folder / "train/metadata.jsonl")) == (ALL, {})
    before = fingerprint(str(folder))
    (folder / "test/metadata.jsonl").write_text("\n".join(jsonl[:2]).replace('"a"', '"b"'))
    assert fingerprint(str(folder)) != before
    (folder / "train/metadata.jsonl").write_text(jsonl[0].replace('"a"', '"b"'))
    refused(folder, "give 'train/0.png' different labels")
    (folder / "train/metadata.jsonl").write_text(jsonl[0] + "\n[1]")
    refused(folder, "metadata.jsonl, line 2 is not a JSON object")


def test_tables_beside_class_folders(scatter, load, seen, refused):
    names = ["a/0.png", "a/1.png", "b/2.png", "b/3.png"]
    folder = scatter(names)
    before = fingerprint(str(folder))
    (folder / "metadata.csv").write_text("\n".join(["file_name,label", *(f"{n},{n[0]}!" for n in names)]))
    assert seen(load(folder)) == ({0: "a", 1: "a", 2: "b", 3: "b"}, {})
    assert source_fingerprints(str(folder), ColumnRoles())[1] == before != fingerprint(str(folder))
    across = ["file_name,label", *(f"{name},{ALL[i]}" for i, name in enumerate(names))]
    (folder / "metadata.csv").write_text("\n".join(across))
    assert seen(load(folder)) == (ALL, {})
    (folder / "metadata.csv").rename(folder / "labels.csv")
    refused(folder, "'labels.csv' seems to give other labels.*--label")
    assert seen(load(folder, label="label")) == (ALL, {})
    assert seen(load(folder, label="folders")) == ({0: "a", 1: "a", 2: "b", 3: "b"}, {})


def test_masks_beside_images_are_no_class(scatter, refused):
    folder = scatter(
        [*images("images/{i}.png"), "masks/0.png"], **{"t.csv": rows("id,label", "images/{i},{c}")}
    )
    refused(folder, "'t.csv' seems to give other labels")


def test_tables_that_may_be_folds(scatter, refused):
    tables = {"a1.csv": rows("id,label", "{i},{c}", [0, 1]), "a2.csv": rows("id,label", "{i},{c}", [2, 3])}
    refused(scatter(images("{i}.png"), **tables), "unclear how 'a1.csv' and 'a2.csv' belong together")


GREY = np.random.default_rng(0).integers(0, 256, (4, 1, 8, 8), dtype=np.uint8)
GREY[:, 0, [0, -1], [0, -1]] = 0
FLAT = GREY.reshape(4, -1)
SORTED_AS_TEXT = sorted(range(64), key=str)
PIXEL_TABLES = {
    "named": (["label", *(f"pixel{i}" for i in range(64))], lambda x, y: [y, *x]),
    "sorted as text": ([*(f"px_{i}" for i in SORTED_AS_TEXT), "class"], lambda x, y: [*x[SORTED_AS_TEXT], y]),
    "by place": (["label", *(f"{i // 8 + 1}x{i % 8 + 1}" for i in range(64))], lambda x, y: [y, *x]),
    "numbered floats": ([*range(64), "target"], lambda x, y: [*x / 255, y]),
    "pandas' numbers": (range(65), lambda x, y: [y, *x]),
    "label first": ([], lambda x, y: [y, *x]),
    "label last": ([], lambda x, y: [*x, y]),
    "one cell": (["emotion", "pixels"], lambda x, y: [y, " ".join(map(str, x))]),
}


def pixel_table(folder, header, row):
    lines = [header, *(row(x, i % 2) for i, x in enumerate(FLAT))]
    (folder / "t.csv").write_text("\n".join(",".join(map(str, cells)) for cells in lines))
    return folder / "t.csv"


@pytest.mark.parametrize("form", PIXEL_TABLES)
def test_pixel_columns(tmp_path, load, form):
    dataset = load(pixel_table(tmp_path, *PIXEL_TABLES[form]))
    np.testing.assert_array_equal(dataset.train.images, GREY, strict=True)
    assert dataset.train.labels.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        (
            ["label", *(f"pixel{i}" for i in range(48))],
            lambda x, y: [y, *x[:48]],
            "48 values do not make a square",
        ),
        (PIXEL_TABLES["named"][0], lambda x, y: [y, *x[1:], "x"], "line 2: the pixel 'x' is not a number"),
        (PIXEL_TABLES["named"][0], lambda x, y: [y, *x * 2.0], r"floats must lie in \[0, 1\]"),
        ([], lambda x, y: [y, *x[1:], y], "first or the last column"),
    ],
)
def test_unclear_pixel_columns(tmp_path, refused, header, row, message):
    refused(pixel_table(tmp_path, header, row), message)


def write_parquet(path, values, labels, **more):
    import pyarrow
    import pyarrow.parquet

    files = [io.BytesIO() for _ in values]
    for file, value in zip(files, values, strict=True):
        Image.new("L", (1, 1), value).save(file, "PNG")
    columns = {"image": [{"bytes": file.getvalue(), "path": None} for file in files], "label": labels, **more}
    about = {"info": {"features": {"label": {"names": ["b", "a"], "_type": "ClassLabel"}}}}
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata={"huggingface": json.dumps(about)}), path)
    return path


def test_hugging_faces_parquet(tmp_path, load, seen, refused):
    data = tmp_path / "set/data"
    write_parquet(data / "train-00000-of-00002-5a1f.parquet", [0, 1], [1, 0])
    write_parquet(data / "train-00001-of-00002-c07e.parquet", [2, 3], [1, 0])
    write_parquet(data / "validation-00000-of-00001.parquet", [4], [1])
    write_parquet(data / "test-00000-of-00001.parquet", [5], [-1])
    dataset = load(data.parent)
    assert seen(dataset) == (ALL, {4: "a"})
    assert dataset.classes == ("b", "a")
    write_parquet(data / "extra-00000-of-00001.parquet", [6], [1])
    refused(data.parent, "only one names its part")


def test_one_parquet_file(tmp_path, load, seen, refused, monkeypatch):
    path = write_parquet(tmp_path / "t.parquet", [0, 1, 2], [1, 0, 1], is_valid=[False, False, True])
    assert seen(load(path)) == ({0: "a", 1: "b"}, {2: "a"})
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    refused(path, r"needs pyarrow. Run: pip install 'pacsmooth\[parquet\]'")
