"""CSV and JSON files in a table macro, which has Python's value formats but cannot retry.

DuckDB's sample decides each column's type. A value that does not have that type's format is an error.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from sqlmetrics.macros.source_columns import SourceColumns, fill_slots
from sqlmetrics.preprocessing import columns
from sqlmetrics.readers.files import FILE_COLUMN, FILENAME, build_partition_value
from sqlmetrics.readers.text import row_kinds
from sqlmetrics.readers.text import value_formats as formats
from sqlmetrics.readers.text.layouts import DELIMITERS
from sqlmetrics.readers.text.scanner import MAX_LINE_SIZE
from sqlmetrics.readers.text.value_formats import FieldRole, ValueFormat
from sqlmetrics.templating import ByType, Conjunction, Cte, Identifier, SqlNode, StringLiteral

SAMPLE_ROW_COUNT = 100_000
_ADVICE = "Read the file with the command line or Python, or pass the name of a view over read_csv."
# DuckDB would type a column of these as BOOLEAN, where Python has text. As NULL they have no type.
_UNTYPED_WORDS = ("", "yes", "Yes", "YES", "no", "No", "NO", "t", "T", "f", "F")
_NA_WORDS = (*formats.AMBIGUOUS_LABELS, "None", "NaT")
_TIME_FORMATS = dict(
    zip(
        (columns.DATE, columns.NAIVE_TIMESTAMP, columns.ZONED_TIMESTAMP),
        formats.ISO_FORMATS,
        strict=True,
    )
)
_GROUP_FORMATS = _TIME_FORMATS | dict(
    zip((columns.BOOLEAN, columns.INTEGER, "DOUBLE"), formats.GROUP_FORMATS, strict=True)
)
# Python would read these as values of one type, among which NA is missing.
_PLAIN_LABEL = ValueFormat(
    r"nullif(regexp_extract(trim({x}), '(?i)^(yes|no|true|false|0|-?[1-9]\d*)$'), '')",
    fast_template=formats.YES_NO_FORMAT.fast_template,
)
_PLAIN_NUMBER = replace(formats.DECIMAL_POINT, template=formats.PLAIN_DOUBLE.format(x="trim({x})"))
_IS_DATA_ROW = f"""CASE WHEN sqlmetrics_row_kind IS NULL THEN TRUE
    WHEN sqlmetrics_row_kind = '{row_kinds.HEADER}' THEN error('A row {row_kinds.KIND_ERRORS[row_kinds.HEADER]}')
    WHEN sqlmetrics_row_kind = '{row_kinds.MERGED}' THEN error('A row {row_kinds.KIND_ERRORS[row_kinds.MERGED]}')
    WHEN profile.allows_totals THEN TRUE ELSE error('A row {row_kinds.KIND_ERRORS[row_kinds.TOTALS]}') END"""
# The query parses it, or reports it.
_TIME_TEXT = ValueFormat("CASE WHEN regexp_matches({x}, '[0-9]') THEN trim({x}) END")
# Python would merge the spellings of such a date into one group.
_NO_LOCAL_DATE = (
    f"NOT regexp_full_match(trim({{x}}), {formats.quote_for_template(formats.LOCAL_DATE_PATTERN)})"
)
_GROUP_TEXT = ValueFormat(
    f"CASE WHEN {_NO_LOCAL_DATE} THEN {formats.TEXT_FORMAT.template} END",
    fast_template=f"""CASE WHEN CASE WHEN strlen({{x}}) < 8 THEN TRUE ELSE {_NO_LOCAL_DATE} END
    THEN {formats.TEXT_FORMAT.fast_template} END""",
    allows_na=False,
)
_TEXT_FORMATS = {
    FieldRole.DATE: _TIME_TEXT,
    FieldRole.GROUP: _GROUP_TEXT,
    FieldRole.LABEL: formats.TEXT_FORMAT,
    FieldRole.FILTER: formats.TEXT_FORMAT,
}
# A column that is divided into segments. Python would read a number with separators as a number.
_NO_LOCAL_NUMBER = " AND ".join(
    f"NOT (regexp_matches({{x}}, '[0-9][^0-9.]+[0-9]') AND {number.template} IS NOT NULL)"
    for number in (formats.DECIMAL_POINT, formats.DECIMAL_COMMA)
)
_SEGMENT_TEXT = ValueFormat(
    f"CASE WHEN {_NO_LOCAL_NUMBER} THEN {_GROUP_TEXT.template} END",
    fast_template=f"CASE WHEN {{x}} >= 'A' THEN {_GROUP_TEXT.fast_template} END",
    allows_na=False,
)
_SEGMENT_FORMATS = _TIME_FORMATS | {
    columns.BOOLEAN: formats.BOOLEAN_FORMAT,
    columns.INTEGER: formats.INTEGER_FORMAT,
    "DOUBLE": formats.exclude_identifiers(
        replace(_PLAIN_NUMBER, template=f"nullif({_PLAIN_NUMBER.template}, CAST('NaN' AS DOUBLE))")
    ),
}
_NA_TEST = f"regexp_full_match($text, '(?i){formats.NA_PATTERN}')"
_AMBIGUOUS_NUMBER = r"regexp_full_match(trim($text), '[-+]?[1-9]\d?\d?\.\d\d\d')"


def _raise_for_value(text: SqlNode, name: SqlNode) -> SqlNode:
    return t"""ERROR(CONCAT('Column ''', {name}, ''' has ''', LEFT({text}, 100),
        {StringLiteral(f"', which a table macro cannot read like the column's other values. {_ADVICE}")}))"""


def _convert_text(value_format: ValueFormat, text: SqlNode, name: SqlNode) -> SqlNode:
    return fill_slots(
        value_format.convert_text("$text", "$error"), text=text, error=_raise_for_value(text, name)
    )


def _select_by_type(example: SqlNode, cases: Mapping[str, SqlNode], otherwise: SqlNode) -> SqlNode:
    def cast_value(value: SqlNode) -> SqlNode:
        return t"CAST_TO_TYPE({value}, {example})"

    return ByType(
        example,
        None,
        {key: cast_value(value) for key, value in cases.items()},
        cast_value(otherwise),
    )


def _convert_label(text: SqlNode, name: SqlNode) -> dict[str, SqlNode]:
    """Return the value for each type that is not kept as it is. It reads `_profile_labels`."""
    boolean, integer, double, plain, any_text = (
        _convert_text(value_format, text, name)
        for value_format in (
            formats.BOOLEAN_FORMAT,
            formats.INTEGER_LABEL_FORMAT,
            formats.DOUBLE_FORMAT,
            _PLAIN_LABEL,
            formats.UNAMBIGUOUS_TEXT_FORMAT,
        )
    )
    return {
        columns.BOOLEAN: boolean,
        columns.INTEGER: integer,
        "DOUBLE": t"CASE WHEN profile.has_only_integers THEN {integer} ELSE {double} END",
        f"VARCHAR|{'|'.join(_TIME_FORMATS)}": t"CASE WHEN profile.has_text THEN {any_text} ELSE {plain} END",
    }


def _profile_labels(source: SourceColumns, sample: Cte) -> SqlNode:
    labels = source.map_columns(lambda column, _: t"CAST({column} AS VARCHAR)", FieldRole.LABEL)
    is_integer, is_plain = (
        f"({value_format.parse_text('label')}) IS NOT NULL"
        for value_format in (formats.INTEGER_LABEL_FORMAT, _PLAIN_LABEL)
    )
    return fill_slots(
        f"""SELECT bool_and({is_integer}) AS has_only_integers, NOT bool_and({is_integer} OR {is_plain}) AS has_text
        FROM (SELECT DISTINCT UNNEST(CAST([$labels] AS VARCHAR[])) AS label FROM $sample)
        WHERE NOT {_PLAIN_LABEL.build_missing_condition("label")}""",
        labels=labels,
        sample=sample,
    )


def check_json_keys(source: SourceColumns, scan: SqlNode) -> SqlNode:
    """Return the rows of `scan`, or an error if a named key has two spellings.

    DuckDB reads `score` and `Score` as the columns `score` and `Score_1`.
    """
    key = "regexp_replace(name, '_1$', '')"
    return fill_slots(
        f"""(SELECT * EXCLUDE (sqlmetrics_keys)
        FROM (SELECT *, [UNPACK(alias(COLUMNS(*)))] AS sqlmetrics_keys FROM $scan)
        WHERE CASE WHEN len(list_filter(sqlmetrics_keys, lambda name: list_contains($names, lower(trim({key})))
        AND NOT list_contains($names, lower(name))
        AND (name = {key} OR NOT list_contains(sqlmetrics_keys, {key})))) = 0 THEN TRUE
        ELSE error('Two keys differ only in letter case or spaces. Use one spelling.') END)""",
        scan=scan,
        names=t"LIST_TRANSFORM({source.name_list}, lambda item: LOWER(item))",
    )


def _check_group_spellings(source: SourceColumns, records: Cte) -> SqlNode:
    """Return a query that fails if Python would merge two strings, such as 1 and 1.0, into one group.

    A macro cannot give a column of strings another type.
    """
    boolean, _, double = (f.parse_text("spelling") for f in formats.GROUP_FORMATS)
    times = [f"epoch_us({f.parse_text('spelling')})" for f in formats.ISO_FORMATS]
    values = ", ".join(f"CAST({value} AS VARCHAR)" for value in (boolean, f"{double} + 0", *times))
    return fill_slots(
        f"""SELECT error('Column ''' || min(name) || ''' has several spellings of one value, or NA among dates. '
            || '{_ADVICE}')
        FROM (SELECT name FROM (SELECT name, spelling, coalesce({values}) AS parsed,
            coalesce({", ".join(times)}) AS time,
            {_PLAIN_LABEL.build_missing_condition("spelling")} AS is_missing
            FROM (SELECT DISTINCT UNNEST(CAST([$names] AS VARCHAR[])) AS name,
                trim(UNNEST(CAST([$texts] AS VARCHAR[]))) AS spelling FROM $records) WHERE spelling <> '')
        GROUP BY name HAVING count(parsed) = count(*) AND count(DISTINCT parsed) < count(*)
            OR count(time) > 0 AND bool_or(is_missing) AND count(time) + count_if(is_missing) = count(*))""",
        names=source.map_columns(lambda _, name: name, FieldRole.GROUP),
        texts=source.map_columns(
            lambda column, _: ByType(
                column, None, {"VARCHAR": t"CAST({column} AS VARCHAR)"}, "NULL"
            ),
            FieldRole.GROUP,
        ),
        records=records,
    )


def _check_uuid_spellings(source: SourceColumns, records: Cte) -> SqlNode:
    """Return a query that fails if DuckDB has lowercased a string, by giving its column the type UUID."""
    roles = FieldRole.LABEL, FieldRole.GROUP, *[FieldRole.FILTER] * source.has_segment_columns
    types = source.map_columns(
        lambda column, _: t"TYPEOF((SELECT {column} FROM {records}))", *roles
    )
    uuids = source.map_columns(
        lambda column, _: ByType(column, None, {"UUID": t"CAST({column} AS VARCHAR)"}, "NULL"),
        *roles,
    )
    # Without such a column the condition is constant, and the file is not read again.
    return fill_slots(
        f"""SELECT error('The UUID ' || min(spelling) || ' has uppercase letters. {_ADVICE}')
        FROM (SELECT UNNEST(regexp_extract_all(json, '"([-0-9a-fA-F]{{36}})"', 1)) AS spelling
            FROM READ_JSON_OBJECTS($path, hive_partitioning = false) WHERE list_contains([$types], 'UUID'))
        WHERE spelling <> lower(spelling) AND lower(spelling) IN (SELECT UNNEST([$uuids]) FROM $records)
        HAVING count(*) > 0""",
        path=source.source_name,
        types=["''", types],
        uuids=["''", uuids],
        records=records,
    )


def _check_segment_strings(source: SourceColumns, records: Cte) -> SqlNode:
    """Return a query that fails if Python would parse a column of strings as numbers, dates or booleans."""
    parsed = (
        f"{value_format.parse_text('spelling')} IS NOT NULL"
        for value_format in _SEGMENT_FORMATS.values()
    )
    return fill_slots(
        f"""SELECT error('Column ''' || min(name) || ''' has numbers, dates or booleans as strings. {_ADVICE}')
        FROM (SELECT name FROM (SELECT DISTINCT UNNEST([$names]) AS name, UNNEST([$texts]) AS spelling FROM $records)
        WHERE NOT {_PLAIN_LABEL.build_missing_condition("spelling")}
        GROUP BY name HAVING bool_and({" OR ".join(parsed)}))""",
        names=source.map_columns(lambda _, name: name, FieldRole.FILTER),
        texts=source.map_columns(
            lambda column, _: ByType(
                column, None, {"VARCHAR": t"CAST({column} AS VARCHAR)"}, "NULL"
            ),
            FieldRole.FILTER,
        ),
        records=records,
    )


def convert_json_columns(source: SourceColumns, rows: SqlNode) -> SqlNode:
    """`rows` are typed from all of the file's records, so only labels and groups can differ from Python's."""
    records = source.define_cte("records", source.select_columns(rows))
    sample = source.define_cte("json_sample", t"SELECT * FROM {records} LIMIT {SAMPLE_ROW_COUNT}")

    def convert_column(column: Identifier, name: SqlNode, role: FieldRole) -> SqlNode:
        value = column.with_table("records")
        text = t"CAST({value} AS VARCHAR)"
        is_segment = role is FieldRole.FILTER
        cases = {
            # DuckDB reads the strings 10:00 and 10:00:00 as one time.
            "JSON|TIME": _raise_for_value(text, name),
            "DOUBLE": _convert_text(
                _PLAIN_NUMBER if is_segment else formats.DOUBLE_FORMAT, text, name
            ),
            "VARCHAR": [*_convert_label(text, name).values()][-1]
            if role is FieldRole.LABEL
            else _convert_text(_SEGMENT_TEXT if is_segment else _GROUP_TEXT, text, name),
        }
        return t"{_select_by_type(value, cases, value)} AS {column}"

    values = [
        source.map_columns(
            lambda column, _: column.with_table("records"), FieldRole.NUMBER, FieldRole.DATE
        ),
        source.map_columns(
            lambda column, name: convert_column(column, name, FieldRole.LABEL), FieldRole.LABEL
        ),
        source.map_columns(
            lambda column, name: convert_column(column, name, FieldRole.GROUP), FieldRole.GROUP
        ),
    ]
    checks = [_check_group_spellings, _check_uuid_spellings]
    if source.has_segment_columns:
        role = FieldRole.FILTER
        values.append(source.map_columns(partial(convert_column, role=role), role))
        checks.append(_check_segment_strings)
    return t"""(SELECT {values} FROM {records} AS records CROSS JOIN ({_profile_labels(source, sample)}) AS profile
        WHERE {Conjunction([t"({check(source, records)}) IS NULL" for check in checks])})"""


class CsvSource:
    def __init__(self, source: SourceColumns) -> None:
        self._source = source
        self._is_glob = t"REGEXP_MATCHES({source.source_name}, '[*?[]')"

    def _read_file(self, options: str) -> SqlNode:
        # By default DuckDB drops the lines above a ragged one, and guesses the quote and comment characters.
        return fill_slots(
            f"""READ_CSV($path, header = true, skip = 0, comment = '', quote = '"', escape = '"',
            max_line_size = {MAX_LINE_SIZE}, buffer_size = {2 * MAX_LINE_SIZE}, union_by_name = $is_glob, {options})""",
            path=self._source.source_name,
            is_glob=self._is_glob,
        )

    def _define_types(self, suffix: str, null_words: tuple[str, ...]) -> Cte:
        reader = self._read_file(
            f"""sample_size = {SAMPLE_ROW_COUNT}, dateformat = '%Y-%m-%d', timestampformat = 'auto',
            nullstr = [{", ".join(f"'{word}'" for word in null_words)}],
            auto_type_candidates = ['BOOLEAN', 'BIGINT', 'DOUBLE', 'DATE', 'TIMESTAMP', 'TIMESTAMPTZ']"""
        )
        return self._source.define_cte(suffix, t"SELECT *, '' AS {FILENAME} FROM {reader}")

    def _select_fields(self) -> SqlNode:
        """A field is NULL only if its file lacks the column."""
        reader = self._read_file(
            f"all_varchar = true, sample_size = 1, nullstr = chr(1), hive_partitioning = false, "
            f"filename = '{FILE_COLUMN}'"
        )
        partitions = self._source.map_columns(
            lambda column, name: (
                t"{fill_slots(build_partition_value('$key'), key=name)} AS {column}"
            )
        )
        fields, first_field = f"COLUMNS(* EXCLUDE ({FILE_COLUMN}))", "sqlmetrics_first_field"
        names = "list_transform($names, lambda name: lower(name))"
        kind = row_kinds.build_row_kind(first_field, "sqlmetrics_fields", names, DELIMITERS)
        # The first column of one file of a glob may be any column of the others.
        rows = fill_slots(
            f"""SELECT *, {FILE_COLUMN} AS {FILENAME}, [*{fields}] AS sqlmetrics_fields,
            concat(*{fields}) AS sqlmetrics_line, [UNPACK(lower(alias({fields})))] AS sqlmetrics_header,
            CASE WHEN $is_glob AND regexp_matches(sqlmetrics_line, '{row_kinds.TOTAL_PATTERN}') THEN coalesce(
                list_filter(sqlmetrics_fields, lambda field: trim(field) IN ({row_kinds.TOTAL_LABELS}))[1], #1)
            ELSE #1 END AS {first_field},
            CASE WHEN {row_kinds.may_have_kind(first_field, first_field, "sqlmetrics_header")}
                OR {row_kinds.has_line_break("sqlmetrics_line")} THEN {kind} END AS sqlmetrics_row_kind FROM $reader""",
            is_glob=self._is_glob,
            names=self._source.name_list,
            reader=reader,
        )
        # DuckDB evaluates the kind again in the filter, so a faster test comes first.
        return t"""SELECT *, {partitions} FROM ({rows}) WHERE {self._source.is_final_file}
            AND CASE WHEN {row_kinds.starts_with_ascii(first_field)} THEN TRUE
            ELSE sqlmetrics_row_kind IS DISTINCT FROM '{row_kinds.BLANK}' END"""

    def _select_header(self) -> SqlNode:
        """Return a query for the header's names. It rejects the headers that DuckDB would misread."""
        lines = t"""SELECT line FROM READ_CSV({self._source.source_name}, auto_detect = false, header = false,
            delim = CHR(1), quote = '', escape = '', strict_mode = false, parallel = false, hive_partitioning = false,
            max_line_size = {MAX_LINE_SIZE}, buffer_size = {2 * MAX_LINE_SIZE}, columns = {{'line': 'VARCHAR'}})"""
        # Each file of a glob has its own delimiter, and a header can only be found among all lines.
        semicolon_headers = r"""FROM ($lines) WHERE $is_glob AND len($numbers) > 0 AND contains(line, ';')
            AND contains(lower(line), lower($numbers[1]))"""
        return fill_slots(
            rf"""SELECT contains(lines[1], ';') OR EXISTS ({semicolon_headers}) AS has_semicolons,
            header FROM (SELECT lines,
            list_transform($names, lambda name: lower(name)) AS required,
            list_transform(regexp_split_to_array(lines[1], '[{DELIMITERS}]'),
                lambda name: {row_kinds.normalize_field('''replace(name, '"', '')''')}) AS header,
            list_transform(lines, lambda line: regexp_replace(line, '"[^"]*"|[^{DELIMITERS}]', '', 'g')) AS unquoted
            FROM (SELECT list(line) AS lines FROM (FROM ($lines) LIMIT 2)))
            WHERE CASE WHEN len(list_filter(header, lambda name: name IN required))
                > len(list_intersect(header, required))
            THEN error('The header has duplicate columns. {_ADVICE}')
            WHEN len(unquoted[2]) > len(unquoted[1]) AND regexp_matches(lines[2], '^("|1[{DELIMITERS}])')
            THEN error('The rows have one more field than the header. {_ADVICE}') ELSE TRUE END""",
            names=self._source.name_list,
            lines=lines,
            is_glob=self._is_glob,
            numbers=t"CAST([{self._source.map_columns(lambda _, name: name, FieldRole.NUMBER)}] AS VARCHAR[])",
        )

    def _define_profile(self) -> Cte:
        # If the sample shared the query's own scan, DuckDB would buffer all of its rows.
        source = self._source
        sample = source.define_cte(
            "sample",
            t"""SELECT {source.map_columns(lambda column, _: column, FieldRole.NUMBER, FieldRole.LABEL)},
            sqlmetrics_row_kind, sqlmetrics_header FROM ({self._select_fields()}) LIMIT {SAMPLE_ROW_COUNT}""",
            is_materialized=True,
        )
        booleans = source.map_columns(
            lambda column, name: (
                t"CASE WHEN LOWER(TRIM(MAX({column}))) IN ('true', 'false') THEN {name} END"
            ),
            FieldRole.NUMBER,
        )
        fractions = source.map_columns(
            lambda column, _: (
                t"BOOL_OR(CONTAINS({column}, '.') AND NOT {fill_slots(_AMBIGUOUS_NUMBER, text=column)})"
            ),
            FieldRole.NUMBER,
        )
        totals_count = row_kinds.count_totals("sqlmetrics_row_kind")
        # DuckDB names the second `score` of a later file `score_1`.
        has_no_duplicates = fill_slots(
            f"""CASE WHEN len(list_filter($names, lambda name: list_contains(all_names, lower(name) || '_1')
            AND NOT list_contains(header, lower(name) || '_1'))) > 0
            THEN error('A header has duplicate columns. {_ADVICE}') ELSE TRUE END""",
            names=source.name_list,
        )
        query = t"""SELECT * FROM ({self._select_header()}) CROSS JOIN ({_profile_labels(source, sample)})
            CROSS JOIN (SELECT {totals_count} > (SELECT COUNT(*) FROM GLOB({source.source_name})) AS allows_totals
                FROM {sample})
            CROSS JOIN (SELECT COUNT(*), CAST([{booleans}] AS VARCHAR[]) AS boolean_columns,
                LIST_CONTAINS([FALSE, {fractions}], NOT {self._is_glob}) AND NOT {self._is_glob} AS has_decimal_point,
                ANY_VALUE(sqlmetrics_header) AS all_names FROM (SELECT * FROM {sample} LIMIT 4096))
            WHERE {has_no_duplicates}"""
        return source.define_cte("profile", query, is_materialized=True)

    @staticmethod
    def _convert_number(text: SqlNode, name: SqlNode) -> SqlNode:
        # Python reads 1.234 in a file with semicolons only if another value shows what it means.
        return t"""CASE WHEN LIST_CONTAINS(profile.boolean_columns, {name})
            THEN {_convert_text(formats.BOOLEAN_NUMBER_FORMAT, text, name)}
            WHEN CASE WHEN profile.has_semicolons AND NOT profile.has_decimal_point
                THEN {fill_slots(_AMBIGUOUS_NUMBER, text=text)} END THEN {_raise_for_value(text, name)}
            ELSE {_convert_text(_PLAIN_NUMBER, text, name)} END"""

    def _select_values(self) -> SqlNode:
        group_types = self._define_types("group_types", _UNTYPED_WORDS)
        value_types = self._define_types("value_types", _UNTYPED_WORDS + _NA_WORDS)

        def convert_column(role: FieldRole, column: Identifier, name: SqlNode) -> SqlNode:
            text, is_group = column.with_table("fields"), role is FieldRole.GROUP
            if role is FieldRole.NUMBER:
                value = self._convert_number(text, name)
            elif role is FieldRole.FILTER and self._source.has_segment_columns:
                value = _select_by_type(
                    t"(SELECT {column} FROM {value_types})",
                    {key: _convert_text(f, text, name) for key, f in _SEGMENT_FORMATS.items()},
                    _convert_text(_SEGMENT_TEXT, text, name),
                )
            else:
                by_type = _GROUP_FORMATS if is_group else _TIME_FORMATS
                value = _select_by_type(
                    t"(SELECT {column} FROM {group_types if is_group else value_types})",
                    _convert_label(text, name)
                    if role is FieldRole.LABEL
                    else {pattern: _convert_text(f, text, name) for pattern, f in by_type.items()},
                    _convert_text(_TEXT_FORMATS[role], text, name),
                )
            if (
                is_group
            ):  # Python reads NA among dates as NULL, where the column's type here is text.
                is_na = fill_slots(_NA_TEST, text=text)
                is_time = ByType(
                    t"(SELECT {column} FROM {value_types})",
                    None,
                    {"|".join(_TIME_FORMATS): is_na},
                    "FALSE",
                )
                value = t"CASE WHEN {is_time} THEN {_raise_for_value(text, name)} ELSE {value} END"
            if role in (FieldRole.NUMBER, FieldRole.LABEL):  # Every query reads such a column.
                value = t"CASE WHEN {_IS_DATA_ROW} THEN {value} END"
            return t"""CASE WHEN {text} IS NULL THEN ERROR(CONCAT('A file has no column ''', {name},
                ''', or a malformed line. The header has: ', ARRAY_TO_STRING(profile.header[:30], ', ')))
                ELSE {value} END AS {column}"""

        return [self._source.map_columns(partial(convert_column, role), role) for role in FieldRole]

    @property
    def rows(self) -> SqlNode:
        return t"""(SELECT {self._select_values()} FROM ({self._select_fields()}) AS fields
            CROSS JOIN {self._define_profile()} AS profile)"""
