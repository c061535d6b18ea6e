"""Whole reports, as the workflow's script makes them."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import chdir

import nbformat
import numpy as np
import pytest
import studies
import yaml
from bs4 import BeautifulSoup

from pacsmooth.bundle import BUNDLE, PACKAGE
from pacsmooth.reports.claims import CLAIMS
from pacsmooth.reports.execute import execute_notebook
from pacsmooth.runtime.errors import InputError

HOSTILE = '<script>x()</script> <img src=x> **bold** [a](b) $x^2$ {name} {{ 7*7 }} `c`_ \\frac & "q"'
REPORTS = {"run": "_my_run_", "figure": "fig4", "paper": "paper"}
ATTACK = {"smoothed": True, "smoothed_examples": 4, "smoothed_steps": 1, "noise_draws": 2, "votes": 5}
SHADOW = "raise SystemExit('this must not be imported')"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Build a study with hostile labels and Figure 4 as its only figure, and return its folder."""
    folder = studies.new_study(
        tmp_path_factory.mktemp("pages"),
        sources={"mnist": {"path": "bars.npz", "title": HOSTILE}},
        runs={REPORTS["run"]: {"base": "mnist", "attack": ATTACK}},
    )
    images, labels = studies.bars(200)
    np.savez(folder / "bars.npz", x_train=images, y_train=np.array(["<b>a</b>", "$b$", "*c*"])[labels])
    config = yaml.safe_load((folder / "config.yaml").read_text())
    config["figures"] = {"fig4": config["figures"]["fig4"] | {"caption": HOSTILE}}
    config["figures"]["fig4"]["panels"][0]["title"] = HOSTILE
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    studies.build(folder, "fig4", "figure")
    return folder


@pytest.fixture(scope="module")
def pages(folder, tmp_path_factory):
    """Make the three kinds of report side by side, and return the path of each page by its kind.

    The jobs have no torch, no PATH, no config and no figures, and the user's Jupyter kernel is broken.
    """
    store, _ = studies.build(folder, REPORTS["run"])
    with chdir(folder):
        stages = [studies.plan_of(folder).report(name) for name in REPORTS.values()]
    for stage in stages:
        store.write_settings(stage)
    bare = tmp_path_factory.mktemp("bare")
    for name in ("results/store", "results/runs"):
        shutil.copytree(folder / name, bare / name)
    for name in ("long" * 30, "shadows", "jupyter/kernels/python3"):
        (bare / name).mkdir(parents=True)
    (bare / "jupyter/kernels/python3/kernel.json").write_text(json.dumps({"argv": ["false"]}))
    (bare / "shadows/torch.py").write_text(SHADOW)
    (bare / "pandas.py").write_text(SHADOW)
    paths = {"PATH": "none", "JUPYTER_PATH": "jupyter", "PYTHONPATH": "shadows", "TMPDIR": "long" * 30}
    env = os.environ | {key: str(bare / name) for key, name in paths.items()}
    env["PYTHONPATH"] += f"{os.pathsep}{PACKAGE.parent}"
    script = [sys.executable, BUNDLE / "workflow/scripts/report.py"]
    jobs = [subprocess.Popen([*script, f"results/store/{each.id}"], cwd=bare, env=env) for each in stages]
    assert [job.wait(600) for job in jobs] == [0, 0, 0]
    return {kind: bare / "results/reports" / f"{name}.html" for kind, name in REPORTS.items()}


def parse_page(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


@pytest.mark.parametrize("kind", REPORTS)
def test_a_template_has_parameters_and_no_outputs(kind):
    nbformat.validate(notebook := nbformat.read(BUNDLE / "notebooks" / f"{kind}.ipynb", 4))
    assert notebook.cells[0].metadata.tags == ["parameters"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.parametrize("kind", REPORTS)
def test_a_page_is_self_contained_and_shows_no_code(pages, kind):
    page = parse_page(pages[kind])
    assert not page.select("script, link, iframe, object, embed, [href], pre")
    assert page("img")
    assert all(each["src"].startswith("data:image/png") for each in page.select("[src]"))
    assert not re.search(r"https?:|@import|url\(|Report\.open", str(page))
    executed = nbformat.read(pages[kind].with_suffix(".ipynb"), 4)
    assert all(cell.execution_count for cell in executed.cells if cell.cell_type == "code")


@pytest.mark.parametrize("kind", REPORTS)
def test_labels_stay_text(pages, kind):
    page = parse_page(pages[kind])
    assert HOSTILE in page.main.text
    assert all(text == "$" for text in page.main(string=re.compile(r"\$")))


def test_the_run_report_has_its_names_and_the_attack(pages):
    page = parse_page(pages["run"])
    assert page.h1.text == "Run _my_run_"
    assert "$b$, *c*, <b>a</b>" in page.text
    assert "PGD attacked 4 test images" in page.text
    assert any("PGD error, smoothed" in image["alt"] for image in page("img"))


def test_the_paper_report_judges_what_it_has_and_says_what_it_rests_on(pages):
    page = parse_page(pages["paper"])
    rows = [row.text for row in page.table.select("tbody tr")]
    assert ["there is no figure" in row for row in rows] == [claim.figures != "4" for claim in CLAIMS]
    assert page.dd.text == "demo (modified)"
    assert "does not refute the paper" in page.text


def test_a_users_error_in_the_kernel_stays_one_message(folder):
    with chdir(folder), pytest.raises(InputError, match="no finished run or figure 'absent'"):
        execute_notebook(BUNDLE / "notebooks/run.ipynb", {"run": "absent"})


def test_snakemakes_own_report_has_captions_and_categories(folder):
    target = "results/reports/fig4.html"
    studies.snakemake(folder, "-c1", "--", target)
    studies.snakemake(folder, "--report", "report.html", "--", target)
    text = (folder / "report.html").read_text(encoding="utf-8")
    for words in ('"Figures"', '"Certificates"', '"Reports"', "The certificate of the run", "The report on"):
        assert words in text
    assert "<p>&lt;script&gt;x()&lt;/script&gt; &lt;img src=x&gt; **bold** [a](b) $x^2$ {name} {{ 7*7" in text
    assert "<script>x()" not in text


def test_the_workflow_passes_snakemakes_lint(folder):
    assert "good condition" in studies.snakemake(folder, "--lint").stdout
