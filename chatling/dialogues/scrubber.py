"""Removal of e-mail addresses and phone, card and account numbers from personal chats. A small model recites them."""

import re
from collections import Counter
from functools import lru_cache

_EMAIL = re.compile(r"[\w.%+'-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){0,8}\.[^\W\d_]{2,24}")
_IBAN = re.compile(
    r"(?<![A-Za-z0-9])[A-Za-z]{2}\d\d[ -]?[A-Za-z0-9]{4}"  # country, check digits, bank
    r"(?:[ -]?(?=[A-Za-z]{0,3}\d)[A-Za-z0-9]{1,4}){3,8}"  # the account, in groups that each have a digit
    r"(?![:.]?\d| ?[$€£](?! ?\d))"  # and not the start of a time or a price
)
_LONG_NUMBER = re.compile(r"\(?\+?\d(?:[ \xa0\u202f\u2010-\u2015()./-]{0,3}\d){6,}")  # seven digits or more
_MILLIONS = re.compile(r"[1-9](?:[\s.]\d{3}){2}|[1-9]\d{0,2}(?:[\s.]000){2}")  # an amount, or a phone number

_DAY, _MONTH, _YEAR = r"(?:[0-2]?\d|3[01])", r"(?:0?\d|1[0-2])", r"(?:19|20)\d\d"
_DAY_AND_MONTH = rf"(?:{_DAY}[./-]{_MONTH}|{_MONTH}[./-]{_DAY})"
_DATE = rf"(?:{_YEAR}[./-]{_MONTH}[./-]{_DAY}|{_DAY}\. {_MONTH}\. {_YEAR}|{_DAY_AND_MONTH}[./-]{_YEAR})"
_TIME = r"\d\d?:\d\d(?::\d\d)?"
_AMOUNT = r"(?:\d{1,3}(?:[.,']\d{3}){1,3}|[1-9]\d{0,7}(?:000)?|0)(?:[.,]\d\d?)?"
_SPACED_AMOUNT = r"(?:[1-9]\d?(?:\s\d{3}){1,2}|[1-9]\d\d\s\d{3}(?:\s000)?)(?:[.,]\d\d?)?"
_AMOUNT_RANGE = r" ?[-–] ?".join([r"\d{1,3}(?:[.,']?\d{3})?(?:[.,]\d\d?)?"] * 2)
_CURRENCY = (
    r"(?:[$€£¥₹₽₩₺₫₦₱₪元円万]|(?<![a-z])"
    r"(?:usd|eur|gbp|chf|inr|idr|rs|rp|kr|zł|руб|euros?|dollars?|pounds?|pesos?|rupees?|yen|bucks)(?![a-z])\.?)"
)
_PREFIX = rf"(?:{_CURRENCY}|\b(?:high)?score(?:d|:| is| was| of)?)"
_UNIT = rf"(?:{_CURRENCY}|(?:points|pts|xp|coins|views|followers|subscribers|likes|votes|people|steps|km|miles)\b)"
_FIRST, _LAST = r"(?<!\d\s)(?<!\d\)\s)(?<!\d\s[/-]\s)", r"(?![\s()/.-]{0,3}\d)"  # no digits come before, or after
_SHORT_FORM = (  # a short date, a range of years, a decimal or a time. 02/12 is also the start of 02/12 34 567.
    rf"(?:{_DAY_AND_MONTH}[./-]\d\d(?: \d(?!\d))?|{_DAY}/{_DAY}|{_YEAR} ?[-–/] ?{_YEAR}|"
    rf"(?:0?\d|[1-9]\d{{1,5}})[.,]\d\d?|(?:0|[1-9]\d?)\.\d+|{_TIME})"
)
_PUBLIC_FORMS = (
    rf"{_FIRST}{_PREFIX} ?(?:{_SPACED_AMOUNT}|{_AMOUNT_RANGE}){_LAST}",
    rf"{_PREFIX}{_AMOUNT}|{_FIRST}{_PREFIX} {_AMOUNT}",  # the € of "20 € 612 345 678" belongs to the 20
    rf"(?:{_FIRST}(?:{_SPACED_AMOUNT}|{_AMOUNT_RANGE})|{_AMOUNT}) ?{_UNIT}(?! ?\d)",
    rf"{_DATE}(?:-{_DATE})?|{_TIME}(?:-{_TIME})?",
    rf"{_FIRST}{_SHORT_FORM}(?:(?: | ?[-–] ?){_SHORT_FORM}){{0,5}}{_LAST}",  # only if there are no other digits
    rf"{_FIRST}\d{{1,2}}[03]0 ?[-–] ?\d{{1,2}}[03]0{_LAST}",  # 0900-1730, or a range of round prices
)
# A form counts only where it is complete: the 06.12.34 of 06.12.34.56.78 is no date.
_PUBLIC_NUMBER = rf"(?i)((?<![\d+])(?<!\d[./-])(?:{'|'.join(_PUBLIC_FORMS)})(?![./-]?\d))"


def scrub_text(text: str, left_out: Counter[str]) -> str:
    """Replace private details with "[e-mail]" and "[number]". Dates, times, and amounts with a unit stay."""

    def replace_number(match: re.Match[str]) -> str:
        if _MILLIONS.fullmatch(match[0]) and not _is_phone_number(match[0]):
            return match[0]
        left_out["phone, card or account number in a personal chat"] += 1
        return "[number]"

    if "@" in text:
        text, address_count = _EMAIL.subn("[e-mail]", text)
        left_out.update(["e-mail address in a personal chat"] * address_count)
    if not _LONG_NUMBER.search(text):
        return text
    pieces = re.split(_PUBLIC_NUMBER, _IBAN.sub(replace_number, text))  # every second piece is a public number
    pieces[::2] = [_LONG_NUMBER.sub(replace_number, piece) for piece in pieces[::2]]
    return "".join(pieces)


@lru_cache(maxsize=4096)
def _is_phone_number(text: str) -> bool:
    """Whether some region writes a valid number with these digits and groups. An export does not name its region."""
    from phonenumbers import SUPPORTED_REGIONS, Leniency, PhoneNumberMatcher

    return any(PhoneNumberMatcher(text, region, Leniency.EXACT_GROUPING).has_next() for region in SUPPORTED_REGIONS)
