"""The card and the libraries, or at once why there is no card to use."""

import os
import time

import torch

from benchmarks.gpu.findings import Findings
from benchmarks.gpu.report import MACHINE
from benchmarks.gpu.sizes import Json, Size
from pacsmooth.nets.cuda import gpu_problem
from pacsmooth.nets.devices import choose_device, device_name, has_tf32
from pacsmooth.runtime.provenance import commits, versions


def describe(findings: Findings, size: Size) -> None:
    if size.device == "cuda" and (problem := gpu_problem()):
        findings.fail(f"There is no usable GPU. {problem} To try this on the CPU: make gpu SIZE=tiny")
        return
    device = choose_device()
    facts: Json = {"date": time.strftime("%Y-%m-%d"), "device": device_name(device), "cores": os.cpu_count()}
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        facts |= {"GPU GB": total / 1e9, "free GPU GB": free / 1e9, "CUDA": torch.version.cuda}
    facts["TF32"] = "yes" if has_tf32(device) else "no, so tf32 runs as float32"
    facts |= versions() | {"commit": commits().get("pacsmooth")}
    for name, value in facts.items():
        findings.add(MACHINE, {"what": name, "value": value})


def peak_memory(device: torch.device) -> Json:
    """A column with the most that tensors took since the last call. A CPU has none."""
    if device.type != "cuda":
        return {}
    peak = torch.cuda.max_memory_allocated(device)
    torch.cuda.reset_peak_memory_stats(device)
    return {"peak GPU GB": peak / 1e9}
