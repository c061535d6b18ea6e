"""Whether torch can use the GPU, and if not, what would cure it."""

import logging
import os
import warnings
from functools import cache

import torch

log = logging.getLogger(__name__)

OLDER_BUILD = "Install the build of torch and torchvision for CUDA 12.6, as pytorch.org describes"
_UNEXPLAINED = "cannot use the GPU on"


def was_given_gpu() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES", "") not in ("", "-1", "NoDevFiles")


def warn_of_unused_gpu() -> None:
    if was_given_gpu() and os.environ.get("PACSMOOTH_DEVICE") != "cpu" and (problem := gpu_problem()):
        log.warning(
            f"WARNING: THIS JOB WAS GIVEN A GPU, BUT TORCH CANNOT USE IT, so it runs on the CPU. {problem} "
            "Set PACSMOOTH_DEVICE=cuda to make this an error, or PACSMOOTH_DEVICE=cpu to silence it."
        )


@cache
def gpu_problem() -> str | None:
    """None if a kernel really runs. `torch.cuda.is_available` also says yes to a card that is too old."""
    try:
        with warnings.catch_warnings(action="ignore"):
            _run_a_kernel()
    except Exception as error:  # DeferredCudaCallError, for one, has no narrower base.
        return explain(str(error))
    return None


def has_bad_card() -> bool:
    """Whether a kernel fails for a cause other than torch's build, the driver's age or the lack of a GPU."""
    return _UNEXPLAINED in (gpu_problem() or "")


def explain(error: str) -> str:
    """The cause and the cure, from torch's message."""
    build = f"torch {torch.__version__}"
    if "not compiled with CUDA" in error:
        return (
            f"{build} is built for the CPU alone. Install a CUDA build; for conda, set CONDA_OVERRIDE_CUDA."
        )
    if "too old" in error or "driver version is insufficient" in error:
        return f"The NVIDIA driver is too old for {build}. {OLDER_BUILD}, or have the driver upgraded."
    if "no kernel image" in error:
        return (
            f"{build} has no code for this kind of GPU. For a V100 or an older card: {OLDER_BUILD}. "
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
    (torch.ones(2, device="cuda") + 1).sum().item()
