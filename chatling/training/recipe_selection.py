"""Select a run's recipe: faq/ memorizes responses, and open/ models open conversation or plain text."""

from functools import partial
from statistics import median

from chatling.common.errors import ChatlingError
from chatling.common.text import PLACEHOLDER
from chatling.dialogues import Dialogues
from chatling.training.data import MAX_CACHED_CHARACTERS, MAX_UNIQUE_REPLIES, Data
from chatling.training.recipe import Job, RecipeBuilder

# The limits of what a small model can memorize.
MAX_REPLY_CHARACTERS, MAX_EXCHANGES = 1_000_000, 100_000
MIN_LANGUAGE_CHARACTERS = 50_000  # less cannot train a language model from scratch, so it is memorized


def select_recipe(job: Job, dialogues: Dialogues | None) -> tuple[RecipeBuilder, str]:
    """Return the function that builds the recipe, and the reason for the choice."""
    if job.text and job.options.style == "faq":
        raise ChatlingError("An FAQ bot says only its taught replies, so it has no use for --text. Leave out either.")
    if dialogues is None:
        style, reason = "text", "there are no dialogues"
    elif job.resumed:
        style, reason = job.resumed.bot.about["kind"], "the stopped run had this style"
    else:
        style, reason = _select_style(job, dialogues)
    is_pretrained = job.text is not None or (job.start is not None and job.start.selector is None)
    memorize = style == "faq" or (job.data.character_count < MIN_LANGUAGE_CHARACTERS and not is_pretrained)
    if not memorize and (job.options.small_talk or job.options.encoder not in (None, "none")):
        raise ChatlingError(f"--encoder and --small-talk are only for taught replies. This bot has none: {reason}.")
    return get_recipe_builder(style, memorize), reason


def get_recipe_builder(style: str, memorize: bool) -> RecipeBuilder:
    """Import only the recipe that is needed, since imports count toward `--seconds`."""
    if memorize:
        from chatling.training.faq.recipe import prepare_faq

        return partial(prepare_faq, declines=style == "faq")
    from chatling.training.open.recipe import prepare_open, prepare_text

    return prepare_text if style == "text" else prepare_open


def _select_style(job: Job, dialogues: Dialogues) -> tuple[str, str]:
    """Return "faq" or "open", and the reason. A sheet of answers becomes an open bot only with `--style open`."""
    exceeded_limit = _find_exceeded_limit(job.data)
    if job.options.style == "faq" and exceeded_limit:
        raise ChatlingError(f"This is too much for an FAQ: {exceeded_limit}. Use less data, or --style open.")
    if job.options.style:
        return job.options.style, "you asked for it"
    if job.text and dialogues.from_sheet:
        raise ChatlingError(
            "The data has a list of answers, and a bot that learns from --text would generate its replies instead of "
            "giving those. Leave out --text, or give --style open to continue."
        )
    if job.start and job.start.about.get("kind") in ("open", "text") and not dialogues.from_sheet:
        return "open", "it starts from an open bot (--style faq makes it give only the new data's replies)"
    if job.text:
        return "open", "it learns the language from plain text first"
    style, reason = ("open", exceeded_limit) if exceeded_limit else _infer_style(job.data, dialogues)
    if style == "open" and dialogues.from_sheet:
        faq_hint = "" if exceeded_limit else "give --style faq to memorize all of it, "
        raise ChatlingError(
            f"The data has a list of answers, but it cannot be taken for an FAQ: {reason}. An open bot would generate "
            f"its replies instead of giving those answers. Leave out the other data, {faq_hint}"
            "or give --style open to continue."
        )
    return style, reason


def _find_exceeded_limit(data: Data) -> str | None:
    if data.unique_reply_count > MAX_UNIQUE_REPLIES:
        return f"it has over {MAX_UNIQUE_REPLIES:,} different replies"
    if data.unique_reply_characters > MAX_REPLY_CHARACTERS:
        return f"its different replies have over {MAX_REPLY_CHARACTERS:,} characters"
    if data.exchange_count > MAX_EXCHANGES or data.character_count > MAX_CACHED_CHARACTERS:
        return f"it has over {MAX_EXCHANGES:,} exchanges or {MAX_CACHED_CHARACTERS:,} characters"
    return None


def _infer_style(data: Data, dialogues: Dialogues) -> tuple[str, str]:
    if dialogues.from_chat_app:
        return "open", "it has talk between people, from a chat app"
    median_exchanges = median(len(conversation) // 2 for conversation in data.sample)
    uses_per_reply = data.exchange_count / data.unique_reply_count
    is_small = data.character_count < MIN_LANGUAGE_CHARACTERS
    if median_exchanges < 2:
        return "faq", "most conversations are one question and its answer"
    if uses_per_reply >= (1.2 if is_small else 2):
        return "faq", "the same replies repeat, as in a script"
    if data.conversation_count <= 3 or (median_exchanges > 20 and data.conversation_count < 20):
        return "faq", "it looks like a list that was typed with no blank lines"
    questions = (message.content for conversation in data.sample for message in conversation if message.role == "user")
    if is_small and any(map(PLACEHOLDER.search, questions)):
        return "faq", "it is a script with {slots}"
    return "open", "its conversations have several turns, and its replies seldom repeat"
