import gc
import logging
import os
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest
import studies
from forks.environment import FRESH, serving

from pacsmooth.cli import main

# Tests run side by side, and results are bit for bit the same only at one thread count.
os.environ["OMP_NUM_THREADS"] = "1"

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

# A shell starts a background job with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    if not hasattr(
        config, "workerinput"
    ):  # xdist's workers share the server of the process that starts them.
        stack = ExitStack()
        stack.enter_context(serving())
        config.add_cleanup(stack.close)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries' million objects live to the end, so the garbage collector need never look at them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """One for each core. The whole suite gets two more, since two files mostly wait for SLURM."""
    return len(os.sched_getaffinity(0)) + (0 if config.option.file_or_dir else 2)


def pytest_collection_modifyitems(items):
    """The tests that wait start first, so that there is other work for the cores meanwhile."""
    items.sort(key=lambda item: item.path.parent.name != "cluster")


def skip_unless(available, reason):
    """CI supplies everything, so there a missing prerequisite is a failure."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def reset_logging():
    """A command's handler would go on writing to the captured stream of its test, which is then closed."""
    logger = logging.getLogger("pacsmooth")
    logger.handlers = []
    logger.setLevel(logging.NOTSET)


def pytest_runtest_call():
    reset_logging()


@pytest.fixture(autouse=True)
def own_ledger(tmp_path, monkeypatch):
    """A command that runs from the checkout must not count its tries there, or those of other tests."""
    if Path.cwd() == Path(__file__).resolve().parents[1]:
        monkeypatch.chdir(tmp_path)


@pytest.fixture
def fresh_interpreters(monkeypatch):
    """No program is a fork, so each must work with nothing but its own imports."""
    monkeypatch.setenv(FRESH, ".")


@pytest.fixture(scope="session")
def needs():
    return skip_unless


@pytest.fixture(scope="session")
def shared_data():
    skip_unless(SHARED_DATA.is_dir(), "needs the real data sets in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def built_study(tmp_path_factory):
    """A tiny study with the run `mnist` built. Leave it as it is, and change `study` instead."""
    folder = studies.new_study(tmp_path_factory.mktemp("built"))
    studies.build(folder, "mnist")
    return folder


@pytest.fixture
def study(built_study, tmp_path):
    return shutil.copytree(built_study, tmp_path / "study")


@pytest.fixture
def command(capsys):
    """Run `pacsmooth` in this process, and return all that it printed."""

    def run(*arguments, fails=False):
        status = 0
        try:
            main([str(each) for each in arguments])
        except SystemExit as stop:
            status = stop.code
        finally:
            reset_logging()
        printed = "".join(capsys.readouterr())
        assert bool(status) == fails, printed
        assert "Traceback" not in printed, printed
        return " ".join(printed.split())

    return run


@pytest.fixture
def bars():
    return studies.bars(60)


@pytest.fixture
def reader():
    """A linear network that is right on `bars`: each logit is the mean of a third of the image."""
    import torch
    from torch import nn

    network = nn.Sequential(nn.Flatten(), nn.Linear(144, 3))
    with torch.no_grad():
        network[1].weight.copy_(torch.eye(3).repeat_interleave(48, dim=1) / 48)
        network[1].bias.zero_()
    return network
