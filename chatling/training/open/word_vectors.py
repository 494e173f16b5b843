"""Initialize the embedding and the head from an SVD of co-occurrence counts, as in latent semantic analysis.

A short run sees only part of the data, and a rare token only a few times. Counting covers far more at little cost.
"""

import warnings

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from chatling.common.arrays import Ints
from chatling.model.module import TinyGPT
from chatling.tokenizer.batch import Ids
from chatling.training.induction import initialize_induction
from chatling.training.sampled_softmax import Vocabulary

MAX_COUNTED_TOKENS = 2_000_000
SPAN_LENGTH = 1000  # in a larger corpus, evenly spaced spans of this many tokens are counted
SVD_WEIGHT = 0.85  # in an embedding. The rest is random, so that similar tokens stay distinguishable.
BIGRAM_GAIN = 0.7  # the mean norm of what the counts add to a row of the head


def initialize_from_counts(tokens: Ids, model: TinyGPT, vocabulary: Vocabulary, generator: torch.Generator) -> None:
    """Tokens with similar neighbors get similar embeddings, and the head favors each token's usual successors."""
    width = model.config.width
    stride = max(SPAN_LENGTH, SPAN_LENGTH * len(tokens) // MAX_COUNTED_TOKENS)
    sample = np.concatenate([tokens[start : start + SPAN_LENGTH] for start in range(0, len(tokens), stride)])
    left, right = _factorize_cooccurrences(vocabulary.trained_ids[sample], len(vocabulary), width, generator)
    # The factors are sorted by singular value. A random rotation spreads them over all features.
    left_rotation, right_rotation = torch.linalg.qr(torch.randn(2, width, width, generator=generator)).Q
    vectors = F.normalize(F.normalize(left) @ left_rotation + F.normalize(right) @ right_rotation)
    vectors = SVD_WEIGHT * vectors + (1 - SVD_WEIGHT) * F.normalize(model.embedding.data)
    model.embedding.data = F.normalize(vectors) * width**0.5
    initialize_induction(model)
    model.head.data += right @ left_rotation * BIGRAM_GAIN / (right.norm(dim=1).mean() + 1e-9)
    model.head.data[:, 0] = 0  # it reads the constant feature, so it would be a random bias


def _factorize_cooccurrences(ids: Ints, size: int, width: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Return two (size, width) factors. left[a] · right[b] approximates the smoothed PMI of b following a."""
    ids = ids.astype(np.min_scalar_type(size * size))  # narrower integers sort faster
    bigrams, skip_grams = ids[:-1] * size + ids[1:], ids[:-2] * size + ids[2:]
    pairs, pair_counts = np.unique(np.concatenate([bigrams, bigrams, skip_grams]), return_counts=True)
    first, second = np.divmod(pairs.astype(np.int64), size)
    counts = np.bincount(ids, minlength=size) + 1.0
    probabilities = counts**0.75 / (counts**0.75).sum()  # smoothed as in word2vec, or rare tokens get a high PMI
    pmi = np.log1p(0.2 * pair_counts / (3 * counts[first] * probabilities[second]))
    weights = counts**0.35  # frequent tokens are fitted more closely
    values = torch.from_numpy(pmi * weights[first] * weights[second]).float()
    row_offsets = torch.from_numpy(np.searchsorted(first, np.arange(size + 1)))
    with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        warnings.simplefilter("ignore")  # torch warns that sparse CSR tensors are in beta
        torch.default_generator.set_state(generator.get_state())  # svd_lowrank draws from the global generator
        matrix = torch.sparse_csr_tensor(row_offsets, torch.from_numpy(second), values, (size, size))
        left, singular_values, right = torch.svd_lowrank(matrix, min(width, size), niter=1)
    scale = singular_values.sqrt() / torch.from_numpy(weights).float()[:, None]
    padding = (0, width - len(singular_values))
    return F.pad(left * scale, padding), F.pad(right * scale, padding)
