"""Muon, which reaches a lower error than AdamW in the same number of steps on these networks."""

import torch
from torch import Tensor

from mmpst.engine.optimisation import has_bfloat16
from mmpst.registry import OPTIMIZERS

_MOMENTUM = 0.95
# The coefficients of Keller Jordan's quintic iteration, as in torch.optim.Muon.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315
_ITERATION_COUNT = 5


def orthogonalise_matrix(matrix: Tensor) -> Tensor:
    """Brings every singular value close to 1 by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise_matrix(matrix.T).T
    result = matrix / (matrix.norm() + 1e-7)
    if has_bfloat16(result.device):
        result = result.bfloat16()
    for _ in range(_ITERATION_COUNT):
        gram = result @ result.T
        polynomial = gram.addmm(gram, gram, beta=_CUBIC, alpha=_QUINTIC)
        result = result.addmm(polynomial, result, beta=_LINEAR)
    return result


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.AdamW):
    """Muon for the parameter groups with `orthogonal=True`, and AdamW for the others.

    torch.optim.Muon accepts no convolution weights, and uses bf16 even where it is emulated.
    """

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if group.get('orthogonal'):
                for weight in group['params']:
                    if weight.grad is not None:
                        self._apply_muon(weight, weight.grad, group['lr'], group['weight_decay'])
                        weight.grad = None  # AdamW skips a parameter without a gradient.
        super().step()

    def _apply_muon(self, weight: Tensor, gradient: Tensor, lr: float, weight_decay: float) -> None:
        state = self.state[weight]
        if not state:  # AdamW's `load_state_dict` requires a `step` entry.
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        momentum = state['momentum'].lerp_(gradient, 1 - _MOMENTUM)
        update = orthogonalise_matrix(gradient.lerp_(momentum, _MOMENTUM).flatten(1))
        # This scale matches the RMS of the update to that of AdamW.
        scale = 0.2 * max(update.shape) ** 0.5
        weight.mul_(1 - lr * weight_decay).add_(update.reshape_as(weight), alpha=-lr * scale)
