"""The *candidates* of a segment search: each level of a column, and each pair of levels.

A candidate is the level `first_level` of the column whose index is `first`, and optionally the level
`second_level` of the column `second`. The index 0 means no column. The candidates with equal `first`
and `second` partition a model's rows, and are each other's *siblings*.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from sqlmetrics.templating import Branch, Case, Conjunction, SqlNode, UnionAll


def sum_columns(names: Sequence[str]) -> SqlNode:
    return [f"SUM({name}) AS {name}" for name in names]


@dataclass(frozen=True)
class Candidates:
    # The key columns that hold each searched column's level.
    levels: Sequence[SqlNode]
    # Whether the set of all rows is a candidate too.
    includes_all_rows: bool = False
    # The column that names a row's model, if there may be several. Each has its own candidates.
    model_keys: tuple[str, ...] = ()

    @property
    def sibling_keys(self) -> tuple[str, ...]:
        return (*self.model_keys, "first", "second")

    def match_models(self, left: str, right: str) -> SqlNode:
        return Conjunction([f"{left}.{key} = {right}.{key}" for key in self.model_keys])

    @property
    def _partitions(self) -> dict[tuple[int, int], list[SqlNode]]:
        """The key columns by `first` and `second`."""
        indexes = range(1, len(self.levels) + 1)
        singles = [(index, 0) for index in (*[0] * self.includes_all_rows, *indexes)]
        return {
            pair: [self.levels[index - 1] for index in pair if index]
            for pair in (*singles, *combinations(indexes, 2))
        }

    def _build_id(self, first: int, second: int) -> SqlNode:
        return t"HASH({first}, {second}, {self.model_keys}, {self._partitions[first, second]})"

    def sum_totals(self, totals: SqlNode, names: Sequence[str]) -> SqlNode:
        """Return a query with each candidate's `id`, columns and levels, and the sums of `names`."""
        queries = []
        for (first, second), keys in self._partitions.items():
            first_level, second_level, *_ = (*keys, "NULL", "NULL")
            # Grouped first, so that only a few levels are converted to text.
            queries.append(
                t"""SELECT {self._build_id(first, second)} AS id, {self.model_keys},
                {first} AS first, CAST({first_level} AS VARCHAR) AS first_level,
                {second} AS second, CAST({second_level} AS VARCHAR) AS second_level, {names}
                FROM (SELECT {self.model_keys}, {keys}, {sum_columns(names)} FROM {totals} GROUP BY ALL)"""
            )
        return UnionAll(queries)

    def repeat_rows(self, rows: SqlNode, subset: SqlNode = None) -> SqlNode:
        """Return a query with each of `rows` once per candidate that it is in, and that one's `id`.

        With `subset`, a relation of candidates, only those are included.
        """
        ids = Case(
            [
                Branch(t"first = {first} AND second = {second}", self._build_id(first, second))
                for first, second in self._partitions
            ]
        )
        if subset is None:
            first_columns, second_columns = (
                [str(pair[position]) for pair in self._partitions] for position in (0, 1)
            )
            partitions = (
                t"SELECT UNNEST([{first_columns}]) AS first, UNNEST([{second_columns}]) AS second"
            )
        else:
            partitions = t"SELECT DISTINCT first, second FROM {subset}"
        query = t"SELECT scored.*, {ids} AS id FROM {rows} AS scored CROSS JOIN ({partitions})"
        if subset is None:
            return query
        return t"SELECT * FROM ({query}) WHERE id IN (SELECT id FROM {subset})"
