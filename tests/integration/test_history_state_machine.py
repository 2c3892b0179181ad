"""Random changes to a warehouse, after which the history must match scikit-learn on the true rows."""

import datetime
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import duckdb
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from sklearn import metrics as sk

from tests.support.jobs import Job
from tests.support.processes import COMMAND

ROWS_PER_DAY = 200
SEEDS = st.integers(0, 1000)
EVALUATION = {
    "source": "scored",
    "labels": "outcomes",
    "key": "id",
    "by": ["region"],
    "date": "scored_at",
}


class WarehouseMachine(RuleBasedStateMachine):
    """`truth` is `scored` with its labels, except that it keeps each purged day as it was."""

    def __init__(self):
        super().__init__()
        self.directory = tempfile.TemporaryDirectory()
        self.job, self.day_count, self.frozen_day_count = Job(Path(self.directory.name)), 0, 0
        self.edits, self.version, self.has_run = {}, 1, False
        self.job.execute_sql("""CREATE TABLE scored (id BIGINT, scored_at TIMESTAMP, region VARCHAR, score DOUBLE);
            CREATE TABLE outcomes (id BIGINT, actual INTEGER);
            CREATE VIEW current_rows AS FROM scored LEFT JOIN outcomes USING (id);
            CREATE TABLE frozen_rows AS FROM current_rows""")
        for _ in range(9):
            self.insert_day()
        self.deliver_labels(0)
        self.edit_spelling("scored", "outcomes")

    def teardown(self):
        with self.directory:
            self.run_job()
            self.compare_with_scikit_learn()

    @property
    def as_of(self):
        return str(datetime.date(2024, 1, 1) + datetime.timedelta(self.day_count))

    @property
    def is_open(self):
        """The rows after the purged days, and after the next one, where a loss would be a purge."""
        return f"id >= {(self.frozen_day_count + 1) * ROWS_PER_DAY}"

    def change_rows(self, statement):
        self.job.execute_sql(statement)
        self.has_run = False

    @rule()
    def insert_day(self):
        first_id, self.day_count = self.day_count * ROWS_PER_DAY, self.day_count + 1
        self.change_rows(f"""INSERT INTO scored SELECT i, TIMESTAMP '2024-01-01' + INTERVAL (i * 86400 // {ROWS_PER_DAY}) SECOND,
            ['a', 'b', NULL][i % 3 + 1], hash(i) % 1000 / 1000 FROM range({first_id}, {first_id + ROWS_PER_DAY}) t(i)""")

    @rule(seed=SEEDS)
    def deliver_labels(self, seed):
        self.change_rows(f"""INSERT INTO outcomes SELECT DISTINCT id, hash(id, 1) % 1000 / 1000 < score FROM scored
            ANTI JOIN outcomes USING (id) WHERE hash(id, {seed}) % 3 > 0""")

    @rule(seed=SEEDS)
    def correct_rows(self, seed):
        self.change_rows(f"""UPDATE outcomes SET actual = 1 - actual WHERE hash(id, {seed}) % 20 = 0;
            UPDATE scored SET score = 1 - score WHERE hash(id, {seed}) % 20 = 1""")

    @rule(
        seed=SEEDS,
        table=st.sampled_from(["scored", "outcomes"]),
        modulus=st.sampled_from([8, 50, 400]),
    )
    def erase_rows(self, seed, table, modulus):
        if modulus == 8:  # Beside a purge, a loss this large is ambiguous.
            self.run_job()
        self.change_rows(
            f"DELETE FROM {table} WHERE {self.is_open} AND hash(id, {seed}) % {modulus} = 0"
        )

    @rule(age=st.integers(1, 3))
    def duplicate_day(self, age):
        self.change_rows(
            f"INSERT INTO scored FROM scored WHERE {self.is_open} AND id // {ROWS_PER_DAY} = {self.day_count - age}"
        )

    @rule()
    def remove_duplicates(self):
        self.change_rows("CREATE OR REPLACE TABLE scored AS SELECT DISTINCT * FROM scored")

    @rule(old=st.sampled_from("abc"), new=st.sampled_from("abc"))
    def rename_region(self, old, new):
        self.change_rows(f"UPDATE scored SET region = '{new}' WHERE region = '{old}'")

    @precondition(lambda self: self.frozen_day_count + 4 < self.day_count)
    @rule(boundary_count=st.sampled_from([0, 30, 170]))
    def purge_oldest_days(self, boundary_count):
        self.remove_duplicates()
        self.run_job()
        first_open_id, self.frozen_day_count = (
            self.frozen_day_count * ROWS_PER_DAY,
            self.frozen_day_count + 1,
        )
        first_id = self.frozen_day_count * ROWS_PER_DAY + boundary_count
        self.frozen_day_count += bool(boundary_count)
        self.change_rows(f"""INSERT INTO frozen_rows FROM current_rows
                WHERE id >= {first_open_id} AND id < {self.frozen_day_count * ROWS_PER_DAY};
            DELETE FROM scored WHERE id < {first_id}; DELETE FROM outcomes WHERE id < {first_id}""")

    @rule(
        source=st.sampled_from(["scored", "main.scored"]),
        labels=st.sampled_from(["outcomes", "warehouse.OUTCOMES"]),
    )
    def edit_spelling(self, source, labels):
        self.edits |= {"source": source, "labels": labels}
        self.job.write_config(
            churn=EVALUATION | self.edits | {"task": "classification", "score": "score"},
            errors=EVALUATION | self.edits | {"task": "regression", "predicted": "score"},
        )

    @rule()
    def edit_filter_and_carry_over(self):
        self.run_job()
        self.edits["where"] = f"id > -{self.version}"
        self.edit_spelling("scored", "outcomes")
        self.job.run_evaluations(as_of=self.as_of, carry_over=self.version)
        self.version += 1

    @rule(timeout=st.floats(0.3, 2.5))
    def kill_run(self, timeout):
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(
                [*COMMAND, "run", self.job.config_path, "--as-of", self.as_of],
                timeout=timeout,
                capture_output=True,
            )

    @rule()
    def run_job(self):
        if self.job.run_evaluations(as_of=self.as_of).list_warnings():
            # Each loss here that is not a purge of the oldest days is a correction.
            self.job.run_evaluations(as_of=self.as_of, settle="source")
        self.has_run = True

    @precondition(lambda self: self.has_run)
    @invariant()
    def compare_with_scikit_learn(self):
        with duckdb.connect(self.job.db) as connection:
            truth = connection.sql(f"""FROM frozen_rows UNION ALL
                FROM current_rows WHERE id >= {self.frozen_day_count * ROWS_PER_DAY}""").df()
        churn, errors = (
            self.job.query_history(name, grain="all").rows() for name in ("churn", "errors")
        )
        for labels, amounts, (_, rows) in zip(
            churn, errors, truth.groupby("region", dropna=False), strict=True
        ):
            labelled = rows.dropna(subset="actual")
            y, score = labelled.actual.astype(int), labelled.score
            assert (labels["n"], labels["n_skipped"]) == (len(y), len(rows) - len(y))
            if y.nunique() == 2:
                assert labels["f1"] == pytest.approx(sk.f1_score(y, score >= 0.5))
                assert (
                    abs(labels["roc_auc"] - sk.roc_auc_score(y, score))
                    <= labels["roc_auc_error"] + 1e-12
                )
                assert amounts["r2"] == pytest.approx(sk.r2_score(y, score))


TestWarehouseMachine = pytest.mark.slow(WarehouseMachine.TestCase)
TestWarehouseMachine.settings = settings(max_examples=8, stateful_step_count=30)
