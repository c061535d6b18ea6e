"""Figures built through `--profile slurm` on real SLURM daemons."""

import json
import re
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import pytest
import studies
import torch
from cluster import sandbox
from cluster.installed import CHECKOUT, call, install_wheel
from cluster.trained import study_of_trained
from conftest import skip_unless
from forks.environment import FRESH

from pacsmooth.planning.cost import estimates
from pacsmooth.planning.cost.rates import MeasuredRates
from pacsmooth.settings.layers import read_yaml
from pacsmooth.store import outputs
from pacsmooth.store.store import Store

FAST_POLLING = ["--seconds-between-status-checks=1", "--slurm-init-seconds-before-status-checks=1"]


@pytest.fixture
def slurm():
    """Yield a private SLURM cluster, or skip where none can run."""
    skip_unless(sandbox.can_run_slurm(), "needs root, and Debian's slurmctld, slurmd, munge and iproute2")
    with sandbox.running_slurm() as cluster:
        yield cluster


def one_run_settings(run, **overrides):
    """Return settings under which figures/one.pdf shows only this run, and needs as few jobs as can be."""
    certify = {"test_trials": 0, "holdout_trials": 0, "shards": 1}
    return {"certify": certify, "figures": {"one": {"runs": [run]}}, **overrides}


def stages_of(folder):
    """Map each kind of stage to the planned stage of that kind behind the study's figure `one`."""
    with chdir(folder):
        return {stage.kind: stage for stage in studies.plan_of(folder).figure("one").with_ancestors()}


def minutes_asked(folder, stage):
    """Return the time limit that a stage's first attempt should ask for, at the preflight's rates."""
    with chdir(folder):
        assert MeasuredRates().covers([stage])
        return estimates.CostEstimator(Store(outputs.STORE), MeasuredRates()).minutes(stage)


def rule_of(job):
    """Return the name of the Snakemake rule that a SLURM job runs, from the job's comment."""
    return job["Comment"].removeprefix("rule_").split("_wildcards")[0]


def minutes_of(job):
    """Return a SLURM job's time limit in whole minutes."""
    hours, minutes, _ = map(int, job["TimeLimit"].split(":"))
    return 60 * hours + minutes


def test_training_resumes_after_scancel_preemption_and_the_time_limit(slurm, tmp_path):
    folder = studies.new_study(tmp_path / "study", **one_run_settings("mnist", model="pausing_model:make"))
    shutil.copy(Path(__file__).with_name("pausing_model.py"), folder)
    unbroken = shutil.copytree(folder, tmp_path / "unbroken")
    stages = stages_of(folder)
    log = folder / f"results/logs/train_{stages['prior'].id}.log"
    pause, paused = folder / "pause", folder / "paused"

    def paused_job():
        """Wait until a training job has paused, and return its SLURM id."""
        job = slurm.wait_until(lambda: paused.exists() and paused.read_text())
        paused.unlink()
        return job

    pause.touch()
    workflow = slurm.start(
        *[sys.executable, "-m", "snakemake", "-s", CHECKOUT / "Snakefile", "--profile", CHECKOUT / "slurm"],
        *[*FAST_POLLING, "--max-threads=1", "figures/one.pdf"],
        log=folder / "workflow.log",
        # Only a SIGTERM can cause a checkpoint, and it must find its own way through the job's processes.
        env={"PACSMOOTH_CHECKPOINT_SECONDS": "1e9", FRESH: "--profile|train_prior"},
    )
    slurm.call("scancel", paused_job())

    # Requeueing is what SLURM does to a job that it preempts. It then holds the job back for two minutes.
    job = paused_job()
    assert "Resuming from" in log.read_text()
    slurm.call("scontrol", "requeue", job)
    slurm.wait_until(lambda: slurm.jobs()[-1]["JobState"] == "PENDING")
    slurm.call("scontrol", "update", f"JobId={job}", "StartTime=now")

    assert paused_job() == job
    pause.unlink()
    assert minutes_of(slurm.jobs()[-1]) == 2 * minutes_asked(folder, stages["prior"])
    slurm.call("scontrol", "update", f"JobId={job}", "TimeLimit=2")
    output = slurm.finish(workflow)

    jobs = slurm.jobs()
    # FAILED and not TIMEOUT: the early warning stopped the job before its limit.
    assert [(rule_of(job), job["JobState"]) for job in jobs] == [
        ("preflight", "COMPLETED"),
        ("train_prior", "CANCELLED"),
        ("train_prior", "FAILED"),
        ("train_prior", "COMPLETED"),
        ("train_posterior", "COMPLETED"),
        ("certify", "COMPLETED"),
    ]
    for job, kind in ((jobs[1], "prior"), (jobs[4], "posterior"), (jobs[5], "trials")):
        assert (job["Partition"], job["TresPerJob"]) == ("main", "gres:gpu:1")
        assert job["MinMemoryNode"] == f"{estimates.megabytes(stages[kind])}M"
        assert minutes_of(job) == minutes_asked(folder, stages[kind])
    assert "The work so far is saved" in output
    assert "Resuming from" in log.read_text()
    assert "GIVEN A GPU, BUT TORCH" in log.read_text()
    assert "3 OF THE CLUSTER'S JOBS RAN ON A CPU" in output
    assert (folder / "figures/one.pdf").exists()

    studies.build(unbroken, "mnist")
    for kind in ("prior", "posterior", "trials"):
        records = (each / "results/store" / stages[kind].id / "record.json" for each in (folder, unbroken))
        resumed, straight = (json.loads(path.read_text())["files"] for path in records)
        assert resumed == straight


def test_the_wheel_submits_where_told_and_queued_jobs_ignore_the_config(slurm, tmp_path):
    pacsmooth, folder = install_wheel(tmp_path) / "pacsmooth", tmp_path / "study"
    call(pacsmooth, "init", folder, cwd=tmp_path)
    settings = one_run_settings("mnist_random_prior")
    planned = stages_of(studies.new_study(folder, **settings))
    profile = folder / "slurm/config.yaml"
    profile.write_text(
        profile.read_text()
        .replace("# slurm_partition: gpu", "slurm_partition: other")
        .replace("# gpu_model: a100", "gpu_model: pretend")
    )

    def set_partition(state):
        slurm.call("scontrol", "update", "PartitionName=other", f"State={state}")

    set_partition("DOWN")
    workflow = slurm.start(
        pacsmooth, "run", "--profile", "slurm", *FAST_POLLING, "figures/one.pdf", log=folder / "workflow.log"
    )
    slurm.wait_until(slurm.jobs)
    studies.write_config(folder, **settings, seed=1, sigma=0.25)
    set_partition("UP")
    slurm.wait_until(lambda: slurm.jobs()[0]["JobState"] != "PENDING")
    set_partition("DOWN")
    slurm.wait_until(lambda: len(slurm.jobs()) > 1)
    (folder / "config.yaml").write_text("runs: [not, even: {YAML")
    set_partition("UP")
    slurm.finish(workflow)

    assert [(rule_of(job), job["JobState"], job["Partition"], job["TresPerJob"]) for job in slurm.jobs()] == [
        (rule, "COMPLETED", "other", "gres:gpu:pretend:1")
        for rule in ("preflight", "train_posterior", "certify")
    ]
    store = folder / "results/store"
    assert {path.parent for path in store.glob("*/*/settings.json")} == {
        store / stage.id for stage in planned.values()
    }
    expected = studies.new_study(tmp_path / "expected", **settings)
    studies.build(expected, "mnist_random_prior")
    got, wanted = (studies.certificate(each, "mnist_random_prior") for each in (folder, expected))
    assert (got["bound"], got["kl"]) == (wanted["bound"], wanted["kl"])
    assert (folder / "figures/one.pdf").exists()


def test_a_users_rule_makes_the_data_on_the_cluster(slurm, tmp_path):
    """The rule reads the config again on its node. The jobs that are planned later still get a preflight."""
    folder = study_of_trained(tmp_path, model="net:build", checkpoint="weights.pt")
    config = read_yaml(folder / "config.yaml")
    config |= {"user": {"original": config["sources"]["mnist"]}, "sources": {"mnist": "made.npz"}}
    studies.save_config(folder, config)
    (folder / "net.py").write_text(
        "from torch import nn\ndef build(): return nn.Sequential(nn.Flatten(), nn.Linear(144, 3))"
    )
    torch.save(
        torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(144, 3)).state_dict(), folder / "weights.pt"
    )
    (folder / "Snakefile").write_text(
        f'include: "{CHECKOUT}/workflow/Snakefile"\n'
        'rule make:\n  input: config["user"]["original"]\n  output: "made.npz"\n'
        '  shell: "cp {input} {output}"\n'
    )
    workflow = slurm.start(
        *[sys.executable, "-m", "pacsmooth", "run", "--profile", CHECKOUT / "slurm", *FAST_POLLING],
        "results/runs/mnist/certificate.json",
        log=folder / "workflow.log",
    )
    output = slurm.finish(workflow)
    assert [(rule_of(job), job["JobState"], job.get("TresPerJob")) for job in slurm.jobs()] == [
        ("make", "COMPLETED", None),
        *((rule, "COMPLETED", "gres:gpu:1") for rule in ("preflight", "certify")),
    ]
    assert output.index("] make") < output.index("In all: ")
    assert studies.certificate(folder, "mnist")["n"] == 200


def test_a_failing_preflight_names_the_cure_and_nothing_more_is_submitted(slurm, tmp_path):
    """The work needs a real GPU, and the sandbox has none."""
    settings = one_run_settings("mnist", preset="paper", prior={"epochs": 10**5})
    folder = studies.new_study(tmp_path / "study", **settings)
    workflow = slurm.start(
        *[sys.executable, "-m", "snakemake", "-s", CHECKOUT / "Snakefile", "--profile", CHECKOUT / "slurm"],
        *[*FAST_POLLING, "figures/one.pdf"],
        log=folder / "workflow.log",
    )
    output = slurm.finish(workflow, status=1)
    assert [(rule_of(job), job["JobState"]) for job in slurm.jobs()] == [("preflight", "FAILED")]
    assert f"without a GPU. torch {torch.__version__} " in output
    cost_first = output.partition("has been submitted")[0]
    assert re.search(
        r"In all: 7 jobs, 3 of them for a GPU.* GPU-hours.\nWith preset=paper-fast: ", cost_first
    )
