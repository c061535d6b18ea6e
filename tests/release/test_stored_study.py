"""What users stored with a release opens whole."""

import re

import numpy as np
import pandas as pd
import pytest
from studies import certificate, snakemake, still_to_run

import pacsmooth
from pacsmooth.cli import main
from pacsmooth.planning.invocations import CONFIG_YAML_ALONE, record_invocation

RUNS = ["mnist", "grid", "own", "random"]
AS_RELEASED = "certify={lead: false, vote_scale: 1, pairs: all, paired: false}", "bound={simultaneous: false}"


@pytest.mark.parametrize("run", RUNS)
def test_it_opens_verifies_and_replays(released, run, capsys):
    main(["show", f"results/runs/{run}"])
    main(["verify", f"results/runs/{run}", "--replay", "100"])
    assert "Verified." in capsys.readouterr().out
    assert pacsmooth.Certificate.read(f"results/runs/{run}/certificate.json").to_json() == certificate(
        released, run
    )


@pytest.mark.parametrize("prior", [False, True])
@pytest.mark.parametrize("run", ["mnist", "own"])
def test_it_predicts(released, run, prior):
    data = np.load("bars.npz")
    classifier = pacsmooth.load(f"results/runs/{run}", prior=prior)
    predictions = classifier.predict(data["images"][:8, None], votes=100, seed=0)
    assert [each.label for each in predictions] == data["labels"][:8].tolist()


def test_todays_defaults_certify_it_again_but_train_nothing(released):
    kinds = {stage.kind for stage in still_to_run(released, "figures/all.pdf")}
    assert kinds == {"sample", "trials", "bound", "run", "figure"}


def test_under_its_own_rules_only_its_hold_out_trials_are_run_again(released):
    before, plotted = [certificate(released, run) for run in RUNS], pd.read_csv("figures/all.csv")
    trials = set(released.glob("results/store/trials/*"))
    targets = ["figures/all.pdf", *(f"results/runs/{run}/certificate.json" for run in RUNS)]
    output = snakemake(released, *targets, "-c2", "--config", *AS_RELEASED).stdout
    rules = re.findall(r"^(?:local)?rule (\w+):", output, re.M)
    assert set(rules) <= {"sample", "certify", "bound", "export_run", "plot", "default"}
    redone = {path.name.split("-")[0] for path in set(released.glob("results/store/trials/*")) - trials}
    assert redone == {"holdout"}
    for run, old in zip(RUNS, before, strict=True):
        new = certificate(released, run)
        if new["test"]:
            del new["test"]["outcomes"]  # The release did not record each trial's.
        assert new["preset"] in (old["preset"], "custom")
        for key in old.keys() - {"provenance", "settings", "notes", "format", "holdout", "preset"}:
            assert new[key] == (
                pytest.approx(old[key]) if key in ("bound", "sample_bound", "kl") else old[key]
            )
        main(["verify", f"results/runs/{run}"])
    pd.testing.assert_frame_equal(pd.read_csv("figures/all.csv")[plotted.columns], plotted)


def test_clean_keeps_all_of_it_until_its_runs_leave_the_config(released, command):
    before = set(released.glob("results/store/*/*/record.json"))
    record_invocation(CONFIG_YAML_ALONE)
    command("clean", "--delete")
    assert set(released.glob("results/store/*/*/record.json")) == before
    (released / "config.yaml").write_text(
        "sources: {mnist: bars.npz}\nruns: {other: {data: mnist}}\nfigures: {}"
    )
    record_invocation(CONFIG_YAML_ALONE)
    command("clean", "--delete")
    assert not list(released.glob("results/store/prior/*"))
