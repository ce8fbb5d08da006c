"""What the text in a column stands for: amounts, times and durations as people write them."""

import datetime
from contextlib import suppress
from typing import Any, Literal

import numpy as np
import polars as pl

Kind = Literal["number", "time", "duration", "label"]

ABSENT = ["na", "n/a", "#n/a", "<na>", "n.a.", "null", "nan", "nat", "\\n", "?", "#value!", "#ref!"]
"""These never name an action."""
MISSING = [
    *ABSENT,
    *("none", "nil", "unknown", "missing", "not available", "-", "--", "\u2013", "\u2014", "."),
    *("#div/0!", "#num!"),
]
TRUTH = {
    **dict.fromkeys(["true", "yes", "t", "y", "1", "1.0", "1,0"], True),
    **dict.fromkeys(["false", "no", "f", "n", "0", "0.0", "0,0"], False),
}
CURRENCY = (
    r"(?:(?:US|AU|CA|NZ|HK|[ACRS])?\p{Sc}|USD|EUR|GBP|JPY|CHF|CNY|RMB|INR|AUD|CAD|NZD|SEK|NOK|DKK"
    r"|PLN|CZK|HUF|BRL|MXN|ZAR|SGD|HKD|KRW|TRY|RUB|AED|SAR|ILS|THB|IDR|NGN|KES|Rs\.?|kr\.?|Fr\.)"
)
DIGITS = r"[.,]?\d(?:[.,' \u2019]?\d)*\.?(?:[eE][+-]?\d+)?"
AMOUNT = (
    r"^(?P<before>[(+\u2212\u2013-]?) *(?P<prefix>{prefix})? *(?P<sign>[(+\u2212-]?)"
    rf"(?P<digits>{DIGITS})\)? *(?P<suffix>{{suffix}})?(?P<after>[)-]?)$"
)
MONEY = AMOUNT.replace("{prefix}", CURRENCY).replace("{suffix}", f"{CURRENCY}|%")
MEASURE = AMOUNT.replace("{prefix}", f"{CURRENCY}|[A-Z]{{3}} ").replace(
    "{suffix}", rf"{CURRENCY}|%|[\p{{L}}\u00b0][\p{{L}}/\u00b2]*"
)
GROUPED = r"^[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d*)?$"
OTHER_MARK = {".": ",", ",": "."}
TIME = (
    r"(?i)^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[ -][a-z]{3,9}[ -]\d{2,4}|[a-z]{3,9} \d\d?, \d{4})([ T]\d\d?:.*)?$"
)
CLOCK = r"^(?:([+-]?\d+) days?,? \+?)?(-)?(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?$"
WHOLE_DAYS = r"^(?:([+-]?\d+) days?|(-)?P(\d+)D)$"
ISO_DURATION = r"^(-)?P(?:(\d+)D)?T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?$"
DURATION = f"{CLOCK}|{WHOLE_DAYS}|{ISO_DURATION}"
DAYS = "%Y-%m-%d", "%d-%B-%Y", "%d %B %Y", "%B %d, %Y"
HOURS = "", " %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M", " %H:%M%#z", " %I:%M:%S %p", " %I:%M %p"
SAMPLE = 5000
FEW_LABELS = 12


def is_missing(text: pl.Series, words: list[str] = MISSING) -> pl.Series:
    if not words:
        return text.is_null()
    return text.str.contains(f"(?i)^(?:{'|'.join(map(pl.escape_regex, words))})$").fill_null(True)


def kind_of(text: pl.Series) -> Kind:
    """By most cells, or most distinct ones. The few others are then mistakes, not labels."""
    sample = text.drop_nulls()
    sample = sample.gather_every(1 + len(sample) // SAMPLE)
    sample = sample.filter(~is_missing(sample))
    if len(sample) and not sample.cast(pl.Float64, strict=False).has_nulls():
        return "number"
    distinct = sample.unique()
    is_varied = len(distinct) > FEW_LABELS
    patterns: dict[Kind, str] = {
        "time": TIME,
        "duration": DURATION,
        # A few values such as 3G or "2 beds" are labels.
        "number": f"{MEASURE if is_varied else MONEY}|(?i)^[+-]?inf",
    }
    for kind, pattern in patterns.items():
        for cells in [sample, distinct] if is_varied else [sample]:
            if 2 * cells.str.contains(pattern).sum() > len(cells):
                return kind
    return "label"


def digits(text: pl.Series) -> pl.Series:
    """Of each amount, without its sign and unit."""
    return text.str.extract(f"({DIGITS})")


def amounts(text: pl.Series, decimal: str) -> pl.Series:
    """Null where a cell is no amount, or is not in the unit of the others."""
    plain = text.cast(pl.Float64, strict=False)
    if decimal == "." and is_missing(text.filter(plain.is_null())).all():
        return plain
    distinct = text.drop_nulls().unique(maintain_order=True)
    parts = distinct.str.extract_groups(MEASURE).struct.unnest()
    size = _magnitudes(parts["digits"], decimal)
    signs = pl.concat_str("before", "sign", "after", ignore_nulls=True)
    is_negative = parts.select(signs.str.contains("[(\u2212\u2013-]")).to_series()
    value = size * (1 - 2 * is_negative.cast(pl.Int8))

    unit = parts.select(pl.concat_str("prefix", "suffix", ignore_nulls=True)).to_series()
    unit = unit.str.strip_chars()
    if len(units := unit.filter(unit != "")):
        usual = units.mode().sort()[:1]
        # A bare number may stand beside money. Beside 5% or 5k it could mean either.
        is_bare = (unit == "") & ((size == 0) | usual.str.contains(f"^{CURRENCY}$")[0])
        value = pl.select(pl.when(is_bare | (unit == usual[0])).then(value)).to_series()
        value /= 100 if usual[0] == "%" else 1
    return text.replace_strict(distinct, value, default=None, return_dtype=pl.Float64)


def _magnitudes(text: pl.Series, decimal: str) -> pl.Series:
    thousands, cells = OTHER_MARK[decimal], pl.first()
    is_spaced = cells.str.contains("^[1-9]\\d{0,2}([ '\u2019]\\d{3})+([.,]\\d*)?$")
    cells = pl.when(is_spaced).then(cells.str.replace_all("[ '\u2019]", "")).otherwise(cells)
    is_grouped = cells.str.contains(GROUPED.format(mark=thousands, other=decimal))
    is_grouped |= cells.str.contains(r"^[1-9]\d?(,\d\d)+,\d{3}(\.\d*)?$")  # As in India.
    plain = (
        pl.when(is_grouped)
        .then(cells.str.replace_all(thousands, "", literal=True))
        .when(~cells.str.contains(thousands, literal=True))
        .then(cells)
    )
    numbers = plain.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return text.to_frame().select(numbers).to_series()


def times(text: pl.Series) -> list[pl.Series]:
    """In UTC. There are two readings where day and month could be either way round."""
    cells = text.str.replace(r"(?i) ?(UTC|GMT|Z)$", "").str.replace(r"(\d)T(\d)", "$1 $2")
    cells = cells.str.replace(r"^(\d+)[/.](\d+)[/.](\d+)", "$1-$2-$3")
    cells = cells.str.replace(r" ([+-]\d\d:?(\d\d)?)$", "$1")

    def parsed(cells: pl.Series, days: tuple[str, ...]) -> pl.Series:
        found = cells.clear(len(cells)).cast(pl.Datetime("us", "UTC"))
        for form in (day + hour for day in days for hour in HOURS):
            if found.null_count() == cells.null_count():
                break
            unread = cells.zip_with(found.is_null(), cells.clear(len(cells)))
            more = unread.str.to_datetime(form, strict=False, time_unit="us", time_zone="UTC")
            found = found.fill_null(more)
        return found

    def with_century(pattern: str) -> pl.Series:
        """Two digits mean 1969 to 2068, as in POSIX."""
        old = cells.str.replace(pattern + r"(69|[7-9]\d)( |$)", "${1}19$2$3")
        return old.str.replace(pattern + r"(\d\d)( |$)", "${1}20$2$3")

    cells = with_century(r"^(\d\d?[ -]\w+[ -])")
    cells = cells.zip_with(cells.str.contains(TIME).fill_null(False), cells.clear(len(cells)))
    ends_in_year = cells.str.contains(r"^\d\d?-\d\d?-").fill_null(False)
    if not ends_in_year.any():
        return [parsed(cells, DAYS)]
    others = parsed(cells.zip_with(~ends_in_year, cells.clear(len(cells))), DAYS)
    readings = [others.fill_null(parsed(cells, (day,))) for day in ("%d-%m-%Y", "%m-%d-%Y")]
    if readings[0].null_count() == readings[1].null_count() and not readings[0].equals(readings[1]):
        return readings
    return [min(readings, key=pl.Series.null_count)]


def durations(text: pl.Series) -> pl.Series:
    """In seconds, from 1:30:00, 2 days 01:30:00 or PT1H30M. 1:30 is hours and minutes."""

    def seconds(pattern: str, groups: tuple[int, ...]) -> list[pl.Series]:
        units = 86_400, 3600, 60, 1
        numbers = (text.str.extract(pattern, x).cast(pl.Float64).fill_null(0) for x in groups)
        return [number * unit for number, unit in zip(numbers, units, strict=False)]

    sign = 1 - 2 * text.str.contains(r"^-(P|\d+:)").cast(pl.Int8)
    total = sum([*seconds(CLOCK, (1, 3, 4, 5)), *seconds(ISO_DURATION, (2, 3, 4, 5))])
    total += seconds(WHOLE_DAYS, (1,))[0] + seconds(WHOLE_DAYS, (3,))[0]
    is_read = text.str.contains(DURATION)
    return pl.select(pl.when(is_read).then(sign * total)).to_series()


def seconds_of(cells: pl.Series) -> pl.Series:
    """Times since 1970, times of day and durations, whichever unit the file keeps them in."""
    if cells.dtype == pl.Time:
        return cells.to_physical() / 1e9
    if cells.dtype == pl.Duration:
        return cells.dt.total_microseconds() / 1e6
    return cells.dt.epoch("us") / 1e6


def number_of(value: Any) -> Any:
    """One value, read as its cell in a table would be. Numbers and arrays stay as they are."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]").item()
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return seconds_of(pl.Series([value]))[0]
    if not isinstance(value, str):
        return value
    word = value.strip().lower()
    with suppress(ValueError):
        return np.nan if word in MISSING else float(TRUTH.get(word, word))
    text = pl.Series([value.strip()])
    readings = [amounts(text, mark) for mark in OTHER_MARK]
    readings += [durations(text), *map(seconds_of, times(text))]
    (number,) = {reading[0] for reading in readings} - {None}
    return number
