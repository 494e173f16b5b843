"""Text to token ids and back. Start reading at core.py. Each kind of tokenizer is built in its own file."""

from chatling.tokenizer.classic import tokenize
from chatling.tokenizer.core import Tokenizer
from chatling.tokenizer.kinds import KINDS
from chatling.tokenizer.template import SPECIAL_TOKENS

__all__ = ["KINDS", "SPECIAL_TOKENS", "Tokenizer", "tokenize"]
