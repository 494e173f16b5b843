"""Write a bot in the formats of other runtimes."""

from chatling.export.gguf import export_gguf

__all__ = ["export_gguf"]
