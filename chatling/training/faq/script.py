"""Build the script from the datasets and the corrections."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

from chatling.common.messages import Conversation
from chatling.inference.intents.tracker import hash_utterance
from chatling.training.faq.examples import Script, TrainingExample, create_examples
from chatling.training.faq.overrides import add_correction, remove_overridden
from chatling.training.faq.slot_mining import mine_slots
from chatling.training.faq.stories import parse_stories, split_lists


def build_script(
    datasets: Sequence[Sequence[Conversation]],
    corrections: Sequence[Conversation] = (),
    is_open: bool = False,
    private_utterances: Collection[str] = (),
    fallback: str | None = None,
) -> Script:
    """`datasets` starts with the newest, which overrides the others. `is_open` is for open conversation."""
    oldest_first = [split_lists(parse_stories(dataset), split_all=is_open) for dataset in reversed(datasets)]
    mined_values = {} if is_open else mine_slots([story for dataset in oldest_first for story in dataset])
    stories: list[list[TrainingExample]] = []
    for dataset in oldest_first:
        newer = list(map(create_examples, dataset))
        stories = newer + remove_overridden(stories, chain.from_iterable(newer)) if stories else newer
    slot_names = Script(stories, mined_values).slot_names
    declined: set[int] = set()
    for conversation in corrections:
        is_private = conversation[-2].content in private_utterances
        (story,) = parse_stories([conversation], slot_names, placeholders=not is_private)
        correction = replace(create_examples(story)[-1], is_private=is_private)
        if str(correction.response) == fallback and not (correction.history or correction.utterance.slot_names):
            # Only this utterance is declined. As an intent of its own, it would attract similar questions.
            declined.update(hash_utterance(correction.utterance))
            stories = remove_overridden(stories, [correction]) or stories
        else:
            declined.difference_update(hash_utterance(correction.utterance))
            stories = add_correction(stories, correction)
    return Script(stories, mined_values, frozenset(declined))
