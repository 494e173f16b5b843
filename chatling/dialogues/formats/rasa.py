"""Rasa projects. Examples, responses, rules and stories are spread over YAML files, which are read as one."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

from chatling.common.errors import ChatlingError
from chatling.common.messages import Turns
from chatling.dialogues.context import Fragment, NotDialoguesError, ReadContext
from chatling.dialogues.formats.intents import check_pair_count
from chatling.dialogues.formats.unsupported import refuse_format

# Each step is taught with all the steps before it, which is quadratic. Past this limit, only a story's end is.
MAX_HISTORY = 20

_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\(([^():]+)(?::[^()]*)?\)|(\{[^{}]*\})|\[(\{[^{}]*\})[^\[\]]*\])")
_SLOT = re.compile(r"\{(\w+)\}")
_SILENT_ACTIONS = ("", "action_listen", "action_restart", "action_session_start")
_ANSWER_INTENT = re.compile(r"affirm|deny|confirm|inform(?!at)|(?<![a-z])(?:yes|no)(?![a-z])")  # Rasa's usual names

type Texts = dict[str, list[str]]  # by the name of an intent or a response


class Step(NamedTuple):
    """A user's turn in a rule or a story, and the responses to it."""

    intents: tuple[str, ...]
    actions: tuple[str, ...] = ()
    has_slots: bool = False  # the story names entities or slots here


def add_fragment(document: Any, context: ReadContext) -> bool:
    """If a YAML document is part of a Rasa project, defer it until the other parts are read, and return True."""
    if not isinstance(document, dict):
        return False
    has_responses, has_templates = (
        isinstance(names, dict) and any(name.startswith("utter_") for name in names)
        for names in (document.get("responses"), document.get("templates"))
    )
    if has_templates:
        refuse_format("Rasa 1")
    has_stories = any("steps" in story for story in _collect_maps([document], "rules", "stories"))
    has_slots = "version" in document and isinstance(document.get("slots"), dict)
    if not (has_responses or has_stories or has_slots or _collect_maps([document], "nlu")):
        return False
    if context.path.name.startswith("test_"):
        raise NotDialoguesError("Rasa's test stories are not learnt.")
    parents = context.path.resolve().parents
    domain_names = ("domain.yml", "domain.yaml", "domain")
    roots = (path for path in parents if path.name != "domain" and any((path / name).exists() for name in domain_names))
    root = next(roots, parents[1] if parents[0].name == "data" else parents[0])
    context.fragments.append(Fragment(_read_project, root, "", document))
    return True


def _collect_maps(records: list[Any], *keys: str) -> list[dict[str, Any]]:
    """Return the maps in the lists that `records` have under `keys`."""
    lists = [record.get(key) for record in records if isinstance(record, dict) for key in keys]
    return [item for items in lists if isinstance(items, list) for item in items if isinstance(item, dict)]


def _read_project(documents: list[dict[str, Any]], context: ReadContext) -> Iterator[Turns]:
    context.format, context.is_sheet = "Rasa", True
    try:
        named = {name: value for document in documents for name, value in (document.get("responses") or {}).items()}
        responses = {name: _parse_variations(_collect_maps([named], name)) for name in named}
        # "utter_faq/" marks the action that stands for the responses "utter_faq/..." of a retrieval intent.
        responses |= {f"{name.partition('/')[0]}/": [] for name in named if "/" in name}
        examples = _parse_examples(documents, responses, context)
        stories = list(_parse_stories(documents, responses, context))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ChatlingError(f"this Rasa project is damaged ({error!r}). Check it with `rasa data validate`.") from None
    retrieval_intents = [intent for intent in examples if "/" in intent and f"utter_{intent}" in responses]
    stories += [[Step((intent,), (f"utter_{intent}",))] for intent in retrieval_intents]  # these need no rule
    if not (examples and responses and stories):
        raise NotDialoguesError(
            "a Rasa project needs its examples, its responses, and rules or stories that use no custom action. "
            "Give the project's whole directory, with domain.yml and data/ in it. Flows are not read."
        )
    context.add_fallback(responses.get("utter_default", []), is_named=False)
    paths = _list_paths(stories, responses, context)
    for path in paths:
        yield from _expand_path(path, examples, responses, context)
    answered = {intent for path in paths for step in path for intent in step.intents}
    context.count_skipped("intent that no rule or story answers with text", len(examples.keys() - answered))
    context.consumed.update(examples, responses, context.fallbacks.values())
    context.count_unused(documents)


def _parse_variations(variations: list[dict[str, Any]]) -> list[str]:
    texts = [item.get("text", "") for item in variations if not item.keys() & {"condition", "channel"}]
    return [text for text in texts if text.strip()]


def _parse_examples(documents: list[dict[str, Any]], responses: Texts, context: ReadContext) -> Texts:
    """Return each intent's examples. "I am [Ann](name)" becomes "I am {name}", unless "Ann" selects the intent."""
    slots = {  # the slot that each entity, in each role, fills
        (mapping["entity"], mapping.get("role", "")): name
        for document in documents
        for name, slot in (document.get("slots") or {}).items()
        for mapping in _collect_maps([slot], "mappings")
        if "entity" in mapping
    }

    def get_slot(match: re.Match[str]) -> str:
        annotation = {"entity": match[2].strip()} if match[2] else json.loads(match[3] or match[4])
        entity, role = annotation["entity"], annotation.get("role", "")
        return re.sub(r"\W", "_", slots.get((entity, role)) or slots.get((entity, "")) or entity)

    examples: Texts = defaultdict(list)
    intents_by_value: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))  # for each slot
    for item in (item for item in _collect_maps(documents, "nlu") if "intent" in item):
        texts = context.consume_texts(item.get("examples") or [])
        if isinstance(item.get("examples"), str):
            texts = re.findall(r"(?m)^[ \t]*-(.*)", item["examples"])
        examples[item["intent"]] += map(str.strip, texts)
        for match in _ENTITY.finditer("\n".join(texts)):
            intents_by_value[get_slot(match)][match[1].casefold()].add(item["intent"])
    # A value selects the intent if no response repeats it, and the slot's intents have no value in common.
    repeated_slots = {slot for texts in responses.values() for slot in _SLOT.findall("\n".join(texts))}
    literal_slots = set()
    for slot, value_intents in intents_by_value.items():
        are_disjoint = all(len(intents) == 1 for intents in value_intents.values())
        if are_disjoint and len(set().union(*value_intents.values())) > 1 and slot not in repeated_slots:
            literal_slots.add(slot)

    def replace_entities(text: str) -> str:
        first_offsets = {get_slot(match): match.start() for match in reversed(list(_ENTITY.finditer(text)))}
        placeholders = {offset: f"{{{slot}}}" for slot, offset in first_offsets.items() if slot not in literal_slots}
        return _ENTITY.sub(lambda match: placeholders.get(match.start(), match[1]), text)

    return {intent: list(map(replace_entities, texts)) for intent, texts in examples.items()}


def _parse_stories(documents: list[dict[str, Any]], responses: Texts, context: ReadContext) -> Iterator[list[Step]]:
    """Yield each rule's and story's steps. One that starts at a checkpoint continues a story that ends there."""
    queue: deque[tuple[list[Step], list[dict[str, Any]]]] = deque()
    waiting, reached = defaultdict(list), set()  # by checkpoint
    for story in _collect_maps(documents, "rules", "stories"):
        items = [] if story.get("condition") else _collect_maps([story], "steps")
        context.consume_text(story.get("story") or story.get("rule"))
        if items and "checkpoint" in items[0]:
            waiting[context.consume_text(items[0]["checkpoint"])].append(items[1:])
        else:
            queue.append(([], items))
    while queue:
        prefix, items = queue.popleft()
        steps, is_complete = _parse_steps(prefix, items, responses, context)
        if steps and steps[0].intents == ("nlu_fallback",) and steps[0].actions:
            context.add_fallback(responses[steps[0].actions[0]], is_named=True)
        elif steps:
            yield steps
            name = items[-1].get("checkpoint", "") if is_complete and items and len(steps) < MAX_HISTORY else ""
            if not prefix or name not in reached:  # following every route would be exponential, or endless
                queue.extend((steps, following) for following in waiting[name])
                reached.add(name)
    unreached = [items for name, stories in waiting.items() if name not in reached for items in stories]
    context.count_skipped("story whose checkpoint is not reached", len(unreached))


def _parse_steps(
    prefix: list[Step], items: list[Any], responses: Texts, context: ReadContext
) -> tuple[list[Step], bool]:
    """Extend `prefix` up to the first item that needs code. Also return whether all the items were read."""
    steps = list(prefix)
    for item in items:
        intents = [choice["intent"].strip() for choice in _collect_maps([item], "or") or [item] if "intent" in choice]
        action = item.get("action", "")
        context.consume_texts([*intents, action])
        if intents:
            steps.append(Step(tuple(intents), has_slots="entities" in item))
        elif not steps:
            break
        elif "user" in item:
            context.count_skipped("step with a user's text but no intent, and the rest of its story")
            return steps, False
        elif action in responses:
            steps[-1] = steps[-1]._replace(actions=(*steps[-1].actions, action))
        elif "slot_was_set" in item:
            steps[-1] = steps[-1]._replace(has_slots=True)
        elif action not in _SILENT_ACTIONS:
            context.count_skipped("custom action or form, and the rest of its story", f"{action}/" not in responses)
            return steps[:-1], False
    context.count_skipped("rule or story that has a condition, or does not start with an intent", not steps)
    return steps, True


def _list_paths(stories: list[list[Step]], responses: Texts, context: ReadContext) -> list[list[Step]]:
    """Return each step with the steps before it, once. An intent with one reply everywhere also stands alone."""
    paths_by_state: dict[object, list[list[Step]]] = defaultdict(list)  # by the history and the last intents
    actions_by_intents: dict[tuple[str, ...], set[tuple[str, ...]]] = defaultdict(set)
    for steps in stories:
        context.count_skipped(
            f"other examples of a step after the {MAX_HISTORY}th", max(len(steps) - MAX_HISTORY - 1, 0)
        )
        for index, step in enumerate(steps):
            actions_by_intents[step.intents].add(step.actions)
            if index < MAX_HISTORY or index == len(steps) - 1:
                history = tuple((earlier.intents, earlier.actions) for earlier in steps[:index])
                paths_by_state[history, step.intents].append(steps[: index + 1])
    for intents, (actions, *other_actions) in actions_by_intents.items():
        has_slots = any(_SLOT.search(text) for action in actions for text in responses[action])
        if not (other_actions or has_slots or any(map(_ANSWER_INTENT.search, intents))):
            paths_by_state[(), intents].append([Step(intents, actions)])
    paths: list[list[Step]] = []
    for candidates in paths_by_state.values():
        by_actions = {path[-1].actions: path for path in candidates}
        if len(by_actions) > 1 and any(path[-1].has_slots for path in candidates):
            context.count_skipped("step whose response depends on a slot", len(by_actions))
        else:
            paths += by_actions.values()
    return paths


def _expand_path(path: list[Step], examples: Texts, responses: Texts, context: ReadContext) -> Iterator[Turns]:
    """Yield each example of the last step with each of its replies, after one example of each earlier step."""
    exchanges = []
    for step in path:
        questions = list(dict.fromkeys(text for intent in step.intents for text in examples.get(intent, [])))
        parts = [context.consume_texts(responses[action]) for action in step.actions if responses[action]]
        # Consecutive responses make one reply, and each variation is used.
        variation_count = max(map(len, parts), default=0)
        replies = ["\n".join(texts[i % len(texts)].strip() for texts in parts) for i in range(variation_count)]
        if not (questions and replies):
            context.count_skipped("step with no examples or no text to say")
            return
        exchanges.append((max(questions, key=lambda text: text.count("{")), replies))
    check_pair_count(len(questions) * len(replies))
    for index, last_exchange in enumerate(product(questions, replies)):
        history = [(question, texts[index % len(texts)]) for question, texts in exchanges[:-1]]
        turns, filled_slots = [], set()
        for question, reply in [*history, last_exchange]:
            turns += [("user", question), ("assistant", reply)]
            filled_slots.update(_SLOT.findall(question))
            if not filled_slots.issuperset(_SLOT.findall(reply)):
                context.count_skipped("exchange whose response has a slot that the user has not filled")
                break
        else:
            yield turns
