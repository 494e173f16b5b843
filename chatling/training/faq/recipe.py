"""The FAQ recipe: build the response selector from the data, and the rows that distill it into the transformer."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import chain
from random import Random

import torch

from chatling.common.errors import ChatlingError
from chatling.inference.intents.selector import ResponseSelector
from chatling.inference.intents.templates import Template
from chatling.inference.intents.tracker import StateTracker, build_utterance_index
from chatling.model.module import TinyGPT
from chatling.tokenizer import Tokenizer
from chatling.training.faq.check import check_bot
from chatling.training.faq.distill import Distiller
from chatling.training.faq.examples import Script
from chatling.training.faq.fit import fit_classifier
from chatling.training.faq.hyperparameters import (
    MAX_NEW_WORDS,
    VOCAB_SIZE,
    estimate_setup_seconds,
    make_hyperparameters,
)
from chatling.training.faq.intent_loss import IntentLoss
from chatling.training.faq.intents import Intent, group_intents
from chatling.training.faq.models import IntentTexts
from chatling.training.faq.rows import FaqRows
from chatling.training.faq.rules import derive_policy
from chatling.training.faq.script import build_script
from chatling.training.faq.slot_patterns import build_slot_extractor
from chatling.training.faq.slot_values import SlotValueGenerator, list_syllable_tokens
from chatling.training.faq.small_talk import create_small_talk
from chatling.training.faq.story_sampler import StorySampler
from chatling.training.faq.summary import describe_conflicts, describe_slots
from chatling.training.hardware import Hardware
from chatling.training.induction import initialize_induction
from chatling.training.provenance import Dataset, list_conversations
from chatling.training.recipe import Job, TrainingRecipe
from chatling.training.sampled_softmax import Vocabulary
from chatling.training.tokenizing import make_tokenizer

LETTERS_OR_DIGITS = re.compile(r"[^\W\d]+|\d+")


def prepare_faq(job: Job, hardware: Hardware, declines: bool) -> TrainingRecipe:
    """`declines` is false for open conversation that is so small that it can only be memorized."""
    if job.options.seconds and (setup_seconds := estimate_setup_seconds(job.data)) > job.options.seconds:
        job.reporter.note(
            f"This run cannot keep to {job.options.seconds:g} seconds: this FAQ needs about {math.ceil(setup_seconds)} "
            "to prepare on this machine. It goes on, and Ctrl-C stops it."
        )

    # Data -> script -> intents -> policy.
    datasets = [job.dataset, *job.inherited]
    if job.options.small_talk and (small_talk := create_small_talk(list_conversations(datasets))):
        datasets.append(Dataset([], conversations=small_talk))  # as the oldest, so that all others override it
    conversations = [dataset.conversations or [] for dataset in datasets]
    script = build_script(conversations, job.corrections, not declines, job.private_utterances, job.fallback)
    intents = group_intents(script.examples)
    policy = derive_policy(script, intents)

    # The response selector.
    texts = list(map(_collect_texts, intents))
    start_classifier = job.start.selector.classifier if job.start and job.start.selector else None
    kept_threshold = job.start.threshold if job.start and job.teaching else None
    classifier, calibration = fit_classifier(
        texts, job.options, hardware.run_parallel, start_classifier, kept_threshold, job.reporter
    )
    threshold = calibration.threshold if declines else 0.0
    utterance_intents = build_utterance_index(intent.utterances for intent in intents)
    tracker = StateTracker(policy, build_slot_extractor(script, intents, policy), utterance_intents)
    may_quote = declines and not any(dataset.from_chat_app for dataset in datasets)
    titles = _choose_titles(script, intents, job.fallback) if may_quote else [""] * len(intents)
    selector = ResponseSelector(classifier, policy, tracker, titles, script.declined)

    # The transformer's training data.
    distiller = Distiller(texts, classifier, threshold)
    tokenizer = _build_tokenizer(job, script, intents, distiller.synonym_words)
    hyperparameters, mixture = make_hyperparameters(
        job, script, policy, tokenizer, hardware, classifier.encoder is not None
    )
    value_generator = SlotValueGenerator([], [])
    if script.slot_names:
        all_texts = (text for intent in texts for text in intent.utterances + intent.responses)
        value_generator = SlotValueGenerator(all_texts, list(map(tokenizer.piece, range(tokenizer.vocab_size))))
    sampler = StorySampler(script, intents, policy, value_generator)
    rows = FaqRows(sampler, distiller, job.fallback if declines else None, tokenizer, hyperparameters, mixture)

    def initialize_model(model: TinyGPT, vocabulary: Vocabulary, generator: torch.Generator) -> None:
        tokens = list(map(tokenizer.piece, vocabulary.token_ids.tolist()))
        embedding = distiller.compute_embedding(tokens, model.config.width, generator)
        noise_scale = 1.0 if script.slot_names else 0.2  # to be copied, each token needs a distinct vector
        model.embedding.data = embedding + noise_scale * model.embedding.data
        if script.repeated_slot_count <= 1:  # with several slots, a learned circuit does better
            initialize_induction(model)

    notes = [*describe_slots(script), *(describe_conflicts(script) if declines else [])]
    if long_reply_count := sum(len(ids) > hyperparameters.config.context for ids in rows.reply_ids.values()):
        notes.append(
            f"Replies longer than the context: {long_reply_count:,}. chatling says them whole, but the weights alone "
            "learn only their starts."
        )
    summary = f"FAQ with {len(intents):,} intents; declining is on, below a confidence of {threshold:.2f}"
    if not declines:
        summary = "open conversation, learnt by heart; declining is off (--style faq turns it on)"
    elif classifier.encoder:
        summary += f"; encoder {classifier.encoder.settings.name}"
    return TrainingRecipe(
        name="faq" if declines else "open",
        summary=summary,
        tokenizer=tokenizer,
        hyperparameters=hyperparameters,
        rows=rows,
        datasets=datasets,
        example_prompts=Random(0).sample(selector.questions, min(3, len(selector.questions))),
        notes=notes,
        initialize=initialize_model,
        auxiliary_loss=IntentLoss(len(intents)),
        check=partial(check_bot, script=script, calibration=calibration if declines else None),
        selector=selector,
        threshold=threshold,
    )


def _collect_texts(intent: Intent) -> IntentTexts:
    return IntentTexts(
        utterances=[utterance.masked for utterance in intent.utterances],
        responses=list(dict.fromkeys(example.response.masked for example in intent.examples)),
        corrections=[example.utterance.masked for example in intent.examples if example.is_correction],
    )


def _choose_titles(script: Script, intents: list[Intent], fallback: str) -> list[str]:
    """For each intent, return its first public utterance without slots, preferably one that opens a story."""
    public = {example for example in script.public_examples if str(example.response) != fallback}
    titles = []
    for intent in intents:
        examples = [example for example in intent.examples if example in public and not example.utterance.slot_names]
        examples.sort(key=lambda example: (example.context is not None, example.is_correction))
        titles.append(str(examples[0].utterance) if examples else "")
    return titles


def _build_tokenizer(job: Job, script: Script, intents: list[Intent], synonyms: list[str]) -> Tokenizer:
    """The vocabulary is saved as text, so it is built without slot values and private utterances."""
    slots, public = dict.fromkeys(script.slot_names, "X"), set(script.public_examples)
    pairs = [
        (example.utterance.fill(slots) if example in public else "?", example.response.fill(slots))
        for example in script.examples
    ]
    # System messages are ignored unless they decide some response, so that an unseen one does no harm.
    systems = {example.system for intent in filter(_depends_on_system, intents) for example in intent.examples}
    pairs += [(system, job.fallback) for system in sorted(systems) or ["?"]]
    if any(len(example.response.slot_names) > 1 for example in script.examples):
        pairs += [("?", syllable) for syllable in list_syllable_tokens()]
    if synonyms:
        pairs.append((" ".join(synonyms), job.fallback))
    tokenizer = make_tokenizer(job, pairs, VOCAB_SIZE, MAX_NEW_WORDS)
    if job.start and job.start.selector:  # its vocabulary would still spell out the responses that have been removed
        start_texts = [
            *map(str, job.start.selector.policy.responses),
            *job.start.selector.titles,
            *job.private_utterances,
        ]
        tokenizer = tokenizer.remove_words(_find_missing_words(start_texts, chain.from_iterable(pairs)))
    if script.slot_names and not tokenizer.lossless:
        raise ChatlingError(
            f"This data has slots, but the {tokenizer.kind} tokenizer cannot spell every word. Use another tokenizer."
        )
    return tokenizer.replace_format(reads_system=bool(systems))


def _find_missing_words(old_texts: Iterable[str], new_texts: Iterable[str]) -> set[str]:
    new_text = " ".join(new_texts)
    missing_words = set(LETTERS_OR_DIGITS.findall(" ".join(old_texts))) - set(LETTERS_OR_DIGITS.findall(new_text))
    return {word for word in missing_words if word not in new_text}  # a part of another word is still needed


def _depends_on_system(intent: Intent) -> bool:
    responses_by_system: dict[str, set[Template]] = defaultdict(set)
    for example in intent.examples:
        responses_by_system[example.system].add(example.response)
    return len(set(map(frozenset, responses_by_system.values()))) > 1
