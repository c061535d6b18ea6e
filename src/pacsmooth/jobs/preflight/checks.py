"""Check that the results' file system keeps two jobs apart, and that a device computes as the CPU does."""

import copy
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import nn

from pacsmooth.certifying.voting.voter import Ballot, Voter
from pacsmooth.nets.devices import CPU, device_name, inference, to_device, to_unit_range
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import write_bytes
from pacsmooth.runtime.streams import Stream
from pacsmooth.store.locks import holding_lease, is_held

_SIGMA, _BATCH, _BALLOTS, _VOTES = 0.5, 16, 4, 128
# Two honest counts differ by this many standard errors about once in a hundred million classes.
_DEVIATIONS = 6
_LOGIT_TOLERANCE = 1e-3
BAD_DEVICE_CURE = "Try another build of torch, or another node: this one cannot be trusted."
_STREAM = Stream(("preflight",))


def check_file_system(store: Path) -> None:
    """Raise InputError unless the store's file system replaces files, updates their times and keeps locks."""
    try:
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=store) as scratch:
            fault = _file_system_fault(Path(scratch))
    except OSError as error:
        fault = f"fails ({error.strerror})"
    if fault:
        raise InputError(
            f"The file system under {store} {fault}. Make results/ a link to a folder on a POSIX file system "
            "with free space that all nodes can write to, such as NFS, Lustre or GPFS."
        )


def _file_system_fault(folder: Path) -> str | None:
    """Try renames, file times and locks in an empty folder. Return a phrase for the first fault, or None."""
    file, lock = folder / "file", folder / "lock"
    for content in (b"old", b"new"):
        write_bytes(file, content)
    if file.read_bytes() != b"new" or list(folder.iterdir()) != [file]:
        return "does not replace a file by renaming"
    os.utime(file, (1e9, 1e9))
    os.utime(file)
    if file.stat().st_mtime == 1e9:
        return "does not update a file's time, which is what keeps a lock alive"
    with ThreadPoolExecutor(1) as other:
        with holding_lease(lock):
            if not other.submit(is_held, lock).result():
                return "gives one lock to two jobs"
        return "does not free a lock" if other.submit(is_held, lock).result() else None


class CpuAgreementCheck:
    """A check that a device gives a network's logits and votes on one noisy image as the CPU does.

    The CPU's part is only a few forward passes.
    """

    def __init__(self, network: nn.Module, image: np.ndarray) -> None:
        """Keep a copy of the network and one uint8 image, on which to compare a device with the CPU.

        The copy's last bias is shifted so that its logits under noise have mean zero.
        """
        self.network, self.images = copy.deepcopy(network).eval(), image[None]
        self._centre_logits()

    def check(self, device: torch.device) -> None:
        """Raise InputError if the device computes the network's outputs on noisy copies of the image wrongly.

        Its logits must match the CPU's. The class counts from the library's voting code must match those
        logits' predictions, within sampling error.
        """
        reference, logits = self._noisy_logits(CPU, _BATCH), self._noisy_logits(device, _BALLOTS * _VOTES)
        tolerance = _LOGIT_TOLERANCE * self._logit_scale
        gap = float((logits[:_BATCH] - reference).abs().max())
        if not gap <= tolerance:
            raise InputError(
                f"Logits on {device_name(device)} differ from the CPU's by {gap:.2g}. {BAD_DEVICE_CURE}"
            )
        # The voter draws its own noise, so the shares agree only within their sampling error.
        expected, found = np.bincount(logits.argmax(1), minlength=logits.shape[1]), self._vote_counts(device)
        # Where the noise hardly moves the logits, rounding decides the votes.
        follows_noise = reference.std(0).max() > tolerance
        if follows_noise and (np.abs(found - expected) > _DEVIATIONS * np.sqrt(found + expected)).any():
            raise InputError(
                f"The shares of votes on {device_name(device)} differ from the expected ones. "
                f"{BAD_DEVICE_CURE}"
            )

    def _centre_logits(self) -> None:
        """Shift the network's last bias so that its noisy logits have mean zero, and note their scale.

        An untrained network would otherwise give one class every vote, whatever the noise.
        """
        logits = self._noisy_logits(CPU, _BATCH)
        self._logit_scale = float(logits.abs().max())
        biases = [bias for bias in self.network.parameters() if bias.shape == logits.shape[1:]]
        if biases:
            with torch.no_grad():
                biases[-1].sub_(logits.mean(0))

    def _noisy_logits(self, device: torch.device, count: int) -> torch.Tensor:
        """Return the device's logits for `count` noisy copies of the image. Each call has the same noise."""
        network, clean = copy.deepcopy(self.network).to(device), to_unit_range(to_device(self.images, device))
        random, logits = np.random.default_rng(1), []
        with inference(device, "float32"):
            for _ in range(count // _BATCH):
                noise = random.normal(0, _SIGMA, (_BATCH, *clean.shape[1:])).astype(np.float32)
                logits.append(network(clean + to_device(noise, device)).cpu())
        return torch.cat(logits)

    def _vote_counts(self, device: torch.device, sigma: float = _SIGMA) -> np.ndarray:
        """Return how often each class is predicted on the device, over noisy copies of the image.

        The library's `Voter` does the counting, and draws its own Gaussian noise of standard deviation
        `sigma`.
        """
        voter = Voter(copy.deepcopy(self.network), self.images, sigma, device)
        voter.open([Ballot(0, _STREAM, _STREAM.child("noise", i)) for i in range(_BALLOTS)])
        return np.asarray(voter.count(np.arange(_BALLOTS), _VOTES).sum(0))
