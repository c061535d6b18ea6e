"""Muon (Jordan et al., 2024): momentum whose step is made nearly orthogonal, for a network's hidden matrices.

torch's own takes no convolutions, and computes in bfloat16, which most CPUs only emulate.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

_MOMENTUM, _ITERATIONS = 0.8, 3
# These are the coefficients of the odd polynomial that pushes each singular value towards 1.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315
_TINY = 1e-7


class Muon(torch.optim.Optimizer):
    """Muon is an optimiser for matrices that steps along their orthogonalised Nesterov momentum.

    Each matrix is held at rows of unit length on average, so that the rate means the same in every layer.
    That would ruin trained weights, so under `keeps_scale` each step is scaled to its matrix instead.
    """

    def __init__(self, matrices: Iterable[Tensor], keeps_scale: bool = False) -> None:
        """Optimise these weight matrices or kernels, at a learning rate of 0 until the caller sets one."""
        super().__init__(matrices, {"lr": 0.0})
        self.keeps_scale = keeps_scale

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update each matrix that has a gradient: scale it or its step, and subtract that step."""
        (group,) = self.param_groups
        for matrix in group["params"]:
            if matrix.grad is not None:
                state = self.state[matrix]
                if "velocity" not in state:
                    state["velocity"] = torch.zeros_like(matrix)
                velocity = state["velocity"].mul_(_MOMENTUM).add_(matrix.grad)
                direction = orthogonalised(matrix.grad.add(velocity, alpha=_MOMENTUM).flatten(1))
                to_unit_rows = len(matrix) ** 0.5 / matrix.norm().clamp(min=_TINY)
                if self.keeps_scale:
                    direction /= to_unit_rows
                else:
                    matrix.mul_(to_unit_rows)
                matrix.sub_(direction.reshape(matrix.shape), alpha=group["lr"])


def orthogonalised(matrix: Tensor) -> Tensor:
    """Return the matrix with its singular values pushed near 1, by Newton–Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + _TINY)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC), matrix, beta=_LINEAR
        )
    return matrix


def hidden_matrices(network: nn.Module) -> list[Tensor]:
    """List the trainable weights of the network's Conv2d and Linear layers, except the last layer's.

    Muon trains these. The last layer must stay free to scale the logits.
    """
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    # A weight that is computed, as under weight normalisation, is no parameter.
    weights = (layer.weight for layer in layers if layer.weight is not layers[-1].weight)
    return list(
        dict.fromkeys(each for each in weights if isinstance(each, nn.Parameter) and each.requires_grad)
    )
