"""Whether torch can use the GPU, and if not, what would cure it."""

import logging
import os
import warnings
from functools import cache

import torch

log = logging.getLogger(__name__)

# Later versions of torch have no build for CUDA 12.6, and so none for a V100 or an older card.
_OLDER_BUILD = (
    "Install torch 2.14 and torchvision 0.29 for CUDA 12.6, as pytorch.org describes under previous versions"
)
_UNEXPLAINED = "cannot use the GPU on"


def was_given_gpu() -> bool:
    """Return whether CUDA_VISIBLE_DEVICES names a GPU, as it does when a scheduler allots one."""
    return os.environ.get("CUDA_VISIBLE_DEVICES", "") not in ("", "-1", "NoDevFiles")


def warn_of_unused_gpu() -> None:
    """Log a warning if this job was given a GPU that torch cannot use, unless the CPU was asked for."""
    if was_given_gpu() and os.environ.get("PACSMOOTH_DEVICE") != "cpu" and (problem := gpu_problem()):
        log.warning(
            f"WARNING: THIS JOB WAS GIVEN A GPU, BUT TORCH CANNOT USE IT, so it runs on the CPU. {problem} "
            "Set PACSMOOTH_DEVICE=cuda to make this an error, or PACSMOOTH_DEVICE=cpu to silence it."
        )


@cache
def gpu_problem() -> str | None:
    """Return why torch cannot run a kernel on the GPU, with the cure, or None if it can.

    `torch.cuda.is_available` would not do, since it also says yes to a card that is too old.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            _run_a_kernel()
    except Exception as error:  # DeferredCudaCallError, for one, has no narrower base.
        return _explain_error(str(error))
    return None


def has_bad_card() -> bool:
    """Return whether the GPU fails for a cause other than the installed torch, an old driver or no GPU."""
    return _UNEXPLAINED in (gpu_problem() or "")


def _explain_error(error: str) -> str:
    """Turn the message of torch's CUDA error into sentences that name the cause and the cure."""
    build = f"torch {torch.__version__}"
    if "not compiled with CUDA" in error:
        return (
            f"{build} is built for the CPU alone. Install a CUDA build; for conda, set CONDA_OVERRIDE_CUDA."
        )
    if "too old" in error or "driver version is insufficient" in error:
        return f"The NVIDIA driver is too old for {build}. {_OLDER_BUILD}, or have the driver upgraded."
    if "no kernel image" in error:
        return (
            f"{build} has no code for this kind of GPU. For a V100 or an older card: {_OLDER_BUILD}. "
            "Or ask for another kind, with gpu_model in slurm/config.yaml."
        )
    if "no NVIDIA driver" in error or "No CUDA GPUs" in error:
        return (
            f"{build} finds no GPU or no NVIDIA driver on {os.uname().nodename}. Name a partition with "
            "GPUs in slurm/config.yaml, and check that nvidia-smi works in a job there."
        )
    cause = error.partition("\n")[0].rstrip(".")
    return f"{build} {_UNEXPLAINED} {os.uname().nodename}: {cause}. Check it with nvidia-smi."


def _run_a_kernel() -> None:
    """Compute a tiny sum on the GPU and wait for it, which raises an error if the GPU is unusable."""
    (torch.ones(2, device="cuda") + 1).sum().item()
