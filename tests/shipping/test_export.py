"""`pacsmooth export`, and what is done with its folder."""

import hashlib
import json
import shutil
import subprocess
import sys
from contextlib import chdir
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import studies
import torch
from scipy.stats import beta, norm

import pacsmooth
from pacsmooth.certifying.voting.voter import Voter
from pacsmooth.cli import main
from pacsmooth.nets.onnx.files import read_onnx
from pacsmooth.runs.folder import open_run
from pacsmooth.runtime.arrays import read_arrays
from pacsmooth.runtime.console import Progress
from pacsmooth.steps.networks import read_prior
from pacsmooth.store import artifacts
from pacsmooth.store.run import Run

RUN = "results/runs/mnist"
OWN_NETWORK = """
from torch import nn
class Net(nn.Linear):
    def forward(self, x):
        return super().forward(x.view(len(x), -1))
def build(num_classes): return Net(144, num_classes)
"""


@pytest.fixture(scope="module")
def exported(built_study, tmp_path_factory):
    """The folder of an export of the study's MNIST run with 7 votes, which no test may change."""
    out = tmp_path_factory.mktemp("exported") / "shipped"
    with chdir(out.parent):
        main(["export", str(built_study / RUN), "--votes", "7", "--out", str(out)])
    return out


@pytest.fixture
def received(exported, tmp_path, monkeypatch):
    """A copy of the export, in a working folder away from its study."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(exported, tmp_path / "received")


def certificate_in(folder):
    return json.loads((folder / "certificate.json").read_text())


def run_file(folder, images, votes, seed=0):
    """Run an export's model.onnx on the images, and return the noise, the labels and the counts."""
    noise = np.random.default_rng(seed).standard_normal((len(images), votes, *images.shape[1:]), np.float32)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return noise, *session.run(["label", "counts"], {"image": images, "noise": noise})


def votes_of(network, images, noise, sigma=0.5):
    """Return each image's count of votes by class, as the torch network casts them under this noise."""
    noisy = torch.from_numpy(images[:, None] / np.float32(255) + np.float32(sigma) * noise)
    chosen = network(noisy.flatten(0, 1)).argmax(1).view(noise.shape[:2])
    return torch.nn.functional.one_hot(chosen, 3).sum(1).numpy()


def test_the_file_counts_the_votes_of_the_priors_mean(exported, built_study):
    images = np.random.default_rng(0).integers(256, size=(40, 1, 12, 12), dtype=np.uint8)
    noise, labels, counts = run_file(exported, images, 7)
    store, run, _ = open_run(built_study / RUN)
    assert np.array_equal(counts, votes_of(read_prior(store, run.prior), images, noise))
    assert np.array_equal(labels, counts.argmax(1))
    assert (labels.dtype, counts.min(), counts.max(1).min() < 7) == (np.int64, 0, True)
    held = {entry.key: json.loads(entry.value) for entry in onnx.load(exported / "model.onnx").metadata_props}
    assert (held["sigma"], held["votes"], held["classes"]) == (0.5, 7, ["0", "1", "2"])
    with pytest.raises(Exception, match="invalid dimensions"):
        run_file(exported, images, 5)


def test_the_certificate_names_the_file(exported):
    result = certificate_in(exported)
    assert result["file"]["sha256"] == hashlib.sha256((exported / "model.onnx").read_bytes()).hexdigest()
    assert (result["kind"], result["votes"], result["confidence"]) == ("hold-out", 7, 0.97)
    losses, trials, alpha = (result["counts"][key][0] for key in ("losses", "trials", "alpha"))
    delta = 0.03 / 20 * 0.6 / 3  # For one of the four MNIST runs, the main column, and one of three radii.
    assert result["bound"][0] == pytest.approx(beta.ppf(1 - delta, losses + 1, trials - losses) / (1 - alpha))
    assert result["bound"][0] < 0.3
    page = (exported / "report.html").read_text()
    assert all(text in page for text in (result["file"]["sha256"], "fresh for every answer", "<svg"))


def test_the_file_runs_without_torch(exported):
    program = (
        "import sys, numpy as np, onnxruntime; s = onnxruntime.InferenceSession(sys.argv[1]); "
        "print(s.run(None, {'image': np.zeros((1, 1, 12, 12), 'u1'), 'noise': np.zeros((1, 7, 1, 12, 12), "
        "'f4')})[1].sum(), {'torch', 'pacsmooth', 'onnx'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, exported / "model.onnx"], text=True)
    assert printed.split() == ["7", "set()"]


def test_the_folder_verifies_shows_and_predicts_alone(received, built_study, command, monkeypatch):
    assert "model.onnx is the file that the trials ran on" in command("verify", received)
    assert "Give --data" in command("verify", received, "--replay", fails=True)
    assert "run again" in command("verify", received, "--replay", "40", "--data", built_study / "bars.npz")
    assert certificate_in(received)["file"]["sha256"] in command("show", received)
    (images, labels), cast, count = studies.bars(6), [], Voter.count
    monkeypatch.setattr(Voter, "count", lambda *given: cast.append(given[2]) or count(*given))
    assert [each.label for each in pacsmooth.load(received).predict(images, seed=0)] == labels.tolist()
    assert set(cast) == {7}


def test_another_file_in_its_place_is_refused(received, command):
    model = onnx.load(path := received / "model.onnx")
    next(each for each in model.graph.initializer if each.name == "vote/noise/constant1").raw_data = bytes(4)
    path.unlink()
    onnx.save(model, path)
    assert "not the file that was certified" in command("verify", received, fails=True)
    with pytest.raises(ValueError, match="not the file that was certified"):
        pacsmooth.load(received)


def test_a_claim_that_was_added_is_refused(received, command):
    (received / "certificate.json").write_text(
        json.dumps(certificate_in(received) | {"endorsed": {"bound": [0, 0, 0]}})
    )
    assert "has 'endorsed', which does not follow" in command("verify", received, fails=True)


def test_a_decoy_beside_the_bound_is_refused(received, command):
    store, export, _ = open_run(received)
    store.write_settings(forged := replace(export.stage, parents=(export.weights, export.bound)))
    result = certificate_in(received)
    result["provenance"]["stage"] = forged.id
    (received / "certificate.json").write_text(json.dumps(result))
    assert "does not stem from one bound" in command("verify", received, fails=True)


def test_a_shipped_file_must_hold_all_its_weights(received):
    onnx.save(onnx.load(received / "model.onnx"), "split.onnx", save_as_external_data=True)
    with pytest.raises(ValueError, match="its hash does not cover"):
        read_onnx(received.parent / "split.onnx", alone=True)


def test_certify_leaves_an_exports_certificate_alone(received, built_study, command):
    options = ["--data", built_study / "bars.npz", "--sigma", "0.5", "--out", received]
    assert "Choose another --out" in command(
        "certify", "--model", received / "model.onnx", *options, fails=True
    )


def test_a_draw_pays_its_own_log_ratio(study, command):
    """The KL must not stand in for the ratio, and the file must hold the weights that were paid for."""
    (study / "net.py").write_text(OWN_NETWORK)
    studies.write_bars(study / "bars.npz")  # From a random prior, faint images would leave no useful bound.
    studies.write_config(study, model="net:build", posterior={"epochs": 10}, attack={"smoothed": False})
    store, run = studies.build(study, "mnist_random_prior")
    for out, options in {"a": [], "b": ["--votes", "3", "--trials", "10"]}.items():
        command("export", study / "results/runs/mnist_random_prior", "--out", study / out, *options)
    (study / "net.py").unlink()
    command("verify", study / "a", "--replay", "--data", study / "bars.npz")

    result, prior = certificate_in(study / "a"), read_arrays(store.file(run.prior, artifacts.WEIGHTS))
    gaussian = read_arrays(store.file(Run.of(run).posterior, artifacts.POSTERIOR))
    shipped = [
        onnx.numpy_helper.to_array(each) for each in onnx.load(study / "a/model.onnx").graph.initializer
    ]
    ratio = 0.0
    for name, prior_mean in prior.items():
        (draw,) = (w.astype(float) for w in shipped if w.shape == prior_mean.shape and w.dtype == np.float32)
        ratio += norm.logpdf(draw, gaussian[f"mean/{name}"], gaussian[f"std/{name}"].astype(float)).sum()
        ratio -= norm.logpdf(draw, prior_mean, 0.03).sum()
    assert (result["kind"], result["votes"], result["kl"]) == ("single-draw", 15, None)
    assert result["log_ratio"] == pytest.approx(ratio, abs=1e-3) == certificate_in(study / "b")["log_ratio"]
    assert abs(ratio - studies.certificate(study, "mnist_random_prior")["kl"]) > 0.1
    delta = 0.01 / 20 * 0.6 / 3  # For one of the four MNIST runs, the main column, and one of three radii.
    cost = (ratio + np.log(2 * np.sqrt(result["n"]) / delta)) / result["n"]
    assert result["bound"][0] == pytest.approx(
        pacsmooth.kl_inverse(result["sample_bound"][0], cost), abs=1e-5
    )
    assert result["bound"][0] < 0.9


def test_int8_is_calibrated_without_the_certified_examples(study, tmp_path, command):
    command("export", study / RUN, "--int8", "--out", first := tmp_path / "first")
    assert "run again" in command("verify", first, "--replay", "--data", study / "bars.npz")
    assert (certificate_in(first)["precision"], certificate_in(first)["bound"][0] < 0.35) == ("int8", True)
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(first / "model.onnx").graph.node}
    assert np.array_equal(run_file(first, studies.bars(9)[0], 15)[1], studies.bars(9)[1])

    data, (store, run, _) = dict(np.load(study / "bars.npz")), open_run(study / RUN)
    data["x_train"][artifacts.read_split(store, run.prior)["sample"]] //= 2
    np.savez(study / "bars.npz", **data)
    studies.build(study, "mnist")
    command("export", study / RUN, "--int8", "--out", second := tmp_path / "second")
    assert certificate_in(first)["file"]["sha256"] == certificate_in(second)["file"]["sha256"]
    assert certificate_in(first)["provenance"]["stage"] != certificate_in(second)["provenance"]["stage"]


def test_the_workflows_target_is_the_same_export(study, exported):
    studies.write_config(study, export={"votes": 7}, certify={"test_trials": 0})
    output = studies.snakemake(study, "-c1", "results/exports/mnist/model.onnx").stdout
    assert "train_posterior" not in output
    built, by_command = certificate_in(study / "results/exports/mnist"), certificate_in(exported)
    assert all(built[key] == by_command[key] for key in ("file", "counts", "forward_passes"))
    assert (built["try_number"], by_command["try_number"]) == (None, 4)
    main(["verify", str(study / "results/exports/mnist"), "--replay"])
    with chdir(study):
        assert not studies.still_to_run(study, "results/exports/mnist/report.html")


def test_the_workflow_does_not_overwrite_the_commands_export(study, exported):
    folder = shutil.copytree(exported, study / "results/exports/mnist")
    done = studies.snakemake(study, "-c1", "results/exports/mnist/model.onnx", check=False)
    assert done.returncode == 1
    assert "an export that this workflow did not make" in done.stdout
    assert certificate_in(folder) == certificate_in(exported)
    main(["verify", str(folder)])


def test_export_resumes_and_never_replaces_anything_but_an_export(study, exported, command, monkeypatch):
    def interrupt(progress, n=1):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Progress, "advance", interrupt)
        assert "Interrupted" in command(
            "export", study / RUN, "--votes", "7", "--out", study / "out", fails=True
        )
    assert not (study / "out/model.onnx").exists()
    converted = next(study.glob("out/.unfinished/network/*/record.json")).read_text()
    command("export", study / RUN, "--votes", "7", "--out", study / "out")
    assert next(study.glob("out/network/*/record.json")).read_text() == converted
    assert certificate_in(study / "out")["bound"] == certificate_in(exported)["bound"]
    command("export", study / RUN, "--votes", "3", "--out", study / "out")
    assert "3 votes" in command("verify", study / "out")

    for out in (RUN, "results/store", "bars.npz", "new/model.onnx"):
        assert "--out" in command("export", study / RUN, "--out", study / out, fails=True)
    assert "odd" in command("export", study / RUN, "--votes", "4", fails=True)
    assert "an export already" in command("export", study / "out", "--out", study / "again", fails=True)
