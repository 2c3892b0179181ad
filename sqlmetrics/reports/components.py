"""The parts that a report's sections consist of."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlmetrics.charts.base import Spec
from sqlmetrics.output.result_view import Record, ResultView

MAX_TABLE_ROWS = 500


@dataclass(frozen=True)
class Chart:
    title: str
    spec: Spec
    # A legend of models is in the section's HTML instead, where it can wrap on a narrow screen.
    has_legend: bool = False

    @property
    def embedded_spec(self) -> Spec:
        if self.has_legend:
            return self.spec
        return self.spec | {"config": self.spec["config"] | {"legend": {"disable": True}}}


@dataclass(frozen=True)
class Table:
    """A table's rows and column names, in display order. Metrics include intervals and baselines."""

    name: str
    rows: Sequence[Record]
    key_columns: Sequence[str]
    metric_columns: Sequence[str]
    # Counts come last, since a phone shows only the first columns.
    other_columns: Sequence[str]
    # Says which rows are omitted.
    footnote: str = ""

    @classmethod
    def from_view(
        cls,
        name: str,
        view: ResultView,
        rows: Sequence[Record],
        first_metric: str | None = None,
        count_columns: Sequence[str] = ("n", "n_skipped"),
        footnote: str = "",
    ) -> Table:
        """Omit the counts that are 0 in all `rows`."""
        counts = [column for column in count_columns if any(row[column] for row in rows)]
        metrics = sorted(view.metrics, key=lambda metric: metric != first_metric)
        keys = [*view.group_columns, *view.row_keys]
        return cls(name, rows, keys, metrics, counts, footnote)


@dataclass(frozen=True)
class Section:
    title: str
    description: str
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
    has_legend: bool = False
    # Sentences that state the section's result.
    findings: Sequence[str] = ()
