"""TinyGPT: the architecture of transformer.py as a torch module."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from os import PathLike

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from chatling.common.arrays import Floats
from chatling.common.errors import ChatlingError
from chatling.model import transformer
from chatling.model.config import Config
from chatling.model.decoding import Decoder
from chatling.model.fingerprint import (
    PROBE_CONFIG,
    PROBE_IDS,
    Fingerprint,
    generate_probe_parameter,
    is_same_architecture,
)
from chatling.model.weights import Weights, load_weights, save_weights


class TinyGPT(nn.Module):
    embedding: nn.Parameter
    blocks: nn.ModuleList
    head: nn.Parameter

    def __init__(self, config: Config, generator: torch.Generator | None = None) -> None:
        """The initial weights are drawn from `generator`, or else from torch's global generator."""
        super().__init__()
        self.config = config
        with _use_generator(generator):
            transformer.initialize_model(self, config)
        if not isinstance(self.embedding, Tensor) or not isinstance(self.head, Tensor):
            raise ChatlingError(f"In {transformer.__file__}, `embedding` and `head` must each be an nn.Parameter.")
        for name, table in zip(("cos", "sin"), transformer.compute_rope_tables(config), strict=True):
            self.register_buffer(name, torch.tensor(table), persistent=False)

    def compute_features(self, ids: Tensor, output_indices: Tensor | None = None) -> Tensor:
        """(B, T) -> (B × T, W): the head's input for every token, or for those at `output_indices`."""
        features: Tensor = transformer.compute_features(self, ids, self.config, output_indices=output_indices)
        return features.flatten(0, 1)

    def forward(self, ids: Tensor) -> Tensor:
        """(B, T) -> (B, T, vocabulary): the next-token logits at each position."""
        return F.linear(self.compute_features(ids), self.head).view(*ids.shape, -1)

    @classmethod
    def from_state(cls, config: Config, state: Mapping[str, Tensor]) -> TinyGPT:
        """A model in evaluation mode that shares memory with `state`, whose names are those of `state_dict()`."""
        model = cls(config, torch.Generator())
        tensors = model.state_dict(keep_vars=True)
        if {name: t.shape for name, t in tensors.items()} != {name: t.shape for name, t in state.items()}:
            raise ChatlingError(f"The weights' names or shapes do not match the parameters in {transformer.__file__}.")
        for name, tensor in reversed(tensors.items()):  # a tied parameter stays tied, and its first name takes priority
            tensor.data = state[name].to(tensor.dtype)
        return model.eval()

    @classmethod
    def from_weights(cls, weights: Weights) -> TinyGPT:
        if not is_same_architecture(weights.fingerprint, compute_torch_fingerprint()):
            saved_architecture = "the stock architecture" if weights.is_llama else "a modified architecture"
            raise ChatlingError(
                f"This model was trained with {saved_architecture}, and {transformer.__file__} defines a different "
                "one. Restore the code that trained it, or train it again."
            )
        return cls.from_state(weights.config, {name: torch.from_numpy(a) for name, a in weights.arrays.items()})

    def to_weights(self) -> Weights:
        state = {name: t.float() if t.is_floating_point() else t for name, t in self.state_dict().items()}
        arrays = {name: tensor.numpy(force=True) for name, tensor in state.items()}
        return Weights(self.config, arrays, compute_torch_fingerprint())

    @classmethod
    def from_pretrained(cls, folder_or_repo: str | PathLike[str], revision: str | None = None) -> TinyGPT:
        return cls.from_weights(load_weights(folder_or_repo, revision))

    def save_pretrained(self, folder: str | PathLike[str]) -> None:
        save_weights(self.to_weights(), folder)


class TorchDecoder(Decoder):
    """Decodes any architecture, by repeating the forward pass of training on the last `context` tokens."""

    def __init__(self, model: TinyGPT) -> None:
        super().__init__(model.config)
        self.model = model

    @torch.no_grad()
    def compute_logits(self, ids: list[int], last: int = 1) -> Floats:
        self.ids += ids
        features = self.model.compute_features(torch.tensor([self.ids[-self.config.context :]]))
        return F.linear(features[-last:], self.model.head).numpy()


@cache
@torch.no_grad()
def compute_torch_fingerprint() -> Fingerprint:
    """The fingerprint of transformer.py as training runs it."""
    try:
        with _use_generator(torch.Generator()):
            model = TinyGPT(PROBE_CONFIG).eval().double()  # autocast and reduced matmul precision do not affect float64
            for name, parameter in model.named_parameters():
                parameter.copy_(torch.from_numpy(generate_probe_parameter(name, parameter.shape)))
            logits = model(torch.tensor([PROBE_IDS]))[0, -1]
    except Exception as error:
        error.add_note(f"{transformer.__file__} must work for any sizes in `config`. It failed for {PROBE_CONFIG}.")
        raise
    return (sum(parameter.numel() for parameter in model.parameters()), *logits.round(decimals=5).tolist())


@contextmanager
def _use_generator(generator: torch.Generator | None) -> Iterator[None]:
    """Substitute `generator` for the global one, which is the only one that layers such as nn.Linear draw from."""
    if generator is None:
        yield
        return
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(generator.get_state())
        yield
        generator.set_state(torch.get_rng_state())
