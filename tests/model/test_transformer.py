"""The transformer against transformers' Llama, and cached against uncached decoding."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from chatling.common.errors import ChatlingError
from chatling.common.options import Sampling
from chatling.inference.sampling import sample_token
from chatling.model import Config, TinyGPT
from chatling.model.cpu_rms_norm import RMSNorm
from chatling.model.decoding import KVCache
from chatling.model.fingerprint import (
    LLAMA_FINGERPRINT,
    PROBE_CONFIG,
    PROBE_IDS,
    TOLERANCE,
    compute_numpy_fingerprint,
    generate_probe_parameter,
)
from chatling.model.llama import convert_to_llama, get_stock_shapes
from chatling.model.module import TorchDecoder, compute_torch_fingerprint

CONFIG = Config(vocab_size=50, context=24, width=24, layers=2, heads=3, hidden=40)
TOKENS = st.lists(st.integers(0, 3), min_size=1, max_size=CONFIG.positions)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    model = TinyGPT(CONFIG).requires_grad_(False)
    for parameter in model.parameters():  # some start at zero, which would hide errors
        parameter.normal_(std=0.3)
    return model


def test_logits_equal_those_of_transformers(model, tmp_path):
    from safetensors.torch import save_file
    from transformers import AutoModelForCausalLM

    model.save_pretrained(tmp_path)
    llama = AutoModelForCausalLM.from_pretrained(tmp_path).requires_grad_(False)
    ids = torch.randint(50, (3, 20))
    torch.testing.assert_close(model(ids), llama(ids).logits, atol=1e-4, rtol=1e-4)
    assert CONFIG.parameters == sum(parameter.numel() for parameter in model.parameters())

    for name, parameter in llama.named_parameters():  # as after fine-tuning in transformers
        if "norm" in name:
            parameter.uniform_(0.5, 2)
    save_file(llama.state_dict(), tmp_path / "model.safetensors")
    torch.testing.assert_close(TinyGPT.from_pretrained(tmp_path)(ids), llama(ids).logits, atol=1e-3, rtol=1e-3)


def test_the_recorded_fingerprint_is_that_of_transformers_and_of_both_backends():
    from transformers import LlamaConfig, LlamaForCausalLM

    config = PROBE_CONFIG
    llama_config = LlamaConfig(
        vocab_size=config.vocab_size,
        hidden_size=config.width,
        intermediate_size=config.hidden,
        num_hidden_layers=config.layers,
        num_attention_heads=config.heads,
        rope_theta=config.rope_theta,
        rms_norm_eps=config.norm_eps,
    )
    llama = LlamaForCausalLM(llama_config).eval()
    arrays = {name: generate_probe_parameter(name, shape) for name, shape in get_stock_shapes(config).items()}
    llama.load_state_dict({name: torch.tensor(array) for name, array in convert_to_llama(config, arrays).items()})
    reference = (config.parameters, *llama(torch.tensor([PROBE_IDS])).logits[0, -1].tolist())
    for fingerprint in (LLAMA_FINGERPRINT, compute_numpy_fingerprint(), compute_torch_fingerprint()):
        assert fingerprint == pytest.approx(reference, abs=TOLERANCE / 10)


def test_the_fingerprint_ignores_autocast_and_keeps_the_random_state():
    random_state = torch.get_rng_state()
    with torch.autocast("cpu"):
        assert compute_torch_fingerprint.__wrapped__() == pytest.approx(LLAMA_FINGERPRINT, abs=TOLERANCE / 10)
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize("row_count", [0, 5])
def test_the_cpu_norm_has_the_values_and_gradients_of_torch(row_count):
    x, upstream = torch.randn(2, 1, row_count, 8, dtype=torch.float64, requires_grad=True)
    actual, expected = RMSNorm.apply(x, 0.1), F.rms_norm(x, (8,), eps=0.1)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, x, upstream), torch.autograd.grad(expected, x, upstream))


def test_output_indices_select_the_same_features(model):
    ids, output_indices = torch.randint(50, (3, 7)), torch.tensor([0, 8, 20])
    torch.testing.assert_close(model.compute_features(ids, output_indices), model.compute_features(ids)[output_indices])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(earlier_ids=TOKENS, ids=TOKENS, chunk_size=st.integers(1, 9))
def test_a_reused_cache_gives_the_uncached_logits(model, earlier_ids, ids, chunk_size):
    cache = KVCache(CONFIG, model.to_weights().arrays)
    cache.compute_logits(earlier_ids)
    new_ids = cache.reuse_prefix(ids)
    assert cache.ids + new_ids == ids
    chunks = [new_ids[start : start + chunk_size] for start in range(0, len(new_ids), chunk_size)]
    cached = np.concatenate([cache.compute_logits(chunk, last=len(chunk)) for chunk in chunks])
    np.testing.assert_allclose(cached, model(torch.tensor([ids]))[0, -len(new_ids) :], atol=1e-4, rtol=1e-4)


def test_the_torch_decoder_reads_the_last_context_tokens(model):
    ids, decoder = list(range(30)), TorchDecoder(model)
    decoder.compute_logits(ids[:20])
    expected = model(torch.tensor([ids[-CONFIG.context :]]))[0, -3:]
    np.testing.assert_allclose(decoder.compute_logits(ids[20:], last=3), expected, atol=1e-5)


def test_heads_must_divide_the_width():
    with pytest.raises(ChatlingError, match="100 does not split into 3 heads"):
        Config(10, width=100, heads=3)


@pytest.mark.parametrize(
    ("sampling", "reply_ids", "expected"),
    [
        (Sampling(temperature=0), [], [0, 1, 0, 0]),
        (Sampling(temperature=1), [], [0.3, 0.5, 0.05, 0.15]),
        (Sampling(temperature=0.5), [], [0.247, 0.685, 0.007, 0.062]),
        (Sampling(temperature=1, top_k=2), [], [0.375, 0.625, 0, 0]),
        (Sampling(temperature=1, top_p=0.9), [], [0.316, 0.526, 0, 0.158]),
        (Sampling(temperature=1, top_p=0), [], [0, 1, 0, 0]),
        (Sampling(temperature=0, repetition_penalty=2), [1, 1], [1, 0, 0, 0]),
    ],
)
def test_sampling_frequencies_match_the_settings(sampling, reply_ids, expected):
    logits, rng = np.log(np.array([0.3, 0.5, 0.05, 0.15], np.float32)), np.random.default_rng(0)
    frequencies = (
        np.bincount([sample_token(logits.copy(), reply_ids, sampling, rng) for _ in range(3000)], minlength=4) / 3000
    )
    assert frequencies == pytest.approx(expected, abs=0.025)
    assert (frequencies == 0).tolist() == [value == 0 for value in expected]
