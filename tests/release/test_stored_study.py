"""What users stored with a release opens whole."""

import re

import numpy as np
import pandas as pd
import pytest
from studies import certificate, snakemake, still_to_run

import pacsmooth
from pacsmooth.cli import main
from pacsmooth.planning.calls import PLAIN, remember
from pacsmooth.planning.presets import store_is_of_format_1
from pacsmooth.planning.study import Study

RUNS = ["mnist", "grid", "own", "random"]
AS_RELEASED = "certify={lead: false, vote_scale: 1}"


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
    assert kinds == {"trials", "bound", "run", "figure"}


def test_under_its_own_rules_it_is_not_certified_again(released):
    before, plotted = [certificate(released, run) for run in RUNS], pd.read_csv("figures/all.csv")
    rules = re.findall(
        r"^(?:local)?rule (\w+):", snakemake(released, "-c2", "--config", AS_RELEASED).stdout, re.M
    )
    assert set(rules) <= {"bound", "export_run", "plot", "default"}
    for run, old in zip(RUNS, before, strict=True):
        new = certificate(released, run)
        for key in old.keys() - {"provenance", "settings", "notes"}:
            assert new[key] == (
                pytest.approx(old[key]) if key in ("bound", "sample_bound", "kl") else old[key]
            )
        main(["verify", f"results/runs/{run}"])
    pd.testing.assert_frame_equal(pd.read_csv("figures/all.csv")[plotted.columns], plotted)


def test_own_data_keep_their_recipe_in_such_a_store(released):
    config = {
        "sources": {"shop": "bars.npz"},
        "runs": {"shop": {}, "new": {"data": "shop", "recipe": "tuned"}},
    }
    assert [Study(config).runs[run].model for run in ("shop", "new")] == ["generic", "silu_small"]


def test_clean_frees_its_hard_links_and_keeps_its_recipe(released, command):
    (released / "config.yaml").write_text((released / "config.yaml").read_text() + "seed: 7\n")
    remember(PLAIN)
    command("clean", "--delete")
    assert not [*released.glob("results/runs/*"), *released.glob("results/store/prior/*")]
    assert store_is_of_format_1()
