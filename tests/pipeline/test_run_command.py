"""`pacsmooth run` and the other commands as a user meets them: what they print, and the configs they take."""

import io
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from studies import certificate, execute, lean_study, snakemake

from pacsmooth.cli import COMMANDS
from pacsmooth.jobs.snakemake.display import JobAttempt, ProgressDisplay

RUN = [sys.executable, "-m", "pacsmooth", "run"]
CERTIFICATE = "results/runs/mnist/certificate.json"
HELP = """
import contextlib, sys
from pacsmooth.cli import main
from pacsmooth.jobs.snakemake import command

for name in sys.argv[1:]:
    sys.argv[1:] = ["--help"]
    with contextlib.suppress(SystemExit):
        command.main() if name == "run" else main([name, "--help"])
    assert "torch" not in sys.modules, name
"""
# A loss that warns, and then is slow or fails.
LOSS = """
import logging, os, time

def loss(log_probs, labels, train, p_min):
    print("chatter", flush=True)
    logging.getLogger("pacsmooth").warning("Warning: planted")
    time.sleep(1 / int(os.environ["STEPS_A_SECOND"]))
    return -log_probs[range(len(labels)), :, labels].mean(1)
"""


def test_no_help_imports_torch():
    printed = execute([sys.executable, "-c", HELP, *COMMANDS], ".", os.environ, True).stdout
    assert len(re.findall("^usage: ", printed, re.M)) == len(COMMANDS)


def on_a_terminal(*arguments, cwd):
    """The exit status, and all that was written to the terminal."""
    ours, theirs = pty.openpty()
    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    process = subprocess.Popen([*RUN, *arguments], cwd=cwd, env=os.environ | {"TERM": "xterm"}, **terminal)
    os.close(theirs)
    written = b""
    with suppress(OSError), os.fdopen(ours, "rb", 0) as screen:
        while block := screen.read(4096):
            written += block
    return process.wait(), written.decode()


def test_a_terminal_shows_progress_and_what_was_made_under_configs_from_windows(study):
    config = study / "config.yaml"
    config.write_text(f"# Müller’s\n{config.read_text()}", "cp1252", newline="\r\n")
    overlay = "sources: {mnist: {path: bars.npz, title: σ-bars}}\nbound: {delta: 0.02}\n"
    config.write_bytes(config.read_bytes().replace(b"mnist: bars.npz", b"mnist: {path: bars.npz}"))
    (study / "more.yaml").write_text(overlay, "utf-16", newline="\r\n")

    status, written = on_a_terminal("-c1", "--configfile", "more.yaml", "--", CERTIFICATE, cwd=study)
    assert status == 0, written
    assert re.search("[01] of 2 jobs", written)  # A job may end before the bar is first drawn.
    assert not re.search("rule |Assuming|SNAKEMAKE", written)
    *_, done, made, product, log = written.splitlines()
    assert (done.endswith("2 of 2 jobs are done."), made, product.strip()) == (True, "Made:", CERTIFICATE)
    assert "rule bound:" in (study / log.removeprefix("Full log: ")).read_text()
    result = certificate(study, "mnist")
    assert (result["data"].split()[0], result["confidence"]) == ("σ-bars", 0.96)
    assert '"more.yaml"' in (study / "results/calls.json").read_text()


def test_plain_snakemake_takes_such_a_config_and_keeps_its_output(study):
    config = study / "config.yaml"
    config.write_text(f"{config.read_text()}bound: {{delta: 0.02}}\n", "utf-16", newline="\r\n")
    assert re.findall(r"rule (\w+):", snakemake(study, "-n", CERTIFICATE).stdout) == ["bound", "export_run"]


@pytest.fixture
def failing(tmp_path):
    (tmp_path / "faulty.py").write_text(LOSS)
    return lean_study(tmp_path, train={"loss": "faulty:loss"}, prior={"epochs": 100})


def test_a_failed_job_shows_its_warning_and_its_error_in_short(failing):
    done = execute([*RUN, "-c1"], failing, os.environ | {"STEPS_A_SECOND": "0"}, False)
    assert done.returncode == 1
    expected = (
        r"\[1/7\] download \S+\ntrain_prior \S+: Warning: planted\nFailed: train_prior \S+\n"
        r"  Unexpected error: ZeroDivisionError: division by zero\n  See results/logs/train_prior/\S+\n"
        r"1 of 7 jobs are done.\nFull log: (\S+)\n$"
    )
    found = re.search(expected, done.stdout)
    assert found, done.stdout
    assert all(word in (failing / found[1]).read_text() for word in ("chatter", "Traceback"))


def test_a_warning_comes_while_its_job_runs_and_ctrl_c_stops_all(failing):
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    environment = os.environ | {"STEPS_A_SECOND": "5"}
    with subprocess.Popen([*RUN, "-c1"], cwd=failing, env=environment, process_group=0, **output) as process:
        assert any("planted" in line for line in process.stdout)
        os.killpg(process.pid, signal.SIGINT)
        rest = process.stdout.read()
    assert (process.returncode, "Traceback" in rest) == (1, False), rest
    assert "The work so far is saved" in rest
    assert not list(failing.glob(".snakemake/locks/*"))


def test_an_earlier_attempts_log_is_not_taken_for_this_ones():
    Path("job.log").write_text("2024-01-01 10:00:00,000 ERROR Error: an old one\n")
    with ProgressDisplay(screen := io.StringIO(), Path("full.log")) as display:
        display.begin(1)
        display.start(7, JobAttempt("certify one", [], ["job.log"]))
        display.fail(7, "SLURM status is: 'TIMEOUT'")
    assert screen.getvalue().startswith("Failed: certify one\n  SLURM status is: 'TIMEOUT'\n  See job.log\n")
