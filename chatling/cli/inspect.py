"""`chatling inspect`: show what the language model computes for one message."""

__lazy_modules__ = ["chatling.inference.bot", "chatling.inference.sampling", "chatling.model.operations"]

import argparse
from bisect import bisect

from chatling.cli.flags import add_model_arguments, get_model_argument
from chatling.cli.terminal import print_result, print_status
from chatling.common.messages import parse_prompt
from chatling.inference.bot import Bot
from chatling.inference.sampling import softmax
from chatling.model.operations import Array, attention_log

CANDIDATE_COUNT = 10
MAX_PLOTTED_TOKENS = 24
SHADES = "·░▒▓█"
SHADE_BOUNDS = (0.05, 0.15, 0.35, 0.65)  # the probabilities at which the shade changes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("message", metavar="MESSAGE", help="the user's message")


def run_command(args: argparse.Namespace) -> None:
    bot = Bot.from_pretrained(get_model_argument(args), args.revision)
    ids = bot.encode_prompt(parse_prompt(args.message), room=1)
    print_result(f"Tokens ({len(ids)})\n  position      id  text")
    for position, token_id in enumerate(ids):
        print_result(f"  {position:8}  {token_id:6}  {format_token(bot, token_id)}")

    start = max(0, len(ids) - MAX_PLOTTED_TOKENS)
    decoder = bot.files.create_decoder()
    if start:
        decoder.compute_logits(ids[:start])
    attention_by_layer: list[Array] = []
    with attention_log.set(attention_by_layer):
        probabilities = softmax(decoder.compute_logits(ids[start:])[0])

    print_result("\nNext-token probabilities")
    for token_id in (-probabilities).argsort()[:CANDIDATE_COUNT].tolist():
        probability = float(probabilities[token_id])
        print_result(f"  {probability:6.1%}  {'█' * round(20 * probability):20}  {format_token(bot, token_id)}")

    print_result(f"\nAttention: each row's token attends to the positions in the columns ({SHADES} is 0 to 1)")
    if not attention_by_layer:
        print_result("  Not available: this architecture does not call `attend`.")
    for layer, attention in enumerate(attention_by_layer):
        for head, matrix in enumerate(attention[0]):
            print_result(f"\n  Layer {layer}, head {head}")
            print_result("  " + "".join(f"{position % 100:2} " for position in range(start, len(ids))))
            for position in range(start, len(ids)):
                row = matrix[position - len(ids), start : position + 1].tolist()  # the last rows are the plotted ones
                cells = "".join(SHADES[bisect(SHADE_BOUNDS, value)] * 2 + " " for value in row)
                print_result(f"  {cells:{3 * (len(ids) - start)}} {position:3} {format_token(bot, ids[position])}")
    if bot.files.selector is not None:
        print_status("\nThis is the language model alone. In chat, the intent classifier selects the reply.")


def format_token(bot: Bot, token_id: int) -> str:
    """A special token's name, or any other token's text in quotes, with control and formatting characters escaped."""
    text = bot.tokenizer.piece(token_id)
    return text if token_id in bot.tokenizer.special_ids and text.isprintable() else repr(text)
