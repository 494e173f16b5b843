"""The flags that `train` recommends after training an FAQ."""

from collections import Counter
from collections.abc import Sequence
from statistics import median

from chatling.cli.terminal import format_command
from chatling.inference.bot import Bot
from chatling.inference.intents.english import is_english
from chatling.inference.intents.templates import Template
from chatling.training.faq.models import FEW_UTTERANCES
from chatling.training.faq.small_talk import GREETINGS


def recommend_flags(bot: Bot, arguments: Sequence[str]) -> list[str]:
    """Return the lines to print. `arguments` are the command-line arguments of `train`."""
    selector = bot.files.selector
    if selector is None or bot.files.about.get("kind") != "faq":
        return []
    lines, flags = [], []
    greeting_intents = [selector.tracker.look_up_intent(Template([greeting])) for greeting in GREETINGS.split("|")]
    if is_english(selector.questions) and all(intent is None for intent in greeting_intents):
        lines.append("It was taught no greeting. --small-talk adds replies to hello, thanks, bye and help.")
        flags.append("--small-talk")
    hash_counts = Counter(selector.tracker.utterance_intents.values())  # by intent; each utterance has two hashes
    if selector.classifier.encoder is None and hash_counts and median(hash_counts.values()) <= 2 * FEW_UTTERANCES:
        lines.append("Most answers have few wordings. With --encoder, a pretrained sentence encoder is downloaded,")
        lines.append('and the bot understands far more new ones. It needs: pip install -e ".[encoder]"')
        flags.append("--encoder")
    if not flags or "--resume" in arguments:  # with --resume, `arguments` lacks the data and the options
        return lines
    return [*lines, f"  {format_command('train', *arguments, *flags)}"]
