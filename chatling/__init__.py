"""Train a small chatbot from scratch on your own dialogues.

bot = chatling.train("faq.csv")
bot.reply("when do you open?").text
"""

from typing import TYPE_CHECKING, Any

from chatling.common.errors import ChatlingError
from chatling.common.imports import LazyModule

if TYPE_CHECKING:
    from chatling.common.messages import Message
    from chatling.dialogues import Dialogues
    from chatling.evaluation import evaluate
    from chatling.inference.bot import Bot, Reply
    from chatling.training.run import train
    from chatling.training.teaching import teach, unteach

__version__ = "0.3.0"
__all__ = ["Bot", "ChatlingError", "Dialogues", "Message", "Reply", "evaluate", "teach", "train", "unteach"]

_MODULE_BY_NAME = {
    "Bot": "inference.bot",
    "Reply": "inference.bot",
    "Dialogues": "dialogues",
    "Message": "common.messages",
    "evaluate": "evaluation",
    "teach": "training.teaching",
    "unteach": "training.teaching",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    """Import a name on first use, so that `--help` does not wait for torch."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'chatling' has no attribute {name!r}")
    return getattr(LazyModule(f"chatling.{_MODULE_BY_NAME[name]}"), name)
