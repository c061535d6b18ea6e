"""The hooks and fixtures that all the tests share."""

import gc
import logging
import os
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest
import studies
from forks.environment import FRESH, ON_LINUX, fork_server

from pacsmooth.cli import main

# Tests run side by side, and results are bit for bit the same only at one thread count.
os.environ["OMP_NUM_THREADS"] = "1"

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

# A shell starts a background job with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    """On Linux, start the fork server. xdist's workers share the server of their parent process."""
    if ON_LINUX and not hasattr(config, "workerinput"):
        stack = ExitStack()
        stack.enter_context(fork_server())
        config.add_cleanup(stack.close)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collect the tests with the garbage collector off, and then freeze the objects that were made.

    The libraries' million objects live to the end, so the garbage collector need never look at them.
    """
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """Return a worker for each core. The whole suite gets two more, since two files mostly wait for SLURM."""
    cores = len(os.sched_getaffinity(0)) if ON_LINUX else os.cpu_count() or 1
    return cores + (0 if config.option.file_or_dir else 2)


def pytest_collection_modifyitems(items):
    """Move the tests in cluster/ to the front, so that the cores have other work while those tests wait."""
    items.sort(key=lambda item: item.path.parent.name != "cluster")


def skip_unless(available, reason):
    """Skip the test unless a prerequisite is `available`. Under CI, which supplies everything, fail it."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def reset_logging():
    """Remove the handlers and the level that a command has set on pacsmooth's logger.

    A command's handler would go on writing to the captured stream of its test, which is then closed.
    """
    logger = logging.getLogger("pacsmooth")
    logger.handlers = []
    logger.setLevel(logging.NOTSET)


def pytest_runtest_call():
    """Reset pacsmooth's logger before each test's body runs."""
    reset_logging()


@pytest.fixture(autouse=True)
def own_ledger(tmp_path, monkeypatch):
    """Change into the test's temporary folder if the working folder is the checkout.

    A command must not count its tries in the checkout's ledger, or see the tries of other tests.
    """
    if Path.cwd() == Path(__file__).resolve().parents[1]:
        monkeypatch.chdir(tmp_path)


@pytest.fixture
def fresh_interpreters(monkeypatch):
    """Run no program as a fork, so that each program must work with nothing but its own imports."""
    monkeypatch.setenv(FRESH, ".")


@pytest.fixture(scope="session")
def needs():
    """Return the function `needs(available, reason)`, which skips a test that lacks a prerequisite."""
    return skip_unless


@pytest.fixture(scope="session")
def shared_data():
    """Return the folder of real data sets beside the checkout, or skip without it."""
    skip_unless(SHARED_DATA.is_dir(), "needs the real data sets in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def built_study(tmp_path_factory):
    """Return the folder of a tiny study with the run `mnist` built. Tests change only its copy, `study`."""
    folder = studies.new_study(tmp_path_factory.mktemp("built"))
    studies.build(folder, "mnist")
    return folder


@pytest.fixture
def study(built_study, tmp_path):
    """Return the folder of a copy of the tiny built study, which the test may change."""
    return shutil.copytree(built_study, tmp_path / "study")


@pytest.fixture
def command(capsys):
    """Return a function that runs `pacsmooth` in this process, and returns all that the command printed."""

    def run(*arguments, fails=False):
        """Run the command, assert that it fails exactly if `fails`, and return its output on one line."""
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
    """Return 60 small images and their labels. The class says which third of an image is bright."""
    return studies.bars(60)


@pytest.fixture
def reader():
    """Return a linear network that is right on `bars`: each logit is the mean of a third of the image."""
    import torch
    from torch import nn

    network = nn.Sequential(nn.Flatten(), nn.Linear(144, 3))
    with torch.no_grad():
        network[1].weight.copy_(torch.eye(3).repeat_interleave(48, dim=1) / 48)
        network[1].bias.zero_()
    return network
