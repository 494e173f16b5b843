"""Finding a saved bot, in a directory or on the Hugging Face Hub. The code is in chatling/pretrained/."""

from chatling.pretrained import resolve_pretrained_folder

__all__ = ["resolve_pretrained_folder"]
