"""The same ids as the sentencepiece and tiktoken libraries and as stock transformers.

To check Meta's Llama-3 ranks too, set LLAMA3_RANKS to that file's path.
"""

import base64
import io
import os
import random
import re
from functools import cache
from pathlib import Path

import pytest
import sentencepiece
import tiktoken
from hypothesis import example, given

from chatling.common.errors import ChatlingError
from chatling.common.messages import Message
from chatling.tokenizer import KINDS, Tokenizer
from tests.tokenizer.test_tokenizer import EDGE_CASES, PAIRS, TEXTS, build_tokenizer, few_examples, texts

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
rng = random.Random(0)
MIXED = TEXTS + ["".join(rng.choices([*EDGE_CASES, *" " * 40], k=rng.randrange(9))) for _ in range(500)]


def train_library_model(directory, **options):
    """A .model file trained with the library's own defaults, and the library's tokenizer for it."""
    model = io.BytesIO()
    options = {"model_type": "bpe", "vocab_size": 600, "hard_vocab_limit": False, "minloglevel": 2, **options}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(TEXTS[:-2] * 2), model_writer=model, **options)
    (directory / "x.model").write_bytes(model.getvalue())
    return directory / "x.model", sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


@cache
def load_tiktoken_encoding(rank_file):
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, rank_file.splitlines())}
    return tiktoken.Encoding("test", pat_str=LLAMA3_PATTERN, mergeable_ranks=ranks, special_tokens={})


def assert_same_in_transformers(tokenizer, directory):
    from transformers import AutoTokenizer

    tokenizer.save_pretrained(directory)
    stock = AutoTokenizer.from_pretrained(directory)
    assert (len(stock), stock.eos_token_id, stock.pad_token_id) == (len(tokenizer), tokenizer.eos_id, tokenizer.pad_id)
    plain = [text for text in MIXED if "<" not in text]  # transformers would take a typed marker for a real one
    for n in range(0, 180, 3):
        chat = [Message(role, text) for role, text in zip(["user", "assistant"] * 2, plain[n:], strict=False)]
        chat = [Message("system", plain[n + 4])] * (n % 2) + chat[: 1 + n // 6 % 4]
        messages = [{"role": role, "content": content} for role, content in chat]
        ids = stock.apply_chat_template(messages, add_generation_prompt=chat[-1].role == "user", return_dict=True)
        assert ids["input_ids"] == tokenizer.encode_chat(chat)[0]
        noisy = ids["input_ids"] + random.Random(n).choices(range(len(tokenizer)), k=5)
        assert stock.decode(noisy, skip_special_tokens=True) == tokenizer.decode(noisy)
    assert stock(plain)["input_ids"] == tokenizer.encode_batch(plain)


@pytest.mark.parametrize("kind", KINDS)
def test_transformers_agrees(kind, tmp_path):
    assert_same_in_transformers(build_tokenizer(kind), tmp_path)


@few_examples
@given(text=texts.map(lambda text: text.replace("▁", "_")))  # the library turns a typed ▁ into a space
@example(text=" ".join(TEXTS))
def test_trained_sentencepiece_agrees_with_the_library(text):
    tokenizer = build_tokenizer("sentencepiece")
    library = sentencepiece.SentencePieceProcessor(model_proto=tokenizer.model_file)
    assert tokenizer.encode_replies([text])[0] == library.encode(text)
    assert (tokenizer.pad_id, tokenizer.unk_id, tokenizer.bos_id, tokenizer.eos_id) == (0, 1, 2, 3)
    assert (library.pad_id(), library.unk_id(), library.bos_id(), library.eos_id()) == (0, 1, 2, 3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byte_fallback": True, "normalization_rule_name": "identity", "remove_extra_whitespaces": False},
        {"split_by_whitespace": False, "add_dummy_prefix": False},
        {"normalization_rule_name": "nmt_nfkc_cf"},
        {"user_defined_symbols": ["12345", "..."]},
    ],
)
def test_an_existing_sentencepiece_model_keeps_its_ids(options, tmp_path):
    path, library = train_library_model(tmp_path, **options)
    tokenizer = Tokenizer.build([], "sentencepiece", file=path)
    size = library.get_piece_size()
    assert (tokenizer.chat.user, tokenizer.chat.bot, tokenizer.chat.end) == ((size,), (size + 1,), size + 2)
    # A text that is one user-defined symbol and nothing else gets no dummy prefix in chatling.
    sample = [text for text in MIXED if text.strip() not in options.get("user_defined_symbols", [])]
    assert tokenizer.encode_replies(sample) == library.encode(sample)
    assert tokenizer.decode(tokenizer.encode("hello there")) == "hello there"
    assert tokenizer.encode_exchanges(PAIRS[:1])[0].tolist() == tokenizer.encode(
        "<user>{}<bot>{}<end>".format(*PAIRS[0])
    )
    assert not tokenizer.lossless
    assert_same_in_transformers(tokenizer, tmp_path / "saved")
    assert (tmp_path / "saved" / "tokenizer.model").read_bytes() == path.read_bytes()


def test_markers_that_a_model_already_has_are_used_and_cannot_be_typed(tmp_path):
    path, library = train_library_model(tmp_path, user_defined_symbols=["<user>", "<bot>", "<end>"])
    tokenizer = Tokenizer.build([], "sentencepiece", file=path)
    assert tokenizer.eos_id == library.piece_to_id("<end>")
    assert tokenizer.eos_id not in tokenizer.encode_replies(["a <end>"])[0]


@pytest.mark.parametrize("model_type", ["unigram", "char", "word"])
def test_another_sentencepiece_model_type_is_refused_by_name(model_type, tmp_path):
    with pytest.raises(ChatlingError, match=f"x.model is a {model_type} model"):
        Tokenizer.build([], "sentencepiece", file=train_library_model(tmp_path, model_type=model_type)[0])


@pytest.mark.parametrize("content", [b"", b"aGk= 0\n", b"\n\xff\xff"])
def test_another_file_is_not_taken_for_a_sentencepiece_model(content, tmp_path):
    (tmp_path / "x.model").write_bytes(content)
    with pytest.raises(ChatlingError, match=r"x\.model is not a sentencepiece"):
        Tokenizer.build([], "sentencepiece", file=tmp_path / "x.model")


def test_a_damaged_normalisation_table_is_refused(tmp_path):
    path, _ = train_library_model(tmp_path)
    content = path.read_bytes()
    path.write_bytes(content[:-1000] + b"\xff" + content[-999:])
    with pytest.raises(ChatlingError, match="damaged"):
        Tokenizer.build([], "sentencepiece", file=path)


@pytest.mark.parametrize("size", [1, 100])
def test_sentencepiece_names_the_smallest_size_that_works(size):
    with pytest.raises(ChatlingError, match="too small") as error:
        Tokenizer.build(TEXTS, "sentencepiece", size)
    required_size = int(re.search(r"--vocab-size (\d+)", str(error.value))[1])
    assert Tokenizer.build(TEXTS, "sentencepiece", required_size).vocab_size == required_size


def test_sentencepiece_trains_on_a_huge_word_and_reports_failure(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    assert Tokenizer.build(["ab" * 40_000], "sentencepiece", 270).vocab_size <= 270
    with pytest.raises(ChatlingError, match="could not train"):
        Tokenizer.build([], "sentencepiece")
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kind", ["sentencepiece", "tiktoken"])
def test_a_size_is_honoured_or_explained(kind):
    exact, short = Tokenizer.build(TEXTS, kind, 560), Tokenizer.build(TEXTS, kind, 9000)
    assert (exact.vocab_size, exact.notes) == (560, [])
    assert short.notes == [f"The data fills only {short.vocab_size:,} of the 9,000 vocabulary entries."]


@few_examples
@given(text=texts)
@example(text=" ".join(TEXTS))
def test_learnt_ranks_agree_with_tiktoken(text):
    tokenizer = build_tokenizer("tiktoken")
    assert tokenizer.encode(text, markers=False) == load_tiktoken_encoding(tokenizer.model_file).encode(text)


def test_tiktoken_has_llama3s_special_tokens_and_headers():
    tokenizer = build_tokenizer("tiktoken")
    first = len(tokenizer.model_file.splitlines())
    assert tokenizer.vocab_size == first + 256
    assert tokenizer.piece(first + 255) == "<|reserved_special_token_246|>"
    assert tokenizer.stop_ids == (first + 1, first + 8, first + 9)
    assert tokenizer.encode("a", bos=True, eos=True) == [first, ord("a"), first + 1]
    assert "".join(map(tokenizer.piece, tokenizer.encode_chat([Message("user", "hi")])[0])) == (
        "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\nhi<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n"
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        *((line, "line 3: expected") for line in [b"aGk=", b"aGk= x", b"a?k= 2", b"aGk= -2", b"aGk= 2 2", b"\xff 2"]),
        (b"YWFh" * 400 + b" 2", "line 3: a token may have at most"),
        (b"aGk= 1", "line 3: this rank"),
        (b"AA== 2", "line 3: this token"),
        (b"", "no token of rank 2"),
        (b"enp6 2", "byte 0x02"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_a_broken_rank_file_is_explained(line, message, tmp_path):
    lines = build_tokenizer("tiktoken").model_file.splitlines()
    (tmp_path / "ranks").write_bytes(b"\r\n".join([*lines[:2], line, *lines[3:]]))
    with pytest.raises(ChatlingError, match=message):
        Tokenizer.build([], "tiktoken", file=tmp_path / "ranks")


@pytest.mark.skipif("LLAMA3_RANKS" not in os.environ, reason="LLAMA3_RANKS does not name Meta's rank file")
def test_metas_ranks_agree_with_tiktoken(tmp_path):
    path = Path(os.environ["LLAMA3_RANKS"])
    tokenizer = Tokenizer.build([], "tiktoken", file=path)
    assert (tokenizer.vocab_size, tokenizer.bos_id, tokenizer.stop_ids) == (128256, 128000, (128001, 128008, 128009))
    assert tokenizer.encode_batch(MIXED, markers=False) == load_tiktoken_encoding(path.read_bytes()).encode_batch(MIXED)
    assert_same_in_transformers(tokenizer, tmp_path)
