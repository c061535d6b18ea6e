"""Build Figure 1 at `demo` from the wheel, under an account and a QOS that allows two submitted jobs.

This is too slow for the test suite. Run it as root, in tests/: python -m cluster.limited_demo
"""

import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from cluster import sandbox
from cluster.installed import call, install_wheel


def main(scratch):
    """Build Figure 1 on a sandboxed SLURM with a submit limit, and assert that no job needed a retry."""
    pacsmooth, folder = install_wheel(scratch) / "pacsmooth", scratch / "study"
    call(pacsmooth, "init", folder, cwd=scratch)
    profile = folder / "slurm/config.yaml"
    profile.write_text(
        profile.read_text()
        .replace("# slurm_account: my_project", "slurm_account: project")
        .replace("# qos: normal", "qos: two")
    )
    with sandbox.running_slurm(accounting=True) as slurm:
        started, log = time.monotonic(), folder / "workflow.log"
        print(f"Snakemake's output goes to {log}", flush=True)
        # Without retries, one refusal that counted as an attempt would fail the run.
        command = "run --profile slurm --retries=0 --max-threads=1 --config preset=demo -- figures/fig1.pdf"
        output = slurm.finish(slurm.start(pacsmooth, *command.split(), log=log))
        columns = ["--allocations", "--noheader", "--parsable2", "--format=Account,QOS,State"]
        slurm.wait_until(lambda: "RUNNING" not in slurm.call("sacct", *columns))
        jobs = Counter(slurm.call("sacct", *columns).split())
    assert set(jobs) == {"project|two|COMPLETED"}, jobs
    assert "for now: QOSMaxSubmitJobPerUserLimit" in output, "The limit was never reached."
    assert (folder / "figures/fig1.pdf").read_bytes().startswith(b"%PDF")
    seconds = time.monotonic() - started
    print(f"Built Figure 1 in {seconds:.0f} s. All {jobs.total()} jobs completed at their first attempt.")


if __name__ == "__main__":
    if not sandbox.can_run_slurm(accounting=True):
        sys.exit("This needs root, and the Debian packages that .ci/run lists.")
    sandbox.TIMEOUT_SECONDS = 3600
    with TemporaryDirectory(prefix="limited-demo-") as scratch:
        main(Path(scratch))
