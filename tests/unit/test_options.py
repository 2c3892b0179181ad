"""Option declarations, and that Python and the macros accept the same values."""

import datetime
import enum
from fractions import Fraction

import duckdb
import numpy as np
import pytest

from sqlmetrics import options as opt
from sqlmetrics.errors import OptionError
from sqlmetrics.metrics.catalog import list_families
from sqlmetrics.options import types
from sqlmetrics.options.base import parse_options
from sqlmetrics.queries.catalog import get_query, list_queries
from sqlmetrics.queries.thresholds import AT

# Each value in Python, and as an analyst would type it in SQL.
VALUES = [
    *((text, f"'{text}'") for text in (
        "", "score", "MAE", " a b", "é", "0.5", " 0.5", "1e3", "1e999", "1_000", "0x10", "nan", "inf", "-.5", "all", "ALL",
        "true", "TRUE", "yes", "t", "0", "[a]", "[]", "{}", "2024-01-10", "2024-1-10", "20240110", "2024-02-30", "2024/01/10",
        "10-01-2024", "2024-W02-3", "2024-01-10 8:05", "2024-01-10T08:05:01.5", "2024-01-10 08:05:00+02:00",
        "2024-01-10 08:05+02:00", "2024-01-10 08:05Z",
        "2024-01-10 08:05:00 +0100", "20240110 08:05 z", "2024-01-10 08:05 UTC",
        "2024-01-10 08", "2024-01-10 24:00", "2024-01-10 08:05:00 CET", "0000-01-01", "infinity", "2024-01-10 00:00",
        "7 days", "36h", " 2 Weeks ", "1mo", "03 months", "1 y", "5 minutes", "1.5 days", "-1 day",
    )),
    (1, "1"), (0, "0"), (2, "2"), (-0.25, "-0.25"), (1e-9, "1e-9"), (20240110, "20240110"),
    (True, "TRUE"), (False, "FALSE"), (float("nan"), "'nan'::DOUBLE"), (float("inf"), "'inf'::DOUBLE"),
    (datetime.date(2024, 1, 10), "DATE '2024-01-10'"),
    (datetime.datetime(2024, 1, 10, 8, 5), "TIMESTAMP '2024-01-10 08:05'"),
    ([], "[]"), (["a", "B"], "['a', 'B']"), (["a", ""], "['a', '']"), (["a", None], "['a', NULL]"), ([None], "[NULL]"),
    ([0.5, 2], "[0.5, 2]"), ([["a"]], "[['a']]"), (["all"], "['all']"),
    ({"x": "a"}, "{'x': 'a'}"), ({1: "a"}, "MAP {1: 'a'}"), ({}, "MAP {}"), ({"x": ""}, "{'x': ''}"),
]  # fmt: skip
MACRO_OPTIONS = {
    option.type: option
    for query in list_queries()
    for option in query.options
    if query.macro_name
    and option.is_in_macros
    and option.type not in (types.SOURCE, types.CONDITION, types.TIME_ZONE)
}


def normalize_value(option_type, value):
    """Return what the query makes of a value, since the two may write a number or a time differently."""
    if isinstance(value, list | tuple):
        return [normalize_value(option_type, item) for item in value]
    if value is not None and option_type is types.TIMESTAMP:
        return duckdb.execute("SELECT CAST(CAST(? AS TIMESTAMPTZ) AS VARCHAR)", [value]).fetchall()
    if value is not None and option_type in (types.DATE, types.DURATION):
        type_name = "DATE" if option_type is types.DATE else "INTERVAL"
        return duckdb.execute(f"SELECT CAST(CAST(? AS {type_name}) AS VARCHAR)", [value]).fetchall()
    if option_type is types.LABELS and value is not None:
        return value.removesuffix(".0")
    is_number = option_type is types.THRESHOLDS or (
        option_type is types.NUMBER_OR_COLUMN and not isinstance(value, str)
    )
    return float(value) if is_number and value not in (None, "all") else value


@pytest.mark.parametrize("option", MACRO_OPTIONS.values(), ids=lambda option: option.name)
def test_python_and_sql_accept_the_same_values(option):
    parts, connection, accepted_count = (option, *option.parts), duckdb.connect(), 0
    connection.execute(
        f"CREATE MACRO is_valid(x) AS {option.type.compile_check('typeof(x)', 'CAST(x AS VARCHAR)')} IS TRUE"
    )
    connection.execute(
        f"CREATE MACRO parse(x) AS TABLE SELECT {', '.join(part.type.compile_value('x') for part in parts)}"
    )
    for value, literal in VALUES:
        try:
            in_python = [part.type.parse_value(value) for part in parts]
        except ValueError:
            in_python = None
        assert connection.execute(f"SELECT is_valid({literal})").fetchone() == (
            in_python is not None,
        ), literal
        if in_python is not None:
            accepted_count += 1
            in_sql = connection.execute(f"FROM parse({literal})").fetchone()
            assert normalize_value(option.type, in_sql) == normalize_value(
                option.type, in_python
            ), literal
    assert 0 < accepted_count < len(VALUES)


@pytest.mark.parametrize("text", ["2024-01-10", "2024-1-10", "20240110"])
def test_date_formats(text):
    assert parse_options([opt.SINCE], {"since": text})[opt.SINCE] == "2024-01-10"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"beta": -1}, "`beta` must be greater than 0, got -1."),
        ({"beta": "much"}, "`beta` must be a finite number, got 'much'."),
        (
            {"average": "marco"},
            "`average` must be one of binary, macro, weighted, micro, got 'marco'.",
        ),
        ({"wieght": "w"}, "Unknown option 'wieght'. Did you mean 'weight'?"),
        ({"sample_weight": "w"}, "Unknown option 'sample_weight'. Did you mean 'weight'?"),
    ],
)
def test_an_error_names_the_option_and_the_value(arguments, message):
    with pytest.raises(OptionError) as raised:
        parse_options([opt.BETA, opt.AVERAGE, opt.WEIGHT], arguments)
    assert (str(raised.value), [raised.value.option]) == (message, list(arguments))


def test_an_omitted_option_has_its_default():
    values = parse_options([opt.GRAIN, opt.BY, opt.WEIGHT], {"by": [], "weight": None})
    assert (values[opt.GRAIN], opt.GRAIN in values, opt.BY in values, opt.WEIGHT in values) == (
        "day",
        False,
        False,
        False,
    )


@pytest.mark.parametrize("family", list_families(), ids=lambda family: family.task)
def test_prediction_options_reach_every_query_that_reads_predictions(family):
    other_names = ("confusion", "classes") if family.predicts_labels else ("error_bins",)
    for query in map(get_query, (family.task, "compare", "segments", *other_names)):
        assert all(map(query.has_option, (*family.prediction_options, *opt.ROW_OPTIONS))), (
            query.name
        )


@pytest.mark.parametrize(
    ("option", "value", "expected"),
    [
        (opt.THRESHOLD, np.float32(0.7), 0.699999988079071),
        (opt.THRESHOLD, Fraction(3, 5), 0.6),
        (AT, np.array([0.7], dtype="f4"), ("0.699999988079071",)),
        (AT, {0.5}, ("0.5",)),
        (opt.BY, {"region": 1, "plan": 2}.keys(), ("region", "plan")),
        (opt.AVERAGE, enum.Enum("Average", {"MACRO": "macro"}, type=str).MACRO, "macro"),
    ],
)
def test_python_values_keep_their_meaning(option, value, expected):
    assert parse_options([option], {option.name: value})[option] == expected


@pytest.mark.parametrize(
    ("option", "value"),
    [(opt.BY, {"a", "b"}), (AT, np.array(0.5)), (opt.BETA, 10**400), (opt.ENCODING, "")],
)
def test_unusable_python_values_are_rejected(option, value):
    with pytest.raises(OptionError, match=f"{option} must be"):
        parse_options([option], {option.name: value})
