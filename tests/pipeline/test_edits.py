"""A researcher edits a clone. Edited code never meets old results, and nothing else is redone."""

import os
import re
import shutil
import sys
from collections import Counter

import pytest
from studies import certificate, execute, lean_study

from pacsmooth.bundle import BUNDLE

OBJECTIVE = ("((loss + complexity).sqrt() + complexity.sqrt()).square()", "loss + complexity.sqrt()")
ACTIVATION = ("nn.ReLU(inplace=True)", "nn.Tanh()")
AFTER_TRIALS = {"bound", "run", "figure"}


def python(clone, *arguments, check=True):
    environment = os.environ | {"PYTHONPATH": str(clone / "src")}
    return execute([sys.executable, *arguments], clone, environment, check)


def pacsmooth(clone, *arguments, check=True):
    return python(clone, "-m", "pacsmooth", *arguments, check=check)


def rules_run(clone):
    """Run the workflow, and return how many jobs of each rule ran."""
    return Counter(re.findall(r"^(?:local)?rule (\w+):", pacsmooth(clone, "run", "-pc2").stdout, re.M))


def planned_ids(clone, *arguments):
    """Return the ids of the stages that `pacsmooth plan` lists as still to run."""
    return re.findall(r"^\w+/\S+", pacsmooth(clone, "plan", *arguments).stdout, re.M)


def edit(clone, old, new):
    """Replace a text in all of the clone's library and scripts. Some file must hold the text."""
    files = [path for path in clone.glob("[sw]*/**/*.py") if old in path.read_text()]
    assert files, old
    for path in files:
        path.write_text(path.read_text().replace(old, new))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Return a git clone of the project in which a small study has run."""
    folder = tmp_path_factory.mktemp("clone")
    for name in ("src", "workflow", "envs", "notebooks"):
        shutil.copytree(BUNDLE / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(BUNDLE / "Snakefile", folder)
    lean_study(folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], ["add", "src"], ["commit", "-m", "Start"]):
        execute([*git, *arguments], folder, os.environ, True)
    rules_run(folder)
    return folder


@pytest.fixture
def clone(built, tmp_path):
    return shutil.copytree(built, tmp_path / "clone")


@pytest.mark.parametrize(
    ("old", "new", "redone"),
    [
        (*OBJECTIVE, {"posterior", "trials", *AFTER_TRIALS}),
        (*ACTIVATION, {"prior", "posterior", "trials", *AFTER_TRIALS}),
        ("_WARMUP_SHARE = 0.05", "_WARMUP_SHARE = 0.1", {"prior", "posterior", "trials", *AFTER_TRIALS}),
        ("self.mean + self.std *", "self.mean - self.std *", {"posterior", "trials", *AFTER_TRIALS}),
        ("balanced = 2.2", "balanced = 3", {"trials", *AFTER_TRIALS}),
        ("(float(kl) + math.log(2", "(float(kl) + math.log(4", AFTER_TRIALS),
        ('else "Attack radius R (L2)"', 'else "Radius"', {"run", "figure"}),  # A run can draw its curves.
        ('"95% sampling intervals', '"95% intervals', {"figure"}),
    ],
)
def test_an_edit_replans_just_the_stages_that_it_can_affect(clone, old, new, redone):
    edit(clone, old, new)
    assert {stage.partition("/")[0] for stage in planned_ids(clone)} == redone


def test_edits_that_cannot_affect_a_run_replan_none_of_it(clone):
    for old, new in [
        ("import math\n", "# A comment.\nimport math\n"),
        ('"""Turn raw counts', '"""Now turn raw counts'),
        ("INTERVAL_VARIABLE, 120", "INTERVAL_VARIABLE, 60"),
        ("Conv(32, 4, 4, 0)", "Conv(48, 4, 4, 0)"),  # Another network,
        ("HALVINGS = 40", "HALVINGS = 30"),  # another objective,
        ('stream.child("pair", i)', 'stream.child("cell", i)'),  # and another certifier.
        ("    balance: bool = False\n", "    balance: bool = False\n    brand_new: float = 0.5\n"),
        ("    max_votes: Votes | None = None\n", "    max_votes: Votes | None = None\n    knob: int = 1\n"),
    ]:
        edit(clone, old, new)
    assert planned_ids(clone) == []


def test_a_timing_constant_moves_no_hash(clone):
    shutil.copy(BUNDLE / "config.yaml", clone)
    before = planned_ids(clone, "fig2")
    edit(clone, "GPU_SECONDS_PER_PASS = 15e12", "GPU_SECONDS_PER_PASS = 5e12")
    edit(clone, "CORE_SECONDS_PER_PIXEL = 50e9", "CORE_SECONDS_PER_PIXEL = 9e12")
    assert planned_ids(clone, "fig2") == before


def test_the_default_of_a_new_setting_counts_once_code_reads_it(clone):
    edit(clone, "    balance: bool = False\n", "    balance: bool = False\n    extra: int = 1\n")
    edit(clone, "self.settings.crop_padding,", "self.settings.crop_padding + self.settings.extra,")
    before = planned_ids(clone)
    edit(clone, "extra: int = 1", "extra: int = 2")
    assert before[0].startswith("prior/")
    assert set(before).isdisjoint(planned_ids(clone))


def test_an_edit_gets_stages_of_its_own_and_undoing_it_computes_nothing(clone):
    before = certificate(clone, "mnist")
    edit(clone, *OBJECTIVE)
    assert set(rules_run(clone)) == {"train_posterior", "certify", "bound", "export_run", "plot", "default"}
    edited = certificate(clone, "mnist")
    assert edited["kl"] != before["kl"]
    assert "objective quadratic" in edited["notes"][0]

    def of_posterior(result, key):
        return next(value for stage, value in result["provenance"][key].items() if "posterior/" in stage)

    assert (
        of_posterior(edited, "code")["objective quadratic"]
        != of_posterior(before, "code")["objective quadratic"]
    )
    head = execute(["git", "rev-parse", "HEAD"], clone, os.environ, True).stdout.strip()
    assert [of_posterior(each, "commits")["pacsmooth"] for each in (before, edited)] == [
        head,
        f"{head}-dirty",
    ]
    # The two versions are paired: their trials are on the same examples.
    tables = [path.read_text().splitlines() for path in clone.glob("results/store/trials/*/counts.csv")]
    assert [row.split(",")[:2] for row in tables[0]] == [row.split(",")[:2] for row in tables[1]]

    edit(clone, *reversed(OBJECTIVE))
    assert set(rules_run(clone)) == {"export_run", "plot", "default"}
    assert certificate(clone, "mnist") == before


def test_old_weights_never_run_in_an_edited_network(clone):
    edit(clone, *ACTIVATION)
    (trials,) = clone.glob("results/store/trials/*")
    (trials / "record.json").unlink()
    queued = python(clone, "workflow/scripts/certify.py", trials, check=False)
    assert (queued.returncode, "model mnist_small has changed" in queued.stdout) == (1, True)
    for command in (
        ["verify", "results/runs/mnist", "--replay"],
        ["predict", "results/runs/mnist", "bars.npz"],
    ):
        done = pacsmooth(clone, *command, check=False)
        assert (done.returncode, "'mnist_small' differs" in done.stdout) == (1, True)
    assert "'mnist_small' differs" in pacsmooth(clone, "verify", "results/runs/mnist").stdout
