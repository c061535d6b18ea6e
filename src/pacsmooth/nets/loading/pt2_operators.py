"""The operators that a .pt2 file may use: arithmetic on tensors and sizes, and nothing else."""

import operator
import re
from collections.abc import Callable
from typing import Any

import torch

# Only these operators and the pointwise ones are allowed, since aten can also read files, print, and index
# memory unchecked.
_ALLOWED_ATEN = re.compile(
    r"""
    conv[123]d | conv_transpose[123]d | convolution | linear | bilinear | (add|b|badd?b)?mm | matmul | einsum
    | (adaptive_|_adaptive_)?(avg|max)_pool[123]d(_with_indices)?
    | upsample_(nearest|linear|bilinear|bicubic)[12]d | _upsample_(bilinear2d_aa|bicubic2d_aa|nearest_exact2d)
    | (pixel_|pixel_un|channel_)shuffle | im2col | unfold
    | (native_)?(batch|layer|group|instance|rms)_norm | _native_batch_norm_legit(_no_training|_functional)?
    | _weight_norm | (linalg_(vector_)?)?norm | scaled_dot_product_attention | embedding
    | (native_|feature_|alpha_|feature_alpha_)?dropout | _?(log_|safe_)?softmax | logsumexp | log_sigmoid
    | (leaky_|p)?relu6? | [cgs]?elu | silu | glu | mish | hard(swish|sigmoid|tanh) | softplus | threshold
    | sum | cumsum | prod | mean | var | std | var_mean | std_mean | a?m(ax|in) | argm(ax|in) | any | all
    | sort | topk
    | view(_as)? | _unsafe_view | reshape(_as)? | (un)?flatten | (un)?squeeze | permute | t | transpose
    | numpy_T | mT | swap(axes|dims) | movedim | expand(_as)? | repeat(_interleave)? | tile | flip | roll
    | tri[lu] | meshgrid | cat | concat | stack | chunk | split(_with_sizes)? | tensor_split | unbind | narrow
    | (slice|select)(_scatter)? | index(_select)? | gather | where | masked_fill | fill | zero | pad
    | constant_pad_nd | (reflection|replication)_pad[12]d
    | to | _to_copy | type_as | contiguous | clone | copy | alias | detach | lift_fresh(_copy)? | floor_divide
    | (new_)?(zeros|ones|full)(_like)? | arange | linspace | eye | scalar_tensor | sym_(size|numel) | item
    """,
    re.VERBOSE,
)
_SIZE_OPERATORS = {
    f"_operator.{name}": getattr(operator, name)
    for name in ("add", "sub", "mul", "floordiv", "truediv", "mod", "neg", "eq", "ne", "lt", "le", "gt", "ge")
}


def allowed_operator(target: str) -> Callable[..., Any] | None:
    """Return the function behind a name such as torch.ops.aten.conv2d.default, or None if not allowed."""
    match = re.fullmatch(r"torch\.ops\.aten\.(\w+)\.(\w+)", target)
    if match:
        name, overload = match.groups()
        packet = getattr(torch.ops.aten, name, None)
        if isinstance(packet, torch._ops.OpOverloadPacket) and overload in packet.overloads():
            found: torch._ops.OpOverload[..., Any] = getattr(packet, overload)
            if _ALLOWED_ATEN.fullmatch(name.removesuffix("_")) or torch.Tag.pointwise in found.tags:
                return found
    return _SIZE_OPERATORS.get(target)
