"""The SQL that converts a text file's columns.

Formats are inferred from a sample of the first rows, and the query verifies them on every row. If
a later row does not match, the query fails and the caller retries with `full_scan`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.errors import InvalidInputError
from sqlmetrics.errors import Error
from sqlmetrics.identifiers import quote_identifier, quote_string
from sqlmetrics.options.base import ColumnRole
from sqlmetrics.readers.text import row_kinds
from sqlmetrics.readers.text.inference import FormatSelector, Profile, profile_columns
from sqlmetrics.readers.text.scanner import SAMPLE_ROW_COUNT, ColumnRoles, Scanner
from sqlmetrics.readers.text.value_formats import FieldRole, parse_missing_tokens

# The number of equal rows that a row represents, if they are merged before parsing.
COUNT_COLUMN = "sqlmetrics_row_count"
_RAISE_INFERENCE_ERROR = "error('A value does not match the format inferred for its column')"
_FIELD_ROLES = {
    None: FieldRole.FILTER,
    ColumnRole.NUMBER: FieldRole.NUMBER,
    ColumnRole.DATE: FieldRole.DATE,
    ColumnRole.GROUP: FieldRole.GROUP,
    ColumnRole.ORDERED: FieldRole.FILTER,
}


def get_field_role(option: opt.Option[Any], predicts_labels: bool) -> FieldRole:
    return _FIELD_ROLES.get(
        option.column_role, FieldRole.LABEL if predicts_labels else FieldRole.NUMBER
    )


def assign_column_roles(
    columns: Mapping[opt.Option[Any], Sequence[str]], predicts_labels: bool
) -> ColumnRoles:
    """Give each column one role. Names that differ only in letter case are the same column."""
    assignments: dict[str, tuple[str, tuple[str, FieldRole]]] = {}
    for role in FieldRole:
        for option, names in columns.items():
            for name in names if get_field_role(option, predicts_labels) is role else ():
                assignments.setdefault(name.lower(), (name, (option.name, role)))
    return dict(assignments.values())


def _scan_fields(scanner: Scanner, *, full_scan: bool) -> str:
    """Replace the `missing` tokens with NULL, except in a group or filter, where NA may be a region."""
    scan_sql, tokens = (
        scanner.build_scan(full_scan=full_scan),
        parse_missing_tokens(scanner.settings),
    )
    replacements = ", ".join(
        f"CASE WHEN trim(c{index}) NOT IN ({', '.join(map(quote_string, tokens))}) THEN c{index} END AS c{index}"
        for index, (column, (_, role)) in enumerate(scanner.columns.items())
        if role not in (FieldRole.GROUP, FieldRole.FILTER) and column not in scanner.nested_columns
    )
    return (
        f"SELECT * REPLACE ({replacements}) FROM ({scan_sql})"
        if replacements and any(tokens)
        else scan_sql
    )


def _nullify_missing_number(value: str, role: FieldRole, tokens: Sequence[str]) -> str:
    """Compare `tokens` with the parsed value, so that -999 matches -999.0 but not -999 thousand."""
    if role not in (FieldRole.NUMBER, FieldRole.LABEL) or not any(tokens):
        return value
    numbers = ", ".join(f"TRY_CAST({quote_string(token)} AS DOUBLE)" for token in tokens)
    return f"CASE WHEN TRY_CAST({value} AS DOUBLE) IN ({numbers}) THEN NULL ELSE {value} END"


def _profile_rows(scanner: Scanner, *, full_scan: bool) -> tuple[str, list[Profile]]:
    """Return the scan, and the profile of the rows read. A full scan of a glob adds each file's."""
    while True:
        sql = _scan_fields(scanner, full_scan=full_scan)
        try:
            if full_scan:
                return sql, profile_columns(scanner, sql, by_file=len(scanner.files) > 1)
            return sql, profile_columns(
                scanner, f"FROM ({sql}) LIMIT {SAMPLE_ROW_COUNT}", by_file=False
            )
        except InvalidInputError as error:
            scanner.handle_parser_error(error)


def _reject_other_rows(scanner: Scanner, profile: Profile) -> None:
    # With more such rows than files, a label such as Total is an ordinary value.
    has_totals = 0 < profile.totals_count <= len(scanner.files)
    if kinds := [*profile.invalid_kinds, *[row_kinds.TOTALS] * has_totals]:
        location = scanner.locate_row(f"suffix(row_kind, '{kinds[0]}')")
        raise Error(f"The row {location} {row_kinds.KIND_ERRORS[kinds[0]]}")


def _select_data_rows(
    scanner: Scanner, sql: str, profile: Profile, *, full_scan: bool, merges_rows: bool
) -> str:
    """A row's kind needs all of its fields, and reading them can double the time of a scan."""
    may_have_kind = scanner.build_kind_test()
    if needs_kinds := full_scan or profile.may_have_kinds:
        sql = f"""FROM ({sql})
WHERE CASE WHEN NOT {may_have_kind} THEN TRUE WHEN row_kind IS NULL THEN TRUE
    WHEN row_kind = '{row_kinds.BLANK}' THEN FALSE ELSE {"TRUE" if full_scan else _RAISE_INFERENCE_ERROR} END"""
        may_have_kind = "FALSE"
    if merges_rows:
        # DuckDB evaluates a group key that depends only on other keys once per group.
        sql = f"""SELECT COLUMNS('^(c|{"typed" * scanner.has_typed_values})[0-9]+$'), {may_have_kind} AS may_have_kind,
    count(*) AS {COUNT_COLUMN} FROM ({sql}) GROUP BY ALL"""
        may_have_kind = "may_have_kind"
    # In a WHERE clause, it would make DuckDB estimate one row and buffer all rows for a join.
    value = f"CASE WHEN {may_have_kind} THEN {_RAISE_INFERENCE_ERROR} ELSE c0 END"
    return sql if needs_kinds else f"SELECT * REPLACE ({value} AS c0)\nFROM ({sql})"


def build_text_scan(scanner: Scanner, *, full_scan: bool, may_merge_rows: bool) -> str:
    """Return a subquery with the converted columns. Its parameters are the scanner's.

    With `may_merge_rows`, it may merge equal rows and count them in `COUNT_COLUMN`.
    """
    if (decimal := scanner.settings[opt.DECIMAL] or ".") not in (".", ","):
        raise Error(f"{opt.DECIMAL} must be '.' or ',', got '{decimal}'.")
    sql, (profile, *file_profiles) = _profile_rows(scanner, full_scan=full_scan)
    selector = FormatSelector(scanner, profile)
    if not full_scan:
        is_whole_file = profile.row_count < SAMPLE_ROW_COUNT and len(scanner.files) == 1
        if not is_whole_file and (profile.totals_count or selector.needs_full_scan):
            return build_text_scan(scanner, full_scan=True, may_merge_rows=may_merge_rows)
        full_scan = is_whole_file
    _reject_other_rows(scanner, profile)
    select_list, tokens = [], parse_missing_tokens(scanner.settings)
    for index, (column, (_, role)) in enumerate(scanner.columns.items()):
        value = text = f"fields.c{index}"
        if column not in scanner.nested_columns:
            value_format = selector.select_format(column, file_profiles)
            is_typed = f"fields.typed{index}" if scanner.has_typed_values else None
            value = value_format.convert_text(text, _RAISE_INFERENCE_ERROR, is_typed)
            if not full_scan and (is_doubtful := selector.build_doubt(column, text)):
                value = f"CASE WHEN {is_doubtful} THEN {_RAISE_INFERENCE_ERROR} ELSE {value} END"
            value = _nullify_missing_number(value, role, tokens)
        select_list.append(f"{value} AS {quote_identifier(column)}")
    roles = {role for _, role in scanner.columns.values()}
    if merges_rows := may_merge_rows and roles <= {FieldRole.LABEL, FieldRole.GROUP}:
        select_list.append(COUNT_COLUMN)
    sql = _select_data_rows(scanner, sql, profile, full_scan=full_scan, merges_rows=merges_rows)
    return "(SELECT\n  " + ",\n  ".join(select_list) + f"\nFROM ({sql}) AS fields)"
