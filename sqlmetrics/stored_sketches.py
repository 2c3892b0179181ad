"""The sketches and feed statistics in stored history, format 2. A change needs a migration.

A *sketch* is a histogram of one partition, stored as parallel lists in the order of its bins. If a
partition has several rows, one has the lists and the others have empty ones. The columns are NULL
or absent for days that were stored in format 1.
"""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class SketchFormat:
    """Each field of a bin is the list column `{name}_{field}s`."""

    name: str
    # The type of each field's elements. The bins are sorted by the fields, in this order.
    fields: Mapping[str, str]

    def get_column(self, field: str) -> str:
        return f"{self.name}_{field}s"


def build_scale_free_bin(resolution: int) -> str:
    """Return SQL for an integer that increases with `score`, whatever its range.

    A step is 1 / `resolution` on the logit between 0 and 1, and on ln(abs(score)) elsewhere.
    """
    return f"""TRY_CAST(FLOOR({resolution} * CASE
    WHEN score > 0 AND score < 1 THEN LN(score / (1 - score))
    WHEN score >= 1 THEN 800 + LN(score)
    WHEN score < 0 THEN -1600 - LN(-score)
    ELSE -800 END) AS INTEGER)"""


# The feed statistics are over the rows that have a prediction, with or without a label.
PREDICTED_COUNT = "n_predicted"
FLAGGED_WEIGHT, PREDICTED_WEIGHT = "flagged_weight", "predicted_weight"
# The row count per FEED_BIN, which is the same for every partition.
FEED_SKETCH = SketchFormat("feed", {"bin": "INTEGER", "count": "BIGINT"})
FEED_BIN = build_scale_free_bin(32)

# The other sketches are over the valid rows, and sum their weights.

# A bin has the scores in [low, low + width), or with a width of 0 only `low`. Widths are powers of 2
# that divide `low`, so the bins of different partitions nest. With the option `bins`, `low` is that
# bin's index and `width` is 1. `label` is the index of a class that has a score, or else 1.
SCORE_SKETCH = SketchFormat(
    "score",
    {"label": "INTEGER", "low": "DOUBLE", "width": "DOUBLE", "positive": "DOUBLE", "negative": "DOUBLE"},
)  # fmt: skip
# The scores of a baseline that was fitted on `baseline_from`, each with a width of 0.
BASELINE_SCORE_SKETCH = SketchFormat("baseline_score", SCORE_SKETCH.fields)
# The ten bins of `ece`. `sum` is that of the scores.
CALIBRATION_SKETCH = SketchFormat(
    "calibration", {"bin": "INTEGER", "positive": "DOUBLE", "negative": "DOUBLE", "sum": "DOUBLE"}
)


@dataclass(frozen=True)
class LogarithmicBins:
    """Signed bins of `value`, each 1 / `resolution` wide on ln(abs(value)). Bin 0 has only 0."""

    resolution: int

    @property
    def _offset(self) -> int:
        """It makes the index of every positive DOUBLE positive."""
        return 750 * self.resolution

    @property
    def index(self) -> str:
        """SQL for the bin of `value`."""
        return f"""TRY_CAST(CASE WHEN value = 0 THEN 0
            ELSE SIGN(value) * (FLOOR({self.resolution} * LN(ABS(value))) + {self._offset}) END AS INTEGER)"""

    def build_edge(self, direction: int | str) -> str:
        """Return SQL for the lower (-1) or upper (1) edge of `bin`, with a margin for rounding."""
        position = f"ABS(bin) - {self._offset} + 0.5 + 0.5000001 * {direction} * SIGN(bin)"
        return f"SIGN(bin) * EXP(({position}) / {self.resolution})"


# The errors of the partition's own mean, `mean_actual - actual`, in DEVIATION_BINS.
DEVIATION_SKETCH = SketchFormat(
    "deviation", {"bin": "INTEGER", "weight": "DOUBLE", "sum": "DOUBLE"}
)
DEVIATION_BINS = LogarithmicBins(16)
# For `median_ae`, the absolute errors in ERROR_BINS. A mean baseline's errors keep their sign.
ERROR_SKETCH = SketchFormat("error", {"bin": "INTEGER", "weight": "DOUBLE"})
BASELINE_ERROR_SKETCH = SketchFormat("baseline_error", ERROR_SKETCH.fields)
ERROR_BINS = LogarithmicBins(100)
