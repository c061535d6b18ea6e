"""Choosing a device, and getting speed, exact arithmetic and sound random numbers from it."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pacsmooth.nets.cuda import gpu_problem
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.fields import Precision

CPU = torch.device("cpu")

# Where the 624 words of the Mersenne Twister lie in a CPU generator's saved state.
_TWISTER_WORDS = slice(3, 3 + 624)
# These are the numbers of two of `mallopt`'s options in glibc.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def choose_device() -> torch.device:
    """Return the GPU if it works and else the CPU, unless PACSMOOTH_DEVICE asks for one of them.

    Raises InputError if that variable is invalid, or asks for a GPU that torch cannot use.
    """
    wanted = os.environ.get("PACSMOOTH_DEVICE", "auto")
    if wanted not in ("auto", "cpu", "cuda"):
        raise InputError(f"PACSMOOTH_DEVICE is '{wanted}'. Set it to auto, cpu or cuda.")
    if wanted == "cpu":
        return CPU
    if not (problem := gpu_problem()):
        return torch.device("cuda", torch.cuda.current_device())
    if wanted == "cuda":
        raise InputError(f"PACSMOOTH_DEVICE is 'cuda', but there is no usable GPU. {problem}")
    return CPU


def device_name(device: torch.device) -> str:
    """Return the GPU's model, or "CPU" with the machine's architecture, as in "CPU (x86_64)"."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU ({platform.machine()})"


def keep_freed_memory() -> None:
    """Stop glibc from handing each freed activation back to the kernel: page faults can halve the speed."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**28)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


def generator(stream: Stream, device: torch.device) -> torch.Generator:
    """Return a new torch generator on this device, seeded from the random stream."""
    if device.type == "cuda":
        return torch.Generator(device).manual_seed(stream.seed())
    # On a CPU `manual_seed` keeps 32 bits, and among 100,000 trials two would probably share their noise.
    twister = torch.Generator().manual_seed(0)
    state = twister.get_state()
    state.numpy().view(np.uint64)[_TWISTER_WORDS] = np.frombuffer(stream.entropy(4 * 624), "<u4")
    twister.set_state(state)
    return twister


@contextmanager
def seeded_global_generators(stream: Stream, device: torch.device = CPU) -> Iterator[None]:
    """Seed torch's global generators from the stream within the block, and restore them afterwards.

    Dropout and initialisers draw from those generators.
    """
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng([device] if on_gpu else []):
        torch.set_rng_state(generator(stream, CPU).get_state())
        if on_gpu:
            torch.cuda.manual_seed(stream.seed())
        yield


def effective_precision(device: torch.device, precision: Precision) -> Precision:
    """Return the precision that really runs on this device: tf32 becomes float32 where there is no TF32."""
    return "float32" if precision == "tf32" and not has_tf32(device) else precision


def has_tf32(device: torch.device) -> bool:
    """Return whether the device is a GPU that supports TF32, and NVIDIA_TF32_OVERRIDE does not forbid it."""
    if device.type != "cuda" or os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_tf32_supported()


def fastest_precision(device: torch.device) -> Precision:
    """Return bfloat16 if the device has instructions for it, and otherwise tf32 or float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return "bfloat16" if has_bfloat16 else effective_precision(device, "tf32")


@contextmanager
def inference(device: torch.device, precision: Precision) -> Iterator[None]:
    """Run the block without gradients and in exactly this precision, as far as the device has it.

    Left alone, a GPU would round float32 convolutions to TF32.
    """
    with kernels_in(device, precision), torch.no_grad(), casting_to(device, precision):
        yield


def kernels_in(device: torch.device, precision: Precision) -> AbstractContextManager[None]:
    """Return a context in which float32 kernels round to TF32 only if that is the device's `precision`."""
    return _float32_kernels(tf32=effective_precision(device, precision) == "tf32")


def casting_to(device: torch.device, precision: Precision) -> AbstractContextManager[object]:
    """Return a context in which a network's layers compute in bfloat16 if that is the `precision`."""
    kind = "cuda" if device.type == "cuda" else "cpu"
    return torch.autocast(kind, torch.bfloat16, enabled=precision == "bfloat16")


@contextmanager
def _float32_kernels(tf32: bool) -> Iterator[None]:
    """Make float32 kernels use TF32 on a GPU, or else IEEE arithmetic, and restore the settings afterwards.

    torch has an old and a new set of switches, and `cudnn.flags` raises an error unless the two agree.
    """
    backends: Any = torch.backends
    on_gpu = [backends.cudnn, backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    kernels = [*on_gpu, backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]

    def set_switches(old_matmul: str, old_cudnn: bool, new: list[str]) -> None:
        """Set torch's two old precision switches, and the new one of each kernel."""
        torch.set_float32_matmul_precision(old_matmul)
        backends.cudnn.allow_tf32 = old_cudnn
        for kernel, setting in zip(kernels, new, strict=True):
            kernel.fp32_precision = setting

    new_before = [kernel.fp32_precision for kernel in kernels]
    # The caller's switches may disagree. From here, reading an old one fails only if cuDNN's is on.
    for kernel in kernels:
        kernel.fp32_precision = "ieee"
    matmul_before = torch.get_float32_matmul_precision()
    try:
        cudnn_before = backends.cudnn.allow_tf32
    except RuntimeError:
        cudnn_before = True
    try:
        wanted = ["tf32" if tf32 and kernel in on_gpu else "ieee" for kernel in kernels]
        set_switches("high" if tf32 else "highest", tf32, wanted)
        yield
    finally:
        set_switches(matmul_before, cudnn_before, new_before)


@contextmanager
def fastest_kernels() -> Iterator[None]:
    """Turn on cuDNN's benchmark mode within the block.

    cuDNN then times its kernels on each new shape and keeps the best, which pays only where few shapes come.
    """
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy an array, which may be a read-only memory map, into a tensor on the device."""
    return torch.from_numpy(np.array(array)).to(device)


def to_unit_range(images: Tensor) -> Tensor:
    """Return the images as float32: uint8 pixels are divided by 255, and any others keep their values."""
    return images.float().div_(255) if images.dtype == torch.uint8 else images.float()


def channels_last(images: Tensor) -> Tensor:
    """Return the same (n, C, H, W) images, laid out in memory with their channels last.

    Unlike `contiguous(memory_format=…)`, this works for one channel and under `vmap`.
    """
    n, channels, height, width = images.shape
    return images.permute(0, 2, 3, 1).reshape(-1).view(n, height, width, channels).permute(0, 3, 1, 2)


def channels_first(images: Tensor) -> Tensor:
    """Return the same (n, C, H, W) images, laid out in memory with their channels first.

    Unlike `contiguous()`, this also changes the strides of a single channel, which cuDNN goes by.
    """
    return images.reshape(-1).view(images.shape)
