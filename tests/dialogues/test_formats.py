"""Each kind of file, as people and programs really write it."""

import datetime
import importlib
import json
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from chatling.common.errors import ChatlingError
from chatling.dialogues import Dialogues
from tests.conftest import ROOT, read_texts

FILES = ROOT / "tests/files"
SAMPLES = sorted(path.name.removesuffix(".expected.json") for path in FILES.glob("*.expected.json"))

PAIRS = [["Open today?", "Yes, until six."], ["Any buns?", "Two left."]]
CHAT = [PAIRS[0] + PAIRS[1]]
(Q1, A1), (Q2, A2) = PAIRS


def encode_json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def make_messages(speaker="role", text="content", names=("user", "assistant")):
    return [{speaker: names[index % 2], text: content} for index, content in enumerate(CHAT[0])]


def make_records(question="question", answer="answer", **extra_fields):
    return [{question: q, answer: a, **extra_fields} for q, a in PAIRS]


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("name", SAMPLES)
def test_sample(name, windows, tmp_path):
    expected = json.loads((FILES / f"{name}.expected.json").read_text(encoding="utf-8"))
    path = FILES / name
    if windows and path.is_file() and not name.endswith(".xlsx"):
        data = path.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        path = tmp_path / name
        path.write_bytes(b"\xef\xbb\xbf" + data)
    dialogues = Dialogues(path, bot=expected.get("bot"))
    if "conversations" in expected:
        assert [[message._asdict() for message in found] for found in dialogues] == expected["conversations"]
    else:
        with pytest.raises(ChatlingError, match=expected["error_mentions"][0]):
            list(dialogues)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", f'{Q1},"{A1}"\n{Q2},{A2}'),
        ("a.csv", f"{Q1};{A1}\n{Q2};{A2}\n"),
        ("a.csv", f'Bakery FAQ, 2024\n,\n\n ANSWER , Question \n "{A1}" , "{Q1}" \n,\n{A2},{Q2}\n'),
        ("a.csv", f"Questions and answers;\nQuestion;Answer\n{Q1};{A1}\n{Q2};{A2}\n"),
        ("a.txt", f"Questions & Answers\n\n{Q1}\t{A1}\n{Q2}\t{A2}\n"),
        ("a.csv", f"sep=;\nFrage;Antwort\n{Q1};{A1}\n{Q2};{A2}\n"),
        ("a.csv", f'Question_ID,User Input,Bot Response,response_time\n1,{Q1},"{A1}",3\n2,{Q2},{A2},4\n'),
        ("a.csv", f'user,message,reply\nAnn,{Q1},"{A1}"\nBo,{Q2},{A2}\n'),
        ("a.csv", f',0,1\n0,{Q1},"{A1}"\n1,{Q2},{A2}\n'),
        ("a.csv", f'1,{Q1},"{A1}",,\n2,{Q2},{A2},,\n'),
        ("a.csv", f'Q,A\n{Q1},"{A1}"\nq,a\n{Q2},{A2}\nNo answer yet\n'),
        ("a.csv", f'Context,Response\n{Q1},"{A1}"\n{Q2},{A2}\n'),
        ("a.csv", f'问题,答案\n{Q1},"{A1}"\n{Q2},{A2}\n'),
        ("a.csv", f'Issue,Solution\n{Q1},"{A1}"\n{Q2},{A2}\n'),
        ("a.csv", f'Answer,Keywords\n"{A1}",{Q1}\n{A2},{Q2}\n'),
        ("a.csv", f'Trả lời,Câu hỏi\n"{A1}",{Q1}\n{A2},{Q2}\n'),
        ("a.csv", f'Ceist,Freagra\n{Q1},"{A1}"\n{Q2},{A2}\n'),
        ("a.csv", f"patterns;responses\n{[Q1]};{[A1]}\n{[Q2]};{[A2]}\n"),
        ("a.csv", f"who;date;text\nme;45355.4;{Q1}\nbot;45355.41;{A1}\nme;45356;{Q2}\nbot;45356;{A2}\n"),
        ("a.csv", f'Help desk,2024\nIssue,Solution\n{Q1},"{A1}"\n{Q2},{A2}\n'),
        ("a.CSV", f"Question (EN)\tAnswer (EN)\n{Q1}\t{A1}\n{Q2}\t{A2}\n"),
        ("a.tsv", f'{Q1}\t"{A1}"\t\n{Q2}\t{A2}\n'),
        ("a.txt", f"Bakery\n\n{Q1}\t\t{A1}\n{Q2}\t{A2}\n"),
        ("a.txt", f"{Q1} | {A1}\n{Q2} | {A2}\n"),
        ("a.txt", f'question,answer\n{Q1},"{A1}"\n{Q2},{A2}\n'),
        ("a.md", f"# FAQ\n\n| Question | Answer |\n|---|:---:|\n| {Q1} | {A1} |\n| {Q2} | {A2} |\n"),
        ("a.txt", f"FAQ\nQ1: {Q1}\nA1: {A1}\nQ2: {Q2}\nA2: {A2}\n"),
        ("a.txt", f"1. Question : {Q1}\n   Answer : {A1}\n\n2. question: {Q2}\n   answer:{A2}\n"),
        ("a.txt", f"Q. {Q1}\nA. {A1}\n\nQ. {Q2}\nA. {A2}\n"),
        ("a.txt", f"Q: {Q1} A: {A1}\nQ: {Q2} A: {A2}\n"),
        ("a.md", f"**User:** {Q1}\n\n**Bot:** {A1}\n\n## Buns\n\n**User**: {Q2}\n\n**Bot**: {A2}\n"),
        ("a.txt", f"Bot: Hi!\nCustomer: {Q1}\nAgent: {A1}\n\nBot: Hi!\nCustomer: {Q2}\nAgent: {A2}\n"),
        ("a.txt", f"User: {Q1}\nSystem: {A1}\n---\nUser: {Q2}\nSystem: {A2}\n"),
        ("a.txt", f"### Instruction:\n{Q1}\n\n### Response:\n{A1}\n\n### Instruction:\n{Q2}\n\n### Response:\n{A2}"),
        ("a.txt", f"My bot\n<USER> {Q1}\n\n<Bot> {A1} <END>  \n \n# buns\n<user>{Q2}<bot>{A2}"),
        ("a.txt", f"<user> {Q1}\n<bot> {A1}\n\n<user> {Q2}\n<bot> {A2}\n"),
        ("a.txt", make_records()),
        ("a.json", dict(PAIRS)),
        ("a.json", PAIRS),
        ("a.json", [{Q1: A1}, {Q2: A2}]),
        ("a.json", {"title": "Bakery", "faq": dict(PAIRS)}),
        ("a.json", {"meta": {"by": "Ann"}, "anything": make_records("Q", "A")}),
        ("a.json", {"questions": make_records()}),
        ("a.json", {"conversations": make_records("user", "bot")}),
        ("a.json", {"hours": {Q1: A1}, "food": {Q2: [A2]}}),
        ("a.json", {"categories": [{"name": "Shop", "questions": make_records()}]}),
        ("a.json", {"questions": [Q1, Q2], "answers": [A1, A2]}),
        ("a.json", {"question": {"0": Q1, "1": Q2}, "answer": {"0": A1, "1": A2}}),
        ("a.json", {"columns": ["question", "answer"], "index": [0, 1], "data": PAIRS}),
        ("a.json", dict(enumerate(make_records()))),
        ("a.json", [{"Tag": "t", "Patterns": [q], "Responses": [a]} for q, a in PAIRS]),
        ("a.json", {"intents": [{"intent": "t", "text": [q], "responses": a, "context": {}} for q, a in PAIRS]}),
        ("a.json", {"intents": {q: {"patterns": [q], "responses": [a]} for q, a in PAIRS}}),
        ("a.json", make_records("instruction", "output", input=None)),
        ("a.json", encode_json_lines(*make_records("input", "output"))),
        ("a.jsonl", make_records("prompt", "response")),
        ("a.jsonl", {"intents": [{"patterns": [q], "responses": [a]} for q, a in PAIRS]}),
        ("a.jsonl", json.dumps(dict(PAIRS))),
        ("a.jsonl", " " + encode_json_lines(*make_records()).replace("}\n", "}, \n\n")),
        (
            "a.jsonl",
            encode_json_lines(
                {"prompt": make_messages()[:1], "completion": make_messages()[1:2]}, {"prompt": Q2, "completion": A2}
            ),
        ),
        ("a.yaml", f"- question: {Q1}\n  answer: {A1}\n- question: {Q2}\n  answer: |\n    {A2}\n"),
        ("a.yml", f"{Q1}: {A1}\n---\n{Q2}: {A2}\n"),
        ("a.txt", f"1. {Q1}\nA. {A1}\n\n2. {Q2}\nA. {A2}\n"),
        ("a.txt", f"*Q: {Q1}*\nA: {A1}\n\n__Q: {Q2}__\nA: {A2}\n"),
        ("a.txt", f"User: {Q1}\nBot: {A1}<|endoftext|>\nUser: {Q2}\nBot: {A2} <|endoftext|>\n"),
        ("a.md", f"**_{Q1}_**\n\n{A1}\n\n_**{Q2}**_\n\n{A2}\n"),
        ("a.yml", f"question: {Q1}\nanswer: {A1}\nquestion: {Q2}\nanswer: {A2}\n"),
        ("a.json", [*make_records(label=True), {"question": Q1, "answer": "Go and look.", "label": False}]),
        ("a.json", [{"q": Q1, "a": f"Hm.\n</think>\n{A1}"}, {"q": Q2, "a": A2}]),
        ("a.csv", f'prompt,completion\n"{Q1}\n\n###\n\n"," {A1} END"\n"{Q2}\n\n###\n\n"," {A2} END"\n'),
        ("a.json", {"patterns": [Q1, Q2], "responses": [A1, A2]}),
        ("a.yml", f"user:\n- {Q1}\n- {Q2}\nbot:\n- {A1}\n- {A2}\n"),
        ("a.csv", f'prompt,rejected_response,chosen_response\n{Q1},No.,"{A1}"\n{Q2},No.,{A2}\n'),
        ("a.jsonl", encode_json_lines(*({"prompt": f"{q} ->", "completion": f" {a}\n"} for q, a in PAIRS))),
        ("a.jsonl", encode_json_lines(*({"prompt": q, "completion": f" {a} END"} for q, a in PAIRS))),
        ("a.jsonl", encode_json_lines(*({"q": f"<s>[INST] {q} [/INST]", "a": f"{a}<|endoftext|>"} for q, a in PAIRS))),
        ("a.csv", f'q,a\n{Q1},"<thinking>Hm.</thinking> {A1}"\n{Q2},<answer>{A2}</answer>\n'),
        (
            "a.jsonl",
            encode_json_lines(*({"chosen": f"\n\nHuman: {q}\n\nAssistant: {a}", "rejected": "x"} for q, a in PAIRS)),
        ),
        (
            "a.jsonl",
            encode_json_lines(
                {"prompt": Q1, "chosen": make_messages()[:2]}, {"prompt": Q2, "chosen": make_messages()[3:]}
            ),
        ),
        ("a.csv", f'text\n"<human>: {Q1}\n<bot>: {A1}"\n<human>: {Q2} <bot>: {A2}\n'),
        ("a.txt", f"{Q1}\n\n{A1}\n\n{Q2}\n\n{A2}\n"),
        ("a.txt", f"Hours\n\nQuestion 1: {Q1}\n{A1}\n\nOur Food\n\nQuestion 2: {Q2}\n\n{A2}\n"),
    ],
)
def test_pairs(save, name, content):
    assert read_texts(save(name, content)) == PAIRS


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", make_messages()),
        ("a.json", [make_messages()]),
        ("a.json", {"messages": make_messages("Role", "Content", ("User ", "ASSISTANT"))}),
        ("a.json", {"data": [{"id": 1, "dialog": CHAT[0]}]}),
        ("a.json", [{"id": 1, "conversation": make_records("human", "assistant")}]),
        ("a.json", [{"name": "Buns", "chat_messages": make_messages("sender", "text", ("human", "assistant"))}]),
        ("a.json", [{"instruction": Q2, "output": A2, "history": PAIRS[:1]}]),
        ("a.jsonl", encode_json_lines(*make_messages())),
        ("a.jsonl", encode_json_lines(make_messages())),
        ("a.jsonl", encode_json_lines({"prompt": Q1, "prompt_id": "x", "messages": make_messages()}, {"messages": []})),
        (
            "a.jsonl",
            encode_json_lines(
                {"messages": [make_messages()[0], {"role": "assistant", "tool_calls": [{}]}, *make_messages()[1:]]}
            ),
        ),
        ("a.csv", f'speaker,text\nuser,{Q1}\nbot,"{A1}"\nuser,{Q2}\nbot,{A2}\n'),
        ("a.yml", f"- user: {Q1}\n- bot: {A1}\n- user: {Q2}\n- bot: {A2}\n"),
        ("a.txt", f"Human:\t{Q1}\n\nAI:\t{A1}\n\nHuman:\t{Q2}\n\nAI:\t{A2}\n\n\nHuman: Bye"),
        ("a.txt", f"<user> {Q1} <bot> {A1} <end>\n<user> {Q2} <bot> {A2} <end>"),
        ("a.txt", " __eou__ ".join(CHAT[0])),
        ("a.txt", "7\t" + "__eou__".join(CHAT[0]) + "__eou__\t1\t2 1 2\thappy"),
        ("a.txt", " __eou__ ".join(CHAT[0]) + " __eou__ 0 0 4 0"),
        ("a.yml", f"User: {Q1}\nBot: {A1}\nUser: {Q2}\nBot: {A2}\n"),
        (
            "a.jsonl",
            encode_json_lines(
                {"text": f"<s>[INST] {Q1} [/INST] {A1} </s><s>[INST] {Q2} [/INST] {A2} </s>"}, {"text": ""}
            ),
        ),
        (
            "a.jsonl",
            encode_json_lines(
                {"text": "".join(f"<|{turn['role']}|>\n{turn['content']}</s>\n" for turn in make_messages())}
            ),
        ),
        ("a.csv", f'history,q,a\n"{PAIRS[:1]}",{Q2},{A2}\n'),
        ("a.json", [{**turn, "timestamp": 1700000009 - n} for n, turn in enumerate(make_messages()[::-1])]),
    ],
)
def test_one_conversation(save, name, content):
    assert read_texts(save(name, content)) == CHAT


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.yml", "conversations:\n- - On?\n  - off\n  - 2.50\n  - 11:45\n", ["On?", "off", "2.50", "11:45"]),
        ("a.yml", "conversations:\n- - Rules?\n  - Just one: knock\n", ["Rules?", "Just one: knock"]),
        ("a.json", '{"Price?": 2.50}', ["Price?", "2.50"]),
        ("a.json", '[{"q": "Smile\\ud83d", "a": "\\ud83d\\ude00"}]', ["Smile", "😀"]),
        ("a.txt", "User: Quiz me\nBot: Pick one.\nA: red\nAnswer: now", ["Quiz me", "Pick one.\nA: red\nAnswer: now"]),
        ("a.txt", "User: Tags?\nBot: Like so:\n<user> hi", ["Tags?", "Like so:\n<user> hi"]),
        ("a.txt", "User: Poem\nBot: One.\n\nTwo.", ["Poem", "One.\n\nTwo."]),
        ("a.txt", "System: Be brief.\n\nUser: Hi\nBot: Yo", ["Be brief.", "Hi", "Yo"]),
        ("a.txt", "<user> Poem <bot> One.\n\nTwo. <end>", ["Poem", "One.\n\nTwo."]),
        ("a.tsv", 'Hours?\t"Nine\nto ""five"""\n', ["Hours?", 'Nine\nto "five"']),
        ("a.tsv", 'Who said "so"?\t"Me"\n', ['Who said "so"?', '"Me"']),
        ("a.txt", "User: List \nBot: one  \n  two \n", ["List", "one\n  two"]),
        ("a.txt", "User: Specs?\nBot: Here.\nModel: X2\nSystem: Linux", ["Specs?", "Here.\nModel: X2\nSystem: Linux"]),
        ("a.txt", "Pairs, by Ann\nWell, hi|Hello there\n", ["Well, hi", "Hello there"]),
        ("a.yml", "conversations:\n- - Riddle: what ticks?\n  - A clock\n", ["Riddle: what ticks?", "A clock"]),
        ("a.yml", "conversations:\n- - Riddle: what?\n  - Answer: a clock\n", ["Riddle: what?", "Answer: a clock"]),
        ("a.csv", "quick question,I will answer\n", ["quick question", "I will answer"]),
        ("a.txt", "[9:30] User: Hi\n[9:31] Bot: Yo", ["Hi", "Yo"]),
        ("a.json", [{"q": "</s>", "a": "It was <s>five</s>"}], ["</s>", "It was <s>five</s>"]),
        ("a.json", [{"q": "How do I opt out?", "a": " Text STOP"}], ["How do I opt out?", "Text STOP"]),
        ("a.json", [{"q": "a ->", "a": "Use <think> at THE END"}], ["a ->", "Use <think> at THE END"]),
        ("a.md", "## Hide it?\nUse `<!-- x -->`. <!-- y -->", ["Hide it?", "Use `<!-- x -->`."]),
        (
            "a.jsonl",
            encode_json_lines({"text": "[INST] <<SYS>>Be kind.<</SYS>> Hi [/INST] Yo"}),
            ["Be kind.", "Hi", "Yo"],
        ),
        ("a.csv", "hello bot,hello human\n", ["hello bot", "hello human"]),
        ("a.csv", "any questions?,no answers\n", ["any questions?", "no answers"]),
        ("a.csv", "instruction,input,output\nDouble it.,2,4\n", ["Double it.\n\n2", "4"]),
    ],
)
def test_text_stays_as_typed(save, name, content, expected):
    assert read_texts(save(name, content)) == [expected]


@pytest.mark.parametrize(
    ("name", "content", "problem", "options", "expected"),
    [
        ("a.csv", f"x,y,z\n{Q1},k,{A2}\n", "--columns", {"columns": "X, z"}, [[Q1, A2]]),
        ("a.csv", f"k,{A2},{Q2}\n", "--columns", {"columns": (3, 2)}, PAIRS[1:]),
        ("a.csv", f"question,answer1,answer2\n{Q2},k,{A2}\n", "told apart", {"columns": "1,3"}, PAIRS[1:]),
        ("a.csv", f"Question,Info\n{Q2},{A2}\n", "--columns", {"columns": "question,info"}, PAIRS[1:]),
        ("a.json", make_records("x", "y"), '"x", "y".*--columns', {"columns": "x,y"}, PAIRS),
        ("a.json", CHAT[0], "--alternate", {"alternate": True}, CHAT),
        ("a.txt", "\n".join(CHAT[0]), "--alternate", {"alternate": True}, CHAT),
        ("a.txt", f"Ann: {Q1}\nBo Li: {A1}\nAnn: {Q2}\nBo Li: {A2}", '"Ann", "Bo Li".*--bot', {"bot": "bo li"}, CHAT),
        ("a.txt", f"A: {Q1}\nB: {A1}\n\nA: {Q2}\nB: {A2}", "--bot", {"bot": "B"}, PAIRS),
        ("a.txt", f"Ann: {Q1}\nBo: {A1}\nCy: {Q2}\nBo: {A2}", "--bot", {"bot": "Bo"}, CHAT),
        ("a.txt", f"Q: {Q1}\nBond: {A1}\nQ: {Q2}\nBond: {A2}", "--bot", {"bot": "Bond"}, PAIRS),
        ("a.txt", f"Me: {Q1}\nYou: {A1}", "--bot", {"bot": "You"}, PAIRS[:1]),
        ("a.csv", f"text,intent\n{Q2},{A2}\n", "no replies", {"columns": "text,intent"}, PAIRS[1:]),
        ("a.txt", f"User: {Q1}\nPip: {A1}", "--bot", {"bot": "Pip"}, PAIRS[:1]),
        ("a.json", make_messages("name", "line", ("Ann", "Bo")), "--bot", {"bot": "Bo"}, CHAT),
    ],
)
def test_an_ambiguous_file_names_the_required_option(save, name, content, problem, options, expected):
    path = save(name, content)
    with pytest.raises(ChatlingError, match=problem):
        read_texts(path)
    assert read_texts(path, **options) == expected


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.csv", "question,answer\nHi,Hello\nOpen?,Yes, until six\n", "line 3: this row has more than 2"),
        ("a.csv", 'question,answer\nHi,"Hello\nOpen?,"Yes"\n', "line 2: a quoted cell"),
        ("a.csv", ",answer\n0,Yes\n1,No\n", "do not look like questions"),
        ("a.txt", "a b|c\nd|e\nf|g|h\n", "line 3: this row has more than 2"),
        ("a.txt", "<user> a <bot> b <end>\n<usr> c\n<bot> d <end>", "line 2: .*<user>"),
        ("a.jsonl", encode_json_lines(*make_records(), {"question": "Alone?"}), "line 3"),
        ("a.jsonl", encode_json_lines(*make_records(), 7), "line 3"),
        (
            "a.jsonl",
            encode_json_lines(make_records()[0]) + json.dumps(make_records()[1], indent=2),
            "line 2: this is not valid JSON",
        ),
        (
            "a.jsonl",
            encode_json_lines(make_records()[0]) + '{"question": "a"\n' + encode_json_lines(make_records()[1]),
            "line 2",
        ),
        (
            "a.jsonl",
            encode_json_lines({"messages": make_messages()}, {"messages": make_messages(names=("user", "asistant"))}),
            "line 2.*asistant",
        ),
        (
            "a.jsonl",
            encode_json_lines({"messages": make_messages()}, {"messages": [{"role": "user"}]}),
            'line 2.*"content"',
        ),
        ("a.jsonl", encode_json_lines({"messages": make_messages()}, {"messages": "hello"}), "line 2"),
        ("a.json", [{"conversations": [{"from": "human"}, {"from": "gpt", "value": "Hi"}]}], "line 2"),
        ("a.json", [*make_records(), {"question": "Alone?"}], "line 10"),
        ("a.json", {"intents": [{"tag": "t", "patterns": ["hi"]}]}, "line 3"),
        ("a.json", '[\n{"q": "a", "a": "b"},\n]', "line [23]: this is not valid JSON"),
        ("a.json", {"name": "my-app", "version": "1.0"}, "do not look like questions"),
        ("a.json", {"questions": ["a", "b", "c"], "answers": ["d", "e"]}, "3 questions but 2 answers"),
        ("a.json", {"guild": {}, "messages": [{}]}, "Discord export is damaged"),
        ("a.yml", "conversations:\n- - a\n - b\n", "line 3: this is not valid YAML"),
        ("a.yml", "- q: a\n  a: b\n- q: c\n", "line 3"),
        ("a.yml", "conversations:\n- - a\n  - b\n- Open?\n  - Yes\n", "line 4.*two dashes"),
        ("a.yml", "conversations:\n- Open?\n  - Yes\n- - a\n  - b\n", "line 2.*two dashes"),
        ("a.xlsx", "question,answer", "not a readable workbook"),
        ("a.parquet", "question,answer", "not a readable Parquet"),
        ("a.csv.gz", "question,answer", "damaged or incomplete"),
        ("a.xls", "", "Save it as .xlsx"),
        ("a.txt", "U\0s\0e\0r\0", "UTF-8"),
    ],
)
def test_a_broken_file_is_named_with_its_line(save, name, content, problem):
    with pytest.raises(ChatlingError, match=f"{name}.*{problem}"):
        read_texts(save(name, content))


@pytest.mark.parametrize("first", ["hello,Hi there", "Good morning,Welcome", "bye,See you"])
def test_no_row_of_a_headerless_table_is_lost(save, first):
    rows = [first, "open,Until six", "quick question,I will answer", "human,robot"]
    assert read_texts(save("a.csv", "\n".join(rows))) == [row.split(",") for row in rows]


def test_repeated_questions_in_a_headerless_table_are_not_labels(save):
    assert len(read_texts(save("a.txt", "hi|Hello\nhi|Hey\nbye|Bye\nbye|Later\n"))) == 4


def test_columns_by_number_do_not_teach_the_header(save):
    numbered = save("a.csv", f"Nr;Wat de klant ons vraagt;Oplossing\n1;{Q1};{A1}\n")
    plain = save("b.csv", f"Thema;Melding;Oplossing\nshop;{Q1};{A1}\nfood;{Q2};{A2}\n")
    assert read_texts(numbered, columns="2,3") == PAIRS[:1]
    assert read_texts(plain, columns="2,3") == PAIRS


def test_a_history_that_cannot_be_read_is_counted(save):
    dialogues = Dialogues(save("a.csv", f"history,q,a\nwe spoke,{Q2},{A2}\n"))
    assert len(list(dialogues)) == 1
    assert dialogues.left_out == {'text in unused fields or columns: "history"': 1}


def test_limits(save):
    bomb = "a0: &a0 [x, y]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))
    for name, content in [
        ("deep.json", "[" * 200_000),
        ("deep.jsonl", '{"data":' * 200_000),
        ("nested.json", "[" * 150 + "]" * 150),
        ("deep.yml", "- " * 200_000),
        ("aliases.yml", bomb),
        ("long.csv", "question,answer\nHi," + "a" * 1_000_001),
        ("line.jsonl", " " * 20_000_001),
        ("intents.json", [{"patterns": ["a"] * 1001, "responses": ["b"] * 1000}]),
    ]:
        with pytest.raises(ChatlingError, match=f"{name}.*limit"):
            read_texts(save(name, content))


def test_a_workbook_that_unpacks_too_far_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(100_000_001))
    with pytest.raises(ChatlingError, match="limit"):
        read_texts(tmp_path / "a.xlsx")


def test_workbook_cells_read_as_they_are_shown(tmp_path):
    cells = [
        (2.5, "0.00", "2.50"),
        (7, "000", "007"),
        (0.15, "0%", "15%"),
        (1200.5, '"$"#,##0.00', "$1,200.50"),
        (0.1 + 0.2, "General", "0.3"),
        (True, "General", "TRUE"),
        (datetime.time(11, 45), "h:mm", "11:45"),
        (datetime.datetime(2024, 3, 4), "yyyy-mm-dd", "2024-03-04"),
        ("one_x000D_\ntwo", "General", "one\ntwo"),
    ]
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes", "about this file"])
    sheet = workbook.create_sheet("FAQ")
    for row in (["Our FAQ"], [], [None, "ANSWERS", "Questions"]):
        sheet.append(row)
    for value, style, _ in cells:
        sheet.append([None, value, "What?", "a remark"])
        sheet.cell(sheet.max_row, 2).number_format = style
    workbook.save(tmp_path / "a.xlsx")
    dialogues = Dialogues(tmp_path / "a.xlsx")
    assert [conversation[1].content for conversation in dialogues] == [shown for _, _, shown in cells]
    assert list(dialogues.left_out.values()) == [1, 1, len(cells)]  # the notes, the title and the remarks


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (make_records("instruction", "output", input=None, id=1), PAIRS),
        ([{"messages": make_messages()}], CHAT),
        ([{"conversations": make_messages("from", "value", ("human", "gpt"))}], CHAT),
    ],
)
def test_parquet(tmp_path, rows, expected):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    assert read_texts(tmp_path / "a.parquet") == expected


@pytest.mark.parametrize(
    ("late", "after_midnight", "morning"),
    [
        ("3/4/24, 11:58\u202fPM - ", "3/5/24, 12:02\u202fAM - ", "3/5/24, 9:00\u202fAM - "),
        ("04/03/2024, 23:58 - ", "05/03/2024, 00:02 - ", "05/03/2024, 09:00 - "),
        ("4/3/2024, 11:58 p.\xa0m. - ", "5/3/2024, 12:02 a.\xa0m. - ", "5/3/2024, 12:01 p.\xa0m. - "),
        ("31.12.23, 11:58 nachts - ", "01.01.24, 12:02 nachts - ", "01.01.24, 9:00 vorm. - "),
        ("04-03-2024 23:58 - ", "05-03-2024 00:02 - ", "05-03-2024 09:00 - "),
        ("04/03/2024 à 23:58 - ", "05/03/2024 à 00:02 - ", "05/03/2024 à 09:00 - "),
        ("2024-03-04, 23 h 58 - ", "2024-03-05, 00 h 02 - ", "2024-03-05, 09 h 00 - "),
        ("4.3.2024 klo 23.58 - ", "5.3.2024 klo 0.02 - ", "5.3.2024 klo 9.00 - "),
        ("4.03.24 г., 23:58 ч. - ", "5.03.24 г., 0:02 ч. - ", "5.03.24 г., 9:00 ч. - "),
        ("24. 3. 4. 오후 11:58 - ", "24. 3. 5. 오전 12:02 - ", "24. 3. 5. 오전 9:00 - "),
        ("2024/3/4 晚上11:58 - ", "2024/3/5 凌晨12:02 - ", "2024/3/5 上午9:00 - "),
        ("٤\u200f/٣\u200f/٢٠٢٤، ١١:٥٨ م - ", "٥\u200f/٣\u200f/٢٠٢٤، ١٢:٠٢ ص - ", "٥\u200f/٣\u200f/٢٠٢٤، ٩:٠٠ ص - "),
        ("23:58, 04/03/2024 - ", "00:02, 05/03/2024 - ", "09:00, 05/03/2024 - "),
        ("Mar 4, 2015, 11:58 PM - ", "Mar 5, 2015, 12:02 AM - ", "Mar 5, 2015, 9:00 AM - "),
        ("3/4/14, 11:58:01 PM: ", "3/5/14, 12:02:01 AM: ", "3/5/14, 9:00:01 AM: "),
        ("[3/4/24, 11:58:01\u202fPM] ", "[3/5/24, 12:02:01\u202fAM] ", "[3/5/24, 9:00:01\u202fAM] "),
        ("[29/2/2567 BE, 23:58:01] ", "[1/3/2567 BE, 00:02:01] ", "[1/3/2567 BE, 09:00:01] "),
        ("[23:58, 04/03/2024] ", "[00:02, 05/03/2024] ", "[09:00, 05/03/2024] "),
    ],
)
def test_whatsapp_dates(save, late, after_midnight, morning):
    chat = f"{late}Ann: {Q1}\n{after_midnight}Bo: {A1}\n{morning}Ann: {Q2}\n{morning}Bo: {A2}\n"
    assert read_texts(save("chat.txt", chat), bot="Bo") == PAIRS


@pytest.mark.parametrize(
    "entry",
    [
        'Ann changed the group name to "Buns: the sequel"',
        "Ann changed the group name to 'Buns: the sequel'",
        "Bo: <Medien ausgeschlossen>",
        "Bo: <省略多媒体文件>",
        "Bo: IMG-20240304-WA0001.jpg (archivo adjunto)",
        "Bo: This message was deleted",
        "Bo: null",
        "Bo:",
        "Bo: POLL:\nTea?\nOPTION: yes (1 vote)",
        "Bo: location: https://maps.google.com/?q=1.5,2.5",
        "Bo: \u200eBild weggelassen",
        "Bo: \u200e<attached: 00000012-PHOTO-2024-03-04-10-00-00.jpg>",
        "Bo: Menu.pdf • \u200e3 pages \u200edocument omitted",
    ],
)
def test_whatsapp_service_lines(save, entry):
    entries = [f"~\u202fAnn: {Q1}", entry, f"Bo: {A1} <This message was edited>", f"Cy: {Q2}", f"Bo: {A2}"]
    dialogues = Dialogues(save("chat.txt", "".join(f"04/03/2024, 10:00 - {entry}\n" for entry in entries)), bot="bo")
    assert [[message.content for message in conversation] for conversation in dialogues] == CHAT
    assert dialogues.left_out == {"service line or media placeholder": 1}


@pytest.mark.parametrize(("bot", "problem"), [(None, "which speaker"), ("Vole", 'nobody here is called "Vole"')])
def test_a_chat_lists_its_speakers(bot, problem):
    with pytest.raises(ChatlingError, match=f'{problem}.*"Fox", "Badger".*--bot'):
        read_texts(FILES / "whatsapp_android.txt", bot=bot)


LOG = [("04", "ann", Q1), ("04", "bo", "Pinned a message."), ("04", "bo", A1), ("05", "ann", Q2), ("05", "bo", A2)]


def test_discord(save):
    messages = [
        {
            "type": "ChannelPinnedMessage" if "Pinned" in text else "Default",
            "timestamp": f"2024-03-{day}T10:00:00.123+01:00",
            "content": text,
            "author": {"id": "1", "name": name, "nickname": f"Big {name}"},
        }
        for day, name, text in LOG
    ]
    export = save("a.json", {"guild": {}, "channel": {}, "messages": messages})
    assert read_texts(export, bot="bo") == read_texts(export, bot="Big bo") == PAIRS
    rows = "".join(f'"1","{name}#0042","{day}-Mar-24 10:00 AM","{text}","",""\n' for day, name, text in LOG)
    assert read_texts(save("a.csv", f"AuthorID,Author,Date,Content,Attachments,Reactions\n{rows}"), bot="bo") == PAIRS
    rule = "=" * 62
    body = "".join(f"[3/{day}/2024 10:00 AM] {name}\n{text}\n\n{{Reactions}}\n👍\n\n" for day, name, text in LOG)
    plain = f"{rule}\nGuild: Bakery\nChannel: general\n{rule}\n\n{body}{rule}\nExported 5 message(s)\n{rule}\n"
    assert read_texts(save("a.txt", plain), bot="bo") == PAIRS


def test_whatsapp_with_no_space_after_the_name(save):
    entries = [f"Ann :): {Q1}", "Bo:Yes: until 18:00", f"Ann Li:{Q2}", f"Bo: {A2}"]
    chat = save("chat.txt", "".join(f"[04/03/2024, 10:00:00] {entry}\n" for entry in entries))
    assert read_texts(chat, bot="Bo") == [[Q1, "Yes: until 18:00", Q2, A2]]


def test_fields_inside_a_reply_are_not_speakers(save):
    replies = ["Weekdays.\nHours: nine\nStep 1: you knock", "Sundays.\nPrice: two\nHours: ten\nStep 1: you ring"]
    transcript = save("a.txt", f"Ann: {Q1}\nBo: {replies[0]}\nAnn: {Q2}\nBo: {replies[1]}\n")
    assert read_texts(transcript, bot="Bo") == [[Q1, replies[0], Q2, replies[1]]]


@pytest.mark.parametrize("reasoning", [{"type": "thinking", "thinking": "Hm."}, {"text": "Hm.", "thought": True}])
def test_reasoning_parts_are_left_out(reasoning):
    reply = {"sender": "assistant", "text": f"Hm. {A1}", "content": [reasoning, {"type": "text", "text": A1}]}
    assert read_texts([{"uuid": "1", "chat_messages": [{"sender": "human", "text": Q1}, reply]}]) == PAIRS[:1]


def test_whatsapp_quoted_names(save):
    pasted = "[09:00, 01/03/2024] Cy: we close at six"
    entries = [f'Ann "Nan" Li: {Q1}', f"Bo: She wrote:\n{pasted}", f"Ann: {Q2}", f"Bo: {A2}"]
    chat = save("chat.txt", "".join(f"[04/03/2024, 10:00:00] {entry}\n" for entry in entries))
    assert read_texts(chat, bot="Bo") == [[Q1, f"She wrote:\n{pasted}", Q2, A2]]


def test_parallel_lists_under_any_key_are_paired_by_index(save):
    document = {"shop": {"questions": ["a?", "b?", "c?"], "answers": ["A", "B", "C"]}}
    assert read_texts(save("a.json", document)) == [["a?", "A"], ["b?", "B"], ["c?", "C"]]


@pytest.mark.parametrize(("suffix", "module"), [("gz", "gzip"), ("xz", "lzma"), ("zst", "compression.zstd")])
@pytest.mark.parametrize("name", ["openai_messages.jsonl", "faq_excel.csv", "transcript_q_a.txt"])
def test_a_compressed_file_reads_like_the_plain_one(tmp_path, name, suffix, module):
    path = tmp_path / f"{name}.{suffix}"
    data = importlib.import_module(module).compress((FILES / name).read_bytes())
    path.write_bytes(data)
    assert read_texts(path) == read_texts(tmp_path) == read_texts(FILES / name)
    assert Dialogues(path).name == Dialogues(FILES / name).name
    path.write_bytes(data[:-20])
    with pytest.raises(ChatlingError, match="damaged or incomplete"):
        read_texts(path)


def make_meta_export(*entries, start=0):
    """As Facebook writes it: the newest message first, and each UTF-8 byte as a character."""
    messages = []
    for minute, (name, text, extra_fields) in enumerate(entries, start):
        name, text = (part.encode().decode("latin-1") for part in (name, text))
        messages.insert(
            0, {"sender_name": name, "timestamp_ms": 1715000000000 + minute * 60000, "content": text, **extra_fields}
        )
    return {"participants": [{"name": "Ann"}], "messages": messages, "thread_path": "inbox/ann_1"}


@pytest.mark.parametrize(
    ("text", "extra_fields"),
    [
        ("", {"photos": [{"uri": "1.jpg"}]}),
        ("Zoë sent an attachment.", {"share": {"link": "https://example.org"}}),
        ("Zoë hat einen Anhang gesendet.", {"share": {}, "files": [{}]}),
        ("You sent 2 photos.", {}),
        ("Liked a message", {}),
        ("Reacted 😂 to your message ", {}),
        ("Zoë Li set the nickname for Ann to A.", {}),
        ("Appel terminé", {"call_duration": 5}),
        ("oops", {"is_unsent": True}),
    ],
)
def test_messenger_notices(save, text, extra_fields):
    export = make_meta_export(
        ("Ann", "Café?", {}), ("Zoë Li", text, extra_fields), ("Zoë Li", "I sent a photo. 😀", {})
    )
    dialogues = Dialogues(save("message_1.json", export), bot="zoë li")
    assert [[message.content for message in found] for found in dialogues] == [["Café?", "I sent a photo. 😀"]]
    assert (dialogues.left_out["service line or media placeholder"], dialogues.from_chat_app) == (1, True)


def test_a_messenger_chat_in_parts_is_one_chat(save, tmp_path):
    for number, minute in ((1, 3), (2, 2), (9, 1), (10, 0)):
        entry = ("Bo" if minute % 2 else "Ann", CHAT[0][minute], {})
        save(f"inbox/ann_1/message_{number}.json", make_meta_export(entry, start=minute))
    save("inbox/cy_2/message_1.json", make_meta_export(("Cy", "Mail me", {}), ("Bo", "bo@example.org", {})))
    assert read_texts(tmp_path, bot="Bo") == [*CHAT, ["Mail me", "[e-mail]"]]


def test_the_other_exports_of_messenger_and_instagram(save):
    entries = [(number, "Bo" if number % 2 else "Ann", text) for number, text in enumerate(CHAT[0])]
    encrypted = [{"senderName": name, "timestamp": 1715000000000 + n, "text": text} for n, name, text in entries]
    old = [{"sender": name, "created_at": f"2019-03-04T10:00:0{n}+00:00", "text": text} for n, name, text in entries]
    assert read_texts(save("a.json", {"participants": ["Ann", "Bo"], "messages": encrypted}), bot="Bo") == CHAT
    assert read_texts(save("b.json", [{"participants": ["Ann", "Bo"], "conversation": old[::-1]}]), bot="Bo") == CHAT


def test_telegram_account_export(save):
    def make_chat(question, answer, name):
        entries = [(name, question), ("Bo", answer)]
        return {
            "messages": [{"type": "message", "date": "2024-03-04T10:00:00", "from": n, "text": t} for n, t in entries]
        }

    export = {"about": "", "chats": {"list": [make_chat(Q1, A1, "Ann"), {"messages": []}, make_chat(Q2, A2, None)]}}
    assert read_texts(save("result.json", export), bot="Bo") == PAIRS


def test_chatgpt_follows_the_branch_that_was_kept(save):
    def make_node(parent, role, *parts, **extra_fields):
        return {"parent": parent, "message": {"author": {"role": role}, "content": {"parts": parts}, **extra_fields}}

    marked = '\ue203\ue200entity\ue202["number","Two",0]\ue201\ue204 \ue200url\ue202left\ue202https://a.b\ue201.【4†x】'
    mapping = {
        "root": {"parent": None, "message": None},
        "a": make_node("root", "system", ""),
        "b": make_node("a", "user", {"content_type": "image_asset_pointer"}, Q1),
        "c": make_node("b", "assistant", "search('hours')", recipient="web"),
        "d": make_node("c", "tool", "9 to 6"),
        "e": make_node("d", "assistant", f"{A1} \ue200cite\ue202turn0search1\ue201"),
        "f": make_node("e", "user", Q2),
        "g": make_node("f", "assistant", marked),
        "h": make_node("f", "assistant", "A reply that was retried."),
    }
    assert read_texts(save("conversations.json", [{"title": "Buns", "mapping": mapping, "current_node": "g"}])) == CHAT
