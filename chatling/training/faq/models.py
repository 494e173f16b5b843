"""Fit the classifier's word model and embedding model. Cross-validation does so once more for each fold."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from chatling.common.arrays import Floats, Ints
from chatling.common.progress import SILENT, ProgressReporter
from chatling.common.text import split_words
from chatling.inference.intents.classifier import IntentClassifier
from chatling.inference.intents.embedding_model import EmbeddingModel
from chatling.inference.intents.encoder import Encoder
from chatling.inference.intents.english import ENGLISH_NEGATIONS, OTHER_NEGATIONS, STOP_WORDS
from chatling.inference.intents.stacking import PRIOR_WEIGHTS
from chatling.training.faq.kernel_ridge import UNRELATED_QUESTIONS, Examples, fit_embedding_model
from chatling.training.faq.regression import fit_word_model

MAX_RESPONSES = 2  # of an intent, that the classifier is trained on
MAX_RESPONSE_LENGTH = 400  # characters of them for one intent,
MAX_TOTAL_RESPONSE_LENGTH = 300_000  # and for all intents together
FEW_UTTERANCES = 3  # an intent with no more may also be trained on its response alone
MANY_INTENTS = 1000
ENCODING_CHUNK_SIZE = 500  # texts between two progress reports


@dataclass(frozen=True)
class IntentTexts:
    utterances: list[str]
    responses: list[str]
    corrections: list[str]  # those of the utterances that came from /teach


@dataclass(frozen=True)
class ModelFitter:
    epochs: int
    is_english: bool
    encoder: Encoder | None
    embeddings: Mapping[str, Floats]  # every text is encoded once, however many fits use it
    reporter: ProgressReporter

    def fit_models(self, intents: Sequence[IntentTexts]) -> IntentClassifier:
        """Return an uncalibrated classifier. Each intent has one response, as `join_responses` leaves it."""
        # Visitors use the words of the response too. Joined to its utterance, even an unrelated response does no harm.
        utterances, exchanges, responses = list_examples(intents)
        examples = utterances + exchanges
        if len(intents) > MANY_INTENTS:  # to save time, the first utterance is used only in its exchange
            examples = [(text, intent) for text, intent in examples if text != intents[intent].utterances[0]]
        elif np.mean([_repeats_keyword(intent) for intent in intents]) > 0.25:  # the responses are relevant
            examples += compress(responses, count_utterances(intents) <= FEW_UTTERANCES)
        ignored_parts = _find_shared_parts(intents, exchanges, self.is_english)
        words_by_intent = [set(split_words(" ".join(intent.utterances))) for intent in intents]
        negations = ENGLISH_NEGATIONS if self.is_english else OTHER_NEGATIONS
        if not self.is_english and any({"nao", "voce", "voces"} & set(split_words(text)) for text, _ in examples):
            negations -= {"no"}  # in Portuguese it means "in the"
        embedding_model = (
            fit_embedding_model(utterances, exchanges, responses, self.embeddings) if self.encoder else None
        )
        return IntentClassifier(
            word_model=fit_word_model(examples, ignored_parts, self.is_english, self.epochs, self.reporter),
            stacking_weights=PRIOR_WEIGHTS[self.encoder is not None],
            utterance_counts=count_utterances(intents),
            has_negation=np.array([not negations.isdisjoint(words) for words in words_by_intent]),
            negations=negations,
            encoder=self.encoder,
            embedding_model=embedding_model,
        )


def count_utterances(intents: Sequence[IntentTexts]) -> Ints:
    return np.array([len(intent.utterances) for intent in intents])


def join_responses(intents: Sequence[IntentTexts]) -> list[IntentTexts]:
    """Give each intent one response: the part of its responses that the classifier is trained on."""
    length = min(MAX_RESPONSE_LENGTH, MAX_TOTAL_RESPONSE_LENGTH // len(intents))
    return [replace(intent, responses=[" ".join(intent.responses[:MAX_RESPONSES])[:length]]) for intent in intents]


def list_examples(intents: Sequence[IntentTexts]) -> tuple[Examples, Examples, Examples]:
    """Return all utterances, and for each intent one exchange and one response."""
    utterances = [(text, index) for index, intent in enumerate(intents) for text in intent.utterances]
    responses = [(intent.responses[0], index) for index, intent in enumerate(intents)]
    return utterances, [(f"{intents[index].utterances[0]} {text}", index) for text, index in responses], responses


def embed_examples(
    intents: Sequence[IntentTexts], encode: Callable[[Sequence[str]], Floats], reporter: ProgressReporter = SILENT
) -> dict[str, Floats]:
    texts = [text for examples in list_examples(intents) for text, _ in examples] + UNRELATED_QUESTIONS
    texts = sorted(dict.fromkeys(texts), key=len)  # texts of one length make larger batches
    chunks = [texts[start : start + ENCODING_CHUNK_SIZE] for start in range(0, len(texts), ENCODING_CHUNK_SIZE)]
    embeddings = np.concatenate([encode(chunk) for chunk in reporter.track(chunks, "Encoding the questions")])
    return dict(zip(texts, embeddings, strict=True))


def refit_embedding_model(intents: Sequence[IntentTexts], encode: Callable[[Sequence[str]], Floats]) -> EmbeddingModel:
    """Fit only the embedding model, on embeddings other than the encoder's."""
    intents = join_responses(intents)
    return fit_embedding_model(*list_examples(intents), embed_examples(intents, encode))


def _repeats_keyword(intent: IntentTexts) -> bool:
    shared_words = set(split_words(intent.utterances[0])) & set(split_words(intent.responses[0]))
    return any(len(word) > 3 for word in shared_words - STOP_WORDS)


def _find_shared_parts(intents: Sequence[IntentTexts], exchanges: Examples, is_english: bool) -> dict[str, str]:
    """Map each correction to the words that it shares with other intents: "can i bring my dog" to "can i bring my".

    It is fitted without them, so that it does not take over "can i bring my coffee" from another intent.
    """
    intent_counts = Counter(word for intent in intents for word in set(split_words(" ".join(intent.utterances))))
    common_words = STOP_WORDS.union(split_words("where when who why what's where's")) if is_english else ()
    shared_parts = {}
    for intent, (exchange, _) in zip(intents, exchanges, strict=True):
        for correction in intent.corrections:
            words = split_words(correction)
            shared = [word for word in words if word in common_words or intent_counts[word] > 1]
            if 2 / 3 <= len(shared) / len(words) < 1:  # with many words of its own, it competes with no other intent
                shared_parts[correction] = " ".join(shared)
                if correction == intent.utterances[0]:
                    shared_parts[exchange] = shared_parts[correction]
    return shared_parts
