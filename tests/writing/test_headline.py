"""headline.yaml, on tiny stand-ins."""

from contextlib import chdir

import studies

from pacsmooth.bundle import BUNDLE
from pacsmooth.figures.points import display_points
from pacsmooth.settings.layers import read_yaml

RUNS = ("mnist_best", "cifar10_best", "cifar10_best_sigma025")


def test_the_headline_rests_on_the_test_part_and_holds_as_a_whole(study):
    studies.write_config(study, **read_yaml(BUNDLE / "headline.yaml"), prior={"epochs": 2})
    headline, seeds = (display_points(*studies.build(study, name, "table")) for name in ("headline", "seeds"))
    assert [studies.certificate(study, run)["n"] for run in RUNS] == [30] * 3
    assert set(headline["confidence"]) == {0.97}
    assert headline.query("run != 'mnist_best'")["radius"].tolist() == [0, 0.25, 0.5, 1, 1.5]
    shown = headline.query("run == 'mnist_best'")["value"].tolist()
    assert shown == seeds.query("seed == 0 and curve == 'bound'")["value"].tolist()
    alone = studies.certificate(study, "mnist_best")["bound"]
    assert alone[0] < shown[0] < 1


def test_without_the_headlines_file_no_tuned_run_looks_at_the_test_part(study):
    config = read_yaml(study / "config.yaml")
    del config["certify"]
    studies.save_config(study, config)
    with chdir(study):
        stages = [
            stage for run in RUNS for stage in studies.plan_of(study).named("run", run).with_ancestors()
        ]
    assert {stage.settings.subset for stage in stages if stage.kind == "trials"} == {"holdout"}
