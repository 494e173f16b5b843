"""The transformer's dimensions."""

from dataclasses import dataclass

from chatling.common.errors import ChatlingError


@dataclass(frozen=True)
class Config:
    vocab_size: int
    context: int = 256  # the maximum sequence length in training, in tokens
    width: int = 128
    layers: int = 2
    heads: int = 2
    hidden: int = 256  # the feed-forward layer's intermediate size
    rope_theta: float = 10000.0
    norm_eps: float = 1e-5

    def __post_init__(self) -> None:
        if self.heads < 1 or self.width % (2 * self.heads):
            raise ChatlingError(f"A width of {self.width} does not split into {self.heads} heads of an even size.")

    @property
    def head_dim(self) -> int:
        return self.width // self.heads

    @property
    def positions(self) -> int:
        """The KV cache's capacity. It exceeds `context`, so that a reply to a long prompt is not truncated."""
        return 2 * self.context

    @property
    def parameters(self) -> int:
        """The parameter count of the stock architecture."""
        tables = 2 * self.vocab_size * self.width  # the embedding and the head
        attention = 4 * self.width * self.width  # query, key, value and out
        feed_forward = 3 * self.width * self.hidden  # gate, up and down
        return tables + self.layers * (attention + feed_forward)

    @property
    def cache_bytes(self) -> int:
        return self.layers * 2 * self.positions * self.width * 4  # keys and values, in float32
