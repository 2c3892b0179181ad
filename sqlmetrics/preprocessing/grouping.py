"""The key columns of a summary, joins on them, and totals over them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics import stored_format
from sqlmetrics.templating import (
    IS_DISTRIBUTED,
    Condition,
    Conjunction,
    Cte,
    ForEach,
    Granularity,
    Identifier,
    IntegerLiteral,
    Names,
    OptionExpression,
    SqlNode,
    When,
)
from sqlmetrics.templating import operators as op
from sqlmetrics.templating.expressions import Operand


def build_group_key(column: Operand[Any]) -> Identifier:
    """Return the name that a `by` column has within a query."""
    return Identifier(column, stored_format.GROUP_PREFIX)


@dataclass(frozen=True)
class Keys:
    """A list of key columns. `map_keys(function)` applies a function to each one's identifier."""

    map_keys: Callable[[Callable[[Identifier], SqlNode]], SqlNode]

    @classmethod
    def from_name(cls, name: str, condition: Condition) -> Keys:
        return cls(lambda function: When(condition, function(Identifier(name, is_quoted=False))))

    @classmethod
    def from_list(cls, names: OptionExpression[Names], prefix: str) -> Keys:
        return cls(
            lambda function: ForEach(names, lambda name, _: function(Identifier(name, prefix)))
        )

    def __add__(self, other: Keys) -> Keys:
        return Keys(lambda function: [self.map_keys(function), other.map_keys(function)])

    @property
    def columns(self) -> SqlNode:
        return self.map_keys(lambda key: key)

    def qualify_columns(self, table: str) -> SqlNode:
        return self.map_keys(lambda key: key.with_table(table))

    def match_rows(self, left: str, right: str) -> SqlNode:
        """Return a join condition under which NULL keys match."""
        return Conjunction(
            self.map_keys(
                lambda key: t"{key.with_table(left)} IS NOT DISTINCT FROM {key.with_table(right)}"
            )
        )


@dataclass(frozen=True)
class Grouping:
    columns: OptionExpression[Names]
    grain: OptionExpression[str]
    has_model_key: Condition

    @property
    def has_periods(self) -> Condition:
        return opt.DATE.is_given & ~op.equals(self.grain, "all")

    @property
    def source_keys(self) -> Keys:
        """The keys that come from the source's columns, apart from the model."""
        groups = Keys.from_list(self.columns, stored_format.GROUP_PREFIX)
        return groups + Keys.from_name(stored_format.PERIOD, opt.DATE.is_given)

    @property
    def row_keys(self) -> Keys:
        """The keys of a group before totals are added."""
        return Keys.from_name(stored_format.MODEL, self.has_model_key) + self.source_keys

    @property
    def keys(self) -> Keys:
        return self.row_keys + Keys.from_name("rollup_level", opt.TOTALS.is_given)

    def add_totals(
        self, rows: SqlNode, name: str, granularity: Granularity = Granularity.SUMMARY
    ) -> SqlNode:
        """Repeat `rows` for each rollup level, with NULL for the keys that the level sums over.

        Grouping the result by `keys` then merges the totals, whatever the rows contain.
        """
        depth = IntegerLiteral(
            op.add(op.count_items(self.columns), op.select(self.has_periods, 1, 0))
        )

        def mask_key(key: SqlNode, index: SqlNode) -> SqlNode:
            return t"CASE WHEN rollup_level + {index} <= {depth} THEN {key} END AS {key}"

        keys = [
            ForEach(
                self.columns,
                lambda column, index: mask_key(build_group_key(column), IntegerLiteral(index)),
            ),
            When(self.has_periods, mask_key(stored_format.PERIOD, depth)),
        ]
        query = t"SELECT * REPLACE ({keys}) FROM {rows} CROSS JOIN RANGE({depth} + 1) AS levels(rollup_level)"
        totals = Cte(
            f"{name}_with_totals", "One copy of each row per rollup level.", query, granularity
        )
        return When(opt.TOTALS.is_given, totals, rows)


def hint_low_cardinality(query: SqlNode) -> SqlNode:
    """Return the same rows in a form that DuckDB estimates to be few.

    Without statistics, as on files and frames, it expects one group per row. A join would then
    build its hash table on the rows instead of the groups.
    """
    repacked = t"SELECT item.* FROM (SELECT UNNEST(LIST(summary_row)) AS item FROM ({query}) AS summary_row)"
    return When(IS_DISTRIBUTED, query, repacked)
