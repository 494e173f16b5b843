"""Markdown FAQs: a heading, a bold line or a <summary> is the question, and what follows it is the answer."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from chatling.common.messages import Turns
from chatling.common.text import split_words
from chatling.dialogues.context import NotDialoguesError, ReadContext
from chatling.dialogues.heuristics import is_question

MAX_MARKDOWN_LENGTH = 2_000_000  # characters; parsing takes far more memory than the text
SUMMARY, BOLD, PLAIN = 7, 8, 9  # levels below those of the six headings

_FRONT_MATTER = re.compile(r"\A---\n(?=[\w-]+:)(?:.*\n){1,60}?---\n")
_TIGHT_HEADING = re.compile(r"^(#{2,6}(?=[^\W_])|#{1,6}(?=\xa0))\xa0?", re.MULTILINE)  # typed without the space
_SUMMARY = re.compile(r"<summary\b[^<>]*>(?P<title>[\s\S]{1,1000}?)</summary>(?P<end>)(?P<rest>.*)", re.IGNORECASE)
_BOLD = re.compile(
    r"^ *(?P<outer>[*_]?)(\*\*|__)(?=\S)(?P<title>[\s\S]{1,500}?)\2(?P=outer)(?P<end>[?:]?)[ \t]*(?P<rest>.*)",
    re.MULTILINE,
)
_NUMBER = re.compile(r"\A\d{1,3}(?:\.\d{1,3}){0,3}[.)] +|\A\d{1,3}\.\d{1,3} +(?=[A-Z])")
_QUESTION_LABEL = re.compile(r"(?:Q|Question) ?\d{0,3} ?[.:)：] *(?=\S)", re.IGNORECASE)
_ANSWER_LABEL = re.compile(r"\A(?:A\d{0,3}[:：]|Answer:|(\*\*|__)(?:A\d{0,3}|Answer)(?:[.:]\1|\1[.:]))\s*")
_FAQ_TITLE = re.compile(
    r"(?i)\b(?:FAQs?|Q ?& ?A|frequently asked|common questions|preguntas frecuentes)\b|常见问题|"
    r"^(?:\w+ )?(?:troubleshooting(?: guide)?|(?:common|known) (?:problems|issues|errors))$"
)
_ANCHOR = re.compile(r" *\{ ?#[\w-]+ ?\}$")
_COMMENT = re.compile(r"(```.*?(?:```|\Z)|`[^`\n]*`)| ?<!--.*?(?:-->|\Z)", re.DOTALL)  # or code, which may show one
_LAYOUT = re.compile(  # a line around an answer that is not part of it
    r"(?:</?(?:details|div|p|br|hr|a(?![^<>]*href))\b[^<>]*>| )*|[-*_ ]{3,}|\[[^\]]+\]: \S+|"
    r"[\W_]{0,9}\[[^\]]{0,20}\b(?:top|contents)\b[^\]]{0,9}\]\(#[^)]*\)[\W_]{0,9}",
    re.IGNORECASE,
)


class Mark(NamedTuple):
    """A line that stands out, and so may be a question."""

    level: int  # 1 to 6 for a heading, or SUMMARY, BOLD or PLAIN
    start: int  # the index of its first line
    end: int  # the index of the line after it
    text: str
    rest: str = ""  # what follows it on its last line

    @property
    def is_question(self) -> bool:
        return is_question(self.text) or "? " in self.text or bool(_QUESTION_LABEL.match(self.text))


def find_question_lines(text: str, allow_plain: bool = True) -> list[int]:
    """Return the indices of the lines on which an FAQ's questions start. Other Markdown has none."""
    return sorted(mark.start for mark in _parse_faq(text)[2] if allow_plain or mark.level != PLAIN)


def read_markdown(context: ReadContext) -> Iterator[Turns]:
    context.format, context.is_sheet = "Markdown FAQ", True
    lines, marks, questions = _parse_faq("\n".join(context.read_trimmed_lines()), context)
    starts: list[Mark] = []  # the questions, and the marks that end an answer
    for mark, following in pairwise([*marks, Mark(0, len(lines), len(lines), "")]):
        is_in_answer = starts and starts[-1] in questions and (mark.level > starts[-1].level or mark.level == BOLD)
        is_title = following in questions and not _trim_layout([mark.rest, *lines[mark.end : following.start]])
        if mark in questions or not is_in_answer or is_title:
            starts.append(mark)
    for mark, following in pairwise([*starts, Mark(0, len(lines), len(lines), "")]):
        if mark in questions:
            body = "\n".join([mark.rest, *lines[mark.end : following.start]])
            answer, _, rest = body.partition("</details>") if mark.level == SUMMARY else (body, "", "")
            context.consume_texts(lines[mark.start : mark.end + answer.count("\n")])
            context.count_unused(_trim_layout([rest.partition("\n")[0]]))
            label = _QUESTION_LABEL.match(mark.text)
            question = mark.text[label.end() :] if label else mark.text
            yield ("user", question), ("assistant", _ANSWER_LABEL.sub("", _trim_layout(answer.split("\n"))))
    context.count_unused([line for line in lines if not _LAYOUT.fullmatch(line)])


def _trim_layout(lines: list[str]) -> str:
    """Join `lines`, without the layout before and after them, and without their common indentation."""
    indices = [index for index, line in enumerate(lines) if not _LAYOUT.fullmatch(line.strip())]
    lines = lines[indices[0] : indices[-1] + 1] if indices else []
    if all(line.startswith(">") for line in lines):  # an answer set as a quotation
        lines = [line[1:] for line in lines]
    return textwrap.dedent("\n".join(lines))


def _parse_faq(text: str, context: ReadContext | None = None) -> tuple[list[str], list[Mark], set[Mark]]:
    """Return the lines without comments, the marks, and the marks that are questions."""
    if len(text) > MAX_MARKDOWN_LENGTH:
        raise NotDialoguesError(f"it is over the limit of {MAX_MARKDOWN_LENGTH:,} characters for Markdown. Split it.")
    if context:
        context.count_skipped("HTML comment", _COMMENT.findall(text).count(""))
    text = re.sub(r"(?<=</details>) *(?=<details)", "\n", _COMMENT.sub(r"\1", text))
    lines = text.split("\n")
    all_marks = list(_find_marks(text))
    marks = [mark for mark in all_marks if mark.level != PLAIN]
    if questions := _select_questions(marks, lines):
        return lines, marks, questions
    # With no markup, a paragraph that starts with a question is one, if at least a third of the paragraphs do.
    questions = {mark for mark in all_marks if mark.level == PLAIN and mark.text[:1].isalnum() and mark.is_question}
    if len(questions) < max(2, (len(all_marks) - len(marks)) / 3):
        return lines, marks, set()
    return lines, sorted([*marks, *questions], key=lambda mark: mark.start), questions


def _select_questions(marks: list[Mark], lines: list[str]) -> set[Mark]:
    """In a document that is no FAQ, only a section whose title calls it one has questions."""
    ancestors: dict[Mark, list[Mark]] = {}  # the headings above each mark, the outermost first
    headings: list[Mark] = []
    for mark in marks:
        ancestors[mark] = [heading for heading in headings if heading.level < mark.level]
        headings = [*ancestors[mark], mark] if mark.level < SUMMARY else headings
    titles = {heading for mark in marks if mark.is_question for heading in ancestors[mark][-1:]}
    groups: dict[tuple[tuple[Mark, ...], int], list[Mark]] = defaultdict(list)  # siblings of one level
    for mark, following in pairwise([*marks, Mark(0, len(lines), len(lines), "")]):
        has_body = bool(_trim_layout([mark.rest, *lines[mark.end : following.start]]))
        if (mark.is_question and has_body) or ((mark.is_question or has_body) and mark not in titles):
            groups[tuple(ancestors[mark]), mark.level].append(mark)
    max_level = min(max((mark.level for mark in marks if mark.is_question), default=0), SUMMARY)
    entries = [mark for group in groups.values() for mark in group if mark.is_question or mark.level <= max_level]
    is_faq = sum(mark.is_question for mark in entries) * 2 >= len(entries)
    questions: set[Mark] = set()
    for (above, level), group in groups.items():
        question_count = sum(mark.is_question for mark in group)
        faq_titles = [heading for heading in above if _FAQ_TITLE.search(heading.text)]
        is_aside = level == BOLD and above and above[-1].is_question and question_count == 1  # "**Still stuck?**"
        is_under_title = faq_titles and (faq_titles[-1] == above[-1] or not max_level)
        takes_problems = question_count * 2 >= len(group) or (level < BOLD and is_under_title)
        if (is_faq or faq_titles) and not is_aside:
            questions.update(mark for mark in group if mark.is_question or (takes_problems and _is_problem(mark)))
    return questions


def _is_problem(mark: Mark) -> bool:
    """Among questions, "I forgot my password" counts as one. "Contact" and "Please note:" do not."""
    is_title = mark.text.casefold() == "table of contents" or _FAQ_TITLE.search(mark.text)
    is_emphasis = mark.level == BOLD and (bool(mark.rest) or mark.text.endswith((":", "!")))
    return sum(map(str.isalnum, split_words(mark.text))) >= 3 and not is_title and not is_emphasis


def _find_marks(text: str) -> Iterator[Mark]:
    from markdown_it import MarkdownIt

    text = _FRONT_MATTER.sub(lambda match: "\n" * match[0].count("\n"), text)
    tokens, parser = MarkdownIt().disable("inline").parse(_TIGHT_HEADING.sub(r"\1 ", text)), MarkdownIt()
    for previous, token in pairwise(tokens[:1] + tokens):
        line, offset = token.map[0] if token.map else 0, 0
        if previous.type == "heading_open" and token.type == "inline" and previous.map:
            yield Mark(int(previous.tag[1]), line, previous.map[1], _remove_markup(token.content, parser))
        elif token.type in ("html_block", "inline"):
            if token.type == "inline" and previous.level == 0 and not _BOLD.match(token.content):
                yield Mark(PLAIN, line, line + 1, _remove_markup(token.content.partition("\n")[0], parser))
            level, pattern = (BOLD, _BOLD) if token.type == "inline" else (SUMMARY, _SUMMARY)
            for match in pattern.finditer(token.content):
                line, offset = line + token.content.count("\n", offset, match.start()), match.start()
                title, rest = match["title"] + match["end"], match["rest"].removeprefix("\\").removeprefix("<br>")
                if level == BOLD and _QUESTION_LABEL.match(f"{title} {rest}") and not _QUESTION_LABEL.match(title):
                    title, rest = f"{title} {rest}", ""  # only the "Q:" is bold
                yield Mark(level, line, line + match[0].count("\n") + 1, _remove_markup(title, parser), rest)


def _remove_markup(source: str, parser: Any) -> str:
    """Return a question as someone would type it: without emphasis, links, tags, its anchor and its number."""
    tokens = parser.parseInline(_ANCHOR.sub("", source[:2000]))[0].children
    pieces = [" " if token.type == "softbreak" else token.content for token in tokens if token.type != "html_inline"]
    return _NUMBER.sub("", " ".join("".join(pieces).split()))
