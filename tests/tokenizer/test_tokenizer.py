"""Properties of every kind of tokenizer, and those specific to `word`, `classic` and `byte`."""

import json
import pickle
import random
import re
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from chatling.common.errors import ChatlingError
from chatling.common.messages import Message
from chatling.tokenizer import KINDS
from tokenizer import SPECIAL_TOKENS, Tokenizer, tokenize

PAIRS = [
    ("hello there", "Hi there! It's $1,000.50 at https://example.com/a?b=c#d."),
    ("I'm booking tables", "We're looking.\n\nBooked:\n\t2 tables  for   cooking, walking and talking"),
    ("¿Qué tal, señor?", "Très bien, merci. Schöne Grüße, İstanbul!"),
    ("Привет, как дела?", "ΟΔΟΣ ΣΟΦΟΣ. Καλημέρα"),
    ("नमस्ते, आप कैसे हैं?", "مرحبا بالعالم שלום"),
    ("你好，今天天气怎么样？", "今天天气很好。こんにちは、世界。안녕하세요"),
    ("สวัสดีครับ", "👍🏽 👨‍👩‍👧 e\u0301 ½ ＡＢＣ"),
    ("what does <end> mean?", "Like <bot> and <|eot_id|>, it is a marker_1."),
]
TEXTS = [text for pair in PAIRS for text in pair]
LOSSLESS = [kind for kind in KINDS if kind != "classic"]
EDGE_CASES = [
    *SPECIAL_TOKENS,
    *["<END>", "<s>", "</s>", "<0x41>", "<|eot_id|>", "<|begin_of_text|>", "{{ 1 }}", "'s", "'LL", "12345", "..."],
    *[" ", " ", "  ", "\n", "\r\n", "\t", "\0", "\x1c", "\x85", "\xa0", "\u2028", "\u3000", "▁", "\ufffd", "Ġ", "Σ"],
    *[word for text in TEXTS for word in text.split()],
]
texts = st.lists(st.sampled_from(EDGE_CASES) | st.sampled_from(" \n") | st.text(max_size=4), max_size=10).map("".join)
few_examples = settings(max_examples=50, derandomize=True, deadline=None, database=None)


@cache
def build_tokenizer(kind):
    return Tokenizer.build_for(PAIRS * 2, kind)


def get_pieces(tokenizer, text):
    return [tokenizer.piece(n) for n in tokenizer.encode(text)]


@pytest.mark.parametrize("kind", LOSSLESS)
@few_examples
@given(text=texts)
@example(text=" ▁ \0\r\n".join(TEXTS))
def test_any_text_round_trips(kind, text):
    tokenizer = build_tokenizer(kind)
    assert tokenizer.lossless
    assert tokenizer.decode(tokenizer.encode(text, markers=False)) == text


@pytest.mark.parametrize("kind", KINDS)
@few_examples
@given(text=texts)
@example(text="".join(EDGE_CASES))
def test_a_message_never_yields_a_control_token(kind, text):
    tokenizer = build_tokenizer(kind)
    ids = tokenizer.encode_questions([text])[0] + tokenizer.encode_replies([text])[0]
    assert tokenizer.special_ids.intersection(ids) <= ({tokenizer.unk_id} if kind == "classic" else set())


@pytest.mark.parametrize("kind", KINDS)
@few_examples
@given(pairs=st.lists(st.tuples(texts, texts), max_size=3))
@example(pairs=PAIRS)
@example(pairs=[("", ""), (" a  b ", "a \n b\n c.\n  1 ")])
def test_the_fast_path_gives_the_ids_of_a_chat(kind, pairs):
    tokenizer = build_tokenizer(kind)
    ids, mask = tokenizer.encode_chat([m for q, r in pairs for m in (Message("user", q), Message("assistant", r))])
    flat, prompts, replies = tokenizer.encode_exchanges(pairs)
    assert flat.dtype == "int32"
    assert [*tokenizer.chat.begin, *flat] == ids
    expected_mask = [flag for p, r in zip(prompts, replies, strict=True) for flag in [False] * p + [True] * r]
    assert expected_mask == mask[len(tokenizer.chat.begin) :]


@pytest.mark.parametrize("kind", KINDS)
@few_examples
@given(text=texts, random_ids=st.lists(st.integers(0, 10_000), max_size=12))
def test_a_stream_concatenates_to_the_decoded_text(kind, text, random_ids):
    tokenizer = build_tokenizer(kind)
    ids = tokenizer.encode(text) + [n % tokenizer.vocab_size for n in random_ids] + tokenizer.encode(text)[:-1]
    parts = list(tokenizer.decode_stream(iter(ids)))
    assert len(parts) - len(ids) in (0, 1)
    assert "".join(parts) == tokenizer.decode(ids)


def test_a_stream_buffers_only_an_incomplete_character():
    ids = iter("a€b".encode())
    stream = build_tokenizer("byte").decode_stream(ids)
    assert [next(stream) for _ in range(4)] == ["a", "", "", "€"]
    assert list(ids) == [ord("b")]


@pytest.mark.parametrize("kind", KINDS)
def test_an_unanswered_question_ends_with_the_bot_marker(kind):
    tokenizer = build_tokenizer(kind)
    ids, mask = tokenizer.encode_chat([Message("system", "Hi"), Message("user", "hello")])
    chat = tokenizer.chat
    assert ids == [*chat.begin, *chat.user, *tokenizer.encode_questions(["Hi\n\nhello"])[0], *chat.bot]
    assert not any(mask)
    assert chat.end == tokenizer.eos_token_id
    assert chat.end in tokenizer.stop_ids
    assert {tokenizer.pad_id, chat.user[0]} <= set(tokenizer.banned_ids)
    assert not set(tokenizer.stop_ids) & set(tokenizer.banned_ids)


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_tokenizer_loads_and_saves_the_same(kind, tmp_path):
    build_tokenizer(kind).save_pretrained(tmp_path / "a")
    loaded = Tokenizer.from_pretrained(tmp_path / "a")
    assert (loaded.kind, loaded.chat, loaded.lossless) == (kind, build_tokenizer(kind).chat, kind != "classic")
    assert loaded.encode_replies(TEXTS) == build_tokenizer(kind).encode_replies(TEXTS)
    loaded.save_pretrained(tmp_path / "b")
    Tokenizer.build_for(PAIRS * 2, kind).save_pretrained(tmp_path / "rebuilt")
    a, b, rebuilt = ({f.name: f.read_bytes() for f in (tmp_path / name).iterdir()} for name in ("a", "b", "rebuilt"))
    assert a == b == rebuilt
    assert ("tokenizer.model" in a) == (kind in ("sentencepiece", "tiktoken"))
    assert json.loads(a["vocab.json"]) == loaded.token_to_id


def test_threads_share_a_tokenizer():
    tokenizer = build_tokenizer("word")

    def encode_text(text):
        return tokenizer.encode(text), tokenizer.encode_replies([text, text])

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(encode_text, TEXTS * 20)) == [encode_text(text) for text in TEXTS] * 20


def test_a_pickled_tokenizer_keeps_its_format_and_encodes_markers_as_text():
    tokenizer = build_tokenizer("word").replace_format(reads_system=False)
    unpickled = pickle.loads(pickle.dumps(tokenizer))
    assert unpickled.format == tokenizer.format != build_tokenizer("word").format
    assert unpickled.encode_texts(TEXTS) == tokenizer.encode_texts(TEXTS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Tokenizer.build("a", "words"), "Choose from: word, classic"),
        (lambda: Tokenizer.build("a", "word", 260), "at least 261"),
        (lambda: Tokenizer.build("a", "classic", 5), "at least 6"),
        (lambda: Tokenizer.build("a", "tiktoken", 511), "at least 512"),
        (lambda: Tokenizer.build("a", "word", file="x.model"), "takes no file"),
        (lambda: Tokenizer.build("a", "tiktoken", file="no-such.model"), "Cannot read no-such.model"),
        (lambda: Tokenizer.build("caf\udce9"), "not UTF-8"),
        (lambda: Tokenizer({"a": 0}), "lacks <pad>"),
        (lambda: Tokenizer({token: 2 * n for n, token in enumerate(SPECIAL_TOKENS)}), "0 to 4"),
        (lambda: build_tokenizer("word").encode("caf\udce9"), "not UTF-8"),
        (lambda: build_tokenizer("word").encode("a", bos=True), "no begin token"),
        (lambda: build_tokenizer("byte").decode([256]), "no token 256"),
        (lambda: build_tokenizer("byte").decode([-1]), "no token -1"),
    ],
)
def test_invalid_arguments_are_explained(call, message):
    with pytest.raises(ChatlingError, match=message):
        call()


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json", "tokenizer.model"])
@pytest.mark.parametrize("damage", ["missing", "truncated", "foreign"])
def test_a_broken_file_is_refused_by_name(name, damage, tmp_path):
    build_tokenizer("tiktoken").save_pretrained(tmp_path)
    build_tokenizer("sentencepiece").save_pretrained(tmp_path / "other")
    path = tmp_path / name
    data = {"truncated": path.read_bytes()[:100], "foreign": (tmp_path / "other" / name).read_bytes()}
    path.unlink()
    if damage in data:
        path.write_bytes(data[damage])
    with pytest.raises(ChatlingError, match=re.escape(name)):
        Tokenizer.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    "edit",
    [
        lambda t: t["model"]["vocab"].update(hello=10**9),
        lambda t: t["model"].update(dropout=0.5),
        lambda t: t["model"]["merges"].append(["no", "such"]),
        lambda t: t["model"].update(continuing_subword_prefix="######"),
        lambda t: t["added_tokens"].pop(),
        lambda t: t.update(decoder=None),
        lambda t: t.update(normalizer={"type": "Precompiled", "precompiled_charsmap": "AA=="}),
        lambda t: t.update(truncation={"max_length": 1, "strategy": "LongestFirst", "stride": 0}),
    ],
)
def test_an_edited_tokenizer_json_is_refused(edit, tmp_path):
    build_tokenizer("word").save_pretrained(tmp_path)
    content = json.loads((tmp_path / "tokenizer.json").read_bytes())
    edit(content)
    (tmp_path / "tokenizer.json").write_text(json.dumps(content), encoding="utf-8")
    with pytest.raises(ChatlingError, match=r"tokenizer\.json"):
        Tokenizer.from_pretrained(tmp_path)


def test_a_saved_chat_template_is_never_used(tmp_path):
    build_tokenizer("word").save_pretrained(tmp_path)
    (tmp_path / "chat_template.jinja").write_text("{{ raise_exception('ran') }}", encoding="utf-8")
    chat = [Message("user", "hello")]
    assert Tokenizer.from_pretrained(tmp_path).encode_chat(chat) == build_tokenizer("word").encode_chat(chat)


# word


def test_word_makes_every_word_of_a_small_file_one_token():
    tokenizer = Tokenizer.build("<user> hello señor\n<bot> Привет extraordinary world\n<end>\n")
    assert [tokenizer.token_to_id[token] for token in SPECIAL_TOKENS] == [0, 1, 2, 3, 4]
    assert tokenizer.unk_id == 1
    ids, _ = tokenizer.encode_chat([Message("user", "hello señor"), Message("assistant", "Привет extraordinary world")])
    expected = ["<user>", " hello", " señor", "<bot>", "Привет", " extraordinary", " world", "<end>"]
    assert [tokenizer.piece(n) for n in ids] == expected
    assert tokenizer.encode("<user> hello señor<BOT>Привет extraordinary world<end>") == ids


def test_word_splits_an_unseen_word_into_known_parts():
    tokenizer = Tokenizer.build([" booking booked books", " walking talking cooked walked cook cooks"])
    assert "".join(get_pieces(tokenizer, " cooking")) == " cooking"
    assert len(get_pieces(tokenizer, " cooking")) == 2
    assert len(get_pieces(tokenizer, " talked")) <= 4


@pytest.mark.parametrize("size", [261, 262, 300, 700])
def test_word_respects_a_small_size_and_favours_common_words(size):
    rng = random.Random(0)
    rare = ["".join(rng.choices("abcdefgh", k=6)) for _ in range(2000)]
    tokenizer = Tokenizer.build([" ".join(rare), " marmalade" * 50], vocab_size=size)
    assert tokenizer.vocab_size == size
    assert (get_pieces(tokenizer, " marmalade") == [" marmalade"]) == (size > 261)


def test_word_never_makes_an_unspaced_clause_one_token():
    tokenizer = Tokenizer.build_for(
        [(f"今天{end}", "我们明天一起去公园散步") for end in "甲乙丙丁戊己庚辛"] + [("你好吗", "好")]
    )
    assert get_pieces(tokenizer, " 你好吗今天甲") == [" ", "你", "好", "吗", "今天", "甲"]
    assert max(map(len, get_pieces(tokenizer, "我们明天一起去公园散步"))) <= 4


@pytest.mark.parametrize("kind", ["word", "classic"])
def test_growing_keeps_the_old_ids(kind):
    old = build_tokenizer(kind)
    new = old.grow([("zeppelin zeppelin hello", "Hi marzipan")], 100)
    assert old.token_to_id.items() < new.token_to_id.items()
    assert new.encode_replies(TEXTS) == old.encode_replies(TEXTS)
    assert min(ids := new.encode_questions(["marzipan zeppelin"])[0]) >= old.vocab_size
    assert len(ids) == 2
    one = old.grow([("zeppelin zeppelin hello", "Hi marzipan")], 1)
    assert [one.piece(n).strip() for n in range(old.vocab_size, one.vocab_size)] == ["zeppelin"]


def test_growing_adds_characters_to_word_and_nothing_to_byte():
    assert get_pieces(build_tokenizer("word").grow([("熊猫", "竹")], 10), "猫竹熊") == ["猫", "竹", "熊"]
    assert build_tokenizer("byte").grow(PAIRS, 10) is build_tokenizer("byte")


# classic


def test_classic_numbers_tokens_as_they_appear():
    text = "<user> Hello, it's me!\n<BOT> hello_2 : Me?\n<end>"
    assert tokenize(text) == [
        "<user>",
        "hello",
        ",",
        "it",
        "'",
        "s",
        "me",
        "!",
        "<bot>",
        "hello_2",
        ":",
        "me",
        "?",
        "<end>",
    ]
    tokenizer = Tokenizer.build(text, kind="classic")
    assert list(tokenizer.token_to_id) == list(dict.fromkeys(SPECIAL_TOKENS + tokenize(text)))
    assert tokenizer.encode("<User> HELLO zebra <pad><END>") == [2, 5, 1, 0, 4]
    assert tokenizer.decode([1, *tokenizer.encode(text)]) == "hello, it ' s me! hello_2: me?"
    assert tokenizer.unk_id in tokenizer.banned_ids


@few_examples
@given(text=texts.filter(lambda text: all(unicodedata.category(c) != "Cn" for c in text)))
@example(text=" ".join(EDGE_CASES) + " Σ ΑΣ ΑΣ.Σ Α'Σ ΑΣ'Α ΑΣΣ ʰΣ ΑΣʰ")
def test_classic_splits_as_python_does(text):
    tokenizer = Tokenizer.build([text], kind="classic")
    assert [tokenizer.id_to_token[n] for n in tokenizer.encode_replies([text])[0]] == re.findall(
        r"\w+|[^\w\s]", text.lower()
    )
    assert tokenizer.encode(text) == [tokenizer.token_to_id[token] for token in tokenize(text)]


def test_classic_opens_a_bare_vocabulary(tmp_path):
    vocab = {token: n for n, token in enumerate([*SPECIAL_TOKENS, "hi", "!"])}
    (tmp_path / "vocab.json").write_text(json.dumps(vocab), encoding="utf-8")
    (tmp_path / "tokenizer_config.json").write_text('{"lowercase": true}', encoding="utf-8")
    assert Tokenizer.from_pretrained(tmp_path).encode("Hi you!") == Tokenizer(vocab).encode("Hi you!") == [5, 1, 6]
    (tmp_path / "vocab.json").write_text(json.dumps(vocab | {"hi": "5"}), encoding="utf-8")
    with pytest.raises(ChatlingError, match=r"vocab\.json"):
        Tokenizer.from_pretrained(tmp_path)


# byte


@few_examples
@given(text=texts)
def test_a_bytes_id_is_its_value(text):
    assert build_tokenizer("byte").encode_replies([text]) == [list(text.encode())]


def test_byte_has_256_entries_pads_right_and_truncates_left():
    tokenizer = build_tokenizer("byte")
    assert tokenizer.token_to_id == {f"<0x{n:02X}>": n for n in range(256)}
    assert tokenizer.special_ids == {0xFC, 0xFD, 0xFE, 0xFF}
    assert tokenizer.default_context == 1024
    assert tokenizer.decode([0, 0xE2, 0x41, 0x80]) == "\0\ufffdA\ufffd"
    assert tokenizer.encode_batch(["a€bc", "wxyz!", ""], max_length=4, pad=True) == [
        [*b"bc", 0xFC, 0xFC],
        [*b"xyz!"],
        [0xFC] * 4,
    ]
