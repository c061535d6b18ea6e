"""Planning inspects a user's data and network, for the number of shards and the weights' names."""

import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from studies import assumed_costs, write_bars
from torch import nn

from pacsmooth.nets import inspection
from pacsmooth.nets.onnx.files import count_file_flops
from pacsmooth.planning.cost import inspection as planned_inspection
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.study import Study
from pacsmooth.runtime.errors import InputError
from pacsmooth.store.run import Run

NETWORKS = """
from torch import nn

def small(num_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(784, num_classes))

def large(num_classes):
    features = nn.Conv2d(1, 256, 9), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*features, nn.Linear(256, num_classes))

def with_dropout(num_classes, dropout):
    return nn.Sequential(nn.Flatten(), *[nn.Dropout(dropout)] * bool(dropout), nn.Linear(784, num_classes))

def needs_a_file():
    open("absent.pt")
"""
PAC_BAYES = {"certify": {"route": "pac-bayes", "test_trials": 0, "holdout_trials": 0}}
AS_IT_IS = {"unseen": "all", "prior": {"epochs": 0}}


@pytest.fixture(autouse=True)
def _data_and_networks():
    write_bars("bars.npz", side=28)
    Path("nets.py").write_text(NETWORKS)


@pytest.fixture
def inspected(monkeypatch):
    """Return a list that collects the models that are inspected. That happens in this process, for speed."""
    seen = []

    def inspect(request):
        seen.append(request["model"])
        return inspection.inspect(request)

    monkeypatch.setattr(planned_inspection, "_inspect_in_subprocess", inspect)
    return seen


def plan_run(source="bars.npz", name="own", **run):
    """Return the planned stage of a run with these settings, on the given source."""
    return Plan(Study({"sources": {name: source}, "runs": {name: run}, "figures": {}})).run(name)


def shard_count(**run):
    """Return the number of shards that are planned for the run's main trials."""
    return Run.of(plan_run(**run)).trial_settings.shards


def test_shards_follow_the_networks_operations(inspected):
    """There are 2,000 trials of about 2,500 votes, at 16 thousand and at 17 million operations a vote."""
    assert [shard_count(model=f"nets:{name}", **PAC_BAYES) for name in ("small", "large", "small")] == [
        1,
        8,
        1,
    ]
    assert inspected == ["nets:small", "nets:large"]


def test_on_a_gpu_only_the_time_limit_cuts_shards_and_stored_work_keeps_its_own():
    def shards(has_gpu, **certify):
        study = Study({"preset": "paper-fast", "certify": certify})
        return Run.of(Plan(study, has_gpu=has_gpu).run("cifar10")).trials

    on_cores, on_gpu = shards(False), shards(True)
    assert (len(on_cores), len(on_gpu)) == (8, 1)
    # 2.5e9 passes of 0.55 GFLOP take a GPU 25.5 hours, and a shard has three. No CPU could do them.
    assert len(shards(True, trials=10**6)) == len(shards(False, trials=10**6)) == 9
    Path("results/runs/copied", on_gpu[0].id).mkdir(parents=True)
    assert len(shards(False)) == 1
    Path("results/store", on_cores[0].id).mkdir(parents=True)
    Path("results/store", on_cores[0].id, "record.json").touch()
    assert [each.id for each in shards(True)] == [each.id for each in on_cores]
    for each in (*on_cores, *on_gpu):
        Path("results/store", each.id).mkdir(exist_ok=True)
        Path("results/store", each.id, "record.json").touch()
    assert len(shards(False)) == 1  # Both are complete, and this is the one that a run has published.


@pytest.mark.parametrize(("run", "right"), [("mnist", 1), ("cifar10", 0.55)])
def test_algorithm1_is_charged_all_its_votes_only_where_it_selects_the_right_class(run, right):
    trials = Run.of(Plan(Study({})).run(run)).trials
    assert assumed_costs().total(trials).passes == pytest.approx(30_000 * (100 + right * 10_000))


def test_little_work_needs_no_inspection(inspected):
    few = {"certify": PAC_BAYES["certify"] | {"trials": 10, "max_votes": 64}}
    assert (shard_count(model="nets:large", **few), inspected) == (1, [])


def test_a_small_stand_in_is_not_taken_for_the_named_set():
    assert shard_count(name="mnist", preset="laptop", certify={"route": "holdout"}) == 1


def test_all_of_a_folder_counts_if_the_model_saw_none_of_it(inspected):
    for number in range(600):
        Path(f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (28, 28), number % 256).save(f"photos/{number % 2}/{number}.png")
    Path("weights.pt").touch()
    # 600 × 2,500 votes of 17 million operations are 2.5e13, and a shard takes at least 1e13.
    assert shard_count(source="photos", model="nets:large", checkpoint="weights.pt", **AS_IT_IS) == 2


def test_a_copy_of_the_study_plans_the_same_ids_with_no_memory_of_the_inspection(tmp_path, monkeypatch):
    first = plan_run(model="nets:large", **PAC_BAYES)
    assert Run.of(first).trial_settings.shards == 8
    copy = shutil.copytree(".", tmp_path / "copy", ignore=shutil.ignore_patterns(".snakemake", "copy"))
    monkeypatch.chdir(copy)
    monkeypatch.setattr(planned_inspection, "_inspect_in_subprocess", inspection.inspect)
    assert plan_run(model="nets:large", **PAC_BAYES).id == first.id


def test_a_model_that_this_machine_cannot_make_is_refused_and_not_guessed_at(inspected):
    with pytest.raises(InputError, match=r"nets:needs_a_file.*absent\.pt"):
        shard_count(model="nets:needs_a_file", **PAC_BAYES)
    assert not any("obstacle" in path.read_text() for path in Path(".snakemake").rglob("*.json"))


def test_attention_is_counted():
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    products = 50 * (4 * 32 * 32 + 2 * 32 * 64) + 2 * 50 * 50 * 32
    assert inspection.count_flops(nn.Sequential(nn.Flatten(1, 2), layer).eval(), (1, 50, 32)) == 2 * products


@pytest.mark.filterwarnings("ignore")
def test_model_files_are_counted(inspected):
    network = nn.Sequential(nn.Conv2d(1, 8, 5), nn.Flatten(), nn.Linear(8 * 24 * 24, 3)).eval()
    images, flops = torch.zeros(2, 1, 28, 28), 2 * 8 * 24 * 24 * (25 + 3)
    for axes in ({}, {"x": {0: "n", 2: "height", 3: "width"}}):
        torch.onnx.export(
            network, (images,), "model.onnx", input_names=["x"], dynamic_axes=axes, dynamo=False
        )
        assert count_file_flops(Path("model.onnx"), (1, 28, 28)) == flops
    torch.export.save(torch.export.export(network, (images,)), "model.pt2")
    for file in ("model.onnx", "model.pt2"):
        assert planned_inspection.counted_flops(plan_run(model=file, **AS_IT_IS), (1, 28, 28)) == flops


@pytest.mark.parametrize(
    ("run", "right", "wrong"),
    [
        ({"model": "generic"}, "head*", "haed*"),
        ({"model": "nets:with_dropout", "prior": {"dropout": 0}}, "1", "2"),
        ({"model": "nets:with_dropout", "prior": {"dropout": 0.1}}, "2.weight", "1"),
    ],
)
def test_a_pattern_that_matches_no_weight_is_refused_in_planning(inspected, run, right, wrong):
    def plan_with(pattern):
        return plan_run(**run | {"prior": run.get("prior", {}) | {"layer_std": {pattern: 0.1}}})

    assert Run.of(plan_with(right)).posterior.settings.layer_std == {right: 0.1}
    with pytest.raises(InputError, match="matches no weight"):
        plan_with(wrong)
    assert len(inspected) == 1
