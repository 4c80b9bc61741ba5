"""Reads numbers and times as people write them. What could mean two things is an error."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Literal

from meterbook.core.errors import BadInput
from meterbook.core.events.event import YEAR_2000_MS
from meterbook.core.money import EXACT
from meterbook.core.times import ISO_TIME, LAST_MS, to_datetime

DateOrder = Literal["dmy", "mdy"]

NO_NAME = {"", "#n/a", "null", "\\n"}
# These mean no value, except in a name: a person can be called Nan, and a project NA.
NO_VALUE = {*NO_NAME, "-", "na", "n/a", "nan", "none"}
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}
_OUTCOMES = {
    outcome: re.compile(words)
    for outcome, words in {
        "success": r"success(ful)?|succeeded|ok|(in)?complete|completed|done|2\d\d( [a-z ]+)?|成功",
        "canceled": "cancell?ed|aborted|499",
        "rejected": "rejected",
        "failed": r"(?!(no|without|not(?! found))\b)"
        r"([a-z]+ )*(error(ed)?|fail(ed|ure)?|timed? ?out)"
        r"|rate ?limit(ed| exceeded)|[45]\d\d( [a-z ]+)?|失败",
    }.items()
}
CURRENCIES = {"$": "usd", "us$": "usd", "€": "eur", "£": "gbp"}
_SYMBOL = re.compile(r"(?:(?<=^)|(?<=^-))(?:US)?[$€£]|[$€£]$")
_CREDIT = re.compile(r"\((.+)\)|(.+\d)-|[\u2212\u2013](.+)")
_SPACES = str.maketrans(
    {"\u00a0": " ", "\u202f": " ", "\u2007": " ", "\u200b": None, "\ufeff": None}
)
_ROUNDED = re.compile(r"\d(?:[.,]\d+)?E\+\d\d", re.ASCII)
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_SPACED = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f_](?=\d{3}(?!\d))")
_ONE_GROUP = re.compile(r"[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
_GROUPED = {
    ".": re.compile(r"[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?", re.ASCII),
    ",": re.compile(r"[1-9]\d{0,2}(\.\d{3})+(,\d*)?", re.ASCII),
}
_NUMERIC_DATE = re.compile(r"(\d{1,4})[-/.年] ?(\d{1,2})[-/.月] ?(\d{4}|\d{1,2})日?", re.ASCII)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAMED_DATE = re.compile(
    r"(?:[a-z]{3,9},? )??(?:(?P<day>\d{1,2})\.?[ -])?"
    rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
    r"(?: (?P<day_after>\d{1,2}),?)?[ -](?P<year>\d{4}|\d{2})(?![\d:])",
    re.ASCII,
)
_CLOCK = re.compile(
    r"(?:(?:,? +|t| at )(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,](\d+))?)? ?([ap]m)?"
    r" ?(z|utc|gmt|(?:utc|gmt)?[+-]\d\d(?::?\d\d)?)?)?",
    re.ASCII,
)


def read_boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise BadInput("is not true or false")
    return _BOOLEANS[text.lower()]


def read_outcome(word: str) -> str:
    for outcome, words in _OUTCOMES.items():
        if words.fullmatch(re.sub(r"(?<=\w)[_-]", " ", word[:100].lower())):
            return outcome
    raise BadInput(f"is not an outcome; write an HTTP status, or one of {', '.join(_OUTCOMES)}")


def without_symbol(text: str) -> tuple[str, str | None]:
    """An amount's digits, and the currency that its symbol stands for."""
    if found := _SYMBOL.search(text):
        return (text[: found.start()] + text[found.end() :]).strip(), CURRENCIES[found[0].lower()]
    return text, None


def with_minus(text: str) -> str:
    """Accounts write a credit as (12.50) or 12.50-, and documents with a longer sign."""
    found = _CREDIT.fullmatch(text)
    return f"-{found[found.lastindex or 0].strip()}" if found else text


def with_plain_spaces(text: str) -> str:
    return text if text.isascii() else text.translate(_SPACES)


def check_id(text: str) -> None:
    if _ROUNDED.fullmatch(text):
        raise BadInput("is an id that a spreadsheet has rounded; export it again, as text")


def read_count(
    text: str, given_mark: str | None, usual_mark: str | None, is_typed: bool = True
) -> int:
    if text.isascii() and text.isdigit() and len(text) < 20:
        return int(text)
    if given_mark is None and _ONE_GROUP.fullmatch(text):
        # A count is whole, so 1.234 must mean 1,234. But 1.000 could mean one, and stays ambiguous.
        if text.endswith(".000") and not is_typed:
            usual_mark = None
        given_mark = usual_mark or (None if text.endswith("000") else "," if "." in text else ".")
    number = read_number(text, given_mark, usual_mark)
    if number != number.to_integral_value() or number.adjusted() > 19:
        raise BadInput("is not a whole number")
    return int(number)


def read_number(text: str, given_mark: str | None, usual_mark: str | None) -> Decimal:
    """`usual_mark` is the decimal mark that the kind of file implies, if it implies one."""
    text, mark = _SPACED.sub("", text[:100]), given_mark
    if mark is None and _ONE_GROUP.fullmatch(text) and usual_mark != text[-4]:
        raise BadInput("could have a decimal mark or a thousands mark; give --decimal-mark")
    if mark is None:
        has_comma_last = text.rfind(",") > text.rfind(".")
        is_comma = text.count(",") == 1 if has_comma_last else text.count(".") > 1
        mark = "," if is_comma else "."
    grouping = "," if mark == "." else "."
    if _GROUPED[mark].fullmatch(text):
        text = text.replace(grouping, "")
    if grouping in text or not _PLAIN.fullmatch(text.replace(mark, ".")):
        raise BadInput("is not a number")
    return Decimal(text.replace(mark, "."))


def read_time(text: str, order: DateOrder | None) -> datetime:
    """Naive if the text names no zone."""
    if _PLAIN.fullmatch(text) and len(text) != len("20260301"):
        return _from_epoch(text)
    if ISO_TIME.fullmatch(text) or text.isdigit():
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    spelled = " ".join(text[:100].lower().split())
    found = _NUMERIC_DATE.match(spelled) or _NAMED_DATE.match(spelled)
    clock = _CLOCK.fullmatch(spelled, found.end()) if found else None
    if found is None or clock is None:
        raise BadInput("is not a time; write it like 2026-03-01 10:00:00")
    if found.re is _NUMERIC_DATE:
        if order is None and "." in found[0] and len(found[3]) == 4:
            order = "dmy"  # nobody writes the month first with dots
        year, month, day = _numeric_date(found[1], found[2], found[3], order)
    else:
        year, month = int(found["year"]), _MONTHS.index(found["month"]) + 1
        day = int(found["day"] or found["day_after"] or 0)
    hour, minute, second, fraction, half, zone = clock.groups("")
    hours = int(hour or 0) % 12 + 12 * (half == "pm") if half else int(hour or 0)
    offset = (zone.lstrip("zutcgm") or "+00") if zone else ""
    try:
        return datetime.fromisoformat(
            f"{year + 2000 * (year < 100):04}-{month:02}-{day:02}T"
            f"{hours:02}:{minute or '00'}:{second or '00'}.{fraction or '0'}{offset}"
        )
    except ValueError:
        raise BadInput("is not a real date and time") from None


def date_order_in(texts: Iterable[str]) -> DateOrder | None:
    """The order that a column's own dates show, if some do and all of those agree."""
    shown = set[DateOrder]()
    for text in texts:
        if ISO_TIME.fullmatch(text) or _PLAIN.fullmatch(text):
            break  # a program wrote this column, so the rest need not be read
        if (found := _NUMERIC_DATE.match(text)) and len(found[1]) < len(found[3]) == 4:
            if int(found[1]) > 12:
                shown.add("dmy")
            if int(found[2]) > 12:
                shown.add("mdy")
    return shown.pop() if len(shown) == 1 else None


def _numeric_date(a: str, b: str, c: str, order: DateOrder | None) -> tuple[int, int, int]:
    first, second, third = int(a), int(b), int(c)
    if len(a) == 4:
        return first, second, third
    if order is None and (len(c) < 4 or (first != second and max(first, second) <= 12)):
        raise BadInput("could have the day or the month first; give --date-order dmy or mdy")
    day_is_first = order == "dmy" if order else first > 12
    return (third, second, first) if day_is_first else (third, first, second)


def _from_epoch(text: str) -> datetime:
    """Times begin in 2000, so seconds, milliseconds and finer units cannot be confused."""
    if "e" not in text.lower():  # a spreadsheet's 1.7E+12 has lost its digits
        for shift in (3, 0, -3, -6):
            instant_ms = int(Decimal(text).scaleb(shift, EXACT))
            if YEAR_2000_MS <= instant_ms < min(LAST_MS, 100 * YEAR_2000_MS):
                return to_datetime(instant_ms)
    raise BadInput("is not a Unix time from the year 2000 on; format the cells as dates")
