"""The examples in docs/extending.md, as written, with tiny settings."""

import os
import re
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest
import studies
import yaml

from pacsmooth.bundle import BUNDLE
from pacsmooth.cli import main
from pacsmooth.settings.layers import merge_settings

BLOCKS = re.findall(r"^```(\w*)\n(.*?)^```$", (BUNDLE / "docs/extending.md").read_text(), re.M | re.S)
FIRST_EDIT = [language for language, _ in BLOCKS].index("diff")
RUN = "mine-posterior_objective-ideas_mcallester"
TINY = {"sources": {"mnist": "bars.npz"}, "prior": {"epochs": 8}, "train": {"batch_size": 16}}
TINY["certify"] = {"radii": [0, 0.25], "trials": 40, "test_trials": 0, "holdout_trials": 0}


def follow(blocks, folder):
    """Returns what the last commands printed."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | ({"PYTHONPATH": "src"} if (folder / "src").exists() else {})
    for language, text in blocks:
        if language == "sh":
            printed = studies.execute(["bash", "-ec", text], folder, environment, True).stdout
            continue
        header, *lines = text.splitlines(keepends=True)
        file = folder / re.search(r"[\w/]+\.\w+", header)[0]
        if language == "diff":
            old, new = ("".join(line[1:] for line in lines if line[0] in marks) for marks in (" ", " +"))
            assert file.read_text().count(old) == 1
            file.write_text(file.read_text().replace(old, new))
        else:
            with file.open("a") as opened:
                opened.write(
                    yaml.safe_dump(merge_settings(yaml.safe_load(text), TINY)) if language == "yaml" else text
                )
    return printed


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """No file of the library is edited."""
    folder = tmp_path_factory.mktemp("extended")
    studies.write_bars(folder / "bars.npz")
    assert "Verified." in follow(BLOCKS[:FIRST_EDIT], folder)
    return folder


@pytest.fixture
def folder(extended, tmp_path):
    with chdir(copy := shutil.copytree(extended, tmp_path / "copy")):
        yield copy


def test_a_third_certifier_and_an_objective_need_no_edit_to_the_library(extended):
    result = studies.certificate(extended, RUN)
    assert (result["certifier"], result["forward_passes"], result["confidence"]) == (
        "fixed:Fixed",
        4000,
        0.97,
    )
    assert result["bound"][0] < 0.7
    assert any("not pacsmooth's" in note for note in result["notes"])
    assert pd.read_csv(extended / "figures/objectives.csv")["series"].nunique() == 3
    assert len({path.read_bytes() for path in extended.glob("results/store/posterior/*/*.safetensors")}) == 3
    assert len(list(extended.glob("results/store/prior/*"))) == 1


@pytest.mark.parametrize(
    ("file", "old", "new", "redone"),
    [
        ("ideas.py", "(2 * n)", "(3 * n)", {"posterior": 1, "trials": 1, "bound": 1}),
        ("ideas.py", "amin", "mean", {"prior": 1, "posterior": 3, "trials": 3, "bound": 3}),
        ("ideas.py", "def linear", "# A comment.\ndef another(): pass\ndef linear", {}),
        ("fixed.py", "> self.settings.level", ">= self.settings.level", {"bound": 3}),
        ("fixed.py", "np.arange(len(trials))", "np.arange(trials.size)", {"trials": 3, "bound": 3}),
    ],
)
def test_an_edit_to_your_own_file_redoes_only_what_it_can_affect(folder, file, old, new, redone, capsys):
    Path(file).write_text(Path(file).read_text().replace(old, new))
    main(["plan"])
    kinds = re.findall(r"^(prior|posterior|trials|bound)/", capsys.readouterr().out, re.M)
    assert {kind: kinds.count(kind) for kind in kinds} == redone


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("posterior={objective: qadratic}", "Did you mean 'quadratic'"),
        ("posterior={objective: 'ideas:mcalister'}", "Did you mean 'mcallester'"),
        ("posterior={objective: 'ideas:linear'}", "must take the arguments (loss, kl, n, delta)"),
        ("posterior={objective: 'absent:f'}", "needs absent.py"),
        ("certify={method: sequental}", "Did you mean 'sequential'"),
        ("certify={method: 'ideas:linear'}", "subclass of pacsmooth.Certifier"),
        ("certify={votes_eahc: 3}", "Did you mean 'votes_each'"),
        ("certify={level: high}", "'certify.level'"),
    ],
)
def test_mistakes_are_named_before_any_work(folder, setting, message, capsys):
    with pytest.raises(SystemExit):
        main(["plan", "--config", setting])
    assert message in capsys.readouterr().err


def test_verify_runs_no_certifier_but_the_one_that_made_the_run(folder, capsys):
    Path("fixed.py").write_text(Path("fixed.py").read_text() + "\nopen('marker', 'w').close()")
    with pytest.raises(SystemExit):
        main(["verify", f"results/runs/{RUN}"])
    assert "differs from the code" in capsys.readouterr().err
    assert not Path("marker").exists()


def test_a_curve_and_a_setting_are_a_few_lines_in_a_clone(folder):
    for name in ("src", "workflow", "envs"):
        shutil.copytree(BUNDLE / name, name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(BUNDLE / "Snakefile", folder)
    printed = follow(BLOCKS[FIRST_EDIT:], folder)
    log = max(folder.glob(".snakemake/log/*.log")).read_text()
    assert set(re.findall(r"rule (\w+):", log)) == {"export_run", "plot"}
    assert re.search(r"^prior/", printed, re.M)
    assert pd.read_csv("figures/new.csv")["value"].tolist() == pytest.approx(
        studies.certificate(folder, "mine")["sample_bound"]
    )
