"""From a log of who said what, and when, to conversations between a user and the bot."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from chatling.common.messages import Turns
from chatling.dialogues.cleanup import CHAT_APPS, remove_notice
from chatling.dialogues.context import MissingOptionError, ReadContext, format_names
from chatling.dialogues.schema import ROLES
from chatling.dialogues.timestamps import parse_timestamps

MAX_GAP_SECONDS = 3 * 3600  # a longer gap between two messages starts a new conversation


class Post(NamedTuple):
    speaker: str
    text: str
    timestamp: str = ""  # as written
    thread: object = None  # a new conversation starts where this changes


def split_conversations(posts: Sequence[Post], context: ReadContext, split_at_gaps: bool = True) -> Iterator[Turns]:
    """Give each speaker a role, and split the log at each new thread and each long gap."""
    if context.format in CHAT_APPS:
        typed_posts = (post._replace(text=remove_notice(post.speaker, post.text, context)) for post in posts)
        posts = [post for post in typed_posts if post.text]
    times = parse_timestamps([post.timestamp for post in posts])
    is_reversed = posts and times[0] > times[-1] and all(newer >= older for newer, older in pairwise(times))
    if is_reversed and all(post.thread == posts[0].thread for post in posts):
        posts, times = posts[::-1], times[::-1]
    roles = _assign_roles(posts, context)
    start = 0
    for end in range(1, len(posts) + 1) if roles else ():
        is_same_thread = end < len(posts) and posts[end].thread == posts[end - 1].thread
        if not is_same_thread or (split_at_gaps and times[end] - times[end - 1] > MAX_GAP_SECONDS):
            yield [(roles[post.speaker], post.text) for post in posts[start:end]]
            start = end


@lru_cache(maxsize=1024)
def normalize_speaker(name: str) -> str:
    """Remove a name's letter case, its invisible marks, and the "~" that WhatsApp adds."""
    visible = (char for char in unicodedata.normalize("NFKC", name) if unicodedata.category(char) != "Cf")
    return " ".join("".join(visible).casefold().lstrip("~ ").split())


def make_speaker_error(speakers: Counter[str], bot: str | None) -> MissingOptionError:
    names = [name for name, _ in speakers.most_common()]
    problem = f'nobody here is called "{bot}".' if bot else "which speaker is the bot?"
    problem += f" The speakers are {format_names(names, max_count=30)}."
    problem += " If it is a play or a book, train on it with --text FILE." if len(names) > 30 else ""
    candidates = sorted(names[:3], key=lambda name: name == next(iter(speakers)))  # the first speaker usually asks
    return MissingOptionError(problem, [{"bot": name} for name in candidates], "None of them answers another.", not bot)


def _assign_roles(posts: Sequence[Post], context: ReadContext) -> dict[str, str]:
    speakers = Counter(post.speaker for post in posts)
    roles = {name: ROLES.get(normalize_speaker(name), "") for name in speakers}
    if context.bot and (bots := _find_speakers(context.bot, list(speakers))):
        other_roles = {name: role if role in ("system", "tool") else "user" for name, role in roles.items()}
        return other_roles | dict.fromkeys(bots, "assistant")
    are_all_users = set(roles.values()) == {"user"} and len(set(map(normalize_speaker, speakers))) > 1  # Me and You
    if all(roles.values()) and not are_all_users:
        if set(roles.values()) == {"user", "system"} and roles[posts[0].speaker] == "user":  # "System" is the bot
            return {name: "user" if role == "user" else "assistant" for name, role in roles.items()}
        return roles
    if not context.bot:
        raise make_speaker_error(speakers, None)
    context.speakers.update(speakers)
    context.count_skipped(f'message in a chat without "{context.bot}"', len(posts))
    return {}


def _find_speakers(bot: str, names: list[str]) -> list[str]:
    """Return the names that match `bot`. It may omit Discord's "#1234", and emoji that tell no two speakers apart."""
    bot = normalize_speaker(bot)
    keys = {name: normalize_speaker(name if "#" in bot else re.sub(r"#\d{4}$", "", name)) for name in names}
    similar = [name for name, key in keys.items() if re.findall(r"\w+", key) == re.findall(r"\w+", bot) != []]
    return [name for name, key in keys.items() if key == bot] or (similar if len(similar) == 1 else [])
