"""The example scripts."""

import subprocess
import sys

from tests.conftest import ROOT, run_cli


def test_the_example_trains_replies_and_saves_what_chat_and_transformers_load(tmp_path):
    from transformers import pipeline

    command = [sys.executable, "examples/by_hand.py", "examples/tea.txt", tmp_path]
    assert subprocess.check_output(command, cwd=ROOT, text=True).endswith("you> tea\nbot> Green or black?\n")
    assert run_cli("chat", tmp_path, "--temperature", 0, stdin="tea\n").stdout == "Green or black?\n"
    chat = pipeline("text-generation", str(tmp_path))
    answer = chat([{"role": "user", "content": "coffee"}], do_sample=False, max_new_tokens=7)
    assert answer[0]["generated_text"][-1]["content"] == "Sorry, this is a tea house"
