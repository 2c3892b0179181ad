"""The formats in which a text file can store a column's values.

Each is a `str.format` template for a SQL expression that parses the text `{x}`. The expression is
NULL if the text does not match the format.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

from sqlmetrics import options as opt
from sqlmetrics.identifiers import quote_string
from sqlmetrics.options.base import OptionValues
from sqlmetrics.preprocessing import periods


class FieldRole(Enum):
    """What a column must contain. A column with several roles takes the one declared first."""

    NUMBER = "a number"
    DATE = "a date"
    LABEL = "a label"
    GROUP = "a group"
    # A value that is compared or sorted: in a condition, or for `segments` or `labels_latest`.
    FILTER = "a value to compare"


@dataclass(frozen=True)
class ValueFormat:
    template: str
    # The option and value that select this format, if its rival could parse the same text differently.
    option_hint: str = ""
    # A faster template for common values. Where it is NULL, `template` is evaluated.
    fast_template: str | None = None
    # Whether NA, null and similar tokens are missing values. An empty field always is.
    allows_na: bool = True
    # For a number or date that its file does not store as text, and that no option affects.
    typed_template: str | None = None
    rival: ValueFormat | None = None

    def parse_text(self, text: str, is_typed: str | None = None) -> str:
        value = self.template.format(x=text)
        if not (is_typed and self.typed_template):
            return value
        return (
            f"coalesce(CASE WHEN {is_typed} THEN {self.typed_template.format(x=text)} END, {value})"
        )

    def convert_text(self, text: str, otherwise: str, is_typed: str | None = None) -> str:
        """Return SQL for the value, which is `otherwise` if `text` is neither valid nor missing."""
        fallback = f"CASE WHEN NOT {self.build_missing_condition(text)} THEN {otherwise} END"
        value = f"coalesce({self.parse_text(text, is_typed)}, {fallback})"
        if not self.fast_template:
            return value
        # Outside a CASE, DuckDB would evaluate the common subexpressions of `value` on every row.
        return f"coalesce({self.fast_template.format(x=text)}, CASE WHEN {text} IS NOT NULL THEN {value} END)"

    def build_missing_condition(self, column: str) -> str:
        """Avoid `trim`, which DuckDB would share with `template` and so evaluate on every row."""
        tokens = NA_PATTERN if self.allows_na else ""
        return rf"regexp_full_match(coalesce({column}, ''), '(?i)\pZ*({tokens})?\pZ*')"


_NORMALIZED_TEXT = "nfc_normalize(trim({x}))"
NA_PATTERN = r"na|n/a|#n/a|nan|null|none|<na>|nat|\\N"


def quote_for_template(text: str) -> str:
    return quote_string(text).replace("{", "{{").replace("}", "}}")


def _guard_with_pattern(pattern: str, template: str) -> str:
    literal = quote_for_template(pattern)
    return f"CASE WHEN regexp_full_match(trim({{x}}), {literal}) THEN {template} END"


def _pair_formats(preferred: ValueFormat, other: ValueFormat) -> list[ValueFormat]:
    return [replace(preferred, rival=other), other]


def _build_number_format(
    decimal_separator: str, fast_template: str | None, unit: str = ""
) -> ValueFormat:
    """`unit` is a percent sign, or empty."""
    separators = rf"{'.,'.replace(decimal_separator, '')}' \x{{a0}}\x{{202f}}"
    number = rf"[-+]?([1-9]\d{{0,2}}([{separators}]\d{{3}})+|\d*)([{decimal_separator}]\d*)?"
    pattern = rf"{number}\pZ?%" if unit else rf"{number}([eE][-+]?\d+)?|(?i:[-+]?inf(inity)?)"
    separator_class = quote_for_template(f"[{separators}]")
    digits = f"replace(regexp_replace({{x}}, {separator_class}, '', 'g'), ',', '.')"
    # Dividing by 100 would round twice.
    digits = f"replace({digits}, '%', 'e-2')" if unit else digits
    return ValueFormat(
        _guard_with_pattern(pattern, f"TRY_CAST({digits} AS DOUBLE)"),
        f"{opt.DECIMAL} {decimal_separator}",
        fast_template,
        typed_template=_CAST_TO_DOUBLE,
    )


_CAST_TO_DOUBLE = "TRY_CAST({x} AS DOUBLE)"
# DuckDB would read 2024_01 as 202401.
PLAIN_DOUBLE = "CASE WHEN NOT contains({x}, '_') THEN TRY_CAST({x} AS DOUBLE) END"
DECIMAL_POINT = _build_number_format(".", PLAIN_DOUBLE)
DECIMAL_COMMA = _build_number_format(
    ",",
    f"CASE WHEN NOT contains({{x}}, '.') THEN {PLAIN_DOUBLE.format(x="replace({x}, ',', '.')")} END",
)
_PERCENTAGES = [_build_number_format(separator, None, "%") for separator in ".,"]

_BOOLEAN = "CASE lower(trim({x})) WHEN 'true' THEN TRUE WHEN 'false' THEN FALSE END"
_FAST_INTEGER = """CASE WHEN {x} = '0' THEN 0 WHEN {x} = '1' THEN 1
    WHEN strlen({x}) = 1 OR strlen({x}) < 19 AND CAST(TRY_CAST({x} AS BIGINT) AS VARCHAR) = {x}
    THEN TRY_CAST({x} AS BIGINT) END"""
_INTEGER_PATTERN = r"0|-?[1-9]\d{0,17}"
_IS_TRIMMED_ASCII = "{x} >= '!' AND NOT suffix({x}, ' ') AND strlen({x}) = length({x})"
TEXT_FORMAT = ValueFormat(
    f"nullif({_NORMALIZED_TEXT}, '')",
    fast_template=f"CASE WHEN {_IS_TRIMMED_ASCII} THEN {{x}} END",
    allows_na=False,
)
# R, pandas and databases write a missing label as one of these, but each could also be a class.
# "None" is not listed, since it usually is a class.
AMBIGUOUS_LABELS: tuple[str, ...] = (
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "<NA>",
    "NaN",
    "nan",
    "NULL",
    "null",
    r"\N",
)
# So could a spreadsheet's cell errors.
AMBIGUOUS_LABELS += ("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!")
_AMBIGUOUS_LIST = f"[{', '.join(map(quote_string, AMBIGUOUS_LABELS))}]"
UNAMBIGUOUS_TEXT_FORMAT = ValueFormat(
    f"CASE WHEN NOT list_contains({_AMBIGUOUS_LIST}, trim({{x}})) THEN {TEXT_FORMAT.template} END",
    fast_template=f"CASE WHEN {_IS_TRIMMED_ASCII} AND NOT list_contains({_AMBIGUOUS_LIST}, {{x}}) THEN {{x}} END",
    allows_na=False,
)
# Matches only numbers without redundant zeros, so that 007 and 1.10 remain text.
_CANONICAL_DOUBLE = _guard_with_pattern(
    r"-?(0|[1-9]\d{0,14})([.](0|\d{0,20}[1-9]))?(e-?\d+)?", "TRY_CAST({x} AS DOUBLE)"
)
_INTEGER_LABEL = _guard_with_pattern(
    f"({_INTEGER_PATTERN})([.,]0+)?", "TRY_CAST(regexp_extract({x}, '-?[0-9]+') AS BIGINT)"
)
BOOLEAN_FORMAT = ValueFormat(
    _BOOLEAN,
    fast_template="""CASE WHEN {x} IN ('true', 'True', 'TRUE') THEN TRUE
    WHEN {x} IN ('false', 'False', 'FALSE') THEN FALSE END""",
)
BOOLEAN_NUMBER_FORMAT = ValueFormat(f"CAST({_BOOLEAN} AS DOUBLE)")
INTEGER_FORMAT = ValueFormat(
    _guard_with_pattern(_INTEGER_PATTERN, "TRY_CAST({x} AS BIGINT)"), fast_template=_FAST_INTEGER
)
INTEGER_LABEL_FORMAT = ValueFormat(
    f"coalesce({_INTEGER_LABEL}, CAST({_BOOLEAN} AS BIGINT))", fast_template=_FAST_INTEGER
)
DOUBLE_FORMAT = ValueFormat(
    _CANONICAL_DOUBLE, fast_template="CASE {x} WHEN '0.0' THEN 0e0 WHEN '1.0' THEN 1e0 END"
)
YES_NO_FORMAT = ValueFormat(
    _guard_with_pattern("(?i)yes|no", "trim({x})"),
    fast_template="CASE WHEN {x} IN ('yes', 'no', 'Yes', 'No') THEN {x} END",
)
# In a group, NA is a value, such as a region.
GROUP_FORMATS = [
    replace(f, allows_na=False) for f in (BOOLEAN_FORMAT, INTEGER_FORMAT, DOUBLE_FORMAT)
]

_FAST_DATE = "CASE WHEN strlen({x}) = 10 AND {x}[5] = '-' THEN TRY_CAST({x} AS DATE) END"
_FAST_TIMESTAMP = "CASE WHEN {x} LIKE '____-__-_____:__:__' THEN TRY_CAST({x} AS TIMESTAMP) END"
_FAST_UTC_TIMESTAMP = """CASE WHEN {x} LIKE '____-__-_____:__:%'
    AND (suffix({x}, '+00') OR suffix({x}, '+00:00') OR suffix({x}, 'Z'))
    THEN TRY_CAST({x} AS TIMESTAMPTZ) END"""
_TIME_SUFFIXES = (" %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
# %Y would parse 24 as the year 24.
_DATE_WITH_FULL_YEAR = r"(\w+[-./, ]+){2}\d{4}( .*)?|\d{4}[./]\d\d?[./].*"
# The dates that the formats other than ISO can parse.
LOCAL_DATE_PATTERN = (
    r"(?i)((\d\d?[-./ ](\d\d?|{0})[-./ ]|{0} \d\d?,? )\d{{4}}|\d{{4}}[./]\d\d?[./]\d\d?)( .*)?"
).format("(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*")
_UNAMBIGUOUS_DATES = (
    "%d.%m.%Y",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
)


ISO_FORMATS = _DATE, _TIMESTAMP, _ = [
    ValueFormat(_guard_with_pattern(pattern, template), fast_template=fast_template)
    for pattern, template, fast_template in (
        (periods.DATE_PATTERN, "TRY_CAST({x} AS DATE)", _FAST_DATE),
        (periods.NAIVE_TIME_PATTERN, "TRY_CAST(trim({x}) AS TIMESTAMP)", _FAST_TIMESTAMP),
        (
            periods.ZONED_TIME_PATTERN,
            periods.INSTANT_TEMPLATE.format(x="trim({x})"),
            _FAST_UTC_TIMESTAMP,
        ),
    )
]


def _build_date_formats(
    time_suffixes: Sequence[str], sql_type: str, iso_format: ValueFormat
) -> list[ValueFormat]:
    """Return three formats: for unambiguous, day-first and month-first dates."""

    def build_format(dates: Sequence[str], option_hint: str = "") -> ValueFormat:
        literals = ", ".join(quote_string(date + time) for date in dates for time in time_suffixes)
        template = _guard_with_pattern(
            _DATE_WITH_FULL_YEAR, f"try_strptime(trim({{x}}), [{literals}])"
        )
        return ValueFormat(
            f"CAST({template} AS {sql_type})", option_hint, typed_template=iso_format.template
        )

    day_first, month_first = (
        build_format([date, date.replace("/", "-")], f"{opt.DATE_FORMAT} {date}")
        for date in ("%d/%m/%Y", "%m/%d/%Y")
    )
    return [build_format(_UNAMBIGUOUS_DATES), *_pair_formats(day_first, month_first)]


_DATE_FORMATS = [
    *ISO_FORMATS,
    *_build_date_formats([""], "DATE", _DATE),
    *_build_date_formats(["", *_TIME_SUFFIXES], "TIMESTAMP", _TIMESTAMP),
]
_COMPACT_DATE_FORMAT = ValueFormat(
    _guard_with_pattern(r"(19|20)\d{6}", "try_strptime(trim({x}), '%Y%m%d')")
)


def parse_missing_tokens(settings: OptionValues) -> list[str]:
    """Split the option `missing`. An empty item means that an unlisted text label is a class."""
    tokens = settings[opt.MISSING]
    return [] if tokens is None else [token.strip() for token in tokens.split(",")]


def exclude_identifiers(number: ValueFormat) -> ValueFormat:
    """A leading zero marks an identifier, as in 007. NaN is missing, or it would exceed every number."""
    fast_value = number.fast_template
    return replace(
        number,
        template=f"CASE WHEN NOT regexp_matches({{x}}, '^ *0[0-9]') THEN {number.template} END",
        fast_template=f"""CASE WHEN ({{x}} >= '1' OR prefix({{x}}, '0.')) AND isfinite({fast_value})
        THEN {fast_value} END""",
    )


def list_candidate_formats(role: FieldRole, settings: OptionValues) -> list[ValueFormat]:
    """Return the formats that a column with `role` may have, in order of preference."""

    def select_numbers(point: ValueFormat, comma: ValueFormat) -> list[ValueFormat]:
        return {".": [point], ",": [comma], None: _pair_formats(point, comma)}[
            settings[opt.DECIMAL]
        ]

    dates = [*_DATE_FORMATS, *[_COMPACT_DATE_FORMAT] * (role is FieldRole.DATE)]
    if date_format := settings[opt.DATE_FORMAT]:
        template = f"try_strptime(trim({{x}}), {quote_for_template(date_format)})"
        dates = [ValueFormat(template, typed_template=_TIMESTAMP.template)]
    match role:
        case FieldRole.NUMBER:
            numbers = select_numbers(DECIMAL_POINT, DECIMAL_COMMA)
            return [*numbers, BOOLEAN_NUMBER_FORMAT, *select_numbers(*_PERCENTAGES)]
        case FieldRole.DATE:
            return dates
        case FieldRole.LABEL:
            text = TEXT_FORMAT if "" in parse_missing_tokens(settings) else UNAMBIGUOUS_TEXT_FORMAT
            return [BOOLEAN_FORMAT, INTEGER_LABEL_FORMAT, DOUBLE_FORMAT, YES_NO_FORMAT, text]
        case FieldRole.GROUP:
            return [*GROUP_FORMATS, *dates, TEXT_FORMAT]
    numbers = select_numbers(*map(exclude_identifiers, (DECIMAL_POINT, DECIMAL_COMMA)))
    return [BOOLEAN_FORMAT, INTEGER_FORMAT, *numbers, *dates, TEXT_FORMAT]
