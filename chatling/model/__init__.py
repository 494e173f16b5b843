"""The language model. Start reading at transformer.py, which defines the architecture."""

from typing import TYPE_CHECKING, Any

from chatling.common.imports import LazyModule
from chatling.model.config import Config

if TYPE_CHECKING:
    from chatling.model.module import TinyGPT

__all__ = ["Config", "TinyGPT"]


def __getattr__(name: str) -> Any:
    """Import TinyGPT on first use, because it needs torch and the rest of this package does not."""
    if name != "TinyGPT":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return LazyModule("chatling.model.module").TinyGPT
