"""The names in stored history, format 2. Existing stores use them, so a change needs a migration.

A summary table has one row per partition (one group on one day), or for classification one per
pair of labels in a partition. Other modules take each stored name from here, so that renaming an
identifier cannot change the format.
"""

from enum import StrEnum

FORMAT_VERSION = 2
SCHEMA = "sqlmetrics"
FORMAT_TABLE, EVALUATIONS_TABLE, LOG_TABLE = "format", "evaluations", "log"
SUMMARY_TABLE = "{evaluation}__v{version}"
# The days that a run replaced, with that run's `run_id`. No evaluation's name has a dollar sign.
ARCHIVE_TABLE = "{evaluation}__v{version}$archive"
# An evaluation's view has its name, which therefore must not be the name of a table.
RESERVED_NAME_PATTERN = rf"{FORMAT_TABLE}|{EVALUATIONS_TABLE}|{LOG_TABLE}|.*__v\d+"

NAME, VERSION, IS_CURRENT, MESSAGE = "name", "version", "is_current", "message"
RUN_ID, NOTES = "run_id", "notes"
# The columns that format 1's log lacks.
ADDED_LOG_COLUMNS = {"results": "JSON", NOTES: "VARCHAR[]"}
# Each table's columns and their types. Rows are read and written in this column order.
METADATA_TABLES = {
    FORMAT_TABLE: {VERSION: "INTEGER"},
    EVALUATIONS_TABLE: {
        NAME: "VARCHAR", VERSION: "INTEGER", IS_CURRENT: "BOOLEAN", "task": "VARCHAR",
        "definition": "VARCHAR", "arguments": "VARCHAR", "folder": "VARCHAR",
        "stored_metrics": "VARCHAR[]", "refreshed_at": "TIMESTAMP", "run_id": "VARCHAR",
    },
    LOG_TABLE: {
        "run_id": "VARCHAR", "started_at": "TIMESTAMPTZ", "as_of": "TIMESTAMP",
        "evaluation": "VARCHAR", VERSION: "INTEGER", "step": "VARCHAR", "outcome": "VARCHAR",
        "definition": "JSON", "since": "DATE", "until": "DATE", "n": "BIGINT",
        "n_skipped": "BIGINT", MESSAGE: "VARCHAR", "groups": "JSON", **ADDED_LOG_COLUMNS,
    },
}  # fmt: skip
# The values of log.step and of log.outcome.
REFRESH_STEP, CHECK_STEP, NOTIFY_STEP = "refresh", "check", "notify"
DONE, ERROR, PASSED, FAILED, UNDECIDED = "done", "error", "passed", "failed", "undecided"
# In evaluations.stored_metrics, this means that the variances of score metrics are stored.
VARIANCES_MARKER = "ci"
# A summary table has this column once a label key has matched predictions at several dates.
REPEATED_KEYS = "has_repeated_keys"

# evaluations.definition is JSON that identifies a version, as `history_store.definitions` compares it.
# It has each given option under its TOML key, with column names in lower case, and these keys.
TASK_KEY = "task"
# The two parts of a `score` mapping.
CLASS_LABELS_KEY, CLASS_SCORES_KEY = "class_labels", "class_scores"
# A digest, present only if credentials were redacted from the definition and from the arguments.
CREDENTIALS_KEY = "credentials"
# Omitted, since they select among the summaries or apply when the summaries are read.
READ_TIME_KEYS: tuple[str, ...] = (
    "metrics",
    "grain",
    "totals",
    "since",
    "until",
    "zero_division",
    "beta",
    "ci",
)
READ_TIME_KEYS += ("cluster", "has_independent_rows")
# Omitted, since each is equivalent to the default.
DEFAULT_ITEMS = (("baseline", "majority"), ("baseline", "mean"), ("predicted", ("predicted",)))
# Sorted, since their order has no effect.
SORTED_KEYS = ("by", "key", "labels_key", "baseline_by")
# Stored as in the TOML file, like each option that names a further source.
VERBATIM_KEYS = ("source", "query", "labels_query", "sheet", "decimal", "date_format", "missing")
# scrypt's parameters for the digest.
DIGEST_PARAMETERS = {"n": 2**14, "r": 8, "p": 1, "dklen": 16}

# Summary table keys. The prefix prevents a collision between a `by` column and any other column.
MODEL, PERIOD, GROUP_PREFIX = "model", "period", "by_"
# Columns of every family.
ROW_COUNT, SKIPPED_COUNT, MATCHED_COUNT = "n", "n_skipped", "n_matched"
WEIGHT, SQUARED_WEIGHT = "weight", "squared_weight"
# Format 1 has the boolean column `purged` in place of a RetentionState. A refresh removes it.
RETENTION_STATE, FORMAT_1_PURGED = "retention_state", "purged"
BASELINE_PREFIX = "baseline_"

# Classification. A score metric is stored under its public name, on each row of its partition.
ACTUAL, PREDICTED, BASELINE = LABELS = ("actual", "predicted", "baseline")
# The optional sums of a pair of labels, keyed by their column name within a query.
CELL_SUMS = {"squared_weight": SQUARED_WEIGHT, "fp_cost": "fp_cost", "fn_cost": "fn_cost"}
PARTITION_ROW_COUNT = "n_in_part"
ROC_AUC_ERROR = "roc_auc_error"
VARIANCE_PREFIX = "variance_of_"

# Regression. `term` is the public name of a metric, with or without SQUARED_SUFFIX.
MEAN_ACTUAL = "mean_actual"
AGGREGATE = "{function}_for_{role}{term}"
SQUARED_SUFFIX = "_squared"
PRODUCT_SUFFIX = "_product"
# Sums of (actual - mean) ** power, keyed by (is multiplied by the squared error, power).
MOMENTS = {
    (False, 1): "deviation",
    (False, 2): "squared_deviation",
    (False, 3): "deviation_to_the_3",
    (False, 4): "deviation_to_the_4",
    (True, 1): "squared_error_by_deviation",
    (True, 2): "squared_error_by_squared_deviation",
}


class RetentionState(StrEnum):
    """Why a partition differs from the source. It is NULL for one that does not."""

    # The source no longer has the partition. The day's other partitions are still refreshed.
    PURGED = "purged"
    # The source has only a part of the day's rows or labels.
    KEPT = "kept"
    # The loss in the day, or in the partition's group, may be a purge, a correction or a failed load.
    UNRESOLVED = "unresolved"
    UNRESOLVED_GROUP = "unresolved group"
    # The day was restored from the archive, and a refresh does not replace it.
    RESTORED = "restored"
