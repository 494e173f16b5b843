"""The dialogues API, its command, and properties that hold for any input."""

import csv
import io
import json
import subprocess
import sys
from collections import Counter

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from chatling.cli import main
from chatling.common.errors import ChatlingError
from chatling.common.messages import Message, clean_conversation, parse_prompt, split_exchanges, to_json
from chatling.dialogues import Dialogues, get_default_data_path
from tests.conftest import ROOT, read_texts

FILES = ROOT / "tests/files"
HI = [Message("user", "hi"), Message("assistant", "hello")]
DICTS = [message._asdict() for message in HI]
fast_settings = settings(max_examples=120, deadline=None, derandomize=True, database=None)


def assert_clean(conversation):
    body = conversation[conversation[0].role == "system" :]
    assert body
    assert [message.role for message in body] == ["user", "assistant"] * (len(body) // 2)
    assert all(message.content.encode() and message.content == message.content.strip() for message in conversation)


@pytest.mark.parametrize(
    "source", [[HI], [DICTS], [{"messages": DICTS}], [("hi", "hello")], {"hi": "hello"}, HI, DICTS, iter([HI])]
)
def test_in_memory(source):
    dialogues = Dialogues(source)
    assert list(dialogues) == list(dialogues) == [HI]
    assert (dialogues.paths, dialogues.name, dialogues.conversations, dialogues.exchanges) == ([], "bot", 1, 1)


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ([], "no question"),
        ([HI, 7], "item 2"),
        ([HI, "faq.csv"], "either"),
        ("nowhere.csv", "no such file"),
        ("", "either"),
    ],
)
def test_bad_source(source, problem):
    with pytest.raises(ChatlingError, match=problem):
        list(Dialogues(source))


def test_columns_that_no_file_has_are_an_error():
    with pytest.raises(ChatlingError, match='"query", "keywords"'):
        list(Dialogues(FILES / "faq_extra_columns.csv", columns="query,keywords"))


def test_options_read_the_same_again():
    dialogues = Dialogues(FILES / "faq_extra_columns.csv", columns=(3, 2))
    again = Dialogues(dialogues.roots, **json.loads(json.dumps(dialogues.options)))
    assert list(again) == list(dialogues) != list(Dialogues(dialogues.roots))


@pytest.mark.parametrize(
    ("names", "sheet_exchanges", "from_chat_app"),
    [
        (["faq_excel.csv", "intents.json"], 8, False),
        (["faq_excel.csv", "whatsapp_android.txt"], 3, True),
        (["sharegpt.json", "alpaca.json"], 0, False),
    ],
)
def test_the_kind_of_data_is_known_after_a_pass(names, sheet_exchanges, from_chat_app):
    dialogues = Dialogues([FILES / name for name in names], bot="Badger")
    list(dialogues)
    assert (dialogues.sheet_exchanges, dialogues.from_sheet) == (sheet_exchanges, sheet_exchanges > 0)
    assert dialogues.from_chat_app == from_chat_app


def test_default_data():
    dialogues = Dialogues()
    assert dialogues.name == "pip"
    assert all(get_default_data_path() in path.parents for path in dialogues.paths)


def test_a_directory_reports_what_it_does_not_read(tmp_path):
    directory = tmp_path / "shop"
    (directory / "b").mkdir(parents=True)
    files = {"b/faq.csv": "q,a\nsecond,2", "a.txt": "Q: first\nA: 1", "notes.txt": "Buy flour.", "photo.jpg": "\0"}
    for name, text in {**files, "README.md": "Q: no\nA: no", ".hidden.txt": "Q: no\nA: no"}.items():
        (directory / name).write_text(text, encoding="utf-8")
    dialogues = Dialogues(directory)
    assert [conversation[0].content for conversation in dialogues] == ["first", "second"]
    assert dialogues.name == "shop"
    assert list(dialogues.formats.values()) == ["transcript", "table with commas"]
    notes, photo = dialogues.left_out
    assert "notes.txt" in notes
    assert ".jpg" in photo
    (directory / "broken.jsonl").write_text('{"q": "a", "a": "b"}\n{"q": "c"}\n', encoding="utf-8")
    with pytest.raises(ChatlingError, match=r"broken\.jsonl, line 2"):
        list(Dialogues(directory))


def test_a_directory_skips_bots_and_their_private_state(save, tmp_path, capsys):
    save("faq.csv", "q,a\nOpen?,Yes.")
    save("bot/chatling.json", {})
    for directory in ("bot", "bot.private/data", "removed.private", ".ipynb_checkpoints"):
        save(f"{directory}/copy.csv", "q,a\nDoor code?,4711")
    assert read_texts(tmp_path) == [["Open?", "Yes."]]
    main(["data", str(tmp_path)])
    names = '".ipynb_checkpoints", "bot", "bot.private", "removed.private"'
    assert f"Not opened: {names}\nNothing else was left out." in capsys.readouterr().out


def test_sources_are_absolute(save, tmp_path, monkeypatch):
    path = save("shop/faq.csv", "q,a\nOpen?,Yes.")
    monkeypatch.chdir(tmp_path)
    assert Dialogues(["shop", "shop/faq.csv"]).sources == [str(path.parent.resolve()), str(path.resolve())]


@pytest.mark.parametrize(
    ("name", "good", "bad"), [("a.jsonl", to_json(HI), "{"), ("a.txt", "<user> hi <bot> hello <end>\n", "x <bot> y")]
)
def test_files_are_streamed(tmp_path, name, good, bad):
    (tmp_path / name).write_text(f"{good}\n{good}\n{bad}", encoding="utf-8")
    conversations = iter(Dialogues(tmp_path / name))
    assert next(conversations) == HI
    with pytest.raises(ChatlingError):
        list(conversations)


def test_an_intent_named_as_the_fallback_wins():
    intents = [
        {"tag": "todo", "patterns": [], "responses": ["Later."]},
        {"tag": "Fallback", "patterns": ["???"], "responses": ["Pardon?", "Eh?"]},
    ]
    dialogues = Dialogues({"intents": intents})
    assert len(list(dialogues)) == 2
    assert dialogues.fallback == "Pardon?"


def test_clean_counts_what_it_drops():
    left_out = Counter()
    turns = [("assistant", "Welcome"), ("user", " "), ("assistant", "Eh?"), *HI, ("tool", "{}"), ("user", "bye")]
    assert clean_conversation(turns, left_out) == HI
    assert list(left_out.values()) == [1, 1, 1, 1]


def test_to_exchanges():
    assert split_exchanges([Message("system", "Be kind."), *HI, HI[0]]) == [("Be kind.\n\nhi", "hello"), ("hi", "")]
    assert split_exchanges(HI) == [("hi", "hello")]


def test_parse_prompt():
    assert parse_prompt(" ") == [Message("user", "")]
    parts = {"role": "user", "content": [{"type": "text", "text": " there "}]}
    prompt = [{"role": "developer", "content": "Be kind."}, HI[1], *DICTS, HI[0], parts]
    assert parse_prompt(prompt) == [Message("system", "Be kind."), *HI, Message("user", "hi\nthere")]


@pytest.mark.parametrize(
    "prompt",
    [
        None,
        [],
        HI,
        ["hi"],
        [{"role": "user"}],
        [{"role": [], "content": ""}],
        [{"role": "user", "content": [{"url": 1}]}],
    ],
)
def test_parse_prompt_refuses(prompt):
    with pytest.raises(ChatlingError):
        parse_prompt(prompt)


def test_report(tmp_path, capsys):
    (tmp_path / "faq.csv").write_text("q,a\nHi,\x1b[2JYo\nOpen?,Yes\nOpen?,Yes\nopen,No\nLost,\n", encoding="utf-8")
    main(["data", str(tmp_path / "faq.csv")])
    report = capsys.readouterr().out
    assert "4 conversations, 4 exchanges from faq.csv (table with commas)" in report
    assert "1 × exchange with an empty side" in report
    assert "Questions: 2 to 5 characters, median 4" in report
    assert "Duplicates: 1 conversation" in report
    assert 'Conflicting answers: 1\n  "Open?" gets "Yes" or "No"' in report
    assert "\x1b" not in report


def test_the_report_lists_slots_branches_and_placeholders(save, capsys):
    script = [
        ["call me {name}", "Well met, {name}!"],
        ["who am I?", "You are {name}, or <HUMAN>, or {{user}}. <b>See</b> [THIS](x), $5 and {1, 2}."],
        ["a bun", "Iced?", "yes", "Iced it is."],
        ["bye", "Bye."],
        ["bye", "So long."],
    ]
    main(["data", str(save("script.json", script))])
    report = capsys.readouterr().out
    assert '{name}: given in "call me {name}", repeated in "Well met, {name}!"' in report
    assert 'after "Iced?": "yes" -> "Iced it is."' in report
    assert "fill: 3\n  <HUMAN> (1 time)\n  {{user}} (1 time)\n  {name} (1 time)\n" in report
    assert "Conflicting" not in report


def test_the_command_imports_no_torch_numpy_or_yaml():
    script = "import sys, chatling.cli as c; c.main(); assert not {'torch', 'numpy', 'yaml'} & set(sys.modules)"
    command = [sys.executable, "-c", script, "data", FILES / "faq_list.json", "--jsonl"]
    process = subprocess.run(command, capture_output=True, check=True, cwd=FILES.parent.parent)
    assert len([json.loads(line) for line in process.stdout.splitlines()]) == 3


@fast_settings
@given(
    st.lists(st.tuples(st.sampled_from(["user", "assistant", "system", "tool"]), st.text("ab \n\ud83d", max_size=3)))
)
def test_clean_gives_a_clean_conversation_or_says_why_not(turns):
    left_out = Counter()
    if conversation := clean_conversation(turns, left_out):
        assert_clean(conversation)
        assert clean_conversation(conversation, Counter()) == conversation
    else:
        assert left_out


def encode_table(pairs, separator):
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows([("Question", "Answer"), *pairs])
    return file.getvalue()


WRITERS = {
    "a.jsonl": lambda pairs: "\n".join(to_json([Message("user", q), Message("assistant", a)]) for q, a in pairs),
    "a.json": lambda pairs: json.dumps([{"instruction": q, "output": a} for q, a in pairs], indent=2),
    "a.yml": lambda pairs: yaml.safe_dump({"conversations": [list(pair) for pair in pairs]}),
    "a.csv": lambda pairs: encode_table(pairs, ","),
    "b.csv": lambda pairs: encode_table(pairs, ";"),
    "a.tsv": lambda pairs: encode_table(pairs, "\t"),
}
utterances = st.text("ab1 \n\t,;|:\"'#<>-\\é你😀\u2028", min_size=1, max_size=12).map(str.strip).filter(bool)


@fast_settings
@given(st.lists(st.tuples(utterances, utterances), min_size=1, max_size=4))
def test_what_a_standard_writer_saves_is_read_back(tmp_path_factory, pairs):
    for name, write in WRITERS.items():
        if name == "a.tsv" and any("\t" in text and "\n" in text for pair in pairs for text in pair):
            continue  # such a cell can look just like two rows with a stray quote each
        path = tmp_path_factory.getbasetemp() / name
        path.write_bytes(write(pairs).encode())
        assert [pair for conversation in Dialogues(path) for pair in split_exchanges(conversation)] == pairs, name


@fast_settings
@given(
    st.sampled_from(sorted(path for path in FILES.glob("[a-z]*") if path.is_file() and ".expected" not in path.name)),
    st.data(),
)
def test_a_damaged_file_gives_clean_conversations_or_one_error(tmp_path_factory, sample, data):
    content = bytearray(sample.read_bytes())
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(content)))
        content[start : start + data.draw(st.integers(0, 20))] = data.draw(st.just("") | utterances).encode()
    path = tmp_path_factory.getbasetemp() / sample.name
    path.write_bytes(content)
    try:
        for conversation in Dialogues(path, bot="Badger"):
            assert_clean(conversation)
    except ChatlingError as error:
        assert sample.name in str(error)
