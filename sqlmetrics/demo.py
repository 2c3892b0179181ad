"""The demo warehouse, which has synthetic data for a grocery shop."""

from pathlib import Path

from sqlmetrics.destinations.atomic import check_output_path, create_database_file
from sqlmetrics.errors import Error


def build_warehouse(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise Error(f"'{path}' exists, and the demo does not overwrite files. Specify a new path.")
    check_output_path(path, "create")
    create_database_file(path, Path(__file__).with_name("demo.sql").read_text(encoding="utf-8"))
