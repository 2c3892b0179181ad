"""The columns that a table macro reads from a relation, by their role."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, override

from sqlmetrics import options as opt
from sqlmetrics.queries.definition import QueryDefinition, exclude_joined_column
from sqlmetrics.readers.files import DRAFT_PATTERN, FILE_COLUMN
from sqlmetrics.readers.text.reader import get_field_role
from sqlmetrics.readers.text.value_formats import FieldRole
from sqlmetrics.templating import (
    NULL,
    Cte,
    ForEach,
    Granularity,
    Identifier,
    Names,
    OptionExpression,
    Shared,
    SqlNode,
    StringLiteral,
    When,
    parse_sql,
)
from sqlmetrics.templating import operators as op
from sqlmetrics.templating.nodes import ParsedSql

_NO_LIST = "sqlmetrics_no_list"


def fill_slots(sql: str, **slots: SqlNode) -> SqlNode:
    """Return `sql`, which the readers share, with a node in place of each `$name`."""
    return ParsedSql(parse_sql(sql), slots)


@dataclass(frozen=True)
class SourceColumns:
    """Of two columns with one name, a reference means the first. The SQL here relies on that."""

    definition: QueryDefinition
    # The option that names the relation.
    option: opt.Option[Any]

    @property
    def source_name(self) -> SqlNode:
        return StringLiteral(self.option)

    @cached_property
    def _names_by_role(self) -> dict[FieldRole, OptionExpression[Names]]:
        lists: dict[FieldRole, list[OptionExpression[Names]]] = {role: [] for role in FieldRole}
        predicts_labels = self.definition.predicts_labels
        for option, names in self.definition.get_required_columns(self.option).items():
            label_role, number_role = (get_field_role(option, value) for value in (True, False))
            if label_role is number_role:
                lists[label_role].append(names)
            else:
                lists[label_role].append(op.select(predicts_labels, names, NULL))
                lists[number_role].append(op.select(predicts_labels, NULL, names))
        return {
            role: Shared(exclude_joined_column(self.option, op.concat_lists(*names)))
            for role, names in lists.items()
            if names
        }

    @property
    def has_segment_columns(self) -> bool:
        """Whether the query divides its ordered columns into ranges, which requires their types."""
        return self.option is opt.SOURCE and FieldRole.FILTER in self._names_by_role

    def map_columns(
        self, build_node: Callable[[Identifier, SqlNode], SqlNode], *roles: FieldRole
    ) -> SqlNode:
        """Apply `build_node(column, name_literal)` to the columns with these roles, or to all."""
        return [
            ForEach(names, lambda name, _: build_node(Identifier(name), StringLiteral(name)))
            for role, names in self._names_by_role.items()
            if role in roles or not roles
        ]

    @property
    def name_list(self) -> SqlNode:
        return t"CAST([{self.map_columns(lambda _, name: name)}] AS VARCHAR[])"

    @property
    def amount_list(self) -> SqlNode:
        """The numeric columns that are not scores."""
        numbers = self.map_columns(lambda _, name: name, FieldRole.NUMBER)
        return When(
            self.definition.predicts_labels,
            "CAST([] AS VARCHAR[])",
            t"CAST([{numbers}] AS VARCHAR[])",
        )

    @property
    def is_final_file(self) -> SqlNode:
        pattern = StringLiteral(DRAFT_PATTERN)
        return t"""CASE WHEN REGEXP_MATCHES({FILE_COLUMN}, {pattern}) THEN LEN(REGEXP_EXTRACT_ALL({FILE_COLUMN},
            {pattern})) <= LEN(REGEXP_EXTRACT_ALL({self.source_name}, {pattern})) ELSE TRUE END"""

    def define_cte(self, suffix: str, query: SqlNode, *, is_materialized: bool = False) -> Cte:
        name = f"sqlmetrics_{self.option.name}_{suffix}"
        return Cte(name, "", query, Granularity.SOURCE, is_materialized)

    def select_columns(self, rows: SqlNode) -> SqlNode:
        """DuckDB suggests a similar column only for an unqualified name, as here."""
        return t"SELECT {self.map_columns(lambda column, _: column)} FROM {rows}"

    @cached_property
    def _all_names(self) -> OptionExpression[Names]:
        return op.concat_lists(*self._names_by_role.values())

    def expand_paths(self, rows: SqlNode) -> SqlNode:
        """Add a column for each struct field, and for each path up to its first list index."""

        def select_element(path: OptionExpression[str], _: object) -> SqlNode:
            name = StringLiteral(path)
            # It matches a placeholder too, since the path may be the name of a column instead.
            root = (
                t"COLUMNS('(?i)^(' || REGEXP_ESCAPE(SPLIT_PART({name}, '[', 1)) || '|{_NO_LIST})$')"
            )
            index = t"CAST(RTRIM(SPLIT_PART({name}, '[', 2), ']') AS INTEGER)"
            return t"""CASE WHEN SUFFIX(TYPEOF({root}), ']') THEN LIST_EXTRACT({root}, {index})
                ELSE ERROR('There is no column ' || {name} || ', and no list for it to index.')
                END AS {Identifier(path)}"""

        def flatten_structs(relation: SqlNode) -> SqlNode:
            return t"""(SELECT *, UNNEST(nested_row, recursive := TRUE, keep_parent_names := TRUE)
                FROM {relation} AS nested_row)"""

        elements = ForEach(
            op.extract_matches(self._all_names, r"^[^\[]+\[[1-9]\d{0,8}\]"), select_element
        )
        indexed = (
            t"(SELECT *, {elements} FROM (SELECT *, '' AS {_NO_LIST} FROM {flatten_structs(rows)}))"
        )
        has_paths = op.matches(op.join_items(self._all_names, ""), r"[.\[]")
        return When(has_paths, flatten_structs(indexed), rows)


class JsonColumns(SourceColumns):
    """An ordering column keeps its JSON type, as a date column does."""

    @override
    def map_columns(
        self, build_node: Callable[[Identifier, SqlNode], SqlNode], *roles: FieldRole
    ) -> SqlNode:
        ordered = [FieldRole.FILTER] * (FieldRole.DATE in roles and not self.has_segment_columns)
        return super().map_columns(build_node, *roles, *ordered)
