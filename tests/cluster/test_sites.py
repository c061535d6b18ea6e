"""The profile under a site's rules, on real SLURM daemons, with a workflow whose jobs do next to nothing."""

import os
import signal
import sys
import time
from contextlib import contextmanager

import pytest
from cluster import sandbox
from cluster.installed import CHECKOUT
from conftest import skip_unless

from pacsmooth.jobs.slurm import job_book
from pacsmooth.jobs.slurm.job_book import JobBook

SKIP_REASON = "needs root, and Debian's slurmctld, slurmd, slurmdbd, mariadb-server, munge and iproute2"
SNAKEFILE = (
    f"include: {str(CHECKOUT / 'workflow/rules/common.smk')!r}"
    + """

rule job:
    output: "{name}.done"
    resources: gpu=1, mem_mb=100, runtime=10
    shell: "sh job.sh {wildcards.name}"
"""
)
# The job NAME logs its node and GPU to NAME.runs, and waits while NAME.hold exists. It fails if a file marks
# its GPU as bad, and it fails once if NAME.fail exists.
JOB_SCRIPT = """
echo "$SLURMD_NODENAME:$CUDA_VISIBLE_DEVICES" | grep ':.' >> $1.runs
while [ -e $1.hold ]; do sleep 0.2; done
if [ -e "bad-card-$(tail -n 1 $1.runs)" ]; then touch "$PACSMOOTH_BAD_CARD_MARK"; exit 1; fi
if [ -e $1.fail ]; then rm $1.fail; exit 1; fi
touch $1.done
"""


@contextmanager
def site(settings="", **options):
    """Yield a private SLURM cluster with these extra lines of slurm.conf, or skip where none can run."""
    skip_unless(sandbox.can_run_slurm(options.get("accounting", False)), SKIP_REASON)
    with sandbox.running_slurm(settings, **options) as slurm:
        yield slurm


@pytest.fixture(scope="module")
def accounted():
    """Yield a SLURM cluster with accounting, which the tests of this file share."""
    with site(accounting=True) as slurm:
        yield slurm


class Workflow:
    """A running Snakemake that submits trivial jobs under the shipped profile. They wait until `release`."""

    def __init__(self, slurm, folder, names, *flags, env=None, **resources):
        """Start Snakemake in the folder, for a job of each name, with `resources` set in the profile."""
        self.slurm, self.folder, self.log = slurm, folder, folder / "workflow.log"
        profile = (CHECKOUT / "slurm/config.yaml").read_text()
        for name, value in resources.items():
            assert f"# {name}:" in profile
            profile = profile.replace(f"# {name}:", f"{name}: {value} #")
        (folder / "slurm").mkdir()
        files = {"slurm/config.yaml": profile, "Snakefile": SNAKEFILE, "job.sh": JOB_SCRIPT}
        for name, text in (files | {f"{name}.hold": "" for name in names}).items():
            (folder / name).write_text(text)
        self.process = slurm.start(
            *["setsid", "env", "--default-signal=INT"],  # This lets a test press Ctrl-C.
            *[sys.executable, "-m", "snakemake", "--profile", "slurm"],
            *["--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks=1", *flags],
            *[f"{name}.done" for name in names],
            log=self.log,
            env={"PYTHONPATH": str(CHECKOUT / "src"), **(env or {})},
        )

    def runs(self):
        """Map each job's name to the number of times that the job has started with a GPU."""
        return {path.stem: len(path.read_text().split()) for path in self.folder.glob("*.runs")}

    def await_runs(self, **runs):
        """Wait until exactly the named jobs have started, each the given number of times."""
        self.slurm.wait_until(lambda: self.runs() == runs)

    def await_output(self, text):
        """Wait until Snakemake has printed this text."""
        self.slurm.wait_until(lambda: text in self.log.read_text())

    def release(self, name="*"):
        """Let the named job, or by default every job, stop waiting and run to its end."""
        for path in self.folder.glob(f"{name}.hold"):
            path.unlink()

    def finish(self, status=0):
        """Wait for Snakemake to end, assert that it has this exit status, and return its output."""
        return self.slurm.finish(self.process, status)


def test_jobs_that_slurm_has_forgotten_count_as_what_they_were(tmp_path):
    """The site has no accounting. `--latency-wait` is short, since a job without a mark gets that long."""
    with site("MinJobAge=2") as slurm:
        (tmp_path / "bad.fail").touch()
        workflow = Workflow(slurm, tmp_path, ["good", "bad"], "--latency-wait=1", "--retries=0")
        workflow.await_runs(good=1, bad=1)
        workflow.process.send_signal(signal.SIGSTOP)
        try:
            workflow.release()
            slurm.wait_until(lambda: not slurm.jobs())
        finally:
            workflow.process.send_signal(signal.SIGCONT)
        output = workflow.finish(status=1)
    assert [path.name for path in tmp_path.glob("*.done")] == ["good.done"]
    assert output.count("SLURM status is: 'FAILED'") == 1
    assert not list(tmp_path.glob(".snakemake/pacsmooth/*/"))


def test_a_forgotten_jobs_mark_may_arrive_late(tmp_path, monkeypatch):
    monkeypatch.setattr(job_book, "query_squeue", lambda *_: {})
    book = JobBook(tmp_path, os.getpid(), latency_seconds=600)
    book.success_folder.mkdir()
    for job in "12":
        book.record("submitted", job, "")
    assert job_book.poll_job_states(book) == job_book.poll_job_states(book) == {}
    (book.success_folder / "1").touch()
    assert job_book.poll_job_states(book) == {"1": "COMPLETED"}
    later = time.monotonic() + 600
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert job_book.poll_job_states(book) == {"1": "COMPLETED", "2": "FAILED"}


def test_jobs_outlive_the_controller_and_come_back_after_a_cancelling_preemption(tmp_path):
    settings = """
MessageTimeout=4
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=urgent Nodes=ALL PriorityTier=2
"""
    with site(settings, gpu="a100-80gb") as slurm:
        hiding = {"SQUEUE_PARTITION": "other"}  # Under this default of a user's, squeue lists no job.
        workflow = Workflow(slurm, tmp_path, "ab", "--latency-wait=0", env=hiding, gpu_model="a100-80gb")
        workflow.await_runs(a=1, b=1)
        slurm.stop_controller()
        try:
            workflow.await_output("squeue is failing")
        finally:
            slurm.start_controller()
        slurm.wait_until(lambda: "UP" in slurm.call("scontrol", "ping", check=False))
        workflow.release("a")
        slurm.wait_until(lambda: "COMPLETED" in slurm.call("squeue", "--states=all", "--format=%T"))
        slurm.call("sbatch", "--partition=urgent", "--gpus=4", "--mem=1", "--output=/dev/null", "--wrap=true")
        workflow.await_runs(a=1, b=2)
        workflow.release()
        workflow.finish()
        jobs = [(job["JobState"], job["TresPerJob"]) for job in slurm.jobs() if job["Partition"] == "main"]
    assert sorted(jobs) == [
        (state, "gres:gpu:a100-80gb:1") for state in ("COMPLETED", "COMPLETED", "PREEMPTED")
    ]


def test_a_site_that_needs_slurm_conf_gres_and_a_constraint(tmp_path):
    """Snakemake is told that it runs in a job, so that the plugin drops SLURM_CONF on both sides."""
    with site(gpu="a100-80gb") as slurm:
        flags = ["--retries=0", "--slurm-pass-command-as-script"]
        resources = {"gres": "gpu:a100-80gb:1", "constraint": "fast"}
        workflow = Workflow(slurm, tmp_path, ["one"], *flags, env={"SLURM_JOB_ID": "99"}, **resources)
        workflow.release()
        workflow.finish()
        (job,) = slurm.jobs()
    assert (job["TresPerNode"], job["Features"]) == ("gres:gpu:a100-80gb:1", "fast")
    assert "TresPerJob" not in job
    assert workflow.runs() == {"one": 1}


def cards_of(folder):
    """Map each job's name to the `node:gpu` of each of its starts."""
    return {path.stem: path.read_text().split() for path in folder.glob("*.runs")}


def test_on_one_node_a_bad_card_is_held_while_its_job_is_retried_on_another(tmp_path):
    with site() as slurm:
        workflow = Workflow(slurm, tmp_path, "a", "--retries=1")
        (card,) = slurm.wait_until(lambda: cards_of(tmp_path).get("a"))
        (tmp_path / f"bad-card-{card}").touch()
        workflow.release()
        assert "no other node can take its jobs" in workflow.finish()
        slurm.wait_until(lambda: not slurm.call("squeue", "--noheader"))
        assert [job["JobState"] for job in slurm.jobs()] == ["CANCELLED", "COMPLETED"]
    assert len(set(cards_of(tmp_path)["a"])) == 2


def test_a_bad_cards_node_is_avoided_by_the_retry_and_by_jobs_that_are_queued(tmp_path):
    """Each job fills a node's memory, so two run and one waits."""
    with site(second_node=True) as slurm:
        workflow = Workflow(slurm, tmp_path, "abc", "--retries=1", "--set-resources=job:mem_mb=40000")
        slurm.wait_until(lambda: sum(workflow.runs().values()) == 2 and len(slurm.jobs()) == 3)
        (unlucky,) = (name for name, cards in cards_of(tmp_path).items() if cards == ["second:0"])
        (tmp_path / "bad-card-second:0").touch()
        workflow.release(unlucky)
        slurm.wait_until(lambda: len(slurm.jobs()) == 4)
        assert [job["ExcNodeList"] for job in slurm.jobs()[2:]] == ["second"] * 2
        slurm.wait_until(lambda: not slurm.call("squeue", "--noheader", "--nodelist=second"))
        workflow.release()
        assert "now avoid that node" in workflow.finish()
    assert workflow.runs() == dict.fromkeys("abc", 1) | {unlucky: 2}


def test_jobs_wait_under_a_submit_limit_and_use_no_attempts(accounted, tmp_path):
    workflow = Workflow(accounted, tmp_path, "abc", "--retries=0", slurm_account="project", qos="two")
    workflow.await_output("for now: QOSMaxSubmitJobPerUserLimit")
    workflow.release()
    workflow.finish()
    assert workflow.runs() == dict.fromkeys("abc", 1)
    assert {(job["Account"], job["QOS"]) for job in accounted.jobs()[-3:]} == {("project", "two")}


def test_ctrl_c_ends_the_wait_and_leaves_no_job(accounted, tmp_path):
    before = len(accounted.jobs())
    workflow = Workflow(accounted, tmp_path, "abcdef", "--slurm-qos=two", slurm_account="project")
    workflow.await_output("for now: QOSMaxSubmitJobPerUserLimit")
    os.killpg(workflow.process.pid, signal.SIGINT)
    workflow.finish(status=1)
    accounted.wait_until(lambda: not accounted.call("squeue", "--noheader", "--states=COMPLETING"))
    assert [job["JobState"] for job in accounted.jobs()[before:]] == ["CANCELLED"] * 2


def test_an_account_that_may_submit_nothing_is_an_error(accounted, tmp_path):
    accounted.call("sacctmgr", "--immediate", "add", "account", "closed")
    accounted.call("sacctmgr", "--immediate", "add", "user", "root", "Account=closed", "MaxSubmitJobs=0")
    output = Workflow(accounted, tmp_path, ["one"], "--retries=0", slurm_account="closed").finish(status=1)
    assert "AssocMaxSubmitJobLimit" in output
    assert "waiting cannot help" in output
