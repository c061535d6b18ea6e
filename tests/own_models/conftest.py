import logging

import pytest
import studies
import torch
from torch import nn

from pacsmooth.cli import main


@pytest.fixture
def bars():
    return studies.bars(60)


@pytest.fixture
def reader():
    """A linear network that is right on `bars`: each logit is the mean of a third of the image."""
    network = nn.Sequential(nn.Flatten(), nn.Linear(144, 3))
    with torch.no_grad():
        network[1].weight.copy_(torch.eye(3).repeat_interleave(48, dim=1) / 48)
        network[1].bias.zero_()
    return network


@pytest.fixture
def command(capsys):
    """Run `pacsmooth` in this process, and return all that it printed."""

    def run(*arguments, fails=False):
        logger = logging.getLogger("pacsmooth")
        handlers, level, status = logger.handlers, logger.level, 0
        try:
            main([str(each) for each in arguments])
        except SystemExit as stop:
            status = stop.code
        finally:
            logger.handlers = handlers
            logger.setLevel(level)
        printed = "".join(capsys.readouterr())
        assert bool(status) == fails, printed
        assert "Traceback" not in printed, printed
        return " ".join(printed.split())

    return run
