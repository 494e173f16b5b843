"""Timestamps as phones write them in any locale. Only the gaps between them matter."""

import re
from contextlib import suppress
from datetime import date
from itertools import filterfalse, pairwise
from math import isnan, nan

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = f"(?ai:{'|'.join(_MONTHS)})"
_SEPARATOR = r"[\u200e\u200f]?(?:[./年月-] ?|, | )"
_DATE = rf"(\d{{1,4}}|{_MONTH}){_SEPARATOR}(\d\d?|{_MONTH}){_SEPARATOR}(\d{{1,4}})"
_TIME = r"(\d\d?)(?:[:.]| h )(\d\d)(?:[:.]\d\d)?"
_WORDS = r"[^\d\[\]:\n-]"  # a comma, "at", "p. m." and the like, in any language
TIMESTAMP = rf"(?:{_DATE}{_WORDS}{{1,14}}{_TIME}|{_WORDS}{{0,4}}{_TIME}{_WORDS}{{1,10}}{_DATE}){_WORDS}{{0,18}}?"
_PM = r"p\.?\s?m|nachm|abends|\bmittags|tarde|afternoon|evening|\b(?:ch|ös|ip|du|ptg)\b|μ\.μ|下午|中午|傍晚|午後|오후|م"
_NIGHT = "nachts|night|noche|noite|晚上|半夜"
_AM = rf"a\.?\s?m|vorm|madrugada|\b(?:sa|öö|ap|pg)\b|π\.μ|上午|凌晨|午前|오전|ص|{_NIGHT}"


def parse_timestamps(timestamps: list[str]) -> list[float]:
    """Return seconds, or NaN if unknown. For 3/4/24, use the field order that fits most dates and jumps least."""
    if not any(timestamps):
        return [0.0] * len(timestamps)
    parsed = {timestamp: _parse_timestamp(timestamp) for timestamp in set(timestamps)}
    candidates = []
    for order in ("dmy", "mdy", "ymd"):
        seconds = {timestamp: _count_days(fields, order) * 86400 + time for timestamp, (fields, time) in parsed.items()}
        times = [seconds[timestamp] for timestamp in timestamps]
        jumps = (abs(later - earlier) for earlier, later in pairwise(times))
        candidates.append((sum(map(isnan, times)), sum(filterfalse(isnan, jumps)), times))
    return min(candidates)[2]


def _parse_timestamp(timestamp: str) -> tuple[list[int], float]:
    """Return the date's three fields as written and the seconds since midnight, or no fields and the Unix time."""
    if re.fullmatch(r"\d{9,13}(\.\d+)?", timestamp):
        return [], float(timestamp) / (1000 if float(timestamp) > 1e11 else 1)
    if re.fullmatch(r"4\d{4}(\.\d+)?", timestamp):  # a spreadsheet counts days from 1900
        return [], (float(timestamp) - 25569) * 86400
    if not (match := re.search(TIMESTAMP, timestamp[:100])):
        return [], nan
    *fields, hour, minute = match.group(1, 2, 3, 4, 5) if match[1] else match.group(8, 9, 10, 6, 7)
    words, hours = timestamp.casefold(), int(hour)
    if re.search(_PM, words) or (re.search(_NIGHT, words) and hours % 12 >= 6):
        hours = hours % 12 + 12
    elif re.search(_AM, words):
        hours %= 12
    numbers = [int(field) if field.isdecimal() else _MONTHS.index(field.casefold()) + 1 for field in fields]
    return numbers, hours * 3600 + int(minute) * 60


def _count_days(fields: list[int], order: str) -> float:
    if not fields:
        return 0
    year, month, day = (fields[order.index(letter)] for letter in "ymd")
    year += 2000 if year < 100 else -543 if year > 2400 else 0  # Thai phones count Buddhist years
    with suppress(ValueError):  # the day is not checked against the month, since calendars differ
        if 1 <= day <= 31:
            return date(year, month, 1).toordinal() + day
    return nan
