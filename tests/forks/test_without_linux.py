"""The test suite starts on a system that lacks Linux's own interfaces, as macOS does."""

import os
import sys
from pathlib import Path

from forks.environment import FRESH
from studies import execute

# This program runs pytest with /proc and Linux's own functions hidden. It may itself be a fork, which saves
# importing the libraries, so it first forgets the fork server and every module of the project.
PYTEST_WITHOUT_LINUX = """
import os, sys

def refuse_proc(path):
    if str(path).startswith("/proc"):
        raise FileNotFoundError(2, "No such file or directory", path)

def stat(path, *, real=os.stat, **options):
    refuse_proc(path)
    return real(path, **options)

for name in list(os.environ):
    if name.startswith(("TESTS_", "PYTEST_")) or name == "CI":
        del os.environ[name]
folders = os.environ.get("PYTHONPATH", "").split(":")
os.environ["PYTHONPATH"] = ":".join(folder for folder in folders if not folder.endswith("tests/forks"))
for name in list(sys.modules):
    if name.partition(".")[0] in ("pacsmooth", "forks"):
        del sys.modules[name]
for name in ("sched_getaffinity", "sched_setaffinity", "setns", "unshare"):
    vars(os).pop(name, None)
os.stat = stat
sys.addaudithook(lambda event, args: event in ("open", "os.listdir", "os.scandir") and refuse_proc(args[0]))

import pytest
sys.exit(pytest.main())
"""


def test_the_suite_is_collected_and_starts_programs_without_linux(tmp_path):
    """All files are collected. Two tests below must pass, and one that needs the fork server must skip."""
    chosen = "test_on_any_system or test_a_clone_runs_its_own_library"
    options = ["--quiet", "-p", "no:cacheprovider", "--basetemp", tmp_path / "tests", "-k", chosen]
    command = [sys.executable, "-P", "-c", PYTEST_WITHOUT_LINUX, *options]
    output = execute(command, Path(__file__).parents[2], None, True).stdout
    assert "2 passed" in output, output


def test_on_any_system_a_program_runs_and_is_a_fork_only_with_proc(tmp_path):
    command = [sys.executable, "-P", "-c", "import sys; print('torch' in sys.modules)"]
    is_a_fork = execute(command, tmp_path, os.environ | {FRESH: ""}, True).stdout == "True\n"
    assert is_a_fork == Path("/proc/self").exists()


def test_on_any_system_the_workers_are_counted(pytestconfig):
    assert pytestconfig.hook.pytest_xdist_auto_num_workers(config=pytestconfig) >= 1
