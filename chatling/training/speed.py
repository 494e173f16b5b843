"""Microbenchmarks of this machine, to fit a run to its time budget."""

import timeit

import torch

from chatling.model.config import Config
from chatling.model.module import TinyGPT
from chatling.training.hardware import Hardware

BATCH_SHAPE = 4, 192
REFERENCE_TOKENS_PER_SECOND = 1.5e5  # in `measure_speed`, at a speed of 1
REFERENCE_PYTHON_SECONDS = 1.45e-3  # in `measure_python_slowdown`, at a slowdown of 1
REPEAT_COUNT = 4  # the first repetition compiles the kernels


def measure_speed(hardware: Hardware) -> float:
    """Time a small model's forward and backward passes. Those would not saturate a GPU, which keeps its estimate."""
    if hardware.device.type != "cpu":
        return hardware.speed
    model = TinyGPT(Config(vocab_size=1), torch.Generator()).to(hardware.dtype)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    ids = torch.zeros(BATCH_SHAPE, dtype=torch.int64)

    def compute_gradients() -> None:
        torch.autograd.grad(model.compute_features(ids).sum(), parameters, allow_unused=True)

    tasks = [compute_gradients] * hardware.worker_count
    seconds = min(timeit.repeat(lambda: hardware.run_parallel(tasks), number=1, repeat=REPEAT_COUNT))
    tokens_per_second = hardware.world_size * hardware.worker_count * ids.numel() / seconds
    return hardware.broadcast(tokens_per_second / REFERENCE_TOKENS_PER_SECOND)


def measure_python_slowdown() -> float:
    """Time the interpreter, on which preprocessing depends. 2 means half the speed of the reference machine."""
    seconds = min(timeit.repeat(lambda: {str(n): n for n in range(10_000)}, number=1, repeat=REPEAT_COUNT))
    return seconds / REFERENCE_PYTHON_SECONDS
