"""Edits that a student makes to transformer.py, each applied to a copy of the package and run in a subprocess."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from chatling import Bot, ChatlingError
from chatling.model import TinyGPT
from tests.conftest import ROOT

MLP = """\
    gate, up = split_features(x @ block.gate_up.T)  # each (B, T, hidden)
    return (silu(gate) * up) @ block.down.T
"""
GATE_UP = "    block.gate_up = nn.Parameter(torch.randn(2 * hidden, width) / width**0.5)\n"
HEAD = "    model.head = nn.Parameter(model.embedding.detach() * 2 / config.width)\n"
EMBED = "    x = embed(model.embedding, ids)"
QKV = "    block.qkv = nn.Parameter(torch.cat([0.5 * query + 0.7 * key, key, value]))\n"

# For each experiment, the replacements in transformer.py.
EXPERIMENTS = {
    "gelu": {"silu(gate)": "F.gelu(gate)"},
    "two_matrices": {
        GATE_UP: "    block.up = nn.Parameter(torch.randn(hidden, width) / width**0.5)\n",
        MLP: "    return silu(x @ block.up.T) @ block.down.T\n",
    },
    "no_rope": {"    qk = apply_rope(qk, cos, sin)\n": ""},
    # Position embeddings that ignore the KV cache's offset, a bias, a norm gain, nn.Linear, x.view, dropout, a buffer,
    # tied embeddings and an unused parameter (gate_up).
    "gpt2": {
        HEAD: "    model.head = model.embedding\n    model.position = nn.Embedding(config.context, config.width)\n",
        EMBED: EMBED + " + model.position.weight[:T]",
        QKV: """\
    block.c_attn = nn.Linear(width, 3 * width)
    block.norm, block.fc, block.dropout = nn.LayerNorm(width), nn.Linear(width, hidden), nn.Dropout(0.05)
    block.bias = nn.Parameter(torch.zeros(width))
    block.register_buffer("mask", torch.ones(config.context, config.context).tril().bool())
""",
        "x @ block.qkv.T": "block.c_attn(x)",
        "attend(q, k, v)": "F.scaled_dot_product_attention(q, k, v, block.mask[:T, :T])",
        ".reshape(B, T, W)": ".contiguous().view(B, T, W)",
        MLP: "    return block.dropout(F.gelu(block.fc(block.norm(x)))) @ block.down.T + block.bias\n",
    },
}

SCRIPT = """
import contextlib, json, torch
import chatling
from chatling.cli import main
from chatling.export import export_gguf
from chatling.model.decoding import KVCache
from tests.training.helpers import RecordingObserver

def get_error(function, *arguments):
    try:
        function(*arguments)
    except chatling.ChatlingError as error:
        return str(error)

pairs = [("hello", "Hi there!"), ("when do you open", "At nine."), ("bye", "See you soon.")]
options = {"batch_tokens": 128, "device": "cpu"}
sizes = {"width": 64, "heads": 2, "hidden": 96, "layers": 2}
result = {}
for style in ("faq", "open"):
    with contextlib.suppress(KeyboardInterrupt):
        chatling.train(pairs, style, style=style, steps=100, observer=RecordingObserver(30), **options, **sizes)
    chatling.train(pairs, style, resume=True)
    bot = chatling.Bot.from_pretrained(style)
    result[style] = [bot.reply(question, raw=True, temperature=0).text for question, _ in pairs]
chatling.train([("any cake", "On Saturdays.")], start="open", style="open", steps=2, **options)

ids = list(range(5, 25))
decoder = bot.files.create_decoder()
logits = torch.cat([torch.from_numpy(decoder.compute_logits([token])) for token in ids])
torch.testing.assert_close(logits, bot.model(torch.tensor([ids]))[0].detach(), atol=1e-3, rtol=1e-3)
result["uses_numpy"] = isinstance(decoder, KVCache)
result["export_error"] = get_error(export_gguf, bot.files, "bot.gguf")
result["stock_bot_error"] = get_error(chatling.Bot.from_pretrained, "stock")
main(["inspect", "open", "hello"])
print(json.dumps(result))
"""


def run_with_edits(directory, replacements, script):
    package = shutil.copytree(ROOT / "chatling", directory / "chatling")
    source = (package / "model/transformer.py").read_text(encoding="utf-8")
    for old, new in replacements.items():
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    (package / "model/transformer.py").write_text(source, encoding="utf-8")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [directory, ROOT]))}
    return subprocess.check_output([sys.executable, "-c", script], cwd=directory, env=environment, encoding="utf-8")


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiment_trains_resumes_saves_loads_and_replies(name, tmp_path):
    from transformers import AutoConfig

    shutil.copytree(ROOT / "tests/bots/format-1", tmp_path / "stock")
    output = run_with_edits(tmp_path, EXPERIMENTS[name], SCRIPT)
    result = json.loads(output.splitlines()[-1])
    assert result["faq"] == result["open"] == ["Hi there!", "At nine.", "See you soon."]
    assert result["uses_numpy"] == (name == "no_rope")
    assert ("Layer 1, head 1" in output) == ("does not call `attend`" not in output) == (name != "gpt2")

    assert "architecture is modified" in result["export_error"] and not (tmp_path / "bot.gguf").exists()
    for file_name in ("config.json", "README.md"):
        text = (tmp_path / "faq" / file_name).read_text(encoding="utf-8").lower()
        assert "llama" not in text and "transformers" not in text
    with pytest.raises(ValueError, match="chatling"):
        AutoConfig.from_pretrained(tmp_path / "faq")

    assert "trained with the stock architecture" in result["stock_bot_error"]
    for load in (Bot.from_pretrained, TinyGPT.from_pretrained):
        with pytest.raises(ChatlingError, match=r"trained with a modified architecture.*transformer\.py"):
            load(tmp_path / "faq")


@pytest.mark.parametrize(
    ("replacements", "is_llama"),
    [
        ({"silu(gate)": "gate / (1 + 2.718281828459045**-gate)"}, True),
        ({"(silu(gate) * up)": "(silu(up) * gate)"}, False),
        ({"config.rope_theta": "10000"}, False),
        ({"attend(q, k, v)": "attend(q * 1.01, k, v)"}, False),
        ({"layer_cache[0], layer_cache[1]": "layer_cache[:, :, :, -128 - T :]"}, False),
        ({EMBED: EMBED + " + cos[0, 0] - model.cos[0, 0]"}, False),  # differs only once the KV cache is in use
    ],
)
def test_the_numpy_fingerprint_changes_only_when_the_function_does(replacements, is_llama, tmp_path):
    script = (
        "from chatling.model.fingerprint import *\n"
        "fingerprint = compute_numpy_fingerprint()\n"
        "print(len(fingerprint), is_same_architecture(fingerprint, LLAMA_FINGERPRINT))"
    )
    assert run_with_edits(tmp_path, replacements, script) == f"12 {is_llama}\n"
