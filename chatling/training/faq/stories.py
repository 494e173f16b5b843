"""Stories: conversations whose messages are parsed as templates."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from chatling.common.messages import Conversation
from chatling.inference.intents.templates import Template
from chatling.training.faq.utterances import is_question, is_sentence, is_yes_or_no

LONG_STORY_TURNS = 20


class Turn(NamedTuple):
    utterance: Template
    response: Template


class Story(NamedTuple):
    system: str
    turns: list[Turn]


def parse_stories(
    conversations: Iterable[Conversation], known_slots: Collection[str] = (), placeholders: bool = True
) -> list[Story]:
    """Braces in a response are a slot only if an earlier utterance has that slot, or it is in `known_slots`."""
    stories = []
    for conversation in conversations:
        texts = [message.content for message in conversation]
        system = texts.pop(0) if conversation[0].role == "system" else ""
        slot_names, turns = set(known_slots), []
        for message, reply in zip(texts[::2], texts[1::2], strict=True):
            utterance = Template.parse(message)
            is_code = len(set(utterance.slot_names)) < len(utterance.slot_names)  # such as f"{x} + {x}"
            if is_code or not placeholders:
                utterance = Template([message])
            slot_names.update(utterance.slot_names)
            turns.append(Turn(utterance, Template.parse(reply, slot_names)))
        stories.append(Story(system, turns))
    _restore_literal_braces(stories)
    return stories


def _restore_literal_braces(stories: list[Story]) -> None:
    """In "what does {id} mean?" beside "what does {slug} mean?", the braces are the subject and not a slot."""
    repeated_slots = {name for story in stories for turn in story.turns for name in turn.response.slot_names}
    by_texts: dict[tuple[str, ...], set[Template]] = defaultdict(set)
    for utterance in (story.turns[0].utterance for story in stories):
        if utterance.slot_names and repeated_slots.isdisjoint(utterance.slot_names):
            by_texts[utterance.texts].add(utterance)
    literals = {utterance for group in by_texts.values() if len(group) > 1 for utterance in group}
    for story in stories:
        for index, (utterance, response) in enumerate(story.turns):
            if utterance in literals:
                story.turns[index] = Turn(Template([str(utterance)]), response)


def split_lists(stories: list[Story], split_all: bool) -> list[Story]:
    """Split each story that is an FAQ typed without blank lines, between the turns that do not depend on each other."""
    openers = {story.turns[0].utterance for story in stories}
    responses: dict[Template, set[Template]] = defaultdict(set)
    for utterance, response in (turn for story in stories for turn in story.turns):
        responses[utterance].add(response)
    long_stories_are_rare = sum(len(story.turns) > LONG_STORY_TURNS for story in stories) < 20

    def needs_context(utterance: Template, context: Template) -> bool:
        is_short = not is_sentence(utterance)
        is_ambiguous = len(responses[utterance]) > 1 and (is_short or utterance in openers)
        return is_ambiguous or (is_short and is_question(context)) or is_yes_or_no(utterance, context)

    parts = []
    for system, turns in stories:
        is_list = (len(turns) > LONG_STORY_TURNS and long_stories_are_rare) or (len(turns) > 2 and len(stories) <= 3)
        start = 0
        if split_all or is_list:
            slot_turns = _find_slot_turns(turns)
            for index in range(1, len(turns)):
                if index not in slot_turns and not needs_context(turns[index].utterance, turns[index - 1].response):
                    parts.append(Story(system, turns[start:index]))
                    start = index
        parts.append(Story(system, turns[start:]))
    return parts


def _find_slot_turns(turns: list[Turn]) -> set[int]:
    """Return the indices after each turn that sets a slot, up to the last turn that repeats it."""
    set_at: dict[str, int] = {}
    indices: set[int] = set()
    for index, (utterance, response) in enumerate(turns):
        set_at.update(dict.fromkeys(utterance.slot_names, index))
        if utterance.slot_names and not "".join(utterance.texts).strip():  # a bare value needs its question
            indices.add(index)
        for name in response.slot_names:
            indices.update(range(set_at[name] + 1, index + 1))
    return indices
