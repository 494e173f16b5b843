"""Which details the scrubber removes from personal chats, and which it keeps."""

import json
from collections import Counter

import pytest

from chatling.cli import main
from chatling.dialogues import Dialogues
from chatling.dialogues.scrubber import scrub_text


@pytest.mark.parametrize(
    "number",
    [
        "+49 171 2345678",
        "+1 (555) 010-0199",
        "(555) 010-0199",
        "555.010.0199",
        "555-0199",
        "+15550100",
        "0171/2345678",
        "030 / 123 45 67",
        "07700 900123",
        "06.12.34.56.78",
        "06-12-10-56-78",
        "06 12 34 56 78",
        "612 345 678",
        "612 345 000",
        "612.345.678",
        "12 345 000",
        "2.345.678",
        "1234567",
        "415 555 2671",
        "02/12 34 567",
        "0612.34 56 78",
        "06 12 34 56.78",
        "06.12.34 56 78",
        "+55 11 2019-2024",
        "+7 912 345-12-11",
        "+55 11 91234-5678",
        "800-900-1234",
        "٠٥٠١٢٣٤٥٦٧",
        "4111 1111 1111 1111",
        "4111-1111-1111-1111",
        "4000-1200-1300-1000",
        "12345678",
        "DE89 3704 0044 0532 0130 00",
        "de89370400440532013000",
        "NL91 ABNA 0417 1643 00",
        "FR14 2004 1010 0505 0001 3M02 606",
    ],
)
def test_a_number_is_removed(number):
    left_out = Counter()
    text = "Use {} and pay €1,250.50 by 12.05.2024 {} 10:30, 电话{}."
    assert scrub_text(text.format(*[number] * 3), left_out) == text.format(*["[number]"] * 3)
    assert left_out.total() == 3
    for price in ("$50", "€20", "rs 500", "20 €", "$5 -", "10:30"):  # it must not take a part of the number with it
        assert scrub_text(f"send {price} {number}", left_out) == f"send {price} [number]"
        assert scrub_text(f"{number} {price}", left_out) == f"[number] {price}"


@pytest.mark.parametrize(
    "text",
    [
        "on 2024-05-14 18:02:11",
        "14.05.2024 - 16.05.2024, or 14. 5. 2024",
        "5/14/24 9:30-17:00",
        "12/05 - 14/05",
        "14.05.24-16.05.24",
        "open 9.30-17.00 or 0900-1730",
        "in 2019-2024",
        "$1250000 or 1.250.000 or 1 250 000 € or Rp 150.000.000",
        "1499-1999 euros",
        "12.50 13.50 14.50",
        "on 14.05.24 3 of us pay € 12 500 000, or $1500 - 2500",
        "I got 1234567 points, and my high score is 25000000",
        "2500000 views",
        "pi is 3.14159265",
        "room 12, code 4711, flight BA12 next week",
        "meet @fox at 3@5.50",
    ],
)
def test_dates_times_and_amounts_stay(text):
    left_out = Counter()
    assert scrub_text(text, left_out) == text
    assert not left_out


QUESTION, REPLY = "Where do I write?", "To b.o+x@mail.example.org, or call 07700 900123."
WHATSAPP = f"04/03/2024, 10:00 - Ann: {QUESTION}\n04/03/2024, 10:01 - Bo: {REPLY}\n"
LOG = [("Ann", QUESTION), ("Bo", REPLY)]
EXPORTS = {
    "whatsapp.txt": WHATSAPP,
    "telegram.json": {"messages": [{"type": "message", "date": "", "from": n, "text": t} for n, t in LOG]},
    "discord.json": {"guild": {}, "messages": [{"author": {"name": n}, "timestamp": "", "content": t} for n, t in LOG]},
    "discord.csv": "AuthorID,Author,Date,Content\n" + "".join(f'1,{n},,"{t}"\n' for n, t in LOG),
    "claude.json": [
        {"uuid": "1", "chat_messages": [{"sender": "human", "text": QUESTION}, {"sender": "assistant", "text": REPLY}]}
    ],
    "chatgpt.json": {
        "mapping": {
            "a": {"message": {"author": {"role": "user"}, "content": {"parts": [QUESTION]}}},
            "b": {"message": {"author": {"role": "assistant"}, "content": {"parts": [REPLY]}}, "parent": "a"},
        }
    },
}


@pytest.mark.parametrize("name", EXPORTS)
def test_every_export_is_scrubbed_by_default(tmp_path, name):
    content = EXPORTS[name]
    (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    dialogues = Dialogues(tmp_path, bot="Bo")
    assert [conversation[1].content for conversation in dialogues] == ["To [e-mail], or call [number]."]
    assert dialogues.left_out.total() == 2
    options = Dialogues(tmp_path, bot="Bo", keep_private=True).options
    assert [conversation[1].content for conversation in Dialogues(tmp_path, **options)] == [REPLY]


def test_an_faq_keeps_its_numbers():
    assert next(iter(Dialogues([(QUESTION, REPLY)])))[1].content == REPLY


def test_the_keep_private_flag(tmp_path, capsys):
    (tmp_path / "chat.txt").write_text(WHATSAPP, encoding="utf-8")
    main(["data", str(tmp_path), "--bot", "Bo"])
    report = capsys.readouterr().out
    assert "900123" not in report
    assert "1 × e-mail address" in report
    main(["data", str(tmp_path), "--bot", "Bo", "--keep-private"])
    assert REPLY in capsys.readouterr().out
