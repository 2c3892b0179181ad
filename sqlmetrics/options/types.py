"""Option types. One declaration decides which values Python and the macros accept.

Both convert a value to text, match it against the type's pattern, and then convert the text.
"""

import datetime
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, cast

from sqlmetrics.identifiers import quote_string

_ANY_TEXT, _NON_EMPTY_TEXT = r"[^\x00]*", r"[^\x00]+"
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?"
_YEAR = r"(000[1-9]|00[1-9]\d|0[1-9]\d\d|[1-9]\d\d\d)"
_DATE = rf"{_YEAR}-(\d\d?)-(\d\d?)|{_YEAR}(\d\d)(\d\d)"
_TIME = r"[ T]([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?( ?(Z|[+-]\d\d(:?\d\d)?))?"
_DURATION_UNITS = {"h": "hour", "d": "day", "w": "week", "m": "month", "y": "year"}
_DURATION = r"\s*(\d{1,4}) *(h|hour|d|day|w|week|mo|month|y|year)s?\s*"
# The texts of an empty name, an empty list, and a list with an empty name.
_EMPTY_LISTS = ", ".join(map(quote_string, ("", "[]", "['']")))
_IS_MAPPING = "left({0}, 4) IN ('MAP(', 'STRU')"


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _format_value(value: object) -> str:
    """Return the text that DuckDB's cast to VARCHAR would."""
    if isinstance(value, datetime.timedelta):
        return (
            f"{value / datetime.timedelta(hours=1):g} hours"
            if value.seconds
            else f"{value.days} days"
        )
    if isinstance(value, str):
        return str.__str__(value)  # An Enum's own method would return its name.
    return str(value).lower() if str(value) in ("True", "False") else str(value)


@dataclass(frozen=True)
class OptionType:
    # Completes "`option` must be ...".
    description: str
    # The Python type, for the generated signatures.
    annotation: str
    # The placeholder in --help.
    metavar: str | None
    pattern: str = _NON_EMPTY_TEXT
    # From text that matches to the value. It raises ValueError where `sql_check` is not true.
    convert: Callable[[str], Any] = str
    sql_convert: str = "{text}"
    sql_check: str = "TRUE"
    requires_text: bool = True
    is_list: bool = False
    is_numeric: bool = False

    def parse_value(self, value: Any) -> Any:
        """Return the normalized value, or None for an empty list. Raise ValueError if it is invalid."""
        if not self.is_list:
            return self._parse_item(value)
        # The order of names matters, and that of numbers does not.
        is_unordered = isinstance(value, set | frozenset) and not self.is_numeric
        is_sequence = _is_collection(value) and not (is_unordered or isinstance(value, Mapping))
        return tuple(map(self._parse_item, value if is_sequence else [value])) or None

    def _parse_item(self, item: object) -> Any:
        if (
            item is None
            or _is_collection(item)
            or (self.requires_text and not isinstance(item, str))
        ):
            raise ValueError
        # The text of a float32 or a Fraction is not that of its value as a float.
        is_number = self.is_numeric and isinstance(item, Real) and not isinstance(item, bool)
        text = _format_value(float(cast(Real, item)) if is_number else item)
        text.encode()  # A lone surrogate cannot reach the engine.
        if not re.fullmatch(self.pattern, text, re.IGNORECASE | re.ASCII):
            raise ValueError
        return self.convert(text)

    def compile_value(self, parameter: str) -> str:
        """Return SQL for the normalized value of a macro's parameter."""
        if not self.is_list:
            return self.sql_convert.format(text=f"CAST({parameter} AS VARCHAR)", value=parameter)
        items = f"""nullif(CASE WHEN suffix(typeof({parameter}), ']') THEN TRY_CAST({parameter} AS VARCHAR[])
WHEN {parameter} IS NOT NULL THEN [CAST({parameter} AS VARCHAR)] END, [])"""
        if self.sql_convert == "{text}":
            return items
        return f"list_transform({items}, lambda item: {self.sql_convert.format(text='item')})"

    def compile_check(self, type_name: str, text: str) -> str:
        """Return SQL that is true if an argument with this type and text is valid, and else false or NULL."""
        item = "item" if self.is_list else text
        # A macro checks all of its arguments for NUL at once, and a comparison binds faster.
        if self.pattern == _NON_EMPTY_TEXT:
            check = f"{item} <> ''"
        elif self.pattern == _ANY_TEXT and self.is_list:
            check = f"item IS NOT NULL AND NOT regexp_matches({type_name}, '^(MAP|STRUCT)|].+]$')"
        elif self.pattern == _ANY_TEXT:
            check = f"NOT regexp_matches({type_name}, '^(MAP|STRUCT)|]$')"
        else:
            check = f"regexp_full_match({item}, {quote_string(self.pattern)}, 'i')"
        if self.sql_check != "TRUE":
            check += f" AND {self.sql_check.format(text=item)}"
        if self.is_list:
            items = f"CASE WHEN suffix({type_name}, ']') THEN TRY_CAST({text} AS VARCHAR[]) ELSE [{text}] END"
            check = f"list_filter({items}, lambda item: ({check}) IS NOT TRUE) = []"
        if not self.requires_text:
            return f"({check})"
        if not self.is_list:
            return f"({type_name} = 'VARCHAR' AND {check})"
        # The type of an empty list depends on the DuckDB version.
        return f"({type_name} SIMILAR TO 'VARCHAR(\\[[0-9]*\\])?' AND {check} OR {text} = '[]')"


@dataclass(frozen=True)
class _NumberOrColumnType(OptionType):
    """Text is a column name, even if it looks like a number."""

    def parse_value(self, value: object) -> Any:
        return (COLUMN if isinstance(value, str) else NUMBER).parse_value(value)

    def compile_value(self, parameter: str) -> str:
        return parameter

    def compile_check(self, type_name: str, text: str) -> str:
        return (
            f"({COLUMN.compile_check(type_name, text)} OR {NUMBER.compile_check(type_name, text)})"
        )


@dataclass(frozen=True)
class _ScoresType(OptionType):
    """Column names. A mapping is valid too, and is read by the two `_MappingPartType`s instead."""

    def parse_value(self, value: object) -> Any:
        return None if isinstance(value, Mapping) and value else COLUMNS.parse_value(value)

    def compile_value(self, parameter: str) -> str:
        is_mapping = _IS_MAPPING.format(f"typeof({parameter})")
        return f"CASE WHEN NOT {is_mapping} THEN {COLUMNS.compile_value(parameter)} END"

    def compile_check(self, type_name: str, text: str) -> str:
        is_empty = quote_string(r"^{}$|(: |=)(''|NULL)[,}]")
        is_filled = f"NOT regexp_matches({text}, {is_empty})"
        return f"({_IS_MAPPING.format(type_name)} AND {is_filled} OR {COLUMNS.compile_check(type_name, text)})"


@dataclass(frozen=True)
class _MappingPartType(OptionType):
    takes_keys: bool = False

    def parse_value(self, value: object) -> Any:
        if not isinstance(value, Mapping):
            return None
        return super().parse_value(list(value if self.takes_keys else value.values()))

    def compile_value(self, parameter: str) -> str:
        mapping = f"TRY_CAST(CAST(to_json({parameter}) AS JSON) AS MAP(VARCHAR, VARCHAR))"
        function = "map_keys" if self.takes_keys else "map_values"
        return (
            f"{function}(CASE WHEN {_IS_MAPPING.format(f'typeof({parameter})')} THEN {mapping} END)"
        )


def _is_empty_list(value: Any) -> bool:
    items = [value] if isinstance(value, str) else value
    return isinstance(items, list | tuple) and list(items) in ([], [""])


@dataclass(frozen=True)
class _OptionalColumnsType(OptionType):
    """Column names. An empty list or name is valid too, and is read by `_EmptyListType` instead."""

    def parse_value(self, value: object) -> Any:
        return None if _is_empty_list(value) else COLUMNS.parse_value(value)

    def compile_value(self, parameter: str) -> str:
        return f"nullif({COLUMNS.compile_value(parameter)}, [''])"

    def compile_check(self, type_name: str, text: str) -> str:
        return f"({text} IN ({_EMPTY_LISTS}) OR {COLUMNS.compile_check(type_name, text)})"


@dataclass(frozen=True)
class _EmptyListType(OptionType):
    def parse_value(self, value: object) -> Any:
        return _is_empty_list(value) or None

    def compile_value(self, parameter: str) -> str:
        return f"""nullif(CAST({parameter} AS VARCHAR) IN ({_EMPTY_LISTS})
AND (CAST({parameter} AS VARCHAR) = '' OR typeof({parameter}) <> 'VARCHAR'), false)"""


@dataclass(frozen=True)
class _SourceType(OptionType):
    """The backend holds the source itself, so the value only records that there is one."""

    def parse_value(self, value: object) -> Any:
        return True


def _parse_number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError
    return number


def _parse_timestamp(text: str) -> str:
    date = re.match(_DATE, text)
    assert date
    time = re.sub(r"^(\d:)", r"0\1", text[date.end() + 1 :].replace(" ", "")).upper() or "00:00"
    day = datetime.date(*(int(part) for part in date.groups() if part))
    return datetime.datetime.fromisoformat(f"{day} {time}").isoformat(" ").removesuffix(" 00:00:00")


def _parse_duration(text: str) -> str:
    """Return the text of a DuckDB INTERVAL."""
    match = re.fullmatch(_DURATION, text.lower())
    assert match
    return f"{int(match[1])} {_DURATION_UNITS[match[2][0]]}s"


TEXT = OptionType("text", "str", None, pattern=_ANY_TEXT)
NON_EMPTY_TEXT = OptionType("non-empty text", "str", None)
# Python checks the text of these two when it validates a request, since that needs a parser or DuckDB.
CONDITION = replace(
    TEXT,
    description="one SQL condition, such as n >= 100",
    metavar="CONDITION",
    sql_check="""NOT prefix(json_serialize_sql('SELECT CASE WHEN ' || {text} || chr(10) || 'THEN 1 END'),
'{{"error":true')""",
)
# For an unknown name, DuckDB raises an error that lists the nearest ones.
TIME_ZONE = replace(TEXT, sql_check="timezone({text}, TIMESTAMP '2000-01-01') IS NOT NULL")
COLUMN = OptionType("a column name", "str", "COLUMN")
COLUMNS = OptionType(
    "a column name or a list of them", "str | Sequence[str]", "COLUMNS", is_list=True
)
KEYWORD = OptionType("a name", "str", "NAME", convert=str.lower, sql_convert="lower({text})")
KEYWORDS = replace(
    KEYWORD,
    description="a name or a list of them",
    annotation=COLUMNS.annotation,
    metavar="NAMES",
    is_list=True,
)
# The command line has only text, so the query converts a label to its column's type.
LABEL = replace(
    TEXT,
    description="one label: text, a number or a boolean",
    annotation="str | float",
    metavar="LABEL",
    requires_text=False,
)
LABELS = replace(
    LABEL,
    description="a list of labels",
    annotation="Iterable[Any]",
    metavar="LABELS",
    is_list=True,
)
NUMBER = OptionType(
    "a finite number",
    "float",
    "NUMBER",
    _NUMBER,
    _parse_number,
    sql_convert="TRY_CAST({text} AS DOUBLE)",
    is_numeric=True,
    sql_check="isfinite(TRY_CAST({text} AS DOUBLE))",
    requires_text=False,
)
THRESHOLDS = OptionType(
    "finite numbers, or all",
    'float | Sequence[float] | Literal["all"]',
    "NUMBERS|all",
    f"(?-i:all)|{_NUMBER}",
    lambda text: text if text == "all" else repr(_parse_number(text)),
    is_numeric=True,
    sql_check="isinf(TRY_CAST({text} AS DOUBLE)) IS NOT TRUE",
    requires_text=False,
    is_list=True,
)
FLAG = OptionType(
    "true or false",
    "bool",
    None,
    "true|false|1|0",
    lambda text: text.lower() in ("true", "1") or None,
    sql_convert="nullif(TRY_CAST({text} AS BOOLEAN), false)",
    requires_text=False,
)
# It adds any missing hyphens, and removes a space before the offset.
_WITH_SEPARATORS = (
    r"regexp_replace(upper({text}), '^(\d\d\d\d)-?(\d\d?)-?(\d\d?)([ T]\S*)? ?', '\1-\2-\3\4')"
)
TIMESTAMP = OptionType(
    "a date such as 2024-01-31, or a time such as 2024-01-31 08:00",
    "str | datetime.date",
    "DATE",
    f"({_DATE})({_TIME})?",
    _parse_timestamp,
    sql_convert=_WITH_SEPARATORS,
    sql_check=f"TRY_CAST({_WITH_SEPARATORS} AS TIMESTAMP) IS NOT NULL",
    requires_text=False,
)
NUMBER_OR_COLUMN = _NumberOrColumnType(
    "a finite number or a column name", "float | str", "NUMBER|COLUMN"
)
SCORES = _ScoresType(
    "a column name, a list of them, or a mapping from class to column",
    f"{COLUMNS.annotation} | Mapping[Any, str]",
    "COLUMNS",
    is_list=True,
)
OPTIONAL_COLUMNS = _OptionalColumnsType(
    COLUMNS.description, COLUMNS.annotation, "COLUMNS", is_list=True
)
EMPTY_LIST = _EmptyListType("", "", None)
MAPPING_KEYS = _MappingPartType(
    "", "", None, LABEL.pattern, requires_text=False, is_list=True, takes_keys=True
)
MAPPING_VALUES = _MappingPartType("", "", None, is_list=True)
SOURCE = _SourceType("a table, view or file", "Any", "SOURCE")
DATE = replace(
    TIMESTAMP,
    description="a date such as 2024-01-31",
    pattern=rf"({_DATE})([ T]00?:00(:00(\.0+)?)?)?",
)
DURATION = OptionType(
    "a whole number of hours, days, weeks, months or years, such as '7 days'",
    "str | datetime.timedelta",
    "DURATION",
    _DURATION,
    _parse_duration,
    # DuckDB accepts the initial of each unit, but m means minutes.
    sql_convert=r"replace(regexp_extract(lower({text}), '\d+ *[a-z]'), 'm', 'mon')",
    requires_text=False,
)
