"""Parses the job file. msgspec validates its structure, and each `Option` validates its value."""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypedDict

import msgspec

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.connections import Database
from sqlmetrics.errors import Error, suggest_name
from sqlmetrics.history_store.evaluation import Evaluation, reject_hourly_grain
from sqlmetrics.jobs.check_config import CHECK_OPTIONS, WindowCheck
from sqlmetrics.jobs.options import JOB_FILE
from sqlmetrics.options import types
from sqlmetrics.options.base import OptionValues, split_arguments
from sqlmetrics.queries.history import index_history_queries
from sqlmetrics.readers.files import is_same_file
from sqlmetrics.stored_format import RESERVED_NAME_PATTERN

_LOOKBACK = opt.Option[str | None]("lookback", types.DURATION, "")
_RETENTION = opt.Option[str | None]("retention", types.DURATION, "")
# In a job file, a source must be text, and a time range must be whole days.
_EVALUATION_OPTIONS: opt.Options = (
    _LOOKBACK,
    _RETENTION,
    *(replace(option, type=types.TEXT) for option in (opt.LABELS, opt.BASELINE_FROM)),
    *(replace(option, type=types.DATE) for option in (opt.SINCE, opt.UNTIL)),
)
type _Text = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*$")]


class _JobTable(TypedDict, total=False):
    db: _Text
    spark: _Text
    store: _Text
    notify: _Text | list[_Text]
    evaluations: dict[str, Any]


class _EvaluationTable(TypedDict, total=False):
    task: str
    source: _Text
    query: _Text
    labels_query: _Text
    checks: Any


def _list_names(*options: opt.Option[Any]) -> list[str]:
    return [option.name for option in options]


_JOB_KEYS = [*_list_names(*opt.ENGINE_SETTINGS), *_JobTable.__annotations__]


def _list_evaluation_keys(task: str) -> list[str]:
    options = (*index_history_queries()[task].direct.options, *opt.SETTINGS, _LOOKBACK, _RETENTION)
    keys = [*_list_names(*options), *_EvaluationTable.__annotations__]
    return [key for key in keys if key not in (*_JOB_KEYS, opt.AS_OF.name)]


def _validate_structure[T](value: object, schema: type[T], advice: str = "") -> T:
    try:
        return msgspec.convert(value, schema)
    except msgspec.ValidationError as error:
        # In our messages, backticks mark option names.
        message = str(error).replace("$.", "").replace("`", "'")
        raise Error(f"{message}. {advice}".rstrip()) from None


def _check_keys(keys: Iterable[str], valid_keys: Sequence[str]) -> None:
    for key in keys:
        if key in _JOB_KEYS and key not in valid_keys:
            raise Error(f"The key '{key}' belongs at the top of the file, before any [table].")
        if key not in valid_keys:
            raise Error(f"Unknown key '{key}'. {suggest_name(key, valid_keys)}")


def _parse_check(check: str | dict[str, Any], task: str) -> WindowCheck:
    table = {"check": check} if isinstance(check, str) else check
    check_keys = _list_names(*CHECK_OPTIONS)
    if misplaced := sorted((table.keys() - check_keys) & set(_list_evaluation_keys(task))):
        raise Error(f"The key '{misplaced[0]}' is in a check. Move it before the first check.")
    _check_keys(table, check_keys)
    return WindowCheck.from_table(table)


@dataclass(frozen=True)
class EvaluationConfig:
    evaluation: Evaluation
    checks: Sequence[WindowCheck]
    lookback: str | None
    retention: str | None


@dataclass(frozen=True)
class JobConfig:
    path: Path
    db: Path | None
    store: Path | None
    spark: str | None
    notify_urls: Sequence[str]
    engine_settings: OptionValues
    # Each is parsed separately, so that an invalid evaluation does not stop the others.
    evaluation_tables: Mapping[str, Any]

    def parse_evaluation(self, name: str) -> EvaluationConfig:
        table = self.evaluation_tables[name]
        if not re.fullmatch(r"\w[\w-]*", name) or re.fullmatch(RESERVED_NAME_PATTERN, name.lower()):
            raise Error(
                f"Invalid evaluation name '{name}'. It also names a view, so it must have only letters, "
                "digits, _ and -, and must not be log, format or evaluations, or have a suffix like __v1."
            )
        fields = _validate_structure(table, _EvaluationTable)
        options, _ = split_arguments(_EVALUATION_OPTIONS, table)
        if list(table) == ["checks"]:
            advice = suggest_name(name, (key for key in self.evaluation_tables if key != name))
            raise Error(f"There are checks for '{name}', but no such evaluation. {advice}")
        task, tasks = fields.get("task", "").lower(), index_history_queries()
        if task not in tasks:
            raise Error(f"`task` must be {' or '.join(tasks)}, got {fields.get('task', '')!r}.")
        _check_keys(table, _list_evaluation_keys(task))
        if ("source" in fields) == ("query" in fields):
            raise Error("Exactly one of `source` and `query` is required.")
        if opt.LABELS.name in table and "labels_query" in fields:
            raise Error("`labels` and `labels_query` cannot be combined.")
        if opt.DATE.name not in table:
            raise Error(f"{opt.DATE} must name a date or timestamp column, since history is daily.")
        job_keys = ("task", "checks", _LOOKBACK.name, _RETENTION.name)
        arguments = {key: value for key, value in table.items() if key not in job_keys}
        evaluation = Evaluation(name, task, arguments, self.path.parent.resolve())
        reject_hourly_grain(evaluation.request.options)
        advice = (
            f"'checks' must be a list of conditions or tables. "
            f"Start each check with [[evaluations.{name}.checks]], in double brackets."
        )
        checks = _validate_structure(fields.get("checks", []), list[str | dict[str, Any]], advice)
        return EvaluationConfig(
            evaluation,
            [_parse_check(c, task) for c in checks],
            options[_LOOKBACK],
            options[_RETENTION],
        )


def resolve_databases(
    db: Database, store: Database, config: JobConfig | None, default_db: Database
) -> tuple[Database, Database]:
    """Return the warehouse and the store. Arguments override `config`, then `default_db` applies."""
    if db is None:
        db = (config and config.db) or default_db
    if store is None:
        store = (config and config.store) or db
    if store is None:
        file = config.path if config else JOB_FILE
        raise Error(f"No database is set for the history. Set `db`, or db or store in '{file}'.")
    return db, db if is_same_file(db, store) else store


def read_config(path: Path) -> JobConfig:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise Error(f"Could not read the job file '{path}': {error.strerror}.") from None
    except ValueError as error:
        raise Error(f"'{path}' is not valid TOML in UTF-8: {error}") from None
    try:
        _check_keys(document, _JOB_KEYS)
        fields = _validate_structure(document, _JobTable)
        settings, _ = split_arguments(opt.ENGINE_SETTINGS, document)
        if "spark" in fields and ("db" in fields or "store" not in fields):
            raise Error("With spark, omit db, and set store to a DuckDB file for the history.")
        if not (tables := fields.get("evaluations")):
            raise Error("The file defines no evaluation. Add an [evaluations.NAME] table.")
        if len({name.lower() for name in tables}) < len(tables):
            raise Error("Two evaluation names differ only in letter case. Rename one.")
    except Error as error:
        raise Error(f"In '{path}': {error}") from None
    db, store = (
        None if name is None else path.parent / Path(name).expanduser()
        for name in (fields.get("db"), fields.get("store"))
    )
    urls = [urls] if isinstance(urls := fields.get("notify", []), str) else urls
    return JobConfig(path, db, store, fields.get("spark"), urls, settings, tables)
