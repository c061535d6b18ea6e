"""A fork that stands in for a fresh interpreter behaves as that interpreter would."""

import os
import signal
import subprocess
import sys

import pytest
from filelock import FileLock
from forks.environment import FRESH, ON_LINUX, forking
from studies import execute

IS_A_FORK = "import sys; print('torch' in sys.modules)"
HOLDS_A_LOCK = "import filelock, time; lock = filelock.FileLock('lock'); lock.acquire(); print(flush=True); "
HOLDS_A_LOCK += "time.sleep(600)"


@pytest.fixture(autouse=True)
def forks_enabled(monkeypatch, needs):
    """Skip where no fork server runs. Otherwise let programs be forks, whatever TESTS_FRESH says."""
    needs(ON_LINUX, "needs Linux")
    monkeypatch.delenv(FRESH, raising=False)


def python(program, *arguments):
    """Return a command that runs this Python code, in the form that the fork server takes over."""
    return [sys.executable, "-P", "-c", program, *arguments]


def test_a_program_is_a_fork_unless_the_test_asks_or_hides_a_library(tmp_path):
    environments = [{}, {FRESH: "torch"}, {"PYTHONPATH": str(tmp_path)}]
    printed = [execute(python(IS_A_FORK), tmp_path, os.environ | each, True).stdout for each in environments]
    assert printed == ["True\n", "False\n", "False\n"]


@pytest.mark.parametrize(
    "ending", ["pass", "sys.exit(3)", "sys.exit('A message')", "1 / 0", "os.kill(os.getpid(), 15)"]
)
def test_it_sees_prints_and_ends_as_a_fresh_one(tmp_path, ending):
    program = (
        "import atexit, os, sys; atexit.register(print, 'At exit'); "
        f"print(os.getcwd(), os.environ['WORD'], sys.argv, sys.path, flush=True); {ending}"
    )

    def outcome(fresh):
        """Run the program under this TESTS_FRESH, and return its status and unindented lines of output."""
        done = execute(python(program, "a b"), tmp_path, os.environ | {"WORD": "é", FRESH: fresh}, False)
        return done.returncode, [line for line in done.stdout.splitlines() if not line.startswith(" ")]

    assert outcome("") == outcome(".")


def test_forks_do_not_share_their_random_numbers(tmp_path):
    program = "import numpy, random, torch; print(numpy.random.rand(), random.random(), torch.rand(1).item())"
    first, second = (execute(python(program), tmp_path, None, True).stdout.split() for _ in range(2))
    assert len({*first, *second}) == 6


def test_a_clone_runs_its_own_library(tmp_path):
    (tmp_path / "pacsmooth").mkdir()
    (tmp_path / "pacsmooth/__init__.py").write_text(IS_A_FORK)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert execute(python("import pacsmooth"), tmp_path, environment, True).stdout == "True\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_fork_too(tmp_path, number):
    with subprocess.Popen(
        python(HOLDS_A_LOCK), cwd=tmp_path, env=forking(os.environ), stdout=subprocess.PIPE
    ) as client:
        client.stdout.readline()
        client.send_signal(number)
    assert client.returncode == -number
    FileLock(tmp_path / "lock").acquire(timeout=60)
