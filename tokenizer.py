"""The tokenizer, under its short name in a checkout. The code is in chatling/tokenizer/."""

from chatling.tokenizer import SPECIAL_TOKENS, Tokenizer, tokenize

__all__ = ["SPECIAL_TOKENS", "Tokenizer", "tokenize"]
