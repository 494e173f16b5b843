"""The final check of a run: evaluate the bot on its own data, with and without the response selector."""

import time
from random import Random

from chatling.common.text import shorten_text
from chatling.inference.bot import Bot
from chatling.training.faq.calibration import Calibration
from chatling.training.faq.cases import EvaluationCase, create_cases
from chatling.training.faq.examples import Script
from chatling.training.faq.stories import Story, Turn
from chatling.training.recipe import CheckResults

MIN_CASES = 10
MAX_LISTED_MISSES = 3


def check_bot(bot: Bot, seconds: float, script: Script, calibration: Calibration | None) -> CheckResults:
    """Evaluate the cases in random order, for about `seconds`."""
    stories = [
        Story(story[0].system, [Turn(example.utterance, example.response) for example in story])
        for story in script.complete_stories
    ]
    cases = create_cases(stories, script.mined_values)
    if not cases:  # corrections have overridden the opening of every story
        return CheckResults()
    deadline = time.monotonic() + seconds
    case_count = raw_correct_count = 0
    misses: list[tuple[EvaluationCase, str]] = []
    for case in Random(0).sample(cases, len(cases)):
        if case_count >= MIN_CASES and time.monotonic() > deadline:
            break
        case_count += 1
        raw_correct_count += case.is_correct(bot, bot.reply(case.prompt, raw=True, temperature=0).text)
        if not case.is_correct(bot, reply := bot.reply(case.prompt, seed=0).text):
            misses.append((case, reply))

    correct_count = case_count - len(misses)
    total = f"{case_count:,}" + (f" (a sample of {len(cases):,})" if case_count < len(cases) else "")
    lines = [f"Taught replies reproduced: {correct_count:,} of {total}; {raw_correct_count:,} by the weights alone."]
    for case, reply in misses[:MAX_LISTED_MISSES]:
        lines.append(f"  Missed: {shorten_text(case.prompt[-1].content)}")
        lines += [f"    taught: {shorten_text(case.expected)}", f"    said:   {shorten_text(reply)}"]
    scores = {
        "Taught replies reproduced (%)": round(100 * correct_count / case_count, 1),
        "The same, by the weights alone (%)": round(100 * raw_correct_count / case_count, 1),
    }
    if calibration and calibration.held_out_count < MIN_CASES:
        lines.append("New wordings: too few to estimate from. Add more ways to ask, each with the same answer.")
    elif calibration:
        accuracy, answer_rate = (
            calibration.correct_count / calibration.held_out_count,
            calibration.answered_count / calibration.held_out_count,
        )
        scores["New wordings found in chatling (%, estimate)"] = round(100 * accuracy)
        lines.append(
            f"New wordings, by holding out {calibration.held_out_count:,}: about {accuracy:.0%} find their answer, "
            f"and {answer_rate:.0%} are sure enough to give it."
        )
        for question, reply in calibration.mistakes[:MAX_LISTED_MISSES]:
            lines.append(
                f'  Had it not been taught, "{shorten_text(question, 40)}" would get: {shorten_text(reply, 40)}'
            )
    return CheckResults(lines, scores)
