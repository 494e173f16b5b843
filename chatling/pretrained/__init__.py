"""Bot directories in Hugging Face's layout: locating, downloading, verifying and atomically saving them."""

from chatling.pretrained.locate import resolve_pretrained_folder

__all__ = ["resolve_pretrained_folder"]
