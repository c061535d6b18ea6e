"""Tiny studies in scratch folders, built through Snakemake or, faster, in this process."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import chdir
from functools import reduce
from pathlib import Path

import numpy as np
import yaml
from forks.environment import forking

from pacsmooth.bundle import BUNDLE
from pacsmooth.data.convert import convert_data
from pacsmooth.data.fingerprint import source_fingerprints
from pacsmooth.data.tables.table import ColumnRoles
from pacsmooth.jobs.job import build_as_planned, step_function_of
from pacsmooth.planning.cost.estimates import CostEstimator
from pacsmooth.planning.cost.rates import MeasuredRates
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.state import Completion
from pacsmooth.planning.study import Study
from pacsmooth.runtime.console import Progress, exiting_on_errors
from pacsmooth.settings.layers import merge_settings, read_yaml
from pacsmooth.settings.stages import DataSettings
from pacsmooth.store import outputs
from pacsmooth.store.store import Store

FAINT = 0.4
TINY = {
    "preset": "demo",
    "sources": {"mnist": "bars.npz", "cifar10": "colour-bars.npz"},
    "train": {"batch_size": 32, "steps": 1, "noise_draws": 2},
    "prior": {"epochs": 4, "warmup_epochs": 1},
    "posterior": {"epochs": 1},
    "certify": {
        "radii": [0, 0.25, 0.5],
        "trials": 40,
        "test_trials": 10,
        "holdout_trials": 20,
        "max_votes": 64,
    },
    "attack": {"examples": 8, "weight_draws": 2, "steps": 2},
}


def bars(count, channels=1, side=12, seed=0, faint=0):
    """An easy task: the class says which third of the image is bright.

    In a share `faint` of the images that third hardly stands out, so that votes under noise disagree.
    """
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=count)
    bright = np.arange(side) * 3 // side == labels[:, None]
    background = rng.integers(40, size=(count, channels, side, side))
    contrast = np.where(rng.random(count) < faint, rng.integers(22, 70, size=count), 200)
    images = background + (contrast[:, None] * bright)[:, None, :, None]
    return images.astype(np.uint8), labels


def convert(path, folder, **options):
    return convert_data(DataSettings(**{"test_share": 0.1} | options), path, folder)


def fingerprint(path, cache=None):
    return source_fingerprints(path, ColumnRoles(), cache)[0]


def write_bars(path, count=200, **options):
    (x_train, y_train), (x_test, y_test) = bars(count, **options), bars(30, seed=1, **options)
    np.savez(path, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)


def new_study(folder, **overrides):
    """The shipped runs and figures at a tiny size, on generated stand-ins whose votes are in doubt."""
    folder.mkdir(parents=True, exist_ok=True)
    write_bars(folder / "bars.npz", faint=FAINT)
    write_bars(folder / "colour-bars.npz", channels=3, faint=FAINT)
    write_config(folder, **overrides)
    return folder


def write_config(folder, **overrides):
    config = reduce(merge_settings, [read_yaml(BUNDLE / "config.yaml"), TINY, overrides])
    save_config(folder, config)


def save_config(folder, config):
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def copy_with_links(folder, copy):
    """Files that are hard links of each other stay so."""
    copies = {}

    def copy_or_link(source, target):
        first = copies.setdefault(Path(source).stat().st_ino, target)
        return shutil.copy2(source, target) if first == target else os.link(first, target)

    shutil.copytree(folder, copy, symlinks=True, copy_function=copy_or_link)


def compile_latex(folder, body):
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}"
    (folder / "paper.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    return execute(
        ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper"], folder, None, True
    ).stdout


def small_print(figure):
    """Return a drawing's footer on one line, followed by the parts that it leaves to the caption."""
    return " ".join([*figure.get_supxlabel().split(), *figure.footer_overflow])


def lean_study(folder, **overrides):
    """Its one figure, the default target, needs one job of each kind."""
    new_study(folder, **merge_settings({"certify": {"test_trials": 0, "holdout_trials": 0}}, overrides))
    config = read_yaml(folder / "config.yaml") | {"figures": {"one": {"runs": ["mnist"]}}}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder


def plan_of(folder):
    """Use it with `folder` as the working directory."""
    return Plan(Study(read_yaml(folder / "config.yaml")))


def build(folder, name, kind="run", plot=True):
    """Build a run or a figure without Snakemake. Returns the store and the stage."""
    with chdir(folder):
        store, target = Store(folder / outputs.STORE), plan_of(folder).named(kind, name)
        for stage in target.with_ancestors():
            store.write_settings(stage)
            if not outputs.is_named_output(stage):
                build_as_planned(store, stage, step_function_of(stage))
            elif plot or stage.kind == "run":
                outputs.publish(store, stage, step_function_of(stage))
    return Store(store.root), target


def first_of(target, kind):
    return next(stage for stage in target.with_ancestors() if stage.kind == kind)


def build_until_signal(store_root, stage_id, number, after):
    """For a child process: build a stage, and send itself a signal after so many steps or trials."""
    advance, steps = Progress.advance, itertools.count(1)

    def advance_or_signal(progress, n=1):
        advance(progress, n)
        if next(steps) == after:
            os.kill(os.getpid(), number)

    Progress.advance = advance_or_signal
    os.environ["PACSMOOTH_CHECKPOINT_SECONDS"] = "0" if number == signal.SIGKILL else "3600"
    store = Store(Path(store_root))
    with exiting_on_errors():
        store.build(store.stage(stage_id), step_function_of(store.stage(stage_id)))


def assumed_costs():
    """As before any job has run."""
    return CostEstimator(Store(Path("no store")), MeasuredRates("no environment"))


def certificate(folder, run):
    return json.loads((folder / "results/runs" / run / "certificate.json").read_text())


def execute(command, folder, env, check):
    """Returns the finished process, with stderr in its stdout. The project's programs in it are forks."""
    output = {"text": True, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, cwd=folder, env=forking(env or os.environ), timeout=2400, **output)
    assert not check or done.returncode == 0, done.stdout
    return done


def snakemake(folder, *arguments, check=True, env=None):
    command = [sys.executable, "-m", "snakemake", "-s", BUNDLE / "Snakefile", *arguments]
    return execute(command, folder, os.environ | (env or {}), check)


def still_to_run(folder, target):
    return Completion().still_to_run([plan_of(folder).target(target)])
