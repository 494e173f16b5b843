"""The optimizer: Muon for the blocks' matrices, and AdamW for the embedding, the head and all other parameters."""

import math
import re
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from chatling.training.hardware import Hardware
from chatling.training.hyperparameters import Hyperparameters

MUON_MOMENTUM = 0.9
ADAM_BETAS = 0.0, 0.995  # no momentum, or a rare token's row would keep changing for steps after its batch
# Each is the odd polynomial closest to 1 on the range of the previous one, as in "The Polar Express" (Amsel et al.
# 2025). Their composition maps singular values in [0.012, 1] into [0.77, 1.23].
NEWTON_SCHULZ_COEFFICIENTS = (7.866, -21.997, 15.602), (3.495, -2.521, 0.483), (2.532, -1.812, 0.409)
FUSED_MATRIX_COUNTS = {"qkv": 3, "gate_up": 2}  # Muon orthogonalizes the projections in these separately


def orthogonalize_matrices(x: Tensor) -> Tensor:
    """Move the singular values of a batch of matrices toward 1, by Newton-Schulz iteration."""
    if x.shape[1] > x.shape[2]:
        return orthogonalize_matrices(x.mT).mT
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for a, b, c in NEWTON_SCHULZ_COEFFICIENTS:  # x ← a x + (b G + c G²) x, where G = x xᵀ
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, polynomial, x, beta=a)
    return x


class Optimizer:
    """Keeps float32 master weights, and copies them after each step into the model, which may run in bfloat16.

    It does not subclass torch.optim.Optimizer, whose first use spends over a second on imports.
    """

    def __init__(
        self,
        parameters: dict[str, Tensor],
        float32_weights: dict[str, Tensor],
        hyperparameters: Hyperparameters,
        hardware: Hardware,
    ) -> None:
        self.parameters, self.hyperparameters, self.hardware = parameters, hyperparameters, hardware
        # A group's parameters, such as "blocks.0.qkv" and "blocks.1.qkv" in "qkv", are stacked and updated together.
        self.groups: dict[str, list[str]] = {}
        for name, parameter in parameters.items():
            group = re.sub(r"^blocks\.\d+\.", "", name)
            if group in self.groups and parameters[self.groups[group][0]].shape != parameter.shape:
                group = name
            self.groups.setdefault(group, []).append(name)
        self.state: dict[str, Tensor] = {}
        for group, names in self.groups.items():
            weights = self.state[group] = torch.stack([float32_weights[name] for name in names]).to(hardware.device)
            self.state[f"{group}.mean"] = torch.zeros_like(weights)  # the gradient's first moment
            if not (names[0].startswith("blocks.") and weights[0].ndim == 2):
                self.state[f"{group}.square"] = torch.zeros_like(weights)  # its second moment, which only AdamW has

    def step(self, gradients: Sequence[dict[str, Tensor]], step: int, lr_scale: float) -> None:
        """Apply the sum of the micro-batches' `gradients`. `step` counts from 1."""
        tasks = [partial(self._update_group, group, gradients, step, lr_scale) for group in self.groups]
        self.hardware.run_parallel(tasks)

    @torch.no_grad()
    def _update_group(self, group: str, gradients: Sequence[dict[str, Tensor]], step: int, lr_scale: float) -> None:
        gradient = torch.empty_like(self.state[group])
        for name, destination in zip(self.groups[group], gradient, strict=True):
            first, *others = (micro_batch[name] for micro_batch in gradients)
            destination.copy_(sum(others, first))  # a fixed summation order makes a run reproducible
        gradient = self.hardware.all_reduce(gradient)
        if f"{group}.square" in self.state:
            self._apply_adamw(group, gradient, step, lr_scale)
        else:
            self._apply_muon(group, gradient, lr_scale * self.hyperparameters.learning_rate)
        self._copy_to_model(group)

    def _apply_adamw(self, group: str, gradient: Tensor, step: int, lr_scale: float) -> None:
        """w ← w − lr × g / √mean(g²). An unlisted parameter, such as a bias, has the head's rate and no decay."""
        learning_rates = self.hyperparameters.adam_learning_rates
        peak_lr = learning_rates.get(group, learning_rates["head"])
        decay = self.hyperparameters.adam_decay if group in learning_rates else 0
        adamw(
            params=[self.state[group]],
            grads=[gradient],
            exp_avgs=[self.state[f"{group}.mean"]],
            exp_avg_sqs=[self.state[f"{group}.square"]],
            max_exp_avg_sqs=[],
            state_steps=[torch.full((), step - 1.0, device=gradient.device)],
            lr=lr_scale * peak_lr,
            weight_decay=decay / max(peak_lr, 1e-12),  # torch multiplies it by `lr`
            beta1=ADAM_BETAS[0],
            beta2=ADAM_BETAS[1],
            eps=self.hyperparameters.adam_eps,
            fused=True,
            amsgrad=False,
            maximize=False,
        )

    def _apply_muon(self, group: str, gradient: Tensor, learning_rate: float) -> None:
        """w ← w − lr × orthogonalize_matrices(g with Nesterov momentum)"""
        weights, momentum = self.state[group], self.state[f"{group}.mean"]  # (layers, rows, columns)
        momentum.lerp_(gradient, 1 - MUON_MOMENTUM)
        direction = gradient.lerp_(momentum, MUON_MOMENTUM)
        _, rows, columns = weights.shape
        rows //= math.gcd(rows, FUSED_MATRIX_COUNTS.get(group, 1))
        update = orthogonalize_matrices(direction.view(-1, rows, columns).to(self.hardware.dtype)).reshape(
            weights.shape
        )
        weights.mul_(1 - learning_rate * self.hyperparameters.weight_decay)
        weights.sub_(update, alpha=learning_rate * max(1, rows / columns) ** 0.5)  # equal RMS for tall matrices

    def _copy_to_model(self, group: str) -> None:
        for name, weights in zip(self.groups[group], self.state[group], strict=True):
            self.parameters[name].data.copy_(weights)

    def copy_weights(self) -> dict[str, Tensor]:
        """Return a CPU copy of the master weights, by parameter name."""
        return {
            name: weights.to("cpu", copy=True)
            for group, names in self.groups.items()
            for name, weights in zip(names, self.state[group], strict=True)
        }

    def load_state(self, state: dict[str, Tensor]) -> None:
        """Load the tensors whose names and shapes match. Another version of chatling may have trained others."""
        for name, tensor in self.state.items():
            if name in state and state[name].shape == tensor.shape:
                tensor.copy_(state[name])
        for group in self.groups:
            self._copy_to_model(group)
