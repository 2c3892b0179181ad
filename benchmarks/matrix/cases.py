"""The cases of the matrix: a base case per query, and variations that each change one factor."""

from dataclasses import dataclass, field, replace

import sqlmetrics as sm

MODELS = [f"model_{number}" for number in range(20)]
FORECASTS = [f"forecast_{number}" for number in range(20)]
SCORES = [f"score_{number}" for number in range(20)]
THRESHOLDS = [step / 20 for step in range(1, 20)]

# The columns of the base cases. The files, frames and tables of other sizes have only these.
BASE_COLUMNS = "shop, churned, flagged, old_flag, score, spend, forecast, w"
_MODEL_COLUMNS = ", ".join(
    f"CAST(hash(i, {20 + index}) % 4 = 0 AS TINYINT) AS {model}, "
    f"CAST(hash(i, {40 + index}) % 1000003 / 1000003 AS FLOAT) AS {score}, {score} * spend AS {forecast}"
    for index, (model, score, forecast) in enumerate(zip(MODELS, SCORES, FORECASTS, strict=True))
)
ROWS_SQL = f"""SELECT i AS id, 'shop ' || hash(i, 1) % 12 AS shop,
    CAST(hash(i, 2) % 100000 AS INTEGER) AS customer,
    to_timestamp(1700000000 + hash(i, 3) % 31536000) AS scored_at, (1 + hash(i, 4) % 997) / 100 AS w,
    pow(hash(i, 5) / pow(2, 64), 3) AS score,
    w < 2 AND shop = 'shop 3' AS is_error_segment, CAST((score > 0.4) <> is_error_segment AS INTEGER) AS flagged,
    CAST(hash(i, 12) % 4 = 0 AS INTEGER) AS old_flag,
    CAST(hash(i, 6) % 1000 / 1000 < score AS INTEGER) AS churned,
    churned = 1 AS actual_bool, flagged = 1 AS predicted_bool, old_flag = 1 AS champion_bool,
    if(actual_bool, 'churned', 'stayed') AS actual_text, if(predicted_bool, 'churned', 'stayed') AS predicted_text,
    if(champion_bool, 'churned', 'stayed') AS champion_text,
    CAST(hash(i, 7) % 1000 AS INTEGER) AS actual_class,
    if(hash(i, 8) % 4 = 0 OR is_error_segment, CAST(hash(i, 9) % 1000 AS INTEGER), actual_class) AS predicted_class,
    if(hash(i, 13) % 3 = 0, CAST(hash(i, 14) % 1000 AS INTEGER), actual_class) AS champion_class,
    round(exp(hash(i, 10) % 5000 / 1000), 2) AS spend, spend * (0.7 + hash(i, 11) % 600 / 1000) AS forecast,
    {_MODEL_COLUMNS}
FROM range($rows) AS ids(i)"""


@dataclass(frozen=True)
class Case:
    """`models` lists the prediction columns, which hold labels, scores or numeric values."""

    query_name: str
    actual: str
    models: list[str]
    by: list[str] = field(default_factory=lambda: ["shop"])
    champion: str | None = None
    positive: object = 1
    weight: str | None = None
    timezone: str | None = None
    has_label_join: bool = False
    # A table name, or the type of file or frame that holds the base table's rows.
    source: str = "base"

    @property
    def function_name(self):
        return "classification" if self.query_name == "auc" else self.query_name

    @property
    def has_scores(self):
        return self.query_name in ("auc", "thresholds", "calibration")

    @property
    def has_classes(self):
        return self.positive is None

    @property
    def keys(self):
        return self.by + ["period"] * bool(self.timezone)

    @property
    def segment_columns(self):
        return [*self.by, "spend", "w", *["scored_at"] * bool(self.timezone)]

    @property
    def columns(self):
        """The source columns that the query reads."""
        groups = self.segment_columns if self.query_name == "segments" else self.by
        optional_columns = [
            self.champion,
            self.weight,
            self.timezone and "scored_at",
            self.has_label_join and "id",
        ]
        return list(
            dict.fromkeys([*groups, self.actual, *self.models, *filter(None, optional_columns)])
        )

    @property
    def result_keys(self):
        model_key = ["model"] * (len(self.models) > 1)
        return model_key + self.keys + _ROW_KEYS.get(self.query_name, [])

    def build_arguments(self):
        arguments = {"actual": self.actual, "by": self.by, "weight": self.weight}
        arguments["score" if self.has_scores else "predicted"] = self.models
        if self.timezone:
            arguments |= {"date": "scored_at", "timezone": self.timezone}
        if self.has_label_join:
            arguments |= {"labels": "outcomes", "key": "id"}
        if self.query_name in ("classification", "compare") and self.has_classes:
            arguments["average"] = "macro"
        if self.query_name not in ("confusion", "classes") and isinstance(self.positive, str):
            arguments["positive"] = self.positive
        query_arguments = {
            "auc": {"metrics": "roc_auc"},
            "thresholds": {"at": THRESHOLDS},
            "compare": {"champion": self.champion, "metrics": "accuracy"},
            "segments": {
                "columns": self.segment_columns, "metric": "accuracy",
                "by": None, "date": None, "timezone": None,
            },
        }  # fmt: skip
        return {
            name: value
            for name, value in (arguments | query_arguments.get(self.query_name, {})).items()
            if value
        }

    def run_query(self, source, db):
        return getattr(sm, self.function_name)(source, db=db, **self.build_arguments())


_ROW_KEYS = {
    "confusion": ["actual", "predicted"],
    "classes": ["class"],
    "thresholds": ["threshold"],
    "calibration": ["bin"],
}
BASE_CASES = [
    *(Case(name, "churned", ["flagged"]) for name in ("classification", "confusion", "classes")),
    Case("regression", "spend", ["forecast"]),
    *(Case(name, "churned", ["score"]) for name in ("auc", "thresholds", "calibration")),
    Case("compare", "churned", ["flagged"], champion="old_flag"),
    Case("segments", "churned", ["flagged"]),
]
FILES_AND_FRAMES = ("Parquet", "CSV", "pandas", "Polars", "Arrow")


def build_variations(base_case, sizes):
    """Return the variations that apply to `base_case`, by title. `sizes` maps row counts to table names."""

    def build_variant(**changes):
        return replace(base_case, **{"source": "wide"} | changes)

    def build_label_variant(actual, model, champion, positive, **changes):
        models = base_case.models if base_case.has_scores else [model]
        champion = base_case.champion and champion
        return build_variant(
            actual=actual, models=models, champion=champion, positive=positive, **changes
        )

    is_regression = base_case.query_name == "regression"
    variations = {f"{rows:,} rows": build_variant(source=table) for rows, table in sizes.items()}
    variations["1 group"] = build_variant(by=[])
    variations["days in UTC"] = build_variant(by=[], timezone="UTC")
    if base_case.query_name != "segments":
        variations["days in Berlin"] = build_variant(by=[], timezone="Europe/Berlin")
        variations["100,000 groups"] = build_variant(by=["customer"])
        models = FORECASTS if is_regression else SCORES if base_case.has_scores else MODELS
        variations["20 models"] = build_variant(models=models)
    if not is_regression:
        variations["boolean labels"] = build_label_variant(
            "actual_bool", "predicted_bool", "champion_bool", True
        )
        variations["text labels"] = build_label_variant(
            "actual_text", "predicted_text", "champion_text", "churned"
        )
    if not (is_regression or base_case.has_scores):
        variations["1,000 classes"] = build_label_variant(
            "actual_class", "predicted_class", "champion_class", None, by=[]
        )
    variations["weights"] = build_variant(weight="w")
    label_column = "spent" if is_regression else base_case.actual
    variations["label join"] = build_variant(
        source="unlabelled", has_label_join=True, actual=label_column
    )
    return variations | {name: build_variant(source=name) for name in FILES_AND_FRAMES}
