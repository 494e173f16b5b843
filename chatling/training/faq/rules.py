"""Derive the dialogue policy's rules from a script's examples."""

from collections import defaultdict
from statistics import median

from chatling.inference.intents.policy import DialoguePolicy, ResponseRule
from chatling.inference.intents.templates import Template
from chatling.training.faq.examples import Script, TrainingExample
from chatling.training.faq.intents import Intent
from chatling.training.faq.utterances import is_question, is_sentence, is_yes_or_no

MIN_VARIETY = 3  # this many contexts of one intent, or intents in one context, show that the order does not matter


def derive_policy(script: Script, intents: list[Intent]) -> DialoguePolicy:
    deriver = _RuleDeriver(script, intents)
    questions = frozenset(deriver.indices[response] for response in deriver.questions)
    rules = _share_follow_ups(intents, [deriver.derive_rules(intent) for intent in intents], questions)
    echoed_slots = {response: frozenset(response.slot_names) for response in deriver.indices}
    for example in script.examples:
        echoed_slots[example.response] &= frozenset(example.utterance.slot_names)
    return DialoguePolicy(list(deriver.indices), rules, questions, list(echoed_slots.values()))


def _share_follow_ups(
    intents: list[Intent], rules: list[list[ResponseRule]], questions: frozenset[int]
) -> list[list[ResponseRule]]:
    """Give each intent the follow-up rules of its synonyms: "ok" gets those of "yes".

    Synonyms share a follow-up and never conflict. Rules after questions and after statements are shared separately.
    """
    intents_with: dict[tuple[int | None, int], list[int]] = defaultdict(list)  # by context and response
    for index, own_rules in enumerate(rules):
        for rule in own_rules:
            intents_with[rule.context, rule.response].append(index)
    shared_rules = []
    for intent, own_rules in zip(intents, rules, strict=True):
        own_contexts = {None} | {rule.context for rule in own_rules}
        synonyms = {
            (other, rule.context in questions)
            for rule in own_rules
            if rule.context is not None
            for other in intents_with[rule.context, rule.response]
        }
        added_rules = (
            rule
            for other, after_questions in sorted(synonyms)
            if not intent.conflicts_in_context(intents[other])
            for rule in rules[other]
            if rule.context not in own_contexts and (rule.context in questions) == after_questions
        )
        shared_rules.append(own_rules + list(dict.fromkeys(added_rules)))
    return shared_rules


class _RuleDeriver:
    def __init__(self, script: Script, intents: list[Intent]) -> None:
        responses = [example.response for example in script.examples]
        responses += [response for example in script.examples for response in example.history]
        self.indices = {response: index for index, response in enumerate(dict.fromkeys(responses))}
        # A response that the data answers with yes or no is a question, whatever its punctuation.
        yes_no_questions = {
            example.context
            for example in script.examples
            if example.context is not None and is_yes_or_no(example.utterance, example.context)
        }
        self.questions = yes_no_questions | set(filter(is_question, self.indices))
        # The response of a one-exchange story leads nowhere.
        self.digressions = {story[0].response for story in script.complete_stories if len(story) == 1} - self.questions
        self.sentence_intents = {intent for intent in intents if median(map(is_sentence, intent.utterances)) >= 0.5}

        # Open prompts such as "What can I do for you?" precede several requests: two, if one also opens a story.
        requests: dict[Template | None, list[Intent]] = defaultdict(list)
        for intent in self.sentence_intents:
            for context in intent.responses.keys() - yes_no_questions:
                requests[context].append(intent)
        self.open_prompts = set()
        for context, followers in requests.items():
            has_opener = context in self.questions and any(None in intent.responses for intent in followers)
            if len(followers) >= (2 if has_opener else MIN_VARIETY):
                self.open_prompts.add(context)

    def derive_rules(self, intent: Intent) -> list[ResponseRule]:
        by_response: dict[Template, list[TrainingExample]] = defaultdict(list)
        for example in intent.examples:
            by_response[example.response].append(example)
        defaults = [response for response, examples in by_response.items() if self._is_default(intent, examples)]
        by_context: dict[Template, list[TrainingExample]] = defaultdict(list)
        for example in intent.examples:
            if example.response not in defaults:
                by_context[self._find_context(intent, example)].append(example)
        # "I killed the rats" refers to one earlier response, and "I don't get it" to whichever came last.
        contexts = set(by_context)
        refers_to_fact = intent in self.sentence_intents and len(contexts) < MIN_VARIETY
        # A default response after such a context shows that the last response reverts it: "You drop the sword."
        for example in intent.examples:
            if example.response in defaults and not contexts.isdisjoint(example.history):
                by_context[example.history[-1]].append(example)

        rules = [ResponseRule(self.indices[response]) for response in defaults]
        for context, examples in by_context.items():
            is_persistent = refers_to_fact and context not in self.questions
            for response in dict.fromkeys(example.response for example in examples):
                precondition = self._find_precondition(response, examples)
                rules.append(ResponseRule(self.indices[response], self.indices[context], is_persistent, precondition))
        return rules

    def _is_default(self, intent: Intent, examples: list[TrainingExample]) -> bool:
        """Whether the response that `examples` share is allowed in any context in which its slots are set."""
        response, contexts = examples[0].response, {example.context for example in examples}
        opens_stories, is_sentence_intent = None in intent.responses, intent in self.sentence_intents
        if None in contexts:
            return True
        if contexts <= self.open_prompts and is_sentence_intent and not opens_stories:  # "I want to book a table"
            return True
        if contexts & self.questions:  # "yes"
            return False
        slot_names = set(response.slot_names)
        if slot_names - set(examples[0].utterance.slot_names):  # "You are {name}" needs its slot, and no context,
            # unless an example shows that the slot is not enough: an address was given, but no order was placed.
            needs_more = any(
                not other.response.slot_names and other.known_slots >= slot_names for other in intent.examples
            )
            return not needs_more and (opens_stories or is_sentence_intent or len(contexts) > 1)
        has_one_response = len(examples) == len(intent.examples)
        return len(contexts) >= MIN_VARIETY and has_one_response  # "thanks"

    def _find_context(self, intent: Intent, example: TrainingExample) -> Template:
        """Return the last response or, if that is a digression before a sentence, the latest statement that is not."""
        last = example.history[-1]
        if last not in self.digressions or intent not in self.sentence_intents:
            return last
        statements = (response for response in reversed(example.history) if response not in self.questions)
        return next((response for response in statements if response not in self.digressions), last)

    def _find_precondition(self, response: Template, examples: list[TrainingExample]) -> int | None:
        """If a context has several responses, return an earlier one that precedes only and all those of `response`."""
        histories = [example.history for example in examples if example.response == response]
        if len(histories) == len(examples):
            return None
        distinctive = set(histories[0]).intersection(*histories)
        distinctive.difference_update(*(example.history for example in examples if example.response != response))
        return next((self.indices[earlier] for earlier in reversed(histories[0]) if earlier in distinctive), None)
