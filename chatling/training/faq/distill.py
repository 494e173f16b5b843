"""Distillation: the intent classifier labels augmented utterances, which the transformer is then trained on."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor

from chatling.common.arrays import Floats
from chatling.inference.intents.classifier import IntentClassifier
from chatling.inference.intents.twins import find_excluded_intents
from chatling.inference.sampling import softmax
from chatling.training.faq.augment import RESTYLE_RATE, Augmenter, restyle_text
from chatling.training.faq.fit import MAX_UTTERANCE_LENGTH
from chatling.training.faq.models import IntentTexts, refit_embedding_model
from chatling.training.faq.synonyms import WordVectors

VERBATIM_RATE = 0.15  # of utterances keep their words and their intent
VERBATIM_CORRECTION_RATE = 0.6
NONSENSE_RATE = 0.02  # of utterances are replaced by random words, to train the fallback line
MAX_SCORED_LENGTH = 400  # characters of a variant that decide its label. Each takes up to 1 KB of memory.
WORD_VECTOR_SCALE = 15.0  # brings the word vectors' scores to the scale of the word model's


class LabelledUtterance(NamedTuple):
    text: str
    intent: int | None  # None stands for the fallback line
    probabilities: Floats  # (intents,) the classifier's soft label


class Distiller:
    def __init__(self, intents: Sequence[IntentTexts], classifier: IntentClassifier, threshold: float) -> None:
        self.teacher, self.threshold = classifier, threshold
        self.word_vectors = None
        utterances = [text[:MAX_UTTERANCE_LENGTH] for intent in intents for text in intent.utterances]
        synonyms = {}
        if classifier.encoder:  # too slow for this many utterances, so its word vectors replace it
            self.word_vectors = WordVectors(classifier.encoder)
            self.teacher = replace(
                classifier, embedding_model=refit_embedding_model(intents, self.word_vectors.encode_texts)
            )
            synonyms = self.word_vectors.find_synonyms(utterances)
        self.augmenter = Augmenter(utterances, synonyms)
        self.synonym_words = sorted({word for words in synonyms.values() for word in words})
        self.corrections = {utterance for intent in intents for utterance in intent.corrections}

    def compute_embedding(self, tokens: list[str], width: int, generator: torch.Generator) -> Tensor:
        """Return an initial embedding in which tokens with similar intent scores have similar vectors."""
        scores = self.teacher.word_model.score_texts(tokens).scores  # (tokens, intents)
        if self.word_vectors and self.teacher.embedding_model:
            signals = self.teacher.embedding_model.score_embeddings(self.word_vectors.encode_texts(tokens))
            scores += WORD_VECTOR_SCALE * sum(signals)
        projection = torch.nn.init.orthogonal_(torch.empty(scores.shape[1], width), generator=generator)
        vectors = torch.from_numpy(scores - scores.mean(1, keepdims=True)) @ projection  # (tokens, width)
        return vectors / (vectors.square().mean().sqrt() + 1e-9)

    def augment_and_label(self, sources: Sequence[tuple[str, int]], rng: Random) -> list[LabelledUtterance]:
        """Return one variant of each (utterance, intent) in `sources`. Its label may differ from that intent."""
        texts, kinds = zip(
            *(self._create_variant(utterance, intent, rng) for utterance, intent in sources), strict=True
        )
        vectors = self.word_vectors.encode_texts(texts) if self.word_vectors else None
        scores, confidences = self.teacher.score_embedded([text[:MAX_SCORED_LENGTH] for text in texts], vectors)
        probabilities = softmax(scores)
        labelled = []
        for row, predicted in enumerate(scores.argmax(1).tolist()):
            intent = sources[row][1] if kinds[row] == "verbatim" else predicted
            is_declined = kinds[row] == "nonsense" and confidences[row, predicted] < self.threshold
            labelled.append(LabelledUtterance(texts[row], None if is_declined else intent, probabilities[row]))
        return labelled

    def _create_variant(self, utterance: str, intent: int, rng: Random) -> tuple[str, str]:
        """Return the variant's text and its kind."""
        utterance = utterance[:MAX_UTTERANCE_LENGTH]  # a draw has hundreds of variants of it
        draw = rng.random()
        if draw < (VERBATIM_CORRECTION_RATE if utterance in self.corrections else VERBATIM_RATE):
            text = restyle_text(utterance, rng) if rng.random() < RESTYLE_RATE else utterance
            changed_meaning = intent in find_excluded_intents(text, self.teacher.twins)  # by a dropped sign or accent
            return utterance if changed_meaning else text, "verbatim"
        if draw > 1 - NONSENSE_RATE and self.threshold > 0:  # with a threshold of 0, the bot never declines
            return self.augmenter.generate_nonsense(rng), "nonsense"
        return self.augmenter.augment_utterance(utterance, rng), "augmented"
