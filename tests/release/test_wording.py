"""A sentence can be reworded without a new format, and an edited report is caught in every wording."""

import hashlib
import json
from pathlib import Path

import pytest

import pacsmooth
from pacsmooth.certifying import wording
from pacsmooth.runtime.files import hash_json

# The hash of the sentences of each version of the wording. A new code changes them all.
VERSIONS = {1: "b0a74aed9c13", 2: "861ff5a4ddc8", 3: "8a141643e4c5"}
CERTIFY = "certify --model net:linear --weights weights.pt --data clean.npz --sigma 0.25 --radii 0 0.25"
REWORDED = {
    "headline": "At most {risk} of new images can be fooled.",
    "unseen_by.trained_model": "Your model must not have met these images.",
    "tries": "The tries are counted",
    "tries.counted": "Try {number}.",
    "report.smoothing": "Noise is added.",
}


@pytest.fixture
def reword(monkeypatch):
    """Do as a later release would that changes some sentences."""

    def apply():
        monkeypatch.setitem(
            wording.EARLIER, wording.WORDING, {code: wording.SENTENCES[code] for code in REWORDED}
        )
        monkeypatch.setattr(wording, "WORDING", wording.WORDING + 1)
        for code, sentence in REWORDED.items():
            monkeypatch.setitem(wording.SENTENCES, code, sentence)

    return apply


def edit_and_record(folder, name, old, new):
    """Edit a file beside a certificate, and forge its hash in the folder's list of contents."""
    file, listing = Path(folder, name), next(Path(folder).rglob("contents.json"))
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
    contents = json.loads(listing.read_text())
    contents["files"][name] = hashlib.sha256(file.read_bytes()).hexdigest()
    listing.write_text(json.dumps(contents))


def test_no_sentence_changes_within_a_version():
    assert max(VERSIONS) == wording.WORDING
    for version, pinned in VERSIONS.items():
        sentences = {code: wording.template(code, version) for code in wording.SENTENCES}
        assert hash_json(sentences)[:12] == pinned, "Raise WORDING, and keep the old sentence in EARLIER."


def test_results_keep_their_wording_and_verify_after_a_rewording(released_d90e06b, command, reword):
    command(*CERTIFY.split(), "--out", "before")
    reword()
    command(*CERTIFY.split(), "--out", "after")
    before, after = (pacsmooth.Certificate.read(f"{name}/certificate.json") for name in ("before", "after"))
    assert (after.format, after.bound, after.note_codes) == (before.format, before.bound, before.note_codes)
    assert [each.finding for each in after.premises] == [each.finding for each in before.premises]
    assert REWORDED["unseen_by.trained_model"] in {*after.notes} - {*before.notes}
    assert ("can be fooled" in after.meaning(), "can be fooled" in before.meaning()) == (True, False)

    for folder in ("certified", "before", "after"):
        assert "report.html" in command("verify", folder)
        edit_and_record(folder, "report.html", "on the user&#x27;s word", "established")
        assert "report.html does not follow" in command("verify", folder, fails=True)


def test_edited_codes_are_caught(released_d90e06b, command):
    command(*CERTIFY.split(), "--out", "new")
    changes = {
        "note_codes is": lambda record: record["note_codes"].pop(),
        "notes is": lambda record: record["notes"].pop(0),
        "premises[0].finding": lambda record: record["premises"][0]["finding"]["values"].update(n=1),
        "has 'note_codes'": lambda record: record.pop("wording"),
        "Upgrade pacsmooth": lambda record: record.update(wording=wording.WORDING + 1),
    }
    file = Path("new/certificate.json")
    written = file.read_text()
    for cause, change in changes.items():
        change(record := json.loads(written))
        file.write_text(json.dumps(record))
        assert cause in command("verify", "new", fails=True)


def test_a_release_keeps_its_server_unless_that_is_edited(released_d90e06b, command):
    assert "serve.py" in command("verify", "shipped")
    edit_and_record("shipped", "serve.py", "import numpy as np", "import numpy as np; np.random.seed(0)")
    assert "serve.py does not follow" in command("verify", "shipped", fails=True)


def test_premises_that_a_release_stored_as_sentences_have_codes(released_d90e06b):
    premises = pacsmooth.Certificate.read("shipped/certificate.json").premises
    assert {each.code: each.name for each in premises}.items() <= wording.SENTENCES.items()
