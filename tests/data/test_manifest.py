import pytest

ROWS = [(f"{label}/{i}.png", label) for i, label in enumerate(["cat"] * 3 + ["dog"] * 3)]


def table(header="path,label\n", row="{path},{label}\n"):
    return header + "".join(row.format(path=path, label=label) for path, label in ROWS)


CLEAN = table()
FORMS = {
    "clean": CLEAN,
    "no header": table(""),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": table("", "{path} {label}\n"),
    "padded": CLEAN.replace(",", " , "),
    "quoted": table('"path","label"\n', '"{path}","{label}"\n'),
    "BOM": "\ufeff" + table(""),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,\n"),
    "title": "Pets, March 2024; by Ana\n\n" + CLEAN,
    "title and no header": table("Our pets\n"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "swapped": table("Class,File Name\n", "{label},{path}\n"),
    "other language": table("Datei;Tierart\n", "{path};{label}\n"),
    "more columns": table(",image_path,weight,label\n", "7,{path},1.5,{label}\n"),
    "backslashes": CLEAN.replace("/", "\\"),
    "reversed": "".join(reversed(table("").splitlines(keepends=True))),
    "repeated header": CLEAN.replace("dog/3", "path,label\ndog/3"),
}


def write(pets, text, encoding="utf-8"):
    (pets / "labels.csv").write_bytes(text.encode(encoding))
    return pets / "labels.csv"


@pytest.mark.parametrize("form", FORMS)
def test_untidy_tables(pets, load, assert_pets, form):
    assert_pets(load(write(pets, FORMS[form])))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(pets, load, assert_pets, encoding):
    (pets / "cat").rename(pets / "chat tigre\u0301")
    assert_pets(load(write(pets, CLEAN.replace("cat", "chat tigré"), encoding)), ("chat tigré", "dog"))


def test_absolute_paths(pets, tmp_path, load, assert_pets):
    assert_pets(load(write(tmp_path, table(row=f"{pets}/{{path}},{{label}}\n"))))


@pytest.mark.parametrize("ten", ["10", "010", '"10,0"', "1.000000e+01"])
def test_integer_labels_keep_their_values(pets, load, ten):
    dataset = load(write(pets, CLEAN.replace(",cat", f",{ten}").replace(",dog", ",2.0")))
    assert dataset.train.labels.tolist() == [2, 2, 2, 10, 10, 10]
    assert dataset.classes[10] == "10"


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (CLEAN.replace("1.png,cat", "1.png,Cat."), "'Cat.', 'cat' look alike"),
        (CLEAN.replace(",cat", ",0").replace("5.png,dog", "5.png,1"), "integers except 'dog'"),
    ],
    ids=["spelling", "text among integers"],
)
def test_likely_typos_draw_a_warning(pets, load, caplog, text, warning):
    assert len(load(write(pets, text)).classes) == 3
    assert warning in caplog.text


def test_split_column(pets, pixels, load):
    text = table("path,label,split\n", "{path},{label},train\n").replace("4.png,dog,train", "4.png,dog,Test")
    dataset = load(write(pets, text))
    assert (dataset.test.images == pixels[4:5]).all()
    assert dataset.train.labels.tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("4.png", "9.png"), "line 6: there is no image 'dog/9.png'"),
        (CLEAN.replace("0.png", "9.png"), "line 2: there is no image 'cat/9.png'"),
        (CLEAN.replace("0.png", "0"), "line 2: there is no image 'cat/0'"),
        (CLEAN.replace("0.png,cat", "0.png,"), "line 2: 'cat/0.png' has no label"),
        (CLEAN.replace("4.png,dog", "4.png,NaN"), "line 6: 'dog/4.png' has no label"),
        (CLEAN.replace("4.png,dog", "4.png,dog,big"), "line 6 has 3 cells"),
        (CLEAN.replace("0.png,cat", "0.png,cat,big"), "line 2 has 3 cells"),
        (CLEAN + "./cat/0.png,dog\n", "line 8: .* already on line 2"),
        (table("path,kind,owner\n", "{path},{label},me\n"), "which column holds the labels"),
        (table("path,label,split\n", "{path},{label},other\n"), "line 2: the split"),
        ("path,label\n", "does not list images and labels"),
        (CLEAN + ",6\n", "line 8 has no path"),
        ("", "does not list images and labels"),
    ],
)
def test_refusals(pets, refused, text, message):
    refused(write(pets, text), f"labels.csv.*{message}")
