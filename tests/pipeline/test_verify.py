"""Doctoring a run's folder: carelessly, and then with the hashes forged to match."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from studies import build, write_config

import pacsmooth
from pacsmooth.cli import main
from pacsmooth.jobs.job import step_function_of
from pacsmooth.runs.folder import open_run, with_run_details
from pacsmooth.runtime.arrays import read_arrays, write_arrays
from pacsmooth.runtime.files import hash_file, hash_json, read_json, write_json
from pacsmooth.steps.bound import compute_certificate
from pacsmooth.store import artifacts
from pacsmooth.store.run import certification_of


@pytest.fixture
def run(built_study, tmp_path):
    """A copy of the run's folder alone, as a referee gets it."""
    return shutil.copytree(built_study / "results/runs/mnist", tmp_path / "received")


@pytest.fixture
def refusal(run, capsys):
    """A function that runs `pacsmooth verify`, asserts that it fails cleanly, and returns its error."""

    def verify(*options):
        with pytest.raises(SystemExit) as stop:
            main(["verify", str(run), *options])
        assert stop.value.code == 1
        printed = capsys.readouterr()
        assert "Verified" not in printed.out
        assert "Traceback" not in printed.err
        return printed.err

    return verify


def edit_json(path, change):
    """Rewrite a JSON file after `change` has edited its content in place."""
    record = read_json(path)
    change(record)
    write_json(path, record)


def edit_arrays(path, change):
    """Rewrite a safetensors file after `change` has edited its arrays in place."""
    arrays = read_arrays(path)
    change(arrays)
    write_arrays(path, arrays)


def edit_counts(run, change):
    """Replace the rows of the counts.csv of the run's trials on S with `change(rows)`."""
    path = next(run.glob("trials/sample-*/counts.csv"))
    artifacts.write_csv(
        path, path.read_text().split()[0].split(","), change(artifacts.read_integer_csv(path))
    )


def forge_hashes(run):
    """Rewrite every hash in the run's records and certificate to match the files as they now are."""
    store, stage, _ = open_run(run)
    files = {}
    for each in stage.steps:
        record = read_json(path := store.folder(each) / "record.json")
        del record["digest"]
        record["files"] |= {
            name: hash_file(path.parent / name) for name in record["files"] if (path.parent / name).exists()
        }
        record["ancestors"] = {each: hash_json(files[each]) for each in record["ancestors"]}
        files[each.id] = record["files"]
        write_json(path, record | {"digest": hash_json(record)})
    edit_json(run / "certificate.json", lambda record: record["provenance"].update(hashes=files))


def forge_certificate(run):
    """Write the certificate and the report that follow from the doctored counts, and return the first."""
    store, opened, _ = open_run(run)
    forged = with_run_details(store, opened, compute_certificate(store, opened))
    forged.save(run / "certificate.json")
    pacsmooth.write_report(forged, run / "report.html")
    return forged


def lower_bound(run):
    edit_json(
        run / "certificate.json", lambda record: record["bound"].__setitem__(1, record["bound"][1] - 1e-6)
    )


def raise_confidence(run):
    edit_json(run / "certificate.json", lambda record: record.update(confidence=0.99))


def rename_data(run):
    edit_json(run / "certificate.json", lambda record: record.update(data="MNIST"))


def lose_a_trial(run):
    edit_counts(run, lambda rows: rows[:-1])


def repeat_a_trial(run):
    edit_counts(run, lambda rows: rows[[0, 0, *range(2, len(rows))]])


def put_all_trials_on_one_example(run):
    edit_counts(run, lambda rows: np.column_stack([rows[:, 0], 0 * rows[:, 1], rows[:, 2:]]))


def halve_the_votes(run):
    edit_counts(
        run, lambda rows: np.column_stack([rows[:, :2], np.where(rows[:, 2:] < 0, -1, rows[:, 2:] // 2)])
    )


def lower_thresholds(run):
    path = next(run.glob("trials/sample-*/certifier.json"))
    edit_json(path, lambda record: record["schedule"]["pass_at"][0].__setitem__(0, 9))


def change_the_number_of_trials(run):
    path = next(run.glob("trials/sample-*/certifier.json"))
    edit_json(path, lambda record: record["schedule"]["trials"].__setitem__(1, 20))


def move_the_posterior(run):
    edit_arrays(
        next(run.glob("posterior/*/posterior.safetensors")), lambda a: a["mean/head.0.bias"].__iadd__(0.1)
    )


def move_the_prior(run):
    edit_arrays(next(run.glob("prior/*/weights.safetensors")), lambda a: a["head.0.bias"].__iadd__(0.1))


def overlap_the_split(run):
    edit_arrays(
        next(run.glob("prior/*/split.safetensors")), lambda a: a["share"].__setitem__(0, a["sample"][0])
    )


def choose_the_split_by_hand(run):
    edit_arrays(
        next(run.glob("prior/*/split.safetensors")),
        lambda a: a.update(share=np.arange(140), sample=np.arange(140, 200)),
    )


def test_an_honest_run_verifies_and_replays(run, built_study, capsys):
    main(["verify", str(run), "--replay", "5", "--data", str(built_study / "bars.npz")])
    main(["verify", str(built_study / "results/runs/mnist"), "--replay", "5"])
    assert capsys.readouterr().out.count("10 trials, picked at random") == 2


@pytest.mark.parametrize(
    ("doctor", "careless", "forged"),
    [
        (lower_bound, "bound[1]", "bound[1]"),
        (raise_confidence, "confidence", "confidence"),
        (rename_data, "data is 'MNIST'", "data is 'MNIST'"),
        (lose_a_trial, "counts.csv is damaged", "a trial is missing or repeated"),
        (repeat_a_trial, "counts.csv is damaged", "a trial is missing or repeated"),
        (put_all_trials_on_one_example, "counts.csv is damaged", "not on the example"),
        (halve_the_votes, "counts.csv is damaged", "bound[0]"),
        (lower_thresholds, "certifier.json is damaged", "not the design"),
        (change_the_number_of_trials, "certifier.json is damaged", "not the design"),
        (move_the_posterior, "posterior.safetensors is damaged", "kl is"),
        (move_the_prior, "weights.safetensors is damaged", "kl is"),
        (overlap_the_split, "split.safetensors is damaged", "not disjoint"),
        (choose_the_split_by_hand, "split.safetensors is damaged", "not the random split"),
    ],
)
def test_doctoring_is_caught_and_named(run, refusal, doctor, careless, forged):
    doctor(run)
    assert careless in refusal()
    forge_hashes(run)
    assert forged in refusal()


def test_a_missing_shard_is_named(run, refusal):
    shutil.rmtree(shard := next(run.glob("trials/sample-*")))
    assert shard.name in refusal()


def test_edited_settings_are_caught(run, refusal):
    edit_json(next(run.glob("posterior/*/settings.json")), lambda record: record["settings"].update(std=1))
    assert "does not match the hash" in refusal()


def test_only_a_replay_catches_counts_forged_throughout(run, refusal, built_study, capsys):
    halve_the_votes(run)
    forge_hashes(run)
    forge_certificate(run)
    main(["verify", str(run)])
    assert "taking the raw counts as given" in capsys.readouterr().out
    assert "does not replay" in refusal("--replay", "--data", str(built_study / "bars.npz"))


def test_a_replay_refuses_other_data(refusal, built_study):
    assert "not the data" in refusal("--replay", "--data", str(built_study / "colour-bars.npz"))


def test_a_replay_catches_looks_invented_after_a_trial_gave_up(study, capsys):
    write_config(study, sigma=8, certify={"radii": [0], "max_votes": 512}, prior={"epochs": 0})
    build(study, "mnist")
    run = study / "results/runs/mnist"
    looks = np.array(read_json(next(run.glob("trials/sample-*/certifier.json")))["schedule"]["looks"])

    def all_right_from_then_on(rows):
        """Fill in each look that a trial did not take, as if all its further votes had been right."""
        wrong = np.where(rows[:, 2:] < 0, 0, looks - rows[:, 2:]).max(axis=1, keepdims=True)
        return np.column_stack([rows[:, :2], np.where(rows[:, 2:] < 0, looks - wrong, rows[:, 2:])])

    edit_counts(run, all_right_from_then_on)
    forge_hashes(run)
    honest = pacsmooth.Certificate.read(run / "certificate.json")
    assert forge_certificate(run).bound[0] < honest.bound[0]
    with pytest.raises(SystemExit):
        main(["verify", str(run), "--replay", "40"])
    assert "does not replay" in capsys.readouterr().err


def test_the_kl_of_one_posterior_cannot_serve_the_counts_of_another(study):
    _, trained = build(study, "mnist")
    write_config(study, posterior={"epochs": 0})
    _, untrained = build(study, "mnist")
    bound = trained.parents[0]
    with pytest.raises(ValueError, match="does not stem from"):
        certification_of(replace(bound, parents=(untrained.parents[0].parents[1], bound.parents[0])))


def test_shards_of_two_different_cuts_are_refused(study):
    """Shard 0 of 2 and shard 1 of 2,000 hold just over half of the trials. The rest would count as passes."""
    store, run = build(study, "mnist")
    whole = run.parents[0].parents[0]
    shards = tuple(
        replace(whole, stored=whole.stored | {"shard": i, "shards": k}) for i, k in [(0, 2), (1, 2000)]
    )
    for shard in shards:
        store.write_settings(shard)
        store.build(shard, step_function_of(shard))
    with pytest.raises(ValueError, match="missing or repeated"):
        compute_certificate(store, certification_of(replace(run.parents[0], parents=shards)))


def test_a_replay_counts_only_the_trials_that_ran(built_study, capsys):
    main(["verify", str(built_study / "results/runs/mnist"), "--replay", "1000"])
    assert "ok: 60 trials, picked" in capsys.readouterr().out
