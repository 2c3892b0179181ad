"""Each query's main metrics in hand-written SQL, without data validation.

A template reads `scored`, which has the keys, `actual`, `predicted`, `positive` and `w`. `{keys}`
ends in a comma, and `{partition_by}` is a window's PARTITION BY.
"""

import re

from benchmarks.matrix.cases import THRESHOLDS

_CELLS = "(SELECT {keys} actual, predicted, {size} AS n FROM scored GROUP BY ALL)"
_F1 = "2 * tp / (2 * tp + fp + fn)"
_CLASSES = f"""SELECT {{keys}} class, sum(is_correct * n * is_actual) AS tp,
    sum((1 - is_correct) * n * (1 - is_actual)) AS fp,
    sum((1 - is_correct) * n * is_actual) AS fn, {_F1} AS f1
FROM (SELECT *, (actual = predicted)::INT AS is_correct, unnest([actual, predicted]) AS class,
          unnest([1, 0]) AS is_actual
      FROM {_CELLS}) GROUP BY ALL"""
_MACRO_AVERAGE = f"SELECT {{keys}} sum(tp) / sum(tp + fn) AS accuracy, avg(f1) AS f1 FROM ({_CLASSES}) GROUP BY ALL"
_UNWEIGHTED_AUC = """SELECT {keys} (sum(score_rank * positive) / sum(positive) - (sum(positive) + 1) / 2)
    / (count(*) - sum(positive)) AS roc_auc
FROM (SELECT *, row_number() OVER ({partition_by} ORDER BY predicted) AS score_rank FROM scored) GROUP BY ALL"""
# For several models in one scan. Each `[...]` is a list with an item per model, whose column is `@`.
_SINGLE_SCAN_TEMPLATES = {
    "classification": f"""SELECT * EXCLUDE (total, positives, flagged), flagged - tp AS fp, positives - tp AS fn,
        1 - (fp + fn) / total AS accuracy, {_F1} AS f1
    FROM (SELECT shop, count(*) AS total, sum(churned) AS positives, unnest(['@']) AS model,
            unnest([sum(@ * churned)]) AS tp, unnest([sum(@)]) AS flagged FROM {{rows}} GROUP BY shop)""",
    "regression": """WITH errors AS MATERIALIZED (
        SELECT shop, avg(spend) AS mean, var_pop(spend) AS variance, [avg(abs(@ - spend))] AS maes,
            [avg((@ - spend) * (@ - spend))] AS mses FROM {rows} GROUP BY shop)
    SELECT unnest(['@']) AS model, shop, unnest(maes) AS mae, 1 - unnest(mses) / variance AS r2, baseline_mae
    FROM errors JOIN (SELECT shop, avg(abs(spend - mean)) AS baseline_mae
                      FROM {rows} JOIN errors USING (shop) GROUP BY shop) USING (shop)""",
}
_STEP_COUNT = len(THRESHOLDS) + 1
_TEMPLATES = {
    "classification": f"""SELECT * EXCLUDE (total), 1 - (fp + fn) / total AS accuracy, {_F1} AS f1,
        tp / (tp + fp) AS precision, tp / (tp + fn) AS recall,
        greatest(tp + fn, total - tp - fn) / total AS baseline_accuracy
    FROM (SELECT {{keys}} sum(n) AS total, sum(n * (actual = {{label}} AND predicted = {{label}})::INT) AS tp,
            sum(n * (actual <> {{label}} AND predicted = {{label}})::INT) AS fp,
            sum(n * (actual = {{label}} AND predicted <> {{label}})::INT) AS fn FROM {_CELLS} GROUP BY ALL)""",
    "confusion": "SELECT {keys} actual, predicted, {size} AS {count} FROM scored GROUP BY ALL",
    "classes": _CLASSES,
    "regression": """WITH errors AS MATERIALIZED (
        SELECT {keys} sum(w * actual) / {size} AS mean, sum(w * abs(predicted - actual)) / {size} AS mae,
            sum(w * (predicted - actual) * (predicted - actual)) / {size} AS mse FROM scored GROUP BY ALL)
    SELECT {keys} mae, mse, baseline_mae, 1 - mse / variance AS r2 FROM errors {join} (
        SELECT {keys} sum(w * abs(actual - mean)) / {size} AS baseline_mae,
            sum(w * (actual - mean) * (actual - mean)) / {size} AS variance
        FROM scored {join} errors {using} GROUP BY ALL) {using}""",
    # The scores are almost all distinct, so ties are not handled.
    "auc": """SELECT {keys} sum(w * positive * negatives_below)
        / sum(w * positive) / sum(w * (1 - positive)) AS roc_auc
    FROM (SELECT *, sum(w * (1 - positive))
              OVER ({partition_by} ORDER BY predicted ROWS UNBOUNDED PRECEDING) AS negatives_below
          FROM scored) GROUP BY ALL""",
    "thresholds": f"""SELECT {{keys}} threshold_step / {_STEP_COUNT} AS threshold,
        sum(positives * (step >= threshold_step)::INT) AS tp,
        sum((n - positives) * (step >= threshold_step)::INT) AS fp,
        sum(positives * (step < threshold_step)::INT) AS fn, {_F1} AS f1
    FROM (SELECT {{keys}} floor(predicted::DOUBLE * {_STEP_COUNT})::INT AS step, {{size}}::DOUBLE AS n,
              sum(w * positive)::DOUBLE AS positives
          FROM scored GROUP BY ALL), range(1, {_STEP_COUNT}) AS threshold_steps(threshold_step) GROUP BY ALL""",
    "calibration": """SELECT {keys} 1 + floor(predicted::DOUBLE * 10)::INT AS bin, count(*) AS n,
        sum(w * predicted) / {size} AS mean_score, sum(w * positive) / {size} AS observed_rate
    FROM scored GROUP BY ALL""",
    "compare": """SELECT {keys} sum(n * model_correct::INT) / sum(n) AS value,
        sum(n * champion_correct::INT) / sum(n) AS champion_value
    FROM (SELECT {keys} predicted = actual AS model_correct, champion = actual AS champion_correct, {size} AS n
          FROM scored GROUP BY ALL) GROUP BY ALL""",
}


def build_queries(case, rows):
    """Yield the case's SQL variants. `segments` has none, since it is impractical to write by hand."""

    def expand_model_list(item):
        return f"[{', '.join(item[1].replace('@', model) for model in case.models)}]"

    if case.query_name in _TEMPLATES:
        yield _build_union_of_models(case, rows)
    if case.query_name in _SINGLE_SCAN_TEMPLATES and len(case.models) > 1:
        yield re.sub(
            r"\[(.*?)\]", expand_model_list, _SINGLE_SCAN_TEMPLATES[case.query_name]
        ).format(rows=rows)


def _build_union_of_models(case, rows):
    template = _TEMPLATES[case.query_name]
    if case.query_name == "classification" and case.has_classes:
        template = _MACRO_AVERAGE
    if case.query_name == "auc" and not case.weight:
        template = _UNWEIGHTED_AUC
    key_list, label = ", ".join(case.keys), repr(case.positive or 0)
    body = template.format(
        keys=f"{key_list}," if key_list else "",
        partition_by=f"PARTITION BY {key_list}" if key_list else "",
        join="JOIN" if key_list else "CROSS JOIN",
        using=f"USING ({key_list})" if key_list else "",
        size="sum(w)" if case.weight else "count(*)",
        count="weight" if case.weight else "n",
        label=label,
    )
    body = body if case.weight else body.replace("w * ", "")
    local_time = (
        "make_timestamp(epoch_us(scored_at))"
        if case.timezone == "UTC"
        else f"timezone('{case.timezone}', scored_at)"
    )
    columns = [
        *case.by,
        case.timezone and f"{local_time}::DATE AS period",
        case.weight,
        case.champion and f"{case.champion} AS champion",
        f"{case.actual} AS actual, ({case.actual} = {label})::INT AS positive",
    ]

    def select_model(model):
        scored = f"SELECT {', '.join(filter(None, columns))}, {model} AS predicted FROM {rows}"
        model_column = f"'{model}' AS model, " * (len(case.models) > 1)
        return f"(WITH scored AS NOT MATERIALIZED ({scored}) SELECT {model_column}* FROM ({body}))"

    return f"FROM ({' UNION ALL '.join(map(select_model, case.models))}) ORDER BY ALL"
