"""Translation from DuckDB SQL to Spark SQL, for the differences that sqlglot does not handle."""

import re
from collections.abc import Mapping
from typing import Any

import sqlglot
from sqlglot import exp

from sqlmetrics.backends.duckdb.connections import open_memory_cursor
from sqlmetrics.errors import Error
from sqlmetrics.templating.tree_renderer import TARGET_TYPE

# By Spark type name. Types with the same name in both engines are omitted.
_DUCKDB_TYPES = {
    "INT": "INTEGER",
    "STRING": "VARCHAR",
    "TIMESTAMP": "TIMESTAMP WITH TIME ZONE",
    "TIMESTAMP_NTZ": "TIMESTAMP",
    "BINARY": "BLOB",
    "VOID": "NULL",
}
_SPARK_TYPES = {duckdb_name: spark_name for spark_name, duckdb_name in _DUCKDB_TYPES.items()} | {
    "HUGEINT": "DECIMAL(38,0)",
    '"NULL"': "INT",
}
_ZONED_TIMESTAMP_TYPES = (exp.DType.TIMESTAMPTZ, exp.DType.TIMESTAMPLTZ)
_NAIVE_TIMESTAMP_TYPES = (
    exp.DType.DATETIME,
    exp.DType.TIMESTAMP,
    exp.DType.TIMESTAMPNTZ,
    exp.DType.TIMESTAMP_S,
    exp.DType.TIMESTAMP_MS,
    exp.DType.TIMESTAMP_NS,
)

_INFINITY = "CAST('inf' AS DOUBLE)"
_UTC_TIMESTAMP = "TIMESTAMPADD(MICROSECOND, UNIX_MICROS({0}), TIMESTAMP_NTZ '1970-01-01')"
_START_OF_HOUR = (
    "MAKE_TIMESTAMP_NTZ(YEAR({0}), MONTH({0}), DAY({0}), HOUR(CAST({0} AS TIMESTAMP_NTZ)), 0, 0)"
)
# The high-order bits of a double's significand (Veltkamp's split). Their sums are exact, so
# summing the high and low parts separately is as accurate as Kahan summation.
_HIGH_BITS = "(({0}) * 536870913D - (({0}) * 536870913D - ({0})))"
# Spark SQL by DuckDB function name. `{0}` and `{1}` are the arguments.
_FUNCTION_TEMPLATES = {
    # In Spark, NaN is greater than infinity.
    "ISFINITE": f"(ABS({{0}}) < {_INFINITY})",
    "ISINF": f"(ABS({{0}}) = {_INFINITY})",
    "FSUM": f"(SUM({_HIGH_BITS}) + SUM(({{0}}) - {_HIGH_BITS}))",
    "TYPEOF": "UPPER(TYPEOF({0}))",
    "ERROR": "RAISE_ERROR({0})",
    "LIST_COUNT": "SIZE(ARRAY_COMPACT({0}))",
    "LIST_SUM": "AGGREGATE({0}, 0D, (total, item) -> total + item)",
    "LEN": "SIZE({0})",
    "TRY": "{0}",
    "EPOCH_US": "{0}",
    "MAKE_TIMESTAMP": _UTC_TIMESTAMP,
    "TIMEZONE": f"CONVERT_TIMEZONE('UTC', {{0}}, {_UTC_TIMESTAMP.format('{1}')})",
    # DuckDB has no such function.
    "LOCAL_TO_UTC": "CONVERT_TIMEZONE({0}, 'UTC', {1})",
    "REGEXP_FULL_MATCH": "({0} RLIKE CONCAT('^(', {1}, ')$'))",
}
# The DuckDB names of the functions above that sqlglot parses to their own node types.
_FUNCTION_NAMES: dict[type[exp.Expr], str] = {
    exp.IsInf: "ISINF",
    exp.Typeof: "TYPEOF",
    exp.Length: "LEN",
    exp.Try: "TRY",
    exp.UnixMicros: "EPOCH_US",
    exp.UnixToTime: "MAKE_TIMESTAMP",
    exp.RegexpFullMatch: "REGEXP_FULL_MATCH",
}


def to_duckdb_type(spark_name: str) -> str:
    return _DUCKDB_TYPES.get(spark_name.upper(), spark_name.upper())


def to_spark_type(duckdb_name: str) -> str:
    return _SPARK_TYPES.get(duckdb_name, duckdb_name)


def quote_spark_name(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def to_spark_sql(node: exp.Expr) -> str:
    try:
        return node.sql("spark", comments=False, unsupported_level=sqlglot.ErrorLevel.RAISE)
    except sqlglot.errors.UnsupportedError as error:
        raise Error(f"Could not translate the query to Spark SQL: {error}") from None


class Translator:
    """Rewrites DuckDB syntax trees for Spark in place, and collects the parameters that they use."""

    def __init__(self, duckdb_parameters: Mapping[str, Any]) -> None:
        self._duckdb_parameters = duckdb_parameters
        self.spark_parameters: dict[str, str | None] = {}

    def translate_tree(self, tree: exp.Expr) -> exp.Expr:
        tree = tree.transform(self._fold_constant, copy=False)
        # Leaves first, since a rewritten node holds its operands only as text.
        for node in reversed(list(tree.walk(bfs=True))):
            if (replacement := _rewrite_node(node)) is not node:
                node.replace(replacement)
        return tree

    def _bind_parameter(self, text: str | None) -> str:
        name = f"value_{len(self.spark_parameters)}"
        self.spark_parameters[name] = text
        return f":{name}"

    def _fold_constant(self, node: exp.Expr) -> exp.Expr:
        """Replace an expression whose value does not depend on the rows with that value.

        DuckDB evaluates expressions over parameters, so that both engines use the same result.
        """
        # Spark would interpret escapes and `${...}` in a string literal.
        if node.is_string and not re.fullmatch(r"[\w .:-]*", node.name):
            return exp.Var(this=self._bind_parameter(node.name))
        # Spark has no infinite dates or timestamps.
        if isinstance(node, exp.IsInf) and _is_temporal(node.this):
            return exp.false()
        # Spark cannot parse DuckDB's text for an interval of hours.
        if (
            isinstance(node, exp.Cast)
            and isinstance(node.this, exp.Placeholder)
            and node.is_type(exp.DType.INTERVAL)
        ):
            text = self._duckdb_parameters[node.this.name]
            return exp.Var(this=f"CAST({self._bind_parameter(text)} AS INTERVAL)")
        is_scalar = isinstance(node, exp.Func | exp.Placeholder | exp.Binary)
        if not is_scalar or isinstance(node, exp.If):
            return node
        if node.find(exp.Column, exp.Star, exp.Query, exp.AggFunc):
            return node
        parameters = {
            slot.name: self._duckdb_parameters[slot.name] for slot in node.find_all(exp.Placeholder)
        }
        if not parameters:
            return node
        with open_memory_cursor() as connection:
            connection.execute("SET TimeZone = 'UTC'")
            query = f"SELECT typeof(x), CAST(x AS VARCHAR) FROM (SELECT {node.sql('duckdb')} AS x)"
            ((type_name, text),) = connection.execute(query, parameters).fetchall()
        return exp.Var(this=f"CAST({self._bind_parameter(text)} AS {to_spark_type(type_name)})")


def _rewrite_node(node: exp.Expr) -> exp.Expr:
    """Return the Spark equivalent of a node whose operands are already translated."""
    operands = list(node.iter_expressions())
    match node:
        case exp.Anonymous() if _get_function_name(node) == "CAST_TO_TYPE":
            target_type = to_spark_type(node.meta[TARGET_TYPE])
            return _build_raw_sql(f"TRY_CAST({{0}} AS {target_type})", operands[0])
        case exp.Anonymous() if _get_function_name(node) == "HASH":  # Spark's own has 32 bits.
            return exp.Anonymous(this="XXHASH64", expressions=operands)
        case exp.Cast() if node.is_type(*_ZONED_TIMESTAMP_TYPES):
            return _build_raw_sql("TRY_CAST({0} AS TIMESTAMP)", node.this)
        case exp.Cast() if node.is_type(*_NAIVE_TIMESTAMP_TYPES):
            return _build_raw_sql("TRY_CAST({0} AS TIMESTAMP_NTZ)", node.this)
        case exp.DateTrunc() | exp.TimestampTrunc():
            # Spark's DATE_TRUNC depends on the session time zone.
            unit = node.args["unit"].name.lower()
            template = _START_OF_HOUR if unit == "hour" else f"TRUNC(CAST({{0}} AS DATE), '{unit}')"
            return _build_raw_sql(template, node.this)
        case exp.Bracket(expressions=[index]) if not index.is_string:
            return _build_raw_sql("TRY_ELEMENT_AT({0}, CAST({1} AS INT))", node.this, index)
        case exp.Lambda(expressions=[element, index]):
            # A lambda's index is 0-based in Spark and 1-based in DuckDB.
            template = "({0}, {1}_0) -> TRANSFORM(ARRAY({1}_0 + 1), {1} -> {2})[0]"
            return _build_raw_sql(template, element, index, node.this)
        case exp.Window(this=exp.RowNumber()) if not node.args.get("order"):
            return _build_raw_sql("MONOTONICALLY_INCREASING_ID()")
        case exp.Table(this=exp.GenerateSeries() as series):
            bounds = (series.args["start"], series.args["end"])
            return _build_raw_sql("RANGE({0}, {1}) AS {2}", *bounds, node.args["alias"])
        case exp.Select():
            columns = [column for item in node.expressions for column in _expand_star_replace(item)]
            node.set("expressions", columns)
        case exp.Func() if _get_function_name(node) in _FUNCTION_TEMPLATES:
            return _build_raw_sql(_FUNCTION_TEMPLATES[_get_function_name(node)], *operands)
    return node


def _build_raw_sql(template: str, *operands: exp.Expr) -> exp.Expr:
    """Return a node that sqlglot prints unchanged: `template`, formatted with the operands' SQL."""
    return exp.Var(this=template.format(*map(to_spark_sql, operands)))


def _get_function_name(function: exp.Func) -> str:
    if isinstance(function, exp.Anonymous):
        return function.name.upper()
    return _FUNCTION_NAMES.get(type(function), "")


def _is_temporal(node: exp.Expr) -> bool:
    """Return whether an untranslated node is a date or timestamp. A column's type is unknown."""
    match node:
        case exp.Cast():
            return node.is_type(exp.DType.DATE, *_NAIVE_TIMESTAMP_TYPES, *_ZONED_TIMESTAMP_TYPES)
        case exp.DateTrunc() | exp.TimestampTrunc() | exp.UnixToTime() | exp.StrToTime():
            return True
        case exp.Anonymous():
            return _get_function_name(node) == "TIMEZONE"
        case exp.Paren() | exp.Add() | exp.Sub() | exp.Coalesce() | exp.Case() | exp.If():
            return any(map(_is_temporal, node.iter_expressions()))
    return False


def _expand_star_replace(item: exp.Expr) -> list[exp.Expr]:
    """Rewrite `* REPLACE (x AS a)`, which Spark lacks, as `* EXCEPT (a), x AS a`."""
    star = item if isinstance(item, exp.Star) else item.this if item.is_star else None
    if not isinstance(star, exp.Star) or not (replacements := star.args.get("replace")):
        return [item]
    star.set("replace", None)
    star.set("except_", [exp.column(alias.args["alias"].copy()) for alias in replacements])
    return [item, *replacements]
