"""sqlmetrics on local Spark, against MLlib's evaluators and DuckDB on the same Parquet file."""

import os

import pandas as pd
from pyspark.ml.evaluation import BinaryClassificationEvaluator, MulticlassClassificationEvaluator
from pyspark.sql import SparkSession

import sqlmetrics as sm
from benchmarks.harness import Peer, run_benchmark

_MLLIB_NAMES = {
    "accuracy": "accuracy",
    "precision": "precisionByLabel",
    "recall": "recallByLabel",
    "f1": "fMeasureByLabel",
}


def _compute_mllib_metrics(frame, with_auc):
    rows = frame.dropna(subset="churned").selectExpr(
        "double(churned) AS label", "double(flagged) AS prediction", "score"
    )
    metric_values = {
        name: MulticlassClassificationEvaluator(metricName=mllib_name, metricLabel=1).evaluate(rows)
        for name, mllib_name in _MLLIB_NAMES.items()
    }
    if with_auc:
        metric_values["roc_auc"] = BinaryClassificationEvaluator(
            rawPredictionCol="score", numBins=0
        ).evaluate(rows)
    return pd.DataFrame([metric_values])


def run_suite(connection, directory):
    path = str(directory / "for spark.parquet")
    connection.sql("SELECT churned, flagged, score FROM predictions").write_parquet(path)
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
        "spark.driver.memory": "6g",
        "spark.sql.shuffle.partitions": str(4 * os.cpu_count()),
    }
    with SparkSession.builder.master("local[*]").config(map=settings).getOrCreate() as spark:
        frame = spark.read.parquet(path)
        for title, score in (("labels", None), ("labels and exact AUC", "score")):
            arguments = {"actual": "churned", "predicted": "flagged", "score": score}
            run_benchmark(
                f"Spark, {title}",
                lambda arguments=arguments: sm.classification(frame, **arguments).df(),
                [
                    Peer(
                        "MLlib's evaluators",
                        lambda score=score: _compute_mllib_metrics(frame, score),
                        2,
                    ),
                    Peer(
                        "sqlmetrics on DuckDB",
                        lambda arguments=arguments: sm.classification(path, **arguments).df(),
                    ),
                ],
            )
