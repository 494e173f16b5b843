"""`--encoder`, with a tiny encoder that knows three pairs of synonyms."""

import json
import shutil
import sys
from random import Random

import numpy as np
import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import save_file
from tokenizers import BertWordPieceTokenizer
from transformers import AutoModel, BertConfig, BertModel, ModernBertConfig

import chatling
from chatling import Bot, ChatlingError
from chatling.common.text import split_words
from chatling.inference.intents import encoder
from chatling.inference.intents.classifier import IntentClassifier
from chatling.inference.intents.english import is_english
from chatling.training.faq.distill import Distiller
from chatling.training.faq.kernel_ridge import UNRELATED_QUESTIONS
from chatling.training.teaching import teach
from tests.conftest import run_cli, write_dialogues
from tests.inference.intents.test_classifier import (
    FAST_OPTIONS,
    PAIRS,
    SHEET,
    fit_intents,
    make_intents,
    predict_intents,
)
from tests.pretrained.test_hub import hub as hub

SYNONYMS = {"garage": "parking", "passcode": "password", "revoke": "cancel"}
PARKING = "There is a free lot behind the building."


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    directory = tmp_path_factory.mktemp("private-directory") / "tiny"
    known = dict.fromkeys(split_words(" ".join([*map(" ".join, PAIRS), *SYNONYMS, *UNRELATED_QUESTIONS])))
    vocabulary = {token: index for index, token in enumerate(["[UNK]", "[CLS]", "[SEP]", *known])}
    config = BertConfig(
        vocab_size=len(vocabulary), hidden_size=128, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8
    )
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        weights = BertModel(config).state_dict()
    table = weights["embeddings.word_embeddings.weight"].mul_(50)
    table[:3] = 0
    for synonym, word in SYNONYMS.items():
        table[vocabulary[synonym]] = table[vocabulary[word]]
    (directory / "1_Pooling").mkdir(parents=True)
    save_file(weights, directory / "model.safetensors")
    config.save_pretrained(directory)
    BertWordPieceTokenizer(vocabulary).save(str(directory / "tokenizer.json"))
    modules = [{"type": f"sentence_transformers.models.{name}"} for name in ("Transformer", "Pooling")]
    (directory / "modules.json").write_text(json.dumps(modules))
    (directory / "1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    return directory


def test_synonyms_are_classified_and_distilled(tiny):
    state = torch.get_rng_state()
    classifier, calibration = fit_intents(make_intents(SHEET), encoder=tiny)
    assert predict_intents(classifier, "garage", "passcode", "revoke") == [4, 5, 2]
    assert torch.equal(torch.get_rng_state(), state)

    distiller = Distiller(make_intents(SHEET), classifier, calibration.threshold)
    assert set(SYNONYMS) <= set(distiller.synonym_words)
    examples = distiller.augment_and_label([("Is there parking?", 4)] * 300, Random(0))
    intents = [example.intent for example in examples if "garage" in example.text]
    assert intents.count(4) > 0.7 * len(intents) > 10


def test_an_encoder_from_a_directory_is_kept_by_teaching_and_a_warm_start(tiny, tmp_path):
    directory = shutil.copytree(tiny, tmp_path / "private-directory/tiny")
    chatling.train(PAIRS, tmp_path / "bot", encoder=directory, **FAST_OPTIONS)
    shutil.rmtree(directory)
    assert not any(
        b"private-directory" in file.read_bytes() for file in (tmp_path / "bot").glob("*.*") if file.is_file()
    )
    assert "tiny" in (tmp_path / "bot/README.md").read_text(encoding="utf-8")
    bot = Bot.from_pretrained(tmp_path / "bot")
    assert bot.reply("is there garage").text == PARKING
    assert teach(tmp_path / "bot", "any toilets?", "Upstairs.").reply("is there garage").text == PARKING
    more = [("who are you", "A shop.")]
    assert chatling.train(more, start=bot, **FAST_OPTIONS).reply("is there garage").text == PARKING
    assert chatling.train(more, start=bot, encoder="none", **FAST_OPTIONS).files.selector.classifier.encoder is None


def test_a_hub_encoder_is_pinned_and_works_offline(tiny, hub, tmp_path, monkeypatch):
    files = {path.relative_to(tiny).as_posix(): path.read_bytes() for path in tiny.rglob("*") if path.is_file()}
    commit = hub.add("ada/tiny", files | {"pytorch_model.bin": b"a pickle", "modeling.py": b"code"})
    classifier, _ = fit_intents(make_intents(SHEET), encoder="ada/tiny")
    tensors, settings = classifier.to_tensors(), classifier.to_settings()
    assert settings["encoder"]["revision"] == commit and not any(name.startswith("encoder") for name in tensors)
    assert not [path for path in (tmp_path / "hf").rglob("*") if path.suffix in (".bin", ".py")]

    hub.repos["ada/tiny"].commit(files | {"model.safetensors": b"changed since"})
    for offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
        encoder._download_encoder.cache_clear()
        assert predict_intents(IntentClassifier.load(tensors, settings, len(SHEET)), "garage") == [4]

    encoder._download_encoder.cache_clear()
    shutil.rmtree(tmp_path / "hf")
    with pytest.raises(ChatlingError, match="Cannot get the encoder ada/tiny"):
        IntentClassifier.load(tensors, settings, len(SHEET))


def test_settings_that_would_fetch_code_are_ignored(tiny, tmp_path):
    directory = shutil.copytree(tiny, tmp_path / "tiny")
    config = json.loads((directory / "config.json").read_text())
    config |= {"auto_map": {"AutoModel": "modeling.Model"}, "_attn_implementation_internal": "ada/kernel"}
    (directory / "config.json").write_text(json.dumps(config))
    (directory / "modeling.py").write_text("raise SystemExit")
    model = encoder.open_encoder(str(directory)).model
    assert type(model) is BertModel and model.config._attn_implementation == "eager"


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("model.safetensors", None, "needs config.json, tokenizer.json, model.safetensors"),
        ("model.safetensors", "cut short", "Cannot use the encoder"),
        ("modules.json", None, "not a sentence encoder"),
        ("modules.json", '[{"type": "models.Dense"}]', "a module of type Dense"),
        ("config.json", '{"model_type": "custom"}', "of type custom"),
    ],
)
def test_a_bad_encoder_is_one_clear_error(tiny, tmp_path, file, content, cause):
    directory = shutil.copytree(tiny, tmp_path / "tiny")
    (directory / file).unlink()
    if content:
        (directory / file).write_text(content)
    with pytest.raises(ChatlingError, match=cause):
        encoder.open_encoder(str(directory))


def test_a_missing_extra_names_its_install_command(tiny, monkeypatch):
    classifier, _ = fit_intents(make_intents(SHEET), encoder=tiny)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ChatlingError, match=r'pip install -e "\.\[encoder\]"'):
        IntentClassifier.load(classifier.to_tensors(), classifier.to_settings(), len(SHEET))


def test_english_is_detected():
    assert is_english(question for question, _ in PAIRS)
    assert not is_english(["¿Me puedes ayudar a pagar?", "a qué hora abren", "no me gusta la comida"])
    assert not is_english(["Wann ist der Laden offen?", "Was kostet das in bar?", "Kann ich hier parken?"])
    assert not is_english(["几点开门", "营业时间"])


def compute_hidden_states(directory, text):
    """(tokens, width), by transformers alone."""
    token_ids = encoder.open_encoder(str(directory)).tokenizer.encode(text).ids
    with torch.no_grad():
        return AutoModel.from_pretrained(directory)(torch.tensor([token_ids])).last_hidden_state[0]


def assert_embedding(directory, text, expected):
    opened = encoder.open_encoder(str(directory))
    reloaded = encoder.load_encoder(json.loads(json.dumps(opened.to_settings())), opened.to_tensors())
    np.testing.assert_allclose(reloaded.encode([text])[0], expected / expected.norm(), atol=1e-6)


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        ({"pooling_mode_max_tokens": True}, lambda states: states.amax(0)),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda states: states.mean(0)),
        ({"pooling_mode": "lasttoken"}, lambda states: states[-1]),
    ],
)
def test_the_configured_pooling_is_used(tiny, tmp_path, config, pool):
    directory = shutil.copytree(tiny, tmp_path / "tiny")
    (directory / "1_Pooling/config.json").write_text(json.dumps(config))
    assert_embedding(directory, "is there parking", pool(compute_hidden_states(directory, "is there parking")))


@pytest.mark.parametrize(
    ("name", "config", "include_prompt", "prompt", "start"),
    [
        ("tiny", {"prompts": {"query": "desk ", "document": "link "}}, True, "desk ", 0),
        ("tiny", {"prompts": {"query": "desk ", "sts": "link "}, "default_prompt_name": "sts"}, True, "link ", 0),
        ("tiny", {"prompts": {"query": "desk "}}, False, "desk ", 2),
        ("e5-small-v2", {}, True, "query: ", 0),
    ],
)
def test_the_configured_prompt_is_used(tiny, tmp_path, name, config, include_prompt, prompt, start):
    directory = shutil.copytree(tiny, tmp_path / name)
    (directory / "config_sentence_transformers.json").write_text(json.dumps(config))
    pooling = {"pooling_mode": "mean", "include_prompt": include_prompt}
    (directory / "1_Pooling/config.json").write_text(json.dumps(pooling))
    assert_embedding(directory, "parking", compute_hidden_states(directory, f"{prompt}parking")[start:].mean(0))


def test_modernbert_loads_with_the_rope_keys_of_transformers_4(tiny, tmp_path):
    directory = shutil.copytree(tiny, tmp_path / "modern")
    sizes = {"vocab_size": 500, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    special_ids = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")}
    AutoModel.from_config(ModernBertConfig(**sizes, **special_ids, initializer_range=0.5)).save_pretrained(directory)
    legacy_keys = {"global_rope_theta": 50.0, "local_rope_theta": 5.0, "global_attn_every_n_layers": 1}
    (directory / "config.json").write_text(json.dumps({"model_type": "modernbert"} | sizes | special_ids | legacy_keys))
    text = "how do i reset my password"
    assert_embedding(directory, text, compute_hidden_states(directory, text).mean(0))


def test_a_near_copy_is_only_suggested_and_unknown_tokens_give_no_nan(tiny):
    bot = chatling.train(PAIRS, encoder=tiny, **FAST_OPTIONS)
    reply = bot.reply("How do I reset my order?")
    assert reply.declined and "How do I reset my password?" in reply.suggestions
    for message in ("ꙮꙮ ꙮ", "🦆", "\u200b", "?"):
        assert np.isfinite(bot.files.selector.classifier.score_texts([message])).all()
        assert bot.reply(message).declined


def test_a_file_after_the_flag_is_the_data_and_the_run_reports_no_leak(tiny, hub, tmp_path):
    files = {path.relative_to(tiny).as_posix(): path.read_bytes() for path in tiny.rglob("*") if path.is_file()}
    hub.add(encoder.ENGLISH_ENCODER, files)
    data = write_dialogues(tmp_path / "faq.jsonl", PAIRS)
    result = run_cli("train", "--encoder", data, "--out", tmp_path / "bot", "--steps", 1)
    assert result.returncode == 0 and "nanobind" not in result.stderr
    bot = Bot.from_pretrained(tmp_path / "bot")
    assert bot.files.selector.classifier.encoder.settings.name == encoder.ENGLISH_ENCODER
    assert bot.reply("is there garage").text == PARKING
