"""An evaluation: a query whose summaries are stored, and the definition that identifies it."""

import datetime
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics import stored_format
from sqlmetrics.backends.duckdb.clock import subtract_duration
from sqlmetrics.backends.duckdb.connections import Database
from sqlmetrics.errors import Error
from sqlmetrics.execution import QueryRequest
from sqlmetrics.history_store.definitions import (
    QUERY_KEYS,
    Definition,
    is_equivalent,
    serialize_definition,
)
from sqlmetrics.options import types
from sqlmetrics.options.base import OptionValues
from sqlmetrics.preprocessing.dataset import HAS_CLASS_SCORES
from sqlmetrics.queries.history import HistoryQueries, index_history_queries
from sqlmetrics.readers.files import is_file
from sqlmetrics.readers.sql_queries import Query

_COLUMN_TYPES = (types.COLUMN, types.COLUMNS, types.SCORES, types.NUMBER_OR_COLUMN)
# These options have no TOML key, so their names are internal.
_INTERNAL_OPTION_KEYS = {
    opt.CLASS_LABELS.name: stored_format.CLASS_LABELS_KEY,
    opt.CLASS_SCORES.name: stored_format.CLASS_SCORES_KEY,
}


def reject_hourly_grain(options: OptionValues) -> None:
    if options[opt.GRAIN] == "hour":
        raise Error(f"{opt.GRAIN} cannot be 'hour', because history is stored per day.")


@dataclass(frozen=True)
class Evaluation:
    name: str
    task: str
    # As in the TOML file, including `source` or `query`. Paths are relative to `base_directory`.
    arguments: Mapping[str, Any]
    base_directory: Path

    @property
    def queries(self) -> HistoryQueries:
        return index_history_queries()[self.task]

    @cached_property
    def request(self) -> QueryRequest:
        """The direct query, which reads the source instead of the summaries. It has no `db`."""
        arguments = dict(self.arguments)
        for name in arguments.keys() & {opt.SOURCE.name, *self._list_option_names(types.SOURCE)}:
            if is_file(path := arguments[name]) and "://" not in path:
                arguments[name] = self.base_directory / Path(path).expanduser()
        for name, key in QUERY_KEYS.items():
            if key in arguments:
                arguments[name] = Query(arguments.pop(key))
        source = arguments.pop(opt.SOURCE.name)
        return QueryRequest.from_arguments(self.queries.direct, source, None, arguments)

    def _list_option_names(self, *option_types: types.OptionType) -> list[str]:
        return [
            option.name for option in self.queries.direct.options if option.type in option_types
        ]

    def get_local_time(self, start: object, offset: str = "0 days") -> datetime.datetime:
        """Return `start - offset` in the evaluation's time zone. A `start` of None means now."""
        return subtract_duration(start, self.request.options[opt.TIMEZONE], offset)

    def get_latest_as_of(self) -> datetime.datetime:
        """Allow tomorrow, so that a run can cover all of today."""
        return self.get_local_time(None, "-1 day")

    def get_label_cutoff(self, now: datetime.datetime | None) -> datetime.datetime:
        """Return `now - label_delay`. Only earlier predictions are evaluated."""
        return self.get_local_time(now, self.request.options[opt.EFFECTIVE_LABEL_DELAY] or "0 days")

    def build_request(
        self, now: datetime.datetime | None, db: Database, engine_settings: OptionValues
    ) -> QueryRequest:
        """Return the direct query on `db`, as of `now`."""
        request = self.request
        label_cutoff = request.label_cutoff and str(self.get_label_cutoff(now))
        return replace(
            request, label_cutoff=label_cutoff, db=db, settings=request.settings | engine_settings
        )

    @cached_property
    def definition(self) -> str:
        return serialize_definition(self._definition_values)

    @cached_property
    def _definition_values(self) -> Definition:
        """The options that affect the summaries, as JSON values. See `stored_format`."""
        options, family = self.request.options, self.queries.family
        values = {
            name: value
            for name, value in options.by_name.items()
            if name not in stored_format.READ_TIME_KEYS
            and (name, value) not in stored_format.DEFAULT_ITEMS
        }
        values[opt.ACTUAL.name] = options[opt.ACTUAL]
        values[opt.TIMEZONE.name] = options[opt.TIMEZONE].lower()
        if options[family.dataset.predicts_from_score & family.summarizes_predictions]:
            values[opt.THRESHOLD.name] = options[opt.THRESHOLD]
        if not options[HAS_CLASS_SCORES]:
            values.pop(opt.AVERAGE.name, None)
        # A constant cost is applied when the summaries are read. A cost column is summed in them.
        for name in self._list_option_names(types.NUMBER_OR_COLUMN):
            if not isinstance(values.get(name), str):
                values.pop(name, None)
        for name in values.keys() & self._list_option_names(*_COLUMN_TYPES):
            value = values[name]
            values[name] = value.lower() if isinstance(value, str) else [v.lower() for v in value]
        for name in values.keys() & stored_format.SORTED_KEYS:
            values[name].sort()
        if values.get(opt.LABELS_KEY.name) == values.get(opt.KEY.name):
            values.pop(opt.LABELS_KEY.name, None)
        if QUERY_KEYS[opt.LABELS.name] in self.arguments:
            del values[opt.LABELS.name]
        verbatim_keys = (*stored_format.VERBATIM_KEYS, *self._list_option_names(types.SOURCE))
        for name in self.arguments.keys() & verbatim_keys:
            values[name] = self.arguments[name]
        values = {_INTERNAL_OPTION_KEYS.get(name, name): value for name, value in values.items()}
        definition: Definition = json.loads(
            json.dumps({stored_format.TASK_KEY: self.task, **values})
        )
        return definition

    def has_definition(self, stored_definition: str, search_path: Sequence[str] = ()) -> bool:
        """Return whether a stored definition, with or without its credentials, means the same."""
        stored = json.loads(stored_definition)
        return is_equivalent(self._definition_values, stored, self.base_directory, search_path)
