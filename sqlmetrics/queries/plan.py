"""A query with its options and relations: all that determines its SQL."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.errors import ColumnError, describe_names
from sqlmetrics.options import types
from sqlmetrics.options.base import Option, OptionValues
from sqlmetrics.preprocessing.columns import TEXT
from sqlmetrics.preprocessing.label_rows import IS_ACTUAL_OPTIONAL, IS_POSITIVE_TEXT
from sqlmetrics.queries.definition import QueryDefinition, exclude_joined_column
from sqlmetrics.templating import Context, PlannerState

# The columns that a relation must have, by the option that names them.
type NamedColumns = dict[Option[Any], tuple[str, ...]]


@dataclass(frozen=True)
class Relation:
    """An opened source. `sql` follows FROM, and `inline_sql` is the same without parameters."""

    description: str
    sql: str
    inline_sql: str
    # Each column's name and type.
    columns: tuple[tuple[str, str], ...]
    # Set if the reader has merged equal rows.
    count_column: str | None = None
    # For a file or frame, a subquery with the same columns that scans nothing.
    stub_sql: str | None = None
    # It may read a table of any name, which one of the query's CTEs would hide.
    is_subquery: bool = False
    # Two scans may return different rows.
    is_volatile: bool = False
    # It has only the rows that meet `where`.
    is_filtered: bool = False
    # DuckDB expands it to several statements, which cannot have bound parameters.
    has_dynamic_pivot: bool = False

    def check_column(self, column: str, option: Option[Any]) -> None:
        names = [name for name, _ in self.columns]
        match = next((name for name in names if name.lower() == column.lower()), None)
        if match is None:
            advice = describe_names(column, names)
            message = f"{self.description} has no column '{column}' for {option}. {advice}"
            raise ColumnError(message, column=column, option=option.name)
        # Of two names that differ only in letter case, DuckDB adds _1 to the second.
        if column not in names and f"{column}_1" in names:
            message = (
                f"'{column}' could be the column '{match}' or '{column}_1'. Name one of those."
            )
            raise ColumnError(message, column=column, option=option.name)


@dataclass(frozen=True)
class QueryPlan:
    definition: QueryDefinition
    options: OptionValues
    # By the option that supplies each.
    relations: frozendict[Option[Any], Relation] = frozendict()
    state: PlannerState = PlannerState()

    @property
    def _labels_lack_actual(self) -> bool:
        labels = self.relations.get(opt.LABELS)
        return (
            labels is not None
            and self.options[IS_ACTUAL_OPTIONAL]
            and all(name.lower() != opt.ACTUAL.default for name, _ in labels.columns)
        )

    def list_named_columns(self, relation: Option[Any]) -> NamedColumns:
        named = {
            option: self.options[exclude_joined_column(relation, names)]
            for option, names in self.definition.get_required_columns(relation).items()
        }
        if relation is opt.LABELS and self._labels_lack_actual:
            del named[opt.ACTUAL]
        return {option: names for option, names in named.items() if names}

    @property
    def conditions(self) -> dict[str, str]:
        """The text of the user's SQL conditions, by option name."""
        return {
            option.name: self.options[option]
            for option in self.definition.options
            if option.type is types.CONDITION and option in self.options
        }

    @contextmanager
    def explain_missing_column(self, relation: Option[Any]) -> Iterator[None]:
        """Add the fix to the error for a column that the join to `labels` needs."""
        try:
            yield
        except ColumnError as error:
            is_labels = relation is opt.LABELS
            if is_labels and error.option == opt.ACTUAL.name and opt.LABEL_WINDOW in self.options:
                advice = f"To count every event as a positive, omit {opt.ACTUAL}."
            elif is_labels and error.option == opt.KEY.name:
                advice = (
                    f"If {opt.LABELS} has only some of the {opt.KEY} columns, name those in "
                    f"{opt.LABELS_KEY}. If a column has another name, rename it in a view."
                )
            elif opt.LABELS in self.options and error.option in (opt.KEY.name, opt.LABELS_KEY.name):
                advice = "Both sources need each column of the join, so rename or join in a view."
            else:
                raise
            raise ColumnError(
                f"{error} {advice}", column=error.column, option=error.option
            ) from None

    def _collect_column_types(self) -> frozendict[tuple[str, str], str]:
        column_types: dict[tuple[str, str], str] = {}
        for source, relation in self.relations.items():
            for option, names in self.list_named_columns(source).items():
                with self.explain_missing_column(source):
                    for name in names:
                        relation.check_column(name, option)
            column_types |= {
                (source.name, name.lower()): type_name for name, type_name in relation.columns
            }
        if opt.LABELS in self.relations:
            actual = self.options[opt.ACTUAL].lower()
            if self._labels_lack_actual:
                is_text = self.options[IS_POSITIVE_TEXT]
                column_types[opt.LABELS.name, actual] = "VARCHAR" if is_text else "BIGINT"
            column_types[opt.SOURCE.name, actual] = column_types[opt.LABELS.name, actual]
        strata = self.options[opt.BASELINE_BY]
        for name in strata if strata and opt.BASELINE_FROM in self.relations else ():
            source_type, training_type = (
                column_types[o.name, name.lower()] for o in (opt.SOURCE, opt.BASELINE_FROM)
            )
            if bool(re.fullmatch(TEXT, source_type)) != bool(re.fullmatch(TEXT, training_type)):
                message = (
                    f"Column '{name}' is {source_type} in the source "
                    f"and {training_type} in {opt.BASELINE_FROM}. Cast one."
                )
                raise ColumnError(message, column=name, option=opt.BASELINE_BY.name)
        return frozendict(column_types)

    def _list_joined_columns(self) -> tuple[str, ...]:
        columns = {
            name.lower(): name
            for names in self.list_named_columns(opt.SOURCE).values()
            for name in names
        }
        columns.pop(self.options[opt.ACTUAL].lower(), None)
        return tuple(columns.values())

    def create_context(self) -> Context:
        """Check that the relations have the named columns, and return the context for rendering."""
        state = replace(
            self.state,
            column_types=self._collect_column_types(),
            labels_lack_actual=self._labels_lack_actual,
            joined_columns=self._list_joined_columns(),
            volatile_relations=frozenset(
                option.name for option, relation in self.relations.items() if relation.is_volatile
            ),
        )
        is_filtered = any(relation.is_filtered for relation in self.relations.values())
        options = self.options.with_values({opt.WHERE: None}) if is_filtered else self.options
        return Context(options.by_name, state)


@lru_cache(maxsize=256)
def validate_options(definition: QueryDefinition, options: OptionValues) -> None:
    options.check_constraints(definition.all_constraints)
