"""A user's model that lets a test end a job in mid-training, however fast or slow the machine is."""

import os
import signal
import time
from pathlib import Path

from torch import nn


class PausingNetwork(nn.Sequential):
    """A network whose sixth training pass in a job waits for SIGTERM, if the file `pause` exists."""

    passes = 0

    def forward(self, images):
        """Return the logits. Passes count only while the job's handler for checkpoints awaits SIGTERM."""
        handler = signal.getsignal(signal.SIGTERM)
        if getattr(handler, "__module__", "").endswith("checkpoint") and Path("pause").exists():
            PausingNetwork.passes += 1
            if PausingNetwork.passes == 6:
                wait_for_sigterm(handler)
        return super().forward(images)


def wait_for_sigterm(handler):
    """Write the SLURM job's id to the file `paused`, and block until a SIGTERM has gone to `handler`."""
    received = []
    signal.signal(signal.SIGTERM, lambda *arguments: received.append(handler(*arguments)))
    Path("paused").write_text(os.environ["SLURM_JOB_ID"])
    while not received:
        time.sleep(0.1)


def make(num_classes, in_channels, image_size):
    """Return a linear classifier that pauses in training. A config names it as `pausing_model:make`."""
    return PausingNetwork(nn.Flatten(), nn.Linear(in_channels * image_size[0] * image_size[1], num_classes))
