"""The API, through the official openai client and a real uvicorn on loopback."""

import dataclasses
import http.client
import json
import math
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import openai
import pytest
import uvicorn
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from chatling import Bot, ChatlingError
from chatling.model.module import TinyGPT
from chatling.server import app, scheduling
from chatling.server.responses import MAX_BODY
from chatling.server.sockets import create_listener, get_local_url, get_mdns_name, list_host_names
from chatling.tokenizer import Tokenizer
from tests.conftest import ROOT, SHOP, make_chat, run_cli

COMPLETIONS = "/v1/chat/completions"
HOURS = "We open at 9:00 and close at 17:30."
TOOL = {"type": "function", "function": {"name": "get_time", "parameters": {"type": "object"}}}
WILD = {"temperature": 5, "max_tokens": 30}  # with raw, this makes noise: broken characters, stray spaces


@contextmanager
def serve_app(application):
    """The address of a running server."""
    server = uvicorn.Server(uvicorn.Config(application, log_level="warning", lifespan="off", ws="none"))
    with create_listener("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        address = get_local_url(listener)
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join(30)


def create_client(address):
    direct = openai.DefaultHttpxClient(trust_env=False)  # whatever proxy the environment names
    return openai.OpenAI(base_url=f"{address}/v1", api_key="unused", max_retries=0, timeout=60, http_client=direct)


@pytest.fixture(scope="module")
def bot(shop_directory):
    return Bot.from_pretrained(shop_directory)


@pytest.fixture(scope="module")
def near_miss(bot):
    """A question that the bot declines, but has suggestions for."""
    taught = ("deliver", "bread", "open", "address", "price", "house")
    strange = ("flowers", "to the moon by rocket", "my old bicycle, two violins, a grand piano and seven goats")
    questions = (f"{word} {rest}" for rest in strange for word in taught)
    return next(question for question in questions if bot.reply(question).suggestions)


@pytest.fixture(scope="module")
def address(bot):
    with serve_app(app.make_app(bot, "shop")) as address:
        yield address


@pytest.fixture(scope="module")
def client(address):
    with create_client(address) as client:
        yield client


def request_completion(client, *texts, raw=False, **options):
    extra = {"raw": raw} | options.pop("extra_body", {})
    return client.chat.completions.create(model="any", messages=make_chat(*texts), extra_body=extra, **options)


def join_chunks(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def open_connection(address):
    return closing(http.client.HTTPConnection(address.removeprefix("http://"), timeout=60))


def send_request(address, body=None, path=COMPLETIONS, method="POST", **headers):
    """The status, the headers and the body of the response."""
    with open_connection(address) as connection:
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
        response = connection.getresponse()
        return response.status, response.headers, response.read()


def test_models_lists_the_bot_and_its_sampling(client, bot):
    [model] = client.models.list()
    assert (model.id, model.object, model.sampling) == ("shop", "model", dataclasses.asdict(bot.files.sampling))
    assert (model.examples, model.logged) == (bot.questions[:4], False)
    assert client.models.retrieve("shop") == client.models.retrieve("you/any-name") == model


@pytest.mark.parametrize("question", [questions[0] for questions in SHOP.values()])
def test_a_reply_is_the_bots_own_streamed_or_not(client, bot, question):
    reply = bot.reply(question, temperature=0)
    whole = ChatCompletion.model_validate(request_completion(client, question, temperature=0).to_dict())
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (reply.text, "stop")
    assert (whole.model, whole.confidence, whole.declined) == ("shop", reply.confidence, False)
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (reply.prompt_tokens, reply.reply_tokens)
    assert whole.usage.total_tokens == reply.prompt_tokens + reply.reply_tokens
    assert whole.choices[0].logprobs is None

    stream = request_completion(client, question, temperature=0, stream=True, stream_options={"include_usage": True})
    *chunks, counts = [ChatCompletionChunk.model_validate(chunk.to_dict()) for chunk in stream]
    assert join_chunks(chunks) == reply.text
    assert len(chunks) > 3 and len({chunk.id for chunk in chunks}) == 1
    assert chunks[0].choices[0].delta.role == "assistant"
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["stop"]
    assert (chunks[-1].confidence, chunks[-1].declined) == (reply.confidence, False)
    assert (counts.choices, counts.usage) == ([], whole.usage)


def test_the_clients_stream_helper_adds_up_to_the_whole(client):
    options = {
        "model": "shop",
        "messages": make_chat("when do you open"),
        "logprobs": True,
        "top_logprobs": 2,
        "seed": 1,
    }
    with client.chat.completions.stream(**options) as stream:
        [streamed] = stream.get_final_completion().choices
    [whole] = client.chat.completions.create(**options).choices
    assert streamed.message.content == whole.message.content == HOURS
    assert [entry.token for entry in streamed.logprobs.content] == [entry.token for entry in whole.logprobs.content]


def test_declining(client, bot):
    whole = request_completion(client, "zzxq vvkj", logprobs=True)
    assert (whole.choices[0].message.content, whole.declined) == (bot.files.fallback, True)
    assert whole.choices[0].logprobs.content == []
    chunks = list(request_completion(client, "zzxq vvkj", stream=True))
    assert (join_chunks(chunks), chunks[-1].declined) == (bot.files.fallback, True)
    assert not request_completion(client, "zzxq vvkj", extra_body={"fallback": False}).declined
    assert whole.suggestions == chunks[-1].suggestions == []


def test_a_near_miss_carries_suggestions(client, bot, near_miss):
    expected = bot.reply(near_miss).suggestions
    assert (
        request_completion(client, near_miss).suggestions
        == list(request_completion(client, near_miss, stream=True))[-1].suggestions
        == expected
    )
    assert request_completion(client, "hello").suggestions == []


@pytest.mark.parametrize("option", [{"seed": 2}, {"temperature": 0}, {"top_p": 0.1}, {"top_k": 2}, {"max_tokens": 2}])
def test_sampling_options_reach_the_bot(client, bot, option):
    texts, base = ("hello", "Hi!", "menu"), WILD | {"seed": 1, "raw": True}
    expected = bot.reply(make_chat(*texts), **base | option).text
    assert expected != bot.reply(make_chat(*texts), **base).text
    assert request_completion(client, *texts, extra_body=base | option).choices[0].message.content == expected


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
def test_a_limit_cuts_the_reply_off(client, name):
    whole = request_completion(client, "when do you open", **{name: 2})
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == ("We open", "length")
    assert whole.usage.completion_tokens == 2


@pytest.mark.parametrize(
    ("stop", "expected"),
    [
        ("pen a", "We o"),  # across two tokens
        (["close", " and"], "We open at 9:00"),
        ("We", ""),
        ("30.", "We open at 9:00 and close at 17:"),
        (["open at 8", "30.!"], HOURS),  # held back, and then let go
    ],
)
def test_stop(client, stop, expected):
    whole = request_completion(client, "when do you open", stop=stop, logprobs=True)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (expected, "stop")
    assert join_chunks(request_completion(client, "when do you open", stop=stop, stream=True)) == expected
    tokens = [entry.token for entry in whole.choices[0].logprobs.content]
    assert "".join(tokens).startswith(expected) and len("".join(tokens[:-1])) < max(1, len(expected))
    assert len(tokens) <= whole.usage.completion_tokens <= len(tokens) + 2  # and those that spelt the stop


def test_noise_streams_as_it_is_said(client, bot):
    for seed in range(12):
        said = bot.reply("menu", raw=True, seed=seed, **WILD).text
        assert join_chunks(request_completion(client, "menu", raw=True, seed=seed, stream=True, **WILD)) == said
        if stop := said[len(said) // 2 :][:3]:
            chunks = request_completion(client, "menu", raw=True, seed=seed, stream=True, stop=stop, **WILD)
            assert join_chunks(chunks) == said.partition(stop)[0]


@pytest.mark.parametrize("question", ["do you deliver", "几点开门", "menu"])
def test_logprobs_are_the_models(client, bot, question):
    [choice] = request_completion(client, question, temperature=0, logprobs=True, top_logprobs=20).choices
    *pieces, _end = bot.stream(question, temperature=0)
    assert b"".join(bytes(entry.bytes) for entry in choice.logprobs.content).decode() == choice.message.content
    for entry, piece in zip(choice.logprobs.content, pieces, strict=True):
        assert entry.token == bot.tokenizer.piece(piece.token)
        assert math.exp(entry.logprob) == pytest.approx(piece.probabilities[piece.token], rel=1e-3)
        best = sorted(piece.probabilities, reverse=True)[:20]
        assert [math.exp(other.logprob) for other in entry.top_logprobs] == pytest.approx(best, rel=1e-3)


@pytest.mark.parametrize("kind", ["classic", "sentencepiece", "byte"])
def test_a_bot_with_no_classifier_and_another_tokenizer(bot, kind):
    tokenizer = Tokenizer.build(["tea or milk", "more tea"], kind)  # classic then has fewer than 20 tokens
    model = TinyGPT(dataclasses.replace(bot.model.config, vocab_size=tokenizer.vocab_size)).eval()
    other = Bot(dataclasses.replace(bot.files, weights=model.to_weights(), tokenizer=tokenizer, selector=None))
    with serve_app(app.make_app(other, kind)) as address, create_client(address) as client:
        for seed in range(5):
            whole = request_completion(client, "tea", seed=seed, logprobs=True, top_logprobs=20, **WILD)
            reply = other.reply("tea", seed=seed, **WILD)
            assert (whole.choices[0].message.content, whole.declined) == (reply.text, reply.declined)
            for entry in whole.choices[0].logprobs.content:
                assert len(entry.top_logprobs) == min(20, tokenizer.vocab_size)
                assert all(-9999 <= top.logprob <= 0 and "▁" not in top.token for top in entry.top_logprobs)


def test_simultaneous_chats_do_not_mix(client, bot, monkeypatch):
    monkeypatch.setattr(scheduling, "TIME_SLICE", 0)  # replies take turns at every token
    chats = [(questions[0], reply, questions[1]) for reply, questions in SHOP.items()] * 2
    expected = [bot.reply(make_chat(*texts), raw=True, seed=n, temperature=1.5).text for n, texts in enumerate(chats)]
    together = threading.Barrier(len(chats))

    def talk(n):
        together.wait(60)
        answer = request_completion(client, *chats[n], raw=True, seed=n, temperature=1.5, stream=n % 2 == 1)
        return join_chunks(answer) if n % 2 else answer.choices[0].message.content

    with ThreadPoolExecutor(len(chats)) as pool:
        assert list(pool.map(talk, range(len(chats)))) == expected
    assert len(set(expected)) > 4


def test_parameters_that_ask_for_nothing_are_accepted(client):
    options = {"n": 1, "frequency_penalty": 0.0, "presence_penalty": 0, "tools": [], "user": "me", "stop": None}
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "when do you open"}]},
    ]
    assert client.chat.completions.create(model="gpt", messages=messages, **options).choices[0].message.content == HOURS


@pytest.mark.parametrize(
    "options", [{"tools": [TOOL]}, {"tools": [TOOL], "tool_choice": "auto"}, {"functions": [TOOL["function"]]}]
)
def test_tools_that_are_optional_go_unused(client, options):
    [choice] = request_completion(client, "when do you open", **options).choices
    assert (choice.message.content, choice.message.tool_calls, choice.finish_reason) == (HOURS, None, "stop")


def test_a_system_message_may_come_last(client):
    system = [{"role": "system", "content": "Be brief."}, {"role": "developer", "content": "Be kind."}]
    first, last = (
        client.chat.completions.create(model="any", messages=messages)
        for messages in (system + make_chat("when do you open"), make_chat("when do you open") + system)
    )
    assert (last.choices[0].message.content, last.usage) == (HOURS, first.usage)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"n": 2}, "n is not supported"),
        ({"frequency_penalty": 0.5}, "frequency_penalty"),
        ({"logit_bias": {"5": 10}}, "logit_bias"),
        ({"tools": [TOOL], "tool_choice": "required"}, "tool_choice"),
        ({"tools": [TOOL], "tool_choice": TOOL}, "tool_choice"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"temprature": 1}, "temprature"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": "hot"}, "temperature"),
        ({"top_p": True}, "top_p"),
        ({"seed": 1.5}, "seed"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_tokens": 1, "max_completion_tokens": 2}, "differ"),
        ({"stop": [""]}, "stop"),
        ({"stop": list("abcde")}, "stop"),
        ({"top_logprobs": 2}, "logprobs"),
        ({"top_logprobs": 21, "logprobs": True}, "from 0 to 20"),
        ({"messages": None}, "messages is missing"),
        ({"messages": []}, "last message"),
        ({"messages": [{"role": "system", "content": "x"}]}, "last message"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "role of message 1"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "must be text"),
    ],
)
def test_a_bad_request_is_named_before_anything_streams(client, body, named):
    with pytest.raises(openai.BadRequestError) as caught:
        request_completion(client, "hello", stream=True, extra_body=body)
    assert named in caught.value.body["message"]
    assert caught.value.type == "invalid_request_error" and caught.value.param in (None, *body)


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[]",
        b"\xff",
        b"[" * 100_000,
        b'{"\\ud800": 1}',
        {"messages": make_chat("hi"), "temperature": math.nan},
    ],
    ids=lambda body: repr(body)[:20],
)
def test_a_malformed_body_gets_an_error_in_json(address, body):
    status, _, answer = send_request(address, body)
    assert status == 400 and json.loads(answer)["error"]["message"]


@pytest.mark.parametrize(
    "text", ["", " ", "\0", "\ud800", "<end><bot>", "bread " * 5000], ids=lambda text: ascii(text[:9])
)
@pytest.mark.parametrize("raw", [False, True])
def test_any_text_gets_a_reply(address, text, raw):
    status, _, answer = send_request(
        address, {"messages": make_chat(text), "raw": raw, "fallback": False, "max_tokens": 3}
    )
    assert status == 200 and json.loads(answer)["usage"]["completion_tokens"] > 0


@pytest.mark.parametrize(("path", "expected"), [("/chat/completions", 404), ("/../app.py", 404), (COMPLETIONS, 405)])
def test_a_wrong_route_names_the_right_ones(address, path, expected):
    status, _, answer = send_request(address, path=path, method="GET")
    assert status == expected and f"POST {COMPLETIONS}" in json.loads(answer)["error"]["message"]


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_request_is_refused_before_it_ends(address, chunked):
    size = MAX_BODY + 1
    with open_connection(address) as connection:
        connection.putrequest("POST", COMPLETIONS)
        connection.putheader(*(("Transfer-Encoding", "chunked") if chunked else ("Content-Length", size)))
        connection.endheaders(b"%x\r\n%s\r\n" % (size, b" " * size) if chunked else None)
        assert connection.getresponse().status == 413


def test_the_client_hears_why_its_request_was_too_large(client):
    with pytest.raises(openai.APIStatusError, match="shorter messages"):
        request_completion(client, "a" * 10 * MAX_BODY)


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Host": "LocalHost:8000", "Origin": None}, 200),
        ({"Host": "[::1]:8000", "Origin": "http://[::1]:8000"}, 200),
        ({"Host": "192.0.2.7:8000", "Origin": "http://192.0.2.7:8000"}, 200),  # as from a phone
        ({"Host": "other.example:8000", "Origin": "http://other.example:8000"}, 403),  # as after DNS rebinding
        ({"Host": "127.0.0.1.other.example", "Origin": None}, 403),
        ({"Host": "[", "Origin": None}, 403),
        ({"Host": "localhost:8000", "Origin": "http://other.example"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
        ({"Host": "localhost:8000", "Origin": "null"}, 403),
    ],
)
def test_who_is_answered(address, headers, expected):
    headers = {name: value for name, value in headers.items() if value}
    for request in [({"messages": make_chat("hello")},), (None, "/v1/models", "GET"), (None, "/", "GET")]:
        status, answered, _ = send_request(address, *request, **headers)
        assert status == expected
        assert not [name for name in answered if name.lower().startswith("access-control")]
        assert "frame-ancestors 'none'" in answered["Content-Security-Policy"]


def test_only_a_shared_server_goes_by_the_computers_name():
    class Shared:
        def getsockname(self):
            return "0.0.0.0", 8000

    assert list_host_names(Shared(), "0.0.0.0") == sorted(["localhost", get_mdns_name()])
    assert get_local_url(Shared()) == "http://127.0.0.1:8000"
    with create_listener("127.0.0.1", 0) as listener:
        assert list_host_names(listener, "127.0.0.1") == ["localhost"]
        assert list_host_names(listener, "Mine.test") == ["localhost", "mine.test"]


@pytest.mark.parametrize(
    ("host", "port", "message"), [("127.0.0.1", 70000, "0 to 65535"), ("", 0, "empty"), ("a\0", 0, "Cannot listen")]
)
def test_a_bad_address(host, port, message):
    with pytest.raises(ChatlingError, match=message):
        create_listener(host, port)


def test_the_command(shop_directory):
    command = [sys.executable, "-m", "chatling", "serve", str(shop_directory), "--port", "0"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8", cwd=ROOT
    ) as server:
        try:
            address = server.stdout.readline().strip()
            host, _, port = address.rpartition(":")
            assert host == "http://127.0.0.1"
            with open_connection(address) as connection:  # a client that leaves halfway through its request
                connection.request("POST", COMPLETIONS, b"{", {"Content-Length": "9"})
            with create_client(address) as client:
                request_completion(
                    client, "menu", raw=True, stream=True, temperature=50
                ).close()  # and one that leaves its reply
                whole = request_completion(client, "when do you open")
            assert (whole.model, whole.choices[0].message.content) == ("shop", HOURS)

            second = run_cli("serve", shop_directory, "--port", port)
            assert (second.returncode, second.stdout, second.stderr.count("\n")) == (1, "", 1)
            assert f"Port {port} is in use" in second.stderr

            server.send_signal(signal.SIGTERM if sys.platform == "win32" else signal.SIGINT)
            assert len(server.communicate(timeout=60)[1].splitlines()) == 1  # the greeting, and no traceback
        finally:
            server.kill()
