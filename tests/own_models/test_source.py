"""The code that runs is the code that was hashed."""

import os
import shutil
import sys
from types import ModuleType

import pytest

from pacsmooth.fingerprints.user_code import files_as_first_read
from pacsmooth.nets.loading.forms import form_of_stored_name
from pacsmooth.nets.loading.model_form import Blueprint
from pacsmooth.planning.code import Code, model_part

NET = "from torch import nn\n{imports}\ndef build():\n    return nn.Linear(1, WIDTH)\n"
LAYOUTS = {
    "net:build": {"net.py": NET.format(imports="from sizes import WIDTH"), "sizes.py": "WIDTH = 2"},
    "nets/net.py:build": {
        "nets/net.py": NET.format(imports="from .sizes import *"),
        "nets/sizes.py": "WIDTH = 2",
    },
    "a.b.net:build": {
        "a/b/net.py": NET.format(imports="import a\nWIDTH = a.WIDTH"),
        "a/__init__.py": "WIDTH = 2",
    },
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def hash_source(model, folder):
    return Code(folder).fingerprint(model_part(model))


def make(model, folder):
    return form_of_stored_name(model).make(Blueprint(model, (1, 12, 12), 3, 0.1, code=folder))


@pytest.mark.parametrize("model", LAYOUTS)
def test_an_edit_reaches_the_hash_and_the_network_and_a_move_does_not(tmp_path, model):
    write(folder := tmp_path / "first", LAYOUTS[model])
    before = hash_source(model, folder)
    assert make(model, folder).out_features == 2
    moved = shutil.copytree(folder, tmp_path / "moved")
    # With the same size and time, Python's own cache would miss this edit.
    helper = folder / list(LAYOUTS[model])[1]
    times = helper.stat()
    helper.write_text("WIDTH = 3")
    os.utime(helper, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert hash_source(model, folder) != before == hash_source(model, moved)
    assert (make(model, folder).out_features, make(model, moved).out_features) == (3, 2)


def test_the_callers_modules_are_neither_used_nor_disturbed(tmp_path, monkeypatch):
    write(tmp_path, LAYOUTS["net:build"])
    monkeypatch.setitem(sys.modules, "sizes", other := ModuleType("sizes"))
    path, finders = list(sys.path), list(sys.meta_path)
    assert make("net:build", tmp_path).out_features == 2
    assert (sys.modules["sizes"], sys.path, sys.meta_path) == (other, path, finders)
    assert "net" not in sys.modules


def test_a_factory_gets_the_arguments_that_it_names(tmp_path):
    code = """
from __future__ import annotations
from dataclasses import dataclass
from torch import nn

@dataclass
class Given:
    values: tuple

class Net(nn.Module):
    def __init__(self, image_size, dropout, num_classes=10, width=7):
        super().__init__()
        self.given = Given((image_size, dropout, num_classes, width))
"""
    write(tmp_path, {"net.py": code})
    assert make("net:Net", tmp_path).given.values == ((12, 12), 0.1, 3, 7)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def build(:", "line 1, is not valid Python"),
        ("import absent_module", "needs the module 'absent_module'"),
        ("__import__('unhashed')", "name it in an import statement"),
        ("def build(width): pass", "may take num_classes"),
        ("def build(): pass", "returned NoneType"),
        ("import torch\nbuild = torch.nn.ReLU()", "is a network"),
    ],
)
def test_mistakes_are_explained(tmp_path, code, message):
    write(tmp_path, {"net.py": code, "unhashed.py": ""})
    with pytest.raises(ValueError, match=message):
        make("net:build", tmp_path)


UNSEEN = {
    "lib/sizes.py": "import sys\nsys.path.insert(0, __file__[:-6] + 'lib')\nfrom sizes import WIDTH",
    "zoo/small.py": "import importlib, zoo\nWIDTH = importlib.import_module('zoo.' + 'small').WIDTH",
}


@pytest.mark.parametrize("helper", UNSEEN)
def test_a_file_that_no_import_statement_names_reaches_the_hash_too(tmp_path, monkeypatch, helper):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write(
        tmp_path, {"net.py": NET.format(imports=UNSEEN[helper]), helper: "WIDTH = 2", "zoo/__init__.py": ""}
    )
    before = hash_source("net:build", tmp_path)
    (tmp_path / helper).write_text("WIDTH = 2  # A comment.")
    assert hash_source("net:build", tmp_path) == before
    (tmp_path / helper).write_text("WIDTH = 3")
    assert hash_source("net:build", tmp_path) != before
    with files_as_first_read():
        assert make("net:build", tmp_path).out_features == 3
    sys.modules.pop("sizes", None)


def test_a_job_refuses_code_that_no_hash_covers(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    imports = UNSEEN["lib/sizes.py"].replace("'lib", "'../lib")
    write(tmp_path, {"study/net.py": NET.format(imports=imports), "lib/sizes.py": "WIDTH = 2"})
    with files_as_first_read(), pytest.raises(ValueError, match=r"sizes\.py.*PYTHONPATH"):
        make("net:build", tmp_path / "study")
    del sys.modules["sizes"]
