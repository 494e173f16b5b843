"""Saving and loading bot directories: round trips, loading in transformers, and rejected files."""

import dataclasses
import json
import logging
import math
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from chatling.common.errors import ChatlingError
from chatling.common.options import Sampling
from chatling.inference.bot_files import BotFiles, load_bot, save_bot
from chatling.model import Config, TinyGPT
from chatling.model.llama import convert_to_llama
from chatling.pretrained import resolve_pretrained_folder
from chatling.pretrained.manifest import CLASSIFIER, CONFIG, INTENTS, MANIFEST, REQUIRED, WEIGHTS, write_manifest
from chatling.pretrained.private import get_private_directory
from chatling.tokenizer import Tokenizer
from tests.conftest import ROOT

ABOUT = {"kind": "faq", "exchanges": 1200, "steps": 300, "seconds": 12.5, "device": "cpu", "scores": {"Right": 0.98}}


def make_bot(seed=0, text="hello there, my secret is marzipan", **changes):
    """An untrained bot with no zero weights."""
    torch.manual_seed(seed)
    tokenizer = Tokenizer.build([text])
    model = TinyGPT(Config(tokenizer.vocab_size, context=64, width=16, layers=2, heads=2, hidden=24))
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    sampling = Sampling(temperature=0.8, top_k=0, top_p=0.9, repetition_penalty=1.3, max_tokens=8)
    return dataclasses.replace(BotFiles(model.to_weights(), tokenizer, sampling, None, "¿Qué?", 0.25, ABOUT), **changes)


def have_equal_weights(a, b):
    return a.config == b.config and all(map(torch.equal, a.parameters(), b.parameters(), strict=False))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes), encoding="utf-8")


def update_checksums(directory):
    """Recompute the checksums, so that validation of the edited file is reached."""
    manifest = json.loads((directory / MANIFEST).read_bytes())
    write_manifest(directory, {key: value for key, value in manifest.items() if key != "files"})


@pytest.fixture(scope="module")
def bot():
    return make_bot()


@pytest.fixture(scope="module")
def saved_directory(bot, tmp_path_factory):
    save_bot(directory := tmp_path_factory.mktemp("saved"), bot)
    return directory


@pytest.fixture
def directory(saved_directory, tmp_path):
    return shutil.copytree(saved_directory, tmp_path / "bot")


def test_round_trip(bot, directory):
    loaded = load_bot(directory)
    assert have_equal_weights(loaded.model, bot.model) and have_equal_weights(
        TinyGPT.from_pretrained(directory), bot.model
    )
    assert loaded.tokenizer.token_to_id == bot.tokenizer.token_to_id
    assert (loaded.settings, loaded.selector, loaded.about) == (bot.settings, None, ABOUT)
    assert {path.name for path in directory.iterdir()} == {*REQUIRED, MANIFEST, "README.md"}


def test_taught_replies_are_optional_and_checked(bot, directory, shop_directory):
    selector = load_bot(shop_directory).selector
    save_bot(directory, dataclasses.replace(bot, selector=selector))
    loaded = load_bot(directory).selector
    np.testing.assert_equal(loaded.classifier.to_tensors(), selector.classifier.to_tensors())
    assert (loaded.policy, loaded.titles) == (selector.policy, selector.titles)
    assert loaded.tracker.utterance_intents == selector.tracker.utterance_intents
    tensors = load_file(directory / CLASSIFIER)
    for damaged, message in [
        (tensors | {"wordings": torch.tensor([[5, 10**6]])}, "do not fit"),
        ({"hashes": tensors["hashes"]}, "lacks"),
    ]:
        save_file(damaged, directory / CLASSIFIER)
        update_checksums(directory)
        with pytest.raises(ChatlingError, match=f"{CLASSIFIER}.*{message}"):
            load_bot(directory)
    edit_json(directory / INTENTS, lines=[])
    update_checksums(directory)
    with pytest.raises(ChatlingError, match=f"{INTENTS}.*do not fit"):
        load_bot(directory)
    save_bot(directory, bot)
    assert (
        load_bot(directory).selector is None
        and not (directory / CLASSIFIER).exists()
        and not (directory / INTENTS).exists()
    )


def test_the_previous_bot_can_be_restored(bot, directory):
    other = make_bot(1, "other words")
    save_bot(directory, other)
    save_bot(directory, load_bot(get_private_directory(directory) / "previous"))
    assert have_equal_weights(load_bot(directory).model, bot.model)
    assert have_equal_weights(load_bot(get_private_directory(directory) / "previous").model, other.model)


@pytest.mark.parametrize("temperature", [0.0, 0.8])
def test_transformers_decodes_identically_and_without_warnings(bot, tmp_path, caplog, temperature):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    save_bot(tmp_path, dataclasses.replace(bot, sampling=dataclasses.replace(bot.sampling, temperature=temperature)))
    logging.getLogger("transformers").addHandler(caplog.handler)
    try:
        llama, info = AutoModelForCausalLM.from_pretrained(tmp_path, output_loading_info=True)
        chat = [{"role": "user", "content": "hello"}]
        prompt = AutoTokenizer.from_pretrained(tmp_path).apply_chat_template(
            chat, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        llama.generate(**prompt)
    finally:
        logging.getLogger("transformers").removeHandler(caplog.handler)
    assert not caplog.text and not any(info.values())
    assert llama.generation_config.do_sample == (temperature > 0)

    ids = prompt["input_ids"][0].tolist()
    for _ in range(bot.sampling.max_tokens):
        logits = bot.model(torch.tensor([ids]))[0, -1].detach()
        logits[list(bot.tokenizer.banned_ids)] = -math.inf
        ids.append(int(logits.argmax()))
        if ids[-1] in bot.tokenizer.stop_ids:
            break
    assert llama.generate(**prompt, do_sample=False)[0].tolist() == ids


@pytest.mark.parametrize("name", sorted({*REQUIRED, MANIFEST}))
@pytest.mark.parametrize("damage", ["missing", "truncated", "empty", "a directory"])
def test_a_damaged_file_is_refused_by_name(directory, name, damage):
    data = (directory / name).read_bytes()
    (directory / name).unlink()
    if damage == "a directory":
        (directory / name).mkdir()
    elif damage != "missing":
        (directory / name).write_bytes(data[: len(data) // 2 * (damage == "truncated")])
    with pytest.raises(ChatlingError, match=name):
        load_bot(directory)


@pytest.mark.parametrize("name", [WEIGHTS, "tokenizer.json"])
def test_a_file_from_another_bot_of_the_same_size_is_refused(bot, directory, tmp_path, name):
    other = make_bot(1, "hello where, my secret is marzipan")
    assert other.model.config == bot.model.config
    save_bot(tmp_path / "other", other)
    shutil.copyfile(tmp_path / "other" / name, directory / name)
    for load in (load_bot, TinyGPT.from_pretrained):
        with pytest.raises(ChatlingError, match=f"{name}.*another bot"):
            load(directory)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden_size": 10**9}, "<= 8192.*hidden_size"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"max_position_embeddings": 10**9}, "max_position_embeddings"),
        ({"max_position_embeddings": 2**15, "hidden_size": 2**13}, "too long"),
        ({"vocab_size": 0}, "vocab_size"),
        ({"vocab_size": "7"}, "Expected `int`.*vocab_size"),
        ({"num_attention_heads": 3}, "3 heads"),
        ({"num_key_value_heads": 1}, "num_key_value_heads"),
        ({"rope_theta": math.nan}, "rope_theta"),
        ({"rope_theta": 10**400}, "rope_theta"),
        ({"rope_scaling": {"factor": 2}}, "rope_scaling"),
        ({"model_type": "gpt2"}, "model_type"),
        ({"vocab_size": 2**20}, "specifies"),
        ({"num_hidden_layers": 3}, "layers.2.* is missing"),
        ({"num_hidden_layers": 1}, "no such tensor"),
    ],
)
def test_a_wrong_config_is_refused_before_a_model_is_built(directory, monkeypatch, changes, message):
    edit_json(directory / CONFIG, **changes)
    update_checksums(directory)
    monkeypatch.delattr("chatling.model.weights.convert_from_llama")
    with pytest.raises(ChatlingError, match=message) as error:
        load_bot(directory)
    assert CONFIG in str(error.value)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 4}, "Upgrade chatling"),
        ({"format_version": "1"}, "whole number"),
        ({"files": dict.fromkeys([*REQUIRED, "../secret"], "")}, "list of files"),
        ({"files": {}}, "list of files"),
        ({"fallback": None}, "Expected `str`.*fallback"),
        ({"threshold": math.nan}, "Out of range"),
        ({"sampling": {"temperature": -1}}, "temperature"),
        ({"sampling": {"temprature": 1}}, "temprature"),
        ({"about": "x" * 2**20}, "the limit is"),
    ],
)
def test_wrong_settings_are_refused(directory, changes, message):
    edit_json(directory / MANIFEST, **changes)
    with pytest.raises(ChatlingError, match=f"{MANIFEST}.*{message}"):
        load_bot(directory)


def test_deeply_nested_settings_are_refused(directory):
    (directory / MANIFEST).write_bytes(b"[" * 500_000)
    with pytest.raises(ChatlingError, match=MANIFEST):
        load_bot(directory)


def test_edited_settings_and_windows_line_ends_load(directory):
    edit_json(directory / MANIFEST, fallback="Pardon?", threshold=1)
    (directory / MANIFEST).write_bytes(b"\xef\xbb\xbf" + (directory / MANIFEST).read_bytes())
    for path in (*directory.glob("*.json"), *directory.glob("*.jinja")):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    (directory / "README.md").unlink()
    assert load_bot(directory).fallback == "Pardon?"


def test_the_chat_template_is_never_run(directory):
    (directory / "chat_template.jinja").write_bytes(b"{{ 1 / 0 }}{% not even valid")
    update_checksums(directory)
    assert load_bot(directory).tokenizer.chat == make_bot().tokenizer.chat


def test_a_tokenizer_of_another_size_is_refused(bot, directory):
    other = Tokenizer.build(["hi"])
    with pytest.raises(ChatlingError, match="different sizes"):
        save_bot(directory, dataclasses.replace(bot, tokenizer=other))
    other.save_pretrained(directory)
    update_checksums(directory)
    with pytest.raises(ChatlingError, match="different bots"):
        load_bot(directory)


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_weights_that_are_not_finite_are_neither_saved_nor_loaded(bot, directory, value):
    broken = make_bot(1)
    broken.model.head.data[0, 0] = value
    with pytest.raises(ChatlingError, match="NaN or infinity"):
        save_bot(directory, broken)
    assert have_equal_weights(load_bot(directory).model, bot.model)
    arrays = convert_to_llama(broken.model.config, broken.model.to_weights().arrays)
    save_file({name: torch.tensor(array) for name, array in arrays.items()}, directory / WEIGHTS)
    update_checksums(directory)
    with pytest.raises(ChatlingError, match=f"{WEIGHTS}.*NaN or infinity"):
        load_bot(directory)


def test_changes_to_the_torch_module_are_saved(directory):
    files = load_bot(directory)
    files.model.double().head.data.fill_(0.5)
    save_bot(directory, files)
    assert (load_bot(directory).weights.arrays["head"] == 0.5).all()


def test_a_score_that_is_not_a_number_does_not_stop_a_save(tmp_path):
    save_bot(tmp_path, make_bot(about={"scores": {"Lost": math.nan, "Kept": np.float32(0.5)}}))
    assert load_bot(tmp_path).about == {"scores": {"Lost": None, "Kept": 0.5}}
    card = (tmp_path / "README.md").read_text(encoding="utf-8")
    assert "| Kept | 0.5 |" in card and "Lost" not in card


def test_a_model_and_a_tokenizer_alone(bot, tmp_path):
    bot.tokenizer.save_pretrained(tmp_path)
    assert resolve_pretrained_folder(tmp_path) == tmp_path
    make_bot(1).model.save_pretrained(tmp_path)
    bot.model.save_pretrained(tmp_path)
    assert have_equal_weights(TinyGPT.from_pretrained(tmp_path), bot.model)
    loaded = load_bot(tmp_path)
    assert have_equal_weights(loaded.model, bot.model) and (loaded.selector, loaded.sampling) == (None, Sampling())
    weights = {name: value.bfloat16() for name, value in load_file(tmp_path / WEIGHTS).items()}
    save_file(weights, tmp_path / WEIGHTS)
    with pytest.raises(ChatlingError, match="bfloat16"):
        TinyGPT.from_pretrained(tmp_path)
    (tmp_path / WEIGHTS).write_bytes((tmp_path / WEIGHTS).read_bytes()[:-1])
    with pytest.raises(ChatlingError, match=f"{WEIGHTS}.*truncated"):
        TinyGPT.from_pretrained(tmp_path)


def test_a_model_alone_overwrites_neither_a_bot_nor_a_foreign_model(bot, directory, tmp_path):
    with pytest.raises(ChatlingError, match="whole bot"):
        bot.model.save_pretrained(directory)
    (tmp_path / CONFIG).write_bytes(b'{"model_type": "llama"}')
    with pytest.raises(ChatlingError, match="did not write"):
        bot.model.save_pretrained(tmp_path)


def test_pretrained_imports_no_large_library():
    code = "import sys, pretrained; sys.exit(bool({'torch', 'huggingface_hub', 'numpy'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
