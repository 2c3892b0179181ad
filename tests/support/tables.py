"""Hypothesis strategies for prediction tables, and helpers that compute their expected groups."""

import numpy as np
import pandas as pd
from hypothesis import strategies as st

import sqlmetrics as sm
from tests.support.interfaces import fetch_arrow, format_macro_call

INTEGER_TYPES = ["TINYINT", "UTINYINT", "SMALLINT", "INTEGER", "BIGINT", "UBIGINT", "HUGEINT"]
FRACTIONAL_TYPES = ["FLOAT", "DOUBLE", "DECIMAL(9, 3)"]
# These sum exactly in floating point, so every implementation sees the same majority-class ties.
WEIGHTS = [0.0, 0.25, 1.0, 1.0, 3.5]


def allow_nulls(values):
    return st.one_of(values, values, values, values, st.none())


@st.composite
def draw_table(draw, min_size=1, **columns):
    """Draw a dict of column values: `columns`, plus `g` (group), `w` (weight) and `c` (count)."""
    row = st.fixed_dictionaries(
        {
            "g": st.sampled_from(["a", "a", "b", None]),
            "w": allow_nulls(st.sampled_from(WEIGHTS)),
            "c": st.integers(1, 3),
            **columns,
        }
    )
    rows = draw(st.lists(row, min_size=min_size, max_size=30))
    return {name: [row[name] for row in rows] for name in rows[0]}


def add_column_types(table, **types):
    types = {"g": "VARCHAR", "w": "DOUBLE", **types}
    return {
        f"{name}::{types[name]}" if name in types else name: values
        for name, values in table.items()
    }


@st.composite
def draw_options(draw):
    options = {}
    if draw(st.booleans()):
        options["by"] = "g"
        if draw(st.booleans()):
            options["totals"] = True
    if draw(st.booleans()):
        options["weight"] = "w"
    if draw(st.booleans()):
        options["count"] = "c"
    return options


def expand_counts(table, options):
    """Return a frame with each row repeated by its count, and its effective weight in `w`."""
    frame = pd.DataFrame(table)
    frame = frame.loc[frame.index.repeat(frame.c)] if "count" in options else frame
    return frame.assign(w=frame.w.astype(float) if "weight" in options else 1.0)


def select_group_rows(result_row, frame, columns):
    """Return the rows of `result_row`'s group that have no NULL input, and the skipped count."""
    if "g" in result_row and not result_row.get("rollup_level"):
        frame = frame[frame.g.isna() if result_row["g"] is None else frame.g == result_row["g"]]
    valid_rows = frame.dropna(subset=[*columns, "w"])
    return valid_rows, len(frame) - len(valid_rows)


def count_groups(table, options):
    return (len(set(table["g"])) if "by" in options else 1) + ("totals" in options)


def fetch_rows(connection, query_name, via_macro, **arguments):
    if via_macro:
        return fetch_arrow(connection, format_macro_call(query_name, "t", arguments)).to_pylist()
    return getattr(sm, query_name)("t", db=connection, **arguments).rows()


def predict_constant(estimator, training_rows, row_count, is_weighted=True):
    """Fit a scikit-learn dummy estimator on `training_rows` and return `row_count` predictions."""
    if not training_rows.w.sum():
        return np.zeros(row_count)
    fitted_estimator = estimator.fit(
        training_rows,
        training_rows.actual.to_numpy(float),
        training_rows.w if is_weighted else None,
    )
    return fitted_estimator.predict(np.zeros(max(row_count, 1)))[:row_count]
