"""Translation of a user's `where` to Spark SQL that selects the rows that DuckDB would.

DuckDB binds the condition to an empty table with the source's types. That resolves names, makes
each cast explicit and evaluates constants, including the current time. Each remaining call must be
in `condition_templates.py`.
"""

import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NoReturn

import duckdb

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.conditions import inspect_condition
from sqlmetrics.backends.duckdb.parsing import Node
from sqlmetrics.backends.spark.condition_templates import TEMPLATES, format_text
from sqlmetrics.backends.spark.dialect import quote_spark_name, to_spark_type
from sqlmetrics.errors import OptionError
from sqlmetrics.identifiers import parenthesize_sql, quote_identifier, quote_string

_KINDS = {
    "BOOLEAN": "boolean",
    **dict.fromkeys(("TINYINT", "SMALLINT", "INTEGER", "BIGINT"), "integer"),
    **dict.fromkeys(("DECIMAL", "HUGEINT"), "decimal"),
    **dict.fromkeys(("FLOAT", "DOUBLE"), "float"),
    "VARCHAR": "text",
    "TIMESTAMP WITH TIME ZONE": "zoned",
}
_TEMPORAL_CONSTANTS = {
    "date": "DATE_FROM_UNIX_DATE({})",
    "timestamp": "TIMESTAMPADD(MICROSECOND, {}L, TIMESTAMP_NTZ '1970-01-01')",
    "zoned": "TIMESTAMP_MICROS({}L)",
}
# The tokens that mean the same in RE2 and in Java, once `$` is replaced.
_REGEX_TOKEN = re.compile(
    r"\\[dDwW!-/:-@\[-`{-~]|\[\^?(?:[^\\\[\]&]|\\[dw!-/:-@\[-`{-~])+\]"
    r"|\((?:\?:)?(?!\?)|\{\d+(?:,\d*)?\}|[^\\\[({]"
)
# Some templates repeat an argument, so nesting them multiplies the length.
_MAX_TEMPLATE_LENGTH = 5_000_000
# Spark rounds a result of more than 38 digits, but keeps at least this many decimal places.
_MAX_DECIMAL_WIDTH, _MIN_KEPT_SCALE = 38, 6


def _reject_construct(construct: str) -> NoReturn:
    raise OptionError(
        f"On Spark, {opt.WHERE} does not support {construct}, since its rows could differ from "
        "DuckDB's. Filter in Spark's SQL instead: in a view, a DataFrame or sm.query(...).",
        option=opt.WHERE.name,
    )


def _get_type(node: Node) -> Node:
    declared: Node = node.get("return_type") or node.get("value", {}).get("type")
    return declared or {"id": "BOOLEAN"}


def _get_kind(node: Node) -> str:
    type_id: str = _get_type(node)["id"]
    return _KINDS.get(type_id, type_id.lower())


def _get_digits(node: Node) -> tuple[int, int]:
    """Return a DECIMAL's or HUGEINT's width and scale."""
    details = _get_type(node).get("type_info") or {}
    return details.get("width", _MAX_DECIMAL_WIDTH), details.get("scale", 0)


def _format_type(node: Node) -> str:
    if _get_kind(node) == "decimal":
        return "DECIMAL({}, {})".format(*_get_digits(node))
    return to_spark_type(_get_type(node)["id"])


def _get_constant(node: Node) -> Any:
    return node.get("value", {}).get("value")


def _translate_constant(node: Node) -> str:
    kind, value = _get_kind(node), _get_constant(node)
    if kind not in {*_KINDS.values(), *_TEMPORAL_CONSTANTS}:
        _reject_construct(f"this use of a constant of type {_get_type(node)['id']}")
    if value is None:
        return f"CAST(NULL AS {_format_type(node)})"
    if kind in _TEMPORAL_CONSTANTS:
        return _TEMPORAL_CONSTANTS[kind].format(value)
    if kind == "text":
        return format_text(value)
    if kind == "decimal":
        digits = (value["upper"] << 64) + value["lower"] if isinstance(value, dict) else value
        value = f"{Decimal(f'{digits}e-{_get_digits(node)[1]}'):f}"
    return f"CAST('{value}' AS {_format_type(node)})"


def _translate_regex(node: Node) -> str:
    pattern = _get_constant(node)
    tokens = _REGEX_TOKEN.findall(pattern) if isinstance(pattern, str) else []
    if "".join(tokens) != pattern:
        _reject_construct(
            "a regular expression that is not constant, or has flags, \\s, \\b or a named class"
        )
    # Java's `$` also matches before a final line break, and without (?d) its `.` excludes \r.
    return format_text(f"(?d:{''.join(r'\z' if token == '$' else token for token in tokens)})")


def _check_decimal_scale(node: Node) -> None:
    width = sum(_get_digits(child)[0] for child in node["children"])
    if width >= _MAX_DECIMAL_WIDTH and _get_digits(node)[1] > _MIN_KEPT_SCALE:
        _reject_construct(
            "arithmetic on DECIMAL values with this many digits (cast them to DOUBLE)"
        )


class _Translator:
    def __init__(self, columns: list[str]) -> None:
        self._columns = columns

    def translate_node(self, node: Node) -> str:
        match node["type"]:
            case "BOUND_REF":
                return quote_spark_name(self._columns[node["index"]])
            case "VALUE_CONSTANT":
                return _translate_constant(node)
            case "CONJUNCTION_AND" | "CONJUNCTION_OR" as name:
                operator = f" {name.removeprefix('CONJUNCTION_')} "
                return f"({operator.join(map(self.translate_node, node['children']))})"
            case "CASE_EXPR":
                branches = (
                    f"WHEN {self.translate_node(check['when_expr'])} THEN {self.translate_node(check['then_expr'])}"
                    for check in node["case_checks"]
                )
                return (
                    f"CASE {' '.join(branches)} ELSE {self.translate_node(node['else_expr'])} END"
                )
        return self._translate_call(node)

    def _translate_call(self, node: Node) -> str:
        name = re.sub("^(COMPARE|OPERATOR)_", "", node["type"]).lower()
        name = node["qname"]["path"][-1] if name == "bound_function" else name
        children = node.get("children", [])
        signature, arguments = self._normalize_call(name, node)
        template = next(
            (sql for key, sql in TEMPLATES.items() if re.fullmatch(key, signature)), None
        )
        if template is None:
            types = [_get_type(child)["id"] for child in children[:4]]
            name = "try_cast" if signature.startswith("try_cast") else name
            is_cast = name in ("cast", "try_cast")
            _reject_construct(
                f"{name}({', '.join(types)}{f' AS {_get_type(node)["id"]}' * is_cast})"
            )
        if name in ("+", "-", "*") and _get_kind(node) == "decimal":
            _check_decimal_scale(node)
        sql = template.format(
            *arguments,
            all=", ".join(arguments),
            rest=", ".join(arguments[1:]),
            type=_format_type(node),
        )
        if len(sql) > _MAX_TEMPLATE_LENGTH:
            _reject_construct("an expression of this size")
        return f"({sql})"

    def _normalize_call(self, name: str, node: Node) -> tuple[str, list[str]]:
        """Return the signature to look up in TEMPLATES, and the SQL of the template's arguments."""
        children, details = node.get("children", []), node.get("function_data") or {}
        kinds, constants = list(map(_get_kind, children)), list(map(_get_constant, children))
        extra_arguments = []
        match name, constants:
            case "cast", _:
                name = "try_cast" if details["try_cast"] else name
                kinds.append(_get_kind(node))
            case "between", _ if not (details["lower_inclusive"] and details["upper_inclusive"]):
                name = "exclusive_between"
            case "date_trunc" | "datetrunc" | "date_diff" | "datediff", [str(unit), *_]:
                name = f"{name.removeprefix('date').lstrip('_')}_{unit.lower().removesuffix('s')}"
                children, kinds = children[1:], kinds[1:]
            case "+" | "-", [_, {"months": months, "days": days, "micros": micros}]:
                extra_arguments = [f"{-n if name == '-' else n}L" for n in (months, days, micros)]
                name = "shift_date" if not micros else "shift" if months or days else "shift_time"
                children, kinds = children[:1], kinds[:1]
            case "regexp_matches" | "regexp_full_match", [_, _]:
                extra_arguments = [_translate_regex(children[1])]
                children, kinds = children[:1], [kinds[0], "regex"]
            case "pow" | "power" | "**" | "^", [_, 2]:
                name, children, kinds = "square", children[:1], kinds[:1]
            case "struct_extract" | "array_extract", [_, str(field)]:
                extra_arguments = [quote_spark_name(field)]
                children, kinds = children[:1], [kinds[0], "field"]
            case "left" | "right" | "substr" | "substring", [_, *counts]:
                # The engines differ on zero and negative positions.
                is_positive = all(isinstance(count, int) and count > 0 for count in counts)
                kinds[1:] = ["count"] * len(counts) if is_positive else kinds[1:]
        arguments = [*map(self.translate_node, children), *extra_arguments]
        return f"{name}({','.join(kinds)})", arguments


def _bind_condition(where: str, column_types: Mapping[str, Any], table: str, zone: str) -> Node:
    """Return DuckDB's plan for the condition. Optimizers are disabled per database, so it has its own."""
    columns = (f"{quote_identifier(name)} {type_name}" for name, type_name in column_types.items())
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        optimizers = connection.execute("FROM duckdb_optimizers()").fetchall()
        disabled = ",".join(name for (name,) in optimizers if name != "expression_rewriter")
        zones = connection.execute("FROM pg_timezone_names() WHERE name = $1", [zone]).fetchall()
        connection.execute(
            f"""SET disabled_optimizers = '{disabled}'; SET TimeZone = {quote_string(zone if zones else "UTC")};
            CREATE TABLE {quote_identifier(table)} ({", ".join(columns)})"""
        )
        query = f"SELECT {parenthesize_sql(where)} FROM {quote_identifier(table)}"
        connection.sql(query)  # Raises DuckDB's own error for an unknown name.
        ((serialized,),) = connection.execute(
            "SELECT json_serialize_plan($1, optimize := true)", [query]
        ).fetchall()
    if not zones and re.search('"id":"(DATE|TIME)', serialized.rpartition('"expressions":')[2]):
        _reject_construct(
            f"dates in the session time zone '{zone}' (use a name such as Europe/Paris)"
        )
    result: Node = json.loads(serialized.replace('"value":NAN', '"value":NaN'))
    return result


def translate_expression(where: str, column_types: Mapping[str, Any], table: str, zone: str) -> str:
    """Return the expression `where` in Spark SQL, or raise OptionError.

    `column_types` has DuckDB's types, `table` may qualify a column, and `zone` is the session's.
    """
    condition = inspect_condition(where)
    if condition.has_subquery:
        _reject_construct("a subquery")
    is_qualified = table.lower() in condition.qualifiers
    result = _bind_condition(where, column_types, table if is_qualified else "source", zone)
    match result.get("plans"):
        case [{"expressions": [root], "children": [{"type": "LOGICAL_GET"} as scan]}]:
            names = list(column_types)
            indexes = (column["index"] for column in scan["column_indexes"])
            columns = [names[index] if index < len(names) else "rowid" for index in indexes]
            try:
                return _Translator(columns).translate_node(root)
            except RecursionError:
                _reject_construct("an expression of this depth")
    _reject_construct("an aggregate, a window function or a set of columns")
