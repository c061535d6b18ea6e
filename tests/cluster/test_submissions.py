"""What reaches sbatch, and what is refused before it. A mock of SLURM runs each job at once."""

import json
import os
import sys

import pytest
import torch
from cluster.installed import CHECKOUT
from cluster.trained import study_of_trained
from studies import lean_study, save_config, snakemake

from pacsmooth.jobs.slurm import bad_cards, site_rules
from pacsmooth.jobs.slurm.job_book import JobBook
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.layers import read_yaml

MOCK_SBATCH = """
import json, os, pathlib, subprocess, sys
calls = pathlib.Path(sys.argv[0]).with_name("calls")
with calls.open("a") as file:
    print(json.dumps(sys.argv[1:]), file=file)
job = str(len(calls.read_text().splitlines()))
if "--test-only" not in sys.argv:
    with calls.with_name("output").open("a") as file:
        script, env = sys.argv[-1].removeprefix("--wrap="), os.environ | {"SLURM_JOB_ID": job}
        subprocess.run(["sh", "-c", script], env=env, stdout=file, stderr=file)
    print(job)
"""
MOCK_SRUN = '#!/bin/sh\nwhile [ "${1#-}" != "$1" ]; do shift; done\nexec "$@"\n'
PROFILE = ["--profile", CHECKOUT / "slurm", "--retries=0", "--latency-wait=1"]
PROFILE += ["--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks=1"]
TARGET = "results/runs/mnist/certificate.json"
# A shell that expands this text leaves a file named `marker`.
SHELL_CODE = "$(touch marker)"


@pytest.fixture
def submitted(tmp_path, monkeypatch):
    """Put mocks of SLURM on the PATH, and return a function that lists the arguments of each sbatch call."""
    (mocks := tmp_path / "mocks").mkdir()
    quiet = dict.fromkeys(["squeue", "sacct", "sacctmgr", "scontrol", "scancel", "sshare"], "#!/bin/sh\n")
    programs = {
        "sbatch": f"#!{sys.executable}{MOCK_SBATCH}",
        "srun": MOCK_SRUN,
        "sinfo": "#!/bin/sh\necho 'main*'\n",
    }
    for name, text in (quiet | programs).items():
        (mocks / name).write_text(text)
        (mocks / name).chmod(0o755)
    (calls := mocks / "calls").touch()
    monkeypatch.setenv("PATH", f"{mocks}{os.pathsep}{os.environ['PATH']}")
    return lambda: list(map(json.loads, calls.read_text().splitlines()))


@pytest.mark.parametrize(
    ("name", "arguments", "cure"),
    [
        (f"a{SHELL_CODE}", [], "Rename that folder"),
        ("a`touch marker`", ["--no-hooks"], "Rename that folder"),
        ("a'\";touch marker;'", [], "Rename that folder"),
        ("100%j", [], "Rename that folder"),
        ("a", ["--config", f"data_dir={SHELL_CODE}"], "into config.yaml"),
        ("a", ["--config", "data_dir=\"';touch marker;'"], "into config.yaml"),
        ("a", ["--configfile", f"{SHELL_CODE}.yaml"], "rename such a file"),
        ("a", ["--slurm-logdir=%x"], "Rename that folder"),
        ("a", ["--slurm-array-jobs=certify"], "Leave it out"),
    ],
)
def test_what_cannot_be_submitted_is_refused_first(tmp_path, submitted, name, arguments, cure):
    folder = lean_study(tmp_path / name)
    (folder / f"{SHELL_CODE}.yaml").write_text("seed: 1")
    done = snakemake(folder, *PROFILE, *arguments, "--", TARGET, check=False)
    assert (done.returncode, cure in done.stdout, "Traceback" in done.stdout) == (1, True, False), done.stdout
    assert not [*submitted(), *tmp_path.rglob("marker"), *folder.glob("results/store/data/*/done")]


def test_a_targets_name_cannot_hold_a_command(tmp_path, submitted):
    folder = lean_study(tmp_path / "a")
    assert snakemake(folder, *PROFILE, f"results/store/trials/{SHELL_CODE}/done", check=False).returncode
    assert not [*submitted(), *tmp_path.rglob("marker")]


def test_conda_is_not_given_a_folder_that_its_shell_would_run(tmp_path):
    folder = lean_study(tmp_path / f"a{SHELL_CODE}")
    assert "not safe in conda" in snakemake(folder, "-c1", "--sdm", "conda", check=False).stdout
    assert not list(tmp_path.rglob("marker"))


def test_without_a_cluster_any_folder_works(tmp_path):
    folder = lean_study(tmp_path / f"a{SHELL_CODE} `touch marker` '\"")
    snakemake(folder, "-c1", "--until", "download")
    assert list(folder.glob("results/store/data/*/done"))
    assert not list(tmp_path.rglob("marker"))


@pytest.mark.parametrize("python", ["/my env/python", "/a;b/python", "/a(1)/python"])
def test_a_python_whose_path_needs_quotes_is_refused(python):
    site_rules.check_job_command("/données/env-3.11/python", [], "")
    with pytest.raises(InputError, match="Make the environment"):
        site_rules.check_job_command(python, [], "")


def test_an_onnx_model_asks_for_no_gpu_in_a_folder_with_an_odd_name(tmp_path, submitted, reader):
    """The profile's `gpu_model` and `gres` must not get the job a GPU either."""
    (folder := tmp_path / "Jo's runs; touch marker & (é) #1").mkdir()
    study_of_trained(folder, model="m.onnx")
    torch.onnx.export(
        reader.eval(), (torch.rand(2, 1, 12, 12),), folder / "m.onnx", dynamic_shapes=[{0: "n"}]
    )
    kind = ["--default-resources", "gpu_model=a100-80gb", "gres=gpu:1"]
    config = ["--config", 'data_dir=my "data"; touch marker']
    done = snakemake(folder, *PROFILE, *kind, *config, "--until", "certify", "--", TARGET, check=False)
    assert not done.returncode, done.stdout + (tmp_path / "mocks/output").read_text()
    rules = [call[call.index("--comment") + 1].split("_")[1] for call in submitted()]
    assert rules == ["preflight", "certify"]
    assert not [word for call in submitted() for word in call if word.startswith(("--gpus", "--gres"))]
    assert "ON A CPU" not in done.stdout
    assert not list(tmp_path.rglob("marker"))


def test_a_rule_keeps_its_kind_of_gpu_for_the_jobs_that_need_one(tmp_path, submitted, reader):
    folder = study_of_trained(tmp_path, model="m.onnx")
    batch = torch.rand(2, 1, 12, 12)
    torch.onnx.export(reader.eval(), (batch,), folder / "m.onnx", dynamic_shapes=[{0: "n"}])
    program = torch.export.export(reader, (batch,), dynamic_shapes=[{0: torch.export.Dim("n")}])
    torch.export.save(program, folder / "m.pt2")
    config = read_yaml(folder / "config.yaml")
    config["runs"]["other"] = config["runs"]["mnist"] | {"model": "m.pt2"}
    save_config(folder, config | {"preflight": False})
    targets = [TARGET, TARGET.replace("mnist", "other")]
    snakemake(folder, *PROFILE, "--default-resources=gpu_model=a100-80gb", "--until=certify", "--", *targets)
    asked = [[word for word in call if word.startswith("--gpus")] for call in submitted()]
    assert sorted(asked) == [[], ["--gpus=a100-80gb:1"]]


@pytest.mark.parametrize(
    "own", [["--exclude=n[1-2]"], ["--exclude", "n[1-2]"], ["-x", "n[1-2]"], ["-xn[1-2]"]]
)
def test_the_users_own_exclusions_stay(tmp_path, submitted, own):
    book = JobBook(tmp_path, os.getpid(), 0)
    assert bad_cards.nodes_to_exclude(book, own) is None
    book.record("bad nodes", "7", "n9")
    assert bad_cards.nodes_to_exclude(book, [*own, "--requeue"]) == "n[1-2],n9"
