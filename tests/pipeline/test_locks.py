import os
import re
import signal
import subprocess
import sys
import time

import pytest

from pacsmooth.store import locks


@pytest.fixture(autouse=True)
def short_lease(monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 2.0)


HOLDER = """
import pathlib, time
import pacsmooth.store.locks
pacsmooth.store.locks.LEASE_SECONDS = 2.0
with pacsmooth.store.locks.holding_lease(pathlib.Path("lock")):
    print(flush=True)
    time.sleep(5)
    pathlib.Path("finished").touch()
"""


@pytest.fixture
def holder(tmp_path):
    """Yield another process that holds the lock for five seconds, and then leaves the file "finished"."""
    with subprocess.Popen([sys.executable, "-c", HOLDER], cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
        process.kill()


def test_a_living_job_keeps_its_lock_beyond_the_lease(tmp_path, holder):
    with locks.holding_lease(tmp_path / "lock"):
        assert (tmp_path / "finished").exists()


def test_a_lost_node_blocks_no_stage_for_good(tmp_path, holder):
    """Nothing here can tell whether a job on another host is alive, and no kernel frees its lock."""
    os.kill(holder.pid, signal.SIGSTOP)
    marker = tmp_path / "lock"
    marker.write_text(elsewhere := re.sub(re.escape(os.uname().nodename), "lost-node", marker.read_text()))
    assert "lost-node" in elsewhere
    with locks.holding_lease(marker) as check_held:
        check_held()
        assert not (tmp_path / "finished").exists()


def test_a_job_that_has_lost_its_lock_is_told(tmp_path):
    with locks.holding_lease(tmp_path / "lock") as check_held:
        (tmp_path / "lock").unlink()
        with pytest.raises(InterruptedError, match="taken over"):
            check_for(60, check_held)


def check_for(seconds, check):
    """Call `check` ten times a second, for this many seconds."""
    for _ in range(10 * seconds):
        check()
        time.sleep(0.1)
