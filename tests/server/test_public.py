"""A server that strangers use: who is let in, how they share it, and following a bot that changes."""

import asyncio
import dataclasses
import itertools
import json
import queue
import shutil
from contextlib import ExitStack

import pytest

from chatling import Bot, ChatlingError
from chatling.inference.bot import Piece, Stream
from chatling.inference.bot_files import save_bot
from chatling.pretrained.manifest import MANIFEST
from chatling.pretrained.private import RESUME
from chatling.server import scheduling
from chatling.server.access import parse_host_name, parse_origin
from chatling.server.app import make_app
from chatling.server.reloading import LiveBot
from tests.conftest import copy_bot, make_chat
from tests.server.test_api import COMPLETIONS, HOURS, open_connection, send_request, serve_app

SITE = "https://example.org"


@pytest.fixture
def bot(shop_directory):
    return Bot.from_pretrained(shop_directory)


def fetch_reply(address, question, **headers):
    status, _, body = send_request(address, {"messages": make_chat(question)}, **headers)
    assert status == 200
    return json.loads(body)["choices"][0]["message"]["content"]


@pytest.mark.parametrize(
    ("typed", "origin"),
    [
        ("HTTPS://Example.org/", SITE),
        ("https://example.org:443", SITE),
        ("http://localhost:3000", "http://localhost:3000"),
        ("http://example.org:443", "http://example.org:443"),
    ],
)
def test_an_origin_is_spelt_as_browsers_spell_it(typed, origin):
    assert parse_origin(typed) == origin


@pytest.mark.parametrize(
    "typed", ["*", "null", "", "example.org", "https://*.example.org", "file:///a", "https://a b", "https://a;b:x"]
)
def test_an_origin_is_one_site(typed):
    with pytest.raises(ChatlingError, match="one site"):
        parse_origin(typed)


def test_a_page_is_not_taken_for_its_whole_site():
    with pytest.raises(ChatlingError, match=f"give {SITE}"):
        parse_origin(f"{SITE}/library/faq.html")


@pytest.mark.parametrize("typed", ["", "*", "https://bot.example.org", "bot.example.org:8000", "a.org,b.org"])
def test_a_host_is_one_name(typed):
    with pytest.raises(ChatlingError, match="not a host name"):
        parse_host_name(typed)


def test_the_allowed_sites_and_no_other(bot):
    preflight = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-any"}
    with serve_app(make_app(bot, "shop", origins=[SITE, "http://localhost:3000"])) as address:
        status, headers, _ = send_request(address, method="OPTIONS", Origin=SITE, **preflight)
        assert (status, headers["Access-Control-Allow-Origin"]) == (200, SITE)
        for body, expected in [({"messages": make_chat("hello")}, 200), ({}, 400)]:  # the site can read errors too
            status, headers, _ = send_request(address, body, Origin=SITE)
            assert (status, headers["Access-Control-Allow-Origin"]) == (expected, SITE)
        assert f"frame-ancestors {SITE} http://localhost:3000;" in headers["Content-Security-Policy"]

        for other in ("http://example.org", "https://www.example.org", f"{SITE}.test", f"{SITE}:8443", "null"):
            for request in ({"body": {"messages": make_chat("hello")}}, {"method": "OPTIONS", **preflight}):
                status, headers, _ = send_request(address, Origin=other, **request)
                assert (status, headers["Access-Control-Allow-Origin"]) == (403, None)


def test_an_allowed_host_lets_in_no_other_site(bot):
    with serve_app(make_app(bot, "shop", host_names=["Bot.example.org", "host.docker.internal"])) as address:
        assert fetch_reply(address, "when do you open", Host="host.docker.internal:8000") == HOURS
        assert (
            fetch_reply(address, "when do you open", Host="bot.example.org", Origin="https://bot.example.org") == HOURS
        )
        for headers in ({"Host": "other.example.org"}, {"Host": "bot.example.org", "Origin": SITE}):
            assert send_request(address, {"messages": make_chat("hello")}, **headers)[0] == 403


def test_many_requests_win_a_client_no_more_turns(monkeypatch):
    monkeypatch.setattr(scheduling, "TIME_SLICE", 0)
    monkeypatch.setattr(scheduling, "LONG_TIME_SLICE", float("inf"))
    order = []

    async def reply(client, name):
        async for _ in client.run_time_sliced(order.append(name) for _ in range(20)):
            pass

    async def everyone():
        greedy, modest = scheduling.Client(), scheduling.Client()
        await asyncio.gather(*(reply(greedy, "greedy") for _ in range(10)), reply(modest, "modest"))

    asyncio.run(everyone())
    assert len(order) == 220 and order[:44].count("modest") == 20


def test_an_ipv6_network_is_one_client():
    keys = map(
        scheduling.get_client_key, ["2001:db8::1", "2001:db8::2", "2001:db8:0:1::1", "::ffff:192.0.2.1", "192.0.2.1"]
    )
    assert list(keys) == ["2001:db8::/64", "2001:db8::/64", "2001:db8:0:1::/64", "192.0.2.1", "192.0.2.1"]


def make_endless(bot, monkeypatch):
    """From now on, the reply to "go on" never ends. The queue hears when one starts and when it is dropped."""
    events, stream = queue.Queue(), bot.stream

    def endless():
        events.put("started")
        try:
            yield from itertools.repeat(Piece(""))
        finally:
            events.put("dropped")

    monkeypatch.setattr(
        bot, "stream", lambda messages: Stream(endless()) if messages[-1].content == "go on" else stream(messages)
    )
    return events


@pytest.mark.parametrize("streamed", [False, True])
def test_a_dropped_request_stops_generating(bot, monkeypatch, streamed):
    events = make_endless(bot, monkeypatch)
    with serve_app(make_app(bot, "shop")) as address:
        with open_connection(address) as connection:
            connection.request("POST", COMPLETIONS, json.dumps({"messages": make_chat("go on"), "stream": streamed}))
            assert events.get(timeout=60) == "started"
        assert events.get(timeout=60) == "dropped"


def test_a_client_with_too_many_requests_waits_and_the_others_do_not(bot, monkeypatch):
    monkeypatch.setattr(scheduling, "MAX_REQUESTS", 3)
    events = make_endless(bot, monkeypatch)
    with serve_app(make_app(bot, "shop")) as address, ExitStack() as open_requests:
        for _ in range(3):
            connection = open_requests.enter_context(open_connection(address))
            connection.request("POST", COMPLETIONS, json.dumps({"messages": make_chat("go on")}))
            assert events.get(timeout=60) == "started"
        status, headers, body = send_request(address, {"messages": make_chat("hello")})
        assert (status, headers["Retry-After"], json.loads(body)["error"]["type"]) == (429, "1", "rate_limit_error")
        assert (
            fetch_reply(address, "when do you open", **{"X-Forwarded-For": "192.0.2.7"}) == HOURS
        )  # as a proxy says it
        open_requests.close()
        assert [events.get(timeout=60) for _ in range(3)] == ["dropped"] * 3
        assert fetch_reply(address, "when do you open") == HOURS


def test_a_running_server_takes_up_only_a_whole_and_finished_bot(shop_directory, bot, tmp_path, caplog):
    directory = copy_bot(shop_directory, tmp_path / "shop")

    def save(fallback, **private_files):
        save_bot(directory, dataclasses.replace(bot.files, fallback=fallback), private_files)

    with serve_app(make_app(LiveBot(directory), "shop")) as address:
        save("Second.")
        assert fetch_reply(address, "zzxq vvkj") == "Second."
        save("Third.", **{RESUME: b"{}"})  # a checkpoint of a run that goes on
        assert fetch_reply(address, "zzxq vvkj") == "Second."
        save("Third.", **{RESUME: b""})
        assert fetch_reply(address, "zzxq vvkj") == "Third."

        (directory / MANIFEST).write_text("{")
        assert [fetch_reply(address, "zzxq vvkj") for _ in range(2)] == ["Third."] * 2
        assert caplog.text.count("the earlier one goes on answering") == 1
        shutil.rmtree(directory)
        assert fetch_reply(address, "zzxq vvkj") == "Third."
        save("Fourth.")
        assert fetch_reply(address, "zzxq vvkj") == "Fourth."
