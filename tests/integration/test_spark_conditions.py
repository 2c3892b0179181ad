"""On Spark, `where` selects DuckDB's rows or is an error."""

import datetime
import decimal
import itertools
import re

import duckdb
import pytest

import sqlmetrics as sm
from sqlmetrics.backends.spark import conditions
from sqlmetrics.backends.spark.condition_templates import TEMPLATES
from sqlmetrics.backends.spark.dialect import to_spark_type
lazy import tests.support.spark as spark_support

ZONE = "America/New_York"
# Each column cycles through its values and NULL. The times surround both changes of the clock.
LOCAL_TIMES = [
    *(f"2024-03-{day} {hour:02}:30:00" for day in ("09", "10") for hour in (1, 2, 3)),
    *(f"2024-11-03 {hour:02}:30:00" for hour in (0, 1, 2, 23)),
    *("2024-01-10 00:00:00", "2024-01-31 23:59:59.999999", "2024-12-30 12:00:00", "1969-12-31 20:15:00"),
]  # fmt: skip
VALUES = {
    "i INTEGER": [0, 1, -1, 2, 7, -7, 100, 3],
    "j BIGINT": [0, 2, -2, 3, 5, 2**53 + 1],
    "d DOUBLE": [0, "-0.0", 0.5, 1.5, 2.5, -2.5, 0.1, 2.675, 1, 1000, 1e300, "nan", "inf", "-inf", 0.49999999999999994, -8],
    "e DOUBLE": [0, "-0.0", 2, -0.5],
    "f FLOAT": [0.7, 0.1, 16777216, -1.5, "nan"],
    "m DECIMAL(10, 2)": [0, 0.1, 2.5, -2.5, 1.25, 3.5, 99999999.99, -0.05, 0.7, 1.15],
    "s VARCHAR": ["", "north", "North", " north\xa0", "a_b", "a%b", "a\\b", "axb", "a\nb", "a\rb", "ab\n", "it's ${x}",
                  "\u039f\u0394\u039f\u03a3", "\u0130", "stra\xdfe", "\U0001f600b", "e\u0301", "\uffff", "12", "\ta"],
    "digits VARCHAR": ["007", "-3", "12"],
    "iso VARCHAR": ["2024-01-10", "2024-02-29 10:00:00"],
    "b BOOLEAN": [True, False],
    "dt DATE": ["2024-01-10", "2024-01-31", "2024-02-29", "2023-01-01", "2024-03-10", "2024-12-30", "1969-12-31"],
    "ts TIMESTAMP": LOCAL_TIMES,
    "tz TIMESTAMPTZ": [*LOCAL_TIMES, "2024-11-03 01:30:00-04"],
    "l INTEGER[]": ["[]", "[1]", "[2, 1]", "[NULL, 3]"],
    "st STRUCT(a INTEGER, Name VARCHAR)": ["{a: 1, Name: x}", "{a: NULL, Name: y}"],
}  # fmt: skip
UNITS = ("day", "week", "month", "quarter", "year")
PARTS = ("year", "quarter", "month", "week", "day", "dayofyear", "dayofweek", "isodow")
# Expressions of any type. Their values are compared, which is stricter than comparing a filter's rows.
EXPRESSIONS = [
    *(f"{left} {operator} {right}"
      for operator in ("=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM")
      for left, right in (("i", "j"), ("d", "e"), ("s", "'\uffff'"), ("ts", "tz"))),
    "f >= 0.7", "f = 0.7", "f = d", "m = 0.1", "m = d", "m > i", "j = 9007199254740992.0", "j = 9007199254740992e0",
    "i = '1'", "i > 1.5", "b = 1", "b = 'true'", "d = 'nan'", "d > '-inf'", "dt = ts", "dt < tz", "dt >= '2024-01-31'",
    "tz >= '2024-11-03 01:30'", "tz < TIMESTAMPTZ '2024-01-10 03:00:00+00'", "ts > DATE '2024-01-10'", "dt < 'infinity'",
    "dt > current_date - 100000", "tz < now() - INTERVAL 1 DAY", "m::DECIMAL(30, 4) > -1.5", "j::HUGEINT * 2 > 5",
    "NOT b", "b AND i > 0", "b OR i > 0", "b IS TRUE", "b IS NOT FALSE", "l IS NULL", "s IS NOT NULL", "i = NULL",
    "i BETWEEN -1 AND j", "i NOT BETWEEN 0 AND 2", "i IN (1, 2, NULL)", "i NOT IN (1, j)", "d IN (0, 0.5, 'nan')",
    f"d IN (0, 'nan', {', '.join(map(str, range(5, 30)))})", "s IN ('north', 'it''s ${x}')", "i IN [1, 2]",
    "coalesce(i, j, 5)", "nullif(i, 1)", "greatest(d, e)", "least(i, j, 1)", "if(b, s, 'x')", "ifnull(s, 'x')",
    "CASE WHEN i > 1 THEN 'a' WHEN b THEN s END", "CASE i WHEN 1 THEN 0.5 ELSE d END",
    "i::DOUBLE", "j::DOUBLE", "m::DOUBLE", "m::FLOAT", "f::DOUBLE", "b::INT", "i::BOOLEAN", "i::VARCHAR", "b::VARCHAR",
    "m::INT", "m::DECIMAL(12, 1)", "CASE WHEN abs(d) < 9999 THEN d::INT END", "ts::DATE", "tz::DATE", "tz::TIMESTAMP",
    "dt::VARCHAR", "ts::TIMESTAMPTZ", "dt::TIMESTAMPTZ", "digits::INT", "digits::DOUBLE", "iso::DATE", "iso::TIMESTAMP",
    *(f"{left} {operator} {right}" for operator in "+-*/" for left, right in ("ij", "de", "ff", "mi", ("m", "0.5"))),
    "i * 1.0 / 3", "i / 2", "i // nullif(j, 0)", "i % nullif(j, 0)", "d // nullif(e, 0)", "d % e", "-i", "-d", "-m", "abs(i)", "abs(m)",
    *(f"{name}({column})" for name in ("floor", "ceil", "round") for column in "dm"),
    "round(m, 1)", "sqrt(d)", "pow(i, 2)", "d ** 2",
    "isnan(d)", "isinf(d)", "isfinite(f)",
    *(f"s {operator} '{pattern}'"
      for operator in ("LIKE", "NOT LIKE", "ILIKE", "NOT ILIKE")
      for pattern in ("a_b", "a\\%", "%rth", "N%", "%\\_", "_b", "%\u03c3", "%r%")),
    "starts_with(s, 'a')", "ends_with(s, 'b')", "contains(s, '')", "strpos(s, 'b')", "length(s)", "lower(s)", "upper(s)",
    "trim(s)", "ltrim(s)", "rtrim(s)", "replace(s, 'a', '\\')", "replace(s, '', 'x')", "s || digits", "concat(s, digits)",
    "left(s, 1)", "right(s, 2)", "substring(s, 2, 2)", "substr(s, 2)",
    *(f"regexp_matches(s, '{pattern}')" for pattern in ("^a.b$", "b$", r"^\d{2}", r"[^a-z\\]\w", "(?:no|No)r+", r"\$\{")),
    "s SIMILAR TO 'a.|a.b|north'",
    *(f"{part}({column})" for part in PARTS for column in ("dt", "ts", "tz")),
    "hour(ts)", "hour(tz)", "minute(tz)", "extract(year FROM tz)", "date_part('dow', dt)",
    *(f"date_trunc('{unit}', {column})" for unit in UNITS for column in ("dt", "ts", "tz")),
    "date_trunc('hour', ts)", "date_trunc('day', ts) >= DATE '2024-01-10'", "date_trunc('month', tz) = DATE '2024-11-01'",
    "date_diff('day', dt, ts)", "date_diff('day', tz, ts)", "dt - DATE '2024-01-10'", "dt + i", "dt - 30",
    "dt + INTERVAL 1 MONTH", "ts - INTERVAL '1 month 2 days 3 hours'", "ts + INTERVAL 1 DAY", "tz + INTERVAL 90 MINUTE",
    "tz + INTERVAL 1 DAY", "tz - INTERVAL 1 DAY", "tz + INTERVAL 10 MONTH",
    "st.a", "st['name']", "t.st.Name", "l[1]", "l[-1]", "l[i]", "len(l)", "1 IN l", "list_contains(l, i)",
]  # fmt: skip


@pytest.fixture(scope="module")
def connection():
    connection = duckdb.connect().execute(f"SET TimeZone = '{ZONE}'")
    connection.execute(f"CREATE TABLE t (id INTEGER, {', '.join(VALUES)})")
    cycles = (itertools.cycle([*map(str, values), None]) for values in VALUES.values())
    rows = [list(row) for row in zip(map(str, range(340)), *cycles, strict=False)]
    fields = ", ".join(f"row[{index}]" for index in range(1, len(VALUES) + 2))
    connection.execute(f"INSERT INTO t SELECT {fields} FROM unnest($1) AS rows(row)", [rows])
    return connection


@pytest.fixture(scope="module")
def spark(connection):
    session, table = spark_support.get_local_session(), connection.table("t")
    nested_types = {"l": "ARRAY<INT>", "st": "STRUCT<a: INT, Name: STRING>"}
    schema = ", ".join(
        f"{name} {nested_types.get(name) or to_spark_type(str(column_type))}"
        for name, column_type in zip(table.columns, table.types, strict=True)
    )
    # A checkpoint keeps the optimizer from evaluating the expressions itself.
    frame = session.createDataFrame(table.to_arrow_table(), schema).localCheckpoint()
    frame.createOrReplaceTempView("t")
    return session


def translate_expression(connection, expression):
    table = connection.table("t")
    column_types = dict(zip(table.columns, table.types, strict=True))
    return conditions.translate_expression(expression, column_types, "t", ZONE)


def normalize_value(value):
    """Make NaN equal itself, and compare instants regardless of their zone."""
    if isinstance(value, datetime.datetime) and value.tzinfo:
        return value.timestamp()
    return "nan" if isinstance(value, float | decimal.Decimal) and value != value else value


@pytest.mark.spark
def test_each_supported_construct_has_duckdbs_value(connection, spark, monkeypatch):
    signatures, normalize_call = set(), conditions._Translator._normalize_call

    def record_signature(*arguments):
        signature, operands = normalize_call(*arguments)
        signatures.add(signature)
        return signature, operands

    monkeypatch.setattr(conditions._Translator, "_normalize_call", record_signature)
    differences = {}
    for batch in itertools.batched(EXPRESSIONS, 40, strict=False):
        translated = (
            f"{translate_expression(connection, expression)} AS c{index}"
            for index, expression in enumerate(batch)
        )
        actual = spark.table("t").selectExpr("id", *translated).toArrow().sort_by("id")
        expected = connection.sql(
            f"SELECT id, {', '.join(batch)} FROM t ORDER BY id"
        ).to_arrow_table()
        for index, expression in enumerate(batch, 1):
            columns = (map(normalize_value, rows[index].to_pylist()) for rows in (expected, actual))
            if pairs := {pair for pair in zip(*columns, strict=True) if pair[0] != pair[1]}:
                differences[expression] = list(pairs)[:3]
    assert differences == {}
    assert [key for key in TEMPLATES if not any(re.fullmatch(key, s) for s in signatures)] == []


@pytest.mark.parametrize(
    ("where", "construct"),
    [
        ("regexp_replace(s, 'a', 'b') = 'x'", r"regexp_replace\(VARCHAR, VARCHAR, VARCHAR\)"),
        ("d::VARCHAR = '1.0'", r"cast\(DOUBLE AS VARCHAR\)"),
        ("TRY_CAST(s AS INT) > 1", r"try_cast\(VARCHAR AS INTEGER\)"),
        ("log(d) > 0", r"log\(DOUBLE\)"),
        ("round(d, 2) = 2.67", "round"),
        ("random() < 0.1", r"random\(\)"),
        ("substring(s, 0, 2) = 'a'", "substring"),
        ("date_diff('month', dt, ts) > 1", "date_diff"),
        (r"regexp_matches(s, '\bx')", "a regular expression"),
        ("regexp_matches(s, '[[:alpha:]]')", "a regular expression"),
        ("m::DECIMAL(38, 9) * m > 1", "arithmetic on DECIMAL"),
        ("i IN (SELECT 1)", "a subquery"),
        ("sum(i) > 1", "an aggregate"),
        ("1 / (" * 30 + "d" + ")" * 30 + " > 1", "an expression of this size"),
    ],
)
def test_unsupported_construct_is_rejected_with_the_fix(connection, where, construct):
    with pytest.raises(
        sm.Error, match=f"`where` does not support {construct}.*Filter in Spark's SQL"
    ):
        translate_expression(connection, where)


@pytest.mark.spark
@pytest.mark.parametrize(
    "where",
    [
        "date_trunc('day', ts) >= DATE '2024-01-10' AND length(s) > 3 -- comment",
        "sqrt(d) > 1 OR date_diff('day', dt, ts) > 3 OR t.st.a = 1",
        "digits = 7 OR i",
        " OR ".join(f"(id = {3 * number} AND i > 0)" for number in range(1000)),
    ],
    ids=range(4),
)
def test_where_selects_duckdbs_rows(connection, spark, where):
    arguments = {"actual": "id", "predicted": "i", "metrics": "mae", "where": where}
    expected, actual = (sm.regression("t", db=db, **arguments).rows() for db in (connection, spark))
    assert actual == [pytest.approx(expected[0])]


@pytest.mark.spark
@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("s = 12", "not a plain number"),
        ("i // j = 1", "divides by zero"),
        ("upper(s || '\ufb01') = 'A'", "ligature"),
        ("nope > 1", "nope"),
    ],
)
def test_row_on_which_the_engines_would_differ_is_an_error(spark, where, message):
    with pytest.raises(sm.Error, match=message):
        sm.regression("t", db=spark, actual="id", predicted="i", where=where)


@pytest.mark.spark
def test_subject_to_is_duckdbs_sql(connection, spark):
    arguments = {"actual": "b", "score": "i", "best": "f1"}
    arguments["subject_to"] = "list_max([log(tp * 1000), 0]) > 3 AND threshold > 0"
    expected, actual = (sm.thresholds("t", db=db, **arguments).rows() for db in (connection, spark))
    assert actual == expected
