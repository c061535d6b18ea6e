import shutil

import numpy as np
import pandas as pd
import pytest
from studies import bars, build, certificate, first_of, new_study, small_print, write_bars, write_config

from pacsmooth.cli import main
from pacsmooth.data.split import split_by_group
from pacsmooth.figures.figure import draw_figure
from pacsmooth.jobs.job import step_function_of
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.stages import Split
from pacsmooth.store import artifacts
from pacsmooth.store.run import Run


def content(store, stage, name):
    return store.file(stage, name).read_bytes()


def test_the_shared_studys_votes_are_in_doubt(built_study):
    """Were all votes right, most wrong counts would change no result, and no test would notice them."""
    result = certificate(built_study, "mnist")
    for each in (result, result["holdout"]):
        assert (np.diff([0, *each["counts"]["losses"], each["counts"]["trials"][0] / 2]) > 0).all()
        assert (np.diff([0, *each["bound"], 0.9]) > 0).all()
    assert not result["notes"]
    for path in built_study.glob("results/runs/mnist/trials/*/counts.csv"):
        assert len(np.unique(artifacts.read_integer_csv(path)[:, 2:], axis=0)) > 3


def test_the_prior_never_sees_s(tmp_path):
    # This network learns normalisation constants and BatchNorm statistics too.
    def trained(folder, scrambled):
        new_study(folder)
        arrays = dict(np.load(folder / "colour-bars.npz"))
        arrays["x_train"][scrambled], arrays["y_train"][scrambled] = bars(len(scrambled), channels=3, seed=9)
        np.savez(folder / "colour-bars.npz", **arrays)
        store, run = build(folder, "cifar10")
        weights = content(store, run.prior, artifacts.WEIGHTS)
        return (
            artifacts.read_split(store, run),
            weights,
            content(store, Run.of(run).posterior, artifacts.POSTERIOR),
        )

    split, prior, posterior = trained(tmp_path / "a", np.arange(0))
    _, same_prior, other_posterior = trained(tmp_path / "b", split["sample"])
    _, other_prior, _ = trained(tmp_path / "c", split["share"][:1])
    assert same_prior == prior != other_prior
    assert other_posterior != posterior


def split_examples(count, seed, share, tuning_examples):
    """Return (the prior's share, S) of a split of `count` unrelated examples."""
    split = split_by_group(count, 0, Split(seed=seed, share=share, tuning_examples=tuning_examples))
    return split["share"], split["sample"]


def test_a_tuning_slice_never_lands_in_s():
    prior, tuning = split_examples(1000, 0, 0.5, tuning_examples=100)
    assert (len(prior), len(tuning), len(np.intersect1d(prior, tuning))) == (400, 100, 0)
    for share in (0.1, 0.5, 0.9):
        assert set(tuning) <= set(split_examples(1000, 0, share, 0)[0])


def test_the_counts_do_not_depend_on_the_shards(study):
    whole = certificate(study, "mnist")
    write_config(study, certify={"shards": 3})
    build(study, "mnist")
    assert certificate(study, "mnist")["forward_passes"] == whole["forward_passes"]
    assert certificate(study, "mnist")["bound"] == whole["bound"]
    assert len(list((study / "results/runs/mnist/trials").glob("sample-*"))) == 3


@pytest.mark.parametrize(
    ("run", "data", "shape"), [("mnist", "bars.npz", (1, 28)), ("cifar10", "colour-bars.npz", (3, 32))]
)
def test_the_papers_networks_train_and_certify(tmp_path, run, data, shape):
    small = {
        "weight_draws": 2,
        "selection_votes": 2,
        "votes": 12,
        "holdout_trials": 2 if run == "mnist" else 0,
        "test_trials": 0,
        "max_votes": 16,
    }
    train = {"batch_size": 5, "steps": 1, "noise_draws": 1}
    new_study(tmp_path, preset="paper", train=train, prior={"epochs": 1, "share": 0.5}, certify=small)
    write_bars(tmp_path / data, 20, channels=shape[0], side=shape[1])
    store, stage = build(tmp_path, run)
    result = certificate(tmp_path, run)
    assert (result["certifier"], result["n"], result["counts"]["trials"][0]) == ("algorithm1", 10, 20)
    assert result["kl"] > 0
    assert store.record(stage.prior)["weights"] > 10**6
    main(["verify", str(tmp_path / "results/runs" / run), "--replay", "2"])


def test_a_random_prior_leaves_all_examples_to_s(study):
    build(study, "mnist_random_prior")
    assert certificate(study, "mnist_random_prior")["n"] == 200


@pytest.mark.parametrize("stage", ["prior", "posterior"])
def test_a_diverged_run_has_a_bound_of_1_and_its_figure_still_draws(study, stage):
    figure = {
        "runs": ["mnist"],
        "curves": ["bound", "pgd"],
        "sweep": {f"{stage}.learning_rate": [1e-3, 1e30]},
    }
    write_config(study, figures={"rates": figure})
    drawing, table = draw_figure(*build(study, "rates", "figure"))
    broken = certificate(study, f"mnist-{stage}_learning_rate-1e+30")
    assert (broken["diverged"], broken["kl"], broken["bound"]) == (True, None, [1, 1, 1])
    assert "diverged" in broken["notes"][0]
    assert (table[table["diverged"]]["value"] == 1).all()
    assert (table[~table["diverged"]]["value"] < 1).all()
    assert "diverged" in drawing.axes[0].texts[0].get_text()


def test_seeds_give_a_spread_and_names_stay_text(study):
    title = r"$\frac{$ <b>"
    sources = {"mnist": {"path": "bars.npz", "title": title}}
    figure = {"panels": [{"title": title, "runs": ["mnist"]}], "curves": ["bound"]}
    write_config(study, sources=sources, runs={"mnist": {"seeds": [0, 1]}}, figures={"spread": figure})
    drawing, _ = draw_figure(*build(study, "spread", "figure"))
    table = pd.read_csv(study / "figures/spread.csv")
    for seed in (0, 1):
        assert table[table["seed"] == seed]["value"].tolist() == pytest.approx(
            certificate(study, f"mnist-seed-{seed}")["bound"]
        )
    assert len(drawing.axes[0].collections) == 1
    for part in (
        "preset: demo (modified)",
        f"data: {title}",
        "certifier: sequential",
        "97% for all radii at once",
    ):
        assert part in small_print(drawing)


def test_the_smoothed_attack_lies_under_the_bound_and_bites(study):
    attack = {"smoothed": True, "smoothed_examples": 12, "smoothed_steps": 5, "noise_draws": 4, "votes": 50}
    write_config(study, attack=attack, certify={"radii": [0, 0.5, 8]})
    build(study, "mnist")
    result = certificate(study, "mnist")
    clean, attacked, overwhelmed = result["attack"]["error"]
    assert 0 == clean < attacked < result["bound"][1] < overwhelmed == 1
    assert result["bound"][2] == 1
    assert "too few votes" in result["notes"][0]


def test_duplicates_across_the_split_are_counted(tmp_path, caplog):
    new_study(tmp_path)
    images, labels = bars(200)
    share, sample = split_examples(200, 0, 0.7, 0)
    images[sample[:7]] = images[share[:7]]
    images[sample[10:13]] = images[sample[20]]
    np.savez(tmp_path / "bars.npz", x_train=images, y_train=labels, x_test=images[:3], y_test=labels[:3])
    build(tmp_path, "mnist")
    assert "7 images in S are exact copies" in caplog.text
    assert [note[:13] for note in certificate(tmp_path, "mnist")["notes"][:2]] == [
        "7 images in S",
        "3 images in S",
    ]


def test_a_test_set_that_contradicts_the_bound_and_a_tuning_run_are_flagged(tmp_path, command):
    new_study(tmp_path, tuning_examples=60, certify={"test_trials": 30}, figures={"one": {"runs": ["mnist"]}})
    write_bars(tmp_path / "bars.npz")  # Without faint images, the bound is low enough to be contradicted.
    arrays = dict(np.load(tmp_path / "bars.npz"))
    np.savez(tmp_path / "bars.npz", **arrays | {"y_test": (arrays["y_test"] + 1) % 3})
    drawing, _ = draw_figure(*build(tmp_path, "one", "figure"))
    assert "tuning run, a bound is withheld" in small_print(drawing)
    assert "The test part contradicts it" in command("verify", tmp_path / "results/runs/mnist", fails=True)


def test_data_without_a_test_set_get_no_test_curve(tmp_path):
    new_study(tmp_path, sources={"mnist": {"path": "bars.npz", "test_share": 0}}, attack={"smoothed": True})
    images, labels = bars(200)
    np.savez(tmp_path / "bars.npz", images=images, labels=labels)
    build(tmp_path, "fig1", "figure")
    assert certificate(tmp_path, "mnist")["test"] is None
    assert set(pd.read_csv(tmp_path / "figures/fig1.csv")["curve"]) == {"bound", "empirical"}


def test_too_few_examples_are_refused(tmp_path):
    write_bars(new_study(tmp_path) / "bars.npz", 12)
    with pytest.raises(InputError, match=r"Too few examples.*S has 4"):
        build(tmp_path, "mnist")


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("data", "train-images.npy"),
        ("prior", artifacts.WEIGHTS),
        ("prior", artifacts.SPLIT),
        ("posterior", artifacts.POSTERIOR),
        ("posterior", "record.json"),
        ("trials", artifacts.COUNTS),
    ],
)
def test_a_damaged_file_is_named_and_feeds_no_bound(study, kind, name):
    store, run = build(study, "mnist")
    path = store.folder(first_of(run, kind)) / name
    path.write_bytes(path.read_bytes()[:-9])
    reader = first_of(run, "trials" if kind == "data" else "bound")
    for file in store.folder(reader).iterdir():
        if file.name != "settings.json":
            file.unlink()
    with pytest.raises(InputError, match=f"{name} is damaged.*Run the workflow again"):
        store.build(reader, step_function_of(reader))
    assert not store.is_done(reader)

    before = certificate(study, "mnist")["bound"]
    shutil.rmtree(path.parent)
    build(study, "mnist")
    assert certificate(study, "mnist")["bound"] == before
