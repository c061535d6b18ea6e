"""Killing each long stage at several points, and comparing with the unbroken result."""

import resource
import shutil
import signal
import subprocess
import sys

import pytest
from studies import build, execute, first_of, new_study

from pacsmooth.bundle import BUNDLE
from pacsmooth.jobs.job import step_function_of
from pacsmooth.store.formats import SETTINGS_FILE
from pacsmooth.store.store import CHECKPOINT, Store

KINDS = ["prior", "posterior", "trials", "attack"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """Yield (store, run) of a study that was built without interruption.

    It has dropout, augmentation, BatchNorm and both optimisers, so that all their state must be restored.
    """
    attack = {"smoothed": True, "smoothed_examples": 9, "smoothed_steps": 1, "noise_draws": 1, "votes": 1}
    overrides = {"prior": {"epochs": 2, "flip": True, "crop_padding": 1}, "posterior": {"epochs": 5}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PACSMOOTH_DEVICE", "cpu")
        folder = new_study(tmp_path_factory.mktemp("unbroken"), sigma=2, attack=attack, **overrides)
        yield build(folder, "cifar10")


@pytest.fixture
def emptied(unbroken, tmp_path, kind):
    """Return (a copy of the store, the one stage still to do in it, the hashes that its files must get)."""
    original, run = unbroken
    store, stage = Store(shutil.copytree(original.root, tmp_path / "store")), first_of(run, kind)
    for file in store.folder(stage).iterdir():
        if file.name != SETTINGS_FILE:
            file.unlink()
    return store, stage, original.record(stage)["files"]


def kill(store, stage, number, after):
    """Build a stage in a process that gets this signal on the way, and return its exit code."""
    arguments = (str(store.root), stage.id, int(number), after)
    program = f"import sys; sys.path.append('.'); import studies; studies.build_until_signal{arguments}"
    job = execute([sys.executable, "-P", "-c", program], BUNDLE / "tests", None, check=False)
    assert not store.is_done(stage), job.stdout
    assert "Traceback" not in job.stdout, job.stdout
    return job.returncode


def finish(store, stage):
    """Build a stage to its end, and return the hashes of its files."""
    store.build(stage, step_function_of(stage))
    assert not (store.folder(stage) / CHECKPOINT).exists()
    return store.record(stage)["files"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_stage_killed_three_times_ends_bit_for_bit_the_same(emptied, caplog):
    store, stage, expected = emptied
    assert kill(store, stage, signal.SIGTERM, after=2) == 143
    assert kill(store, stage, signal.SIGKILL, after=4) == -signal.SIGKILL
    assert kill(store, stage, signal.SIGTERM, after=2) == 143
    with caplog.at_level("INFO", "pacsmooth"):
        assert finish(store, stage) == expected
    assert "Resuming from" in caplog.text


@pytest.mark.parametrize("kind", ["prior"])
@pytest.mark.parametrize(
    "damage", [lambda content: content[:-50], lambda content: content[:-1] + bytes([content[-1] ^ 1])]
)
def test_a_damaged_checkpoint_is_named_and_ignored(emptied, damage, caplog):
    store, stage, expected = emptied
    kill(store, stage, signal.SIGTERM, after=2)
    path = store.folder(stage) / CHECKPOINT
    path.write_bytes(damage(path.read_bytes()))
    assert finish(store, stage) == expected
    assert f"{CHECKPOINT} is damaged" in caplog.text


@pytest.mark.parametrize("kind", ["posterior"])
def test_a_full_disk_is_reported_and_keeps_the_last_checkpoint(emptied):
    store, stage, expected = emptied
    kill(store, stage, signal.SIGTERM, after=3)
    saved = (store.folder(stage) / CHECKPOINT).read_bytes()
    job = subprocess.run(
        [sys.executable, "-B", BUNDLE / "workflow/scripts/train_posterior.py", store.folder(stage)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
        capture_output=True,
        text=True,
    )
    assert (job.returncode, "disk is full" in job.stderr, "Traceback" in job.stderr) == (1, True, False)
    assert (store.folder(stage) / CHECKPOINT).read_bytes() == saved
    assert not list(store.folder(stage).glob(".partial-*"))
    assert finish(store, stage) == expected
