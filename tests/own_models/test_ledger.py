"""A ledger that is not whole is refused and kept, and one that a crash has left is whole."""

import json
from pathlib import Path

import numpy as np
import pytest

from pacsmooth.runtime.arrays import write_arrays
from pacsmooth.runtime.errors import InputError
from pacsmooth.store import ledger
from pacsmooth.store.ledger import ENTRIES, LEDGER, Ledger
from pacsmooth.store.signatures import Signatures

TRIED, RESERVED = (Signatures.of(each) for each in np.random.default_rng(0).random((2, 6, 1, 8, 8)))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def filled():
    """Fill the ledger, and return its list."""
    assert [Ledger().enter_try(name, TRIED)["number"] for name in "aba"] == [1, 2, 1]
    Ledger().keep_first_choice("a", {"trials": 5, "vote_scale": 1})
    Ledger().keep_first_choice("b", {"trials": 1})
    Ledger().reserve(RESERVED, ["key"])
    return json.loads((LEDGER / ENTRIES).read_text())


def check_refused_and_kept(fault):
    """Assert that reading and updating the ledger both name this fault, and change none of its files."""
    before = {path: path.read_bytes() for path in LEDGER.iterdir()}
    for use in (lambda: Ledger().has_reserved, lambda: Ledger().enter_try("a", TRIED)):
        with pytest.raises(InputError, match=f"{fault}.* Restore the ledger"):
            use()
    assert {path: path.read_bytes() for path in LEDGER.iterdir()} == before


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        ('"number": 2', '"number": 0', "tries.b.number"),
        ('"number": 2', '"number": "2"', "tries.b.number"),
        ('"examples": "', '"examples": "../', "tries.a.examples"),
        ('"chosen"', '"chose"', "tries.a.chose"),
        ('"trials": 5', '"trials": null', "tries.a.chosen.trials"),
        ('["key"]', '"key"', "spared_keys"),
        ('"format": 1,', "", "format"),
    ],
)
def test_a_damaged_entry_is_named(old, new, place):
    (LEDGER / ENTRIES).write_text(json.dumps(filled()).replace(old, new))
    check_refused_and_kept(f"{ENTRIES} is damaged at '{place}'")


def cut(path):
    path.write_bytes(path.read_bytes()[:-9])


def flip(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 128]))


@pytest.mark.parametrize("damage", [Path.unlink, cut, flip, lambda path: write_arrays(path, {})])
@pytest.mark.parametrize("file", ["list", "tried", "spared"])
def test_a_lost_or_damaged_file_is_named(file, damage):
    entries = filled()
    name = {"list": ENTRIES, "tried": entries["tries"]["a"]["examples"], "spared": entries["spared"][0]}[file]
    damage(LEDGER / name)
    check_refused_and_kept(f"{name} is {'missing' if damage is Path.unlink else 'damaged'}")


def test_a_crash_after_the_first_marks_leaves_a_whole_ledger(monkeypatch):
    def write_and_crash(*arguments):
        write_arrays(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(ledger, "write_arrays", write_and_crash)
        Ledger().enter_try("lost", TRIED)
    assert filled()["format"] == 1
