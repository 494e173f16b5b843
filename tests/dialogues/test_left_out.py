"""Text that is inserted anywhere in any sample is read, or is named in the report, or stops the run."""

import csv
import json
import random
import shutil

import openpyxl
import pyarrow.parquet
import pytest
import yaml

from chatling.common.errors import ChatlingError
from chatling.dialogues import Dialogues
from tests.conftest import ROOT, make_chat

FILES = ROOT / "tests/files"
SAMPLES = {
    path.name.removesuffix(".expected.json"): expected.get("bot")
    for path in sorted(FILES.glob("*.expected.json"))
    if "conversations" in (expected := json.loads(path.read_text(encoding="utf-8")))
}
FIELD, TEXT = "zebra", "Quokka"
TRIAL_COUNT = 12


def list_maps(value):
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return [value] * isinstance(value, dict) + [found for child in children for found in list_maps(child)]


def insert_field(value, rng):
    rng.choice(list_maps(value))[FIELD] = rng.choice([TEXT, [TEXT], {"note": TEXT}])
    return value


def insert_text(path, rng):
    """Insert TEXT into the file. Return the name that the report must give it, if it has one."""
    if path.suffix == ".xlsx":
        workbook = openpyxl.load_workbook(path)
        sheet = rng.choice([workbook.active, workbook.active, workbook.create_sheet(FIELD)])
        sheet.cell(sheet.max_row + rng.randint(0, 1), sheet.max_column + 1, TEXT)
        workbook.save(path)
        return FIELD if sheet.title == FIELD else ""
    text = path.read_text(encoding="utf-8-sig")
    lines, name = text.splitlines(), FIELD
    if path.suffix == ".json":
        lines = [json.dumps(insert_field(json.loads(text), rng))]
    elif path.suffix == ".jsonl" and lines[0].endswith("}"):
        lines = [json.dumps(record) for record in insert_field([json.loads(line) for line in lines if line], rng)]
    elif path.suffix == ".yml" and path.name != "repeated_keys.yml":
        lines = [json.dumps(insert_field(yaml.load(text, yaml.BaseLoader), rng))]
    elif path.suffix == ".csv" and rng.random() < 0.7:
        rows = list(csv.reader(text.splitlines(keepends=True), delimiter=";" if ";" in lines[0] else ","))
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([*row, TEXT if index else FIELD] for index, row in enumerate(rows))
        return FIELD
    else:
        lines.insert(rng.randint(0, len(lines)), rng.choice([TEXT, f"\n{TEXT}\n", f"# {TEXT}", f"<!-- {TEXT} -->"]))
        name = ""
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return name


def check_accounted_for(path, name, bot, original):
    """Return False if the file is refused."""
    dialogues = Dialogues(path, bot=bot)
    try:
        is_read = TEXT in str(list(dialogues))
    except ChatlingError:
        return False
    # A line may also extend a message that is left out already.
    may_extend = not name and any(reason.startswith(("service", "last question")) for reason in original.left_out)
    assert is_read or may_extend or name in "".join(dialogues.left_out - original.left_out) != ""
    return True


@pytest.mark.parametrize("sample", SAMPLES)
def test_inserted_text_is_accounted_for(sample, tmp_path):
    rng = random.Random(sample)
    path, bot = tmp_path / sample, SAMPLES[sample]
    accepted_count = 0
    for _ in range(TRIAL_COUNT):
        if (FILES / sample).is_dir():
            shutil.copytree(FILES / sample, path, dirs_exist_ok=True)
            target = rng.choice(sorted(file for file in path.rglob("*") if file.suffix in (".csv", ".yml")))
        else:
            target = shutil.copy(FILES / sample, path)
        original = Dialogues(path, bot=bot)
        list(original)
        accepted_count += check_accounted_for(path, insert_text(target, rng), bot, original)
    assert accepted_count or sample in ("openai_pretty_printed.jsonl", "repeated_keys.yml")  # any line breaks these


RECORDS = {
    "chat": {"messages": make_chat("Open?", "Yes.")},
    "Discord": {
        "guild": {},
        "messages": [{"author": {"name": name}, "timestamp": "", "content": "Hi"} for name in ("Ann", "Bo")],
    },
    "Messenger": {"messages": [{"sender_name": name, "timestamp_ms": 1, "content": "Hi"} for name in ("Bo", "Ann")]},
    "ChatGPT": {
        "mapping": {
            "1": {"message": {"author": {"role": "user"}, "content": {"parts": ["Open?"]}}},
            "2": {"message": {"author": {"role": "assistant"}, "content": {"parts": ["Yes."]}}, "parent": "1"},
        }
    },
}


@pytest.mark.parametrize("kind", RECORDS)
def test_a_field_of_a_record_in_memory_is_accounted_for(kind):
    rng = random.Random(kind)
    original = Dialogues([RECORDS[kind]], bot="Bo")
    assert list(original) and not original.left_out
    records = [insert_field(json.loads(json.dumps(RECORDS[kind])), rng) for _ in range(TRIAL_COUNT)]
    assert sum(check_accounted_for([record], FIELD, "Bo", original) for record in records) > TRIAL_COUNT / 2


def test_a_parquet_column_is_accounted_for(tmp_path):
    pyarrow.parquet.write_table(pyarrow.table({"q": ["Open?"], "a": ["Yes."], FIELD: [TEXT]}), tmp_path / "a.parquet")
    dialogues = Dialogues(tmp_path)
    list(dialogues)
    assert dialogues.left_out == {f'text in unused fields or columns: "{FIELD}"': 1}


def test_a_repeated_key_in_json_lines_is_counted(save):
    line = '{"messages": [{"role": "user", "content": "a", "content": "b"}, {"role": "assistant", "content": "c"}]}'
    dialogues = Dialogues(save("a.jsonl", line))
    list(dialogues)
    assert dialogues.left_out == {"earlier value of a key that appears twice": 1}
