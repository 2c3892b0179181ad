"""From a long table, which has a row per model and key, to rows with the champion's prediction too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.preprocessing.columns import SourceColumn
from sqlmetrics.preprocessing.keys import format_key, is_complete_key
from sqlmetrics.preprocessing.label_join import LABELLED_ROWS
from sqlmetrics.preprocessing.messages import join_values, truncate_value
from sqlmetrics.templating import (
    Condition,
    Conjunction,
    Cte,
    ForEach,
    Granularity,
    Identifier,
    OptionExpression,
    SqlNode,
    StringLiteral,
    UnionAll,
    When,
)
from sqlmetrics.templating import operators as op

_MAX_MODELS_LISTED = 30
_KEYS = ForEach(opt.KEY, lambda column, _: SourceColumn(column).value)


def _match_keys(table: str, prefix: str = "") -> SqlNode:
    return ForEach(
        opt.KEY,
        lambda column, _: (
            t"{SourceColumn(column).nan_as_null} = {Identifier(column, prefix, table)}"
        ),
    )


@dataclass(frozen=True, eq=False)
class LongTable:
    model_column: OptionExpression[Any]
    champion: opt.Option[Any]
    # False if the champion is a baseline, which has no rows.
    joins_champion: Condition
    # The columns to add from the champion's rows. Each is omitted where its name is NULL.
    champion_columns: Sequence[SourceColumn]

    @property
    def _model_name(self) -> SqlNode:
        return t"CAST({SourceColumn(self.model_column).value} AS VARCHAR)"

    @cached_property
    def _model_rows(self) -> Cte:
        query = t"SELECT * FROM {LABELLED_ROWS} AS source WHERE {Identifier(self.model_column)} IS NOT NULL"
        return Cte("model_rows", "The rows that name a model.", query, Granularity.ROWS)

    def _map_champion_columns(self, build_value: Callable[[SourceColumn], SqlNode]) -> SqlNode:
        return [
            When(op.is_not_null(column.name), t"{build_value(column)} AS {Identifier(column.name)}")
            for column in self.champion_columns
        ]

    @cached_property
    def rows(self) -> SqlNode:
        rows, model = self._model_rows, Identifier(self.model_column)
        is_champion = t"{self._model_name} = {self.champion.parameter}"
        keys = ForEach(
            opt.KEY,
            lambda column, _: t"{SourceColumn(column).value} AS {Identifier(column, 'key_')}",
        )
        # Grouped, so that a duplicate key is reported and multiplies no rows.
        champions = t"""SELECT {keys},
            {self._map_champion_columns(lambda c: t"ANY_VALUE({SourceColumn(c.original).value})")}
            FROM {rows} AS source WHERE {is_champion} GROUP BY ALL"""
        # Spark moves a replaced column to the end, so both halves of the union replace it.
        challengers = t"""SELECT source.* REPLACE ({model.with_table("source")} AS {model}),
            {self._map_champion_columns(lambda c: Identifier(c.name, table="champion"))}
            FROM {rows} AS source LEFT JOIN ({champions}) AS champion
            ON {Conjunction(_match_keys("champion", "key_"))} WHERE NOT {is_champion}"""
        # A champion's row that a challenger lacks counts as an unpaired row of that challenger.
        is_paired = Conjunction(
            [_match_keys("paired"), t"{model.with_table('paired')} = challengers.name"]
        )
        unpaired = t"""SELECT source.* REPLACE (challengers.name AS {model}),
            {self._map_champion_columns(lambda _: "NULL")}
            FROM {rows} AS source
            CROSS JOIN (SELECT DISTINCT {model} AS name FROM {rows} AS source WHERE NOT {is_champion}) AS challengers
            ANTI JOIN {rows} AS paired ON {is_paired} WHERE {is_champion}"""
        description = "Each challenger's rows, with the champion's prediction for the same key."
        return When(
            self.joins_champion,
            Cte("paired_rows", description, UnionAll([challengers, unpaired]), Granularity.ROWS),
            rows,
        )

    @property
    def errors(self) -> SqlNode:
        """Scalar subqueries with a message for an unknown champion or an invalid key."""
        names = Cte(
            "model_names",
            "Validation: the distinct models.",
            t"SELECT DISTINCT {self._model_name} AS name FROM {self._model_rows} AS source",
        )
        no_champion = op.format_text(
            f"No row belongs to the {self.champion} '{{}}'. The models are: ", self.champion
        )
        ambiguous = (
            f"A model is named baseline. To make it the {self.champion}, set {opt.BASELINE} to none. "
            "To compare with a fitted baseline, filter that model out."
        )
        name_error = When(
            self.joins_champion,
            t"""CASE WHEN NOT BOOL_OR(name = {self.champion.parameter}) THEN {StringLiteral(no_champion)}
            || {join_values("LIST(name)", _MAX_MODELS_LISTED)} || '.' END""",
            t"CASE WHEN BOOL_OR(name = 'baseline') THEN {StringLiteral(ambiguous)} END",
        )
        key_error = t"(SELECT message FROM {self._build_key_errors()})"
        return [t"(SELECT {name_error} FROM {names})", When(self.joins_champion, key_error)]

    def _build_key_errors(self) -> Cte:
        advice = f". Add columns to {opt.KEY} until it is unique within a model"
        duplicate_advice = When(
            opt.LABELS.is_given & ~opt.LABELS_KEY.is_given,
            StringLiteral(
                f"{advice}, and name the columns that join {opt.LABELS} in {opt.LABELS_KEY}."
            ),
            StringLiteral(f"{advice}."),
        )
        formatted_key = format_key(opt.KEY)
        conflict_advice = StringLiteral(
            f" have different actual values, so {opt.KEY} does not identify one case."
        )
        weight_advice = StringLiteral(
            f" differ in {opt.WEIGHT} or {opt.COUNT}, and a pair has only one. Make them equal."
        )
        sample_weight, row_count = (
            When(option.is_given, SourceColumn(option).as_double, "1")
            for option in (opt.WEIGHT, opt.COUNT)
        )
        # As a FLOAT, to ignore rounding errors.
        weight = t"TRY_CAST({sample_weight} * {row_count} AS FLOAT)"
        weight = t"CASE WHEN ISFINITE({weight}) THEN {weight} END"
        # These aliases have spaces, so that they differ from the user's key columns.
        query = t"""SELECT MIN(CASE
            WHEN "duplicate model" IS NOT NULL
            THEN 'The model ' || {truncate_value('"duplicate model"')} || ' has several rows for '
            || {formatted_key} || {duplicate_advice}
            WHEN "lowest actual" <> "highest actual" THEN 'The rows for ' || {formatted_key}
            || {conflict_advice}
            WHEN "lowest weight" <> "highest weight" THEN 'The rows for ' || {formatted_key}
            || {weight_advice} END) AS message
        FROM (SELECT {_KEYS}, MIN(CASE WHEN "row count" > 1 THEN "model name" END) AS "duplicate model",
                MIN("any actual") AS "lowest actual", MAX("any actual") AS "highest actual",
                MIN("any weight") AS "lowest weight", MAX("any weight") AS "highest weight"
              FROM (SELECT {_KEYS}, {self._model_name} AS "model name", COUNT(*) AS "row count",
                        MIN({SourceColumn(opt.ACTUAL).value}) AS "any actual", MIN({weight}) AS "any weight"
                    FROM {self._model_rows} AS source WHERE {is_complete_key(opt.KEY)} GROUP BY ALL) AS source
              GROUP BY ALL) AS source"""
        return Cte(
            "key_errors",
            "Validation: duplicate keys, and keys with different actual values or weights.",
            query,
        )
