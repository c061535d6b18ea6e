"""A job that cannot succeed stops at once and for good. One that may succeed is tried again."""

import errno
import os

import pytest
import torch
from studies import lean_study, snakemake

from pacsmooth.jobs.bad_card import is_gpu_fault
from pacsmooth.jobs.slurm.bad_cards import BAD_CARD_MARK_VARIABLE
from pacsmooth.runtime.errors import InputError, MissingFile, Stopped, retry_may_cure

# No such card exists, so torch cannot use it.
PRETEND_GPU = {"CUDA_VISIBLE_DEVICES": "99", "PACSMOOTH_DEVICE": "auto"}
# This model fails once, in the first job that trains a prior.
FLAKY = """
import pathlib, sys
from torch import nn

def build(num_classes):
    if "train_prior" in sys.argv[0] and not (mark := pathlib.Path("failed once")).exists():
        mark.touch()
        raise RuntimeError("CUDA error: unspecified launch failure")
    return nn.Sequential(nn.Flatten(), nn.Linear(144, num_classes))
"""
# Python runs this hook as each job starts. It makes the GPU fail in the first job that trains a prior.
BAD_AT_FIRST = """
import pathlib, sys

if "train_prior" in sys.orig_argv[1] and not (mark := pathlib.Path("failed once")).exists():
    mark.touch()
    import torch
    from pacsmooth.nets import cuda

    def fail():
        raise torch.cuda.DeferredCudaCallError("CUDA call failed lazily at initialization with error: 999")

    cuda._run_a_kernel = fail
"""


def test_long_work_stops_without_its_gpu_and_is_not_retried(tmp_path):
    folder = lean_study(tmp_path, prior={"epochs": 10**6}, allow_slow=True)
    done = snakemake(folder, "-c1", "--retries=3", check=False, env=PRETEND_GPU)
    assert (done.returncode, done.stdout.count("localrule train_prior:")) == (1, 1)
    assert all(text in done.stdout for text in ("without a GPU", "PACSMOOTH_DEVICE=cpu", "No retry can cure"))


def test_short_work_runs_without_its_gpu_and_a_passing_fault_is_retried(tmp_path):
    folder = lean_study(tmp_path, model="flaky:build")
    (folder / "flaky.py").write_text(FLAKY)
    output = snakemake(folder, "-c1", "--retries=1", "--until", "train_prior", env=PRETEND_GPU).stdout
    assert output.count("localrule train_prior:") == 2
    assert "WAS GIVEN A GPU" in output


@pytest.mark.parametrize("when", ["start", "middle"])
def test_a_job_on_a_bad_card_reports_it_and_is_retried(tmp_path, when):
    folder = lean_study(tmp_path, model="flaky:build")
    (folder / "flaky.py").write_text(FLAKY.replace("unspecified launch failure", "uncorrectable ECC error"))
    env = PRETEND_GPU | {BAD_CARD_MARK_VARIABLE: str(folder / "mark")}
    if when == "start":
        (folder / "hook").mkdir()
        (folder / "hook/sitecustomize.py").write_text(BAD_AT_FIRST)
        env["PYTHONPATH"] = os.pathsep.join([str(folder / "hook"), os.environ.get("PYTHONPATH", "")])
    output = snakemake(folder, "-c1", "--retries=1", "--until", "train_prior", env=env).stdout
    assert output.count("localrule train_prior:") == 2
    assert ("cannot use the GPU" in output) == (when == "start")
    assert (folder / "mark").exists()


@pytest.mark.parametrize(
    ("error", "is_fault"),
    [
        (RuntimeError("CUDA error: uncorrectable ECC error encountered"), True),
        (RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable"), True),
        (torch.cuda.DeferredCudaCallError("CUDA call failed lazily at initialization with error: x"), True),
        (RuntimeError("CUDA error: device-side assert triggered"), False),
        (RuntimeError("CUDA error: no kernel image is available for execution on the device"), False),
        (torch.OutOfMemoryError("CUDA out of memory"), False),
    ],
)
def test_a_gpu_fault_is_recognised_even_behind_another_error(error, is_fault):
    wrapper = InputError("The model fails on its images.")
    wrapper.__context__ = error
    assert is_gpu_fault(error) == is_gpu_fault(wrapper) == is_fault


@pytest.mark.parametrize(
    ("error", "may_cure"),
    [
        (InputError("a bad setting"), False),
        (TypeError("a bug"), False),
        (RuntimeError("mat1 and mat2 shapes cannot be multiplied"), False),
        (OSError(errno.ENOSPC, "full"), False),
        (OSError(errno.ESTALE, "stale file handle"), True),
        (RuntimeError("CUDA out of memory"), True),
        (MissingFile("not there yet"), True),
        (Stopped(), True),
    ],
)
def test_which_errors_are_retried(error, may_cure):
    assert retry_may_cure(error) == may_cure
