"""The scanners of delimited files and of sheets."""

import csv
import datetime
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.csv_errors import CsvError, parse_csv_error
from sqlmetrics.errors import Error
from sqlmetrics.identifiers import quote_string
from sqlmetrics.readers.files import FILE_COLUMN, list_partition_keys
from sqlmetrics.readers.text import row_kinds
from sqlmetrics.readers.text.layouts import (
    MAX_RECORDS_BEFORE_HEADER,
    Layout,
    detect_layout,
    find_header,
)
from sqlmetrics.readers.text.scanner import (
    MAX_LINE_SIZE,
    Scanner,
    build_encoding_error,
    contains_quote,
    has_mixed_line_ends,
    list_path_columns,
    normalize_name,
    read_lines,
)
from sqlmetrics.readers.text.value_formats import FieldRole
from sqlmetrics.redaction import mark_row_values
lazy from sqlmetrics.readers.workbooks import Cell, UncomputedFormula, read_sheets


def _build_name_list(names: Iterable[str]) -> str:
    return f"CAST([{', '.join(quote_string(name.lower()) for name in names)}] AS VARCHAR[])"


@dataclass
class CsvScanner(Scanner):
    # By path. An empty file has none.
    _layouts: dict[str, Layout] = field(default_factory=dict)
    # The paths of the files that DuckDB reads from a temporary copy.
    _copied_paths: dict[str, Path] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._detect_layouts()
        if not self._layouts:
            raise Error(
                f"'{self.files[0]}' is empty. Expected a header line with the column names."
            )
        self.resolve_filter_columns(next(iter(self._layouts.values())).names)
        self.has_semicolons = any(layout.delimiter == ";" for layout in self._layouts.values())

    def _list_header_names(self, path: str) -> set[str]:
        """Return the normalized names that the header must have."""
        # A condition's `t.region` may be the column `region`.
        names = (
            n
            for n, (_, role) in self.columns.items()
            if role is not FieldRole.FILTER or "." not in n
        )
        return set(map(normalize_name, names)).difference(list_path_columns(path))

    def _detect_layouts(self) -> None:
        encoding = self.settings[opt.ENCODING]
        layouts_by_first_line: dict[str, Layout] = {}
        for path in self.files:
            lines = list(islice(read_lines(path, encoding), 2 * MAX_RECORDS_BEFORE_HEADER))
            if not "".join(lines).strip():
                continue
            layout = layouts_by_first_line.get(lines[0]) or detect_layout(
                path,
                lines,
                self._list_header_names(path),
                self.settings[opt.DELIMITER],
                self.get_temporary_directory(),
            )
            self._layouts[path] = replace(layout, has_quotes=contains_quote(path))
            if layout.skip_count == 1 and layout.header[0]:
                layouts_by_first_line[lines[0]] = layout
            # DuckDB may find no rows if the lines that it skips have stray quotes or mixed ends.
            title = "".join(lines[: layout.line_count - 1])
            if (
                encoding
                or ('"' in title and layout.skip_count > 1)
                or (title and has_mixed_line_ends(path, layout.line_count + 1))
            ):
                self._copy_as_utf8(path)

    def _create_copy_path(self, path: str) -> Path:
        directory = self.get_temporary_directory() / self.source_name
        directory.mkdir(exist_ok=True)
        return self._copied_paths.setdefault(path, directory / f"{len(self._copied_paths) + 1}.csv")

    def _copy_as_utf8(self, path: str) -> None:
        """Also make the line ends uniform, and empty the blank rows and those before the data."""
        layout = self._layouts[path]
        self._layouts[path] = replace(layout, skip_count=layout.line_count)
        blank_characters = f" \t\n{layout.delimiter}"
        lines = islice(read_lines(path, self.settings[opt.ENCODING]), layout.line_count, None)
        with self._create_copy_path(path).open("w", encoding="utf-8", newline="") as copy:
            copy.write("\n" * layout.line_count)
            copy.writelines(line if line.strip(blank_characters) else "\n" for line in lines)

    def _read_field(self, field: str) -> tuple[str, str]:
        return field, "FALSE"

    def _scan_files(self, paths: Sequence[str]) -> str:
        layout = self._layouts[paths[0]]
        fields, used_fields = layout.fields, []

        def read_column(column: str) -> tuple[str, str] | None:
            if not (indexes := layout.find_indexes(column)):
                return None
            value, *duplicates = (fields[index] for index in indexes)
            used_fields.append(value)
            if duplicates:
                differs = " OR ".join(f"{value} IS DISTINCT FROM {other}" for other in duplicates)
                message = f"There are duplicate columns named '{column}' with different values. Rename one."
                value = f"CASE WHEN {differs} THEN error({quote_string(message)}) ELSE {value} END"
            return self._read_field(value)

        values = self.select_columns(paths[0], layout.names, read_column)
        required_names = _build_name_list(layout.header[fields.index(f)] for f in used_fields)
        if paths[0] in self._copied_paths:
            read_paths: Iterable[str] = (str(self._copied_paths[path]) for path in paths)
            file = f"{self.bind_value(list(self._copied_paths))}[CAST(parse_filename(filename, true) AS INTEGER)]"
            compression = "none"
        else:
            read_paths, file = paths, "filename"
            compression = "gzip" if paths[0].lower().endswith(".gz") else "none"
        reader = layout.build_reader(self.bind_paths(read_paths), f"compression = '{compression}'")
        delimiter, is_multiline = "", "FALSE"
        if layout.has_quotes and layout.quote:
            delimiter = layout.delimiter
            is_multiline = row_kinds.has_line_break(f"concat({', '.join(fields)})")
        return f"""SELECT {values}, {FILE_COLUMN} AS file, [{", ".join(fields)}] AS fields,
    {row_kinds.build_row_kind(fields[0], "fields", required_names, delimiter)} AS row_kind,
    {is_multiline} AS is_multiline,
    coalesce({", ".join(fields[: layout.first_named_index + 1])}) AS first_field
FROM (SELECT *, {file} AS {FILE_COLUMN} FROM {reader})"""

    def build_kind_test(self) -> str:
        layouts = set(self._layouts.values())
        # The fields that every file has, as their indexes in each file.
        indexes = {
            f"c{number}": {min(layout.find_indexes(column), default=-1) for layout in layouts}
            for number, column in enumerate(self.columns)
        }
        first_field = next((name for name in indexes if indexes[name] == {0}), "first_field")
        used_field = next(
            (name for name in reversed(indexes) if -1 not in indexes[name]), first_field
        )
        header = _build_name_list(sorted({name for layout in layouts for name in layout.header}))
        test = row_kinds.may_have_kind(first_field, used_field, header)
        # `is_multiline` reads every field.
        return f"({test} OR is_multiline)" if any(other.has_quotes for other in layouts) else test

    def build_scan(self, *, full_scan: bool) -> str:
        self.parameters = {}
        # Files that are read in the same way share one `read_csv` call.
        groups: dict[object, list[str]] = defaultdict(list)
        for path, layout in self._layouts.items():
            storage = path in self._copied_paths, Path(path).suffix.lower()
            groups[layout, storage, *list_partition_keys(path)].append(path)
        return " UNION ALL ".join(map(self._scan_files, groups.values()))

    def _find_line_number(self, path: str, condition: str) -> int:
        """DuckDB omits empty lines, so count the others, including those within a field."""
        line_count = (
            r"1 + len(regexp_extract_all(concat(list_aggr(fields, 'string_agg')), '[\r\n]+'))"
        )
        query = f"""SELECT preceding_count FROM (SELECT *, sum({line_count}) OVER (ROWS UNBOUNDED PRECEDING)
            - ({line_count}) AS preceding_count FROM ({self._scan_files([path])})) WHERE {condition} LIMIT 1"""
        ((preceding_count,),) = self.fetch_rows(query, self.parameters)
        layout = self._layouts[path]
        lines = islice(enumerate(self._read_scanned_lines(path), 1), layout.line_count, None)
        return next(
            islice((number for number, line in lines if line != "\n"), preceding_count, None)
        )

    def _read_scanned_lines(self, path: str) -> Iterable[str]:
        return read_lines(str(self._copied_paths.get(path, path)), None)

    def locate_row(self, condition: str) -> str:
        path = self.find_file(condition)
        self.parameters = {}
        return f"on line {self._find_line_number(path, condition)} of '{path}'"

    def handle_parser_error(self, error: Exception) -> None:
        if not (details := parse_csv_error(error)):
            raise error
        originals = {str(copy): path for path, copy in self._copied_paths.items()}
        path = originals.get(details.path, details.path)
        layout = self._layouts[path]
        is_blank = not details.line.strip(f" \t{layout.delimiter}")
        if details.has_invalid_encoding:
            raise build_encoding_error(path, None) from None
        # The files of a glob usually have one writer, so each change applies to all that are alike.
        similar_paths = [other for other in self._layouts if self._layouts[other] == layout]
        if path not in self._copied_paths and (is_blank or has_mixed_line_ends(path)):
            for other in set(similar_paths).difference(self._copied_paths):
                self._copy_as_utf8(other)
            return
        if details.has_invalid_quote and layout.escape == '"' and '\\"' in details.line:
            layout = replace(layout, escape="\\")
        elif details.has_invalid_quote and layout.quote and self._is_unquoted_tsv(path):
            layout = replace(layout, quote="", escape="")
        else:
            raise self._describe_parser_error(path, details) from None
        self._layouts |= dict.fromkeys(similar_paths, layout)

    def _is_unquoted_tsv(self, path: str) -> bool:
        """In the standard form of TSV, a quote is an ordinary character."""
        layout = self._layouts[path]
        header_lines = islice(read_lines(path, self.settings[opt.ENCODING]), layout.line_count)
        return layout.delimiter == "\t" and '"' not in "".join(header_lines)

    def _describe_parser_error(self, path: str, details: CsvError) -> Error:
        lines = islice(
            enumerate(self._read_scanned_lines(path), 1), max(details.record_number - 1, 0), None
        )
        matches = (number for number, line in lines if line.startswith(details.line[:200]))
        if details.is_too_long:
            cause = f"exceeds the limit of {MAX_LINE_SIZE:,} bytes, or has an unclosed quote"
        elif details.field_count:
            cause = f"has {details.field_count} fields, but the header has {len(self._layouts[path].header)}"
        else:
            cause = "has an unclosed or misplaced quote"
        return Error(
            f"Line {next(matches, details.record_number)} of '{path}' {cause}: "
            f"{mark_row_values(details.line[:200])}\nCorrect or remove the line. A value that has a "
            "delimiter or a quote must be in double quotes, with its own quotes doubled."
        )


# These precede a cell's text in the CSV copy of its sheet.
_TYPED_MARKER, _FORMULA_MARKER = "\x01", "\x02"


def _format_cell(cell: Cell) -> str:
    match cell:
        case None:
            return ""
        case UncomputedFormula():
            return _FORMULA_MARKER + cell
        case datetime.date():
            return _TYPED_MARKER + cell.isoformat()
        case float():
            return _TYPED_MARKER + str(int(cell) if cell.is_integer() else cell)
    return str(cell)


class SheetScanner(CsvScanner):
    def _detect_layouts(self) -> None:
        self.has_typed_values = True
        for path in self.files:
            names = self._list_header_names(path)
            sheets = {
                sheet: [list(map(_format_cell, row)) for row in rows]
                for sheet, rows in read_sheets(path, self.settings[opt.SHEET]).items()
            }
            layouts = {
                sheet: find_header(
                    [[text.lstrip(_TYPED_MARKER) for text in row] for row in rows[:250]], names
                )
                for sheet, rows in sheets.items()
            }
            matching = [
                sheet for sheet in sheets if layouts[sheet].count_matches(names) == len(names)
            ]
            if len(matching) > 1:
                raise Error(
                    f"'{path}' has these columns in the sheets {', '.join(matching)}. Select one with {opt.SHEET}."
                )
            sheet = max(sheets, key=lambda sheet: layouts[sheet].count_matches(names), default="")
            if sheets.get(sheet):
                self._layouts[path] = layouts[sheet]
                with self._create_copy_path(path).open("w", encoding="utf-8", newline="") as copy:
                    csv.writer(copy, lineterminator="\n").writerows(sheets[sheet])

    def _read_field(self, field: str) -> tuple[str, str]:
        message = (
            "The workbook has formulas without values. Open and save it in a spreadsheet program."
        )
        text = f"CASE WHEN prefix({field}, chr(2)) THEN error('{message}') ELSE ltrim({field}, chr(1)) END"
        return text, f"prefix({field}, chr(1))"

    def _find_line_number(self, path: str, condition: str) -> int:
        query = f"""SELECT position FROM (SELECT *, row_number() OVER () AS position
            FROM ({self._scan_files([path])})) WHERE {condition} LIMIT 1"""
        return int(self.fetch_rows(query, self.parameters)[0][0]) + self._layouts[path].skip_count
