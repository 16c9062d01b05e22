"""Muon (Jordan et al., 2024) for the hidden layers of a small network, and AdamW for the other parameters."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypedDict

import torch
from torch import Tensor, nn
from torch.optim.optimizer import StateDict

MIN_MUON_DIMENSION = 16
MAX_MUON_DIMENSION = 320
"""Orthogonalizing a larger matrix would take as long as the rest of the training step."""
MUON_MOMENTUM = 0.9
MUON_UPDATE_RMS = 0.4
"""The root mean square of an update at a learning rate of 1: about twice AdamW's, selected on validation groups."""
ADAMW_BETAS = (0.9, 0.95)
NEWTON_SCHULZ_STEPS = 4
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)


class OptimizerState(TypedDict):
    """The optimizer's part of a checkpoint."""

    adam: StateDict
    momenta: list[Tensor]


class MuonAdamW:
    """Updates weight matrices along their orthogonalized momentum, which converges in about half of AdamW's steps.

    `torch.optim.Muon` would train different weights: it always orthogonalizes in bfloat16, which a CPU without native
    support emulates slowly. It also processes one matrix at a time. This class batches the matrices of equal shape,
    and uses bfloat16 only if `bfloat16` is set. With `muon=False` it is plain AdamW.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], weight_decay: float, muon: bool, bfloat16: bool) -> None:
        self._parameters = list(parameters)
        self._weight_decay = weight_decay
        self._dtype = torch.bfloat16 if bfloat16 else torch.float32
        matrices_by_shape: dict[tuple[int, ...], list[nn.Parameter]] = defaultdict(list)
        adamw_parameters = []
        for parameter in self._parameters:
            if muon and _is_muon_matrix(parameter):
                matrices_by_shape[tuple(sorted(parameter.shape))].append(parameter)
            else:
                adamw_parameters.append(parameter)
        self._matrix_groups = list(matrices_by_shape.values())
        self._momenta = [group[0].new_zeros(len(group), *shape) for shape, group in matrices_by_shape.items()]
        self._adamw = torch.optim.AdamW(adamw_parameters, betas=ADAMW_BETAS, weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Update all parameters, and clear their gradients."""
        self._adamw.param_groups[0]["lr"] = learning_rate
        self._adamw.step()
        for matrices, momentum in zip(self._matrix_groups, self._momenta, strict=True):
            gradients = torch.stack([_as_wide(matrix.grad) for matrix in matrices])
            momentum.lerp_(gradients, 1 - MUON_MOMENTUM)
            nesterov_momentum = gradients.lerp_(momentum, MUON_MOMENTUM)
            updates = orthogonalize(nesterov_momentum.to(self._dtype))
            step_size = learning_rate * MUON_UPDATE_RMS * updates.shape[2] ** 0.5
            for matrix, update in zip(matrices, updates, strict=True):
                _as_wide(matrix).mul_(1 - learning_rate * self._weight_decay).add_(update, alpha=-step_size)
        for parameter in self._parameters:
            parameter.grad = None

    def state_dict(self) -> OptimizerState:
        return {"adam": self._adamw.state_dict(), "momenta": self._momenta}

    def load_state_dict(self, state: OptimizerState) -> None:
        self._adamw.load_state_dict(state["adam"])
        self._momenta = state["momenta"]


def orthogonalize(matrices: Tensor) -> Tensor:
    """Move all but the smallest singular values close to 1 by Newton-Schulz iteration.

    `matrices` is (batch, rows, columns), with rows <= columns.
    """
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices


def _is_muon_matrix(parameter: Tensor) -> bool:
    return parameter.ndim == 2 and all(MIN_MUON_DIMENSION <= size <= MAX_MUON_DIMENSION for size in parameter.shape)


def _as_wide(matrix: Tensor | None) -> Tensor:
    """Return a view with rows <= columns."""
    assert matrix is not None, "every Muon parameter must have a gradient"
    return matrix.T if len(matrix) > matrix.shape[1] else matrix
