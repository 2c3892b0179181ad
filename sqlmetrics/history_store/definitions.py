"""The text of an evaluation's definition, and which edits to it leave its meaning unchanged."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics import stored_format
from sqlmetrics.backends.duckdb.parsing import normalize_query
from sqlmetrics.identifiers import split_qualified_name
from sqlmetrics.readers.files import is_file
from sqlmetrics.redaction import redact_nested

type Definition = Mapping[str, Any]

# By the option that names a relation, the key that gives a query in its place.
QUERY_KEYS = {opt.SOURCE.name: "query", opt.LABELS.name: "labels_query"}
_RELATION_KEYS = (*QUERY_KEYS, opt.BASELINE_FROM.name)


def serialize_definition(definition: Definition) -> str:
    """Return canonical JSON without credentials.

    A slow digest keeps definitions distinct if they differ only in their redacted parts.
    """
    serialize = partial(json.dumps, sort_keys=True, ensure_ascii=False)
    redacted = redact_nested(definition)
    if redacted != definition:
        original, salt = serialize(definition).encode(), serialize(redacted).encode()
        digest = hashlib.scrypt(original, salt=salt, **stored_format.DIGEST_PARAMETERS)
        redacted[stored_format.CREDENTIALS_KEY] = digest.hex()
    return serialize(redacted)


def list_changed_keys(first: Definition, second: Definition) -> list[str]:
    return sorted(key for key in {*first, *second} if first.get(key) != second.get(key))


def _normalize_table_name(name: str, search_path: Sequence[str]) -> list[str]:
    *qualifiers, table = split_qualified_name(name.lower()) or [""]
    defaults = [part.lower() for part in search_path]
    return [table] if qualifiers in (defaults, defaults[:1], defaults[1:]) else [*qualifiers, table]


def _normalize_value(key: str, value: Any, directory: Path, search_path: Sequence[str]) -> object:
    if key == opt.LABEL_DELAY.name:  # It postpones a day's evaluation, and does not change it.
        return None
    if value is None:
        return None
    if key in _RELATION_KEYS and is_file(value):
        return os.path.realpath(directory / Path(value).expanduser())
    if key in _RELATION_KEYS:
        return _normalize_table_name(value, search_path)
    if key in (opt.WHERE.name, *QUERY_KEYS.values()):
        with suppress(ValueError):  # It may be in Spark's dialect.
            return normalize_query(f"SELECT {value}" if key == opt.WHERE.name else value)
    return value


def is_equivalent(
    configured: Definition, stored: Definition, directory: Path, search_path: Sequence[str]
) -> bool:
    """`configured` has its credentials. `search_path` is the warehouse's current database and schema."""
    respelled = dict(configured)
    for key in list_changed_keys(configured, stored):
        first, second = (
            _normalize_value(key, values.get(key), directory, search_path)
            for values in (configured, stored)
        )
        if first == second:
            respelled.pop(key, None)
            respelled |= {key: stored[key]} if key in stored else {}
    return serialize_definition(respelled) == serialize_definition(stored)
