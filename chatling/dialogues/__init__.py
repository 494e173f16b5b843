"""Dialogue files in, clean conversations out."""

from chatling.common.messages import Message
from chatling.dialogues.source import Dialogues, Source, get_default_data_path

__all__ = ["Dialogues", "Message", "Source", "get_default_data_path"]
