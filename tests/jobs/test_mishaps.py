"""Signals, a full disk and a lack of memory end in a true message, and leave nothing behind."""

import errno
import os
import re
import resource
import shutil
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import studies
import torch
from forks.environment import ON_LINUX
from PIL import Image
from torch import nn

from pacsmooth.data.dataset import Dataset, Preprocessing, write_dataset
from pacsmooth.data.images.pixels import decode_image
from pacsmooth.nets.devices import CPU
from pacsmooth.nets.loading.checkpoint_files import read_tensors
from pacsmooth.nets.preparation import DataSpec, prepare_network
from pacsmooth.nets.probes import collapse_warning
from pacsmooth.runs import trained_model
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.console import exiting_on_errors
from pacsmooth.runtime.errors import InputError, Stopped, retry_may_cure

CERTIFY = "certify --model net:build --weights weights.pt --data bars.npz --sigma 0.1 --radii 0 --out out"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch, reader):
    """Enter a folder with all that `CERTIFY` needs, and return the folder for its temporary files."""
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(
        "from torch import nn\ndef build():\n    return nn.Sequential(nn.Flatten(), nn.Linear(144, 3))\n"
    )
    studies.write_bars("bars.npz")
    torch.save(reader.state_dict(), "weights.pt")
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@contextmanager
def signal_handler(number, handler):
    """Install `handler` for the signal within the block."""
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


def test_sigterm_removes_the_copy_of_the_images(command, scratch, monkeypatch):
    def terminate(*_):
        assert list(scratch.rglob("*-images.npy"))
        assert callable(signal.getsignal(signal.SIGTERM))
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(trained_model, "log_estimated_cost", terminate)
    with signal_handler(signal.SIGTERM, signal.SIG_DFL):
        assert "Stopped." in command(*CERTIFY.split(), fails=True)
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert (list(scratch.glob("pacsmooth-*")), Path("out").exists()) == ([], False)


@pytest.mark.parametrize(
    ("number", "saves", "status"),
    [(signal.SIGTERM, False, 143), (signal.SIGTERM, True, 143), (signal.SIGHUP, False, 129)],
)
def test_a_second_signal_does_not_cut_the_cleaning_up_short(number, saves, status):
    checkpoint, cleaned = Checkpoint(Path("checkpoint")), []

    def work():
        try:
            if saves:
                with checkpoint.stopping_on_signals():
                    signal.raise_signal(number)
                    checkpoint.save({})
            signal.raise_signal(number)
        finally:
            signal.raise_signal(number)
            cleaned.append(True)

    with signal_handler(number, signal.SIG_DFL), pytest.raises(SystemExit) as end, exiting_on_errors():
        work()
    assert (end.value.code, cleaned, checkpoint.path.exists()) == (status, [True], saves)
    assert isinstance(end.value.__context__, Stopped) == saves


def test_a_command_under_nohup_outlives_its_terminal():
    with signal_handler(signal.SIGHUP, signal.SIG_IGN), exiting_on_errors():
        assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN


def test_a_disk_that_fills_as_the_store_moves_there_is_named_and_left_empty(command, scratch, monkeypatch):
    copy = shutil.copyfile

    def across_disks(*_):
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))

    def until_full(source, target, **options):
        copy(source, target, **options)
        if "unfinished" in str(target):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "rename", across_disks)
    monkeypatch.setattr(shutil, "copyfile", until_full)
    assert "the disk is full ([Errno 28] No space left on device). Free" in command(
        *CERTIFY.split(), fails=True
    )
    assert (list(scratch.glob("pacsmooth-*")), Path("out").exists()) == ([], False)


@contextmanager
def little_memory():
    """Let the address space grow by only 4 MB."""
    used = int(re.search(r"VmSize:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**22, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


# Each of the next four functions runs out of memory while it reads a sound file.


def read_stored_data(_):
    images, labels = np.zeros((64, 1, 1024, 1024), np.uint8), np.zeros(64)
    write_dataset(
        Path("data"), (images, labels), ([], labels[:0]), ("a",), Preprocessing(1, 1024, 1024, False)
    )
    with little_memory():
        Dataset.open(Path("data"))


def read_image_file(monkeypatch):
    Image.new("L", (4, 4)).save("image.png")
    monkeypatch.setattr(Image.core, "new", lambda *_: bytearray(2**60))
    decode_image("image.png", Path("image.png").read_bytes())


def read_weights_file(monkeypatch):
    monkeypatch.setattr(torch, "load", lambda *_, **__: torch.empty(2**58))
    read_tensors(Path("weights.pt"))


def read_checkpoint(_):
    Checkpoint(Path("checkpoint")).save({"counts": np.zeros(2**26, np.uint8)})
    with little_memory():
        Checkpoint(Path("checkpoint")).load()


@pytest.mark.parametrize("read", [read_stored_data, read_image_file, read_weights_file, read_checkpoint])
def test_a_lack_of_memory_is_not_taken_for_damage_and_is_retried(read, monkeypatch, caplog, needs):
    needs(ON_LINUX or read not in (read_stored_data, read_checkpoint), "needs Linux")
    with pytest.raises(SystemExit) as end, exiting_on_errors():
        read(monkeypatch)
    assert caplog.messages[-1].startswith("Error: out of memory.")
    assert retry_may_cure(end.value.__context__)


def test_real_damage_is_still_named_and_not_retried():
    with pytest.raises(InputError, match="is corrupt") as refusal:
        decode_image("image.png", b"not an image")
    assert not retry_may_cure(refusal.value)


@pytest.mark.parametrize(("side", "inner", "batch"), [(8, 8, 32), (512, 512, 4), (8, 512, 4)])
def test_the_probe_for_a_collapse_takes_large_images_a_few_at_a_time(side, inner, batch):
    read, labels = [], np.arange(40) % 2

    class Images(np.ndarray):
        def __getitem__(self, chosen):
            read.append(len(chosen))
            return np.asarray(self)[chosen]

    images = np.broadcast_to(np.uint8(255 * labels)[:, None, None, None], (40, 1, side, side)).view(Images)
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1, 2))
    network[2].load_state_dict({"weight": torch.tensor([[0.0], [1.0]]), "bias": torch.tensor([0.5, 0])})
    network, _ = prepare_network(network, DataSpec((1, side, side), (1, inner, inner), 2), is_fixed=False)
    assert collapse_warning(network, images, labels, 0.1, CPU) is None
    assert (max(read), sum(read)) == (batch, 40)
