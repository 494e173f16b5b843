"""The names of the two roles, and of the columns or keys that hold each part of a conversation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from chatling.dialogues.context import MissingOptionError, format_names


def _parse_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_QUESTION = _parse_words(
    "question query queries prompt instruction pattern pregunta pergunta frage fragen domanda domande vraag vragen "
    "pytanie soru pertanyaan вопрос вопросы 问题 問題 问 質問 질문 प्रश्न سؤال السؤال "
    "fråga frågor spørsmål spørgsmål kysymys otázka kérdés întrebare pitanje питання въпрос ερώτηση שאלה سوال پرسش "
    "คำถาม প্রশ্ন tanong swali soalan câuhỏi"
)
_ANSWER = _parse_words(
    "answer response reply replies completion respuesta resposta réponse reponse antwort antworten risposta risposte "
    "antwoord odpowiedź cevap jawaban ответ ответы 答案 回答 答 답변 उत्तर جواب الجواب "
    "svar vastaus odpověď válasz răspuns odgovor відповідь отговор απάντηση תשובה پاسخ คำตอบ উত্তর sagot jibu "
    "jawapan trảlời câutrảlời"
)
_USER = _parse_words("user human customer client player visitor guest student patient prompter usuario usuário 用户")
_BOT = _parse_words("assistant bot chatbot ai gpt chatgpt model agent npc robot support teacher doctor asistente 助手")

# Labels that name a side of an exchange and not a speaker. A line inside a reply may start with one.
QA_LABELS = _QUESTION | _ANSWER | _parse_words("q a ans input output")
ROLES = {
    **dict.fromkeys(_USER | _QUESTION | _parse_words("q input you me"), "user"),
    **dict.fromkeys(_BOT | _ANSWER | _parse_words("a ans output"), "assistant"),
    **dict.fromkeys(_parse_words("system developer"), "system"),
    **dict.fromkeys(_parse_words("tool function function_call function_response observation ipython"), "tool"),
}
LABEL_NAMES = _parse_words("intent intentname label category tag class sentiment emotion")
REJECTED_NAMES = _parse_words("rejected dispreferred wrong incorrect bad")  # a reply that must never be taught

# For each kind of column, groups of names in descending order of priority.
_COLUMN_NAMES = {
    "question": (
        _QUESTION,
        _parse_words("input utterance message request example phrase trigger q ques inquiry enquiry inquiries"),
        _USER,
        _parse_words("text"),
        _parse_words("context source faq issue problem symptom keyword"),
    ),
    "answer": (
        _ANSWER,
        _parse_words("output ans a chosen preferred"),
        _BOT - {"model"},
        _parse_words("target solution resolution fix lösung oplossing solución solução"),
    ),
    "speaker": tuple(map(_parse_words, ("role", "from speaker author sender", "character name username user who"))),
    "text": tuple(map(_parse_words, ("text", "content value message utterance", "part line body msg dialogue"))),
}
_FILLER_WORDS = _parse_words("text message content the my your expected sample")  # as in "question text"
_METADATA_WORDS = REJECTED_NAMES | _parse_words(  # as in "question id"
    "id no nr num number type time date count length category score rating tag system"
)
_FIELD_NAMES = _parse_words(
    "issue problem solution keyword user model input output "
    "utterance text id key value setting username password email url title description"
)
_COMMON_WORDS = _FILLER_WORDS.union(*_COLUMN_NAMES["question"], *_COLUMN_NAMES["answer"])
_THREAD_NAME = re.compile(r"(conversation|conv|dialog|dialogue|chat|session|thread)(id)?")


@dataclass(frozen=True)
class Schema:
    """The key of a record, or the heading of a table, that holds each part of an exchange or of a single turn."""

    question: str | None = None
    answer: str | None = None
    extra_input: str | None = None  # Alpaca's input, which follows the instruction
    system: str | None = None
    history: str | None = None
    earlier_turns: tuple[str, ...] = ()  # DialoGPT's "context/0", "context/1", ...: the newest first
    speaker: str | None = None
    text: str | None = None
    time: str | None = None
    thread: str | None = None
    is_explicit: bool = False  # the user chose the columns
    is_exact: bool = False  # the names are just "question" and "answer", in some spelling
    is_loose: bool = False  # each name has other words too, as "quick question" and "I will answer" do

    @property
    def is_pair(self) -> bool:
        return self.question is not None and self.answer is not None

    @property
    def is_turn(self) -> bool:
        return self.speaker is not None and self.text is not None and not self.is_pair


@lru_cache(maxsize=1024)
def normalize_key(name: object) -> str:
    """Remove a name's letter case, spaces and punctuation."""
    return "".join(split_key(name))


def split_key(name: object) -> list[str]:
    return re.findall(r"[^\s_.,:;*#/()\[\]-]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z]|\d)", " ", str(name)).casefold())


def is_heading(name: str) -> bool:
    key = normalize_key(name)
    return bool({key, key.removesuffix("s")} & (_QUESTION | _ANSWER | LABEL_NAMES | _FIELD_NAMES))


@lru_cache(maxsize=256)
def infer_schema(names: tuple[str, ...], columns: tuple[str, ...] = ()) -> Schema:
    """Assign keys or headings to their parts. `columns`, the user's question and answer, has priority."""
    names = tuple(name for name in names if isinstance(name, str) and len(name) <= 100)
    by_key = {normalize_key(name): name for name in names}

    def find_name(*keys: str) -> str | None:
        return next((by_key[key] for key in keys if key in by_key), None)

    if columns and all(normalize_key(column) in by_key for column in columns):
        question, answer = (find_name(normalize_key(column)) for column in columns)
        return Schema(question, answer, history=find_name("history"), is_explicit=True)
    answers = _match_names("answer", names)
    questions = _match_names("question", [name for name in names if name not in answers])
    if not (questions and answers):
        matches = (questions, answers, _match_names("speaker", names), _match_names("text", names))
        question, answer, speaker, text = (next(iter(found), None) for found in matches)
        thread = next((name for name in names if _THREAD_NAME.fullmatch(normalize_key(name)) and name != text), None)
        time = find_name("timestamp", "timestampms", "date", "time", "datetime", "createdat")
        return Schema(question, answer, speaker=speaker, text=text, time=time, thread=thread)
    if len(ambiguous := max(questions, answers, key=len)) > 1:
        problem = f"{format_names(ambiguous)} cannot be told apart."
        raise MissingOptionError(problem, [{"columns": (questions[0], answers[0])}], "Rename all but one.", True)
    question_words = _get_other_words(questions[0], _QUESTION | {"q"})
    answer_words = _get_other_words(answers[0], _ANSWER | {"a"})
    have_rare_words = not (question_words <= _COMMON_WORDS or answer_words <= _COMMON_WORDS)
    earlier_keys = [f"context{index}" for index in range(len(names))] if questions[0] == by_key.get("context") else []
    return Schema(
        questions[0],
        answers[0],
        extra_input=find_name("input", "context") if normalize_key(questions[0]).startswith("instruction") else None,
        system=find_name("system", "systemprompt"),
        history=find_name("history"),
        earlier_turns=tuple(by_key[key] for key in earlier_keys if key in by_key),
        is_exact=not question_words and not answer_words,
        is_loose=have_rare_words and question_words != answer_words,
    )


def _match_names(kind: str, names: Sequence[str]) -> list[str]:
    """Return the names with the highest priority for one kind of column."""
    groups = _COLUMN_NAMES[kind]
    known = _FILLER_WORDS.union(*groups)
    matches: dict[tuple[int, int], list[str]] = {}
    for name in names:
        words = [word if word in known else word.removesuffix("s") for word in split_key(name) if word != "s"]
        if normalize_key(name) in groups[0]:  # one word, in a language that puts spaces between syllables
            words = [normalize_key(name)]
        keywords = set(words) if len(words) == 1 else set(words) - _FILLER_WORDS - {"a"}
        rank = next((rank for rank, group in enumerate(groups) if group & keywords), None)
        allows_other_words = rank == 0 and kind in ("question", "answer") and _METADATA_WORDS.isdisjoint(words)
        if rank is not None and (known.issuperset(words) or (allows_other_words and len(words) <= 3)):
            matches.setdefault((rank, min(len(words), 2)), []).append(name)
    return matches[min(matches)] if matches else []


def _get_other_words(name: str, keywords: frozenset[str]) -> set[str]:
    words = [] if normalize_key(name) in keywords else split_key(name)
    return {word for word in words if word not in keywords and word.removesuffix("s") not in keywords}
