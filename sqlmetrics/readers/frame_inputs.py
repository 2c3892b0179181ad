"""The files that a lazy frame reads, which a write of the result must not change."""

import glob
import json
import re
import sys
import warnings
from itertools import chain
from pathlib import Path
from typing import Any

from sqlmetrics.backends.duckdb.lineage import Inputs
from sqlmetrics.readers.frames import is_dataset, is_stream


def _list_polars_paths(frame: Any, polars: Any) -> list[str] | None:
    """Return the paths and globs that a LazyFrame scans, or None if they cannot be listed."""
    try:
        plan = frame.explain(optimized=False)
        if "SCAN" not in plan:
            return []
        if re.search(r"PYTHON\S* SCAN", plan, re.IGNORECASE):
            return None
        # `explain` abbreviates a list of paths. Only the deprecated JSON form has all of them.
        with warnings.catch_warnings(action="ignore"):
            serialized_plan = frame.serialize(format="json")
    except polars.exceptions.PolarsError, OSError:
        return None
    paths: list[str] = []

    def collect_paths(node: dict[str, Any]) -> dict[str, Any]:
        paths.extend(entry["inner"].removeprefix("file://") for entry in node.get("Paths", ()))
        return node

    json.loads(serialized_plan, object_hook=collect_paths)
    return paths


def _list_dataset_paths(dataset: Any) -> list[str]:
    children = getattr(dataset, "children", ())
    return [
        *getattr(dataset, "files", ()),
        *chain.from_iterable(map(_list_dataset_paths, children)),
    ]


def find_frame_inputs(frame: Any, working_directory: Path) -> Inputs:
    """Return the files that a PyArrow dataset or a Polars LazyFrame scans. A stream's are unknown."""
    polars = sys.modules.get("polars")
    paths: list[str] | None = []
    if polars and isinstance(frame, polars.LazyFrame):
        paths = _list_polars_paths(frame, polars)
    elif is_dataset(frame):
        paths = _list_dataset_paths(frame)
    elif is_stream(frame):
        paths = None
    if paths is None:
        return Inputs(has_unlisted_files=True)
    patterns = [str(Path(path).expanduser()) for path in paths]
    matches = (
        glob.glob(pattern, root_dir=working_directory, recursive=True) for pattern in patterns
    )
    return Inputs.from_files(working_directory / path for path in chain(patterns, *matches))
