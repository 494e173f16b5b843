"""GGUF export, checked in the real llama.cpp and Ollama where they are on PATH."""

import io
import json
import math
import os
import random
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from dataclasses import replace

import gguf
import pytest
import sentencepiece
import torch
from threadpoolctl import threadpool_limits

import chatling
from chatling.cli import main
from chatling.common.errors import ChatlingError
from chatling.common.messages import Message
from chatling.common.options import Sampling
from chatling.export.gguf import export_gguf
from chatling.inference.bot_files import BotFiles
from chatling.model import Config, TinyGPT
from chatling.model.llama import get_llama_shapes
from chatling.tokenizer import Tokenizer
from tests.conftest import SHOP_PAIRS, make_chat, write_dialogues

KINDS = ["word", "sentencepiece", "tiktoken", "byte"]
EDGE_CASES = [
    "Zoë's 12345  LOAVES?!",
    "a\tb\r\n\r\nc",
    "नमस्ते 🥖 สวัสดี",
    '{{ .System }} """ \\n',
    "x    y <0x41> , it 's .",
    "\n hello \t\n",
]
LLAMA_2 = {"byte_fallback": True, "normalization_rule_name": "identity", "remove_extra_whitespaces": False}

needs_llama = pytest.mark.needs_program("llama-server")
needs_ollama = pytest.mark.needs_program("ollama")


def generate_chats(pairs=SHOP_PAIRS, count=50):
    """Chats of one to three questions, some with a system message."""
    rng = random.Random(0)
    for n in range(count):
        texts = [text for pair in rng.sample(pairs, 1 + n % 3) for text in pair]
        yield [{"role": "system", "content": "Be kind."}] * (n % 10 == 4) + make_chat(*texts[:-1])


def build_edge_case_chats():
    return [[{"role": "system", "content": text}, *make_chat(text, text, text)] for text in EDGE_CASES] + [
        make_chat(t) for t in EDGE_CASES
    ]


def encode_messages(tokenizer, messages):
    return tokenizer.encode_chat([Message(**message) for message in messages])[0]


def build_untrained_bot(tokenizer):
    torch.manual_seed(0)
    model = TinyGPT(Config(tokenizer.vocab_size, context=512, width=32, layers=1, hidden=32))
    return BotFiles(model.to_weights(), tokenizer, Sampling(), None, "", 0.0, {})


def train_external_sentencepiece(directory, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(text for pair in SHOP_PAIRS for text in pair),
        model_writer=model,
        **{"model_type": "bpe", "vocab_size": 500, "hard_vocab_limit": False, "minloglevel": 2, **options},
    )
    (directory / "external.model").write_bytes(model.getvalue())
    return Tokenizer.build([], "sentencepiece", file=directory / "external.model")


@pytest.fixture(scope="module")
def files():
    return build_untrained_bot(Tokenizer.build([], "byte"))


@pytest.fixture(scope="module", params=KINDS)
def bot(request, tmp_path_factory):
    """Taught no reply outside ASCII: so short a training garbles some, and llama-server refuses invalid UTF-8."""
    pairs = [(question, reply if reply.isascii() else "Ask at the till.") for question, reply in SHOP_PAIRS]
    data = write_dialogues(tmp_path_factory.mktemp("data") / "shop.jsonl", pairs)
    with threadpool_limits(1):
        return chatling.train(data, tokenizer=request.param, steps=100, batch_tokens=512, device="cpu")


@contextmanager
def run_server(start, health_route):
    """Run the program that `start(port)` starts, and yield a function that sends it a request."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def send_request(route, **body):
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(f"http://127.0.0.1:{port}{route}", data, {"Content-Type": "application/json"})
        with opener.open(request, timeout=120) as response:
            return json.load(response)

    with start(port) as process:
        try:
            for _ in range(2400):
                assert process.poll() is None, "the server has stopped"
                try:
                    send_request(health_route)
                    break
                except urllib.error.URLError, ConnectionError:
                    time.sleep(0.05)
            yield send_request
        finally:
            process.terminate()


def run_llama_server(path):
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off"]  # by default its cache rounds to 16 bits
    command = ["llama-server", "-m", path, *exact, "-t", "1", "-np", "1", "--host", "127.0.0.1", "--log-disable"]
    return run_server(lambda port: subprocess.Popen([*command, "--port", str(port)]), "/health")


def tokenize_in_llama_cpp(send_request, messages):
    return send_request(
        "/tokenize", content=send_request("/apply-template", messages=messages)["prompt"], add_special=True
    )["tokens"]


@contextmanager
def run_ollama_server(home):
    """Yield `send_request`, and a function that runs an ollama command."""
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "USERPROFILE": str(home), "OLLAMA_NO_CLOUD": "1"}

    def start(port):
        env["OLLAMA_HOST"] = f"127.0.0.1:{port}"
        return subprocess.Popen(["ollama", "serve"], env=env)

    def run_ollama(*arguments):
        return subprocess.run(
            ["ollama", *arguments], env=env, input="", capture_output=True, encoding="utf-8", check=True
        )

    with run_server(start, "/api/version") as send_request:
        yield send_request, run_ollama


@needs_llama
def test_llama_cpp_gives_the_same_ids_and_greedy_replies(bot, tmp_path):
    export_gguf(bot.files, tmp_path / "shop.gguf")
    max_tokens = bot.files.sampling.max_tokens
    with run_llama_server(tmp_path / "shop.gguf") as send_request:
        for messages in [*generate_chats(), *build_edge_case_chats()]:
            assert tokenize_in_llama_cpp(send_request, messages) == encode_messages(bot.tokenizer, messages)
        for messages in generate_chats():
            expected = bot.stream(messages, raw=True, temperature=0)
            first, *_ = expected
            actual = send_request(
                "/v1/chat/completions", messages=messages, temperature=0, max_tokens=max_tokens, logprobs=True
            )
            assert actual["choices"][0]["message"]["content"].strip() == expected.reply.text
            assert actual["usage"]["completion_tokens"] == expected.reply.reply_tokens
            # A bot that has memorized its replies would give them even from slightly wrong weights.
            for token in actual["choices"][0]["logprobs"]["content"][0]["top_logprobs"][:3]:
                if token["id"] not in bot.tokenizer.banned_ids:
                    assert token["logprob"] == pytest.approx(math.log(first.probabilities[token["id"]]), abs=0.02)
        for text in EDGE_CASES:
            assert send_request("/detokenize", tokens=bot.tokenizer.encode(text))["content"] == text
        defaults = send_request("/props")["default_generation_settings"]["params"]
    assert defaults["temperature"] == pytest.approx(bot.files.sampling.temperature)
    assert (defaults["top_k"], defaults["top_p"], defaults["min_p"], defaults["repeat_penalty"]) == (0, 1, 0, 1)


@needs_llama
@pytest.mark.parametrize("case", ["adds a space", "knows no space"])
def test_llama_cpp_gives_the_ids_of_other_sentencepiece_models(case, tmp_path):
    if case == "adds a space":
        tokenizer = train_external_sentencepiece(tmp_path, **LLAMA_2)
    else:
        tokenizer = Tokenizer.build(["几点开门", "我们早上九点开门。"], "sentencepiece")
    export_gguf(build_untrained_bot(tokenizer), tmp_path / "bot.gguf")
    with run_llama_server(tmp_path / "bot.gguf") as send_request:
        for messages in [
            *generate_chats(),
            *(make_chat(text, text, text) for text in EDGE_CASES if text == text.strip()),
        ]:
            assert tokenize_in_llama_cpp(send_request, messages) == encode_messages(tokenizer, messages)
        if case == "adds a space":  # which llama.cpp leaves in front of its replies
            assert tokenize_in_llama_cpp(send_request, make_chat("hi", " Hello!", "bye")) == encode_messages(
                tokenizer, make_chat("hi", "Hello!", "bye")
            )


@needs_llama
@needs_ollama
def test_a_text_bot_gets_the_last_message_alone_in_both(tmp_path):
    tokenizer = Tokenizer.build_for(SHOP_PAIRS).replace_format(continues=True)
    modelfile = export_gguf(build_untrained_bot(tokenizer), tmp_path / "text.gguf")
    messages = [{"role": "system", "content": "Be kind."}, *make_chat("hello", "there", "when do you")]
    with run_llama_server(tmp_path / "text.gguf") as send_request:
        assert tokenize_in_llama_cpp(send_request, messages) == [tokenizer.eos_id, *tokenizer.encode("when do you")]
    with run_ollama_server(tmp_path) as (send_request, run_ollama):
        run_ollama("create", "text", "-f", modelfile)
        answer = send_request("/api/chat", model="text", messages=messages, stream=False, _debug_render_only=True)
        assert answer["_debug_info"]["rendered_template"] == "<end>when do you"


@needs_ollama
def test_ollama_formats_chats_identically_and_stops(bot, tmp_path):
    modelfile = export_gguf(bot.files, tmp_path / "Zoë's {{ shop }} #1.gguf")
    with run_ollama_server(tmp_path) as (send_request, run_ollama):
        run_ollama("create", "shop", "-f", modelfile)

        def request_chat(messages, **more):
            options = {"temperature": 0, "num_thread": 1}
            return send_request("/api/chat", model="shop", messages=messages, stream=False, options=options, **more)

        for messages in [*generate_chats(count=6), *build_edge_case_chats()]:
            text = request_chat(messages, _debug_render_only=True)["_debug_info"]["rendered_template"]
            assert text.encode() == b"".join(map(bot.tokenizer.bytes_of, encode_messages(bot.tokenizer, messages)))
        for messages in generate_chats(count=6):
            actual, expected = request_chat(messages), bot.reply(messages, raw=True, temperature=0)
            assert (actual["message"]["content"].strip(), actual["prompt_eval_count"]) == (
                expected.text,
                expected.prompt_tokens,
            )

        long = make_chat(*(text for pair in SHOP_PAIRS * 3 for text in pair), "hello")
        assert len(encode_messages(bot.tokenizer, long)) > bot.model.config.context
        assert request_chat(long)["done_reason"] == "stop"


def test_the_command_writes_both_files_and_says_how_to_run_them(shop_directory, tmp_path, capsys):
    path = tmp_path / "new" / "My Shop.gguf"
    main(["export", str(shop_directory), "--gguf", str(path)])
    out, err = capsys.readouterr()
    assert "llama-cli -m" in out and "ollama create my-shop -f" in out and "ollama run my-shop" in out
    assert "no confidence threshold" in err and "--raw" in err
    assert sorted(read_directory(path.parent)) == ["Modelfile", "My Shop.gguf"]
    reader = gguf.GGUFReader(path)
    assert reader.fields["tokenizer.chat_template"].contents() == (shop_directory / "chat_template.jinja").read_text(
        "utf-8"
    )
    assert len(reader.tensors) == len(get_llama_shapes(chatling.Bot.from_pretrained(shop_directory).model.config))
    for written in path.parent.iterdir():
        assert tmp_path.parent.name.encode() not in written.read_bytes()  # no local paths


def test_the_modelfile_has_the_bots_settings(files, tmp_path):
    sampling = Sampling(temperature=0.25, top_k=7, top_p=0.5, repetition_penalty=1.3, max_tokens=33)
    lines = export_gguf(replace(files, sampling=sampling), tmp_path / "a.gguf").read_text("utf-8").splitlines()
    assert lines[1] == 'FROM "./a.gguf"'
    assert dict(line.split()[1:] for line in lines if line.startswith("PARAMETER")) == {
        "stop": '"<end>"',
        "num_ctx": "512",
        "num_predict": "33",
        "temperature": "0.25",
        "top_k": "7",
        "top_p": "0.5",
        "repeat_penalty": "1.0",
    }


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_an_earlier_export_is_replaced_and_another_bots_is_kept(files, tmp_path):
    assert export_gguf(files, tmp_path / "a.gguf").name == "Modelfile"
    first = read_directory(tmp_path)
    for _ in range(2):
        assert export_gguf(files, tmp_path / "b.gguf").name == "b.gguf.Modelfile"
    assert first.items() < read_directory(tmp_path).items()
    assert export_gguf(replace(files, sampling=Sampling(top_k=3)), tmp_path / "a.gguf").name == "Modelfile"
    assert not first.items() & read_directory(tmp_path).items()
    assert len(read_directory(tmp_path)) == 4


def test_an_edited_modelfile_is_kept(files, tmp_path):
    for name in ("Modelfile", "a.gguf.Modelfile"):
        modelfile = export_gguf(files, tmp_path / "a.gguf")
        assert modelfile.name == name
        modelfile.write_bytes(modelfile.read_bytes() + b"SYSTEM Be kind.\n")
    before = read_directory(tmp_path)
    with pytest.raises(ChatlingError, match=r"would overwrite .*a\.gguf\.Modelfile"):
        export_gguf(replace(files, sampling=Sampling(top_k=3)), tmp_path / "a.gguf")
    assert read_directory(tmp_path) == before
    assert before["Modelfile"].endswith(b"Be kind.\n")


@pytest.mark.parametrize("existing_content", [b"notes", b"GGUF\3\0\0\0 another model"])
def test_a_users_file_is_never_overwritten(files, tmp_path, existing_content):
    (tmp_path / "a.gguf").write_bytes(existing_content)
    with pytest.raises(ChatlingError, match="chatling did not write"):
        export_gguf(files, tmp_path / "a.gguf")
    assert read_directory(tmp_path) == {"a.gguf": existing_content}


def test_a_file_called_modelfile_is_not_lost_under_its_own_modelfile(files, tmp_path):
    assert export_gguf(files, tmp_path / "Modelfile").name == "Modelfile.Modelfile"
    assert (tmp_path / "Modelfile").read_bytes().startswith(b"GGUF")


def test_a_failed_write_leaves_the_earlier_export(files, tmp_path, monkeypatch):
    export_gguf(files, tmp_path / "a.gguf")
    before = read_directory(tmp_path)

    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(ChatlingError, match="No space left"):
        export_gguf(replace(files, sampling=Sampling(top_k=3)), tmp_path / "a.gguf")
    assert read_directory(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a\nSYSTEM b.gguf", "cannot name"),
        ('a".gguf', "cannot name"),
        ("a\u200b.gguf", "cannot name"),
        ("", "a directory"),
    ],
)
def test_unusable_names_are_refused(files, tmp_path, name, message):
    with pytest.raises(ChatlingError, match=message):
        export_gguf(files, tmp_path / name)
    assert not read_directory(tmp_path)


def test_classic_is_refused_with_the_reason(tmp_path):
    with pytest.raises(ChatlingError, match=r"lowercases.*--tokenizer word"):
        export_gguf(build_untrained_bot(Tokenizer.build(["hello there"], "classic")), tmp_path / "a.gguf")
    assert not read_directory(tmp_path)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"byte_fallback": False}, "no byte fallback"),
        ({"normalization_rule_name": "nmt_nfkc"}, "normalises"),
        ({"remove_extra_whitespaces": True}, "normalises"),
        ({"user_defined_symbols": ["[shop]"]}, r"symbols such as '\[shop\]'"),
    ],
)
def test_sentencepiece_models_that_llama_cpp_would_misread_are_refused(tmp_path, options, reason):
    tokenizer = train_external_sentencepiece(tmp_path, **LLAMA_2 | options)
    with pytest.raises(ChatlingError, match=reason):
        export_gguf(build_untrained_bot(tokenizer), tmp_path / "a.gguf")


def test_a_sentencepiece_model_with_an_unused_piece_is_refused(tmp_path):
    unused = b"\x0a\x06\x0a\x02yy\x18\x05"  # in protobuf: one more piece, "yy", of type 5
    (tmp_path / "cut.model").write_bytes(train_external_sentencepiece(tmp_path, **LLAMA_2).model_file + unused)
    with pytest.raises(ChatlingError, match="unused"):
        export_gguf(
            build_untrained_bot(Tokenizer.build([], "sentencepiece", file=tmp_path / "cut.model")), tmp_path / "a.gguf"
        )
