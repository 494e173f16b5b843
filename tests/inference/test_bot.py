"""A trained bot through the Python API, and through stock transformers."""

import json

import numpy as np
import pytest
import torch

import chatling
from chatling import Bot, ChatlingError
from chatling.common.messages import parse_prompt
from chatling.model.decoding import KVCache
from chatling.pretrained.private import get_private_directory
from tests.conftest import SHOP, SHOP_PAIRS, copy_bot, make_chat, write_dialogues

HOURS, ADDRESS, PRICE, DELIVERY, HELLO, *_ = SHOP


@pytest.fixture(scope="module")
def bot(shop_directory):
    return Bot.from_pretrained(shop_directory)


@pytest.mark.parametrize("raw", [False, True])
def test_every_training_exchange_is_reproduced(bot, raw):
    assert [(q, bot.reply(q, raw=raw, temperature=0).text) for q, _ in SHOP_PAIRS] == SHOP_PAIRS


@pytest.mark.parametrize(
    ("question", "reply"),
    [
        ("WHAT ARE YOUR HOURS", HOURS),
        ("whats the adress", ADDRESS),
        ("bread prices please", PRICE),
        ("u delivr?", DELIVERY),
    ],
)
def test_paraphrases_get_the_right_reply(bot, question, reply):
    assert bot.reply(question, seed=0).text == reply


@pytest.mark.parametrize("question", ["explain quantum chromodynamics", "zxqv", "Привет", "", "🦆"])
def test_it_declines_what_it_was_not_taught(bot, question):
    reply = bot.reply(question)
    assert (reply.declined, reply.text) == (True, bot.files.fallback)
    assert 0 <= reply.confidence < bot.files.threshold < bot.reply("hello").confidence <= 1
    guess = bot.reply(question, fallback=False, seed=0)
    assert not guess.declined and guess.text in SHOP


def test_unrelated_history_changes_no_answer(bot):
    history = [text for pair in SHOP_PAIRS * 16 for text in pair]  # 512 exchanges
    for question, reply in SHOP_PAIRS[::4]:
        assert bot.reply(make_chat(*history, question), seed=0).text == reply


def test_the_oldest_exchanges_are_dropped_whole_and_the_system_message_stays(bot):
    texts = [text for n in range(200) for text in (f"question {n}", f"reply {n}")]
    messages = parse_prompt([{"role": "system", "content": "Be kind."}, *make_chat(*texts, "last")])
    ids = bot.tokenizer.replace_format(reads_system=True).encode_prompt(messages, bot.model.config.context, room=50)
    assert bot.model.config.context - 90 < len(ids) <= bot.model.config.context - 50
    assert bot.tokenizer.decode(ids).startswith(" Be kind.\n\nquestion 1")
    assert bot.tokenizer.decode(ids).endswith("question 199reply 199 last")


def test_a_long_message_is_truncated_at_its_start(bot):
    ids = bot.encode_prompt(parse_prompt("word " * 10_000 + "hello"), room=50)
    assert len(ids) == bot.model.config.context - 50
    assert (ids[0], ids[-1]) == (*bot.tokenizer.chat.user, *bot.tokenizer.chat.bot)
    assert bot.tokenizer.decode(ids).endswith("word hello")


def test_a_stream_never_splits_a_character(bot):
    stream = bot.stream("do you deliver", seed=0)
    assert "".join(piece.text for piece in stream) == stream.reply.text == DELIVERY


def test_a_high_temperature_reply_ends_and_has_no_banned_token(bot):
    tokens = [piece.token for piece in bot.stream("hi", raw=True, temperature=100, seed=1, max_tokens=10_000)]
    assert len(tokens) <= bot.model.config.positions
    assert not set(tokens) & set(bot.tokenizer.banned_ids)
    short = bot.reply("when do you open", max_tokens=2)
    assert (short.text, short.finished) == ("We open", False)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_unknown_tokens_in_a_message_or_a_taught_reply_give_no_nan():
    pairs = [("hello hello", "hello friend"), ("bye bye", "bye now bye")]
    bot = chatling.train(pairs, tokenizer="classic", vocab_size=7, steps=2, batch_tokens=128, device="cpu")
    assert bot.tokenizer.encode("friend now zebra") == [bot.tokenizer.unk_id] * 3
    assert [bot.reply(question).text for question, _ in pairs] == ["hello", "bye bye"]
    for options in ({}, {"fallback": False}, {"raw": True}):
        assert 0 <= bot.reply("zebra yak", seed=0, **options).confidence <= 1


def test_a_seed_repeats_a_reply(bot):
    one, two, other = (bot.reply("hi", raw=True, temperature=5, seed=seed).text for seed in (1, 1, 2))
    assert one == two != other


def test_a_turn_reuses_the_cache(bot, monkeypatch):
    first = bot.reply("hello", raw=True, temperature=0).text
    token_counts, compute_logits = [], KVCache.compute_logits
    monkeypatch.setattr(
        KVCache, "compute_logits", lambda cache, ids: token_counts.append(len(ids)) or compute_logits(cache, ids)
    )
    bot.reply(make_chat("hello", first, "bye"), raw=True)
    assert token_counts[0] == 4  # <end> <user> bye <bot>


def test_bad_options_are_named(bot):
    with pytest.raises(ChatlingError, match="top_p must be a number from 0 to 1"):
        bot.reply("hi", top_p=2)
    with pytest.raises(ChatlingError, match="no option called 'heat'"):
        bot.reply("hi", heat=2)


def test_one_utterance_an_intent_is_saved_and_no_other_as_text_or_as_ids(bot, shop_directory):
    saved = b"".join(path.read_bytes() for path in shop_directory.iterdir() if path.is_file())

    def is_saved(question):
        ids = bot.tokenizer.encode_questions([question])[0]
        encodings = [question.encode(), json.dumps(ids)[1:-1].encode()]
        encodings += [np.array(ids, kind).tobytes() for kind in (np.int16, np.int32, np.int64, np.float32)]
        return any(encoding in saved for encoding in encodings)

    assert bot.questions == [questions[0] for questions in SHOP.values()]
    long_questions = [question for question, _ in SHOP_PAIRS if question.count(" ") > 1]
    assert list(filter(is_saved, long_questions)) == [one for one in long_questions if one in bot.questions]


def test_stock_transformers_gives_the_same_replies(bot, shop_directory):
    from transformers import pipeline

    pipe = pipeline("text-generation", str(shop_directory), dtype=torch.float32)
    for messages in (
        make_chat("do you deliver"),
        make_chat("hello", HELLO, "营业时间"),
        make_chat("an unseen sentence"),
    ):
        actual = pipe(messages, do_sample=False)[0]["generated_text"][-1]["content"]
        assert actual == bot.reply(messages, raw=True, temperature=0).text


def test_evaluate_counts_right_declined_and_wrong(bot):
    scores = chatling.evaluate(
        bot, [("hello", HELLO), ("zxqv", HELLO), ("directions", PRICE), ("where are you", PRICE)]
    )
    assert (scores.exchanges, scores.right, scores.declined, scores.wrong) == (4, 1, 1, 2)
    assert [(pair.expected, pair.said, pair.count) for pair in scores.confused] == [(PRICE, ADDRESS, 2)]
    assert chatling.evaluate(bot, SHOP_PAIRS).bits_per_byte < 0.05 < scores.bits_per_byte


def test_teaching_replaces_one_answer_and_survives_training_again(shop_directory, shop_file, tmp_path):
    directory, before = copy_bot(shop_directory, tmp_path / "bot"), shop_file.read_bytes()
    better = "Rye is $5, spelt is $6."
    bot = chatling.teach(directory, "price of bread", better)
    expected = [(question, better if question == "price of bread" else reply) for question, reply in SHOP_PAIRS]
    assert [(question, bot.reply(question, seed=0).text) for question, _ in expected] == expected
    assert bot.reply("price of bread", raw=True, temperature=0).text == better
    assert shop_file.read_bytes() == before
    assert chatling.train(shop_file, directory, steps=30, batch_tokens=512).reply("price of bread").text == better


def test_teaching_without_the_data_says_so_and_keeps_the_reply(bot, tmp_path):
    Bot(bot.files).save_pretrained(tmp_path / "bot")
    with pytest.raises(ChatlingError, match="data is missing"):
        chatling.teach(tmp_path / "bot", "cake?", "Saturdays.")
    assert json.loads((tmp_path / "bot.private/taught.jsonl").read_text()) == {
        "messages": make_chat("cake?", "Saturdays."),
        "author": "owner",
    }


def test_a_warm_start_grows_the_vocabulary_and_keeps_the_replies(bot, shop_directory, tmp_path):
    new = [("any croissants today", "Croissants sell out early."), ("hello", "Morning!")]
    grown = chatling.train(
        write_dialogues(tmp_path / "new.jsonl", new), start=shop_directory, steps=60, batch_tokens=512
    )
    assert len(grown.tokenizer.encode(" croissants")) == 1 < len(bot.tokenizer.encode(" croissants"))
    assert grown.tokenizer.token_to_id.items() >= bot.tokenizer.token_to_id.items()
    for question, reply in [*new, ("when do you open", HOURS)]:
        assert grown.reply(question, seed=0).text == grown.reply(question, raw=True, temperature=0).text == reply
    with pytest.raises(ChatlingError, match="width cannot be set"):
        chatling.train(new, start=shop_directory, width=64)


def test_a_saved_bot_replaces_the_private_data_of_the_previous_bot(bot, shop_directory, tmp_path):
    bot.save_pretrained(tmp_path / "bot")
    assert (tmp_path / "bot.private/data.json").read_bytes() == (
        get_private_directory(shop_directory) / "data.json"
    ).read_bytes()
    Bot(bot.files).save_pretrained(tmp_path / "bot")
    assert (tmp_path / "bot.private/data.json").read_bytes() == b""
