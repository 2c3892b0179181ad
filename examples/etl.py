"""Make a model the live one only if it is clearly better than the live one, on the same customers.

sqlmetrics demo shop.duckdb && python examples/etl.py shop.duckdb v2
"""

import sys

import duckdb

import sqlmetrics as sm

warehouse, challenger = sys.argv[1:]

with duckdb.connect(warehouse) as db:
    db.execute("CREATE TABLE IF NOT EXISTS live_model AS SELECT 'v1' AS name")
    ((live,),) = db.execute("FROM live_model").fetchall()

    contest = sm.compare(
        sm.query("FROM predictions WHERE model IN (?, ?)", [live, challenger]),
        db=db,
        labels="outcomes",
        key="customer_id",
        actual="churned",
        score="score",
        model="model",
        champion=live,
        metrics=["f1", "roc_auc"],
    )
    print(contest.write("promotion_tests", mode="append"))

    try:
        # The second condition stops a model that left out the hard cases.
        contest.check("verdict = 'better'", "n_unpaired < 0.1 * n")
    except (sm.CheckFailed, sm.CheckUndecided) as error:
        sys.exit(f"{live} stays live. {error}")
    db.execute("UPDATE live_model SET name = ?", [challenger])
    print(f"{challenger} is live.")
