"""Files and globs as sources."""

import glob
import os
import re
from pathlib import Path
from typing import Any

from sqlmetrics.errors import Error, suggest_name

FILENAME = "filename"
# The file of a row, under a name that no user's column has.
FILE_COLUMN = "sqlmetrics_file"
# Uncommitted output and hidden copies, such as .ipynb_checkpoints, whose rows the final files repeat.
DRAFT_PATTERN = r"(?:^|[/\\])(?:_temporary[/\\]|\.[^./\\])"
TABLE_FORMAT_ERROR = (
    "is in a Delta or Iceberg table, whose files include deleted rows. "
    "Create a view over the table in your own connection."
)
# Relative to the root of such a table.
TABLE_METADATA_GLOBS = ("_delta_log/*", "metadata/*.metadata.json")
FORMATS_BY_EXTENSION = {
    "parquet": "parquet",
    "pq": "parquet",
    "csv": "csv",
    "tsv": "csv",
    "txt": "csv",
    "json": "json",
    "jsonl": "json",
    "ndjson": "json",
    "xlsx": "xlsx",
}


def detect_format(path: str) -> str | None:
    extension = re.search(r"\.(\w+?)(\.gz)?$", path.lower())
    return FORMATS_BY_EXTENSION.get(extension[1]) if extension else None


def is_file(source: object) -> bool:
    """Return whether `source` is a path or glob. A string that starts with `"` is a table name."""
    if isinstance(source, str):
        return '"' not in source[:1] and bool(detect_format(source) or re.search(r"[/\\]", source))
    return isinstance(source, os.PathLike)


def get_working_directory() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:  # It has been deleted, so only absolute paths work.
        return Path("/")


def is_same_file(first: object, second: object) -> bool:
    if not isinstance(first, str | os.PathLike) or not isinstance(second, str | os.PathLike):
        return False
    paths = Path(first).expanduser(), Path(second).expanduser()
    return all(path.exists() for path in paths) and paths[0].samefile(paths[1])


def is_text_file(source: Any) -> bool:
    if not is_file(source):
        return False
    path = os.fspath(source)
    return detect_format(expand_glob(path)[0] if Path(path).is_dir() else path) != "parquet"


def _list_directory(directory: Path) -> list[str]:
    """Return the data files of a directory that Spark, Hive or DuckDB has written."""
    names = glob.glob("**", root_dir=directory, recursive=True)
    return [
        str(directory / name)
        for name in names
        if detect_format(name) and not re.search(r"(^|[/\\])_[^=]*$", name)
    ]


def _list_table_roots(file: Path) -> list[Path]:
    """Return the directory above the file's partitions, and above Iceberg's directory `data`."""
    root = next(parent for parent in file.absolute().parents if "=" not in parent.name)
    return [root, root.parent] if root.name == "data" else [root]


def expand_glob(pattern: str) -> list[str]:
    """Return the files that `pattern` matches. An existing path is not treated as a glob."""
    if "://" in pattern:
        raise Error(
            f"Cannot read the URL '{pattern}': sqlmetrics makes no network calls. "
            "Download the file, or create a view over it in your own connection."
        )
    path = Path(pattern).expanduser()
    if path.exists() and not path.is_dir():
        return [str(path)]
    matches = _list_directory(path) if path.is_dir() else glob.glob(str(path), recursive=True)
    # A directory that the pattern names is not left out.
    named_count = len(re.findall(DRAFT_PATTERN, str(path)))
    files = sorted(
        name
        for name in set(matches)
        if not (Path(name).is_dir() or len(re.findall(DRAFT_PATTERN, name)) > named_count)
    )
    for directory in {parent for name in files for parent in _list_table_roots(Path(name))}:
        if any(next(directory.glob(metadata), None) for metadata in TABLE_METADATA_GLOBS):
            raise Error(f"'{pattern}' {TABLE_FORMAT_ERROR}")
    if not files:
        sibling_files = [str(entry) for entry in path.parent.glob("*") if detect_format(entry.name)]
        advice = f" {suggest_name(pattern, sibling_files)}" if sibling_files else ""
        raise Error(f"There is no file '{pattern}'.{advice}")
    return files


def list_partition_keys(path: str) -> list[str]:
    """Return the keys of directories such as region=north."""
    return [directory.split("=")[0] for directory in Path(path).parts[:-1] if "=" in directory]


def build_partition_value(key: str) -> str:
    """Return SQL for the text after `key`, which is SQL too, in the directories of FILE_COLUMN."""
    pattern = rf"""'(?i)^(?:.*[/\\])?' || regexp_escape({key}) || '=([^/\\]*)[/\\]'"""
    value = f"regexp_extract_all({FILE_COLUMN}, {pattern}, 1)[1]"
    return f"url_decode(regexp_replace({value}, '^(NULL|__HIVE_DEFAULT_PARTITION__)$', ''))"


def detect_common_format(files: list[str], pattern: str) -> str:
    formats = {detect_format(file) for file in files}
    if len(formats) > 1 or not (file_format := formats.pop()):
        raise Error(
            f"Cannot detect the format of '{pattern}'. All files must have the same format, and "
            "one of these extensions: "
            f"{', '.join('.' + extension for extension in FORMATS_BY_EXTENSION)}."
        )
    return file_format
