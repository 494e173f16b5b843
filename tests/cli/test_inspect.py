"""`chatling inspect`, checked against transformers."""

import re
from bisect import bisect

import pytest
import torch

from chatling import Bot
from chatling.cli import main
from chatling.cli.inspect import MAX_PLOTTED_TOKENS, SHADE_BOUNDS, SHADES
from chatling.common.messages import parse_prompt
from tests.conftest import ROOT

BOT = str(ROOT / "tests/bots/format-2-open")


@pytest.mark.parametrize("message", ["hello", "where is the nearest station, and when does the next train leave? " * 2])
def test_the_tokens_probabilities_and_attention_are_those_of_transformers(message, capsys):
    from transformers import AutoModelForCausalLM

    main(["inspect", BOT, message])
    tokens, probabilities, _, *plots = (part.splitlines() for part in capsys.readouterr().out.split("\n\n"))
    ids = Bot.from_pretrained(BOT).encode_prompt(parse_prompt(message), room=1)
    assert [int(line.split()[1]) for line in tokens[2:]] == ids

    llama = AutoModelForCausalLM.from_pretrained(BOT, attn_implementation="eager")
    output = llama(torch.tensor([ids]), output_attentions=True)
    expected = output.logits[0, -1].softmax(0).topk(10).values.tolist()
    assert [float(line.split("%")[0]) / 100 for line in probabilities[1:]] == pytest.approx(expected, abs=1e-3)
    matrices = torch.cat(output.attentions).flatten(0, 1)[:, -MAX_PLOTTED_TOKENS:, -MAX_PLOTTED_TOKENS:]
    for plot, matrix in zip(plots, matrices.tolist(), strict=True):
        for index, (line, row) in enumerate(zip(plot[2:], matrix, strict=True)):
            assert line.split()[: index + 1] == [SHADES[bisect(SHADE_BOUNDS, value)] * 2 for value in row[: index + 1]]


def test_a_message_is_shown_as_text(capsys):
    main(["inspect", BOT, "<end>\x1b[2J\u202e\x9b\na"])
    output = capsys.readouterr().out
    assert all(line.isprintable() for line in output.split("\n"))
    assert re.findall(r"\d  (<\w+>)\n", output.split("\n\n")[0] + "\n") == ["<user>", "<bot>"]
