"""The model. To read or change the architecture, open chatling/model/transformer.py: it is defined only there."""

from chatling.model import Config, TinyGPT

__all__ = ["Config", "TinyGPT"]
