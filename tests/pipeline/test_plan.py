"""A config plans just the stages that it needs, under ids that stay put."""

import re
from collections import Counter

import pytest
from studies import assumed_costs

from pacsmooth.cli import main
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.study import PAPER_FIGURES, Study


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stage_ids(run="mnist", **config):
    """Return the ids of a run's stages under this config. The preset is `laptop` unless one is given."""
    return {stage.id for stage in Plan(Study({"preset": "laptop", **config})).run(run).with_ancestors()}


@pytest.fixture(scope="module")
def paper():
    """Return all the stages behind the paper's nine figures."""
    plan = Plan(Study({}))
    return {
        stage.id: stage for name in PAPER_FIGURES for stage in plan.figure(name).with_ancestors()
    }.values()


def test_the_nine_figures_need_27_posteriors_on_15_trained_priors(paper):
    kinds = Counter(stage.kind for stage in paper)
    assert (kinds["posterior"], kinds["prior"], kinds["random_prior"], kinds["data"]) == (27, 15, 1, 2)


def test_a_shard_is_planned_to_fit_four_hours(paper):
    costs = assumed_costs()
    assert max(costs.of(stage).gpu_seconds for stage in paper if "shard" in stage.stored) <= 3 * 3600
    assert max(costs.minutes(stage) for stage in paper if stage.kind_info.is_heavy) == 240


@pytest.mark.parametrize(
    ("change", "redone"),
    [
        ({"posterior": {"kl_weight": 0}}, {"posterior", "trials", "bound"}),
        ({"prior": {"std": 0.02}}, {"posterior", "trials", "bound"}),
        ({"bound": {"delta": 0.005}}, {"bound"}),
        ({"bound": {"simultaneous": False}}, {"bound"}),
        ({"sigma": 0.25, "train": {"sigma": 0.5}}, {"trials", "bound"}),
        ({"seed": 1}, {"prior", "sample", "posterior", "trials", "bound"}),
        ({"split_seed": 1}, {"prior", "sample", "posterior", "trials", "bound"}),
        ({"data_dir": "elsewhere", "allow_slow": True}, set()),
        ({"certify": {"weight_draws": 5}, "prior": {"decay_epochs": [3]}}, set()),
    ],
)
def test_a_change_redoes_only_what_it_touches(change, redone):
    assert {stage.partition("/")[0] for stage in stage_ids(**change) - stage_ids()} - {"run"} == redone


def test_a_name_is_no_part_of_a_hash():
    new = stage_ids("twin", runs={"twin": {"base": "mnist"}}) - stage_ids()
    assert [stage.partition("/")[0] for stage in new] == ["run"]


def test_paper_fast_reuses_the_papers_models():
    shared = stage_ids(preset="paper") & stage_ids(preset="paper-fast")
    assert {"prior", "posterior"} <= {stage.partition("/")[0] for stage in shared}


def test_what_the_release_stored_under_paper_is_found_under_paper_text():
    assert "posterior/std0.03-kl0.1-37860bbbe9d8" in stage_ids(preset="paper-text")


def test_hashes_stay_put_so_that_an_upgrade_retrains_nothing():
    assert "posterior/std0.01-kl0.1-762cc7038c9e" in stage_ids()
    as_released = {"lead": False, "paired": False, "shards": 2}
    assert "trials/sample-sequential-1of2-573ed7b778c6" in stage_ids(certify=as_released)


def test_unless_paired_only_the_shards_of_one_stage_share_a_stream():
    plan, owners = Plan(Study({"certify": {"paired": False}})), {}
    for stage in (
        each
        for name in PAPER_FIGURES
        for each in plan.figure(name).with_ancestors()
        if each.kind_info.is_heavy
    ):
        whole = {key: value for key, value in stage.stored.items() if key != "shard"}
        assert owners.setdefault(stage.stream, (whole, stage.parents[0].id)) == (whole, stage.parents[0].id)
    assert len(owners) > 100


def test_pairing_shares_streams_among_trials_alone(paper):
    of_trials = {stage.stream for stage in paper if stage.kind == "trials"}
    others = [stage for stage in paper if stage.kind_info.is_heavy and stage.kind != "trials"]
    streams = [stage.stream for stage in others if not stage.stored.get("shard")]
    assert len(set(streams) - of_trials) == len(streams) > 40


def test_plan_shows_the_work_and_what_paper_fast_saves(capsys):
    main(["plan", "results/runs/mnist/certificate.json"])
    printed = capsys.readouterr().out
    assert "3.0e+08" in next(line for line in printed.splitlines() if "sample-algorithm1" in line)
    assert "With preset=paper-fast" in printed
    main(["plan", "--config", "certify={pairs: all}", "--", "results/runs/mnist/certificate.json"])
    assert "9.1e+10" in capsys.readouterr().out


def test_plan_gives_short_work_on_a_gpu_in_seconds(capsys):
    main(["plan", "--config", "preset=laptop", "--", "mnist"])
    assert re.search(r"CPU cores?, or [1-9]\d* s on a GPU\.", capsys.readouterr().out)


def test_plan_leaves_out_what_is_stored(study, monkeypatch, capsys):
    monkeypatch.chdir(study)
    main(["plan", "mnist"])
    assert "Nothing to run" in capsys.readouterr().out
    main(["plan", "--config", "posterior={kl_weight: 0}", "--", "mnist"])
    printed = capsys.readouterr().out
    assert "\nposterior/" in printed
    assert "\nprior/" not in printed


def test_without_figures_the_runs_are_the_default_targets():
    plan = Plan(Study({"runs": {"mnist": None}, "figures": {}}))
    assert plan.default_targets() == ["results/runs/mnist/certificate.json"]
    assert Plan(Study({})).default_targets()[0] == "figures/fig1.pdf"
