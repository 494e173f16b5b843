"""Newer responses override older ones: a correction those of the data, and new data those of the bot of --from."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from chatling.inference.intents.templates import Template, normalize_utterance
from chatling.training.faq.examples import TrainingExample
from chatling.training.faq.utterances import is_question

type Stories = list[list[TrainingExample]]


def add_correction(stories: Stories, correction: TrainingExample) -> Stories:
    """Replace the overridden examples with `correction`, placed after the exchanges that lead to its context."""
    stories = remove_overridden(stories, [correction])
    prefixes = (
        story[: index + 1]
        for story in stories
        for index, example in enumerate(story)
        if example.response == correction.context
    )
    prefix = next(prefixes, [])
    if not prefix:  # it has no context, or the data no longer has that response
        correction = replace(correction, history=())
    return [*stories, [*prefix, replace(correction, is_correction=True)]]


def remove_overridden(stories: Stories, newer: Iterable[TrainingExample]) -> Stories:
    """Split the stories at each example that a newer one overrides. Its follow-ups also follow the new response."""
    replacements = _find_replacements(stories, newer)
    kept: Stories = []
    for story in stories:
        start = 0
        for index, old in enumerate(story):
            if old not in replacements:
                continue
            kept.append(story[start:index])
            start, new_response = index + 1, replacements[old].response
            follow_ups = story[start:]
            # An answer such as "yes" makes no sense after a new response that is no question.
            follow_ups_fit = is_question(new_response) or not is_question(old.response)
            if follow_ups and follow_ups_fit and replacements.keys().isdisjoint(follow_ups):
                updated = [_replace_response(example, old.response, new_response) for example in story[index:]]
                kept.append(story[:index] + updated)
        kept.append(story[start:])  # these keep the old response as their context, since other utterances may get it
    return [story for story in kept if story]


def _find_replacements(stories: Stories, newer: Iterable[TrainingExample]) -> dict[TrainingExample, TrainingExample]:
    """An example overrides the responses that its normalized utterance had in the same context."""
    by_utterance: dict[str, list[TrainingExample]] = defaultdict(list)
    for example in chain.from_iterable(stories):
        by_utterance[normalize_utterance(example.utterance)].append(example)
    replacements: dict[TrainingExample, TrainingExample] = {}
    for new in newer:
        candidates = by_utterance[normalize_utterance(new.utterance)]
        if new.system:
            candidates = [old for old in candidates if old.system in ("", new.system)]
        if new.context:
            candidates = [old for old in candidates if old.context == new.context]
        # "You are {name}" overrides the responses that recall a slot, and not the one for an unknown name.
        if new.response.slot_names and not new.utterance.slot_names:
            rivals = [old for old in candidates if old.response.slot_names]
        else:
            rivals = [old for old in candidates if old.context == new.context]
        # If the data distinguishes "US" from "us", only the exact match changes.
        exact_rivals = [old for old in rivals if old.utterance == new.utterance]
        old_responses = {old.response for old in exact_rivals or rivals} - {new.response}
        replacements |= {old: new for old in candidates if old.response in old_responses}
    return replacements


def _replace_response(example: TrainingExample, old: Template, new: Template) -> TrainingExample:
    history = tuple(new if response == old else response for response in example.history)
    return replace(example, response=new if example.response == old else example.response, history=history)
