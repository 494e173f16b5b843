"""Reading running text."""

import json

import pytest

from chatling.common.errors import ChatlingError
from chatling.dialogues.plain_text import PlainText
from tests.pretrained.test_hub import hub  # noqa: F401


def read_documents(source):
    found = []
    for passage in PlainText(source):
        found += [""] if passage.starts_document else []
        found[-1] += passage.text
    return found


def write_file(directory, name, content):
    (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory / name


def test_a_long_file_comes_in_passages_that_add_up_to_it(tmp_path):
    book = "".join(f"  Line {n} says <end> and é.\n" + "\n" * (n % 3) for n in range(1000))
    text = PlainText(write_file(tmp_path, "book.txt", "\ufeff" + book.replace("\n", "\r\n")))
    passages = list(text)
    assert len(passages) > 5 and "".join(passage.text for passage in passages) == book
    assert (text.name, text.documents, text.characters) == ("book", 1, len(book))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\nOne,\ntwo.\n<|endoftext|>\n\nThree."),
        ("a.jsonl", '{"id": 1, "text": "One,\\ntwo.\\n"}\n{"id": 2, "text": null}\n{"id": 3, "text": "Three."}\n'),
        ("a.json", json.dumps([{"story": "One,\r\ntwo.\n"}, "Three."], indent=2)),
        ("a.csv", 'id,Text\n1,"One,\ntwo.\n"\n2,Three.\n'),
    ],
)
def test_several_documents_in_one_file(tmp_path, name, content):
    assert read_documents(write_file(tmp_path, name, content)) == ["One,\ntwo.\n", "Three."]


def test_a_directory_reports_what_it_leaves_out(tmp_path):
    for name, content in {"b.md": "Bee.", "a.txt": "Ay.", "c.png": b"\x89PNG", "d.png": b"\x89", "e.txt": " "}.items():
        write_file(tmp_path, name, content)
    text = PlainText([tmp_path, tmp_path / "a.txt"])
    assert [passage.text for passage in text] == ["Ay.", "Bee."]
    empty_reason = f"file {tmp_path / 'e.txt'}: there is no text in it."
    assert text.left_out == {"file: .png files are not read as text.": 2, empty_reason: 1}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "\n\n", "no text in it"),
        ("a.txt", "fine\ncafé".encode("cp1252"), "line 2: this is not UTF-8"),
        ("a.pdf", "%PDF", "Save it as plain text"),
        ("a.jsonl", '{"messages": []}\n{"messages": [{"role": "user"}]}', 'line 2: .*"text"'),
        ("a.csv", "text\nOne, two\n", "line 2: .*more cells"),
        ("a.csv", 'text\n"One\n', "unexpected end"),
        ("a.txt", "12/03/2024, 09:15 - Ada: hello\n", "WhatsApp chat"),
        ("a.txt", "\n12/03/2024, 09:14 - Ada joined\n12/03/2024, 09:15 - Ada: hello\n", "WhatsApp chat"),
        ("a.txt", "=" * 30 + "\nGuild: Foxes\n", "Discord chat"),
    ],
)
def test_a_file_that_is_no_text_names_its_cause(tmp_path, name, content, message):
    with pytest.raises(ChatlingError, match=message):
        read_documents(write_file(tmp_path, name, content))


def test_parquet_from_the_hub(hub, tmp_path):  # noqa: F811
    import pyarrow
    from pyarrow import parquet

    parquet.write_table(pyarrow.table({"url": ["a", "b"], "text": ["One.", "Two."]}), tmp_path / "shard")
    shard = (tmp_path / "shard").read_bytes()
    hub.add("datasets/ada/tales", {"data/train-00000-of-00001.parquet": shard, "data/validation.parquet": b""})
    assert read_documents("hf://datasets/ada/tales") == ["One.", "Two."]


def test_a_diary_is_no_chat(tmp_path):
    entry = "2024-03-04 18:02: Today I walked to the sea.\n"
    assert read_documents(write_file(tmp_path, "diary.txt", entry)) == [entry]
