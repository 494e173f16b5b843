"""Plain text, warm starts from an open bot, and the report."""

import csv
import json
import math
import random
import shutil

import numpy as np
import pytest
import torch

import chatling
from chatling.cli import main
from chatling.cli.plot import plot_losses
from chatling.common.errors import ChatlingError
from chatling.common.messages import parse_prompt
from chatling.evaluation import compute_bits_per_byte
from chatling.pretrained.private import get_private_directory
from chatling.tokenizer import SPECIAL_TOKENS, Tokenizer
from chatling.training.batches import Row
from chatling.training.data import scan_conversations
from chatling.training.open.augment import TokenSplitter
from chatling.training.open.holdout import split_data
from chatling.training.open.recipe import estimate_novelty
from chatling.training.open.warm_start import add_new_tokens
from chatling.training.run import Interrupted
from tests.conftest import SHOP_PAIRS, make_chat, write_dialogues
from tests.training.helpers import RecordingObserver

SMALL_MODEL = {"width": 32, "layers": 1, "context": 64, "batch_tokens": 512, "device": "cpu"}
BASE_OPTIONS = {"steps": 30, "batch_tokens": 512, "device": "cpu"}
ANIMALS = {"cat": "purrs", "dog": "barks", "cow": "moos", "owl": "hoots", "bee": "hums", "hen": "clucks"}
LOCATIONS = ["barn", "field", "yard", "wood", "lane", "garden", "house", "meadow"]


def make_sentence(rng, animals=ANIMALS):
    animal = rng.choice(list(animals))
    return f"The {animal} {animals[animal]} in the {rng.choice(LOCATIONS)}."


def make_chats(count, seed=0, animals=ANIMALS):
    rng = random.Random(seed)
    return [[make_sentence(rng, animals) for _ in range(6)] for _ in range(count)]


def to_dialogues(conversations):
    return chatling.Dialogues([make_chat(*texts) for texts in conversations])


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    path, rng = tmp_path_factory.mktemp("text") / "farm.txt", random.Random(0)
    path.write_text("".join(make_sentence(rng) + "\n" for _ in range(1200)), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def text_bot(book):
    chatling.train(text=book, out=book.with_name("text"), steps=80, **SMALL_MODEL)
    return book.with_name("text")


@pytest.fixture(scope="module")
def open_bot(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bots") / "open"
    chatling.train(to_dialogues(make_chats(400)), directory, steps=100, style="open", **SMALL_MODEL)
    return directory


def has_same_weights(one, other):
    return all(torch.equal(tensor, other.model.state_dict()[name]) for name, tensor in one.model.state_dict().items())


def test_a_text_bot_continues_the_last_message_here_and_in_transformers(text_bot):
    from transformers import AutoTokenizer

    bot = chatling.Bot.from_pretrained(text_bot)
    assert bot.reply("The owl", temperature=0).text.startswith("hoots in the ")
    history = make_chat("The cat", "purrs", "The cow")
    assert bot.reply(history, temperature=0).text.startswith("moos in the ")
    reference = AutoTokenizer.from_pretrained(text_bot).apply_chat_template(history, add_generation_prompt=True)
    assert reference["input_ids"] == bot.encode_prompt(list(parse_prompt(history)), room=8)
    assert "continues" in (text_bot / "README.md").read_text(encoding="utf-8")
    with pytest.raises(ChatlingError, match="only continues text"):
        chatling.teach(text_bot, "hi", "hello")


@pytest.mark.parametrize("kind", ["classic", "sentencepiece", "tiktoken", "byte"])
def test_every_kind_of_tokenizer_reads_text(book, kind):
    observer = RecordingObserver()
    chatling.train(text=book, tokenizer=kind, steps=150, observer=observer, **SMALL_MODEL)
    (_, first), *_, (_, last) = observer.progress.validation_losses
    assert last < first


def test_each_document_and_each_row_starts_after_the_end_marker(book, tmp_path):
    observer = RecordingObserver()
    bot = chatling.train(text=[book, shutil.copy(book, tmp_path)], steps=1, observer=observer, **SMALL_MODEL)
    corpus, end = observer.recipe.rows, bot.tokenizer.eos_id
    assert corpus.tokens[0] == end and corpus.token_counts[end] == 2
    rows = corpus.generate_shard(0)
    assert all(row.ids[0] == end and len(row.ids) <= 65 for row in rows)
    assert all(bot.tokenizer.decode(row.ids.tolist()).startswith("The ") for row in rows if len(row.ids) > 20)
    held_out_count = sum(len(row.ids) - 1 for row in corpus.validation_rows)
    assert len(corpus.tokens) + held_out_count == 2 + 2 * len(bot.tokenizer.encode(book.read_text()))


def test_text_and_dialogues_in_one_command(book, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = write_dialogues(tmp_path / "talk.jsonl", make_chats(40, animals={"cat": "purrs"}))
    flags = [word for name, value in SMALL_MODEL.items() for word in (f"--{name.replace('_', '-')}", str(value))]
    main(["train", str(data), "--text", str(book), "--steps", "120", *flags])
    output = capsys.readouterr()
    assert (
        "plain text from farm.txt" in output.err and "then the dialogues" in output.err and "o held out" in output.out
    )
    bot = chatling.Bot.from_pretrained(tmp_path / "checkpoints" / "talk")
    assert bot.reply("The cat purrs in the barn.", temperature=0).text in {
        f"The cat purrs in the {p}." for p in LOCATIONS
    }


@pytest.mark.parametrize(("with_dialogues", "stop_step"), [(False, 7), (True, 7), (True, 25)])
def test_a_run_on_text_resumes_bit_for_bit(book, tmp_path, with_dialogues, stop_step):
    data = write_dialogues(tmp_path / "talk.jsonl", make_chats(40)) if with_dialogues else None
    uninterrupted = chatling.train(data, text=book, steps=30, **SMALL_MODEL)
    with pytest.raises(Interrupted):
        chatling.train(
            data, tmp_path / "bot", text=book, steps=30, observer=RecordingObserver(stop_step), **SMALL_MODEL
        )
    resumed = chatling.train(out=tmp_path / "bot", resume=True)
    assert has_same_weights(uninterrupted, resumed) and resumed.tokenizer.format == uninterrupted.tokenizer.format


def test_changed_or_unusable_text_is_refused(book, tmp_path):
    path = tmp_path / "own.txt"
    path.write_bytes(book.read_bytes())
    with pytest.raises(Interrupted):
        chatling.train(out=tmp_path / "bot", text=path, steps=9, observer=RecordingObserver(1), **SMALL_MODEL)
    path.write_bytes(book.read_bytes().replace(b"cat", b"rat", 1))
    with pytest.raises(ChatlingError, match="text or the dialogues have changed"):
        chatling.train(out=tmp_path / "bot", resume=True)
    with pytest.raises(ChatlingError, match="no use for --text"):
        chatling.train(SHOP_PAIRS, text=path, style="faq")
    path.write_text("Too short.")
    with pytest.raises(ChatlingError, match="The text has only"):
        chatling.train(text=path)


@pytest.mark.parametrize("base", ["text_bot", "open_bot"])
def test_a_warm_start_learns_a_small_file_and_stays_open(request, base, tmp_path):
    start, observer = request.getfixturevalue(base), RecordingObserver()
    animals = {"wolverine": "growls", "nightingale": "warbles"}
    bot = chatling.train(
        to_dialogues(make_chats(60, animals=animals)), tmp_path, start=start, observer=observer, **BASE_OPTIONS
    )
    assert bot.files.selector is None and not chatling.Bot.from_pretrained(tmp_path).tokenizer.format.continues
    assert len(bot.tokenizer.encode(" wolverine")) == 1 and "Before this run" in observer.report_text
    unseen = to_dialogues(make_chats(10, seed=1, animals=animals))
    assert compute_bits_per_byte(bot, unseen) < compute_bits_per_byte(chatling.Bot.from_pretrained(start), unseen) / 2

    rows = list(csv.DictReader((get_private_directory(tmp_path) / "losses.csv").read_text().splitlines()))
    assert rows[0]["step"] == "0" and not rows[0]["training_loss"] and rows[-1]["step"] == "30"
    assert float(rows[-1]["held_out_loss"]) < float(rows[0]["held_out_loss"]) and float(rows[-1]["training_loss"])


def test_a_warm_start_never_saves_weights_that_score_worse(open_bot):
    observer = RecordingObserver()
    bot = chatling.train(
        to_dialogues(make_chats(60, seed=2)), start=open_bot, learning_rate=3, observer=observer, **BASE_OPTIONS
    )
    assert has_same_weights(bot, chatling.Bot.from_pretrained(open_bot)) and "did not improve" in observer.report_text


def test_novelty_falls_as_the_starting_bot_predicts_the_data_better():
    pairs = [("", text) for texts in make_chats(100) for text in texts]
    assert estimate_novelty(0.1, pairs) == 0 and estimate_novelty(4.0, pairs) == 1


@pytest.mark.parametrize("animals", [ANIMALS, {"wolverine": "growls"}])
def test_a_warm_start_resumes_bit_for_bit(open_bot, tmp_path, animals):
    data = write_dialogues(tmp_path / "talk.jsonl", make_chats(60, animals=animals))
    uninterrupted = chatling.train(data, start=open_bot, **BASE_OPTIONS)
    with pytest.raises(Interrupted):
        chatling.train(data, tmp_path / "bot", start=open_bot, observer=RecordingObserver(11), **BASE_OPTIONS)
    assert has_same_weights(uninterrupted, chatling.train(out=tmp_path / "bot", resume=True))


def test_one_exchange_keeps_an_open_bot_open_and_says_why_there_is_no_score(open_bot):
    observer = RecordingObserver()
    bot = chatling.train(SHOP_PAIRS[:1], start=open_bot, observer=observer)
    assert bot.reply("The dog barks in the yard.", temperature=0).text.startswith("The ")
    assert "No held-out loss: there are too few" in observer.report_text


def test_a_text_bot_is_a_warm_start_for_an_faq(text_bot):
    bot = chatling.train(SHOP_PAIRS, start=text_bot, style="faq", **BASE_OPTIONS)
    assert bot.reply("when do you open").text == SHOP_PAIRS[0][1] and not bot.tokenizer.format.continues


@pytest.mark.parametrize("base", ["text_bot", "open_bot"])
def test_a_sheet_trained_from_an_open_bot_gives_the_sheets_answers(request, base, save):
    sheet = save("faq.csv", "question,answer\nwhen do you open,At nine.\nwhere are you,On Mill Lane.\n")
    bot = chatling.train(sheet, start=request.getfixturevalue(base), steps=2, device="cpu")
    assert bot.files.about["kind"] == "faq"
    assert bot.reply("when do you open").text == "At nine."
    assert bot.reply("where are you").text == "On Mill Lane."


def test_held_out_text_that_is_all_unknown_tokens_has_a_finite_score(save):
    path = save("words.txt", " ".join(f"word{index}" for index in range(3000)))
    bot = chatling.train(text=path, tokenizer="classic", vocab_size=len(SPECIAL_TOKENS) + 1, steps=2, **SMALL_MODEL)
    assert math.isfinite(bot.files.about["scores"]["Bits per byte on held-out text"])


def test_a_new_word_starts_at_the_mean_of_its_pieces(open_bot):
    bot = chatling.Bot.from_pretrained(open_bot)
    grown = bot.tokenizer.grow([("catbird", "")], 1)
    model, pieces = add_new_tokens(bot.model, bot.tokenizer, grown), bot.tokenizer.encode(" catbird")
    (word,) = grown.encode(" catbird")
    assert torch.allclose(model.embedding[word], bot.model.embedding[pieces].mean(0))
    assert torch.equal(model.head[:word], bot.model.head)


def test_split_tokens_spell_the_same_text_under_the_same_mask():
    text = " ".join(make_chats(1)[0])
    tokenizer = Tokenizer.build([text, "purring barking barns yards"])
    ids = np.array(tokenizer.encode(text))
    row = Row(ids, (np.arange(len(ids)) >= 7).astype(np.float32))
    (split,) = TokenSplitter(tokenizer, probability=1)([row], 1, np.random.default_rng(0))
    assert len(split.ids) > len(ids) and tokenizer.decode(split.ids.tolist()) == text
    assert tokenizer.decode(split.ids[split.loss_mask > 0].tolist()) == tokenizer.decode(ids[7:].tolist())


def test_one_long_conversation_is_split_into_disjoint_segments():
    data = scan_conversations(to_dialogues([[f"message {n}" for n in range(1000)]]))
    split = split_data(data, 0.1)
    held_out = {pair for segment in split.validation_segments for pair in segment}
    training = {pair for segment in split.iterate_training_segments(data.conversations) for pair in segment}
    assert 30 < len(held_out) <= 55 and len(held_out | training) == 500 and not held_out & training


def test_the_plot_has_both_curves():
    plot = plot_losses([(10, 4.0), (50, 2.0), (100, 1.0)], [(50, 3.0), (100, 4.0)]).splitlines()
    assert plot[0].startswith(" 4.00 │") and plot[0].endswith("o") and plot[7].endswith("·")
    assert plot[-1].split() == ["·", "training", "1.00", "o", "held", "out", "4.00"]
    assert "training 2.00" in plot_losses([(1, 2.0)], [])


def test_eval_puts_several_bots_side_by_side(open_bot, shop_directory, shop_file, capsys):
    main(["eval", str(open_bot), str(shop_directory), str(shop_file)])
    heading, right, *_ = capsys.readouterr().out.splitlines()
    assert heading.split() == [str(open_bot), str(shop_directory)] and right.split()[1:] == [
        "0",
        "0.0%",
        "32",
        "100.0%",
    ]
    main(["eval", str(open_bot), str(shop_directory), str(shop_file), "--json"])
    assert [json.loads(line)["right"] for line in capsys.readouterr().out.splitlines()] == [0, 32]
