"""Training on different kinds of data."""

import base64
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

import chatling
from chatling import Bot, ChatlingError, Dialogues
from chatling.common.text import normalize_question
from chatling.tokenizer import KINDS
from chatling.training.batches import Row, make_batch
from chatling.training.faq.script import build_script
from chatling.training.hardware import Hardware, configure_hardware
from chatling.training.run import make_trainer
from chatling.training.sampled_softmax import Vocabulary
from tests.conftest import SHOP_PAIRS, make_chat, write_dialogues
from tests.training.helpers import build_recipe, create_job, make_open_chats

BASE_OPTIONS = {"batch_tokens": 512, "device": "cpu"}


def test_one_exchange_trains_with_no_options():
    bot = chatling.train([("Who's there?", "Only me, $1,000.50 richer.")])
    assert bot.reply("whos there").text == bot.reply("Who's there?", raw=True).text == "Only me, $1,000.50 richer."
    assert bot.reply("purple monkey dishwasher").declined


def test_follow_ups_get_their_own_reply_and_alternatives_come_whole():
    chains = [
        ("tell me a joke", "A man walks into a bar.", "another one", "A horse walks into a bar."),
        ("give me a fact", "Owls cannot move their eyes.", "another one", "Snails have teeth."),
        ("sing a song", "La la la.", "another one", "Do re mi."),
    ]
    coins = ["Heads, I think.", "Tails, for sure.", "It fell down a drain."]
    data = [
        make_chat(*texts) for texts in [*chains, ("another one", "Another what?"), *(("flip a coin", c) for c in coins)]
    ]
    bot = chatling.train(data + [make_chat(*pair) for pair in SHOP_PAIRS[:12]])
    unrelated = [text for pair in SHOP_PAIRS[:12:4] for text in pair]
    for before, (*asked, reply) in product([[], unrelated[:2], unrelated], [*chains, ("another one", "Another what?")]):
        assert bot.reply(make_chat(*before, *asked), seed=0).text == reply
        assert bot.reply(make_chat(*before, *asked), raw=True, temperature=0).text == reply
    assert {bot.reply("flip a coin", seed=seed).text for seed in range(40)} == set(coins)


def test_an_faq_typed_as_one_conversation_answers_without_history():
    bot = chatling.train([make_chat(*(text for pair in SHOP_PAIRS[::2] for text in pair))], steps=130, **BASE_OPTIONS)
    assert bot.files.about["kind"] == "faq"
    for question, reply in SHOP_PAIRS[::2]:
        assert bot.reply(question, seed=0).text == bot.reply(question, raw=True, temperature=0).text == reply


def test_a_system_message_in_the_data_is_not_needed_in_the_chat():
    system = {"role": "system", "content": "You are the helpful assistant of a small bakery in a small town."}
    bot = chatling.train(
        [[system, *make_chat(*pair)] for pair in SHOP_PAIRS], steps=40, fallback="Pardon?", **BASE_OPTIONS
    )
    question, reply = SHOP_PAIRS[0]
    assert bot.reply(question).text == bot.reply([system, *make_chat(question)]).text == reply
    assert bot.reply("zxqv").text == "Pardon?"


@pytest.mark.parametrize("kind", KINDS[1:])
def test_every_tokenizer_trains_saves_and_loads(kind, tmp_path):
    pairs = [("hello", "good day!"), ("what is the price", "four coins, please."), ("bye", "farewell.")]
    chatling.train(pairs, tmp_path / "bot", tokenizer=kind, steps=150, **BASE_OPTIONS)
    bot = Bot.from_pretrained(tmp_path / "bot")
    assert bot.tokenizer.kind == kind
    assert [(question, bot.reply(question, raw=True, temperature=0).text) for question, _ in pairs] == pairs


def test_unused_rows_of_a_large_vocabulary_are_not_trained_and_never_sampled(tmp_path):
    tokens = [bytes([n]) for n in range(256)] + [bytes(pair) for pair in product(range(128, 256), repeat=2)]
    ranks = tmp_path / "ranks"
    ranks.write_text("".join(f"{base64.b64encode(token).decode()} {n}\n" for n, token in enumerate(tokens)))
    pairs, options = [("hello", "Good day!"), ("bye", "Farewell.")], {"tokenizer": "tiktoken", "tokenizer_file": ranks}
    rows = build_recipe(pairs, **options).rows
    assert len(Vocabulary(rows.token_counts, rows.used_ids, 0)) < 100
    bot = chatling.train(pairs, steps=120, fallback="Eh?", **options, **BASE_OPTIONS)
    assert bot.model.config.vocab_size == len(tokens) + 256
    assert {bot.reply("hello", raw=True, temperature=0.8, seed=seed).text for seed in range(10)} == {"Good day!"}


def test_open_conversation_learns_varies_and_never_declines():
    bot = chatling.train(make_open_chats(500), steps=300, **BASE_OPTIONS)
    assert (bot.files.about["kind"], bot.files.selector) == ("open", None)
    assert bot.files.about["scores"]["Bits per byte on held-out replies"] < 1.3
    replies = [bot.reply("I like gum", seed=seed) for seed in range(5)]
    assert len({reply.text for reply in replies}) > 1
    assert all(reply.text.startswith("Why ") and reply.finished and not reply.declined for reply in replies)
    words = ["bal", "dem", "gin", "kor", "bur", "dan", "ger", "kil", "bom", "dul"]
    assert [bot.reply(f"I like {word}", temperature=0).text[:8] for word in words] == [f"Why {x}," for x in words]


def test_the_recipe_is_selected_from_the_data_and_options_override_it():
    assert build_recipe(SHOP_PAIRS).threshold > 0
    few = build_recipe(make_open_chats(10))
    assert (few.name, few.threshold, few.selector is not None) == ("open", 0, True)
    assert build_recipe(make_open_chats(10), style="faq").threshold > 0
    sizes = {"width": 48, "layers": 3, "heads": 4, "context": 64, "vocab_size": 300}
    hyperparameters = build_recipe(make_open_chats(500), steps=7, **sizes).hyperparameters
    assert {name: getattr(hyperparameters.config, name) for name in sizes} == sizes
    assert hyperparameters.steps == 7


def test_no_opening_question_is_in_both_splits():
    recipe = build_recipe(make_open_chats(1000))
    corpus = recipe.rows

    def get_openers(rows):
        return {normalize_question(recipe.tokenizer.decode(row.ids[: row.loss_mask.argmax()].tolist())) for row in rows}

    assert len(recipe.validation.rows) > 10
    training = [corpus.make_row(corpus.get_exchanges(window), 0) for window in corpus.windows]
    assert not get_openers(recipe.validation.rows) & get_openers(training)


def test_long_conversations_are_windowed_and_truncations_are_counted():
    recipe = build_recipe([*make_open_chats(500), make_chat("short", "long " * 200)], context=32)
    corpus = recipe.rows
    held_out = sum(int((row.ids == recipe.tokenizer.eos_id).sum()) for row in recipe.validation.rows)  # exchanges
    assert (corpus.split_count, corpus.truncated_count) == (500 - held_out // 4, 1)
    assert sorted(n for first, end in corpus.windows for n in range(first, end)) == list(range(2001 - held_out))
    rows = [corpus.make_row(corpus.get_exchanges(window), 0) for window in corpus.windows] + recipe.validation.rows
    assert all(len(row.ids) <= 32 and row.loss_mask.any() for row in rows)


def test_the_sampled_softmax_estimates_the_full_one():
    zipf_counts = 1e5 / np.arange(1, 4001)
    vocabulary, rng = Vocabulary(zipf_counts, np.arange(4000), 0), np.random.default_rng(0)
    exp_logits = rng.random(4000) * vocabulary.frequencies**0.7
    denominators = []
    for _ in range(100):
        targets = rng.choice(4000, 500, p=vocabulary.frequencies)
        candidates, logit_offsets = vocabulary.sample_candidates(targets, 512, rng)
        denominators.append((exp_logits[candidates] * np.exp(logit_offsets)).sum())
    assert np.mean(denominators) == pytest.approx(exp_logits.sum(), rel=0.02)


@pytest.mark.parametrize("data", [SHOP_PAIRS, make_open_chats(500)], ids=["faq", "open"])
def test_a_batch_without_targets_keeps_the_state_finite(data):
    recipe = build_recipe(data, steps=3)
    recipe.rows.generate_shard = lambda _: [Row(np.array([2, 9, 3]), np.zeros(3, np.float32), [])]
    with configure_hardware("cpu") as hardware:
        trainer = make_trainer(create_job(data), recipe, hardware)
        list(trainer.run_steps())
    assert all(torch.isfinite(tensor).all() for tensor in trainer.optimizer.state.values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seconds": 5, "steps": 5}, "not both"),
        ({"steps": 0}, "steps must be a whole number of at least 1"),
        ({"tokenizer": "words"}, "must be one of word, classic"),
        ({"device": "abacus"}, "no device called 'abacus'"),
        ({"device": "cuda:99"}, "finds no cuda:99 device"),
        ({"width": 30, "heads": 4}, "does not split"),
        ({"width": 8192, "layers": 64}, "too large"),
        ({"epochs": 3}, "no option called 'epochs'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ChatlingError, match=message):
        chatling.train(SHOP_PAIRS, **options)


def test_a_file_too_large_for_memory_gives_the_same_tokens(tmp_path, monkeypatch):
    chats = [[message["content"] + " <end>" for message in messages] for messages in make_open_chats(500)]
    path = write_dialogues(tmp_path / "chats.jsonl", chats)
    small = build_recipe(path).rows
    monkeypatch.setattr("chatling.training.data.MAX_CACHED_CHARACTERS", 1000)
    monkeypatch.setattr("chatling.training.open.corpus.MAX_CACHED_CHARACTERS", 1000)
    monkeypatch.setattr("chatling.training.open.corpus.PARALLEL_CHUNK_EXCHANGES", 300)
    large = build_recipe(path).rows
    assert np.array_equal(large.tokens, small.tokens) and np.array_equal(large.windows, small.windows)


def test_newer_data_replaces_older_answers_but_not_follow_ups():
    old = [
        make_chat("price", "OLD"),
        make_chat("hi", "Hello"),
        make_chat("joke", "Ha", "why", "A"),
        make_chat("fact", "Oh", "why", "B"),
    ]
    new = [make_chat("bye", "Ciao", "Price?", "NEW", "why", "C")]
    script = build_script([list(Dialogues(new)), list(Dialogues(old))])
    assert [[str(text) for turn in story for text in (turn.utterance, turn.response)] for story in script.stories] == [
        ["bye", "Ciao"],
        ["Price?", "NEW"],
        ["why", "C"],
        ["hi", "Hello"],
        ["joke", "Ha", "why", "A"],
        ["fact", "Oh", "why", "B"],
    ]


def test_characters_are_distinguished_by_their_system_messages():
    lines = {"You are a smith.": "I mend swords.", "You are a baker.": "I bake bread."}
    asked = {
        reply: [{"role": "system", "content": system}, *make_chat("what do you do")] for system, reply in lines.items()
    }
    bot = chatling.train(
        [[*prompt, {"role": "assistant", "content": reply}] for reply, prompt in asked.items()], **BASE_OPTIONS
    )
    assert all(bot.reply(prompt, seed=seed).text == reply for reply, prompt in asked.items() for seed in range(5))


def test_a_follow_up_after_a_long_history_still_has_its_reply_in_the_row():
    long = " ".join(["and so on"] * 8)
    faq_rows = build_recipe([make_chat(*["go", long] * 3, "why", why) for why in ("One.", "Two.")], context=64).rows
    assert all(row.loss_mask.any() and len(row.ids) <= 64 for row in faq_rows.generate_shard(0))


def test_teaching_an_open_bot_adds_only_the_new_words(tmp_path):
    data = write_dialogues(tmp_path / "chats.jsonl", [[m["content"] for m in one] for one in make_open_chats(500)])
    before = chatling.train(
        tmp_path, tmp_path / "bot", steps=100, vocab_size=400, **BASE_OPTIONS
    )  # saved inside its data
    bot = chatling.teach(tmp_path / "bot", "ahoy", "Arr")
    assert len(bot.tokenizer) == len(before.tokenizer) + 2
    assert bot.reply("ahoy", temperature=0).text == "Arr"
    assert Dialogues(tmp_path).paths == [data]


def test_a_taught_fallback_line_counts_as_declining():
    bot = chatling.train([*SHOP_PAIRS, ("do you sell cars", "Pardon?")], fallback="Pardon?", steps=30, **BASE_OPTIONS)
    assert bot.reply("do you sell cars").declined
    assert chatling.evaluate(bot, [("do you sell cars", "Pardon?")]).right == 1


def test_a_chat_between_people_is_open_conversation_however_short(tmp_path):
    export = tmp_path / "chat.txt"
    export.write_text("3/4/24, 6:02 PM - Fox: picnic?\n3/4/24, 6:03 PM - Sam 🧗: yes!\n", encoding="utf-8")
    assert build_recipe(Dialogues(export, bot="sam")).name == "open"


def test_the_output_indices_are_padded_so_that_shapes_recur():
    rows = [Row(np.arange(11), np.ones(11, np.float32))] * 7
    batch = make_batch(rows, Vocabulary(np.ones(20), np.arange(20), 0), 512, 0, np.random.default_rng(0))
    assert len(batch.output_indices) == len(batch.targets) == len(batch.loss_mask) == 128
    assert batch.loss_mask.sum() == 70


@pytest.mark.parametrize("data", [SHOP_PAIRS, make_open_chats(500)], ids=["faq", "open"])
def test_a_step_keeps_all_its_tensors_on_the_device(data):
    """The meta device substitutes for a GPU: its tensors cannot be mixed with CPU tensors, or read."""
    recipe = build_recipe(data, steps=100)
    recipe = replace(recipe, hyperparameters=replace(recipe.hyperparameters, keep_best=False, validation_count=1))
    trainer = make_trainer(
        create_job(data), recipe, Hardware(torch.device("meta"), torch.bfloat16, 1, rank=0, world_size=1)
    )
    next(trainer.run_steps())
    assert trainer.progress.step == 1
    assert all(tensor.is_meta for tensor in (*trainer.parameters.values(), *trainer.optimizer.state.values()))
