"""Every query through every interface, against a bare scan, hand-written SQL and the fastest library."""

import io
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import duckdb
import pandas as pd

from benchmarks import harness
from benchmarks.matrix import polars_peers, sql_peers
from benchmarks.matrix.cases import BASE_CASES, build_variations
from benchmarks.matrix.sources import build_source_opener, create_warehouse
from sqlmetrics.queries.catalog import get_query
from sqlmetrics.readers.files import is_file

_TIME_BUDGET_SECONDS = 0.3
_INTERFACES = ("Python", "SQL", "CLI")
_HEADER = """
| {query_name} | Python | SQL | CLI | Bare scan | By hand | Speed-up | Library | Speed-up |
|---|--:|--:|--:|--:|--:|--:|--:|--:|"""


def _run_cli(case, source, warehouse):
    def format_flag(name, value):
        return f"--{name}={','.join(map(str, value)) if isinstance(value, list) else value}"

    command = [
        Path(sys.executable).with_name("sqlmetrics"), case.function_name, source.name, "--format=csv",
        *(format_flag(*argument) for argument in case.build_arguments().items()),
        *([] if is_file(source.name) else ["--db", warehouse]),
    ]  # fmt: skip
    return subprocess.run(command, check=True, capture_output=True).stdout


def _build_macro_call(macro, case, source, rows):
    """A macro has no `labels` option, so the label join is a CTE."""
    arguments = {
        name: value
        for name, value in case.build_arguments().items()
        if name not in ("labels", "key")
    }
    argument_list = ", ".join(f'"{name}" := {value!r}' for name, value in arguments.items())
    if case.has_label_join:
        joined = f"SELECT {', '.join(case.columns)} FROM {rows}"
        return f"WITH joined AS ({joined}) FROM {macro}('joined', {argument_list})"
    return f"FROM {macro}('{source}', {argument_list})"


def _list_implementations(case, open_source, db, warehouse):
    """Yield each implementation's name, and a function that runs it and returns its result."""
    source = open_source(case.source)
    rows, labels = f"'{source.name}'", []
    if case.has_label_join:
        rows, labels = f"{rows} LEFT JOIN outcomes USING (id)", [case.actual]

    def read_polars_rows():
        predictions = source.read_polars([name for name in case.columns if name not in labels])
        if not labels:
            return predictions
        joined = predictions.join(
            open_source("outcomes").read_polars(["id", *labels]), on="id", how="left"
        )
        return joined.collect(engine="streaming").lazy()

    def run_polars(implementation):
        return polars_peers.run_implementation(implementation, case, read_polars_rows())

    def build_sql_runner(query):
        return lambda: db.execute(query).df()

    is_table = source.api_argument is source.name and not is_file(source.name)
    yield "Python", lambda: case.run_query(source.api_argument, db if is_table else None).df()
    if macro := get_query(case.function_name).macro_name:
        yield "SQL", build_sql_runner(_build_macro_call(macro, case, source.name, rows))
    if source.api_argument is source.name:
        yield "CLI", partial(_run_cli, case, source, warehouse)
    hashes = ", ".join(f"max(hash({column}))" for column in case.columns)
    yield "scan", build_sql_runner(f"SELECT {hashes} FROM {rows}")
    for query in sql_peers.build_queries(case, rows):
        yield "handwritten", build_sql_runner(query)
    for library, implementation in polars_peers.list_implementations(case):
        yield library, partial(run_polars, implementation)


def _verify_results(case, names, results):
    for name, result in zip(names[1:], results[1:], strict=True):
        if name == "CLI":
            result = pd.read_csv(io.BytesIO(result))
        keys = ["segment"] if case.query_name == "segments" else case.result_keys
        if name in _INTERFACES:
            result = result[list(dict.fromkeys([*keys, *results[0].select_dtypes("number")]))]
        if name in _INTERFACES or (name != "scan" and case.query_name != "segments"):
            harness.assert_same_values(results[0], result, keys, name, 1e-6)


def _benchmark_case(title, case, implementations):
    names, functions = zip(*implementations, strict=True)
    times = harness.measure_best_times(
        functions, partial(_verify_results, case, names), _TIME_BUDGET_SECONDS
    )
    seconds = dict(sorted(zip(names, times, strict=True), key=lambda entry: -entry[1]))
    library = min(seconds.keys() - {*_INTERFACES, "scan", "handwritten"}, key=seconds.get)

    def format_ms(name):
        return f"{1000 * seconds[name]:,.0f}" if name in seconds else ""

    def format_speedup(name):
        if name not in seconds:
            return ""
        ratio = seconds[name] / seconds["Python"]
        return f"{ratio:.2f}x" if ratio >= 1 else f"**{ratio:.2f}x**"

    library_suffix = f" ({library})" * (library != "Polars")
    cells = [
        title,
        *map(format_ms, (*_INTERFACES, "scan", "handwritten")),
        format_speedup("handwritten"),
    ]
    cells += [format_ms(library) + library_suffix, format_speedup(library)]
    print(f"| {' | '.join(cells)} |", flush=True)


def run_suite(connection, directory):
    row_count = connection.table("predictions").shape[0] // 2
    sizes = {1_000: "tiny", 100_000: "small", row_count: "base", 20 * row_count: "large"}
    selected_cases = [
        (base_case.query_name, title, case)
        for base_case in BASE_CASES
        for title, case in build_variations(base_case, sizes).items()
        if re.search(harness.CASE_PATTERN, f"{base_case.query_name}, {title}")
    ]
    warehouse = directory / "matrix.duckdb"
    used_sources = {case.source for *_, case in selected_cases}
    used_sizes = {size: table for size, table in sizes.items() if table in used_sources}
    create_warehouse(warehouse, row_count, used_sizes)
    with duckdb.connect(warehouse, read_only=True) as db:
        db.execute("SET enable_progress_bar = false")
        open_source, heading = build_source_opener(db, directory), None
        for query_name, title, case in selected_cases:
            if query_name != heading:
                print(_HEADER.format(query_name=(heading := query_name)))
            _benchmark_case(
                title, case, list(_list_implementations(case, open_source, db, warehouse))
            )
    warehouse.unlink()
