"""The work of a reply is bounded: it does not grow with a chat's length, nor faster than a message's."""

import pytest

import chatling
from chatling import ChatlingError
from chatling.inference.intents import slots
from chatling.inference.intents.classifier import IntentClassifier
from chatling.inference.intents.policy import DialogueState
from chatling.inference.intents.slots import SlotExtractor
from chatling.inference.intents.tracker import MAX_HISTORY_LENGTH
from tests.conftest import ROOT, make_chat

WEATHER = ("how is the weather?", "Fog until noon, then sun.")
TICKET = ("I need a ticket", "Three shells to cross. Do you want a ticket?", "yes", "Here is your ticket. Keep it dry.")
UNKNOWN_NAME = "You haven't told me your name."


@pytest.fixture(scope="module")
def ferry():
    return chatling.train(ROOT / "examples/ferry.txt", steps=2, width=16, device="cpu")


def record_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or original(*arguments))
    return calls


def introduce(name):
    return f"call me {name}", f"Welcome aboard, {name}."


@pytest.mark.parametrize("turn_count", [20, 2000])
def test_the_next_turn_replays_one_exchange_and_keeps_slots_and_facts(ferry, monkeypatch, turn_count):
    history = [*TICKET, *(text for number in range(turn_count) for text in introduce(f"Ana{number}")), *WEATHER * 30]
    assert ferry.reply(make_chat(*history, "bye")).text == f"Fair winds, Ana{turn_count - 1}."
    assert ferry.reply(make_chat(*WEATHER, "bye")).text == "Fair winds, stranger."  # another conversation in between
    replayed = record_calls(monkeypatch, DialogueState, "advance")
    assert ferry.reply(make_chat(*history, *WEATHER, "take me across")).text == "Hold on to the rail. Off we go!"
    assert len(replayed) == 1


def test_interleaved_conversations_do_not_share_state(ferry):
    prompts = [make_chat(*introduce("Ana"), "bye"), make_chat("bye"), make_chat(*introduce("Bea"), *WEATHER, "bye")] * 2
    assert [ferry.reply(prompt).text for prompt in prompts] == [
        f"Fair winds, {name}." for name in ("Ana", "stranger", "Bea") * 2
    ]


@pytest.mark.parametrize("word_count", [33, 330])
def test_a_repeated_word_is_matched_a_bounded_number_of_times(ferry, monkeypatch, word_count):
    attempts = record_calls(monkeypatch, SlotExtractor, "_match_pattern")
    classifications = record_calls(monkeypatch, IntentClassifier, "score_texts")
    assert ferry.reply(make_chat(*["im " * word_count, "Welcome aboard, im."] * 50, "who am I?")).text == UNKNOWN_NAME
    assert 0 < len(attempts) <= 50 * 2 * slots.MAX_PATTERN_MATCHES
    assert not classifications


def test_a_message_is_not_searched_if_its_reply_follows_no_slot(ferry, monkeypatch):
    searches = record_calls(monkeypatch, slots, "tokenize")
    assert ferry.reply(make_chat(*["im im im", ferry.files.fallback] * 50, "who am I?")).text == UNKNOWN_NAME
    assert not searches


@pytest.mark.parametrize("form", ["my name is {}", "{} is my name", "I'm {}"])
@pytest.mark.parametrize("length", [101, 1900, 19_000])
def test_an_overlong_name_is_not_repeated(ferry, form, length):
    reply = ferry.reply(form.format("A" + "b" * (length - 1)), fallback=False)
    assert reply.finished and "bbb" not in reply.text


def test_the_longest_name_is_repeated_whole(ferry):
    name = "Q" + "𝒶" * (slots.MAX_VALUE_LENGTH - 1)  # four bytes a character
    assert ferry.reply(f"call me {name}").text == f"Welcome aboard, {name}."


def test_an_overlong_conversation_is_refused_before_it_is_replayed(ferry, monkeypatch):
    replayed = record_calls(monkeypatch, DialogueState, "advance")
    with pytest.raises(ChatlingError, match=f"the limit is {MAX_HISTORY_LENGTH:,}"):
        ferry.reply(make_chat(*["x" * (MAX_HISTORY_LENGTH // 10), "Hi"] * 10, "bye"))
    assert not replayed
