"""Detection of Spark objects without importing pyspark, and session startup from a URL."""

from typing import Any

from sqlmetrics.errors import Error, import_from_extra


def is_spark(value: object) -> bool:
    """Return whether `value` is a session or DataFrame of the classic client or Spark Connect."""
    return type(value).__module__.startswith("pyspark.")


def start_spark(url: str) -> Any:
    """Return a session for `url`, which is a master URL or a Spark Connect address."""
    builder = import_from_extra("spark", "pyspark.sql", "`spark`").SparkSession.builder
    try:
        if url.startswith("sc://"):
            return builder.remote(url).getOrCreate()
        config = {"spark.ui.showConsoleProgress": "false", "spark.log.level": "ERROR"}
        if url.startswith("local"):
            config["spark.ui.enabled"] = "false"
        return builder.master(url).appName("sqlmetrics").config(map=config).getOrCreate()
    except Exception as error:
        cause = str(error).strip().split("\n\tat ")[0]
        raise Error(
            f"Could not start Spark at '{url}' (Spark requires Java 17 or later): {cause}"
        ) from None
