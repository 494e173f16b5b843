"""Describe a script as text: its slots, its branches, and the utterances that have conflicting responses."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from chatling.common.messages import Conversation
from chatling.common.text import shorten_text, split_words
from chatling.inference.intents.templates import Template, normalize_utterance
from chatling.training.faq.examples import Script
from chatling.training.faq.intents import group_intents
from chatling.training.faq.rules import derive_policy
from chatling.training.faq.script import build_script
from chatling.training.faq.utterances import YES_OR_NO

MAX_SECTION_LINES = 8


def describe_script(conversations: Sequence[Conversation]) -> list[str]:
    script = build_script([conversations])
    return [*describe_slots(script), *_describe_branches(script), *describe_conflicts(script)]


def describe_slots(script: Script) -> list[str]:
    lines = []
    for name in script.slot_names:
        utterance = next(example.utterance for example in script.examples if name in example.utterance.slot_names)
        response = next((example.response for example in script.examples if name in example.response.slot_names), None)
        values = f" (such as {', '.join(script.mined_values[name][:3])})" if name in script.mined_values else ""
        use = f"repeated in {_quote_template(response)}" if response else "never repeated"
        lines.append(f"{{{name}}}{values}: given in {_quote_template(utterance)}, {use}")
    return _format_section("Values", lines)


def _describe_branches(script: Script) -> list[str]:
    intents = group_intents(script.examples)
    policy = derive_policy(script, intents)
    quoted = list(map(_quote_template, policy.responses))
    lines_by_context = defaultdict(list)
    for intent, rules in zip(intents, policy.rules, strict=True):
        for response, context, is_persistent, precondition in rules:
            if context is not None:
                condition = f"{'any time after' if is_persistent else 'after'} {quoted[context]}"
                if precondition is not None:
                    condition += f", once {quoted[precondition]} was said"
                lines_by_context[context].append(
                    f"{condition}: {_quote_template(intent.utterances[0])} -> {quoted[response]}"
                )
    return _format_section("Branches", [line for _, lines in sorted(lines_by_context.items()) for line in lines])


def describe_conflicts(script: Script) -> list[str]:
    """Intended variants are adjacent, or shared by several utterances. Any other second response is likely an error."""
    first_rows: dict[tuple[str, str], dict[Template, int]] = defaultdict(dict)  # utterance -> response -> story index
    spellings: dict[tuple[str, str], set[Template]] = defaultdict(set)
    for row, (opening, *_) in enumerate(script.complete_stories):
        key = opening.system, normalize_utterance(opening.utterance)
        first_rows[key].setdefault(opening.response, row)
        spellings[key].add(opening.utterance)
    utterance_counts = Counter(frozenset(rows) for rows in first_rows.values())  # by set of responses
    lines = []
    for key, rows in first_rows.items():
        responses = list(rows)
        if len(responses) == 1 or utterance_counts[frozenset(responses)] > 1:
            continue
        is_scattered = max(rows.values()) - min(rows.values()) >= len(rows)
        has_foreign_response = any(utterance_counts[frozenset([response])] for response in responses)
        if is_scattered or has_foreign_response or _are_contradictory(responses):
            lines.append(
                f"{_quote_template(min(spellings[key]))} gets {' or '.join(map(_quote_template, responses[:3]))}"
            )
    return _format_section("Conflicting answers", lines)


def _are_contradictory(responses: list[Template]) -> bool:
    """Whether there are exactly two responses, with different numbers or with a yes and a no."""
    if len(responses) != 2:
        return False
    numbers = [re.findall(r"\d+", str(response)) for response in responses]
    first_words = {split_words(str(response))[0] for response in responses}
    return (all(numbers) and numbers[0] != numbers[1]) or len(first_words & YES_OR_NO) == 2


def _format_section(title: str, lines: list[str]) -> list[str]:
    section = [f"{title}: {len(lines):,}", *(f"  {line}" for line in lines[:MAX_SECTION_LINES])]
    if len(lines) > MAX_SECTION_LINES:
        section.append(f"  and {len(lines) - MAX_SECTION_LINES:,} more")
    return section if lines else []


def _quote_template(template: Template) -> str:
    return f'"{shorten_text(str(template), 45)}"'
