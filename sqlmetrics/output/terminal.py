"""Results as terminal tables, at most `WIDTH` characters wide, with each baseline beside its metric."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from sqlmetrics.inference.distributions import DEFAULT_CONFIDENCE_LEVEL
from sqlmetrics.metrics.base import ERROR_SUFFIX, Metric
from sqlmetrics.output import changes
from sqlmetrics.output.result_view import (
    Record,
    ResultView,
    Total,
    is_better_than_baseline,
    list_group_labels,
)
from sqlmetrics.output.text import (
    escape_control_characters,
    format_error_bound,
    format_label,
    format_rounded,
)
from sqlmetrics.queries.verdicts import REFERENCE_VERDICT

WIDTH = 100
_COLUMN_GAP = 2
_MAX_KEY_WIDTH = 40
_NO_GAIN_MARKER = "!"
_MAX_MATRIX_LABELS = 50
_MAX_CHANGE_SEGMENTS = 10
_HIDDEN_IF_ZERO = ("n_skipped", "n_unpaired")
_VERDICT_STYLES = {
    "better": "bold green",
    "worse": "bold red",
    "unclear": "dim",
    "higher": "bold",
    "lower": "bold",
    REFERENCE_VERDICT: "dim",
}


@dataclass
class _Column:
    header: Text
    cells: list[Text] = field(default_factory=list)
    # A key column identifies the rows. Its text wraps at `_MAX_KEY_WIDTH`.
    is_key: bool = False

    @property
    def width(self) -> int:
        max_width = max(
            line.cell_len for text in (self.header, *self.cells) for line in text.split()
        )
        return min(max_width, _MAX_KEY_WIDTH) if self.is_key else max_width


def _build_label(value: object) -> Text:
    return Text(
        format_label(value), "dim italic" if value is None else "bold" * isinstance(value, Total)
    )


def _format_number(value: object) -> str:
    if value is None:
        return "-"
    return format_rounded(value) if isinstance(value, float) else f"{value:,}"


def _format_interval(row: Record, name: str) -> str:
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    return "[-]" if low is None else f"[{_format_number(low)}, {_format_number(high)}]"


def _build_metric_column(view: ResultView, metric: Metric, rows: Sequence[Record]) -> _Column:
    name, baseline_column = metric.name, f"baseline_{metric.name}"
    cells = []
    for row in rows:
        pair = (row[name], row.get(baseline_column))
        has_no_gain = is_better_than_baseline(metric, *pair, view.has_constant_baseline) is False
        text = _NO_GAIN_MARKER * has_no_gain + _format_number(row[name])
        cells.append(Text.assemble((text, "bold red" * has_no_gain)))

    def append_aligned(texts: list[str], style: str) -> None:
        width = max(map(len, texts))
        for cell, text in zip(cells, texts, strict=True):
            cell.append(f" {text.rjust(width)}", style)

    if rows and f"{name}_low" in rows[0]:
        append_aligned([_format_interval(row, name) for row in rows], "cyan")
    if rows and baseline_column in rows[0]:
        append_aligned([f"({_format_number(row[baseline_column])})" for row in rows], "dim")
    return _Column(Text(name), cells)


def _build_group_cells(row: Record, group_columns: Sequence[str]) -> list[Text]:
    return [_build_label(value) for value in list_group_labels(row, group_columns)]


def _build_tables(keys: list[_Column], blocks: list[list[_Column]], width: int) -> Iterator[Table]:
    """Distribute `blocks` of columns over tables that fit in `width` and each repeat `keys`.

    A block is split only if it is too wide for a table of its own.
    """
    available_width = width - sum(column.width + _COLUMN_GAP for column in keys) + _COLUMN_GAP

    def can_fit(columns: list[_Column]) -> bool:
        return sum(column.width + _COLUMN_GAP for column in columns) <= available_width

    table_columns: list[list[_Column]] = [[]]
    for block in blocks:
        for adjacent_columns in [block] if can_fit(block) else [[column] for column in block]:
            if table_columns[-1] and not can_fit(table_columns[-1] + adjacent_columns):
                table_columns.append([])
            table_columns[-1] += adjacent_columns
    for value_columns in table_columns:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
        for column in keys:
            table.add_column(column.header, overflow="fold", max_width=_MAX_KEY_WIDTH)
        for column in value_columns:
            table.add_column(column.header, justify="right", no_wrap=True)
        for cells in zip(*(column.cells for column in keys + value_columns), strict=True):
            table.add_row(*cells)
        yield table


def _build_count_columns(names: Sequence[str], rows: Sequence[Record]) -> list[_Column]:
    visible_names = [
        name for name in names if name not in _HIDDEN_IF_ZERO or any(row[name] for row in rows)
    ]
    return [
        _Column(
            Text(name),
            [Text("" if row[name] is None else _format_number(row[name])) for row in rows],
        )
        for name in visible_names
    ]


def _build_key_columns(view: ResultView, row_keys: Sequence[str]) -> list[_Column]:
    names = [name for name in view.group_columns if name != "rollup_level"]
    cells = [_build_group_cells(row, view.group_columns) for row in view.rows]
    return [
        *(
            _Column(_build_label(name), [row[index] for row in cells], True)
            for index, name in enumerate(names)
        ),
        # Not rounded, since users copy a threshold into the `threshold` option.
        *(
            _Column(Text(key), [_build_label(row[key]) for row in view.rows], True)
            for key in row_keys
        ),
    ]


def _build_number_column(header: str, name: str, rows: Sequence[Record]) -> _Column:
    return _Column(Text(header), [Text(_format_number(row[name])) for row in rows])


def _build_error_column(name: str, rows: Sequence[Record]) -> _Column:
    cells = ["-" if row[name] is None else format_error_bound(row[name]) for row in rows]
    return _Column(Text(name), [Text(cell) for cell in cells])


def _build_p_value_column(rows: Sequence[Record]) -> _Column:
    def format_p_value(p: float | None) -> str:
        return "-" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"

    return _Column(Text("p_value"), [Text(format_p_value(row["p_value"])) for row in rows])


def _describe_tests(view: ResultView) -> str:
    level = f"{(view.confidence_level or DEFAULT_CONFIDENCE_LEVEL) * 100:g}%"
    return f"Intervals are at {level}. Verdicts are adjusted for the number of comparisons."


def _build_comparison_tables(view: ResultView, width: int) -> Iterator[RenderableType]:
    rows = view.rows
    intervals = [Text(_format_interval(row, "difference"), "cyan") for row in rows]
    verdicts = [Text(row["verdict"], _VERDICT_STYLES[row["verdict"]]) for row in rows]
    test_columns = [
        _build_number_column("value", "value", rows),
        _build_number_column("champion", "champion_value", rows),
        _build_number_column("difference", "difference", rows),
        _Column(Text("interval"), intervals),
        _build_p_value_column(rows),
        _Column(Text("verdict"), verdicts),
    ]
    counts = _build_count_columns(["n", "n_unpaired"], rows)
    yield from _build_tables(
        _build_key_columns(view, ["model", "metric"]), [counts, test_columns], width
    )
    notes = _describe_tests(view)
    yield Text(f"The champion is {escape_control_characters(rows[0]['champion'])}. {notes}", "dim")


def _build_contrast_column(name: str, rows: Sequence[Record]) -> _Column:
    """Return the difference or the ratio with its interval, which the reference's own row omits."""

    def round_values(row: Record) -> Record:
        # Beside values with three decimals, a difference near 0 needs no scientific notation.
        is_rounded = abs(row["reference_value"] or 0) >= 0.01
        return {
            key: round(row[key], 3) if is_rounded and row[key] else row[key]
            for key in (name, f"{name}_low", f"{name}_high")
        }

    texts = [
        (_format_number(row[name]), _format_interval(row, name)) for row in map(round_values, rows)
    ]
    width = max(len(interval) for _, interval in texts)
    cells = [
        Text()
        if row["verdict"] == REFERENCE_VERDICT
        else Text.assemble(f"{value} ", (interval.rjust(width), "cyan"))
        for row, (value, interval) in zip(rows, texts, strict=True)
    ]
    return _Column(Text(name), cells)


def _build_group_comparison_tables(view: ResultView, width: int) -> Iterator[RenderableType]:
    for metric in view.metrics:
        if not (rows := [row for row in view.rows if row["metric"] == metric]):
            continue
        keys = _build_key_columns(replace(view, rows=rows), ["group_value"])
        keys[-1].header = Text("group")
        counts = [name for name in ("n", "n_skipped", "n_clusters") if name in rows[0]]
        verdicts = [Text(row["verdict"], _VERDICT_STYLES[row["verdict"]]) for row in rows]
        blocks = [
            _build_count_columns(counts, rows),
            [
                _build_number_column("value", "value", rows),
                *(_build_contrast_column(name, rows) for name in ("difference", "ratio")),
                _build_p_value_column(rows),
                _Column(Text("verdict"), verdicts),
            ],
        ]
        first_table, *other_tables = _build_tables(keys, blocks, width)
        yield Group(Text(metric + " per row" * (metric == "cost"), "bold"), first_table)
        yield from other_tables
    reference = format_label(view.rows[0]["reference"])
    yield Text(f"The reference is {reference}.\n{_describe_tests(view)}", "dim")


def _build_segment_tables(view: ResultView, width: int) -> Iterator[RenderableType]:
    rows, (metric,) = view.rows, view.metrics.values()
    headers = (
        {
            f"champion_{metric.name}": "champion",
            "difference": "difference",
            "rest_difference": "in the rest",
        }
        if "difference" in view.columns
        else {f"rest_{metric.name}": "the rest"}
    )
    columns = [
        *_build_count_columns([name for name in ("n", "n_clusters") if name in view.columns], rows),
        _build_metric_column(view, metric, rows),
        *(_build_number_column(header, name, rows) for name, header in headers.items()),
        *_build_count_columns(["excess_errors"], rows),
        _build_p_value_column(rows),
    ]
    keys = [name for name in view.row_keys if name in view.columns]
    yield from _build_tables(_build_key_columns(view, keys), [columns], width)


def _build_metric_tables(view: ResultView, width: int) -> Iterator[RenderableType]:
    keys = _build_key_columns(view, view.row_keys)
    patterns = ("{}", "baseline_{}", "{}_low", "{}_high")
    metric_names = {pattern.format(metric) for metric in view.metrics for pattern in patterns}
    excluded_names = {*metric_names, *view.group_columns, *view.row_keys}
    errors = [name for name in view.columns if name in {m + ERROR_SUFFIX for m in metric_names}]
    counts = [name for name in view.columns if name not in {*excluded_names, *errors}]
    metrics = [_build_metric_column(view, metric, view.rows) for metric in view.metrics.values()]
    bounds = [_build_error_column(name, view.rows) for name in errors]
    blocks = [_build_count_columns(counts, view.rows), metrics, bounds]
    yield from _build_tables(keys, blocks, width)


def _group_rows(view: ResultView, rows: Sequence[Record]) -> dict[str, list[Record]]:
    grouped = groupby(rows, lambda row: repr([row[name] for name in view.group_columns]))
    return {key: list(members) for key, members in grouped}


def _build_group_heading(view: ResultView, row: Record, row_count: int, skipped_count: int) -> Text:
    cells = zip(view.group_columns, _build_group_cells(row, view.group_columns), strict=False)
    labels = [
        Text.assemble((escape_control_characters(name) + " ", "dim"), cell, style="bold")
        for name, cell in cells
    ]
    skipped = f", {skipped_count:,} skipped" if skipped_count else ""
    return Text("  ").join(
        [*labels, Text(f"{row_count:,} row{'s' * (row_count != 1)}{skipped}", "dim")]
    )


def _build_class_tables(view: ResultView, width: int) -> Iterator[RenderableType]:
    footers = _group_rows(view, view.footer)
    for key, classes in _group_rows(view, view.rows).items():
        first, averages = classes[0], footers.get(key, [])
        heading = _build_group_heading(view, first, first["n"], first["n_skipped"])
        if not first["n"]:
            yield heading
            continue
        titles = [_build_label(row["class"]) for row in classes]
        titles += [Text(f"{row['class']} avg", "bold") for row in averages]
        rows = [*classes, *averages]
        values = [_build_metric_column(view, metric, rows) for metric in view.metrics.values()]
        blocks = [values, _build_count_columns(["support"], rows)]
        first_table, *other_tables = _build_tables(
            [_Column(Text("class"), titles, True)], blocks, width
        )
        yield Group(heading, first_table)
        yield from other_tables


def _build_confusion_tables(view: ResultView, width: int) -> Iterator[RenderableType]:
    count_name = (
        "weight" if "weight" in view.columns and "weight" not in view.group_columns else "n"
    )
    for cells in _group_rows(view, view.rows).values():
        totals = (sum(row[name] for row in cells) for name in ("n", "n_skipped"))
        heading = _build_group_heading(view, cells[0], *totals)
        counts = {(row["actual"], row["predicted"]): row[count_name] for row in cells if row["n"]}
        if not counts:
            yield heading
            continue
        labels = sorted({label for pair in counts for label in pair}, key=lambda x: (x is None, x))
        if len(labels) > _MAX_MATRIX_LABELS or view.omitted_row_count:
            # List the pairs instead: the matrix would be too wide, or show truncated pairs as 0.
            label_columns = [
                _Column(Text(name), [_build_label(pair[index]) for pair in counts], True)
                for index, name in enumerate(("actual", "predicted"))
            ]
            count_column = _Column(
                Text(count_name), [Text(_format_number(count)) for count in counts.values()]
            )
            yield Group(heading, *_build_tables(label_columns, [[count_column]], width))
            continue
        columns = [_Column(_build_label(predicted)) for predicted in labels]
        for column, predicted in zip(columns, labels, strict=True):
            for actual in labels:
                if (actual, predicted) in counts:
                    style = "bold green" * (actual == predicted)
                    column.cells.append(Text(_format_number(counts[actual, predicted]), style))
                else:
                    column.cells.append(Text("0", "dim"))
        actual_column = _Column(
            Text("actual \\ predicted", "dim"), [_build_label(x) for x in labels], True
        )
        first_table, *other_tables = _build_tables([actual_column], [columns], width)
        yield Group(heading, first_table)
        yield from other_tables


def _build_change_table(segments: Sequence[Record], decimals: int, width: int) -> Iterator[Table]:
    rows = changes.list_largest_segments(segments, _MAX_CHANGE_SEGMENTS)

    def build_column(header: str, name: str) -> _Column:
        is_signed = name.endswith("effect")
        texts = (changes.format_value(row.get(name), decimals, is_signed=is_signed) for row in rows)
        return _Column(Text(header), list(map(Text, texts)))

    verdicts = [row.get("verdict", "") for row in rows]
    columns = [
        *_build_count_columns(["n_before", "n_after"], rows),
        *(build_column(period, f"value_{period}") for period in ("before", "after")),
        *(build_column(effect, f"{effect}_effect") for effect in ("mix", "rate")),
        _build_p_value_column([{"p_value": row.get("p_value")} for row in rows]),
        _Column(Text("verdict"), [Text(v, _VERDICT_STYLES.get(v, "bold")) for v in verdicts]),
    ]
    key = _Column(_build_label(segments[0]["column_name"]), [Text(r["label"]) for r in rows], True)
    yield from _build_tables([key], [columns], width)


def _build_change_tables(view: ResultView, width: int) -> Iterator[RenderableType]:
    (metric,) = view.metrics
    for rows in _group_rows(view, view.rows).values():
        first, decimals = rows[0], changes.count_decimals(rows)
        heading = _build_group_heading(view, first, first["n"], first["n_skipped"])
        yield Text.assemble(
            (changes.describe_change(metric, first, decimals), "bold"), "  ", heading
        )
        for segments in changes.split_columns(rows):
            yield from _build_change_table(segments, decimals, width)
    notes = (
        "mix: from the segment's share of the rows. rate: from its own value, which p_value tests.\n"
        "Each table's effects add up to the change. Verdicts are adjusted for the number of segments."
    )
    yield Text(notes, "dim")


def _build_legend(view: ResultView) -> Iterator[Text]:
    if view.omitted_row_count:
        yield Text(f"... and {view.omitted_row_count:,} more rows.", "dim")
    if view.legend:
        yield Text(view.legend, "dim")
    pairs = [
        (metric, row[name], row[f"baseline_{name}"])
        for name, metric in view.metrics.items()
        if f"baseline_{name}" in view.columns
        for row in (*view.rows, *view.footer)
    ]
    if view.confidence_level and view.query_name not in ("compare", "compare_groups"):
        yield Text(f"In square brackets: the {view.confidence_level * 100:g}% interval.", "dim")
    if not pairs:
        return
    baselines = dict.fromkeys(
        "the class prior"
        if metric.score_input
        else escape_control_characters(view.baseline_description)
        for metric, _, _ in pairs
    )
    notes = [
        f"In {'round ' * bool(view.confidence_level)}brackets: the baseline, {' or '.join(baselines)}."
    ]
    if any(is_better_than_baseline(*pair, view.has_constant_baseline) is False for pair in pairs):
        notes.append(f"{_NO_GAIN_MARKER} does not beat it.")
    if any(None in pair for pair in pairs):
        notes.append("- is undefined.")
    line = "  ".join(notes)
    yield Text(line if len(line) <= WIDTH else line.replace("  ", "\n", 1), "dim")


def render_tables(view: ResultView, console: Console) -> None:
    width = min(console.width, WIDTH)
    builders = {
        "confusion": _build_confusion_tables,
        "classes": _build_class_tables,
        "compare": _build_comparison_tables,
        "compare_groups": _build_group_comparison_tables,
        "segments": _build_segment_tables,
        "explain_change": _build_change_tables,
    }
    build_layout = builders.get(view.query_name, _build_metric_tables)
    if not view.rows:
        is_segments = view.query_name == "segments"
        reference = "champion" if "difference" in view.columns else "rest"
        message = (
            f"No segment is clearly worse than the {reference}." if is_segments else "No rows."
        )
        console.print(Text("\n".join(filter(None, [message, view.legend]))), width=width)
        return
    legend = [Group(*lines)] if (lines := list(_build_legend(view))) else []
    for index, renderable in enumerate([*build_layout(view, width), *legend]):
        if index:
            console.print()
        console.print(renderable, width=width)


def _record_tables(view: ResultView) -> Console:
    console = Console(file=io.StringIO(), width=WIDTH, record=True, force_jupyter=False)
    render_tables(view, console)
    return console


def render_text(view: ResultView) -> str:
    return _record_tables(view).export_text().rstrip()


def render_html(view: ResultView) -> str:
    template = '<pre style="line-height: 1.3">{code}</pre>'
    return _record_tables(view).export_html(inline_styles=True, code_format=template)
