"""The constructs that `where` may use on Spark, each with Spark SQL that has DuckDB's value.

A key is a pattern for a call as DuckDB binds it: `name(type,type)`, or `cast(from,to)`. In a
template, `{0}` and `{1}` are the arguments, `{all}` is their list, and `{type}` is the result's type.
tests/integration/test_spark_conditions.py requires a comparison with DuckDB for each key.
"""

_NUMBER = "(integer|decimal|float)"
_TIME = "(timestamp|zoned)"
_DAY = f"(date|{_TIME})"
_SCALAR = f"(boolean|text|{_NUMBER}|{_DAY})"
_NAN, _INFINITY = "DOUBLE('NaN')", "DOUBLE('inf')"
# DuckDB's `trim` removes every Unicode space separator.
_SPACES = " \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))


def format_text(text: str) -> str:
    """Return a string constant. Spark would interpret escapes and `${...}` in a literal."""
    return f"CAST(X'{text.encode().hex()}' AS STRING)"


def _build_guard(condition: str, value: str, message: str) -> str:
    """Fail on a row for which the engines would differ."""
    return f"IF(({condition}) IS FALSE, RAISE_ERROR({format_text(message)}), {value})"


def _require_divisor(value: str) -> str:
    message = "`where` divides by zero with // or %. Use nullif(divisor, 0)."
    return _build_guard("{1} <> 0 OR {0} IS NULL", value, message)


def _parse_text(pattern: str) -> str:
    """The engines agree on the plain form, but accept different variants of it."""
    message = "`where` casts text that is not a plain number or ISO date. Cast it in a view."
    matches = f"{{0}} RLIKE {format_text(rf'\A{pattern}\z')}"
    return _build_guard(matches, "CAST({0} AS {type})", message)


def _convert_to_zoned(local_time: str) -> str:
    """Of two instants with one local time, DuckDB takes the later and Spark the earlier."""
    later = f"(CAST({local_time} + INTERVAL 3 HOURS AS TIMESTAMP) - INTERVAL 3 HOURS)"
    return f"IF(CAST({later} AS TIMESTAMP_NTZ) = {local_time}, {later}, CAST({local_time} AS TIMESTAMP))"


def _round_float(value: str) -> str:
    """A larger float has no fraction, and Spark's FLOOR and CEIL return a BIGINT."""
    return f"IF(ABS({{0}}) < 1E16, CAST({value} AS {{type}}), {{0}})"


def _convert_to_lower(text: str) -> str:
    """DuckDB maps one character at a time. Spark has special rules for these two."""
    return f"LOWER(TRANSLATE({text}, {format_text('\u03a3\u0130')}, {format_text('\u03c3i')}))"


_UPPER = f"UPPER(REPLACE({{0}}, {format_text('\xdf')}, {format_text('\u1e9e')}))"
# In DuckDB, LIKE has no escape character unless one is given.
_PATTERN = f"REPLACE({{1}}, {format_text('\\')}, {format_text('\\\\')})"
_ILIKE = f"{_convert_to_lower('{0}')} LIKE {_convert_to_lower(_PATTERN)}"
_DIVISION = "CAST(COALESCE(TRY_DIVIDE({0}, {1}), {0} * POW({1}, -1)) AS {type})"
_SHIFTED_TIME = (
    "TIMESTAMPADD(MICROSECOND, {3}, TIMESTAMPADD(DAY, {2}, "
    "TIMESTAMPADD(MONTH, {1}, CAST({0} AS TIMESTAMP_NTZ))))"
)
_MIDNIGHTS = {
    unit: f"CAST({day} AS TIMESTAMP_NTZ)"
    for unit, day in {
        "day": "CAST({0} AS DATE)",
        **{
            unit: f"TRUNC(CAST({{0}} AS DATE), '{unit}')"
            for unit in ("week", "month", "quarter", "year")
        },
    }.items()
}

TEMPLATES = {
    # Logic and comparisons. DuckDB has already cast the operands to one type.
    r"not\(boolean\)": "NOT {0}",
    r"constant_or_null\(boolean,\w+\)": "IF({1} IS NULL, NULL, {0})",
    r"is_null\(\w+\)": "{0} IS NULL",
    r"is_not_null\(\w+\)": "{0} IS NOT NULL",
    **{
        rf"{name}\({_SCALAR},{_SCALAR}\)": f"{{0}} {operator} {{1}}"
        for name, operator in {
            "equal": "=",
            "notequal": "<>",
            "lessthan": "<",
            "greaterthan": ">",
            "lessthanorequalto": "<=",
            "greaterthanorequalto": ">=",
            "distinct_from": "IS DISTINCT FROM",
            "not_distinct_from": "<=>",
        }.items()
    },
    rf"between\(({_SCALAR},?)+\)": "{0} >= {1} AND {0} <= {2}",
    rf"in\(({_SCALAR},?)+\)": "{0} IN ({rest})",
    **{
        rf"{name}\(({_SCALAR},?)+\)": f"{name.upper()}({{0}}, {{all}})"
        for name in ("coalesce", "greatest", "least")
    },
    # Casts. A cast from text fails on a row that the engines might read differently.
    rf"cast\(({_NUMBER}|boolean),float\)": "CAST({0} AS {type})",
    r"cast\((integer|boolean),(integer|boolean|text)\)": "CAST({0} AS {type})",
    r"cast\((integer|decimal),decimal\)": "CAST({0} AS {type})",
    r"cast\(decimal,integer\)": "CAST(ROUND({0}) AS {type})",
    r"cast\(float,integer\)": "CAST(RINT({0}) AS {type})",
    rf"cast\({_DAY},(date|timestamp)\)|cast\((date|text),text\)": "CAST({0} AS {type})",
    r"cast\((date|timestamp),zoned\)": _convert_to_zoned("CAST({0} AS TIMESTAMP_NTZ)"),
    r"cast\(text,integer\)": _parse_text(r"-?\d+"),
    r"cast\(text,float\)": _parse_text(r"-?\d+(\.\d+)?"),
    r"cast\(text,(date|timestamp)\)": _parse_text(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d)?"),
    # Numbers. Spark widens a result where DuckDB keeps the type, and may wrap around on overflow.
    **{
        key: template
        for operator in "+-*"
        for key, template in {
            rf"\{operator}\(integer,integer\)": f"CAST({{0}} AS BIGINT) {operator} {{1}}",
            rf"\{operator}\((float,float|decimal,decimal)\)": f"CAST({{0}} {operator} {{1}} AS {{type}})",
        }.items()
    },
    rf"-\({_NUMBER}\)": "-{0}",
    r"/\(float,float\)": _DIVISION,
    r"//\(float,float\)": _require_divisor(_DIVISION),
    r"//\(integer,integer\)": _require_divisor("{0} DIV {1}"),
    r"%\(integer,integer\)": _require_divisor("{0} % {1}"),
    r"%\(float,float\)": f"CAST(COALESCE(TRY_MOD({{0}}, {{1}}), {{0}} * {{1}} * {_NAN}) AS {{type}})",
    rf"abs\({_NUMBER}\)": "ABS({0})",
    r"floor\((float|decimal)\)": _round_float("FLOOR({0})"),
    r"ceil(ing)?\((float|decimal)\)": _round_float("CEIL({0})"),
    rf"round\({_NUMBER}\)": "ROUND({0})",
    r"round\(decimal,integer\)": "ROUND({0}, {1})",
    r"sqrt\(float\)": "SQRT({0})",
    # The engines' other powers and their logarithms differ in the last bit.
    r"square\(float\)": "{0} * {0}",
    # In both engines NaN equals itself and is greater than infinity.
    r"isnan\(float\)": f"{{0}} = {_NAN}",
    r"isinf\(float\)": f"ABS({{0}}) = {_INFINITY}",
    r"isfinite\(float\)": f"ABS({{0}}) < {_INFINITY}",
    # Text.
    r"~~\(text,text\)": f"{{0}} LIKE {_PATTERN}",
    r"!~~\(text,text\)": f"{{0}} NOT LIKE {_PATTERN}",
    r"~~\*\(text,text\)": _ILIKE,
    r"!~~\*\(text,text\)": f"NOT {_ILIKE}",
    r"(prefix|starts_with|\^@)\(text,text\)": "STARTSWITH({all})",
    r"(suffix|ends_with)\(text,text\)": "ENDSWITH({all})",
    r"contains\(text,text\)": "CONTAINS({all})",
    r"(instr|strpos|position)\(text,text\)": "INSTR({all})",
    r"(length|len|char_length)\(text\)": "LENGTH({0})",
    r"(lower|lcase)\(text\)": _convert_to_lower("{0}"),
    r"(upper|ucase)\(text\)": _build_guard(
        f"LENGTH({_UPPER}) = LENGTH({{0}})",
        _UPPER,
        "`where` applies upper to a ligature, which Spark would expand. Use lower.",
    ),
    **{
        rf"{name}\(text\)": f"TRIM({side} {format_text(_SPACES)} FROM {{0}})"
        for name, side in {"trim": "BOTH", "ltrim": "LEADING", "rtrim": "TRAILING"}.items()
    },
    r"replace\(text,text,text\)": "REPLACE({all})",
    r"\|\|\(text,text\)": "CONCAT({all})",
    r"concat\((text,?)+\)": "CONCAT_WS('', {all})",
    r"left\(text,count\)": "LEFT({all})",
    r"right\(text,count\)": "RIGHT({all})",
    r"substr(ing)?\(text(,count)+\)": "SUBSTRING({all})",
    r"regexp_matches\(text,regex\)": "{0} RLIKE {1}",
    r"regexp_full_match\(text,regex\)": f"{{0}} RLIKE {format_text(r'\A')} || {{1}} || {format_text(r'\z')}",
    # Dates and timestamps. `shift` adds a constant interval's months, days and microseconds.
    **{
        rf"({names})\({_DAY}\)": template
        for names, template in {
            "year": "YEAR({0})",
            "quarter": "QUARTER({0})",
            "month": "MONTH({0})",
            "week|weekofyear": "WEEKOFYEAR({0})",
            "day|dayofmonth": "DAY({0})",
            "dayofyear": "DAYOFYEAR({0})",
            "dayofweek|weekday": "DAYOFWEEK({0}) - 1",
            "isodow": "WEEKDAY({0}) + 1",
        }.items()
    },
    rf"hour\({_TIME}\)": "HOUR({0})",
    rf"minute\({_TIME}\)": "MINUTE({0})",
    **{rf"trunc_{unit}\((date|timestamp)\)": start for unit, start in _MIDNIGHTS.items()},
    **{rf"trunc_{unit}\(zoned\)": _convert_to_zoned(start) for unit, start in _MIDNIGHTS.items()},
    r"trunc_hour\(timestamp\)": "MAKE_TIMESTAMP_NTZ(YEAR({0}), MONTH({0}), DAY({0}), HOUR({0}), 0, 0)",
    rf"diff_day\({_DAY},{_DAY}\)": "DATEDIFF(CAST({1} AS DATE), CAST({0} AS DATE))",
    r"-\(date,date\)": "DATEDIFF({all})",
    r"\+\(date,integer\)": "DATE_ADD({0}, CAST({1} AS INT))",
    r"-\(date,integer\)": "DATE_SUB({0}, CAST({1} AS INT))",
    r"shift\w*\((date|timestamp)\)": _SHIFTED_TIME,
    r"shift_date\(zoned\)": _convert_to_zoned(_SHIFTED_TIME),
    r"shift_time\(zoned\)": "TIMESTAMP_MICROS(UNIX_MICROS({0}) + {3})",
    # Structs and lists.
    r"(struct|array)_extract\(struct,field\)": "{0}.{1}",
    r"(array|list)_extract\(list,integer\)": "TRY_ELEMENT_AT({0}, NULLIF(CAST({1} AS INT), 0))",
    r"(length|len|array_length)\(list\)": "ARRAY_SIZE({0})",
    rf"(contains|list_contains|list_has|array_contains)\(list,{_SCALAR}\)": (
        "IF(ARRAY_SIZE({0}) = 0, FALSE, ARRAY_CONTAINS(ARRAY_COMPACT({0}), {1}))"
    ),
}
