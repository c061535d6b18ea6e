"""A small sweep that is built once, and copied for each test of figures and tables."""

import shutil

import pytest
import studies

from pacsmooth.planning.invocations import CONFIG_YAML_ALONE, write_invocations
from pacsmooth.settings.layers import merge_settings
from pacsmooth.store.studies import CALLS

SWEEP = {"sigma": [0.25, 0.5], "bound.delta": [0.001, 0.01]}
CONFIG = {
    "preset": "demo",
    "sources": {"bars": "bars.npz"},
    "prior": {"epochs": 2},
    "train": {"batch_size": 32},
    "certify": {"radii": [0, 0.25, 0.5], "trials": 40, "test_trials": 20, "max_votes": 64},
    "runs": {"own": {"data": "bars", "seeds": [0, 1]}},
    "figures": {"grid": {"runs": ["own"], "sweep": SWEEP}},
}


@pytest.fixture(scope="session")
def built_sweep(tmp_path_factory):
    """Build a study that sweeps two settings under two seeds, and return its folder.

    One of the settings moves only the bound, so little is trained.
    """
    folder = tmp_path_factory.mktemp("sweep")
    studies.write_bars(folder / "bars.npz")
    studies.save_config(folder, CONFIG)
    studies.build(folder, "grid", "figure")
    write_invocations([CONFIG_YAML_ALONE], folder / CALLS)
    return folder


@pytest.fixture
def sweep(built_sweep, tmp_path, monkeypatch):
    """Copy the built sweep, make the copy the working directory, and return its folder."""
    folder = tmp_path / "study"
    studies.copy_with_links(built_sweep, folder)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def configure(sweep):
    """Return a function that writes the sweep's config with its keyword arguments merged in."""
    return lambda **changes: studies.save_config(sweep, merge_settings(CONFIG, changes))


@pytest.fixture
def pdflatex(needs):
    """Return a function that compiles a LaTeX body in a folder. The test needs pdflatex."""
    needs(shutil.which("pdflatex"), "needs pdflatex")
    return studies.compile_latex
