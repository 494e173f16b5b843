"""RMSNorm with an explicit backward pass. On a CPU, F.rms_norm is not fused and takes 1.5 to 3 times as long."""

from typing import Any

import torch
from torch import Tensor


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, eps: float) -> Tensor:
        norm: Tensor = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        scale = norm.square_().div_(x.shape[-1]).add_(eps).rsqrt_()
        y = x * scale
        context.save_for_backward(y, scale)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        """Remove the gradient's component along y, which normalization cancels, and apply the same scale."""
        y, scale = context.saved_tensors
        projection = torch.linalg.vecdot(gradient, y)[..., None]
        return torch.addcmul(gradient, y, projection, value=-1 / y.shape[-1]).mul_(scale), None
