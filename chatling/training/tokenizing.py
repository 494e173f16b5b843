"""Build a run's tokenizer from its data or, in a warm start, extend the starting bot's vocabulary."""

from chatling.common.errors import ChatlingError
from chatling.tokenizer import Tokenizer
from chatling.training.recipe import Job

FIXED_IN_WARM_START = ("tokenizer", "tokenizer_file", "vocab_size", "context", "width", "layers", "heads", "hidden")


def make_tokenizer(job: Job, pairs: list[tuple[str, str]], word_vocab_size: int, max_new_words: int) -> Tokenizer:
    """`word_vocab_size` is the default size of a new `word` vocabulary. `max_new_words` applies to a warm start."""
    options = job.options
    if job.resumed:
        return job.resumed.bot.tokenizer.replace_format(continues=False)
    if job.start is None:
        kind = options.tokenizer or "word"
        vocab_size = options.vocab_size or (word_vocab_size if kind == "word" else None)
        return Tokenizer.build_for(pairs, kind, vocab_size, options.tokenizer_file)
    for name in FIXED_IN_WARM_START:
        if getattr(options, name) is not None:
            raise ChatlingError(f"A bot that is continued keeps its tokenizer and its sizes, so {name} cannot be set.")
    tokenizer = job.start.tokenizer.replace_format(continues=False)
    return tokenizer.grow(job.correction_pairs if job.teaching else pairs, max_new_words)
