"""A file is read only on evidence. All else is refused, and advice comes with what it would give."""

import json
import re
import shlex

import pytest

from chatling.cli import main
from chatling.common.errors import ChatlingError
from chatling.common.messages import format_preview
from chatling.dialogues import Dialogues
from tests.conftest import read_texts

FAQ = "Question,Answer\nOpen?,Yes.\n"
SETTINGS = {
    "config.json": {"token": "s3cret", "owner": "ann", "port": 8080},
    "user.json": {"id": "user-1", "email": "s3cret@example.org"},
    "nested.json": {"discord": {"token": "s3cret"}, "db": {"user": "admin", "password": "s3cret"}},
    "llm.json": {"prompt": "You are a baker.", "model": "s3cret"},
    "paths.json": {"input": "in/s3cret.csv", "output": "out/"},
    "tokens.json": {"slack": {"user": "xoxp-123", "bot": "xoxb-s3cret"}},
    "many.json": {"system_prompt": "Be kind.", "user_prompt": "s3cret", "chat_prompt": "Hi", "response": "json"},
    "pairs.json": {"mounts": [["data", "s3cret"], ["logs", "log"]]},
    "docker-compose.yml": "services:\n  bot:\n    image: bot\n    environment:\n      TOKEN: s3cret\n",
    "config.yml": "recipe: default.v1\nlanguage: s3cret\n",
    "keys.txt": "host: example.org\nport: 8080\ntoken: s3cret\n",
    "keys.csv": "key,value\ntoken,s3cret\nowner,ann\n",
    "logins.csv": "ann,s3cret_1\nbo,s3cret_2\n",
}


@pytest.mark.parametrize("name", SETTINGS)
def test_settings_files_are_refused(save, tmp_path, name):
    save("faq.csv", FAQ)
    path = save(name, SETTINGS[name])
    dialogues = Dialogues(tmp_path)
    assert [conversation[1].content for conversation in dialogues] == ["Yes."]
    assert [name in reason for reason in dialogues.left_out] == [True]
    with pytest.raises(ChatlingError, match=name) as error:
        list(Dialogues(path))
    assert "--" not in str(error.value).replace("--text", "")


def test_a_map_in_a_directory_needs_questions_or_to_be_named(save, tmp_path):
    save("asked.json", {"Open?": "Yes.", "do you bake rye": "Daily."})
    ambiguous = save("unsure.json", {"hello": "Hi", "opening hours": "Nine to six"})
    dialogues = Dialogues(tmp_path)
    assert len(list(dialogues)) == 2
    assert "name this file too" in next(iter(dialogues.left_out))
    assert len(read_texts([tmp_path, ambiguous])) == 4


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.aiml", "", "AIML"),
        ("a.xml", '<?xml version="1.0"?>\n<aiml>\n<category><pattern>HI</pattern>', "AIML"),
        ("a.txt", "+ hello bot\n- Hello!\n\n+ how are you\n- Fine.\n", "RiveScript"),
        ("a.json", {"name": "Hours", "auto": True, "contexts": [], "responses": [{"messages": []}]}, "Dialogflow"),
        ("a.json", [{"data": [{"text": "open?"}], "isTemplate": False}], "Dialogflow"),
        ("a.json", [{"type": "message", "user": "U1", "text": "Open?", "ts": "1.5"}], "Slack"),
        ("a.json", {"messages": [{"type": "message", "user": "U1", "text": "Open?", "ts": "1.5"}]}, "Slack"),
        ("a.txt", "Chat with Bo\n\n2024/03/04(Mon)\n10:00\tAnn\tOpen?\n10:01\tBo\tYes.\n", "LINE"),
        ("a.txt", "title: Shop\n---\nPlayer: Open?\nNPC: Yes.\n===\n", "Yarn"),
        ("a.json", {"spec": "v2", "spec_version": "2", "data": {"name": "Bo"}}, "Character card"),
        ("a.json", {"name": "Bo", "first_mes": "Come in."}, "Character card"),
        ("a.jsonl", '{"name": "Ann", "is_user": true, "mes": "Open?"}', "SillyTavern"),
        ("a.json", [{"personality": ["i bake ."], "utterances": [{"history": ["hi"]}]}], "PersonaChat"),
        ("a.txt", "1 hi\thello\n2 open?\tyes\n", "bAbI"),
        ("a.md", "## intent:greet\n- hi\n- how are you?\n", "Rasa 1"),
        ("a.txt", "1\n00:00:01,000 --> 00:00:02,000\nOpen?\n", "Subtitle"),
        ("a.json", [{"question": "2 + 2?", "answers": ["3", "4"], "correct": 1}], "Multiple-choice"),
        ("a.json", [{"intent": "hours", "utterances": ["are you open", "open now"]}], "no replies"),
        ("a.json", {"hours": ["are you open", "when do you close?"], "hi": ["how are you?"]}, "not look like"),
        ("a.yml", "- utterances:\n  - are you open\n  - open now\n", "no question and answer"),
        ("a.json", [["Open?", "Buns?", "Rye?"], ["Yes.", "Two.", "No."]], "parallel lists"),
        ("a.csv", "prompt,rejected\nAre you open?,Go and look.\nAny buns?,No idea.\n", "no question and answer"),
        ("a.csv", "prompt,rejected_response\nAre you open?,Go and look.\n", "no question and answer"),
        ("a.csv", "text,label\nare you open,hours\nany buns,food\n", "no replies"),
        ("a.csv", "are you open,ask_hours\nany buns,ask_food\n", "no replies"),
        ("a.tsv", "open now\thours\nclosed yet\thours\nany buns\tfood\nany rye\tfood\n", "no replies"),
        ("a.txt", "Are you open?\nAny buns?\nWhere are you?\n", "no replies"),
        ("a.jsonl", '{"question": "Open?", "reply": "Sorry?", "declined": true, "chosen_for": null}', "review"),
        ("a.txt", "open;Until six\nbuns;Two left\n", "ends in .csv"),
        ("a.txt", "Tue, 05/14/2024\n6:02 PM\tAnn\tOpen?\n6:03 PM\tBo\tYes.\n", "LINE"),
        ("a.yml", "name: Bo\ngreeting: Come in.\ncontext: A dry innkeeper.\n", "not look like"),
        ("a.tsv", "Hi? __eou__ Hello. __eou__\tno emotion\n", "by itself"),
        ("a.yml", "conversations:\n- - hi\n  - hello\n  - - bye\n    - so long\n", "line 4.*inside a conversation"),
        ("a.csv", "1,Are you open?\n2,Yes we are.\n", "no headings"),
        ("a.csv", "Ann,Open?\nBo,Yes.\nAnn,Buns?\nBo,No.\n", '"speaker" and "text"'),
        ("a.txt", "It was a cold morning, and the\novens had not been lit. Nobody\ncame.\n", "--text"),
        ("a.jsonl", '{"id": 1, "text": "It was a cold morning."}', "--text"),
        ("a.md", "# Bakery\n\n## Install\nRun it.\n\n## Usage\nSo.\n\n## Why?\nBuns.\n", "no FAQ"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"bot": "Bo"}])
def test_what_is_not_read_is_refused_with_no_option_to_try(save, name, content, problem, options):
    with pytest.raises(ChatlingError, match=problem) as error:
        read_texts(save(name, content), **options)
    assert not re.search("--(alternate|columns|bot)", str(error.value))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Nr,What they ask,Notes,What we say\n1,Open today?,x,Until six.\n2,Any buns?,y,Two left.\n"),
        ("a.csv", "shop,Until six.,Open today?\nfood,Two left.,Any buns?\n"),
        ("a.csv", "Until six.,Open today?\nTwo left.,Any buns?\n"),
        ("a.csv", "question,answer1,answer2\nOpen today?,Until six.,No\n"),
        ("a.json", [{"id": 1, "heard": "Open today?", "said": "Until six."}]),
        ("a.txt", "Open today?\nUntil six.\nAny buns?\nTwo left.\n"),
        ("a.txt", "Ann: Open today?\nBo Li: Until six.\nAnn: Thanks\n"),
        ("a.txt", "04/03/2024, 10:00 - Ann: Open today?\n04/03/2024, 10:01 - Bo's $hop: Until six.\n"),
    ],
)
def test_advice_shows_what_it_gives_and_works_as_typed(save, capsys, name, content):
    path = save(name, content)
    with pytest.raises(ChatlingError) as error:
        list(Dialogues(path))
    flags, preview = re.search(r"With (--.+) it would start: (.+)", str(error.value)).groups()
    assert preview == 'user: "Open today?" → bot: "Until six."'
    main(["data", str(path), "--jsonl", *shlex.split(flags)])
    printed = capsys.readouterr()
    assert json.loads(printed.out.split("\n")[0])["messages"][1]["content"] == "Until six."
    assert preview in printed.err


def test_a_speaker_whom_nobody_answers_is_not_advised(save):
    with pytest.raises(ChatlingError, match="None of them answers another"):
        read_texts(save("a.txt", "04/03/2024, 10:00 - Ann: Open?\n05/03/2024, 10:00 - Bo: Yes.\n"))


def test_a_play_is_no_transcript_of_its_doctor_and_its_player(save):
    play = "King:\nWho goes?\n\nGuard:\nI.\n\n" * 20 + "Player:\nMy line.\n\nDoctor:\nAnd mine.\n"
    with pytest.raises(ChatlingError, match="which speaker"):
        read_texts(save("a.txt", play))


def test_a_preview_is_short_and_on_one_line():
    (conversation,) = Dialogues([[{"system": "Be kind."}, {"user": "a\nb"}, {"bot": "c" * 99}]])
    assert format_preview(conversation) == f'user: "a b" → bot: "{"c" * 70}…"'


@pytest.mark.parametrize(
    "table",
    [
        "who are you,I am Pip\nwhat do you do all day,I answer questions.\nwhere do you live,In a computer.\n",
        "thanks,no problem\nwhat do you do all day,I answer questions.\nwhere do you live,In a computer.\n",
        "hi,Hello!\nhey,Hello!\nquestion,answer\nbye,See you!\n",
        "hi,Hello!\nbye,See you!\nhi,Hey there!\nbye,Goodbye!\n",
        "what is 2+2,4\nwhat is 3+3,6\nwhat is 1+3,4\nwhat is 5+1,6\n",
        "hi,how are you?\nhello,what can I do for you?\ni am sad,why are you sad?\n",
    ],
)
def test_a_table_with_no_header_keeps_every_row(save, table):
    read = [[message.content for message in one] for one in Dialogues(save("plain.csv", table))]
    assert read == [line.split(",") for line in table.splitlines()]


def test_unknown_headings_above_short_questions_are_not_taught(save):
    rows = "shop,hours,Nine to five.\nshop,parking,Behind the shop.\npay,cards,We take all cards.\n"
    wide = Dialogues(save("wide.csv", "Topic,Customer says,We reply\n" + rows), columns="2,3")
    assert [one[0].content for one in wide] == ["hours", "parking", "cards"]
    narrow = Dialogues(save("narrow.csv", "Kunde,Mitarbeiter\nhallo,Guten Tag.\ntschüss,Bis bald.\n"))
    assert [one[0].content for one in narrow] == ["hallo", "tschüss"]


@pytest.mark.parametrize(
    "table",
    [
        "name,address\nAnn Smith,12 High Street\nBob Jones,4 Low Road\nCy Young,9 Mid Lane\n",
        "I love it,Positive\nI hate it,Negative\nIt was dull,Negative\nIt was grand,Positive\n",
    ],
)
def test_addresses_and_labelled_texts_are_refused(save, table):
    with pytest.raises(ChatlingError, match="do not look like questions and answers"):
        list(Dialogues(save("other.csv", table)))


def test_a_rasa_step_with_no_intent_ends_its_story(save, tmp_path):
    save("domain.yml", "responses:\n  utter_greet:\n  - text: Hi\n  utter_price:\n  - text: 5 pounds\n")
    save("nlu.yml", "nlu:\n- intent: greet\n  examples: |\n    - hi\n")
    steps = "  - intent: greet\n  - action: utter_greet\n  - user: what does it cost\n  - action: utter_price\n"
    save("stories.yml", "stories:\n- story: one\n  steps:\n" + steps)
    dialogues = Dialogues(tmp_path)
    assert [[message.content for message in one] for one in dialogues] == [["hi", "Hi"]]
    assert any("no intent" in reason for reason in dialogues.left_out)
