"""A fingerprint moves with whatever can change what a function does, and with nothing else."""

from pathlib import Path

import pytest

from pacsmooth.fingerprints.syntax import SourceFile, fingerprint

MAIN = '''
"""A module."""
import helper
import plugin
from package import sizes
from package.other import scale as times

LIMIT = 0
TABLE = {}
TABLE["key"] = 10

def inner():
    from late import value
    return value + LIMIT

def root(x: int):
    """A function."""
    return f"{times(helper.shift(x)) + inner() + sizes.WIDTH + TABLE['key']:>{x}}"

def unused():
    return 11

if __name__ == "__main__":
    print(12)
'''
FILES = {
    "main": MAIN,
    "helper": "def shift(x): return x + 20\ndef idle(): return 21",
    "plugin": "import main\nmain.LIMIT = 30\n@main.register\ndef added(): return 31",
    "package": "",
    "package.sizes": "WIDTH = 40\nHEIGHT = 41",
    "package.other": "from .sizes import *\ndef scale(x): return 50 * x",
    "late": "value = 60",
    "stranger": "print(70)",
}


def digest(old="", new="", **more):
    """Return the fingerprint of `main.root`, after replacing `old` by `new` in FILES and in `more` files."""
    files = {name: text.replace(old, new) if old else text for name, text in (FILES | more).items()}
    assert not old or files != FILES | more

    def find(module):
        path = Path("package/__init__.py" if module == "package" else f"{module}.py")
        return SourceFile(path, files[module].encode()) if module in files else None

    return fingerprint([("main", "root")], find)


@pytest.mark.parametrize(
    "old", ["LIMIT = 0", "10", "20", "30", "31", "40", "50", "60", "scale as", "key']:>{x"]
)
def test_what_the_function_can_reach_counts(old):
    assert (
        digest(old, old.replace("0", "9").replace("31", "32").replace("scale", "s").replace(">", "<"))
        != digest()
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((number, "99") for number in ("11", "12", "21", "70")),
        ("A function.", "Reworded."),
        ("A module.", "Reworded."),
        ("def root(x: int):", "# Why.\n\n\ndef root(\n    x: int,\n):  # How."),
        ("import helper", "import math, helper"),
        ("def unused", "class New: pass\ndef unused"),
    ],
)
def test_comments_layout_and_unreached_code_do_not_count(old, new):
    assert digest(old, new) == digest()


@pytest.mark.parametrize("reach", ["globals()[name]()", "getattr(helper, name)()", "eval(name)"])
def test_everything_counts_where_names_can_be_computed(reach):
    main = MAIN.replace("return value + LIMIT", f"return {reach}")
    assert len({digest(main=main), digest("11", "99", main=main), digest("21", "99", main=main)}) == 3


@pytest.mark.parametrize(
    "pair", [("0", "0.0"), ("0", "False"), ("''", "None"), ("1", "'1'"), ("a[:1]", "a[1:]")]
)
def test_values_that_look_alike_differ(pair):
    first, second = (digest("value = 60", f"value = {value}") for value in pair)
    assert first != second
