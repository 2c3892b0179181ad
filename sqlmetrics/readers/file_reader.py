"""The opening of a file or glob in any format."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlmetrics.backends.duckdb.errors import translate_errors
from sqlmetrics.options.base import OptionValues
from sqlmetrics.readers.files import detect_common_format, expand_glob
from sqlmetrics.readers.parquet import build_parquet_scan
from sqlmetrics.readers.text.csv_scanner import CsvScanner, SheetScanner
from sqlmetrics.readers.text.json_scanner import JsonScanner
from sqlmetrics.readers.text.reader import build_text_scan
from sqlmetrics.readers.text.scanner import ColumnRoles

_SCANNERS = {"csv": CsvScanner, "json": JsonScanner, "xlsx": SheetScanner}


@dataclass
class FileReader:
    """Opens the files of one request. With `full_scan`, types are inferred from all rows."""

    settings: OptionValues
    get_temporary_directory: Callable[[], Path]
    full_scan: bool
    opened_files: list[str] = field(default_factory=list)
    has_sampled_types: bool = False

    def build_scan(
        self, pattern: str, source_name: str, columns: ColumnRoles, may_merge_rows: bool
    ) -> tuple[str, dict[str, Any]]:
        """Return SQL to follow FROM, and its parameters."""
        files = expand_glob(pattern)
        file_format = detect_common_format(files, pattern)
        self.opened_files += files
        with translate_errors(f"read '{pattern}'"):
            if file_format == "parquet":
                return build_parquet_scan(files, source_name, columns)
            self.has_sampled_types = not self.full_scan
            scanner = _SCANNERS[file_format](
                files, columns, source_name, self.settings, self.get_temporary_directory
            )
            sql = build_text_scan(scanner, full_scan=self.full_scan, may_merge_rows=may_merge_rows)
            return sql, scanner.parameters
