"""The initialization of the embedding, the head and the induction circuit."""

import numpy as np
import pytest
import torch

import chatling
from chatling.model.config import Config
from chatling.model.module import TinyGPT
from chatling.training.induction import ROPE_THETA, initialize_induction
from chatling.training.open.word_vectors import initialize_from_counts
from chatling.training.sampled_softmax import Vocabulary
from tests.training.helpers import make_open_chats


def create_model(vocab_size, width=96, heads=2):
    generator = torch.Generator().manual_seed(0)
    return TinyGPT(Config(vocab_size, 256, width, 2, heads, width, rope_theta=ROPE_THETA), generator), generator


def measure_copy_accuracy(model):
    """Return the top-5 next-token accuracy on the repetition of a random sequence."""
    text = torch.randperm(500, generator=torch.Generator().manual_seed(1))[:40]
    best = model(torch.cat([text, text])[None])[0, 40:-1].topk(5).indices
    return float((best == text[1:, None]).any(1).float().mean())


@pytest.mark.parametrize(("width", "heads"), [(96, 2), (128, 2), (256, 4)])
def test_the_induction_circuit_continues_a_repeated_sequence(width, heads):
    model, _ = create_model(500, width, heads)
    assert measure_copy_accuracy(model) < 0.05  # chance is 0.01
    initialize_induction(model)
    assert measure_copy_accuracy(model) > 0.25  # the gains are low, so that training can adapt the circuit


def test_tokens_with_similar_neighbors_get_similar_embeddings_and_the_head_predicts_bigrams():
    rng = np.random.default_rng(0)
    classes = np.arange(8000) % 4  # the text cycles through four classes of ten tokens
    tokens = (10 * classes + rng.integers(10, size=8000)).astype(np.int32)
    model, generator = create_model(50)
    initialize_from_counts(tokens, model, Vocabulary(np.bincount(tokens, minlength=50), np.arange(40), 49), generator)

    vectors = torch.nn.functional.normalize(model.embedding.detach()[:40, 1:])
    nearest = (vectors @ vectors.T).topk(2).indices[:, 1]
    assert (nearest // 10).tolist() == [token // 10 for token in range(40)]
    logits = model(torch.tensor([[3]]))[0, 0].detach()
    assert logits[10:20].mean() > logits[20:40].mean() + 1


@pytest.mark.parametrize(
    "sizes",
    [{"width": 2}, {"width": 6}, {"width": 50}, {"width": 32, "heads": 16}, {"width": 32, "layers": 1}],
    ids=str,
)
@pytest.mark.parametrize("data", [[("hi", "hello"), ("bye", "see you")], make_open_chats(500)], ids=["faq", "open"])
def test_any_size_can_be_initialized(data, sizes):
    bot = chatling.train(data, steps=2, batch_tokens=256, device="cpu", **sizes)
    assert bot.model.config.width == sizes["width"]
    assert all(weights.isfinite().all() for weights in bot.model.parameters())
