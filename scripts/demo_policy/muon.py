"""The Muon optimiser in float32. PyTorch's own works in bfloat16, which most CPUs emulate slowly."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class Muon(torch.optim.Optimizer):
    """Momentum with its singular values pushed towards 1, scaled to the size of an AdamW step."""

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for matrix in group["params"]:
            if matrix.grad is not None:
                momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
                momentum.lerp_(matrix.grad, 0.05)
                # Nesterov's look-ahead.
                direction = _orthogonalise(matrix.grad.lerp(momentum, 0.95))
                matrix -= group["lr"] * (
                    0.2 * max(matrix.shape) ** 0.5 * direction + group["weight_decay"] * matrix
                )


def _orthogonalise(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    # Five Newton-Schulz steps, with Muon's published coefficients.
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix
