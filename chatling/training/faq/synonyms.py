"""Static word vectors and synonyms from an encoder's embedding table, without running its layers.

Distillation labels about 100,000 utterances, which would take the whole encoder minutes.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from chatling.common.arrays import Floats
from chatling.common.text import WORD
from chatling.inference.intents.encoder import Encoder
from chatling.inference.intents.english import NEGATIONS, STOP_WORDS

STOP_WORD_WEIGHT = 0.5
MAX_CANDIDATES = 30_000  # the first tokens of the encoder's vocabulary, which are its most frequent
MIN_SIMILARITY = 0.42  # cosine
MAX_SYNONYMS_PER_WORD = 8
MAX_SOURCE_WORDS = 2000
MAX_NEW_WORDS = 3000  # synonyms that are not in the data


class WordVectors:
    def __init__(self, encoder: Encoder) -> None:
        self.tokenizer = encoder.tokenizer
        self.table = encoder.model.get_input_embeddings().weight.detach()  # (tokens, width)
        self.token_weights = torch.ones(len(self.table))
        for word in STOP_WORDS:
            if len(ids := self._tokenize_text(word)) == 1:
                self.token_weights[ids] = STOP_WORD_WEIGHT

    def encode_texts(self, texts: Sequence[str]) -> Floats:
        """Return (texts, width): the weighted sum of each text's token vectors, with unit length."""
        ids_by_text = [self._tokenize_text(text) for text in texts]
        ids = torch.tensor([token for text_ids in ids_by_text for token in text_ids], dtype=torch.int64)
        offsets = torch.from_numpy(np.cumsum([0, *map(len, ids_by_text[:-1])]))
        sums = F.embedding_bag(ids, self.table, offsets, mode="sum", per_sample_weights=self.token_weights[ids])
        return F.normalize(sums).numpy()

    def find_synonyms(self, utterances: Sequence[str]) -> dict[str, list[str]]:
        """Map the content words of `utterances` to their nearest neighbours: inflections and related words."""
        counts = Counter(filter(_is_content_word, WORD.findall(" ".join(utterances).lower())))
        words = [word for word, _ in counts.most_common(MAX_SOURCE_WORDS)]
        candidates = self._list_whole_words()
        if not words or len(candidates) <= MAX_SYNONYMS_PER_WORD:
            return {}
        word_vectors = torch.from_numpy(self.encode_texts(words))
        candidate_vectors = torch.from_numpy(self.encode_texts(candidates))
        mean = candidate_vectors.mean(0)
        similarities = F.normalize(word_vectors - mean) @ F.normalize(candidate_vectors - mean).T
        nearest = similarities.topk(MAX_SYNONYMS_PER_WORD + 1)  # the first is usually the word itself
        pairs = [
            (similarity * counts[word] ** 0.1, word, candidates[index])  # frequent words get a slight priority
            for row, word in enumerate(words)
            for similarity, index in zip(nearest.values[row].tolist(), nearest.indices[row].tolist(), strict=True)
            if similarity >= MIN_SIMILARITY and candidates[index] != word
        ]
        synonyms: dict[str, list[str]] = {}
        new_words: set[str] = set()
        for _, word, synonym in sorted(pairs, reverse=True):
            if synonym not in counts and len(new_words) < MAX_NEW_WORDS:
                new_words.add(synonym)
            if synonym in counts or synonym in new_words:
                synonyms.setdefault(word, []).append(synonym)
        return synonyms

    def _list_whole_words(self) -> list[str]:
        """Return the tokens that are complete content words, as opposed to word pieces."""
        count = min(MAX_CANDIDATES, self.tokenizer.get_vocab_size())
        texts = [self.tokenizer.decode([token]).strip() for token in range(count)]
        return [
            text for token, text in enumerate(texts) if _is_content_word(text) and self._tokenize_text(text) == [token]
        ]

    def _tokenize_text(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)


def _is_content_word(word: str) -> bool:
    return len(word) > 2 and word.isalpha() and word.islower() and word not in STOP_WORDS and word not in NEGATIONS
