"""Muon (Jordan et al., 2024): momentum whose step is made nearly orthogonal, for a network's hidden matrices.

torch's own takes no convolutions, and computes in bfloat16, which most CPUs only emulate.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

MOMENTUM, ITERATIONS = 0.8, 3
# The odd polynomial that pushes each singular value towards 1.
LINEAR, CUBIC, QUINTIC = 3.4445, -4.775, 2.0315
TINY = 1e-7


class Muon(torch.optim.Optimizer):
    """Each matrix is held at rows of unit length on average, so the rate means the same in every layer."""

    def __init__(self, matrices: Iterable[Tensor]) -> None:
        super().__init__(matrices, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            if matrix.grad is not None:
                state = self.state[matrix]
                if "velocity" not in state:
                    state["velocity"] = torch.zeros_like(matrix)
                velocity = state["velocity"].mul_(MOMENTUM).add_(matrix.grad)
                direction = orthogonalised(matrix.grad.add(velocity, alpha=MOMENTUM).flatten(1))
                matrix.mul_(len(matrix) ** 0.5 / matrix.norm().clamp(min=TINY))
                matrix.sub_(direction.reshape(matrix.shape), alpha=group["lr"])


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values near 1, by Newton–Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + TINY)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(gram, gram, gram, beta=CUBIC, alpha=QUINTIC), matrix, beta=LINEAR
        )
    return matrix


def hidden_matrices(network: nn.Module) -> list[Tensor]:
    """Those of all but the last layer, which must be free to scale the logits."""
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    # A weight that is computed, as under weight normalisation, is no parameter.
    weights = (layer.weight for layer in layers if layer.weight is not layers[-1].weight)
    return list(
        dict.fromkeys(each for each in weights if isinstance(each, nn.Parameter) and each.requires_grad)
    )
