"""The workflow, run by Snakemake."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from studies import certificate, new_study, snakemake, write_config

from pacsmooth.cli import main

RUN = "results/runs/mnist/certificate.json"
FIGURE = "figures/one.pdf"
LEAN = {"figures": {"one": {"runs": ["mnist"]}}, "certify": {"test_trials": 0, "holdout_trials": 0}}
NAMED = {"export_run", "plot"}


def rules_run(folder, *arguments):
    return set(re.findall(r"^(?:local)?rule (\w+):", snakemake(folder, "-c2", *arguments).stdout, re.M))


def plotted_bounds(folder):
    return pd.read_csv(folder / "figures/one.csv").query("curve == 'bound'")["value"].tolist()


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = new_study(tmp_path_factory.mktemp("finished") / "a folder's name", **LEAN)
    assert (
        rules_run(folder, FIGURE)
        == {"download", "train_prior", "train_posterior", "certify", "bound"} | NAMED
    )
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    """A moved copy, with Snakemake's records."""
    return shutil.copytree(finished, tmp_path / "moved")


def test_the_certificate_has_its_promised_keys_and_each_job_a_log(finished):
    result = certificate(finished, "mnist")
    assert (result["format"], result["confidence"], result["n"]) == (4, 0.97, 60)
    assert len(result["radii"]) == len(result["bound"]) == len(result["empirical"]) == 3
    assert min(result["kl"], result["forward_passes"]) > 0
    assert plotted_bounds(finished) == pytest.approx(result["bound"])
    assert "epoch 4" in next(finished.glob("results/logs/train_prior/*.log")).read_text()


def test_moving_touching_and_forgetting_redo_nothing(folder):
    assert rules_run(folder, FIGURE) == set()
    shutil.rmtree(folder / ".snakemake")
    for age, path in enumerate(sorted(folder.rglob("*"))):  # as a checkout would, in no useful order
        os.utime(path, (1e9 + age, 1e9 + age))
    assert rules_run(folder, FIGURE) == set()


def test_a_new_delta_redoes_only_bound_and_plot_and_the_old_one_computes_nothing(folder):
    before = plotted_bounds(folder)
    assert rules_run(folder, "--config", "bound={delta: 1e-3}", "--", FIGURE) == {"bound"} | NAMED
    assert certificate(folder, "mnist")["confidence"] == 0.979
    assert plotted_bounds(folder) > before
    shutil.rmtree(folder / ".snakemake")
    (folder / FIGURE).touch()
    assert rules_run(folder, FIGURE) == NAMED
    assert certificate(folder, "mnist")["confidence"] == 0.97
    assert plotted_bounds(folder) == before


def test_a_new_kl_weight_retrains_no_prior_even_without_snakemakes_records(folder):
    shutil.rmtree(folder / ".snakemake")
    write_config(folder, posterior={"kl_weight": 0}, **LEAN)
    assert rules_run(folder, "-n", FIGURE) == {"train_posterior", "certify", "bound"} | NAMED
    write_config(folder, **LEAN)
    assert rules_run(folder, FIGURE) == set()


def test_an_overwritten_output_is_made_again(folder):
    (folder / RUN).write_text("{}")
    assert rules_run(folder, RUN) == {"export_run"}
    assert certificate(folder, "mnist")["n"] == 60
    shutil.rmtree(folder / "results/runs/mnist/posterior")
    assert rules_run(folder, RUN) == {"export_run"}


def test_two_workflows_can_share_a_results_folder(tmp_path, finished):
    (tmp_path / "results").mkdir()
    folders = [new_study(tmp_path / name, **LEAN) for name in "ab"]
    for each in folders:
        (each / "results").symlink_to(tmp_path / "results")
    with ThreadPoolExecutor() as pool:
        jobs = list(pool.map(lambda each: snakemake(each, "-c1", "--retries", "2", RUN), folders))
    assert "already built" in jobs[0].stdout + jobs[1].stdout
    assert (
        certificate(tmp_path, "mnist")["provenance"]["hashes"]
        == certificate(finished, "mnist")["provenance"]["hashes"]
    )
    main(["verify", str(tmp_path / "results/runs/mnist")])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config", "prior={dropuot: 1}", "--", RUN], "Did you mean 'dropout'?"),
        (["results/runs/mnits/certificate.json"], "Did you mean 'mnist'?"),
        (["--config", "sources={mnist: nowhere}", "--", RUN], "nowhere"),
    ],
)
def test_bad_settings_stop_it_before_any_job(tmp_path, arguments, message):
    done = snakemake(new_study(tmp_path), "-c1", *arguments, check=False)
    assert (done.returncode, message in done.stdout, "Traceback" in done.stdout) == (1, True, False)
    assert not (tmp_path / "results").exists()


def test_days_on_a_cpu_are_refused_unless_dry_or_insisted_on(tmp_path):
    # With a damaged file in data_dir, `download` fails at once and never turns to the network.
    (tmp_path / "data/mnist").mkdir(parents=True)
    for name in ("train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1"):
        (tmp_path / f"data/mnist/{name}-ubyte").write_bytes(b"damaged")
    cpu = {"PACSMOOTH_DEVICE": "cpu"}
    refused = snakemake(tmp_path, "-c2", RUN, check=False, env=cpu)
    assert refused.returncode == 1
    assert all(word in refused.stdout for word in ("days", "preset=laptop", "allow_slow=true"))
    assert "rule download" not in refused.stdout
    assert "train_prior" in rules_run(tmp_path, "-n", RUN)
    insisted = snakemake(tmp_path, "-c2", "--config", "allow_slow=true", "--", RUN, check=False, env=cpu)
    assert "Error in rule download" in insisted.stdout


def test_the_demo_certifies_real_digits(tmp_path, capsys):
    certify = "certify={radii: [0, 0.5], test_trials: 0, holdout_trials: 0}"
    snakemake(tmp_path, "-c2", "--config", "preset=demo", certify, "--", RUN)
    result = certificate(tmp_path, "mnist")
    assert result["bound"][result["radii"].index(0.5)] <= 0.25
    main(["show", str(tmp_path / "results/runs/mnist")])
    assert "5,000 MNIST digits" in capsys.readouterr().out
