"""Opening a request's sources, with only the columns that its query reads."""

import os
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.backends.base import Session
from sqlmetrics.backends.duckdb.conditions import inspect_condition, list_filter_columns
from sqlmetrics.errors import ColumnError
from sqlmetrics.options.base import ColumnRole, Option
from sqlmetrics.preprocessing.label_rows import IS_ACTUAL_OPTIONAL
from sqlmetrics.queries.plan import NamedColumns, QueryPlan, Relation
from sqlmetrics.readers.files import expand_glob, is_text_file
from sqlmetrics.readers.frames import is_frame, make_rereadable, project_frame
from sqlmetrics.readers.sql_queries import Query
from sqlmetrics.readers.text.reader import assign_column_roles

# By the option that supplies each.
type Sources = Mapping[Option[Any], Any]

# A text file's column that cannot be parsed as dates would otherwise be compared as text.
_WHERE_ON_DATES = replace(opt.WHERE, column_role=ColumnRole.DATE)


def _list_used_columns(plan: QueryPlan, option: Option[Any]) -> set[str] | None:
    """Return the names that the query reads from a source, or None if it may read any column."""
    names = set(chain.from_iterable(plan.list_named_columns(option).values()))
    if option is opt.SOURCE and (where := plan.options[opt.WHERE]):
        condition = inspect_condition(where)
        if condition.has_wildcard or condition.has_subquery or condition.qualifiers:
            return None
        names.update(condition.columns)
    return names


def load_frames(plan: QueryPlan, sources: Sources) -> Sources:
    """Return `sources`, whose frames have only the used columns, and the same rows in every scan."""
    loaded = dict(sources)
    for frame in {id(s): s for s in sources.values() if is_frame(s)}.values():
        # One stream may be the value of two options.
        options = [option for option, source in sources.items() if source is frame]
        name_sets = [_list_used_columns(plan, option) for option in options]
        if None not in name_sets:
            frame = project_frame(frame, set().union(*filter(None, name_sets)))
        loaded |= dict.fromkeys(options, make_rereadable(frame))
    return loaded


def _open_labels(session: Session, plan: QueryPlan, labels: Any) -> Relation:
    """A text file's reader requires each named column, but events may lack the actual column."""
    columns = plan.list_named_columns(opt.LABELS)

    def open_relation(source: Any, names: NamedColumns) -> Relation:
        roles = assign_column_roles(names, plan.options[plan.definition.predicts_labels])
        return session.open_source(source, opt.LABELS.name, roles, may_merge_rows=False)

    def lacks_actual(path: str) -> bool:
        try:
            open_relation(path, columns)
        except ColumnError as error:
            return error.option == opt.ACTUAL.name
        return False

    if (
        plan.options[IS_ACTUAL_OPTIONAL]
        and is_text_file(labels)
        and all(map(lacks_actual, expand_glob(os.fspath(labels))))
    ):
        columns = {option: names for option, names in columns.items() if option is not opt.ACTUAL}
    return open_relation(labels, columns)


def open_sources(session: Session, plan: QueryPlan, sources: Sources) -> QueryPlan:
    """Return `plan` with its relations."""
    options, definition = plan.options, plan.definition
    if opt.WHERE in options or any(isinstance(source, Query) for source in sources.values()):
        session.set_timezone(options[opt.TIMEZONE])
    # A second source would need the same counts, and keys need each row.
    may_merge_rows = len(sources) == 1 and not (
        definition.needs_each_row
        or any(option in options for option in (opt.COUNT, opt.KEY, opt.CLUSTER))
    )

    def open_relation(option: Option[Any], source: Any) -> Relation:
        if option is opt.LABELS:
            return _open_labels(session, plan, source)
        columns = plan.list_named_columns(option)
        if where := options[opt.WHERE] if option is opt.SOURCE else None:
            columns[opt.WHERE] = list_filter_columns(where)
            columns[_WHERE_ON_DATES] = inspect_condition(where).date_columns
        roles = assign_column_roles(columns, options[definition.predicts_labels])
        return session.open_source(source, option.name, roles, may_merge_rows, where)

    relations: dict[Option[Any], Relation] = {}
    for option, source in sources.items():
        with plan.explain_missing_column(option):
            relations[option] = open_relation(option, source)
    if count_column := relations[opt.SOURCE].count_column:
        options = options.with_values({opt.COUNT: count_column})
    return replace(plan, options=options, relations=frozendict(relations))
