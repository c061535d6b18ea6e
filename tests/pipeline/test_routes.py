"""A run certifies its posterior by PAC-Bayes, or its prior's mean on all of S."""

import pytest
import studies
from scipy.stats import beta

import pacsmooth
from pacsmooth.planning.study import Study
from pacsmooth.reports.run import RunReport


def settings(**given):
    """Return the resolved settings of a run on a user's own data, with these keys given."""
    return Study({"sources": {"own": "x.npz"}, "runs": {"own": given}, "figures": {}}).runs["own"]


def test_own_data_take_the_hold_out_unless_the_config_asks_for_a_posterior():
    assert (settings().certify.route, settings().certify.trials) == ("holdout", 20_000)
    assert settings(certify={"trials": 50}).certify.trials == 50
    for given in (
        {"posterior": {"epochs": 1}},
        {"prior": {"std": 0.1}},
        {"prior": {"kind": "random"}},
        {"certify": {"method": "algorithm1"}},
        {"certify": {"holdout_trials": 10}},
        {"certify": {"route": "pac-bayes"}},
    ):
        assert (settings(**given).certify.route, settings(**given).certify.trials) == ("pac-bayes", 2000)
    assert Study({"preset": "laptop"}).runs["mnist"].certify.route == "pac-bayes"


@pytest.mark.parametrize(
    "given",
    [
        {"prior": {"kind": "random"}, "certify": {"route": "holdout"}},
        {"certify": {"route": "holdout", "method": "algorithm1"}},
        {"certify": {"minutes": 1, "method": "algorithm1"}},
        {"certify": {"minutes": 1, "passes": 10}},
    ],
)
def test_settings_that_do_not_go_together_are_refused(given):
    with pytest.raises(ValueError, match=r"holdout|not both"):
        settings(**given)


def test_the_hold_out_route_trains_no_posterior_and_does_all_else(study, command):
    attack = {"smoothed": True, "smoothed_examples": 2, "smoothed_steps": 1, "votes": 9}
    own = {"base": "mnist", "certify": {"route": "holdout", "trials": 1000}}
    studies.write_config(study, runs={"held": own}, attack=attack)
    store, run = studies.build(study, "held")
    result, folder = studies.certificate(study, "held"), study / "results/runs/held"
    assert "posterior" not in {stage.kind for stage in run.with_ancestors()}
    assert (result["kind"], result["kl"], result["diverged"]) == ("hold-out", None, False)
    assert result["counts"]["trials"][0] == result["n"] == 60
    losses, alpha = result["counts"]["losses"][0], result["counts"]["alpha"][0]
    delta = 0.03 * 0.9 / 3  # The classes take a tenth, and three radii share the rest.
    assert result["bound"][0] == pytest.approx(beta.ppf(1 - delta, losses + 1, 60 - losses) / (1 - alpha))
    assert (result["holdout"]["bound"], result["attack"]["n"]) == (result["bound"], 2)
    assert result["test"]["empirical"][0] < 0.3

    assert "diverged" not in command("verify", folder, "--replay")
    images, labels = studies.bars(3)
    for prior in (False, True):
        found = pacsmooth.load(folder, prior=prior).predict(images, votes=100, seed=0)
        assert [each.label for each in found] == labels.tolist()
    report = RunReport(store, run)
    sections = ("summary", "split", "holdout", "training", "cost", "provenance")
    assert "diverged" not in "".join(getattr(report, name)().markup for name in sections)
    assert "no posterior" in command(
        "export", folder, "--network", "draw", "--out", study / "out", fails=True
    )
