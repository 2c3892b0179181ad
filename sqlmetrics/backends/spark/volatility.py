"""Whether two Spark jobs can get different rows from a DataFrame. What is not known to be stable is volatile.

The plans are read as text, which is all that Spark Connect provides.
"""

import re
from typing import Any

# A sample, limit, window, aggregate or Python function is another operator.
_STABLE_OPERATOR = re.compile(
    r"\w*Relation\w*|LogicalRDD|Range|SubqueryAlias|View|Project|Filter|Join|Union|Generate|Sort"
    r"|Repartition\w*|ResolvedHint|WithCTE"
    # The physical plan of a cached DataFrame follows its relation.
    r"|FileScan|Scan|LocalTableScan|ColumnarToRow|AdaptiveSparkPlan"
)
_OPERATOR = re.compile(r"(?m)^[ :+|-]*(?:\*\(\d+\) )?[!'~]?([A-Z]\w*)")
# The clock is among these, since a request is several queries.
_VOLATILE_CALL = re.compile(
    r"\b(rand[a-z]*|uniform|uuid|shuffle|monotonically_increasing_id|spark_partition_id|now|curdate"
    r"|current_(date|time\w*)|localtimestamp|\w*reflect|java_method)\(|UDF|Hive\w+#",
    re.IGNORECASE,
)
# The plan omits the end of a long list of expressions.
_TRUNCATED_PROJECTION = re.compile(r"(?m)^[ :+|-]*Project .*\.\.\. \d+ more field")
# The optimized plan has a call of a Scala or Java function under its registered name.
_CALL = re.compile(r"(?<![\w.#])([A-Za-z_]\w*)\(")


def is_volatile(spark: Any, view: str) -> bool:
    """`view` should have only the columns that are read, so that Spark prunes the others from its plan."""
    ((text,),) = spark.sql(f"EXPLAIN EXTENDED SELECT * FROM {view}").collect()
    _, _, analyzed, optimized, *_ = re.split(r"(?m)^== [\w ]+ Plan ==\n", text)
    # The first line is the schema. The optimizer evaluates the clock, and any operator on local rows.
    plans = analyzed.partition("\n")[2] + optimized
    if not all(map(_STABLE_OPERATOR.fullmatch, _OPERATOR.findall(plans))):
        return True
    if _VOLATILE_CALL.search(plans) or _TRUNCATED_PROJECTION.search(optimized):
        return True
    user_functions = (name.lower() for (name,) in spark.sql("SHOW USER FUNCTIONS").collect())
    calls = set(_CALL.findall(plans.lower()))
    return any(name.rpartition(".")[2] in calls for name in user_functions)
