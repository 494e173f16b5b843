"""The intent classifier: a score and a calibrated confidence for each intent of an FAQ.

The word model, and the embedding model if there is an encoder, give a few signals for each intent. An intent's score
is their weighted sum (stacking.py). Twins, negations and near copies then lower the intents that they speak against.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from chatling.common.arrays import Floats, Ints
from chatling.common.text import split_words
from chatling.inference.intents.embedding_model import EmbeddingModel
from chatling.inference.intents.english import NEGATIONS
from chatling.inference.intents.near_copies import is_near_copy
from chatling.inference.intents.stacking import PRIOR_WEIGHTS, compute_intent_weights, softmax_with_none
from chatling.inference.intents.twins import Twins, find_excluded_intents, hash_twins
from chatling.inference.intents.word_model import WordModel, get_tensor

if TYPE_CHECKING:  # it imports torch
    from chatling.inference.intents.encoder import Encoder

WORD_SCORE_SCALE = 8.0  # about half of the word model's score for a training utterance
TWIN_PENALTY = 10.0  # subtracted from the score of an intent that was trained with another spelling
UNKNOWN_WORD_PENALTY = 0.7  # the fraction of confidence lost if every word is unknown
NEGATION_PENALTY = 0.6  # the fraction of confidence that a close match loses by an added negation
NEAR_COPY_CONFIDENCE = 0.25  # below any threshold that calibration sets, so the intent is only suggested
# To be suggested, an intent's score must exceed its bias by more than random letters achieve.
MIN_EVIDENCE, MIN_EVIDENCE_WITH_ENCODER = 1.1, 3.4
MIN_SUGGESTION_CONFIDENCE = 0.01


class IntentScores(NamedTuple):
    scores: Floats  # (texts, intents) logits
    confidences: Floats  # (texts, intents) the probability that the intent's response is right


class Signals(NamedTuple):
    values: Floats  # (texts, intents, signals); the first signal is always 1, for the bias
    word_scores: Floats  # (texts, intents)
    max_confidences: Floats  # (texts,)


class ClassifierSettings(msgspec.Struct):
    stop_weight: Annotated[float, msgspec.Meta(gt=0, le=1)] | None
    encoder: dict[str, Any] | None
    negations: frozenset[str] = NEGATIONS
    twin_hashes: dict[int, list[int]] = {}
    twins: dict[str, dict[str, list[int]]] = {}  # format 2 has these as text instead


@dataclass(frozen=True)
class IntentClassifier:
    word_model: WordModel
    stacking_weights: Floats | None  # None in format 1, which uses the word model's scores alone
    utterance_counts: Ints  # (intents,)
    has_negation: NDArray[np.bool_]  # (intents,) whether a training utterance has one of the negations
    negations: frozenset[str] = NEGATIONS
    twins: Twins = field(default_factory=dict)
    near_copy_index: Ints | None = None  # None before format 3
    encoder: Encoder | None = None
    embedding_model: EmbeddingModel | None = None

    @property
    def intent_count(self) -> int:
        return len(self.utterance_counts)

    @cached_property
    def intent_weights(self) -> Floats | None:
        """(intents, signals)"""
        if self.stacking_weights is None:
            return None
        return compute_intent_weights(self.stacking_weights, self.utterance_counts, self.encoder is not None)

    def score_texts(self, texts: Sequence[str]) -> IntentScores:
        scores, confidences = self.score_embedded(texts, self.encoder.encode(texts) if self.encoder else None)
        if self.near_copy_index is not None:
            for row, intent in np.argwhere(confidences > NEAR_COPY_CONFIDENCE).tolist():
                if is_near_copy(texts[row], intent, self.near_copy_index, self.word_model.is_english):
                    confidences[row, intent] = NEAR_COPY_CONFIDENCE
        return IntentScores(scores, confidences)

    def score_embedded(self, texts: Sequence[str], embeddings: Floats | None) -> IntentScores:
        """Score texts whose embeddings are known. This skips the check for near copies, which changes no score."""
        signals, word_scores, max_confidences = self.compute_signals(texts, embeddings)
        if self.intent_weights is None:  # each intent's probability if all the others scored 0
            return IntentScores(word_scores, 1 / (1 + self.intent_count * np.exp(-word_scores)))

        scores: Floats = np.einsum("tis,is->ti", signals, self.intent_weights)
        for row, text in enumerate(texts):
            scores[row, find_excluded_intents(text, self.twins)] -= TWIN_PENALTY
        confidences = softmax_with_none(scores) * max_confidences[:, None]
        # "Do not cancel my order" has all the words of "Cancel my order". The closer the match, the more "not" matters.
        negated = [row for row, text in enumerate(texts) if not self.negations.isdisjoint(split_words(text))]
        similarity = (word_scores[negated] / WORD_SCORE_SCALE).clip(0, 1) ** 2
        confidences[negated] *= np.where(self.has_negation, 1, 1 - NEGATION_PENALTY * similarity)
        return IntentScores(scores, confidences)

    def compute_signals(self, texts: Sequence[str], embeddings: Floats | None) -> Signals:
        word_scores, overlaps, unknown_fractions = self.word_model.score_texts(texts)
        # Both grow logarithmically, since the tenth matching word adds less certainty than the first.
        signals = [np.ones_like(word_scores), np.arcsinh(word_scores / WORD_SCORE_SCALE), np.log1p(overlaps)]
        max_confidences = 1 - UNKNOWN_WORD_PENALTY * unknown_fractions**2
        if self.embedding_model and embeddings is not None:
            signals += self.embedding_model.score_embeddings(embeddings)
            max_confidences[:] = 1  # the encoder knows the other words
        return Signals(np.stack(signals, axis=-1), word_scores, max_confidences)

    def suggest_intents(self, result: IntentScores) -> list[int]:
        """Return the plausible intents for the first text of `result`, the best first. Nonsense has none."""
        if self.intent_weights is None:
            return []
        scores, confidences = result.scores[0], result.confidences[0]
        evidence = scores - self.intent_weights[:, 0]
        min_evidence = MIN_EVIDENCE_WITH_ENCODER if self.encoder else MIN_EVIDENCE
        is_plausible = (evidence >= min_evidence) & (confidences >= MIN_SUGGESTION_CONFIDENCE)
        return [int(intent) for intent in np.argsort(-scores) if is_plausible[intent]]

    def to_settings(self) -> dict[str, Any]:
        """Return everything but the tensors, as JSON values."""
        if self.stacking_weights is None:
            return {}
        return {
            "stop_weight": self.word_model.stop_weight,
            "encoder": self.encoder.to_settings() if self.encoder else None,
            "negations": sorted(self.negations),
            "twin_hashes": {str(key): intents for key, intents in self.twins.items()},
        }

    def to_tensors(self) -> dict[str, NDArray[Any]]:
        tensors = {
            "stacking": self.stacking_weights,
            "wording_counts": self.utterance_counts,
            "knows_negation": self.has_negation,
            "near_copies": self.near_copy_index,
        }
        if self.encoder and self.embedding_model:
            tensors |= self.encoder.to_tensors() | vars(self.embedding_model)
        return self.word_model.to_tensors() | {name: tensor for name, tensor in tensors.items() if tensor is not None}

    @classmethod
    def load(cls, tensors: Mapping[str, NDArray[Any]], saved_settings: Mapping[str, Any], intent_count: int) -> Self:
        """Raise KeyError or ValueError unless the arguments describe a classifier with `intent_count` intents."""
        if not saved_settings:  # format 1
            ones = np.ones(intent_count, np.int64)
            return cls(WordModel.load(tensors, None, intent_count), None, ones, ones.astype(bool))
        settings = msgspec.convert(saved_settings, ClassifierSettings, str_keys=True)
        twins = settings.twin_hashes or hash_twins(settings.twins)
        if not all(0 <= intent < intent_count for intents in twins.values() for intent in intents):
            raise ValueError("its twins name an intent that does not exist")
        encoder, embedding_model = None, None
        if settings.encoder is not None:
            from chatling.inference.intents.encoder import load_encoder

            encoder = load_encoder(settings.encoder, tensors)
            embedding_model = EmbeddingModel.load(tensors, intent_count, encoder.width)
        return cls(
            WordModel.load(tensors, settings.stop_weight, intent_count),
            get_tensor(tensors, "stacking", np.float32, PRIOR_WEIGHTS[encoder is not None].shape),
            get_tensor(tensors, "wording_counts", np.integer, (intent_count,)).clip(min=1),
            get_tensor(tensors, "knows_negation", np.bool_, (intent_count,)),
            settings.negations,
            twins,
            get_tensor(tensors, "near_copies", np.integer, (None,)) if "near_copies" in tensors else None,
            encoder,
            embedding_model,
        )
