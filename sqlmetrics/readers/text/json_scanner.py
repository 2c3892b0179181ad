"""The scanner of JSON Lines files and JSON arrays."""

import json
from dataclasses import dataclass
from typing import Any

from sqlmetrics.errors import Error
from sqlmetrics.identifiers import quote_identifier, quote_string
from sqlmetrics.readers.files import FILE_COLUMN
from sqlmetrics.readers.paths import resolve_path
from sqlmetrics.readers.text.scanner import (
    SAMPLE_ROW_COUNT,
    Scanner,
    list_path_columns,
    normalize_name,
)

# The keys or indexes that lead to a value, and its part of DuckDB's `json_structure`.
type _Location = tuple[list[str | int], Any]


def _find_key(structure: Any, name: str) -> str | None:
    keys = [key for key in structure if normalize_name(key) == normalize_name(name)]
    if len(keys) > 1:
        raise Error(
            f"The keys {' and '.join(keys)} differ only in letter case or spaces. Use one spelling."
        )
    return keys[0] if keys else None


def _locate_value(structure: Any, column: str) -> _Location | None:
    if key := _find_key(structure, column):
        return [key], structure[key]
    if not (path := resolve_path(column, structure)):
        return None
    steps, structure = list[str | int]([path.column]), structure[path.column]
    for step in path.steps:
        if isinstance(step, int) and isinstance(structure, list):
            steps, structure = [*steps, step - 1], structure[0]
        elif (
            isinstance(step, str)
            and isinstance(structure, dict)
            and (key := _find_key(structure, step))
        ):
            steps, structure = [*steps, key], structure[key]
        else:
            return None
    return steps, structure


def _list_paths(structure: Any, prefix: str = "") -> list[str]:
    if not isinstance(structure, dict):
        return []
    return [
        path
        for key, value in structure.items()
        for path in (prefix + key, *_list_paths(value, f"{prefix}{key}."))
    ]


@dataclass
class JsonScanner(Scanner):
    has_typed_values: bool = True

    def _detect_structure(self, condition: str) -> dict[str, Any]:
        """Return the structure of the first records, and of all that meet `condition`."""
        self.parameters = {}
        objects = f"SELECT json FROM read_json_objects({self.bind_paths(self.files)}, hive_partitioning = false)"
        query = f"""SELECT json_group_structure(json) FROM (({objects} LIMIT {SAMPLE_ROW_COUNT})
            UNION ALL {objects} WHERE {condition})"""
        structure = json.loads(self.fetch_rows(query, self.parameters)[0][0] or "{}")
        if condition == "TRUE" and not structure:
            raise Error(f"'{self.files[0]}' is empty. Expected one JSON object per row.")
        if not isinstance(structure, dict):
            raise Error(f"'{self.files[0]}' must have one JSON object per row.")
        self.resolve_filter_columns(structure)
        return structure

    def _build_spelling_test(self, structure: dict[str, Any]) -> str:
        """Return a fast test for the records that may spell a key differently, or else TRUE."""
        tests: list[str] = []
        for column in self.columns:
            steps, value_structure = _locate_value(structure, column) or ([], None)
            # A key may first appear after the sample, and the type of a nested value must hold for all rows.
            is_path_column = not steps and normalize_name(column) in list_path_columns(
                self.files[0]
            )
            if not (isinstance(value_structure, str) or is_path_column):
                return "TRUE"
            keys = (json.dumps(step, ensure_ascii=False) for step in steps if isinstance(step, str))
            tests += (f"NOT contains(json, {quote_string(key)})" for key in keys)
        return " OR ".join(tests) or "TRUE"

    def build_scan(self, *, full_scan: bool) -> str:
        structure = self._detect_structure(
            "TRUE" if full_scan else self._build_spelling_test(self._detect_structure("FALSE"))
        )
        keys: dict[str, None] = {}

        def read_column(column: str) -> tuple[str, str] | None:
            if not (location := _locate_value(structure, column)):
                return None
            (key, *steps), value_structure = location
            keys[str(key)] = None
            value = f"objects.{quote_identifier(str(key))}"
            for step in steps:
                pointer = "/" + str(step).replace("~", "~0").replace("/", "~1")
                value = f"json_extract({value}, {quote_string(pointer)})"
            if not isinstance(value_structure, str):
                self.nested_columns.add(column)
                return f"from_json({value}, {quote_string(json.dumps(value_structure))})", "FALSE"
            message = (
                f"Column '{column}' has both single values and lists or objects. Use one kind."
            )
            is_string = f"""prefix({value}, '"')"""
            text = f"""CASE WHEN {is_string} THEN json_extract_string({value}, '$')
    WHEN prefix({value}, '[') OR prefix({value}, '{{') THEN error({quote_string(message)})
    ELSE nullif(CAST({value} AS VARCHAR), 'null') END"""
            return text, f"NOT {is_string}"

        self.parameters = {}
        values = self.select_columns(self.files[0], _list_paths(structure), read_column)
        types = ", ".join(f"{quote_string(key)}: 'JSON'" for key in keys)
        return f"""SELECT {values}, {FILE_COLUMN} AS file, CAST(NULL AS VARCHAR) AS row_kind
FROM read_json({self.bind_paths(self.files)}, columns = {{{types}}}, filename = '{FILE_COLUMN}',
    hive_partitioning = false) AS objects"""
